"""The errors of RDMA CM, and their wording."""

import errno

from pyverbs import librdmacm_enums as ce
from pyverbs._core.cm.devices import require_cm
from pyverbs._core.diagnostics import explain
from pyverbs._support.errors import PyverbsRDMAError


class AddressError(PyverbsRDMAError, OSError):
    """A name is unknown, or an address is taken or belongs to no RDMA device."""


class RefusedError(PyverbsRDMAError, ConnectionRefusedError):
    """Nobody listens there, or the listener said no. `private_data` is what it sent with that."""

    private_data: bytes = b""
    rejected: bool = False
    """Whether a program said no, where otherwise nobody listens."""


class UnreachableError(PyverbsRDMAError, ConnectionError):
    """No RDMA device leads to the peer, or the peer does not answer."""


class ResetError(PyverbsRDMAError, ConnectionResetError):
    """The peer died, or left without closing the connection."""


_REJECTED_BY_PROGRAM = 28, -errno.ECONNRESET  # on InfiniBand and RoCE; on iWARP
_DATAGRAM_REFUSALS = (1, 2)  # no such service; rejected
_NO_DEVICE = "no RDMA device has that address; use one of a RoCE, iWARP or IP-over-IB interface (see `rdma link`)"
_ADDRESS_FAULTS = {
    errno.EADDRINUSE: "the port is in use; choose another, or 0 for any",
    errno.EADDRNOTAVAIL: _NO_DEVICE,
    errno.ENODEV: _NO_DEVICE,
    errno.EACCES: "ports below 1024 need privileges; choose a higher one",
    errno.EAFNOSUPPORT: "the address family is not supported here",
}


def address_failure(action: str, code: int) -> PyverbsRDMAError:
    if code in (errno.ENODEV, errno.EADDRNOTAVAIL):
        require_cm(action)
    if code in _ADDRESS_FAULTS:
        return AddressError(f"Failed to {action}: {_ADDRESS_FAULTS[code]}", code)
    return step_failure(action, code, "an id is bound or resolved only once, with addresses of one family")


def step_failure(action: str, code: int, order: str) -> PyverbsRDMAError:
    """`order` says when the step is allowed: the kernel answers one out of turn with a bare EINVAL."""
    return explain.failure(action, code, order if code == errno.EINVAL else None)


def handshake_failure(action: str, code: int, order: str, peer: str) -> PyverbsRDMAError:
    """Soft-iWARP makes its TCP connection within the call, and so fails at once where others send an event."""
    kinds = {
        errno.ECONNREFUSED: ce.RDMA_CM_EVENT_REJECTED,
        errno.ECONNRESET: ce.RDMA_CM_EVENT_DISCONNECTED,
        **dict.fromkeys((errno.ETIMEDOUT, errno.EHOSTUNREACH, errno.ENETUNREACH), ce.RDMA_CM_EVENT_UNREACHABLE),
    }
    return event_failure(kinds.get(code, -1), -code, b"", peer) or step_failure(action, code, order)


def event_failure(kind: int, status: int, private_data: bytes, peer: str) -> PyverbsRDMAError | None:
    """Returns the error that an event stands for, or None if it is good news."""
    code = -status if status < 0 else errno.EHOSTUNREACH
    datagram_refusal = kind == ce.RDMA_CM_EVENT_UNREACHABLE and status in _DATAGRAM_REFUSALS
    if kind == ce.RDMA_CM_EVENT_REJECTED or datagram_refusal:
        # Some iWARP adapters give one status for both, and only a program sends data.
        by_program = status == 2 if datagram_refusal else status in _REJECTED_BY_PROGRAM
        by_program |= status < 0 and bool(private_data)
        cause = "the peer rejected it" if by_program else "nobody listens there; start the server, and check the port"
        error = RefusedError(f"The connection to {peer} was refused (reason {status}): {cause}", errno.ECONNREFUSED)
        error.private_data, error.rejected = private_data, by_program
        return error
    if kind == ce.RDMA_CM_EVENT_DISCONNECTED:
        return ResetError(f"The peer {peer} has disconnected", errno.ECONNRESET)
    if kind == ce.RDMA_CM_EVENT_DEVICE_REMOVAL:
        return explain.failure(f"reach {peer}", errno.ENODEV)
    causes: dict[int, str] = {
        ce.RDMA_CM_EVENT_ADDR_ERROR: "no RDMA device leads there; check the address, `ip route` and `rdma link`",
        ce.RDMA_CM_EVENT_ROUTE_ERROR: "there is no path; on InfiniBand, check that a subnet manager runs",
        ce.RDMA_CM_EVENT_UNREACHABLE: "it does not answer; check that it is up and has an RDMA device there",
        ce.RDMA_CM_EVENT_CONNECT_ERROR: "the QP could not be connected; check that it is open and was never used",
        ce.RDMA_CM_EVENT_MULTICAST_ERROR: "the multicast group could not be joined, or was lost; join it again",
    }
    return UnreachableError(f"Failed to reach {peer}: {causes[kind]}", code) if kind in causes else None
