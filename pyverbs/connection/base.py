"""What blocking and asyncio connections have in common: everything that does not wait."""

import errno
from typing import Any

from pyverbs import MR, PD, QP, WaitTimeoutError
from pyverbs.cmid import Deadline, format_address
from pyverbs.connection.handshake import Acceptor, Address
from pyverbs.connection.session import Session

TICK = 0.5  # seconds between looks at a silent peer
LINGER = 10.0


def timed_out(what: str, deadline: Deadline) -> WaitTimeoutError:
    return WaitTimeoutError(f"{what} within {deadline.timeout} s", errno.ETIMEDOUT)


NOT_SENT = "the message was not sent: the peer did not take it"
NO_MESSAGE = "no whole message came"
NOT_DONE = "the request, which may still take effect, did not complete"
NO_COMPLETION = "no request posted on conn.qp completed"
NO_CLIENT = "no client connected"


def no_answer(host: object, port: object) -> str:
    return f"{host!r}, port {port!r}, did not accept the connection"


class BaseConnection:
    def __init__(self, session: Session) -> None:
        self._session, self._link = session, session.link
        cmid = session.link.cmid
        self.local_address: Address | None = cmid.local_address
        self.peer_address: Address | None = cmid.peer_address

    @property
    def pd(self) -> PD:
        """The connection's own PD: only this peer can use its keys."""
        return self._link.pd

    @property
    def qp(self) -> QP:
        """For writes, reads and atomics of your own, with a wr_id below 2**62. See completion()."""
        return self._link.qp

    @property
    def closed(self) -> bool:
        return self._session.closing or self._link.pd.closed

    def register(
        self, buffer: Any, *, remote_write: bool = False, remote_read: bool = False, atomic: bool = False
    ) -> MR:
        """Registers a buffer in place, until the MR or the connection is closed. Send the peer its remote()."""
        self._session.check_open()
        return self.pd.register(buffer, remote_write=remote_write, remote_read=remote_read, atomic=atomic)

    def __repr__(self) -> str:
        return f"<{type(self).__name__} to {self._link.peer}{', closed' * self.closed}>"


class BaseListener:
    def __init__(self, acceptor: Acceptor) -> None:
        self._acceptor = acceptor

    @property
    def address(self) -> Address:
        """(host, port), with the port that was chosen for 0."""
        return self._acceptor.address

    @property
    def closed(self) -> bool:
        return self._acceptor.channel.closed

    def __repr__(self) -> str:
        return f"<{type(self).__name__} on {format_address(self.address)}{', closed' * self.closed}>"
