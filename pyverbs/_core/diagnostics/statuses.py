"""Why a request completed with an error, and what to do about it."""

import errno
from collections.abc import Container
from typing import NamedTuple, Protocol

from pyverbs import libibverbs_enums as e
from pyverbs._support.errors import CompletionError, PeerLostError


class Completion(Protocol):
    wr_id: int
    status: int
    opcode: int
    qp_num: int
    vendor_err: int


class Origin(NamedTuple):
    """What is known of the QP that a request failed on."""

    quirks: Container[str]
    peer: str | None = None
    stopped: bool = False  # by our own modify()
    first_status: int | None = None  # for a flushed request, this or else `event` is what broke the QP
    event: int | None = None
    dc: bool = False


_CAUSES: dict[int, tuple[int, str]] = {
    e.IBV_WC_LOC_LEN_ERR: (errno.EMSGSIZE, "the message is longer than the buffer; post larger receives"),
    e.IBV_WC_LOC_QP_OP_ERR: (errno.EINVAL, "the QP cannot do this request; check its opcode, flags, sizes and lkeys"),
    e.IBV_WC_LOC_PROT_ERR: (
        errno.EFAULT,
        "the local memory is not registered for this; check the lkey, that the MR is still open and in the QP's PD, "
        "and that it has IBV_ACCESS_LOCAL_WRITE if it is written to",
    ),
    e.IBV_WC_WR_FLUSH_ERR: (
        errno.ECANCELED,
        "the QP is in the error state, after an earlier failure or a modify(), or because an MR was closed while a "
        "request used it (soft-RoCE says the same of a wrong lkey); make a new QP, or reset this one",
    ),
    e.IBV_WC_LOC_ACCESS_ERR: (errno.EACCES, "the peer wrote where it may not; check the RemoteBuffer that it was sent"),
    e.IBV_WC_REM_INV_REQ_ERR: (
        errno.EINVAL,
        "the peer refused the request; its receive may be too short, or its QP may not allow this operation",
    ),
    e.IBV_WC_REM_ACCESS_ERR: (
        errno.EACCES,
        "the peer's memory does not allow this; it must keep a reference to the open MR, and register it with "
        "remote_write=True, remote_read=True or atomic=True, and the address and rkey must be that MR's",
    ),
    e.IBV_WC_REM_OP_ERR: (errno.EREMOTEIO, "the peer could not carry it out; look at the peer's own completions"),
    e.IBV_WC_RETRY_EXC_ERR: (
        errno.ETIMEDOUT,
        "the peer does not answer; it has died, has closed its QP or has not connected it in time (see grace= of "
        "connect()), or else its address, QP number or PSN is wrong; check those, and connect a new QP",
    ),
    e.IBV_WC_RNR_RETRY_EXC_ERR: (errno.ENOBUFS, "the peer had no receive posted; post it earlier, or raise rnr_retry"),
}
# EFA says more in vendor_err, and an older libefa has no status for some of these.
_GONE = "the peer does not answer; it has died, or its address is wrong, or the security group does not let EFA through"
_EFA_CAUSES: dict[int, tuple[int, str]] = {
    7: _CAUSES[e.IBV_WC_REM_ACCESS_ERR],
    8: _CAUSES[e.IBV_WC_REM_OP_ERR],
    9: (errno.ECONNREFUSED, "the peer has no such QP; it has died or closed it, or its QP number or Q_Key is wrong"),
    13: (errno.ETIMEDOUT, _GONE),
    14: (errno.ENOTCONN, "the peer does not know this host; on EFA both sides call connect() before a read or a write"),
    15: (errno.EHOSTUNREACH, _GONE),
}
_EFA_PEER_LOST = 9, 13, 15
_NO_TARGET = (
    "the target does not answer; it has died or closed its DCT, or else its address, number or DC key is wrong; check "
    "those, and reset the initiator"
)
_OTHER = (errno.EIO, "the device reports a fault; see dmesg, and the vendor's manual for vendor_err")

_EVENTS: dict[int, str] = {
    e.IBV_EVENT_QP_ACCESS_ERR: "the peer broke the QP by reaching for memory that it may not; check remote_write=, "
    "remote_read= and atomic= on our MRs, and keep a reference to each: one that is dropped is closed",
    e.IBV_EVENT_QP_REQ_ERR: "the peer broke the QP with an invalid request; look at the peer's own completions",
    e.IBV_EVENT_QP_FATAL: "the device broke the QP; see dmesg or, on shm0, whether the peer was killed",
}
_ENDED = (
    "the connection has ended; the peer closed it or died, or else one side reached for memory that it may not, or "
    "sent a message that found no receive or too short a one; look at the peer's own completions, and connect anew"
)


def error_for(wc: Completion, origin: Origin) -> CompletionError:
    status = wc.status if origin.first_status is None else origin.first_status
    code, cause = _CAUSES.get(status, _OTHER)
    kind = PeerLostError if status == e.IBV_WC_RETRY_EXC_ERR else CompletionError
    if origin.dc and kind is PeerLostError:
        cause = _NO_TARGET
    if "srd_only" in origin.quirks and wc.vendor_err in _EFA_CAUSES:
        code, cause = _EFA_CAUSES[wc.vendor_err]
        kind = PeerLostError if wc.vendor_err in _EFA_PEER_LOST else CompletionError
    elif origin.first_status is not None:
        cause = f"an earlier request broke the QP, because {cause}"
    elif origin.event in _EVENTS:
        cause = _EVENTS[origin.event]
    elif status == e.IBV_WC_WR_FLUSH_ERR and "completes_when_sent" in origin.quirks and not origin.stopped:
        kind, code, cause = PeerLostError, errno.ECONNRESET, _ENDED
    if wc.opcode == e.IBV_WC_RDMA_READ and "read_needs_remote_write" in origin.quirks:
        cause += "; on iWARP, also register the buffer of a read with remote_write=True"
    qp = f"QP {wc.qp_num}, connected to {origin.peer}," if origin.peer else f"QP {wc.qp_num}"
    error = kind(f"request {wc.wr_id} ({wc.opcode!s}) on {qp} failed with {wc.status!s}: {cause}", code)
    error.status, error.wr_id, error.opcode = wc.status, wc.wr_id, wc.opcode
    error.qp_num, error.vendor_err, error.peer = wc.qp_num, wc.vendor_err, origin.peer
    return error
