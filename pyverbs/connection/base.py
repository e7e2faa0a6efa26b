"""What blocking and asyncio connections have in common: everything that does not wait."""

import errno
from collections.abc import Sequence
from typing import TYPE_CHECKING, Protocol, TypeAlias

from pyverbs._support.deadline import Deadline
from pyverbs._support.errors import WaitTimeoutError
from pyverbs.cmid import format_address
from pyverbs.connection.datapath.native import RawConnection
from pyverbs.connection.handshake import Acceptor, Address
from pyverbs.mr import MR, MRSlice
from pyverbs.pd import PD
from pyverbs.qp import QP

if TYPE_CHECKING:
    from typing_extensions import Buffer


class Tensor(Protocol):
    def __dlpack__(self) -> object: ...


Memory: TypeAlias = "Buffer | Tensor"
Message: TypeAlias = "Memory | Sequence[Memory]"
Local: TypeAlias = "MR | MRSlice | Memory"

LINGER = 10.0
NO_CLIENT = "no client connected"

closings = 0
"""Changes when a connection or a listener is closed, which takes its descriptor out of a selector without a word."""


def note_closing() -> None:
    global closings
    closings += 1


def timed_out(what: str, deadline: Deadline) -> WaitTimeoutError:
    return WaitTimeoutError(f"{what} within {deadline.timeout} s", errno.ETIMEDOUT)


def no_answer(host: object, port: object) -> str:
    return f"{host!r}, port {port!r}, did not accept the connection"


class BaseConnection:
    def __init__(self, conn: RawConnection) -> None:
        self._raw = conn
        self.local_address: Address | None = conn.cmid.local_address
        self.peer_address: Address | None = conn.cmid.peer_address

    @property
    def pd(self) -> PD:
        """The connection's own PD: only this peer can use its keys."""
        return self._raw.pd

    @property
    def qp(self) -> QP:
        """For writes, reads and atomics of your own, with a wr_id below 2**62. See completion()."""
        return self._raw.qp

    @property
    def closed(self) -> bool:
        """Whether this side is closed, or belongs to the process that forked this one."""
        return self._raw.closed

    def register(
        self, buffer: Memory, *, remote_write: bool = False, remote_read: bool = False, atomic: bool = False
    ) -> MR:
        """Registers a buffer in place, until the MR or the connection is closed. Send the peer its remote()."""
        self._raw.check_open()
        return self.pd.register(buffer, remote_write=remote_write, remote_read=remote_read, atomic=atomic)

    def fileno(self) -> int:
        """A descriptor that is readable when recv(timeout=0) would get anywhere or raise, and at times besides."""
        return self._raw.fileno()

    def ready(self) -> bool:
        """Whether recv(timeout=0) would get anywhere or raise. A large message may take several such calls."""
        return self._raw.ready()

    def __repr__(self) -> str:
        return f"<{type(self).__name__} to {self._raw.peer}{', closed' * self.closed}>"


class BaseListener:
    def __init__(self, acceptor: Acceptor) -> None:
        self._acceptor = acceptor

    @property
    def address(self) -> Address:
        """(host, port), with the port that was chosen for 0."""
        return self._acceptor.address

    @property
    def closed(self) -> bool:
        """Whether it is closed, or belongs to the process that forked this one."""
        return self._acceptor.closed

    def fileno(self) -> int:
        """A descriptor that is readable when accept(timeout=0) would get anywhere or raise, and at times besides."""
        return self._acceptor.fileno()

    def ready(self) -> bool:
        """Answers the clients that wait. Returns whether accept(timeout=0) would return a connection, or raise."""
        return self._acceptor.ready()

    def __repr__(self) -> str:
        return f"<{type(self).__name__} on {format_address(self.address)}{', closed' * self.closed}>"
