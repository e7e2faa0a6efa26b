"""One end of a connection as the release speaks it, written from its wire format alone. It asserts each rule."""

import collections
import contextlib
import struct

import pyverbs
from pyverbs.cm_enums import RAI_PASSIVE
from pyverbs.cmid import CMID, AddrInfo, ConnParam
from tests.support.pairs import PATIENCE

GREETING = bytes.fromhex("50595643 01 00 0000000040000000")  # PYVC, version 1, welcome, up to 1 GiB
MESSAGE, PART, CREDIT, ANNOUNCE, PULL, OFFER, TAKEN, COMMIT, WITHDRAW, CLOSE = range(1, 11)
BODY, SMALL, RECEIVES, CREDITS = 4096, 32768, 26, 16
_OFFER = struct.Struct(">QII")


def parameters(greeting=GREETING):
    return ConnParam(resources=0xFF, depth=0xFF, retry=7, rnr_retry=7, private_data=greeting)


def resolved(host, port):
    cmid = CMID()
    cmid.resolve_addr(AddrInfo(dst=host, dst_service=port), timeout=PATIENCE)
    cmid.resolve_route(timeout=PATIENCE)
    return cmid


def listener(host):
    cmid = CMID()
    cmid.bind_addr(AddrInfo(src=host, src_service=0, flags=RAI_PASSIVE))
    cmid.listen()
    return cmid


class OldConnection(contextlib.ExitStack):
    """Call `cmid.connect` or `cmid.accept` next."""

    def __init__(self, cmid):
        super().__init__()
        self.cmid, self.pd = self.enter_context(cmid), self.enter_context(pyverbs.PD(cmid.context))
        self.sent, self.received = pyverbs.CQ(cmid.context, 4), pyverbs.CQ(cmid.context, RECEIVES)
        self.qp = self.pd.create_qp(self.sent, self.received, max_recv_wr=RECEIVES)
        cmid.attach_qp(self.qp)
        self.slots = [self.pd.register(bytearray(2 + BODY)) for _ in range(RECEIVES)]
        for number, slot in enumerate(self.slots):
            self.qp.recv(slot, wr_id=number)
        self.credits, self.owed, self.peer_credits = CREDITS, 0, CREDITS
        self.announced = self.pulled = 0
        self.frames = collections.deque()

    def reap(self, cq):
        cq.wait(out := pyverbs.Completions(1), PATIENCE)
        out.check()
        return out[0]

    def post(self, verb, data, *remote):
        with self.pd.register(data) as mr:
            verb(mr, *remote)
            self.reap(self.sent)
        return data

    def put(self, kind, body=b"", cost=0):
        while self.credits < cost:
            self._take_frame()
        frame = bytes([kind, self.owed]) + body
        self.credits, self.peer_credits, self.owed = self.credits - cost, self.peer_credits + self.owed, 0
        self.post(self.qp.send, bytearray(frame))

    def _take_frame(self):
        wc = self.reap(self.received)
        assert wc.wc_flags & pyverbs.libibverbs_enums.IBV_WC_WITH_IMM == 0
        kind, credits, *body = self.slots[wc.wr_id].read(wc.byte_len, 0)
        if kind != CLOSE:
            self.qp.recv(self.slots[wc.wr_id], wr_id=wc.wr_id)
        self.credits += credits
        self.peer_credits -= {MESSAGE: 1, PART: 1, ANNOUNCE: 2}.get(kind, 0)
        assert self.credits <= CREDITS and self.peer_credits >= 0
        assert kind != CREDIT or not body
        self.frames.extend([(kind, bytes(body))] * (kind != CREDIT))

    def get(self, *kinds):
        while not self.frames:
            self._take_frame()
        assert self.frames[0][0] in kinds
        return self.frames.popleft()

    def announce(self, size):
        self.announced += 1
        self.put(ANNOUNCE, size.to_bytes(8, "big"), cost=2)
        assert self.get(PULL)[1] == self.announced.to_bytes(8, "big")

    def send(self, data):
        if len(data) <= SMALL:
            parts = [data[start : start + BODY] for start in range(0, len(data), BODY)] or [b""]
            for number, part in enumerate(parts, 1):
                self.put(MESSAGE if number == len(parts) else PART, part, cost=1)
            return
        self.announce(len(data))
        with self.pd.register(bytearray(data), remote_read=True) as mr:
            for piece in mr.remote()[:20000], mr.remote()[20000:]:
                self.put(OFFER, _OFFER.pack(piece.addr, piece.length, piece.rkey))
            assert [self.get(TAKEN), self.get(TAKEN)] == [(TAKEN, b"")] * 2
        self.put(COMMIT)

    def _pull(self, announcement):
        self.pulled += 1
        self.put(PULL, self.pulled.to_bytes(8, "big"))
        data = b""
        while (frame := self.get(OFFER, COMMIT))[0] == OFFER:
            remote = pyverbs.RemoteBuffer(*_OFFER.unpack(frame[1]))
            data += self.post(self.qp.read, bytearray(remote.length), remote)
            self.put(TAKEN)
        assert announcement == len(data).to_bytes(8, "big") and len(data) > SMALL
        return data

    def recv(self):
        kind, body = self.get(MESSAGE, PART, ANNOUNCE)
        data, self.owed = self._pull(body) if kind == ANNOUNCE else body, self.owed + (kind == ANNOUNCE)
        cost = 1
        while kind == PART:
            assert len(body) == BODY and cost < 8
            kind, body = self.get(MESSAGE, PART)
            data, cost = data + body, cost + 1
        self.owed += cost
        if self.owed >= 8:
            self.put(CREDIT)
        return data

    def say_goodbye(self):
        self.put(CLOSE)
        self.cmid.disconnect(timeout=PATIENCE)


def connect(host, port):
    old = OldConnection(resolved(host, port))
    old.cmid.connect(parameters(), timeout=PATIENCE)
    assert old.cmid.private_data.startswith(GREETING[:6])
    return old


def accept(listening):
    old = OldConnection(listening.get_request(PATIENCE))
    assert old.cmid.private_data.startswith(GREETING[:6])
    old.cmid.accept(parameters(), timeout=PATIENCE)
    return old
