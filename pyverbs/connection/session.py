"""A connection's operations, as generators that yield whenever they must wait for the link.

A driver resumes them after each wait, and throws in its timeout or cancellation.
"""

import errno
import pickle
import sys
from collections.abc import Callable, Generator
from typing import TYPE_CHECKING, Any, TypeAlias, TypeVar

from pyverbs import (
    MR,
    WC,
    ArgumentError,
    ArgumentTypeError,
    BoundsError,
    ClosedError,
    CompletionError,
    MRSlice,
    RemoteBuffer,
)
from pyverbs import libibverbs_enums as e
from pyverbs.connection.errors import BufferTooShortError, EndOfMessagesError, PeerClosedError
from pyverbs.connection.large import Fetcher, Lender
from pyverbs.connection.link import MOST_REQUESTS, Link
from pyverbs.connection.protocol import Large, frames_for
from pyverbs.connection.wire import BODY_SIZE, SMALL_LIMIT

if TYPE_CHECKING:
    from typing_extensions import Buffer

T = TypeVar("T")
Steps: TypeAlias = Generator[None, None, T]


def flat_view(buffer: Any, writable: bool = False) -> memoryview:
    """The bytes of a contiguous buffer, in the order in which they lie."""
    kind = type(buffer).__name__
    try:
        view = memoryview(buffer)
    except (TypeError, ValueError, BufferError):
        hint = "; encode() it first" if isinstance(buffer, str) else ", such as bytes, a bytearray or a NumPy array"
        raise ArgumentTypeError(f"this {kind} is not a buffer{hint}") from None
    if not view.contiguous:
        raise ArgumentError(f"this {kind} is not contiguous; use a copy, as from numpy.ascontiguousarray()")
    if "O" in "".join(view.format.split(":")[::2]):
        raise ArgumentError(f"this {kind} holds pointers to Python objects; use a numeric type")
    if writable and view.readonly:
        raise ArgumentError(f"this {kind} is read-only; receive into a writable buffer, such as a bytearray")
    if view.c_contiguous and view.nbytes:
        return view.cast("B")
    # Never of `view`: before 3.13, collecting a cycle with a memoryview that is exported crashes Python.
    return pickle.PickleBuffer(buffer).raw() if view.nbytes else memoryview(bytearray())


def _closed() -> ClosedError:
    return ClosedError("this connection is closed; make a new one")


