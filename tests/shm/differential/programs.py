"""Makes random programs. Each step is chosen from the seed and from the states that shm0's QPs are in."""

import itertools
import random

from pyverbs import enums as e
from pyverbs._core.queues import transitions
from tests.shm.differential.rig import ATOMICS, REMOTE
from tests.shm.differential.steps import (
    GRH,
    LANDING,
    SMALL,
    SOURCE,
    TARGET,
    ZONE,
    Modify,
    Piece,
    Post,
    Receive,
    Reconnect,
    Request,
)

SENDS = (e.IBV_WR_SEND, e.IBV_WR_SEND_WITH_IMM)
WRITES = (e.IBV_WR_RDMA_WRITE, e.IBV_WR_RDMA_WRITE_WITH_IMM)
FETCHES = (e.IBV_WR_RDMA_READ, *ATOMICS)
WINDOWS = (e.IBV_WR_BIND_MW, e.IBV_WR_LOCAL_INV, e.IBV_WR_SEND_WITH_INV)
CONSUMERS = (*SENDS, e.IBV_WR_RDMA_WRITE_WITH_IMM, e.IBV_WR_SEND_WITH_INV)
OPCODES = {
    e.IBV_QPT_RC: 2 * (*SENDS, *WRITES, *FETCHES, e.IBV_WR_RDMA_READ) + WINDOWS,
    e.IBV_QPT_UC: SENDS + WRITES,
    e.IBV_QPT_UD: SENDS,
}
SIZES = (0, 1, 7, 8, 64, 65, 255, 256, 257, 1000, 1024, 1025, 4096)
# The faults of each transport, and the opcodes that can have them.
ONE_SIDED = WRITES + FETCHES
FAULTS = {
    e.IBV_QPT_RC: {
        "local key": SENDS + ONE_SIDED,
        "remote key": ONE_SIDED,
        "remote bounds": ONE_SIDED,
        "QP access": ONE_SIDED,
        "no receive": SENDS,
        "short receive": SENDS,
        "receive key": SENDS,
        "unbound window": ONE_SIDED,
        "bind": (e.IBV_WR_BIND_MW,),
    },
    e.IBV_QPT_UC: {
        "local key": SENDS + WRITES,
        "remote key": (e.IBV_WR_RDMA_WRITE,),
        "remote bounds": (e.IBV_WR_RDMA_WRITE,),
        "short receive": SENDS,
        "receive key": SENDS,
    },
    e.IBV_QPT_UD: {"local key": SENDS, "Q_Key": SENDS, "receive key": SENDS},
}
# Each attribute that has a range: its bit in the mask, its name, and a value outside the range.
TOO_LARGE = [
    (e.IBV_QP_PORT, "port_num", 9),
    (e.IBV_QP_PATH_MTU, "path_mtu", 6),
    (e.IBV_QP_TIMEOUT, "timeout", 32),
    (e.IBV_QP_MAX_QP_RD_ATOMIC, "max_rd_atomic", 255),
]
# Soft-RoCE checks no mask that lacks the state, and shm0 has no alternate paths.
MASK_BITS = [1 << i for i in range(1, 21) if 1 << i not in (e.IBV_QP_ALT_PATH, e.IBV_QP_PATH_MIG_STATE)]


def size_of(request):
    return sum(piece.length for piece in request.pieces)


def flagged(request, flag):
    return request._replace(flags=request.flags | flag)


