"""The client's side: one measurement at a time, in short rounds, with its data checked afterwards."""

import contextlib
import os
import sys
import zlib
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from time import perf_counter

import pyverbs
from pyverbs.cli.bench import connect
from pyverbs.cli.bench.control import MAX_ROUND, PATTERN_SIZE, Control, Kind, Role
from pyverbs.cli.bench.datapath import DEPTH, DataPath, pattern_of
from pyverbs.cli.common.output import CommandError, size_text
from pyverbs.cli.common.percentiles import percentile

ATOMICS = ("fetch_add", "compare_swap")
OPERATIONS = ("send", "write", "read", *ATOMICS)
ATOMIC_SIZE = 8
MAX_SAMPLES = 1_000_000
DEFAULT_BATCH = 32
DEFAULT_SPIN_US = 1000
_ROUND_SECONDS = 0.05  # well within any timeout, and long enough to hide the filling of the pipeline
_BYTES_A_CALL = 1 << 20


@dataclass(frozen=True)
class Budget:
    """How long a measurement lasts: `count` operations if that is given, or else `seconds`."""

    seconds: float
    count: int | None = None


@dataclass(frozen=True)
class Latency:
    """Whole round trips, in microseconds. A percentile is None if there are too few samples to tell it."""

    samples: int
    p50_us: float
    p99_us: float | None
    p999_us: float | None

    @classmethod
    def of(cls, nanoseconds: list[int]) -> "Latency":
        ordered, samples = sorted(nanoseconds), len(nanoseconds)
        p50, p99, p999 = (percentile(ordered, per_mille) / 1000 for per_mille in (500, 990, 999))
        return cls(samples, p50, p99 if samples >= 100 else None, p999 if samples >= 1000 else None)


@dataclass(frozen=True)
class Throughput:
    messages: int
    batch: int
    bytes_per_second: float
    messages_per_second: float


