"""The other process of the software device's benchmarks: `python -m benchmarks.shm_peer KIND`.

It exchanges pickles on its standard streams, and ends when its input does. An echo is told how many
messages to answer, so it uses no CPU during another contender's turn.
"""

import contextlib
import pickle
import socket
import sys
from collections.abc import Iterator
from typing import IO, Any

import pyverbs

MESSAGE = 8
REGION = 1 << 20
DEPTH = 128
BURST = 50  # a ping-pong signals one send in this many, to free the send queue


class End:
    """A connected QP and its memory."""

    def __init__(self, source: IO[bytes], sink: IO[bytes]) -> None:
        self.context = pyverbs.open_device("shm0")
        pd = pyverbs.PD(self.context)
        self.cq, self.out = pyverbs.CQ(self.context, DEPTH), pyverbs.Completions(DEPTH)
        self.send_cq = pyverbs.CQ(self.context, DEPTH)
        self.qp = pd.create_qp(self.send_cq, self.cq, max_send_wr=DEPTH, max_recv_wr=DEPTH)
        self.memory = bytearray(REGION)
        self.mr = pd.register(self.memory, remote_write=True)
        self.outbox, self.inbox = self.mr[:MESSAGE], self.mr[MESSAGE : 2 * MESSAGE]
        tell(sink, (self.qp.endpoint(), self.mr.remote()))
        endpoint, self.remote = pickle.load(source)
        self.qp.connect(endpoint)


def tell(sink: IO[bytes], value: object) -> None:
    pickle.dump(value, sink)
    sink.flush()


def orders() -> Iterator[Any]:
    with contextlib.suppress(EOFError):
        while True:
            yield pickle.load(sys.stdin.buffer)


def echo_on_shm() -> None:
    end = End(sys.stdin.buffer, sys.stdout.buffer)
    qp, cq, out, inbox = end.qp, end.cq, end.out, end.inbox
    for _ in range(2):
        qp.recv(inbox)
    for count in orders():
        tell(sys.stdout.buffer, "ready")
        for _ in range(count // BURST):
            for index in range(BURST):
                cq.wait(out)
                qp.send(inbox, signaled=not index, inline=True)
                qp.recv(inbox)
            end.send_cq.wait(out)


def echo_on_tcp() -> None:
    with socket.create_server(("127.0.0.1", 0)) as listener:
        tell(sys.stdout.buffer, listener.getsockname())
        stream = listener.accept()[0]
    stream.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    for count in orders():
        tell(sys.stdout.buffer, "ready")
        for _ in range(count):
            stream.send(stream.recv(MESSAGE))


def be_written_to() -> None:
    """Sleeps, as the target of one-sided operations may. Asked, it gives the start of its memory."""
    end = End(sys.stdin.buffer, sys.stdout.buffer)
    for size in orders():
        tell(sys.stdout.buffer, end.memory[:size])


if __name__ == "__main__":
    {"shm": echo_on_shm, "tcp": echo_on_tcp, "target": be_written_to}[sys.argv[1]]()
