"""The client's side: it runs each operation, times it, and checks the data outside the timed part."""

import os
from collections.abc import Callable
from dataclasses import dataclass, field
from time import perf_counter_ns
from typing import TypeVar

from pyverbs.cli.common.output import CommandError
from pyverbs.cli.common.percentiles import percentile
from pyverbs.cli.ping.control import SEED_SIZE, Control, Hello, Kind
from pyverbs.cli.ping.data import COUNTER_SIZE, Messages, verify_counter
from pyverbs.cli.ping.direct import DEPTH, open_path

T = TypeVar("T")

_PERCENTILES = {"min": 0, "p50": 50, "p90": 90, "p99": 99, "max": 100}
_LEAST_BURST, _MOST_BURSTS = 100, 10
_PROGRESS_NS = 100_000_000


@dataclass(frozen=True)
class Report:
    device: str
    ib_port: int
    peer: str
    peer_device: str
    count: int
    size: int
    latency_us: dict[str, dict[str, float]]
    bytes_per_second: dict[str, float]
    peak_bytes_per_second: dict[str, float]
    level: str = "connection"
    left_out: dict[str, str] = field(default_factory=dict)


def percentiles(nanoseconds: list[int]) -> dict[str, float]:
    """In microseconds."""
    ordered = sorted(nanoseconds)
    return {name: percentile(ordered, 10 * p) / 1000 for name, p in _PERCENTILES.items()}


class _Client:
    def __init__(self, control: Control, count: int, size: int) -> None:
        self.control, self.count, self.size, pd = control, count, size, control.conn.pd
        seed = os.urandom(SEED_SIZE)
        self.messages, self.inbox = Messages(seed, size), bytearray(size)
        self.pool_mr = pd.register(self.messages.pool)
        self.inbox_mr = pd.register(self.inbox, remote_write="read_needs_remote_write" in pd.context.quirks)

        control.send(Kind.HELLO, Hello(count, size, control.has_atomics, seed).to_bytes())
        self.conn, self.receive, self.lacking = open_path(control, size)
        self.welcome = control.receive_welcome()
        buffer = self.welcome.buffer
        if buffer.length != COUNTER_SIZE + size:
            raise control.peer_error(f"offered a buffer of {buffer.length} bytes, not {COUNTER_SIZE + size}")
        self.counter, self.target = buffer[:COUNTER_SIZE], buffer[COUNTER_SIZE:]
        self.done = self.next_progress = 0

    def advance(self, operations: int) -> None:
        """The server sees nothing of one-sided operations, and would take a long run of them for our death."""
        self.done += operations
        if (now := perf_counter_ns()) >= self.next_progress:
            self.next_progress = now + _PROGRESS_NS
            self.control.send(Kind.PROGRESS, self.done.to_bytes(4, "big"))

    def timed(self, times: list[int], call: Callable[..., T], *arguments: object) -> T:
        start = perf_counter_ns()
        result = call(*arguments, self.control.timeout)
        times.append(perf_counter_ns() - start)
        return result

    def echo(self, message: bytes, timeout: float) -> bytes:
        self.conn.send(message, timeout)
        return self.receive()

    def sends(self) -> dict[str, list[int]]:
        times: list[int] = []
        for number in range(self.count):
            echo = self.timed(times, self.echo, self.messages.pool[self.messages.span(number)])
            self.messages.verify(echo, number, f"the echo of send {number + 1}")
        return {"send": times}

    def writes_and_reads(self) -> dict[str, list[int]]:
        times: dict[str, list[int]] = {"write": [], "read": []}
        for number in range(self.count):
            self.timed(times["write"], self.conn.write, self.pool_mr[self.messages.span(number)], self.target)
            self.timed(times["read"], self.conn.read, self.inbox_mr, self.target)
            self.messages.verify(self.inbox, number, f"write {number + 1}, as read back")
            self.advance(2)
        return times

    def reads(self) -> dict[str, list[int]]:
        """Of what the server has put in its buffer, where nothing can be written there."""
        times: list[int] = []
        for number in range(self.count):
            self.inbox[:] = bytes(self.size)
            self.timed(times, self.conn.read, self.inbox_mr, self.target)
            self.messages.verify(self.inbox, self.count, f"read {number + 1}")
            self.advance(1)
        return {"read": times}

    def atomics(self) -> dict[str, list[int]]:
        times: dict[str, list[int]] = {"fetch_add": [], "compare_swap": []}
        for number in range(self.count):
            value = 2 * number
            found = self.timed(times["fetch_add"], self.conn.fetch_add, self.counter, 1)
            verify_counter(found, value, f"fetch_add {number + 1}")
            found = self.timed(times["compare_swap"], self.conn.compare_swap, self.counter, value + 1, value + 2)
            verify_counter(found, value + 1, f"compare_swap {number + 1}")
            self.advance(2)
        return times

    def burst(self, post: Callable[..., object], local: object, count: int) -> int:
        """The nanoseconds from the first post to the last completion."""
        posted, start = 0, perf_counter_ns()
        for completed in range(count):
            while posted < min(count, completed + DEPTH):
                post(local, self.target)
                posted += 1
            if status := self.conn.completion(self.control.timeout).status:
                raise CommandError(f"a streamed request to {self.control.peer} failed with {status!s}")
            self.advance(1)
        if self.control.is_iwarp:  # where a write completes once it is sent, and a read behind it once it has arrived
            self.conn.read(self.inbox_mr[:1], self.target[:1], self.control.timeout)
        return perf_counter_ns() - start

    def stream(self, post: Callable[..., object], local: object) -> tuple[float, float]:
        """Bytes a second: of all the bursts, and of the fastest, which other programs have delayed least."""
        bursts = min(max(self.count // _LEAST_BURST, 1), _MOST_BURSTS)
        counts = [len(range(first, self.count, bursts)) for first in range(bursts)]
        times = [self.burst(post, local, count) for count in counts]
        peak = max(count / time for count, time in zip(counts, times, strict=True))
        return self.count / sum(times) * self.size * 1e9, peak * self.size * 1e9

    def bandwidth(self) -> dict[str, tuple[float, float]]:
        rates = {}
        if "write" not in self.lacking:
            rates["write"] = self.stream(self.conn.qp.write, self.pool_mr[self.messages.span(self.count)])
        self.inbox[:] = bytes(self.size)
        rates["read"] = self.stream(self.conn.qp.read, self.inbox_mr)
        self.messages.verify(self.inbox, self.count, "the streamed writes, as read back")
        return rates


def measure(control: Control, count: int, size: int) -> Report:
    """Runs every operation against a server; raises unless both sides found all the data intact."""
    client = _Client(control, count, size)
    lacking, rates = client.lacking, {}
    with control.peer_failure_first():
        times = {} if "send" in lacking else client.sends()
        if "read" not in lacking:
            times |= client.reads() if "write" in lacking else client.writes_and_reads()
            if control.has_atomics and client.welcome.atomics:
                times |= client.atomics()
            rates = client.bandwidth()
    control.send(Kind.DONE)
    control.receive(Kind.DONE)
    latency = {operation: percentiles(samples) for operation, samples in times.items()}
    mean, peak = ({operation: pair[which] for operation, pair in rates.items()} for which in (0, 1))
    place = control.device, control.ib_port, control.address, client.welcome.device
    return Report(*place, count, size, latency, mean, peak, "direct" if control.over_tcp else "connection", lacking)
