"""Making connections, at both ends. Nothing here sleeps: a caller waits for fileno(), and tries take() again."""

import contextlib
import errno
import functools
import ipaddress
import itertools
import logging
import os
import select
import threading
import time
from collections import OrderedDict, deque
from collections.abc import Generator, Iterator
from dataclasses import dataclass
from typing import TypeAlias, TypeVar

from pyverbs import librdmacm_enums as ce
from pyverbs._support import checks
from pyverbs._support.errors import ClosedError, PyverbsError, PyverbsRDMAError
from pyverbs.cmid import (
    CMID,
    AddressError,
    AddrInfo,
    CMEvent,
    CMEventChannel,
    ConnOptions,
    ConnParam,
    RefusedError,
    UnreachableError,
    format_address,
    require_cm,
)
from pyverbs.connection import greeting
from pyverbs.connection.datapath.native import MOST_INLINE, RECV_DEPTH, SEND_DEPTH, RawConnection, Timer
from pyverbs.connection.errors import OUT_OF_DESCRIPTORS, DescriptorError, ProtocolError
from pyverbs.connection.greeting import Greeting, parse_greeting
from pyverbs.cq import CQ, CompChannel
from pyverbs.device import Context
from pyverbs.pd import PD
from pyverbs.qp import QP

T = TypeVar("T")
Address: TypeAlias = tuple[str, int]
Steps: TypeAlias = Generator[None, None, T]

MAX_MESSAGE_SIZE = 1 << 30
_AT_ONCE = 4  # handshakes, since each holds a connection's memory; and two more for each that stalls
_STALLED_AFTER = 0.05  # seconds
_EVICTED_AFTER = 1.0  # if another client needs what it holds
_OUT_OF_RESOURCES = (errno.ENOMEM, *OUT_OF_DESCRIPTORS)
_VERDICTS = {
    greeting.BUSY: "its backlog is full; try again, or raise backlog= there",
    greeting.NO_RESOURCES: "it is out of locked memory or descriptors; raise `ulimit -l` or `ulimit -n` there",
}
_log = logging.getLogger("pyverbs.connection")


@contextlib.contextmanager
def descriptor_errors(action: str) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        if isinstance(error, PyverbsError) or error.errno not in _OUT_OF_RESOURCES:
            raise
        raise DescriptorError(action, error.errno) from None


def _create_qp(pd: PD, cq: CQ) -> QP:
    create = functools.partial(
        pd.create_qp, cq, max_send_wr=SEND_DEPTH, max_recv_wr=RECV_DEPTH, max_recv_sge=1, hold_gil=True
    )
    try:
        return create(max_inline_data=MOST_INLINE)
    except PyverbsRDMAError:  # no query tells a device's inline limit
        return create()


@dataclass(frozen=True)
class Options:
    max_message_size: int
    keepalive: float | None
    fabric: ConnOptions

    def __post_init__(self) -> None:
        checks.integer(self.max_message_size, "max_message_size", (1 << 63) - 1)
        checks.seconds(self.keepalive, "keepalive")

    def allocate(self, cmid: CMID) -> RawConnection:
        """Leaves the id as it is. The PD is the connection's own, so no other peer can use its keys."""
        context, peer = cmid.context, format_address(cmid.peer_address)
        assert isinstance(context, Context)
        with contextlib.ExitStack() as undo:
            pd, channel = undo.enter_context(PD(context)), undo.enter_context(CompChannel(context))
            cq = CQ(context, SEND_DEPTH + RECV_DEPTH, channel=channel, hold_gil=True)
            conn = RawConnection(cmid, _create_qp(pd, cq), cq, channel, peer, self.max_message_size, self.keepalive)
            undo.pop_all()
        return conn

    def greeting(self, verdict: int = greeting.WELCOME) -> bytes:
        return Greeting(self.max_message_size, verdict).to_bytes()

    def offer(self) -> ConnParam:
        return ConnParam(resources=0xFF, depth=0xFF, retry=7, rnr_retry=7, private_data=self.greeting())


def _attach(conn: RawConnection) -> None:
    conn.cmid.attach_qp(conn.qp, keepalive=None)  # the connection probes for itself
    conn.post_receives()


class NoAnswerError(UnreachableError):
    """The connection manager gave up on a request that it had sent."""


class Dialer:
    """Tries each address in turn. If `persistent`, it asks again whenever the CM tires of a slow listener."""

    def __init__(self, addresses: list[Address], options: Options, persistent: bool) -> None:
        try:
            self._channel = CMEventChannel()
        except PyverbsRDMAError:
            require_cm("connect")
            raise
        self._steps = _dial(self._channel, addresses, options, persistent)

    def fileno(self) -> int:
        return self._channel.fileno()

    def take(self) -> RawConnection | None:
        try:
            next(self._steps)
        except StopIteration as end:
            return end.value  # type: ignore[no-any-return]
        return None

    def close(self) -> None:
        self._steps.close()
        self._channel.close()