def rounds(budget: Budget, per_step: int, most: int, most_a_round: int = MAX_ROUND) -> Iterator[tuple[int, bool]]:
    """Gives the steps of each round, and whether it counts. The first does not: it warms up and shows the pace."""
    start = perf_counter()
    yield 1, False
    took, steps = perf_counter() - start, 1
    left = -(-(budget.count or most) // per_step)
    end = perf_counter() + (float("inf") if budget.count else budget.seconds)
    while left:
        fitting = int(steps * min(_ROUND_SECONDS, end - perf_counter()) / took)
        steps = max(min(fitting, 8 * steps, left, most_a_round // per_step), 1)
        start = perf_counter()
        yield steps, True
        took, left = perf_counter() - start, left - steps
        if start + took >= end:
            return


class Client:
    """Can move messages of up to `max_size` bytes, which is from `least` to `most` as locked memory allows."""

    def __init__(self, control: Control, least: int, most: int, spin_us: int = DEFAULT_SPIN_US) -> None:
        self._control = control
        self._datapath = datapath = DataPath(control, least, most, spin_us / 1e6)
        hello = least, len(datapath.mr), spin_us
        self._most_sends = MAX_ROUND  # a round
        through_cm = connect.needs_cm(control)
        if through_cm or control.over_tcp:
            # A send that finds no receive ends an iWARP connection, and elsewhere waits the CM's 655 ms.
            atomics, name, port, self._most_sends, buffer = control.request(
                Kind.CM_HELLO, *hello, answer=Kind.CM_WELCOME
            )
            control.check_range(self._most_sends, DEPTH, MAX_ROUND, "its number of receives")
        else:
            ours = connect.own_endpoint(control, datapath.qp)
            atomics, name, endpoint, buffer = control.request(Kind.HELLO, *hello, ours, answer=Kind.WELCOME)
        try:
            self._remote = pyverbs.RemoteBuffer.from_bytes(buffer)
        except ValueError as error:
            raise control.peer_error(f"sent a malformed WELCOME: {error}") from None
        self.max_size = self._remote.length
        control.check_range(self.max_size, least, len(datapath.mr), "its buffer's size")
        if control.over_tcp:
            connect.over_tcp(control, datapath)
        elif through_cm:
            connect.to_listener(control, datapath, port)
        else:
            connect.to_endpoint(control, datapath, endpoint)
        self.abilities = datapath.abilities
        self.peer_device: str = name.rstrip(b"\0").decode(errors="replace")
        self.has_atomics: bool = atomics and control.has_atomics
        self._posted = 0
        self._counter = 0  # what the server's first 8 bytes hold as a measurement begins

    def finish(self) -> None:
        self._control.send_fields(Kind.DONE)

    @contextlib.contextmanager
    def _checked(self, operation: str, size: int) -> Iterator[None]:
        """The two buffers begin with different data, and must end as the operations should leave them."""
        ours = os.urandom(PATTERN_SIZE)
        theirs = bytes(byte ^ 0xFF for byte in ours)
        self._datapath.fill(ours, size)
        self._control.request(Kind.FILL, size, theirs)
        self._posted, self._counter = 0, int.from_bytes(theirs[:ATOMIC_SIZE], sys.byteorder)
        with self._control.peer_failure_first():
            yield
        if operation == "fetch_add":
            sums = (self._counter + added for added in (self._posted - 1, self._posted))
            expected = [zlib.crc32((value % 2**64).to_bytes(ATOMIC_SIZE, sys.byteorder)) for value in sums]
        else:
            expected = [zlib.crc32(pattern_of(ours if operation in ("send", "write") else theirs, size))] * 2
        if [self._datapath.checksum(size), *self._control.request(Kind.CHECK, size, answer=Kind.CHECKSUM)] != expected:
            raise CommandError(f"corrupt data after {operation} of {size_text(size)}; `pyverbs ping` checks each byte")

    def _begin_round(self, role: Role, size: int, count: int) -> None:
        self._control.request(Kind.ROUND, role, size, count)
        self._posted += count

    def _post_function(
        self, into: "pyverbs.QP | pyverbs.SendBatch", operation: str, size: int, signaled: bool = True
    ) -> Callable[[], object]:
        local, remote, inline = self._datapath.mr[:size], self._remote[:size], self._datapath.fits_inline(size)
        inline &= operation == "send" or self._datapath.qp.transport != "SRD"  # whose writes have no room for it
        counter = self._counter  # swapped for itself, so that every comparison succeeds
        return {
            "send": lambda: into.send(local, signaled=signaled, inline=inline),
            "write": lambda: into.write(local, remote, signaled=signaled, inline=inline),
            "read": lambda: into.read(local, remote, signaled=signaled),
            "fetch_add": lambda: into.fetch_add(local, remote, signaled=signaled),
            "compare_swap": lambda: into.compare_swap(local, remote, counter, counter, signaled=signaled),
        }[operation]

    def _read_behind(self, operation: str) -> Callable[[], object] | None:
        """On iWARP a send or a write completes once it is sent. A read behind it completes when it has arrived."""
        if self._control.is_iwarp and operation in ("send", "write"):
            return self._post_function(self._datapath.qp, "read", 1)
        return None

    def _round_trip(self, operation: str, size: int) -> Callable[[], object]:
        read = self._read_behind(operation) if operation == "write" else None
        post = self._post_function(self._datapath.qp, operation, size, signaled=read is None)
        if read is None:
            return post

        def write_then_read() -> None:
            post()
            read()

        return write_then_read

    def latency(self, operation: str, size: int, budget: Budget) -> Latency:
        """With one operation in flight: until its completion or, for a send, its echo."""
        times: list[int] = []
        echoed = operation == "send"
        with self._checked(operation, size):
            post = self._round_trip(operation, size)
            for count, counts in rounds(budget, 1, MAX_SAMPLES):
                self._begin_round(Role.ECHO if echoed else Role.IDLE, size, count)
                measured = self._datapath.time_each(post, count, echoed=echoed)
                times += measured if counts else []
        return Latency.of(times)

    def throughput(self, operation: str, size: int, budget: Budget, batch: int = DEFAULT_BATCH) -> Throughput:
        """With the send queue kept full, `batch` requests a call; fewer if they are large, to keep rounds short."""
        batch = max(min(batch, _BYTES_A_CALL // size), 1)
        requests, messages, nanoseconds = pyverbs.SendBatch(batch), 0, 0
        with self._checked(operation, size):
            for number in range(1, batch + 1):
                self._post_function(requests, operation, size, signaled=number == batch)()
            most, last = self._most_sends if operation == "send" else MAX_ROUND, self._read_behind(operation)
            for calls, counts in rounds(budget, batch, sys.maxsize, most):
                self._begin_round(Role.RECEIVE if operation == "send" else Role.IDLE, size, calls * batch)
                took = self._datapath.time_stream(requests, calls, last)
                if counts:
                    messages, nanoseconds = messages + calls * batch, nanoseconds + took
        rate = messages * 1e9 / nanoseconds
        return Throughput(messages, batch, rate * size, rate)
