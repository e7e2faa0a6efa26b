"""The connection protocol: greetings, two honest ends, one end against any frames, and a real listener on shm0."""

import contextlib
import functools
import random
from collections import deque
from collections.abc import Iterator

import pyverbs
from fuzz.script import Script
from pyverbs import librdmacm_enums as ce
from pyverbs.cmid import ConnParam
from pyverbs.connection import ProtocolError
from pyverbs.connection.greeting import NOT_UNDERSTOOD, WELCOME, Greeting, parse_greeting
from tests.connection import machine as wire
from tests.connection.machine import Large, Piece, Protocol
from tests.core.cm.handshake import qp_init, routed
from tests.support.pairs import PATIENCE

_LIMIT = 50_000
_NOISE = random.Random(1).randbytes(_LIMIT + 256)
_SIZES = (0, 1, 4096, 4097, 9000, wire.SMALL_LIMIT, wire.SMALL_LIMIT + 1, _LIMIT)
_GREETING = Greeting(_LIMIT).to_bytes()
_LIVE = 0xFF  # one first byte in 256, because such an input takes a hundred times as long

# A greeting, then messages of 4096, 1, 0 and 4097 bytes, all undamaged.
HONEST = bytes((_LIVE, 0, 1, 0, 0, 1, 1, 0, 1, 2, 0, wire.PART, 0, 0, 1, 1, 0))
SEEDS = [
    b"\0" + _GREETING,
    *(bytes((mode, *(step * prime % 251 for step in range(200)))) for mode in (1, 2, 4, 5) for prime in (7, 11, 13)),
    bytes((2, 0, wire.ANNOUNCE, 1, 0, 1, 1, 0, wire.OFFER, 1, 0, 1, 1, 0, 0, wire.OFFER, 2, 0, 1, 1, 0, 1, 2, 1, 2)),
    bytes((_LIVE, 0, 1, 0, 1, 0, 4, 0, 6, 0, 6, 0, 6, 0, 8, 0, 0)),
    bytes((_LIVE, 1, 4, 2)),
    HONEST,
]


def _is_greeting(data: bytes) -> bool:
    return len(data) >= 14 and data[:5] == b"PYVC\1"


def _greeting(script: Script) -> None:
    data = script.rest()
    try:
        greeting = parse_greeting(data)
    except ProtocolError as error:
        assert not _is_greeting(data) and str(error).isprintable()
    else:
        assert _is_greeting(data) and (data + b"\0").startswith(greeting.to_bytes())


class _End:
    """Drives a Protocol as a connection does. An offered address is an index into _NOISE."""

    def __init__(self, script: Script, revision: int) -> None:
        self.script, self.protocol = script, Protocol(_LIMIT, revision)
        self.stores: dict[int, bytes] = {}
        self.sent: list[bytes] = []
        self.received: list[bytes] = []
        self.incoming: deque[bytes] = deque()
        self.offers_out = self.fetches = 0
        self._large, self._next = slice(0), 0

    def send(self) -> None:
        start = len(self.sent) % 256
        part = slice(start, start + self.script.pick(_SIZES))
        if self.protocol.closed:
            return
        if len(data := _NOISE[part]) <= wire.SMALL_LIMIT:
            if self.protocol.send(data):
                self.sent.append(data)
        elif self.protocol.announce(len(data)):
            self._large, self._next = part, start

    def offer_all(self) -> None:
        protocol, left = self.protocol, self._large.stop - self._next
        if protocol.closed or not protocol.pulled:
            return
        if left and protocol.may_offer():
            length = min(left, self.script.pick((_LIMIT, 20_000, 1)))
            protocol.offer(Piece(self._next, length, 0))
            self._next, self.offers_out = self._next + length, self.offers_out + 1
        elif not left and not protocol.offers_out:
            protocol.commit()
            self.sent.append(_NOISE[self._large])

    def give_up(self) -> None:
        if self.script.number() == 0xFF:
            self.protocol.close()
        elif self.protocol.announced:
            self.protocol.withdraw()

    def take(self) -> None:
        protocol = self.protocol
        head = next(iter(protocol.inbox), None)
        if isinstance(head, bytes):
            self.received.append(protocol.pop())
        elif head and head.committed:
            assert protocol.pop() == head and len(self.stores[head.number]) == head.length
            self.received.append(self.stores[head.number])
        elif head:
            protocol.pull()
            if piece := protocol.next_piece():
                length = min(piece.length, self.script.pick((_LIMIT, 8192)))
                store = self.stores.get(head.number, b"")
                assert length > 0 and len(store) == protocol.started <= head.length - length
                self.stores[head.number] = store + _NOISE[piece.addr : piece.addr + length].ljust(length)
                protocol.begin_fetch(length)
                self.fetches += 1

    def end_fetch(self) -> None:
        if self.fetches:
            self.fetches -= 1
            self.protocol.end_fetch()

    def hear(self) -> None:
        if self.incoming:
            self.protocol.receive(self.incoming.popleft())

    def step(self) -> None:
        self.script.pick((self.hear, self.take, self.end_fetch, self.offer_all, self.send, self.give_up, self.hear))()

    def audit(self) -> None:
        protocol, inbox = self.protocol, self.protocol.inbox
        assert max(protocol.credits, len(inbox), len(protocol.slots)) <= wire.CREDITS
        assert protocol.offers_out <= wire.WINDOW and protocol.offers_out + protocol.offers_taken == self.offers_out
        assert all((each.length if isinstance(each, Large) else len(each)) <= _LIMIT for each in inbox)
        assert protocol.started <= protocol.offered <= _LIMIT


