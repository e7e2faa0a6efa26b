"""perftest's programs, as a server and a client on this host."""

import re
import shutil
import socket
import subprocess
import time
from dataclasses import dataclass

from benchmarks.device.programs import on_device
from pyverbs.cli.bench.client import Latency
from tests.shm.programs import listening

_ATOMICS = {"fetch_add": "FETCH_AND_ADD", "compare_swap": "CMP_AND_SWAP"}
_LEAST_ITERATIONS = 5
_TIMEOUT = 30


class PeerError(Exception):
    """A peer that is not installed or cannot run this case."""


def program(operation: str, kind: str) -> str:
    return f"ib_{'atomic' if operation in _ATOMICS else operation}_{kind}"


def _free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return int(probe.getsockname()[1])


@dataclass(frozen=True)
class Perftest:
    device: str
    ib_port: int
    gid_index: int | None
    max_inline: int

    def _run(self, kind: str, operation: str, size: int, *options: object) -> list[float]:
        """Returns the row of figures."""
        if not shutil.which(name := program(operation, kind)):
            raise PeerError("perftest is missing: apt-get install perftest")
        options += ("-A", _ATOMICS[operation]) if operation in _ATOMICS else ("-s", size)
        options += ("-I", self.max_inline) if operation in ("send", "write") else ()
        options += () if self.gid_index is None else ("-x", self.gid_index)
        command = on_device(
            self.device, name, "-F", "-d", self.device, "-i", self.ib_port, "-p", _free_port(), *options
        )
        with subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as server:
            try:
                deadline = time.monotonic() + _TIMEOUT
                while server.poll() is None and not listening(server.pid) and time.monotonic() < deadline:
                    time.sleep(0.01)
                client = subprocess.run([*command, "127.0.0.1"], capture_output=True, text=True, timeout=_TIMEOUT)
            except subprocess.TimeoutExpired:
                raise PeerError(f"{name} of {size} bytes did not end within {_TIMEOUT} s") from None
            finally:
                server.kill()
        if client.returncode:
            raise PeerError(f"{name} of {size} bytes failed: {client.stderr.strip()[:100]!r}")
        row = re.search(rf"^ {size}\s+\d+\s.*", client.stdout, re.MULTILINE)
        assert row, client.stdout
        return [float(word) for word in row[0].split()]

    def latency(self, operation: str, size: int, count: int) -> Latency:
        """Whole round trips, like ours: for sends, perftest prints half of a ping-pong."""
        count = max(count, _LEAST_ITERATIONS)
        _, _, _, _, typical, _, _, p99, p999 = self._run("lat", operation, size, "-n", count)
        trips = 2 if operation == "send" else 1
        return Latency(count, typical * trips, p99 * trips, p999 * trips)

    def messages_per_second(self, operation: str, size: int, count: int, batch: int) -> float:
        count = max(count // batch, _LEAST_ITERATIONS) * batch
        options = "-n", count, "--post_list", batch, "--cq-mod", batch, "--noPeak"
        _, _, _, mebibytes, millions = self._run("bw", operation, size, *options)
        # They have two decimals and six, so this takes the one with more digits.
        return millions * 1e6 if millions * 1e4 > mebibytes else mebibytes * 2**20 / size