def _dial(
    channel: CMEventChannel, addresses: list[Address], options: Options, persistent: bool
) -> Steps[RawConnection]:
    failures: list[PyverbsError] = []
    remaining = deque(addresses)
    while remaining:
        address = remaining.popleft()
        try:
            return (yield from _dial_one(channel, address, options))
        except (AddressError, RefusedError, UnreachableError) as error:
            if persistent and isinstance(error, NoAnswerError):
                remaining.append(address)
            else:
                failures.append(error)
    require_cm("connect")
    # A host that answered says more than an address with no device.
    raise next((error for error in failures if isinstance(error, RefusedError | NoAnswerError)), failures[0])


def _await_event(channel: CMEventChannel, kind: int) -> Steps[CMEvent]:
    while (event := channel.poll()) is None or event.event_type != kind:
        if event is None:
            yield
        else:
            event.check()
    return event


def _dial_one(channel: CMEventChannel, address: Address, options: Options) -> Steps[RawConnection]:
    peer = format_address(address)
    with contextlib.ExitStack() as undo:
        cmid = undo.enter_context(CMID(channel, options=options.fabric))
        try:
            cmid.resolve_addr(AddrInfo(dst=address[0], dst_service=address[1]))
            yield from _await_event(channel, ce.RDMA_CM_EVENT_ADDR_RESOLVED)
            cmid.resolve_route()
            yield from _await_event(channel, ce.RDMA_CM_EVENT_ROUTE_RESOLVED)
        except PyverbsRDMAError as error:
            if error.error_code != errno.ENODEV or not ipaddress.ip_address(address[0]).is_loopback:
                raise
            raise AddressError(
                f"Failed to reach {peer}: no RDMA device has a loopback address; use that of a RoCE, iWARP or "
                "IP-over-IB interface (see `rdma link`), or set PYVERBS_BACKEND=shm for the software device",
                errno.ENODEV,
            ) from None
        conn = options.allocate(cmid)
        undo.callback(conn.abort)
        _attach(conn)
        cmid.connect(options.offer())
        try:
            event = yield from _await_event(channel, ce.RDMA_CM_EVENT_ESTABLISHED)
        except (RefusedError, UnreachableError) as error:
            raise _explain(error, peer) from None
        theirs = parse_greeting(event.private_data, peer)
        conn.agree(theirs.max_message_size, theirs.revision)
        conn.establish(event.event_type)
        undo.pop_all()
        return conn


def _explain(error: RefusedError | UnreachableError, peer: str) -> PyverbsError:
    if isinstance(error, RefusedError) and error.private_data.startswith(greeting.MAGIC):
        cause = _VERDICTS.get(parse_greeting(error.private_data, peer).verdict, "it did not understand us")
        return RefusedError(f"The connection to {peer} was refused: {cause}", errno.ECONNREFUSED)
    if error.error_code in OUT_OF_DESCRIPTORS:
        return DescriptorError(f"connect to {peer}", error.error_code)
    if error.error_code == errno.ETIMEDOUT:
        return NoAnswerError(
            f"Failed to reach {peer}: its listener did not call accept() before the connection manager gave up, or "
            "no RDMA device answers there; with timeout=, connect() goes on asking",
            errno.ETIMEDOUT,
        )
    return error


