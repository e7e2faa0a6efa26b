"""`pyverbs bench --pages`: jobs of scattered pages through pyverbs.transfer, on both sides."""

import mmap
import random
import zlib
from array import array
from collections.abc import Iterable, Sequence
from hashlib import shake_128
from time import perf_counter_ns

import pyverbs
from pyverbs import transfer
from pyverbs.cli.bench.client import MAX_SAMPLES, Budget, Latency, Throughput, rounds
from pyverbs.cli.bench.control import MAX_PAGES, MAX_SIZE, PATTERN_SIZE, Control, Kind
from pyverbs.cli.bench.datapath import pattern_of
from pyverbs.cli.bench.report import Result
from pyverbs.cli.common.abilities import Abilities
from pyverbs.cli.common.output import CommandError, size_text
from pyverbs.cmid import format_address

OPERATIONS = ("write", "read")
DEFAULT_SIZES = [4 << 10, 16 << 10, 64 << 10]
SPREAD = 2  # a pool has this many times the pages of a job


def start_engine(control: Control, every_device: bool) -> transfer.Engine:
    host, _ = control.conn.local_address or ("", 0)
    devices = None if every_device and control.device != "shm0" else [f"{control.device}:{control.ib_port}"]
    return control.resources.enter_context(transfer.Engine(host, peer_timeout=control.timeout, devices=devices))


def _pool(count: int, size: int, contents: Iterable[tuple[int, int]] = ()) -> memoryview:
    """`contents` has pairs of a page and the number from which its bytes are made. The other pages are zeros."""
    memory = mmap.mmap(-1, SPREAD * count * size)
    for page, number in contents:
        memory[page * size : (page + 1) * size] = pattern_of(shake_128(b"%d" % number).digest(PATTERN_SIZE), size)
    return memoryview(memory).cast("B", (SPREAD * count, size))


def _full_pool(count: int, size: int) -> memoryview:
    return _pool(count, size, enumerate(range(SPREAD * count)))


def serve(control: Control, every_device: bool, first: Sequence[int]) -> None:
    engine, kind, fields = start_engine(control, every_device), Kind.PAGES, first
    region = engine.register([])
    while kind is not Kind.DONE:
        if kind is Kind.PAGES:
            count, size, read = fields
            control.check_range(count, 1, MAX_PAGES, "a number of pages")
            control.check_range(size, 1, MAX_SIZE // SPREAD // count, "a page's size")
            region.close()
            pool = (_full_pool if read else _pool)(count, size)
            region = engine.register(pool, remote_write=not read, remote_read=bool(read))
            port_and_secret = engine.address.rpartition(":")[2]
            names = ",".join(engine.stats()["devices"])[:200]
            control.send(Kind.OFFER, f"{port_and_secret} {names}\0".encode() + region.remote().to_bytes())
        elif kind is Kind.CHECK:
            control.send_fields(Kind.CHECKSUM, zlib.crc32(pool))
        else:
            control.send_fields(Kind.READY)
        kind, fields = control.receive_fields(Kind.DONE, Kind.READY, Kind.CHECK, Kind.PAGES)


class Client:
    def __init__(self, control: Control, every_device: bool, count: int) -> None:
        self._control, self._count, self._engine = control, count, start_engine(control, every_device)
        self.device, self.peer_device = ",".join(self._engine.stats()["devices"]), ""
        with pyverbs.CQ(control.conn.pd.context, 1) as cq:
            self.abilities = Abilities.of(control.conn.pd.create_qp(cq, max_send_wr=1, max_recv_wr=1), control.ib_port)

    def _meet(self, size: int, read: bool) -> tuple[transfer.Peer, transfer.RemoteRegion]:
        control = self._control
        control.send_fields(Kind.PAGES, self._count, size, read)
        text, _, offer = control.receive(Kind.OFFER)[1].partition(b"\0")
        port_and_secret, _, self.peer_device = text.decode(errors="replace").partition(" ")
        host = format_address(control.conn.peer_address).rpartition(":")[0]  # never one that the server names
        try:
            return self._engine.connect(f"{host}:{port_and_secret}", control.timeout), transfer.RemoteRegion.from_bytes(
                offer
            )
        except ValueError as error:
            raise control.peer_error(f"sent a malformed OFFER: {error}") from None

    def measure(self, operation: str, size: int, budget: Budget) -> Result:
        """One job at a time, with the building of its requests."""
        control, count, chance = self._control, self._count, random.Random(0)
        pages, slots = (array("q", chance.sample(range(SPREAD * count), count)) for _ in range(2))
        read, times = operation == "read", list[int]()
        ours = _pool(count, size, zip(pages, slots, strict=True))
        theirs = zlib.crc32(_full_pool(count, size) if read else _pool(count, size, zip(slots, slots, strict=True)))
        expected, pool = [zlib.crc32(ours), theirs], _pool(count, size) if read else ours
        peer, remote = self._meet(size, read)
        with peer, self._engine.register(pool) as local:
            start_job = peer.read if read else peer.write
            for jobs, counts in rounds(budget, 1, MAX_SAMPLES):
                control.request(Kind.READY)
                for _ in range(jobs):
                    start = perf_counter_ns()
                    start_job(local, remote, pages=pages, remote_pages=slots).wait()
                    times += [perf_counter_ns() - start] * counts
        if [zlib.crc32(pool), *control.request(Kind.CHECK, 0, answer=Kind.CHECKSUM)] != expected:
            raise CommandError(f"corrupt data after {operation} of {count} pages of {size_text(size)}")
        rate = len(times) * count * 1e9 / sum(times)
        return Result(operation, size, Latency.of(times), Throughput(len(times) * count, count, rate * size, rate))
