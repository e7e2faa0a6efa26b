"""The other process of the connection benchmarks: `python -m benchmarks.echo KIND` prints its port and serves."""

import multiprocessing.connection
import os
import sys
import threading
from collections.abc import Callable

import pyverbs

HOST = "127.0.0.1"
ECHO_LIMIT = 1 << 20  # a longer message is answered with its last byte


def _answer(recv: Callable[[], bytes], send: Callable[[bytes], None]) -> None:
    try:
        while True:
            message = recv()
            send(message if len(message) <= ECHO_LIMIT else message[-1:])
    except EOFError:
        return


def serve_ours(reuse: bool) -> None:
    buffer = bytearray(64 << 20 if reuse else 0)
    with pyverbs.listen(HOST, 0) as listener:
        print(listener.address[1], flush=True)
        while True:
            with listener.accept() as conn:
                _answer((lambda: memoryview(buffer)[: conn.recv_into(buffer)]) if reuse else conn.recv, conn.send)


def serve_multiprocessing(reuse: bool) -> None:
    buffer = bytearray(64 << 20 if reuse else 0)
    with multiprocessing.connection.Listener((HOST, 0)) as listener:
        print(listener.address[1], flush=True)
        while True:
            with listener.accept() as conn:
                recv = (lambda: memoryview(buffer)[: conn.recv_bytes_into(buffer)]) if reuse else conn.recv_bytes
                _answer(recv, conn.send_bytes)


if __name__ == "__main__":
    # Ends with the benchmark, however that ends.
    threading.Thread(target=lambda: (sys.stdin.read(), os._exit(0)), daemon=True).start()
    {"pyverbs": serve_ours, "multiprocessing": serve_multiprocessing}[sys.argv[1]](sys.argv[2] == "reuse")
