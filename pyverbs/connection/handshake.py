"""Making connections, at both ends. Nothing here sleeps: a driver waits for the event channel's descriptor."""

import contextlib
import errno
import logging
import time
from collections import deque
from dataclasses import dataclass, field
from typing import TypeAlias

from pyverbs import ArgumentTypeError, ClosedError, PyverbsError, RangeError
from pyverbs import librdmacm_enums as ce
from pyverbs.cmid import (
    CMID,
    AddressError,
    AddrInfo,
    CMEvent,
    CMEventChannel,
    ConnOptions,
    ConnParam,
    Deadline,
    RefusedError,
    ResetError,
    UnreachableError,
    format_address,
)
from pyverbs.connection import wire
from pyverbs.connection.errors import ProtocolError
from pyverbs.connection.link import Link
from pyverbs.connection.session import Session, Steps

Address: TypeAlias = tuple[str, int]

MAX_MESSAGE_SIZE = 1 << 30
_AT_ONCE = 4  # handshakes; each holds a connection's memory
_STALLED_AFTER = 1.0  # seconds; then it no longer holds up the others
_VERDICTS = {
    wire.BUSY: "its backlog is full; try again, or raise backlog= there",
    wire.NO_RESOURCES: "it is out of locked memory or descriptors; raise `ulimit -l` or `ulimit -n` there",
}
_log = logging.getLogger("pyverbs.connection")


def _check_count(value: object, name: str, least: int, most: int) -> None:
    if not isinstance(value, int):
        raise ArgumentTypeError(f"{name} must be int, not {type(value).__name__}")
    if not least <= value <= most:
        raise RangeError(f"{name} must be from {least} to {most}")


@dataclass(frozen=True)
class Options:
    max_message_size: int
    keepalive: float | None
    fabric: ConnOptions = field(default_factory=ConnOptions)

    def __post_init__(self) -> None:
        _check_count(self.max_message_size, "max_message_size", 0, (1 << 63) - 1)
        Deadline(self.keepalive)

    def open(self, cmid: CMID) -> Session:
        link = Link(cmid, self.max_message_size, self.keepalive)
        try:
            return Session(link)
        except BaseException:
            link.pd.close()
            link.channel.close()
            raise

    def greeting(self, verdict: int = wire.WELCOME) -> bytes:
        return wire.Greeting(self.max_message_size, verdict).to_bytes()

    def offer(self) -> ConnParam:
        return ConnParam(resources=0xFF, depth=0xFF, retry=7, rnr_retry=7, private_data=self.greeting())


def _await_event(channel: CMEventChannel, kind: int) -> Steps[CMEvent]:
    while (event := channel.poll()) is None or event.event_type != kind:
        if event is None:
            yield
        else:
            event.check()
    return event


def dial(channel: CMEventChannel, addresses: list[Address], options: Options) -> Steps[Session]:
    """Tries each address in turn. The session takes over `channel`."""
    failures: list[PyverbsError] = []
    for address in addresses:
        try:
            return (yield from _dial_one(channel, address, options))
        except (AddressError, RefusedError, UnreachableError) as error:
            failures.append(error)
    # A host that answered says more than an address with no device.
    raise next((error for error in failures if isinstance(error, RefusedError)), failures[0])


def _dial_one(channel: CMEventChannel, address: Address, options: Options) -> Steps[Session]:
    peer = format_address(address)
    with contextlib.ExitStack() as undo:
        cmid = undo.enter_context(CMID(channel, options=options.fabric))
        cmid.resolve_addr(AddrInfo(dst=address[0], dst_service=address[1]))
        yield from _await_event(channel, ce.RDMA_CM_EVENT_ADDR_RESOLVED)
        cmid.resolve_route()
        yield from _await_event(channel, ce.RDMA_CM_EVENT_ROUTE_RESOLVED)
        session = options.open(cmid)
        undo.callback(session.link.close)
        cmid.connect(options.offer())
        try:
            event = yield from _await_event(channel, ce.RDMA_CM_EVENT_ESTABLISHED)
        except RefusedError as error:
            if not error.private_data.startswith(wire.MAGIC):
                raise
            cause = _VERDICTS.get(wire.parse_greeting(error.private_data, peer).verdict, "it did not understand us")
            raise RefusedError(f"The connection to {peer} was refused: {cause}", errno.ECONNREFUSED) from None
        session.begin(wire.parse_greeting(event.private_data, peer).max_message_size)
        undo.pop_all()
        return session


