"""The work requests of <rdma/rdma_verbs.h>, each of the start of one MR."""

from pyverbs import libibverbs_enums as e
from pyverbs._core.verbs import AH, MR, SGE, RecvWR, SendWR
from pyverbs._support.checks import instance, number
from pyverbs._support.errors import BoundsError

UDP_QKEY = 0x01234567


def _sges(mr: MR, length: int | None) -> list[SGE]:
    instance(mr, MR, "mr")
    size = number(mr.length if length is None else length, "length", 0xFFFFFFFF)
    if size > mr.length:
        raise BoundsError(f"length is {size}, and the MR has only {mr.length} bytes")
    return [SGE(mr.buf, size, mr.lkey)] if size else []


def receive(mr: MR, length: int | None) -> RecvWR:
    sges = _sges(mr, length)
    return RecvWR(num_sge=len(sges), sg=sges)


def send(mr: MR, length: int | None, flags: int, opcode: int = e.IBV_WR_SEND) -> SendWR:
    sges = _sges(mr, length)
    return SendWR(opcode=opcode, num_sge=len(sges), sg=sges, send_flags=flags)


def rdma(opcode: int, mr: MR, length: int, remote_addr: int, rkey: int, flags: int) -> SendWR:
    request = send(mr, length, flags, opcode)
    request.set_wr_rdma(rkey, remote_addr)
    return request


def datagram(mr: MR, length: int | None, flags: int, ah: AH, remote_qpn: int) -> SendWR:
    request = send(mr, length, flags)
    request.set_wr_ud(ah, remote_qpn, UDP_QKEY)
    return request
