"""The messages between the two sides of a command: its name, a version and a kind, then a body.

Either side may send FAILED, with its reason, and hang up.
"""

import contextlib
from enum import IntEnum
from types import TracebackType
from typing import ClassVar, TypeVar

import pyverbs
from pyverbs import libibverbs_enums as e
from pyverbs.cli.common.output import CommandError, describe
from pyverbs.cli.common.selection import is_iwarp
from pyverbs.cmid import ConnOptions, format_address

FAILED = 0
MAX_BODY = 1024
_LINGER = 1.0  # seconds for a reason to reach the peer

_Self = TypeVar("_Self", bound="ControlChannel")
_Kind = TypeVar("_Kind", bound=IntEnum)


class ControlChannel:
    """One side's end of the connection. Leaving its `with` block closes it, and on an error tells the peer why."""

    COMMAND: ClassVar[str]
    VERSION: ClassVar[int]
    MAX_MESSAGE: ClassVar[int]

    def __init__(
        self, conn: "pyverbs.Connection", role: str, timeout: float, options: ConnOptions | None = None
    ) -> None:
        """`role` is the peer's, and `options` are those that `conn` was made with."""
        self.conn, self.timeout, self.options = conn, timeout, options or ConnOptions()
        self.resources = contextlib.ExitStack()  # closed just before the connection
        self._magic = f"pyverbs {self.COMMAND}".encode()  # long, so that no random data begins with it
        self._failed = self._header(FAILED)
        self.address = format_address(conn.peer_address)
        self.peer = f"the {role} at {self.address}"
        self.device = conn.pd.context.name
        self.is_iwarp = is_iwarp(self.device)
        self.ib_port = conn.qp.query(e.IBV_QP_PORT)[0].port_num or conn.pd.context.port_num  # siw reports none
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
                with contextlib.suppress(pyverbs.PyverbsError):
                    while True:  # its own account is the better one
                        self.receive_data()
                raise self.peer_error("closed the connection") from None
        finally:
            reason = "interrupted" if isinstance(error, KeyboardInterrupt) else describe(error)
            with contextlib.suppress(pyverbs.PyverbsError):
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