class Acceptor:
    """A listener's requests, from their arrival until they are connections. Any thread may call any method."""

    def __init__(self, addresses: list[Address], backlog: int, options: Options) -> None:
        self._backlog, self._options = checks.integer(backlog, "backlog", 1 << 20, 1), options
        self._lock = threading.RLock()
        self._waiting: OrderedDict[CMID, Greeting] = OrderedDict()
        self._answered: OrderedDict[CMID, tuple[RawConnection, float]] = OrderedDict()
        self._outcomes: deque[RawConnection | PyverbsError] = deque()
        with contextlib.ExitStack() as undo, descriptor_errors("listen"):
            require_cm("listen")  # the kernel would let it listen on "::", for nobody
            self._channel = undo.enter_context(CMEventChannel())
            self._timer, self._epoll = Timer(), undo.enter_context(select.epoll())
            for descriptor in (self._channel, self._timer):
                self._epoll.register(descriptor, select.EPOLLIN)
            self._id = self._bind(addresses)
            self._id.listen(backlog)
            undo.pop_all()
        self.address: Address = self._id.local_address or addresses[0]

    def _bind(self, addresses: list[Address]) -> CMID:
        cmid = CMID(self._channel, options=self._options.fabric)
        try:
            cmid.bind_addr(AddrInfo(src=addresses[0][0], src_service=addresses[0][1]))
        except AddressError as error:
            if len(addresses) == 1 or error.errno == errno.EADDRINUSE:
                raise
            cmid.close()
            return self._bind(addresses[1:])
        return cmid

    @property
    def closed(self) -> bool:
        return self._channel.closed

    def _check_open(self) -> None:
        if self.closed:
            raise ClosedError("this listener is closed; make a new one")

    def fileno(self) -> int:
        with self._lock if not self.closed else contextlib.nullcontext():
            self._check_open()
            return self._epoll.fileno()

    def ready(self) -> bool:
        if self.closed:  # asked first: in a forked child the lock may be held for ever
            return True
        with self._lock:
            self._advance()
            return self.closed or bool(self._outcomes)

    def take(self) -> RawConnection | None:
        self._check_open()
        with self._lock:
            self._advance()
            self._check_open()
            if not self._outcomes:
                with descriptor_errors("accept"):  # or a client that needs one would never be heard of
                    os.close(os.dup(self._timer.fileno()))
                return None
            if isinstance(self._outcomes[0], PyverbsError):
                raise self._outcomes.popleft()  # type: ignore[misc]
            return self._outcomes.popleft()  # type: ignore[return-value]

    def _advance(self) -> None:
        """Goes on until there is an outcome, or nothing more to do. Then the timer says when to come back."""
        if self.closed:
            return
        self._timer.set(0)
        try:
            while not self._outcomes and (event := self._channel.poll()):
                self._on_event(event)
        except BaseException:  # a client's confirmation may be lost, and it would wait for ever
            self._drop_answered()
            raise
        while not self._outcomes and self._waiting and self._may_answer() and self._answer_next():
            pass
        if not self._outcomes:
            self._timer.set(_STALLED_AFTER if self._waiting else None)

    def _on_event(self, event: CMEvent) -> None:
        cmid, kind = event.id, event.event_type
        if kind == ce.RDMA_CM_EVENT_CONNECT_REQUEST:
            self._screen(cmid)
        elif cmid is self._id:
            event.check()
        elif cmid not in self._answered:  # it gave up while it waited
            self._waiting.pop(cmid, None)
            cmid.close()
        # If its confirmation was lost, a client can be gone and yet have left messages.
        elif kind in (ce.RDMA_CM_EVENT_ESTABLISHED, ce.RDMA_CM_EVENT_DISCONNECTED):
            conn, _ = self._answered.pop(cmid)
            conn.establish(kind)
            self._outcomes.append(conn)
        else:
            self._answered.pop(cmid)[0].abort()

    def _refuse(self, cmid: CMID, verdict: int, why: object) -> None:
        _log.info("refused a client on %s: %s", format_address(self.address), why)
        with cmid, contextlib.suppress(PyverbsError):  # it may have left
            cmid.reject(self._options.greeting(verdict))

    def _screen(self, cmid: CMID) -> None:
        try:
            theirs = parse_greeting(cmid.private_data, format_address(cmid.peer_address))
        except ProtocolError as error:
            self._refuse(cmid, greeting.NOT_UNDERSTOOD, error)
            return
        if len(self._waiting) + len(self._answered) < self._backlog:
            self._waiting[cmid] = theirs
        else:
            self._refuse(cmid, greeting.BUSY, "the backlog is full")

    def _may_answer(self) -> bool:
        limit = time.monotonic() - _STALLED_AFTER
        fresh = sum(1 for _ in itertools.takewhile(lambda each: each[1] > limit, reversed(self._answered.values())))
        return fresh < _AT_ONCE + len(self._answered) - fresh

    def _answer_next(self) -> bool:
        """Returns False if the client must wait for the memory or the descriptors of another handshake."""
        cmid, conn = next(iter(self._waiting)), None
        try:
            conn = self._options.allocate(cmid)
            theirs = self._waiting.pop(cmid)
            _attach(conn)
            conn.agree(theirs.max_message_size, theirs.revision)
            cmid.accept(self._options.offer())
            self._answered[cmid] = conn, time.monotonic()
        except PyverbsError as error:
            exhausted = getattr(error, "error_code", None) in _OUT_OF_RESOURCES
            if exhausted and conn is None and self._answered:
                return self._evict()
            self._waiting.pop(cmid, None)
            if exhausted or conn is None:
                self._refuse(cmid, greeting.NO_RESOURCES, error)
                self._outcomes.append(error.with_traceback(None))
            else:  # of a request that was taken back, the kernel says only that a step is invalid
                _log.info("lost the client %s: %s", conn.peer, error)
            if conn is not None:
                conn.abort()
        return True

    def _evict(self) -> bool:
        conn, since = next(iter(self._answered.values()))
        if time.monotonic() < since + _EVICTED_AFTER:
            return False
        _log.info("dropped the client %s, which did not confirm, to make room for another", conn.peer)
        del self._answered[conn.cmid]
        conn.abort()
        return True

    def _drop_answered(self) -> None:
        while self._answered:
            self._answered.popitem()[1][0].abort()

    def close(self) -> None:
        with self._lock if not self.closed else contextlib.nullcontext():
            self._channel.close()
            self._epoll.close()
            self._timer.close()
            self._waiting.clear()
            self._drop_answered()
            while self._outcomes:
                if isinstance(conn := self._outcomes.pop(), RawConnection):
                    conn.abort()