def _honest_ends(script: Script, revision: int) -> None:
    """Neither blames the other, the posted receives suffice, and every message arrives once, whole and in order."""
    ends = _End(script, revision), _End(script, revision)

    def carry() -> int:
        for end, other in ends, ends[::-1]:
            end.audit()
            other.incoming += end.protocol.take_outbox()
            needed = other.protocol.receives - other.protocol.spare_receives(0)
            assert len(other.incoming) + len(other.protocol.slots) <= needed
        return sum(len(end.incoming) + end.fetches + len(end.protocol.inbox) for end in ends)

    for _ in range(300):
        if not script:
            break
        script.pick(ends).step()
        carry()
    script.rest()
    for _ in range(100):
        if not carry():
            break
        for end in ends:
            for step in end.hear, end.take, end.end_fetch, end.offer_all:
                step()
    for end, other in ends, ends[::-1]:
        assert other.received == end.sent
        if not (end.protocol.closed or other.protocol.closed):
            assert not end.protocol.offers_out and end.protocol.send(bytes(wire.SMALL_LIMIT))


def _frame(script: Script, memory: Piece) -> bytes:
    """Nearly a valid frame, so that the search gets past the first checks."""
    kind = script.number() % (wire.CLOSE + 2)
    if kind == wire.ANNOUNCE:
        body = wire.BODIES[kind].pack(script.pick((_LIMIT, 40_000, _LIMIT + 1, 5)))
    elif kind == wire.OFFER:
        body = wire.BODIES[kind].pack(memory.addr, script.pick((_LIMIT, 25_000, 15_000, 0)), memory.rkey)
    elif kind == wire.PULL:
        body = wire.BODIES[kind].pack(script.number() % 4)
    else:
        body = _NOISE[: script.pick((wire.BODY_SIZE, 1, 0))] if kind in (wire.MESSAGE, wire.PART) else b""
    return script.damaged(bytes((kind, 0)) + body, 18)


def _any_frames(script: Script, revision: int) -> None:
    """A frame is refused with a ProtocolError, or leaves memory bounded and fetches inside their message."""
    end = _End(script, revision)
    while script:
        if script.number() & 1:
            end.step()
            continue
        try:
            end.protocol.receive(_frame(script, Piece(0, _LIMIT, 0)))
        except ProtocolError as error:
            assert str(error).isprintable()
            return
        end.audit()


@functools.cache
def _listener() -> pyverbs.Listener:
    """One for all inputs: it must outlive them."""
    return pyverbs.listen("127.0.0.1", 0, max_message_size=_LIMIT, keepalive=None)