class Acceptor:
    """A listener's requests, from their arrival until they are connections."""

    def __init__(self, addresses: list[Address], backlog: int, options: Options) -> None:
        _check_count(backlog, "backlog", 1, 1 << 20)
        self._backlog, self._options = backlog, options
        self._waiting: deque[tuple[CMID, wire.Greeting]] = deque()
        self._answered: dict[CMID, tuple[Session, float]] = {}
        self.channel = CMEventChannel()
        try:
            self._id = self._bind(addresses)
            self._id.listen(backlog)
        except BaseException:
            self.channel.close()
            raise
        self.address: Address = self._id.local_address or addresses[0]

    def _bind(self, addresses: list[Address]) -> CMID:
        cmid = CMID(self.channel, options=self._options.fabric)
        try:
            cmid.bind_addr(AddrInfo(src=addresses[0][0], src_service=addresses[0][1]))
        except AddressError as error:
            if len(addresses) == 1 or error.errno == errno.EADDRINUSE:
                raise
            cmid.close()
            return self._bind(addresses[1:])
        return cmid

    def accept(self) -> Steps[Session]:
        """Resume it now and then even without an event: a stalled client's turn ends by the clock."""
        while True:
            if self.channel.closed:
                raise ClosedError("this listener is closed; make a new one")
            self._answer_requests()
            event = self.channel.poll()
            if event is None:
                yield
            elif event.event_type == ce.RDMA_CM_EVENT_CONNECT_REQUEST:
                self._screen(event.id)
            elif event.id is self._id:
                event.check()
            elif session := self._advance(event):
                return session

    def _refuse(self, cmid: CMID, verdict: int, why: object) -> None:
        _log.info("refused a client on %s: %s", format_address(self.address), why)
        with cmid, contextlib.suppress(PyverbsError):  # it may have left
            cmid.reject(self._options.greeting(verdict))

    def _screen(self, cmid: CMID) -> None:
        try:
            greeting = wire.parse_greeting(cmid.private_data, format_address(cmid.peer_address))
        except ProtocolError as error:
            self._refuse(cmid, wire.NOT_UNDERSTOOD, error)
            return
        if len(self._waiting) + len(self._answered) < self._backlog:
            self._waiting.append((cmid, greeting))
        else:
            self._refuse(cmid, wire.BUSY, "the backlog is full")

    def _answer_requests(self) -> None:
        now = time.monotonic()
        while self._waiting and sum(now < since + _STALLED_AFTER for _, since in self._answered.values()) < _AT_ONCE:
            cmid, greeting = self._waiting.popleft()
            try:
                session = self._options.open(cmid)
            except ResetError as error:
                _log.info("lost a client: %s", error)
                cmid.close()
                continue
            except (PyverbsError, OSError) as error:
                self._refuse(cmid, wire.NO_RESOURCES, error)
                raise
            session.begin(greeting.max_message_size)
            try:
                cmid.accept(self._options.offer())
            except PyverbsError as error:
                _log.info("lost the client %s: %s", session.link.peer, error)
                session.link.close()
            else:
                self._answered[cmid] = session, now

    def _advance(self, event: CMEvent) -> Session | None:
        cmid = event.id
        if cmid not in self._answered:  # it gave up while it waited
            self._waiting = deque(request for request in self._waiting if request[0] is not cmid)
            cmid.close()
            return None
        session, _ = self._answered.pop(cmid)
        with contextlib.ExitStack() as undo:
            undo.callback(session.link.close)
            # If its confirmation was lost, a client can be gone and yet have left messages.
            if event.event_type not in (ce.RDMA_CM_EVENT_ESTABLISHED, ce.RDMA_CM_EVENT_DISCONNECTED):
                return None
            cmid.migrate(CMEventChannel())
            session.link.hear(event)
            undo.pop_all()
        return session

    def close(self) -> None:
        self.channel.close()
        self._waiting.clear()
        while self._answered:
            self._answered.popitem()[1][0].link.close()
