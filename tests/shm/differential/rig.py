"""Two QPs on one device, which carry out steps and report what a program could see of them."""

import contextlib
import random
from typing import NamedTuple

import pyverbs
from pyverbs import enums as e
from pyverbs._core.queues import transitions
from tests.shm.differential.steps import DEPTH, GRH, QKEY, SMALL, ZONE, Modify, Post, Receive, Reconnect

REMOTE = e.IBV_ACCESS_REMOTE_READ | e.IBV_ACCESS_REMOTE_WRITE | e.IBV_ACCESS_REMOTE_ATOMIC
WRITABLE = e.IBV_ACCESS_LOCAL_WRITE | REMOTE
ATOMICS = (e.IBV_WR_ATOMIC_FETCH_AND_ADD, e.IBV_WR_ATOMIC_CMP_AND_SWP)
FETCHED = (e.IBV_WC_RDMA_READ, e.IBV_WC_FETCH_ADD, e.IBV_WC_COMP_SWAP)
STATES = {state: state.name.removeprefix("IBV_QPS_") for state in e.ibv_qp_state}
STATUSES = {status: status.name.removeprefix("IBV_WC_") for status in e.ibv_wc_status}
CONTENTS = [random.Random(side).randbytes(3 * ZONE) for side in range(2)]
# The timeout is seconds long, so that a stalled machine causes no retry.
USUAL = {
    "qkey": QKEY,
    "qp_access_flags": REMOTE,
    "max_rd_atomic": 4,
    "max_dest_rd_atomic": 4,
    "min_rnr_timer": 1,
    "rnr_retry": 1,
    "timeout": 20,
    "retry_cnt": 1,
}


class Completion(NamedTuple):
    """Only the fields that are defined for its status and opcode."""

    wr_id: int
    status: str
    opcode: int | None = None
    byte_len: int | None = None
    grh: bool | None = None
    imm: int | None = None


class Side:
    def __init__(self, stack, pd, other_pd, contents):
        self.pd, self.qp, self.srq, self.window = pd, None, None, None
        self.cqs = [stack.enter_context(pyverbs.CQ(pd.context, 8 * DEPTH)) for _ in range(2)]
        self.memory = bytearray(contents)
        self.regions = {
            "whole": pd.register(self.memory, access=WRITABLE | e.IBV_ACCESS_MW_BIND),
            "small": pd.register(memoryview(self.memory)[SMALL.start : SMALL.stop], access=WRITABLE),
            "read-only": pd.register(self.memory, access=e.IBV_ACCESS_REMOTE_READ),
            "local": pd.register(self.memory, access=e.IBV_ACCESS_LOCAL_WRITE),
            "foreign": other_pd.register(self.memory, access=WRITABLE),
        }
        self.whole = self.regions["whole"]
        self.keys = {name: mr.rkey for name, mr in self.regions.items()} | {"wrong": self.whole.rkey ^ 0x80}
        stack.callback(self.close)

    def close(self):
        for old in filter(None, (self.window, self.qp, self.srq)):
            old.close()

    def renew(self, qp_type, shared):
        self.close()
        for cq in self.cqs:
            cq.poll(cq.cqe)
        self.srq = self.pd.create_srq(max_wr=DEPTH, max_sge=3) if shared else None
        self.qp = self.pd.create_qp(
            *self.cqs,
            qp_type=qp_type,
            srq=self.srq,
            max_send_wr=DEPTH,
            max_recv_wr=DEPTH,
            max_send_sge=3,
            max_recv_sge=3,
            max_inline_data=64,
        )
        self.window = pyverbs.MW(self.pd, e.IBV_MW_TYPE_2)
        self.keys["window"] = self.window.rkey
        self.sent, self.received = [], []

    def sges(self, pieces):
        sges = [pyverbs.SGE(self.whole.buf + offset, length, self.keys[key]) for key, offset, length in pieces]
        return {"sg": sges, "num_sge": len(sges)}

    def state(self):
        return self.qp.query(e.IBV_QP_STATE)[0].qp_state


