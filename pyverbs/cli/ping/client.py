"""The client's side: it runs each operation, times it, and checks the data outside the timed part."""

import math
import os
import sys
from collections.abc import Callable
from dataclasses import dataclass
from time import perf_counter_ns

import pyverbs
from pyverbs.cli.ping.control import SEED_SIZE, Control, Hello, Kind
from pyverbs.cli.ping.link import COUNTER_SIZE, DEPTH, Link, Messages, verify_counter

_PERCENTILES = {"min": 0, "p50": 50, "p90": 90, "p99": 99, "max": 100}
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


def percentiles(nanoseconds: list[int]) -> dict[str, float]:
    """By nearest rank, in microseconds: each is a time that was measured."""
    ordered = sorted(nanoseconds)
    return {name: ordered[max(math.ceil(len(ordered) * p / 100), 1) - 1] / 1000 for name, p in _PERCENTILES.items()}


class _Client:
    def __init__(self, link: Link, control: Control, count: int, size: int) -> None:
        self.link, self.qp, self.control, self.count, self.size = link, link.qp, control, count, size
        seed = os.urandom(SEED_SIZE)
        self.messages = Messages(seed, size)
        self.inbox, self.old_value = bytearray(size), bytearray(COUNTER_SIZE)
        self.pool_mr = link.pd.register(self.messages.pool)
        self.inbox_mr = link.pd.register(self.inbox)
        self.old_value_mr = link.pd.register(self.old_value)

        control.send(Kind.HELLO, Hello(count, size, link.has_atomics, seed, link.endpoint).to_bytes())
        self.welcome = control.receive_welcome()
        buffer = self.welcome.buffer
        if buffer.length != COUNTER_SIZE + size:
            raise control.blame(f"offered a buffer of {buffer.length} bytes, not {COUNTER_SIZE + size}")
        self.counter, self.target = buffer[:COUNTER_SIZE], buffer[COUNTER_SIZE:]
        link.connect(self.welcome.endpoint)
        self.done = self.next_progress = 0

    def advance(self, operations: int) -> None:
        """The server sees nothing of one-sided operations, and would take a long run of them for our death."""
        self.done += operations
        if (now := perf_counter_ns()) >= self.next_progress:
            self.next_progress = now + _PROGRESS_NS
            self.control.send(Kind.PROGRESS, self.done.to_bytes(4, "big"))

    def timed(self, post: Callable[..., object], *arguments: object, completions: int = 1) -> int:
        start = perf_counter_ns()
        post(*arguments)
        self.link.reap_all(completions)
        return perf_counter_ns() - start

    def sends(self) -> dict[str, list[int]]:
        times = []
        for number in range(self.count):
            self.qp.recv(self.inbox_mr)
            # Numbered backwards, so that the last echo differs from the first message that is read.
            times.append(self.timed(self.qp.send, self.pool_mr[self.messages.span(number - self.count)], completions=2))
            self.messages.verify(self.inbox, number - self.count, f"the echo of send {number + 1}")
        return {"send": times}

    def writes_and_reads(self) -> dict[str, list[int]]:
        writes, reads = [], []
        for number in range(self.count):
            writes.append(self.timed(self.qp.write, self.pool_mr[self.messages.span(number)], self.target))
            reads.append(self.timed(self.qp.read, self.inbox_mr, self.target))
            self.messages.verify(self.inbox, number, f"write {number + 1}, as read back")
            self.advance(2)
        return {"write": writes, "read": reads}

    def atomics(self) -> dict[str, list[int]]:
        adds, swaps = [], []
        for number in range(self.count):
            value = 2 * number
            adds.append(self.timed(self.qp.fetch_add, self.old_value_mr, self.counter, 1))
            verify_counter(int.from_bytes(self.old_value, sys.byteorder), value, f"fetch_add {number + 1}")
            swaps.append(self.timed(self.qp.compare_swap, self.old_value_mr, self.counter, value + 1, value + 2))
            verify_counter(int.from_bytes(self.old_value, sys.byteorder), value + 1, f"compare_swap {number + 1}")
            self.advance(2)
        return {"fetch_add": adds, "compare_swap": swaps}

    def stream(self, post: Callable[..., object], local: object) -> float:
        posted = completed = 0
        start = perf_counter_ns()
        while completed < self.count:
            while posted < min(self.count, completed + DEPTH):
                post(local, self.target)
                posted += 1
            reaped = self.link.reap()
            completed += reaped
            self.advance(reaped)
        return self.count * self.size * 1e9 / (perf_counter_ns() - start)

    def bandwidth(self) -> dict[str, float]:
        rates = {
            "write": self.stream(self.qp.write, self.pool_mr[self.messages.span(self.count)]),
            "read": self.stream(self.qp.read, self.inbox_mr),
        }
        self.messages.verify(self.inbox, self.count, "the streamed writes, as read back")
        return rates


def measure(ctx: pyverbs.Context, control: Control, gid_index: int | None, count: int, size: int, peer: str) -> Report:
    """Runs every operation against a server; raises unless both sides found all the data intact."""
    link = Link(ctx, control, gid_index)
    client = _Client(link, control, count, size)
    times = client.sends() | client.writes_and_reads()
    if link.has_atomics and client.welcome.atomics:
        times |= client.atomics()
    rates = client.bandwidth()
    control.send(Kind.DONE)
    control.receive(Kind.DONE)
    latency = {operation: percentiles(samples) for operation, samples in times.items()}
    return Report(ctx.name, ctx.port_num, peer, client.welcome.device, count, size, latency, rates)