@contextlib.contextmanager
def _stranger(greeting: bytes) -> Iterator[tuple[pyverbs.cmid.CMID, pyverbs.Connection | None]]:
    """A bare id that has sent `greeting`, and the listener's end of it unless it was turned away."""
    stranger, conn = routed(_listener().address), None
    with stranger.event_channel as channel, stranger:
        init = qp_init()
        init.cap = pyverbs.QPCap(64, 64)
        stranger.create_qp(init)
        stranger.connect(ConnParam(private_data=greeting))
        with contextlib.suppress(TimeoutError):
            while not (conn or (event := channel.poll())):
                with contextlib.suppress(TimeoutError):
                    conn = _listener().accept(0)
        event = channel.get_event(PATIENCE) if conn else event
        welcome = event.event_type == ce.RDMA_CM_EVENT_ESTABLISHED
        assert parse_greeting(event.private_data).verdict == (WELCOME if welcome else NOT_UNDERSTOOD)
        if not welcome:
            yield stranger, None
            return
        conn = conn or _listener().accept(PATIENCE)
        try:
            yield stranger, conn
        finally:
            conn.close(0)


class _Sent:
    """The messages that a stranger's frames spell, should the listener accept them."""

    def __init__(self, lent_at: int) -> None:
        self.messages: deque[bytes] = deque()
        self._lent_at, self._parts, self._pieces = lent_at, b"", b""

    def add(self, frame: bytes) -> None:
        kind, body = frame[0], frame[wire.HEADER_SIZE :]
        if kind == wire.PART:
            self._parts += body
        elif kind == wire.MESSAGE:
            self.messages.append(self._parts + body)
            self._parts = b""
        elif kind == wire.ANNOUNCE:
            self._pieces = b""
        elif kind == wire.OFFER and len(body) >= wire.BODIES[kind].size:
            addr, length, _ = wire.BODIES[kind].unpack_from(body)
            self._pieces += _NOISE[addr - self._lent_at :][:length]
        elif kind == wire.COMMIT:
            self.messages.append(self._pieces)


def _is_honest(frames: list[bytes]) -> bool:
    """Small messages within the first credits, which nothing excuses the listener from delivering."""
    least = 0
    for frame in frames:
        is_part = frame[0] == wire.PART
        header, size = frame[: wire.HEADER_SIZE], len(frame) - wire.HEADER_SIZE
        if header != bytes((wire.PART if is_part else wire.MESSAGE, 0)):
            return False
        if not (wire.BODY_SIZE if is_part else least) <= size <= wire.BODY_SIZE:
            return False
        least = int(is_part)  # a last part is not empty
    return len(frames) <= wire.SMALL_LIMIT // wire.BODY_SIZE


def _live(script: Script) -> None:
    """Only a greeting gets in. Then recv() gives what was sent or offered, or says that the connection is over."""
    greeting = script.damaged(_GREETING)
    with _stranger(greeting) as (stranger, conn):
        assert (conn is not None) == _is_greeting(greeting.ljust(14, b"\0"))  # the CM pads it
        if conn is None:
            return
        qp = stranger.qp
        with qp.pd.register(_NOISE, remote_read=True) as lent, qp.pd.register(bytearray(wire.FRAME_SIZE)) as sink:
            for _ in range(64):
                qp.recv(sink)
            sent, frames = _Sent(lent.buf), []
            while script and len(frames) < 40:
                frames.append(_frame(script, Piece(lent.buf, _LIMIT, lent.rkey)) or b"\0")
                sent.add(frames[-1])
                qp.send(qp.pd.register(frames[-1]), signaled=False)
                due = bool(sent.messages) and greeting == _GREETING and _is_honest(frames)
                try:
                    message = conn.recv(PATIENCE if due else 0.001)
                except TimeoutError:
                    assert not due
                except (ProtocolError, ConnectionResetError, EOFError) as error:
                    assert not due and isinstance(error, pyverbs.PyverbsError) and str(error).isprintable()
                    break
                else:
                    assert sent.messages and message == sent.messages.popleft() and len(message) <= _LIMIT


def check(data: bytes) -> None:
    script = Script(data)
    mode = script.number()
    if mode == _LIVE:
        _live(script)
    elif mode % 3:
        (_honest_ends, _any_frames)[mode % 3 - 1](script, revision=mode // 3 % 2)
    else:
        _greeting(script)
