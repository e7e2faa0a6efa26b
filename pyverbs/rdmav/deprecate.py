"""The ibv_ and IBV_ spellings of pyverbs.rdmav. Nothing else in the package needs this module."""

import os
import warnings

from pyverbs import rdmav
from pyverbs.rdmav._spelling import old

_NEW = {old(name) or name: name for name in rdmav.__all__}
_warning = os.environ.get("PYVERBS_WARN_DEPRECATED", "") not in ("", "0")

__all__ = sorted(_NEW)


def warn(enabled: bool = True) -> None:
    """From now on, taking a name from this module gives a DeprecationWarning, or none."""
    global _warning
    _warning = enabled
    for name in _NEW:
        globals().pop(name, None)


def __getattr__(name: str) -> object:
    if name not in _NEW:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    value = getattr(rdmav, _NEW[name])
    if _warning:
        warnings.warn(f"{name} is now pyverbs.rdmav.{_NEW[name]}", DeprecationWarning, stacklevel=2)
    else:
        globals()[name] = value  # the next use costs nothing
    return value


def __dir__() -> list[str]:
    return [*__all__, "warn"]
