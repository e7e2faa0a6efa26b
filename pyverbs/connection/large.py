"""Large messages: the sender lends its buffer a piece at a time, and the receiver reads each piece into its own."""

import functools
import io
import resource
import weakref
from collections.abc import Callable, Generator
from typing import ClassVar

from pyverbs import MR, CompletionError, PyverbsRDMAError, RemoteBuffer
from pyverbs.connection.link import MOST_REQUESTS, Link
from pyverbs.connection.protocol import Large, Piece
from pyverbs.connection.wire import WINDOW

_SPARE_SIZE = 8192
_LEAST_PIECE, _MOST_PIECE = 64 << 10, 4 << 20


class _Pins:
    """Registers the pieces of one transfer. The transfers of a process share a quarter of its locked memory."""

    _all: ClassVar["weakref.WeakSet[_Pins]"] = weakref.WeakSet()

    def __init__(self, link: Link) -> None:
        limit = resource.getrlimit(resource.RLIMIT_MEMLOCK)[0]
        self._pd, self._budget = link.pd, 1 << 62 if limit == resource.RLIM_INFINITY else limit // 4
        self._all.add(self)

    def pin(self, view: memoryview, remote_read: bool = False) -> MR | None:
        """Registers the start of `view`. None if no memory can be locked, or this kind cannot."""
        share = min(max(self._budget // (WINDOW * len(self._all)), _LEAST_PIECE), _MOST_PIECE)
        for size in dict.fromkeys((share, _LEAST_PIECE)):
            try:
                return self._pd.register(view[:size], remote_read=remote_read)
            except PyverbsRDMAError:
                continue
        return None


class Lender:
    def __init__(self, link: Link) -> None:
        self._link = link
        self._spare = link.pd.register(bytearray(_SPARE_SIZE), remote_read=True)

    def send(self, view: memoryview, check: Callable[[], None]) -> Generator[None, None, None]:
        """Yields to wait. If an exception is thrown in, or check() raises, the peer never gets the message."""
        link, protocol = self._link, self._link.protocol
        while link.room < 1 or not protocol.announce(len(view)):
            yield
            check()
        try:
            link.flush()
            while not protocol.pulled:
                yield
                check()
            pins, offered = _Pins(link), 0
            while offered < len(view) or protocol.loans or link.room < 1:
                if offered < len(view) and protocol.may_offer() and (length := self._offer(view[offered:], pins)):
                    offered += length
                    link.flush()
                else:
                    yield
                    check()
        except BaseException:
            self._conclude(False)
            raise
        self._conclude(True)

    def _conclude(self, commit: bool) -> None:
        self._link.protocol.conclude(commit)
        self._link.flush()

    def _offer(self, rest: memoryview, pins: _Pins) -> int:
        protocol = self._link.protocol
        if mr := pins.pin(rest.toreadonly(), remote_read=True):
            protocol.offer(Piece(mr.buf, mr.length, mr.rkey), mr)
            return mr.length
        if protocol.loans:  # the spare may be one of them
            return 0
        length = min(len(rest), _SPARE_SIZE)
        self._spare.write(rest[:length])
        protocol.offer(Piece(self._spare.buf, length, self._spare.rkey), None)
        return length


class Fetcher:
    def __init__(self, link: Link) -> None:
        self._link = link
        self._spare = link.pd.register(bytearray(_SPARE_SIZE))
        self._reading = 0

    def fetch(
        self, large: Large, into: memoryview | None, check: Callable[[], None]
    ) -> Generator[None, None, bytes | None]:
        """Yields until `large` is committed or withdrawn. Returns its bytes, unless they are in `into`.

        If an exception is thrown in, what has come is kept for the next call.
        """
        if into is None or large.store is not None:
            store = self._store_of(large)
            with store.getbuffer() as view:
                yield from self._fill(large, view, check)
            return store.getvalue() if large.committed else None
        try:
            yield from self._fill(large, into, check)
        except BaseException as error:
            interruption = yield from self._settle(error)
            if large.started and not large.withdrawn and (large.committed or not self._link.error):
                self._rescue(large, into[: large.started])
            raise interruption or error from None
        if late := (yield from self._settle(None)):
            raise late
        return None

    @staticmethod
    def _store_of(large: Large) -> io.BytesIO:
        """A BytesIO lends out its bytes object, and later hands it over, with no copy; its pages come as they fill."""
        if not isinstance(large.store, io.BytesIO):
            large.store = io.BytesIO(bytes(large.length))
        return large.store

    def _rescue(self, large: Large, arrived: memoryview) -> None:
        try:
            self._store_of(large).write(arrived)
        except MemoryError:
            large.committed = False
            self._link.reset("there was no memory to keep the start of an interrupted message")

    def _fill(self, large: Large, target: memoryview, check: Callable[[], None]) -> Generator[None, None, None]:
        link, protocol = self._link, self._link.protocol
        protocol.pull(large)
        link.flush()
        pins = _Pins(link)
        while not large.committed and not large.withdrawn:
            check()
            piece = protocol.next_piece()
            if not (
                piece
                and self._reading < WINDOW
                and len(link.requests) < MOST_REQUESTS
                and self._read(piece, target[large.started : large.started + piece.length], pins)
            ):
                yield

    def _read(self, piece: Piece, target: memoryview, pins: _Pins) -> bool:
        mr = pins.pin(target)
        if mr is None and self._reading:  # the spare may be in use
            return False
        local = self._spare[: min(len(target), _SPARE_SIZE)] if mr is None else mr[:]
        done = functools.partial(self._end_read, mr, target[: len(local)])
        self._link.post(self._link.qp.read, done, local, RemoteBuffer(*piece))
        self._link.protocol.begin_fetch(len(local))
        self._reading += 1
        return True

    def _end_read(self, mr: MR | None, target: memoryview, error: CompletionError | None) -> None:
        if error:
            return
        if mr is None:
            target[:] = memoryview(self._spare)[: len(target)]
        else:
            mr.close()
        self._reading -= 1
        self._link.protocol.end_fetch()

    def _settle(self, error: BaseException | None) -> Generator[None, None, BaseException | None]:
        """A read cannot be recalled, and none may land in the caller's buffer later. Returns what to raise."""
        if isinstance(error, GeneratorExit) and self._reading:
            self._link.reset("a receive was abandoned half-way")
        while self._reading and not self._link.error:
            try:
                yield
            except (KeyboardInterrupt, SystemExit, GeneratorExit):
                self._link.reset("a receive was interrupted twice")
                raise
            except BaseException as later:
                error = later
        return error
