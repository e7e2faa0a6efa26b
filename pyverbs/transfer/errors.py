"""The errors that only transfers raise."""

import concurrent.futures
import errno

from pyverbs import ArgumentError, PeerLostError, ProtocolError, PyverbsError, PyverbsRDMAError
from pyverbs import libibverbs_enums as e

__all__ = ["ProtocolError"]


class LayoutError(ArgumentError):
    """Two regions differ in dtype, shape or strides, or one cannot be cut into pages."""


class RevokedError(PyverbsRDMAError):
    """The peer has closed the region that a job used."""


class CancelledError(PyverbsError, concurrent.futures.CancelledError):
    """The job was cancelled, and has drained. Any part of it may have been carried out."""


class AuthenticationError(PyverbsRDMAError, ConnectionRefusedError):
    """The engine at that host and port has another secret than the address."""


class UnreachableError(PyverbsRDMAError, ConnectionRefusedError):
    """No engine answers at that host and port."""


def peer_lost(name: str, cause: str) -> PeerLostError:
    error = PeerLostError(f"The peer {name} is lost: {cause}", errno.ECONNRESET)
    error.status, error.peer = e.IBV_WC_WR_FLUSH_ERR, name
    error.wr_id = error.opcode = error.qp_num = error.vendor_err = 0
    return error
