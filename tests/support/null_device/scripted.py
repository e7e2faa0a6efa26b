"""Takes over the null device's posts and polls, so that a test sees each request and decides how it completes."""

import ctypes as c
from typing import NamedTuple

SLOTS = {"poll_cq": 12, "post_send": 26, "post_recv": 27}  # in an ibv_context, in pointers


class SGE(c.Structure):
    _fields_ = (("addr", c.c_uint64), ("length", c.c_uint32), ("lkey", c.c_uint32))


class WR(c.Structure):
    """An ibv_send_wr. An ibv_recv_wr is its first four members."""

    _fields_ = (
        *(("wr_id", c.c_uint64), ("next", c.c_void_p), ("sg_list", c.POINTER(SGE)), ("num_sge", c.c_int)),
        *(("opcode", c.c_uint), ("flags", c.c_uint), ("imm", c.c_uint32), ("addr", c.c_uint64), ("rkey", c.c_uint32)),
    )


class WC(c.Structure):
    _fields_ = (("wr_id", c.c_uint64), ("status", c.c_uint), ("opcode", c.c_uint), ("rest", c.c_uint32 * 8))


class Request(NamedTuple):
    token: int
    num_sge: int
    first_sge: tuple[int, int, int]  # which some providers read whatever num_sge is
    opcode: int | None = None
    flags: int = 0
    rkey: int = 0


class ScriptedProvider:
    """For the context of `qp`. Like libmlx5, it leaves a completion's unused fields as they were."""

    def __init__(self, qp):
        self.sends, self.receives, self._completed = [], [], []
        operations = c.cast(c.c_void_p.from_address(qp.qp).value, c.POINTER(c.c_void_p))
        post = c.CFUNCTYPE(c.c_int, c.c_void_p, c.c_void_p, c.c_void_p)
        self._callbacks = {
            "post_send": post(lambda _, first, __: self._post(first, self.sends)),
            "post_recv": post(lambda _, first, __: self._post(first, self.receives)),
            "poll_cq": c.CFUNCTYPE(c.c_int, c.c_void_p, c.c_int, c.POINTER(WC))(self._poll),
        }
        for name, callback in self._callbacks.items():
            operations[SLOTS[name]] = c.cast(callback, c.c_void_p)

    def complete(self, request, status=0):
        self._completed.append((request.token, status))

    def _post(self, address, posted):
        while address:
            wr = WR.from_address(address)
            sge, address = wr.sg_list[0], wr.next
            more = (wr.opcode, wr.flags, wr.rkey) if posted is self.sends else ()
            posted.append(Request(wr.wr_id, wr.num_sge, (sge.addr, sge.length, sge.lkey), *more))
        return 0

    def _poll(self, _, room, wcs):
        taken, self._completed = self._completed[:room], self._completed[room:]
        for index, (token, status) in enumerate(taken):
            wcs[index].wr_id, wcs[index].status = token, status
        return len(taken)
