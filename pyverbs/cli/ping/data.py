"""What both sides share: a reliable QP whose waits watch the peer, and the data that crosses it."""

import hashlib
import time

import pyverbs
from pyverbs import libibverbs_enums as e
from pyverbs.cli.output import CommandError
from pyverbs.cli.ping.control import Control

DEPTH = 16  # requests in flight while bandwidth is measured
COUNTER_SIZE = 8  # the server's buffer is a counter for the atomics, then room for one message
_GLANCE = 0.1  # seconds between looks at the TCP connection during a wait
_SHIFTS = 251


class Messages:
    """Message `n` is a window on one random string, shifted with `n`: stale or misplaced data does not match."""

    def __init__(self, seed: bytes, size: int) -> None:
        self.size = size
        self.pool = bytearray(hashlib.shake_128(seed).digest(size + _SHIFTS))

    def span(self, number: int) -> slice:
        return slice(number % _SHIFTS, number % _SHIFTS + self.size)

    def verify(self, received: bytearray, number: int, what: str) -> None:
        expected = memoryview(self.pool)[self.span(number)]
        if received != expected:
            at = next(i for i in range(self.size) if received[i] != expected[i])
            raise CommandError(f"corrupt data in {what}: byte {at} is {received[at]:#04x}, not {expected[at]:#04x}")


def verify_counter(found: int, expected: int, what: str) -> None:
    if found != expected:
        raise CommandError(f"corrupt data in {what}: the counter is {found}, not {expected}")


class Link:
    """Its objects are closed with the context."""

    def __init__(self, ctx: pyverbs.Context, control: Control, gid_index: int | None) -> None:
        self._control = control
        self._gid_index = gid_index
        self._completions = pyverbs.Completions(DEPTH)
        self._cq = pyverbs.CQ(ctx, 2 * DEPTH)
        self.pd = pyverbs.PD(ctx)
        self.qp = self.pd.create_qp(self._cq, max_send_wr=DEPTH, max_recv_wr=2)
        self.endpoint = self.qp.endpoint(port=ctx.port_num, gid_index=gid_index)
        self.has_atomics = ctx.query_device().atomic_caps != e.IBV_ATOMIC_NONE

    def connect(self, peer: pyverbs.Endpoint) -> None:
        self.qp.connect(peer, gid_index=self._gid_index)

    def reap(self) -> int:
        """Waits for at least one completion, and returns how many came."""
        try:
            count = self._cq.wait(self._completions, _GLANCE)
        except pyverbs.WaitTimeoutError:
            count = self._keep_waiting()
        try:
            self._completions.check()
        except pyverbs.CompletionError:
            self._control.check(_GLANCE)  # the peer's own account is the better one
            raise
        return count

    def reap_all(self, count: int) -> None:
        while count > 0:
            count -= self.reap()

    def _keep_waiting(self) -> int:
        deadline = time.monotonic() + self._control.timeout - _GLANCE
        while time.monotonic() < deadline:
            self._control.check()
            try:
                return self._cq.wait(self._completions, _GLANCE)
            except pyverbs.WaitTimeoutError:
                continue
        raise self._control.blame(
            f"answered over TCP, but nothing came over RDMA for {self._control.timeout:g} s; "
            "check --device, --ib-port and --gid-index on both sides"
        )
