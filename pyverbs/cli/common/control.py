"""The messages between the two sides of a command: its name, a version and a kind, then a body.

Either side may send FAILED, with its reason, and hang up.
"""

import contextlib
from collections.abc import Iterator
from enum import IntEnum
from types import TracebackType
from typing import ClassVar, TypeAlias, TypeVar

import pyverbs
from pyverbs import libibverbs_enums as e
from pyverbs.cli.common.abilities import Abilities
from pyverbs.cli.common.output import CommandError, describe
from pyverbs.cli.common.selection import is_iwarp
from pyverbs.cli.common.tcp import TcpConnection
from pyverbs.cmid import ConnOptions, format_address

FAILED = 0
MAX_BODY = 1024
_LINGER = 1.0  # seconds for a reason to reach the peer
SHORTEST_RNR_TIMER = 1  # a sender that outruns the receiver waits 10 us, not 640
_GONE = pyverbs.PyverbsError, OSError, EOFError

AnyConnection: TypeAlias = "pyverbs.Connection | TcpConnection"

_Self = TypeVar("_Self", bound="ControlChannel")
_Kind = TypeVar("_Kind", bound=IntEnum)


class ControlChannel:
    """One side's end of the connection. Leaving its `with` block closes it, and on an error tells the peer why."""

    COMMAND: ClassVar[str]
    VERSION: ClassVar[int]
    MAX_MESSAGE: ClassVar[int]

    def __init__(self, conn: AnyConnection, role: str, timeout: float, options: ConnOptions | None = None) -> None:
        """`role` is the peer's, and `options` are those that `conn` was made with."""
        self.conn, self.timeout, self.options = conn, timeout, options or ConnOptions()
        self.resources = contextlib.ExitStack()  # closed just before the connection
        self._magic = f"pyverbs {self.COMMAND}".encode()  # long, so that no random data begins with it
        self._failed = self._header(FAILED)
        self.address = format_address(conn.peer_address)
        self.peer = f"the {role} at {self.address}"
        self.device = conn.pd.context.name
        self.is_iwarp = is_iwarp(self.device)
        self.over_tcp, self.ib_port = isinstance(conn, TcpConnection), conn.pd.context.port_num
        if not isinstance(conn, TcpConnection):
            self.ib_port = conn.qp.query(e.IBV_QP_PORT)[0].port_num or self.ib_port  # siw reports none
        self.has_atomics = conn.pd.context.query_device().atomic_caps != e.IBV_ATOMIC_NONE

    def __enter__(self: _Self) -> _Self:
        return self

    def __exit__(
        self, kind: type[BaseException] | None, error: BaseException | None, traceback: TracebackType | None
    ) -> None:
        if error is None:
            self.resources.close()
            self.conn.close(self.timeout)
            return
        try:
            if isinstance(error, TimeoutError):
                error = self.peer_error(f"did not answer within {self.timeout:g} s")
                raise error from None
            if isinstance(error, EOFError | BrokenPipeError):
                with contextlib.suppress(*_GONE):
                    while True:  # its own account is the better one
                        self.receive_data()
                raise self.peer_error("closed the connection") from None
        finally:
            reason = "interrupted" if isinstance(error, KeyboardInterrupt) else describe(error)
            with contextlib.suppress(*_GONE):
                self.conn.send(self._failed + reason.encode(errors="replace")[:MAX_BODY], 0)
            self.resources.close()
            self.conn.close(_LINGER)

    def peer_error(self, what: str) -> CommandError:
        return CommandError(f"{self.peer} {what}")

    def _header(self, kind: int) -> bytes:
        return self._magic + bytes([self.VERSION, kind])

    def send(self, kind: IntEnum, body: bytes = b"") -> None:
        self.conn.send(self._header(kind) + body, self.timeout)

    def receive_data(self, timeout: float | None = None) -> bytes:
        message = self.conn.recv(self.timeout if timeout is None else timeout)
        if message.startswith(self._failed):
            raise self.peer_error(f"failed: {message[len(self._failed) :][:MAX_BODY].decode(errors='replace')}")
        return message

    def hear_failure(self) -> None:
        """Raises if the peer has given up. Only for times when it has nothing else to say."""
        with contextlib.suppress(pyverbs.PyverbsError, TimeoutError):
            self.receive_data(0)

    @contextlib.contextmanager
    def peer_failure_first(self) -> Iterator[None]:
        """When a peer gives up, our requests fail too. If it has said why, that is the better account."""
        try:
            yield
        except (pyverbs.CompletionError, TimeoutError, ConnectionError):
            self.hear_failure()
            raise

    def join(self, qp: pyverbs.QP, kind: IntEnum) -> Abilities:
        """Over TCP: both sides connect a QP, by a message of this kind each. Returns what both can do.

        The peer's may not be ready until its next message comes.
        """
        assert isinstance(self.conn, TcpConnection)
        self.send(kind, self.conn.offer(qp))
        try:
            return self.conn.join(qp, self.receive(kind)[1], self.options, SHORTEST_RNR_TIMER)
        except ValueError as error:
            raise self.peer_error(f"sent an endpoint that cannot be used: {error}") from None

    def receive(self, *expected: _Kind) -> tuple[_Kind, bytes]:
        message, start = self.receive_data(), len(self._magic) + 2
        if len(message) < start or not message.startswith(self._magic):
            raise self.peer_error(f"is not `pyverbs {self.COMMAND}`")
        version, kind = message[start - 2 : start]
        if version != self.VERSION:
            raise self.peer_error(
                f"speaks version {version} of the {self.COMMAND} protocol, and this side version {self.VERSION}"
            )
        if kind not in expected:
            raise self.peer_error(f"sent a message of kind {kind} in place of {expected[-1].name}")
        return type(expected[0])(kind), message[start:]
