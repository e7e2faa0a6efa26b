"""Why a request completed with an error, and what to do about it."""

import errno
from typing import Protocol

from pyverbs import libibverbs_enums as e
from pyverbs._support.errors import CompletionError, PeerLostError


class Completion(Protocol):
    wr_id: int
    status: int
    opcode: int
    qp_num: int
    vendor_err: int


_CAUSES: dict[int, tuple[int, str]] = {
    e.IBV_WC_LOC_LEN_ERR: (errno.EMSGSIZE, "the message is longer than the buffer; post larger receives"),
    e.IBV_WC_LOC_QP_OP_ERR: (errno.EINVAL, "the QP cannot do this request; check its opcode, flags and sizes"),
    e.IBV_WC_LOC_PROT_ERR: (
        errno.EFAULT,
        "the local memory is not registered for this; check the lkey, that the MR is still open and in the QP's PD, "
        "and that it has IBV_ACCESS_LOCAL_WRITE if it is written to",
    ),
    e.IBV_WC_WR_FLUSH_ERR: (
        errno.ECANCELED,
        "the QP is in the error state, after an earlier failure or a modify(), or because an MR was closed while a "
        "request used it; make a new QP, or reset this one",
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
_OTHER = (errno.EIO, "the device reports a fault; see dmesg, and the vendor's manual for vendor_err")

_EVENTS: dict[int, str] = {
    e.IBV_EVENT_QP_ACCESS_ERR: "the peer broke the QP by reaching for memory that it may not; check remote_write=, "
    "remote_read= and atomic= on our MRs, and keep a reference to each: one that is dropped is closed",
    e.IBV_EVENT_QP_REQ_ERR: "the peer broke the QP with an invalid request; look at the peer's own completions",
    e.IBV_EVENT_QP_FATAL: "the device broke the QP; see dmesg or, on shm0, whether the peer was killed",
}


def error_for(wc: Completion, first_status: int | None, event: int | None) -> CompletionError:
    """For a flushed request, `first_status` or else `event` is what broke its QP."""
    status = wc.status if first_status is None else first_status
    code, cause = _CAUSES.get(status, _OTHER)
    if first_status is not None:
        cause = f"an earlier request broke the QP, because {cause}"
    elif event is not None:
        cause = _EVENTS.get(event, cause)
    kind = PeerLostError if status == e.IBV_WC_RETRY_EXC_ERR else CompletionError
    error = kind(f"request {wc.wr_id} ({wc.opcode!s}) on QP {wc.qp_num} failed with {wc.status!s}: {cause}", code)
    error.status, error.wr_id, error.opcode = wc.status, wc.wr_id, wc.opcode
    error.qp_num, error.vendor_err = wc.qp_num, wc.vendor_err
    return error