class Rig(contextlib.ExitStack):
    def __init__(self, context):
        super().__init__()
        self.qp_type = None
        pd, other_pd = (self.enter_context(pyverbs.PD(context)) for _ in range(2))
        self.sides = [Side(self, pd, other_pd, contents) for contents in CONTENTS]
        with pd.create_qp(self.sides[0].cqs[0]) as scout:
            scout.connect(scout.endpoint(), keepalive=None)
            self.path = scout.query(e.IBV_QP_AV)[0].ah_attr
        if not self.path.is_global:  # as on RoCE, so that datagrams arrive with their header
            route = pyverbs.GlobalRoute(context.query_gid(self.path.port_num, 0))
            self.path = pyverbs.AHAttr(self.path.dlid, is_global=1, port_num=self.path.port_num, gr=route)
        self.ah = pyverbs.AH(pd, attr=self.path)

    def run(self, step):
        """Returns the errno of a refusal, or 0."""
        try:
            {Post: self.post, Receive: self.receive, Modify: self.modify, Reconnect: self.reconnect}[type(step)](*step)
        except pyverbs.PyverbsRDMAError as error:
            return error.error_code
        return 0

    def restore_memory(self):
        for side, contents in zip(self.sides, CONTENTS, strict=True):
            side.memory[:] = contents

    def reconnect(self, qp_type, shared, state, values):
        self.qp_type = qp_type
        for side in self.sides:
            side.renew(qp_type, shared)
        for index in range(2):
            for next_state in range(e.IBV_QPS_INIT, state + 1):
                self.modify(index, next_state, transitions.required(qp_type, next_state - 1, next_state), values)

    def modify(self, index, state, mask, values):
        attr = pyverbs.QPAttr(qp_state=state)
        if mask & e.IBV_QP_CUR_STATE:
            attr.cur_qp_state = self.sides[index].state()
        attr.ah_attr, attr.dest_qp_num = self.path, self.sides[1 - index].qp.qp_num
        for name, value in (USUAL | values).items():
            setattr(attr, name, value)
        self.sides[index].qp.modify(attr, mask)

    def receive(self, index, wr_id, pieces):
        side = self.sides[index]
        (side.srq or side.qp).post_recv(pyverbs.RecvWR(wr_id, **side.sges(pieces)))

    def post(self, index, requests, fault):
        chain = None
        for request in reversed(requests):
            chain = self.work_request(self.sides[index], self.sides[1 - index], request, chain)
        self.sides[index].qp.post_send(chain)

    def work_request(self, side, peer, request, next_wr):
        wr_id, opcode, flags, pieces, key, offset, operand = request
        wr = pyverbs.SendWR(wr_id, opcode, imm_data=operand, send_flags=flags, next_wr=next_wr, **side.sges(pieces))
        address = peer.whole.buf + offset
        if self.qp_type == e.IBV_QPT_UD:
            wr.set_wr_ud(self.ah, peer.qp.qp_num, QKEY if key == "whole" else QKEY + 1)
        elif opcode in ATOMICS:
            # An even operand compares equal to what the memory held at first.
            first = int.from_bytes(CONTENTS[self.sides.index(peer)][offset : offset + 8], "little")
            wr.set_wr_atomic(peer.keys[key], address, operand if operand % 2 else first, operand)
        elif opcode == e.IBV_WR_BIND_MW:
            wr.set_bind_wr(side.window, pyverbs.MWBindInfo(side.whole, side.whole.buf + offset, len(SMALL), operand))
            side.keys["window"], wr.imm_data = wr.rkey, 0
        elif opcode in (e.IBV_WR_LOCAL_INV, e.IBV_WR_SEND_WITH_INV):
            wr.imm_data = (side if opcode == e.IBV_WR_LOCAL_INV else peer).keys[key]
        else:
            wr.set_wr_rdma(peer.keys[key], address)
        return wr

    def completion(self, side, peer, wc):
        status = STATUSES[wc.status]
        assert wc.qp_num == side.qp.qp_num
        if wc.status:
            return Completion(wc.wr_id, status)
        if not wc.opcode & e.IBV_WC_RECV:
            return Completion(wc.wr_id, status, wc.opcode, wc.byte_len if wc.opcode in FETCHED else None)
        assert self.qp_type != e.IBV_QPT_UD or (wc.src_qp == peer.qp.qp_num and wc.byte_len >= GRH)
        grh = self.qp_type == e.IBV_QPT_UD and bool(wc.wc_flags & e.IBV_WC_GRH)
        return Completion(wc.wr_id, status, wc.opcode, wc.byte_len, grh, wc.imm)

    def observe(self):
        """For each side: its state, and its send and receive completions since it was connected."""
        for side, peer in zip(self.sides, reversed(self.sides), strict=True):
            for cq, found in zip(side.cqs, (side.sent, side.received), strict=True):
                found += [self.completion(side, peer, wc) for wc in cq.poll(DEPTH)[1]]
        return [(STATES[side.state()], side.sent[:], side.received[:]) for side in self.sides]