class Program:
    def __init__(self, seed):
        self.random = random.Random(seed)
        self.qp_type = None
        self.ids = itertools.count(1)
        self.bound = [False, False]  # each side's window

    def chance(self, probability):
        return self.random.random() < probability

    def pieces(self, zone, size):
        """Up to three parts of a zone, in any order, that do not overlap."""
        cuts = sorted(self.random.sample(range(1, size), min(self.random.randrange(3), size - 1))) if size else []
        pieces, start = [], zone + self.random.randrange(ZONE - size - 64)
        for low, high in itertools.pairwise([0, *cuts, size] if size else []):
            pieces.append(Piece("whole", start + low, high - low))
            start += self.random.randrange(32)
        self.random.shuffle(pieces)
        return pieces

    def with_bad_key(self, pieces):
        return [pieces[0]._replace(key=self.random.choice(["wrong", "foreign"])), *pieces[1:]]

    def request(self, side, opcode, sizes=SIZES):
        """A valid request."""
        size = 66_000 if self.chance(0.02) else self.random.choice(sizes)
        size = 8 if opcode in ATOMICS else min(size, 1024) if self.qp_type == e.IBV_QPT_UD else size
        flags = e.IBV_SEND_SIGNALED * self.chance(0.5)
        if opcode in (e.IBV_WR_BIND_MW, e.IBV_WR_LOCAL_INV):
            return Request(next(self.ids), opcode, flags, [], "window", SMALL.start, REMOTE)
        flags |= e.IBV_SEND_SOLICITED * self.chance(0.5)
        flags |= e.IBV_SEND_INLINE * (opcode not in FETCHES and size <= 64 and self.chance(0.4))
        key, offset = "whole", TARGET + self.random.randrange(0, ZONE - size, 8 if opcode in ATOMICS else 1)
        if opcode == e.IBV_WR_SEND_WITH_INV:
            key = "window"
        elif opcode in ONE_SIDED and size <= len(SMALL) and self.chance(0.4):
            key = "window" if self.bound[1 - side] else "small"
            offset = self.random.choice([SMALL.start, SMALL.stop - size])
        pieces = self.pieces(LANDING if opcode in FETCHES else SOURCE, size)
        if opcode in ATOMICS:  # the binding lets none be scattered
            pieces = [pieces[0]._replace(length=size)]
        return Request(next(self.ids), opcode, flags, pieces, key, offset, self.random.getrandbits(32))

    def spoil(self, request, fault):
        size = size_of(request)
        if fault == "local key":
            return request._replace(pieces=self.with_bad_key(request.pieces), flags=request.flags & ~e.IBV_SEND_INLINE)
        if fault in ("remote key", "Q_Key"):
            weak = ["local"] if request.opcode == e.IBV_WR_RDMA_READ else ["local", "read-only"]
            return request._replace(key=self.random.choice(["wrong", "foreign", *weak]))
        if fault == "remote bounds":
            step = 8 if request.opcode in ATOMICS else 1
            offset = self.random.choice([SMALL.start - step, max(SMALL.stop - size + step, SMALL.start)])
            return request._replace(key="small", offset=offset)
        if fault == "unbound window":
            return request._replace(key="window", offset=SMALL.start)
        if fault == "bind":
            return request._replace(offset=3 * ZONE - 8)
        return request

    def receive_for(self, side, request, fault=None):
        size = size_of(request) + GRH * (self.qp_type == e.IBV_QPT_UD)
        pieces = self.pieces(LANDING, size + (-1 if fault == "short receive" else self.random.choice([0, 0, 1, 2000])))
        return Receive(side, next(self.ids), self.with_bad_key(pieces) if fault == "receive key" else pieces)

    def chain(self, side, opcodes, least=1):
        """Valid requests, of which only the last may change a window."""
        requests = []
        while len(requests) < least or (len(requests) < 4 and self.chance(0.5)):
            opcode = self.random.choice(opcodes)
            if opcode in WINDOWS:
                # Never an invalidation of a window that is not bound: that crashes soft-RoCE's kernel.
                choices = [e.IBV_WR_LOCAL_INV if self.bound[side] else e.IBV_WR_BIND_MW]
                opcode = self.random.choice(choices + [e.IBV_WR_SEND_WITH_INV] * self.bound[1 - side])
                requests.append(self.request(side, opcode))
                self.bound[side ^ (opcode == e.IBV_WR_SEND_WITH_INV)] = opcode == e.IBV_WR_BIND_MW
                break
            requests.append(self.request(side, opcode))
        return requests

    def post(self, side, requests, fault=None):
        # Without a fence, a later request may change what a read returns.
        for index, request in enumerate(requests):
            if any(earlier.opcode in FETCHES for earlier in requests[:index]):
                requests[index] = flagged(request, e.IBV_SEND_FENCE)
        return Post(side, [*requests[:-1], flagged(requests[-1], e.IBV_SEND_SIGNALED)], fault)

    def receives(self, side, requests):
        return [self.receive_for(side, request) for request in requests if request.opcode in CONSUMERS]

    def plain_chain(self, side, least=0):
        return self.chain(side, [opcode for opcode in OPCODES[self.qp_type] if opcode not in WINDOWS], least)

    def new_qps(self, state, values):
        return Reconnect(self.qp_type, self.qp_type != e.IBV_QPT_UC and self.chance(0.25), state, values)

    def connect(self, **values):
        psn = self.random.choice([0, 0xFFFFFD, self.random.getrandbits(24)])
        mtu = self.random.choice([e.IBV_MTU_256, e.IBV_MTU_1024])
        self.bound = [False, False]
        usual = {"sq_psn": psn, "rq_psn": psn, "path_mtu": mtu, "max_rd_atomic": self.random.choice([1, 4])}
        return self.new_qps(e.IBV_QPS_RTS, usual | values)

    def traffic(self, most):
        for _ in range(self.random.randint(0, most)):
            side = self.random.randrange(2)
            requests = self.chain(side, OPCODES[self.qp_type])
            yield from self.receives(1 - side, requests)
            yield self.post(side, requests)

    def success(self, rig):
        """Valid traffic, and then a flush."""
        yield self.connect()
        yield from self.traffic(8)
        side = self.random.randrange(2)
        yield from self.receives(side, self.plain_chain(side))
        yield Modify(side, e.IBV_QPS_ERR, e.IBV_QP_STATE, {})
        yield self.post(side, self.plain_chain(side, 1))

    def failure(self, rig):
        """Valid traffic, and then a chain with one fault."""
        yield self.connect()
        yield from self.traffic(3)
        side = self.random.randrange(2)
        fault, opcodes = self.random.choice(list(FAULTS[self.qp_type].items()))
        if fault == "unbound window" and self.bound[1 - side]:
            yield self.post(1 - side, [self.request(1 - side, e.IBV_WR_LOCAL_INV)])
            self.bound[1 - side] = False
        if fault == "QP access":
            yield Modify(1 - side, e.IBV_QPS_RTS, e.IBV_QP_STATE | e.IBV_QP_ACCESS_FLAGS, {"qp_access_flags": 0})
        # On soft-RoCE, a local error fails earlier requests that are under way, and RNR after a fetch hangs.
        before = [] if fault in ("local key", "bind", "QP access", "no receive") else self.plain_chain(side)
        culprit = self.spoil(self.request(side, self.random.choice(opcodes), SIZES[1:]), fault)
        # An unreliable QP does not learn of its peer's errors, so what follows would race with them.
        after = self.plain_chain(side) if self.qp_type == e.IBV_QPT_RC or fault == "local key" else []
        yield from self.receives(1 - side, before)
        if fault != "no receive":
            if culprit.opcode in CONSUMERS:
                yield self.receive_for(1 - side, culprit, fault)
            yield from self.receives(1 - side, after)
        yield self.post(side, [*before, culprit, *after], fault)

    def silence(self, rig):
        """Requests that the peer never answers."""
        yield self.connect(timeout=10)
        yield Modify(1, self.random.choice([e.IBV_QPS_RESET, e.IBV_QPS_ERR]), e.IBV_QP_STATE, {})
        yield self.post(0, self.plain_chain(0, 1))

    def moves(self, rig):
        """A walk through the state machine, with masks and values that are right or nearly so."""
        yield self.new_qps(e.IBV_QPS_RESET, {})
        for _ in range(12):
            now = rig.sides[0].state()
            if now != e.IBV_QPS_ERR and self.chance(0.3):
                yield Receive(0, next(self.ids), self.pieces(LANDING, 64))
            state = now + 1 if now < e.IBV_QPS_SQD and self.chance(0.7) else self.random.randrange(e.IBV_QPS_ERR + 1)
            if now == e.IBV_QPS_SQD:  # an idle QP of soft-RoCE never finishes draining
                state = e.IBV_QPS_ERR
            try:
                mask = transitions.required(self.qp_type, now, state)
            except KeyError:
                mask = e.IBV_QP_STATE
            if self.chance(0.4):
                mask ^= self.random.choice(MASK_BITS)
            wrong = [{name: value} for bit, name, value in TOO_LARGE if mask & bit and self.chance(0.1)]
            yield Modify(0, state, mask, wrong[0] if wrong else {})

    def steps(self, rig, mistakes):
        weights = [3, 8 * mistakes, 2 * mistakes, 1]
        for part in self.random.choices([self.success, self.failure, self.moves, self.silence], weights, k=4):
            self.qp_type = self.random.choice([e.IBV_QPT_RC] * 4 + [e.IBV_QPT_UC, e.IBV_QPT_UD])
            yield from part(rig)