class Session:
    peer_limit = 0
    _one_frame = -1

    def __init__(self, link: Link) -> None:
        self.link, self.protocol = link, link.protocol
        self.closing = False
        self._lender, self._fetcher = Lender(link), Fetcher(link)
        self._results = MR(link.pd, 8 * MOST_REQUESTS, e.IBV_ACCESS_LOCAL_WRITE)
        self._free_results = list(range(0, 8 * MOST_REQUESTS, 8))

    def begin(self, peer_limit: int) -> None:
        self.peer_limit, self._one_frame = peer_limit, min(peer_limit, BODY_SIZE)

    def check_open(self) -> None:
        if self.closing:
            raise _closed()

    def _check_link(self) -> None:
        self.check_open()
        if self.link.error:
            raise self.link.error()

    def _check_peer(self) -> None:
        if self.protocol.peer_closed and not self.closing:
            raise PeerClosedError(f"The peer {self.link.peer} has closed the connection", errno.EPIPE)
        self._check_link()

    def send_at_once(self, data: bytes) -> bool:
        """The short way for a message of one frame. If it returns False, nothing was done."""
        link, protocol = self.link, self.protocol
        if len(data) > self._one_frame or link.room < 1 or link.error or protocol.peer_closed or protocol.outbox:
            return False
        if not protocol.send(data):
            return False
        link.flush()
        return True

    def send(self, view: memoryview) -> Steps[None]:
        link, protocol = self.link, self.protocol
        self._check_peer()
        if len(view) > self.peer_limit:
            raise BoundsError(
                f"this message has {len(view)} bytes, and the max_message_size of {link.peer} is {self.peer_limit}; "
                "raise it there, or split the message"
            )
        if len(view) > SMALL_LIMIT:
            yield from self._lender.send(view, self._check_peer)
            return
        while link.room < frames_for(len(view)) or protocol.outbox or not protocol.send(view):
            yield
            self._check_peer()
        link.flush()

    def recv_at_once(self) -> bytes | None:
        """The short way for a small message that is here already."""
        protocol = self.protocol
        if not protocol.inbox or type(message := protocol.inbox[0]) is not bytes or self.closing:
            return None
        protocol.pop()
        if protocol.outbox:
            self.link.flush()
        return message

    def recv(self) -> Steps[bytes]:
        _, message = yield from self._receive(None)
        assert message is not None
        return message

    def recv_into(self, view: memoryview) -> Steps[int]:
        size, message = yield from self._receive(view)
        if message is not None:
            view[:size] = message
        return size

    def _receive(self, into: memoryview | None) -> Steps[tuple[int, bytes | None]]:
        protocol = self.protocol
        while True:
            self.check_open()
            if not protocol.inbox:
                if protocol.peer_closed:
                    raise EndOfMessagesError(f"The peer {self.link.peer} has closed the connection")
                self._check_link()
                yield
                continue
            head = protocol.inbox[0]
            size = head.length if isinstance(head, Large) else len(head)
            if into is not None and size > len(into):
                error = BufferTooShortError(
                    f"the next message has {size} bytes and the buffer {len(into)}; use a larger one, or recv()"
                )
                error.size = size
                raise error
            if isinstance(head, Large):
                message = yield from self._fetcher.fetch(head, into, self._check_link)
                if head.withdrawn or self.closing:
                    continue
            else:
                message = head
            protocol.pop()
            self.link.flush()
            return size, message

    def _request(self, post: Callable[[Callable[[CompletionError | None], None]], None]) -> Steps[None]:
        self._check_peer()
        while len(self.link.requests) >= MOST_REQUESTS:
            yield
            self._check_peer()
        outcome: list[CompletionError | None] = []
        post(outcome.append)
        while not outcome:
            if self.link.error or self.closing:
                self._check_peer()
            yield
        if error := outcome.pop():
            raise error

    def transfer(self, verb: Callable[..., None], local: "MR | MRSlice | Buffer", remote: RemoteBuffer) -> Steps[None]:
        self._check_peer()
        if not isinstance(local, MR | MRSlice):
            # The core keeps a dropped MR until its request is over.
            local = self.link.pd.register(view) if (view := flat_view(local)) else self._results[:0]
        yield from self._request(lambda done: self.link.post(verb, done, local, remote))

    def atomic(self, verb: Callable[..., None], remote: RemoteBuffer, *operands: int) -> Steps[int]:
        before: list[int] = []

        def post(done: Callable[[CompletionError | None], None]) -> None:
            def finish(error: CompletionError | None) -> None:
                before.append(int.from_bytes(self._results.read(8, place), sys.byteorder))
                self._free_results.append(place)
                done(error)

            place = self._free_results[-1]
            self.link.post(verb, finish, self._results[place : place + 8], remote, *operands)
            self._free_results.pop()

        yield from self._request(post)
        return before[0]

    def completion(self) -> Steps[WC]:
        while not self.link.foreign:
            self._check_link()
            yield
        return self.link.foreign.popleft()

    def part(self) -> Steps[None]:
        """Says goodbye, and waits until the peer's device has everything."""
        link, protocol = self.link, self.protocol
        self.closing, self._one_frame = True, -1
        protocol.close()
        link.flush()
        while not (link.error or protocol.peer_closed or link.all_acknowledged()):
            yield

    def stop(self) -> None:
        self.closing, self._one_frame = True, -1
        self.link.fail(_closed)

    def release(self) -> None:
        events = self.link.cmid.event_channel
        self.link.close()
        if events:
            events.close()
        self.protocol.inbox.clear()
        self.protocol.returned.clear()
