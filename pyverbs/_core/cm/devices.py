"""The Context and the default PD that all ids on one device share."""

from pyverbs._core.verbs import PD, Context


class SharedContext(Context):
    def close(self) -> None:
        """Does nothing: every connection on the device depends on this Context."""


class SharedPD(PD):
    def close(self) -> None:
        """Does nothing: every id on the device may use this PD."""


_contexts: dict[str, SharedContext] = {}
_domains: dict[str, SharedPD] = {}


def context_of(name: str) -> Context:
    known = _contexts.get(name)
    if known is None or known.closed:  # closed: inherited through a fork
        fresh = SharedContext(name=name)
        if _contexts.get(name) is known:  # another thread may have come first
            _contexts[name] = fresh
    return _contexts[name]


def domain_of(name: str) -> PD:
    known = _domains.get(name)
    if known is None or known.closed:
        fresh = SharedPD(context_of(name))
        if _domains.get(name) is known:
            _domains[name] = fresh
    return _domains[name]
