"""Connections for asyncio: pyverbs.listen() and pyverbs.connect(), awaited."""

from pyverbs.connection.asynchronous import Connection, Listener, connect, listen

__all__ = ["Connection", "Listener", "connect", "listen"]
