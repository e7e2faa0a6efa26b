"""Who is measured, and the process in which each runs on the null device."""

import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from tests.support import null_device

HERE = Path(__file__).parent
WORKLOADS = {"fresh": "built each time", "reused": "reused", "batch": "64 a call", "empty": "empty poll"}
TITLES = WORKLOADS | {"wait": "wait=True"}  # which peers do as "fresh"


@dataclass(frozen=True)
class Contender:
    key: str
    title: str
    module: str | None  # in workloads/; None for C
    workloads: tuple[str, ...] = tuple(WORKLOADS)
    python: str = sys.executable
    needs: tuple[str, str] | None = None  # a peer's module, and how to install it

    def is_missing(self) -> bool:
        if self.needs is None:
            return False
        probe = f"import importlib.util as u; raise SystemExit(not u.find_spec({self.needs[0]!r}))"
        return not Path(self.python).exists() or subprocess.call([self.python, "-I", "-c", probe]) != 0

    def command(self, library: Path) -> list[str]:
        if self.module:
            return [self.python, "-B", "-E", "-s", "-m", "workloads", self.module]
        program, source = str(library.with_name("baseline")), HERE / "workloads/baseline.c"
        subprocess.run([*null_device.COMPILER, "-O2", source, library, "-o", program], check=True)
        return [program]


NO_REQUEST_OBJECTS = ("wait", "fresh", "batch", "empty")
C = Contender("c", "C", None)
DIRECT = Contender("direct", "pyverbs-ng, direct", "direct", NO_REQUEST_OBJECTS)
HOLDING = Contender("holding", "pyverbs-ng, direct, hold_gil", "direct_holding", NO_REQUEST_OBJECTS)
COMPATIBLE = Contender("compatible", "pyverbs-ng, upstream style", "upstream_style")
UPSTREAM = Contender(
    "upstream",
    "rdma-core's pyverbs",
    "upstream_style",
    python="/usr/bin/python3",
    needs=("pyverbs", "apt-get install python3-pyverbs"),
)
IBVERBS = Contender("ibverbs", "PyPI's ibverbs", "pypi_ibverbs", needs=("ibverbs", "pip install ibverbs"))
CONTENDERS = (C, DIRECT, HOLDING, COMPATIBLE, UPSTREAM, IBVERBS)


class Worker:
    def __init__(self, process: "subprocess.Popen[str]") -> None:
        self._process = process

    def time(self, workload: str, count: int) -> int:
        """The nanoseconds that `count` operations took, by the worker's own clock."""
        assert self._process.stdin
        assert self._process.stdout
        print(workload, count, file=self._process.stdin, flush=True)
        answer = self._process.stdout.readline()
        if not answer:
            raise RuntimeError(f"the worker ended with status {self._process.wait()}")
        return int(answer)


@contextmanager
def start(contender: Contender, library: Path) -> Iterator[Worker]:
    with subprocess.Popen(
        contender.command(library),
        cwd=HERE,  # not the checkout's root, where every interpreter would find our pyverbs
        env=null_device.environment(library),
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        text=True,
    ) as process:
        try:
            yield Worker(process)
        finally:
            process.kill()
