"""Connections whose calls block."""

import contextlib
import math
import select
from collections.abc import Iterator
from typing import TYPE_CHECKING

from pyverbs import librdmacm_enums as ce
from pyverbs._support.deadline import Deadline
from pyverbs.cmid import ConnOptions, lookup
from pyverbs.connection import base
from pyverbs.connection.base import Local, Memory, Message
from pyverbs.connection.datapath.native import RawConnection
from pyverbs.connection.handshake import MAX_MESSAGE_SIZE, Acceptor, Dialer, Options
from pyverbs.cq import WC
from pyverbs.mr import RemoteBuffer
from pyverbs.qp import ECE

if TYPE_CHECKING:
    from typing_extensions import Self

_SLICE = 0.1  # seconds: how soon accept() notices a close() by another thread


class Connection(base.BaseConnection):
    """Whole messages, in order, and one-sided access to what the peer has offered. Any thread may call any method.

    Each `timeout` is in seconds, and raises TimeoutError.
    """

    def send(self, data: Message, timeout: float | None = None) -> None:
        """Sends a buffer or a tensor, or a list of those, as one message. After an error the peer gets none of it."""
        self._raw.send(data, timeout)

    def recv(self, timeout: float | None = None) -> bytes:
        """Returns the next message. Raises EOFError once the peer has closed and none is left."""
        return self._raw.recv(timeout)

    def recv_into(self, buffer: Memory, timeout: float | None = None) -> int:
        """Puts the next message at the start of `buffer`, and returns its size in bytes."""
        return self._raw.recv_into(buffer, timeout)

    def write(self, local: Local, remote: RemoteBuffer, timeout: float | None = None) -> None:
        """Writes all of `local` to the start of `remote`."""
        self._raw.write(local, remote, timeout)

    def read(self, local: Local, remote: RemoteBuffer, timeout: float | None = None) -> None:
        """Fills `local` from the start of `remote`."""
        self._raw.read(local, remote, timeout)

    def fetch_add(self, remote: RemoteBuffer, add: int = 1, timeout: float | None = None) -> int:
        """Adds to the 64-bit number at the start of `remote`, and returns what it was."""
        return self._raw.fetch_add(remote, add, timeout)

    def compare_swap(self, remote: RemoteBuffer, compare: int, swap: int, timeout: float | None = None) -> int:
        """Stores `swap` at the start of `remote` if it holds `compare`, and returns what it held."""
        return self._raw.compare_swap(remote, compare, swap, timeout)

    def completion(self, timeout: float | None = None) -> WC:
        """Returns the next completion of a request that you posted on `qp`, whatever its status."""
        return self._raw.completion(timeout)

    def close(self, timeout: float | None = base.LINGER) -> None:
        """Waits until the peer's device has what was sent, and frees everything. Safe from any thread, and twice."""
        try:
            self._raw.close(timeout)
        finally:
            base.note_closing()

    def abort(self) -> None:
        """Frees everything at once. For the peer it is a reset, and the last messages may be lost."""
        try:
            self._raw.abort()
        finally:
            base.note_closing()

    def __enter__(self) -> "Self":
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def __iter__(self) -> Iterator[bytes]:
        """The messages, until the peer closes."""
        with contextlib.suppress(EOFError):
            while True:
                yield self.recv()


class Listener(base.BaseListener):
    """Clients are answered during accept() or wait(); until then their connect() waits."""

    def accept(self, timeout: float | None = None) -> Connection:
        """Returns the next connection. Clients that speak something else are turned away meanwhile."""
        return Connection(_take(self._acceptor, Deadline(timeout), base.NO_CLIENT))

    def close(self) -> None:
        """Stops listening. Connections that accept() has returned stay open."""
        try:
            self._acceptor.close()
        finally:
            base.note_closing()

    def __enter__(self) -> "Self":
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()


def _take(handshake: Acceptor | Dialer, deadline: Deadline, what: str) -> RawConnection:
    while (conn := handshake.take()) is None:
        if deadline.passed():
            raise base.timed_out(what, deadline)
        poller = select.poll()
        poller.register(handshake, select.POLLIN)
        poller.poll(math.ceil(deadline.within(_SLICE) * 1000))
    return conn


def listen(
    host: str | None,
    port: int | str,
    *,
    backlog: int = 1024,
    max_message_size: int = MAX_MESSAGE_SIZE,
    keepalive: float | None = 1.0,
    traffic_class: int | None = None,
    ack_timeout: int | None = None,
    retry_cnt: int | None = None,
    ece: bool | ECE | None = False,
) -> Listener:
    """Listens on an address of an RDMA device, or on all with "0.0.0.0" or "::". Port 0 picks a free one.

    The last four are those of pyverbs.cmid.ConnOptions.
    """
    fabric = ConnOptions(traffic_class=traffic_class, ack_timeout=ack_timeout, retry_cnt=retry_cnt, ece=ece)
    options = Options(max_message_size, keepalive, fabric)
    return Listener(Acceptor(lookup(host, port, ce.RAI_PASSIVE), backlog, options))


def connect(
    host: str,
    port: int | str,
    timeout: float | None = None,
    *,
    max_message_size: int = MAX_MESSAGE_SIZE,
    keepalive: float | None = 1.0,
    traffic_class: int | None = None,
    ack_timeout: int | None = None,
    retry_cnt: int | None = None,
    ece: bool | ECE | None = False,
) -> Connection:
    """Connects to a listener, through the device that leads to `host`. `timeout` is for this call only.

    The last four are those of pyverbs.cmid.ConnOptions.
    """
    fabric = ConnOptions(traffic_class=traffic_class, ack_timeout=ack_timeout, retry_cnt=retry_cnt, ece=ece)
    deadline, options = Deadline(timeout), Options(max_message_size, keepalive, fabric)
    with contextlib.closing(Dialer(lookup(host, port, timeout=timeout), options, timeout is not None)) as dialer:
        return Connection(_take(dialer, deadline, base.no_answer(host, port)))
