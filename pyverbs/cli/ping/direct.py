"""Where the two sides have met over TCP: a QP that offers the calls of a connection."""

import contextlib
from collections.abc import Callable

import pyverbs
from pyverbs._support.deadline import Deadline
from pyverbs.cli.common.output import CommandError
from pyverbs.cli.common.tcp import TcpConnection
from pyverbs.cli.ping.control import Control, Kind

DEPTH = 16  # requests in flight while bandwidth is measured
_SLICE = 0.2  # seconds between looks at the TCP connection, which is the first to show that the peer has gone


class DirectPath:
    """Both sides make one at the same point. `lacking` has the reason for each operation that cannot move `size`."""

    def __init__(self, control: Control, size: int) -> None:
        self._control, self._out, pd = control, pyverbs.Completions(1), control.conn.pd
        self._send_cq, self._recv_cq = pyverbs.CQ(pd.context, DEPTH), pyverbs.CQ(pd.context, 1)
        self.qp = pd.create_qp(self._send_cq, self._recv_cq, max_send_wr=DEPTH, max_recv_wr=1)
        shared = control.join(self.qp, Kind.JOIN)
        self.lacking = {name: reason for name in shared._fields if (reason := shared.why_not(name, size))}
        if "read" in self.lacking:
            self.lacking.setdefault("write", "only a read could check them")
        if len(self.lacking) == len(shared):
            raise CommandError(f"{self.lacking['send']}, and {self.lacking['read']}; give a smaller --size")
        self._outbox, self._inbox = (pd.register(bytearray(8 if "send" in self.lacking else size)) for _ in range(2))
        self._found = pd.register(bytearray(8))
        self.qp.recv(self._inbox)

    def send(self, message: bytes, timeout: float) -> None:
        self._outbox.write(message)
        self.qp.send(self._outbox[: len(message)], wait=True, timeout=timeout)

    def receive_data(self) -> bytes:
        deadline = Deadline(self._control.timeout)
        while True:
            with contextlib.suppress(TimeoutError):
                self._recv_cq.wait(self._out, deadline.within(_SLICE))
                break
            self._control.hear_failure()
            if deadline.passed():
                raise TimeoutError
        self._out.check()
        message = self._inbox.read(self._out[0].byte_len)
        self.qp.recv(self._inbox)
        return message

    def write(self, local: pyverbs.MR | pyverbs.MRSlice, remote: pyverbs.RemoteBuffer, timeout: float) -> None:
        self.qp.write(local, remote, wait=True, timeout=timeout)

    def read(self, local: pyverbs.MR | pyverbs.MRSlice, remote: pyverbs.RemoteBuffer, timeout: float) -> None:
        self.qp.read(local, remote, wait=True, timeout=timeout)

    def fetch_add(self, remote: pyverbs.RemoteBuffer, add: int, timeout: float) -> int:
        return self.qp.fetch_add(self._found, remote, add, wait=True, timeout=timeout)

    def compare_swap(self, remote: pyverbs.RemoteBuffer, compare: int, swap: int, timeout: float) -> int:
        return self.qp.compare_swap(self._found, remote, compare, swap, wait=True, timeout=timeout)

    def completion(self, timeout: float) -> pyverbs.WC:
        self._send_cq.wait(self._out, timeout)
        return self._out[0]


def open_path(
    control: Control, size: int
) -> tuple["pyverbs.Connection | DirectPath", Callable[[], bytes], dict[str, str]]:
    """What carries the data, how to receive from it, and the reason for each operation that is left out."""
    if isinstance(control.conn, TcpConnection):
        path = DirectPath(control, size)
        return path, path.receive_data, path.lacking
    return control.conn, control.receive_data, {}
