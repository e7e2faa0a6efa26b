"""The Context and the default PD that all ids on one device share, and the devices that can have no ids."""

import contextlib
import os
import socket

from pyverbs import libibverbs_enums as e
from pyverbs._core.verbs import PD, Context, get_device_list
from pyverbs._support.errors import PyverbsError, UnsupportedError

_CM_TRANSPORTS = (e.IBV_TRANSPORT_IB, e.IBV_TRANSPORT_IWARP)  # RoCE counts as IB; the kernel's CM takes no other


class SharedContext(Context):
    def close(self) -> None:
        """Does nothing: every connection on the device depends on this Context."""


class SharedPD(PD):
    def close(self) -> None:
        """Does nothing: every id on the device may use this PD."""


_contexts: dict[str, SharedContext] = {}
_domains: dict[str, SharedPD] = {}


def has_cm(name: str) -> bool:
    """Whether RDMA CM works with the device of this name. It does not with EFA."""
    return name not in _without_cm(only=name)


def require_cm(action: str, name: str | None = None) -> None:
    """Raises UnsupportedError, with what to use, if RDMA CM works with none of the devices, or not with this one."""
    if names := _without_cm(only=name):
        raise UnsupportedError(
            f"Failed to {action}: that needs RDMA CM and RC queue pairs, and {', '.join(names)}, like any EFA, has "
            "neither. Use pyverbs.transfer, which meets over TCP, or exchange qp.endpoint() yourself and call "
            "qp.connect() on both sides"
        )


def _without_cm(only: str | None) -> list[str]:
    """The names of the devices, unless one of them has it."""
    try:
        devices = [device for device in get_device_list() if only in (None, os.fsdecode(device.name))]
    except PyverbsError:  # the software device needs no list, and for any other the caller's next step says why
        return []
    if any(device.transport_type in _CM_TRANSPORTS for device in devices):
        return []
    return [os.fsdecode(device.name) for device in devices]


def free_port() -> int:
    """A port for an id that may have any, or 0 to let the CM choose.

    Soft-iWARP binds a TCP socket to the id's port, and the CM chooses without asking which of those are taken.
    """
    with contextlib.suppress(OSError, PyverbsError):  # the caller's next step says what is wrong
        if any(device.transport_type == e.IBV_TRANSPORT_IWARP for device in get_device_list()):
            with socket.socket() as probe:
                probe.bind(("", 0))
                return int(probe.getsockname()[1])
    return 0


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
