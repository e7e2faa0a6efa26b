"""The other process of test_levels.py: `python -m benchmarks.levels_peer PORT` connects, and does as it is told."""

import contextlib
import json
import resource
import sys

import pyverbs

HOST = "127.0.0.1"
LONGEST = 16 << 10


class Direct:
    """A QP of its own, connected over `conn`."""

    def __init__(self, conn: pyverbs.Connection) -> None:
        context = conn.pd.context
        self.sent, self.received = pyverbs.CQ(context, 256), pyverbs.CQ(context, 256)
        self.qp, self.out = conn.pd.create_qp(self.sent, self.received), pyverbs.Completions(1)
        self.inbox, self.outbox = (conn.register(bytearray(LONGEST))[:] for _ in range(2))
        self.offered = conn.register(bytearray(8), remote_write=True)
        conn.send(self.qp.endpoint().to_bytes())
        conn.send(self.offered.remote().to_bytes())
        self.qp.connect(pyverbs.Endpoint.from_bytes(conn.recv()))
        self.remote = pyverbs.RemoteBuffer.from_bytes(conn.recv())
        for _ in range(4):
            self.qp.recv(self.inbox)
        conn.send(b"ready")
        conn.recv()

    def send(self, local: pyverbs.MRSlice) -> None:
        self.qp.send(local)
        self.sent.poll_into(self.out)

    def recv(self) -> None:
        self.received.wait(self.out, spin=1.0)
        self.qp.recv(self.inbox)


def allow_many_descriptors() -> None:
    most = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    resource.setrlimit(resource.RLIMIT_NOFILE, (min(most, 16384), most))


def serve(conn: pyverbs.Connection, clients: int) -> None:
    """One thread echoes for all, until the first of them closes."""
    with pyverbs.listen(HOST, 0) as listener, contextlib.ExitStack() as stack, contextlib.suppress(EOFError):
        conn.send(json.dumps(listener.address).encode())
        everyone = [stack.enter_context(listener.accept(60)) for _ in range(clients)]
        while True:
            for each in pyverbs.wait(everyone):
                each.send(each.recv(0))


def obey(conn: pyverbs.Connection) -> None:
    direct = Direct(conn)
    for order in conn:
        match json.loads(order):
            case "direct", size, trips:
                local = direct.outbox[:size]
                for _ in range(trips):
                    direct.recv()
                    direct.send(local)
            case "echo", trips:
                for _ in range(trips):
                    conn.send(conn.recv())
            case "dial", port:
                with pyverbs.connect(HOST, port, 60) as other:
                    for message in other:
                        other.send(message)
            case "serve", clients:
                serve(conn, clients)


if __name__ == "__main__":
    allow_many_descriptors()
    with pyverbs.connect(HOST, int(sys.argv[1]), 60) as connection:
        obey(connection)
