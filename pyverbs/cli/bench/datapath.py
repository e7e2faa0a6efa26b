"""One side's QP and buffer, and the loops that are timed."""

import errno
import mmap
import zlib
from collections.abc import Callable
from itertools import repeat
from time import perf_counter_ns

import pyverbs
from pyverbs.cli.bench.control import Control
from pyverbs.cli.common.abilities import Abilities
from pyverbs.cli.common.output import CommandError, size_text

DEPTH = 128  # requests in flight
_RECEIVES = 512
_MOST_RECEIVES = 8192
_REFILL = 32


def pattern_of(pattern: bytes, size: int) -> bytes:
    return (pattern * (size // len(pattern) + 1))[:size]


class DataPath:
    """Its buffer is of the most bytes that can be registered from `most` down to `least`, by halves.

    With `deep`, it posts enough receives for a whole round of up to `ready_for` sends.
    """

    def __init__(self, control: Control, least: int, most: int, spin: float, *, deep: bool = False) -> None:
        self._control, self._timeout, self._spin = control, control.timeout, spin
        pd = control.conn.pd  # which closes all of this with the connection
        limits = pd.context.query_device()
        receives = min(_MOST_RECEIVES, limits.max_qp_wr // 2, limits.max_cqe // 2) if deep else _RECEIVES
        self.ready_for = receives - _REFILL
        self._send_cq = pyverbs.CQ(pd.context, DEPTH, hold_gil=True)
        self._recv_cq = pyverbs.CQ(pd.context, receives, hold_gil=True)
        self._out = pyverbs.Completions(DEPTH)
        self.qp = pd.create_qp(self._send_cq, self._recv_cq, max_send_wr=DEPTH, max_recv_wr=receives, hold_gil=True)
        self.abilities = Abilities.of(self.qp, control.ib_port)
        most = min(most, max(self.abilities))
        if most < least:
            raise CommandError(f"a message on {control.device} holds at most {size_text(most)}")
        self._register(least, most)
        self._refill = pyverbs.RecvBatch(_REFILL)
        for _ in range(_REFILL):
            self._refill.recv(self.mr)
        self._unposted = receives

    def _register(self, least: int, size: int) -> None:
        access = {"remote_write": bool(self.abilities.write), "remote_read": bool(self.abilities.read)}
        while True:
            self.memory = mmap.mmap(-1, size, mmap.MAP_PRIVATE)
            try:
                self.mr = self._control.conn.pd.register(self.memory, atomic=self._control.has_atomics, **access)
            except pyverbs.PyverbsRDMAError as error:
                if size == least or error.error_code not in (errno.ENOMEM, errno.EPERM, errno.EAGAIN):
                    raise
                size = max(size // 2, least)
            else:
                return

    def post_receives(self) -> None:
        self._repost(0)

    def fill(self, pattern: bytes, size: int) -> None:
        self.memory[:size] = pattern_of(pattern, size)

    def checksum(self, size: int) -> int:
        return zlib.crc32(memoryview(self.memory)[:size])

    def fits_inline(self, size: int) -> bool:
        return size <= self.qp.max_inline_data

    def _reap(self, cq: pyverbs.CQ) -> int:
        count = cq.poll_into(self._out) or cq.wait(self._out, self._timeout, spin=self._spin)
        self._out.check()
        return count

    def _repost(self, consumed: int) -> None:
        self._unposted += consumed
        while self._unposted >= _REFILL:
            self.qp.post_recv(self._refill)
            self._unposted -= _REFILL

    def time_each(self, post: Callable[[], object], count: int, *, echoed: bool) -> list[int]:
        """The nanoseconds from each post to its completion, or to the echo of it."""
        times = []
        wait = (self._recv_cq if echoed else self._send_cq).wait
        out, timeout, spin, clock = self._out, self._timeout, self._spin, perf_counter_ns
        for _ in repeat(None, count):
            start = clock()
            post()
            wait(out, timeout, spin=spin)
            times.append(clock() - start)
            out.check()
            if echoed:
                self._repost(1)
                self._reap(self._send_cq)
        return times

    def time_stream(self, batch: pyverbs.SendBatch, calls: int, last: Callable[[], object] | None = None) -> int:
        """The nanoseconds to post a batch `calls` times and complete it, and then `last`.

        Only the last request of the batch is signaled.
        """
        post, poll, wait = self.qp.post_send, self._send_cq.poll_into, self._send_cq.wait
        out, timeout, spin = self._out, self._timeout, self._spin
        room = window = DEPTH // len(batch)
        start = perf_counter_ns()
        while calls or room < window:
            while calls and room:
                post(batch)
                calls -= 1
                room -= 1
            room += poll(out) or wait(out, timeout, spin=spin)
            out.check()
        if last:
            last()
            self._reap(self._send_cq)
        return perf_counter_ns() - start

    def echo(self, size: int, count: int) -> None:
        message, inline = self.mr[:size], self.fits_inline(size)
        send, wait, out, timeout, spin = self.qp.send, self._recv_cq.wait, self._out, self._timeout, self._spin
        for _ in repeat(None, count):
            arrived = wait(out, timeout, spin=spin)
            out.check()
            send(message, inline=inline)
            self._repost(arrived)
            self._reap(self._send_cq)

    def receive(self, count: int) -> None:
        while count > 0:
            arrived = self._reap(self._recv_cq)
            self._repost(arrived)
            count -= arrived
