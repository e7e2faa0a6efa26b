"""Plain TCP sockets on loopback. Run as a program, this is their other end: it serves the socket that it inherits."""

import contextlib
import socket
import struct
import subprocess
import sys
from collections.abc import Iterator
from time import perf_counter_ns

_REQUEST = struct.Struct(">?QQ")  # whether to echo, bytes a message, messages


def _fill(sock: socket.socket, buffer: memoryview) -> None:
    while buffer:
        if not (count := sock.recv_into(buffer)):
            raise EOFError
        buffer = buffer[count:]


class Tcp:
    def __init__(self, sock: socket.socket) -> None:
        self._socket = sock

    def round_trips(self, size: int, count: int) -> list[int]:
        sock, buffer, times = self._socket, memoryview(bytearray(size)), []
        sock.sendall(_REQUEST.pack(True, size, count + 1))
        for _ in range(count + 1):
            start = perf_counter_ns()
            sock.sendall(buffer)
            _fill(sock, buffer)
            times.append(perf_counter_ns() - start)
        return times[1:]

    def messages_per_second(self, size: int, count: int) -> float:
        sock, message = self._socket, b"x" * size
        sock.sendall(_REQUEST.pack(False, size, count))
        assert sock.recv(1)  # the other end has its buffer
        start = perf_counter_ns()
        for _ in range(count):
            sock.sendall(message)
        assert sock.recv(1)
        return count * 1e9 / (perf_counter_ns() - start)


@contextlib.contextmanager
def connected() -> Iterator[Tcp]:
    with socket.create_server(("127.0.0.1", 0)) as listener:
        ours, theirs = socket.create_connection(listener.getsockname()), listener.accept()[0]
    for sock in (ours, theirs):
        sock.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    with theirs:
        server = subprocess.Popen([sys.executable, "-I", __file__], stdin=theirs)
    with server, ours:
        yield Tcp(ours)


def _serve(sock: socket.socket) -> None:
    while request := sock.recv(_REQUEST.size, socket.MSG_WAITALL):
        echo, size, count = _REQUEST.unpack(request)
        buffer = memoryview(bytearray(b"x") * size)
        if not echo:
            sock.sendall(b"!")
        for _ in range(count):
            _fill(sock, buffer)
            if echo:
                sock.sendall(buffer)
        if not echo:
            sock.sendall(b"!")


if __name__ == "__main__":
    _serve(socket.socket(fileno=sys.stdin.fileno()))
