"""RDMA as easy as a socket. docs/guide/connections.md is the manual; pyverbs.aio has the same for asyncio."""

from pyverbs.connection.blocking import Connection, Listener, connect, listen
from pyverbs.connection.errors import BufferTooShortError, EndOfMessagesError, PeerClosedError, ProtocolError
from pyverbs.connection.readiness import wait

__all__ = [
    "BufferTooShortError",
    "Connection",
    "EndOfMessagesError",
    "Listener",
    "PeerClosedError",
    "ProtocolError",
    "connect",
    "listen",
    "wait",
]
