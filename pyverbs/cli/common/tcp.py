"""Meeting over TCP, which needs no RDMA CM. It carries what the two sides tell each other, and none of the data.

A frame is "PVCT", a version, a length of two bytes and a message.
"""

import contextlib
import socket
import struct

import pyverbs
from pyverbs._support.deadline import Deadline
from pyverbs.cli.common.abilities import Abilities
from pyverbs.cli.common.output import CommandError
from pyverbs.cmid import ConnOptions, format_address

_MAGIC, _VERSION = b"PVCT", 1
_HEADER = struct.Struct(">4sBH")
_ABILITIES = struct.Struct(">III")


class TcpConnection:
    """As much of a pyverbs.Connection as the commands use, with a PD on the chosen device."""

    def __init__(self, sock: socket.socket, ctx: pyverbs.Context) -> None:
        self._socket, self._unread = sock, bytearray()
        sock.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self.local_address, self.peer_address = (_unmapped(*at[:2]) for at in (sock.getsockname(), sock.getpeername()))
        self.pd = pyverbs.PD(ctx)

    def send(self, message: bytes, timeout: float) -> None:
        self._socket.settimeout(timeout)
        try:
            self._socket.sendall(_HEADER.pack(_MAGIC, _VERSION, len(message)) + message)
        except ConnectionResetError:
            raise BrokenPipeError from None

    def _peek(self, size: int, deadline: Deadline) -> bytes:
        while len(self._unread) < size:
            self._socket.settimeout(deadline.left())
            try:
                arrived = self._socket.recv(size - len(self._unread))
            except BlockingIOError:
                raise TimeoutError from None
            except ConnectionResetError:
                raise EOFError from None
            if not arrived:
                raise EOFError
            self._unread += arrived
        return bytes(self._unread[:size])

    def recv(self, timeout: float) -> bytes:
        deadline, peer = Deadline(timeout), format_address(self.peer_address)
        magic, version, size = _HEADER.unpack(self._peek(_HEADER.size, deadline))
        if magic != _MAGIC:
            raise CommandError(f"the program at {peer} is not `pyverbs ping` or `pyverbs bench` with --tcp")
        if version != _VERSION:
            raise CommandError(f"the program at {peer} speaks version {version} of --tcp, and this side {_VERSION}")
        message = self._peek(_HEADER.size + size, deadline)[_HEADER.size :]
        self._unread.clear()
        return message

    def close(self, timeout: float | None = None) -> None:
        self.pd.close()
        self._socket.close()

    def offer(self, qp: pyverbs.QP) -> bytes:
        """What the peer gives to its join()."""
        port = self.pd.context.port_num
        endpoint = qp.endpoint(port=port, toward=self.peer_address[0].partition("%")[0])
        return _ABILITIES.pack(*Abilities.of(qp, port)) + endpoint.to_bytes()

    def join(self, qp: pyverbs.QP, offer: bytes, options: ConnOptions, min_rnr_timer: int) -> Abilities:
        """Connects to the peer's QP, and returns what both can do. A malformed offer raises ValueError."""
        endpoint = pyverbs.Endpoint.from_bytes(offer[_ABILITIES.size :])
        chosen = {
            "traffic_class": options.traffic_class,
            "timeout": options.ack_timeout,
            "retry_cnt": options.retry_cnt,
        }
        given = {name: value for name, value in chosen.items() if value is not None}
        qp.connect(endpoint, min_rnr_timer=min_rnr_timer, **given)  # type: ignore[arg-type]
        return Abilities(*map(min, Abilities.of(qp, self.pd.context.port_num), _ABILITIES.unpack_from(offer)))


class TcpListener:
    def __init__(self, host: str, port: int, ctx: pyverbs.Context) -> None:
        try:
            family, _, _, _, place = socket.getaddrinfo(host, port, type=socket.SOCK_STREAM)[0]
            self._socket = socket.create_server(place, family=family, dualstack_ipv6=host == "::")
        except (OSError, UnicodeError) as error:
            raise CommandError(f"cannot listen on {format_address((host, port))}: {error}") from None
        self._ctx, self.address = ctx, self._socket.getsockname()[:2]

    def accept(self, timeout: float | None = None) -> TcpConnection:
        self._socket.settimeout(timeout)
        return _adopt(self._socket.accept()[0], self._ctx)

    def close(self) -> None:
        self._socket.close()


def connect(host: str, port: int, timeout: float, ctx: pyverbs.Context) -> TcpConnection:
    try:
        sock = socket.create_connection((host, port), timeout)
    except (ConnectionRefusedError, TimeoutError):
        raise
    except (OSError, UnicodeError) as error:
        raise CommandError(f"cannot connect to {format_address((host, port))}: {error}") from None
    return _adopt(sock, ctx)


def _adopt(sock: socket.socket, ctx: pyverbs.Context) -> TcpConnection:
    with contextlib.ExitStack() as undo:
        conn = TcpConnection(undo.enter_context(sock), ctx)
        undo.pop_all()
    return conn


def _unmapped(host: str, port: int) -> tuple[str, int]:
    """A listener on :: sees an IPv4 client at a mapped address."""
    return host.removeprefix("::ffff:") if "." in host else host, port
