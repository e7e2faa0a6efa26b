"""The classes that Dask asks of a transport: a comm, a connector, a listener and their backend."""

import asyncio
import errno
import logging
import weakref
from collections.abc import Awaitable, Callable
from typing import Any

import dask.config
from distributed.comm.addressing import parse_host_port, unparse_host_port
from distributed.comm.core import BaseListener, Comm, CommClosedError, Connector, FatalCommClosedError
from distributed.comm.tcp import TCP, BaseTCPBackend
from distributed.comm.utils import ensure_concrete_host, from_frames, to_frames

import pyverbs
from pyverbs import aio
from pyverbs.integrations.dask.stream import Stream

PREFIX = "rdma://"

_ANY_SIZE = (1 << 63) - 1  # Dask runs its peers' code, so a limit would protect nothing
_ACCEPT_PAUSE = 0.1  # seconds after an accept() has failed
_log = logging.getLogger("distributed.comm.rdma")  # where Dask's own settings reach it


class EncryptionError(pyverbs.PyverbsUserError, RuntimeError):
    """Dask was told to require encryption. Its tcp:// raises RuntimeError then."""


def _refuse_encryption(address: str, connection_args: dict[str, Any]) -> None:
    if connection_args.get("require_encryption"):
        raise EncryptionError(
            f"encryption required by Dask configuration, and {PREFIX + address!r} has none; use tls://, or turn off "
            "distributed.comm.require-encryption and leave out the TLS options"
        )


def _address(host_and_port: tuple[str, int] | None) -> str:
    assert host_and_port
    return f"{PREFIX}{unparse_host_port(*host_and_port)}"


class RDMAComm(Comm):
    """Dask's messages over one connection."""

    def __init__(self, conn: aio.Connection, peer_address: str, deserialize: bool) -> None:
        super().__init__(deserialize=deserialize)
        self._local_addr, self._peer_addr = _address(conn.local_address), peer_address  # Dask reads these two
        self._stream = Stream(conn)
        weakref.finalize(self, self._stream.abort).atexit = False

    @property
    def local_address(self) -> str:
        return self._local_addr

    @property
    def peer_address(self) -> str:
        return self._peer_addr

    async def read(self, deserializers: Any = None) -> Any:
        try:
            frames = await self._stream.read()
        except BaseException:  # as tcp:// does: the answer to a cancelled request must not reach the next one
            self.abort()
            raise
        return await from_frames(
            frames, deserialize=self.deserialize, deserializers=deserializers, allow_offload=self.allow_offload
        )

    async def write(self, msg: Any, serializers: Any = None, on_error: str | None = "message") -> int:
        frames = await to_frames(
            msg,
            allow_offload=self.allow_offload,
            serializers=serializers,
            on_error=on_error,
            context={"sender": self.local_info, "recipient": self.remote_info, **self.handshake_options},
            frame_split_size=TCP.max_shard_size,
        )
        return await self._stream.write(frames)

    async def close(self) -> None:
        await self._stream.close()

    def abort(self) -> None:
        self._stream.abort()

    def closed(self) -> bool:
        return self._stream.closed


class RDMAConnector(Connector):
    """Makes one attempt; Dask retries, and keeps the time."""

    prefix, encrypted = PREFIX, False

    async def connect(self, address: str, deserialize: bool = True, **connection_args: Any) -> RDMAComm:
        _refuse_encryption(address, connection_args)
        try:
            conn = await aio.connect(*parse_host_port(address), max_message_size=_ANY_SIZE)
        except pyverbs.PyverbsRDMAError as error:
            # Dask retries any other OSError, and then says only that it timed out.
            hopeless = isinstance(error, pyverbs.ProtocolError | pyverbs.NoDeviceError | pyverbs.LibraryNotFoundError)
            fatal = hopeless or error.error_code == errno.ENODEV
            raise (FatalCommClosedError if fatal else CommClosedError)(error) from error
        return RDMAComm(conn, PREFIX + address, deserialize)


class RDMAListener(BaseListener):
    """Hands each client to `comm_handler`, after Dask's handshake."""

    prefix, encrypted = PREFIX, False

    def __init__(
        self,
        address: str,
        comm_handler: Callable[[RDMAComm], Awaitable[object]],
        deserialize: bool = True,
        allow_offload: bool = True,
        default_host: str | None = None,
        default_port: int = 0,
        **connection_args: Any,
    ) -> None:
        super().__init__()
        _refuse_encryption(address, connection_args)
        self.ip, self.port = parse_host_port(address, default_port)
        self.comm_handler, self.default_host = comm_handler, default_host
        self.deserialize, self.allow_offload = deserialize, allow_offload
        self._listener: aio.Listener | None = None
        self._tasks: set[asyncio.Task[None]] = set()

    async def start(self) -> None:
        backlog = int(dask.config.get("distributed.comm.socket-backlog"))
        self._listener = await aio.listen(self.ip or "0.0.0.0", self.port, backlog=backlog, max_message_size=_ANY_SIZE)
        self._spawn(self._accept_all(self._listener))

    def stop(self) -> None:
        listener, self._listener = self._listener, None
        if listener is not None:
            listener.abort()

    def _spawn(self, work: Awaitable[None]) -> None:
        task = asyncio.ensure_future(work)
        self._tasks.add(task)
        task.add_done_callback(self._tasks.discard)

    async def _accept_all(self, listener: aio.Listener) -> None:
        async with listener:
            while not listener.closed:
                try:
                    self._spawn(self._handle(await listener.accept()))
                except pyverbs.PyverbsError as error:
                    if not listener.closed:
                        _log.warning("%s could not accept a client: %s", _address(listener.address), error)
                        await asyncio.sleep(_ACCEPT_PAUSE)

    async def _handle(self, conn: aio.Connection) -> None:
        if self._listener is None:  # abort_handshaking_comms() has missed it, and the client would wait for ever
            conn.abort()
            return
        comm = RDMAComm(conn, _address(conn.peer_address), self.deserialize)
        comm.allow_offload = self.allow_offload
        try:
            await self.on_connection(comm)
        except CommClosedError as error:
            _log.info("Connection from %s closed before handshake completed: %s", comm.peer_address, error)
            return
        await self.comm_handler(comm)

    def get_host_port(self) -> tuple[str, int]:
        if self._listener is None:
            raise pyverbs.ClosedError("this listener has not been started, or has been stopped")
        return self._listener.address

    @property
    def listen_address(self) -> str:
        return _address(self.get_host_port())

    @property
    def contact_address(self) -> str:
        host, port = self.get_host_port()
        return _address((ensure_concrete_host(host, default_host=self.default_host), port))


class RDMABackend(BaseTCPBackend):
    """RDMA CM goes by IP address and port, so addresses are treated as TCP's are."""

    def get_connector(self) -> RDMAConnector:
        """Returns what `distributed.comm.connect()` uses."""
        return RDMAConnector()

    def get_listener(self, loc: str, handle_comm: Any, deserialize: bool, **connection_args: Any) -> RDMAListener:
        """Returns a listener for `loc`, a host and a port, that has yet to be started."""
        return RDMAListener(loc, handle_comm, deserialize, **connection_args)
