"""`pyverbs bench` on a device. Its figures are checked against a clock of the test's own, never against a speed."""

import contextlib
import csv
import itertools
import json
import os
import re
import resource

import pytest

import pyverbs
from pyverbs import libibverbs_enums as e
from pyverbs.cli.bench import datapath, server
from pyverbs.cli.bench.client import ATOMICS, OPERATIONS
from pyverbs.cli.bench.control import Control
from pyverbs.cli.common.output import CommandError
from tests.cli.checks import assert_fails
from tests.connection.peers import in_thread


@pytest.fixture
def bench(cli, host, device):
    """bench(options) runs a client against a server in a thread, whose future is `bench.served`."""

    def run(options):
        with pyverbs.listen(host, 0) as listener:

            def serve():
                with Control(listener.accept(60), "client", 60) as control:
                    server.serve(control)

            run.served = in_thread(serve)
            place = host, "-p", listener.address[1], "-d", device
            result = cli("bench", *place, "--timeout", 60, "--spin", 0, *options.split())
            run.served.exception(60)
            return result

    return run


@pytest.fixture
def operations(ctx):
    atomics = ctx.query_device().atomic_caps != e.IBV_ATOMIC_NONE
    return [operation for operation in OPERATIONS if atomics or operation not in ATOMICS]


def results(result):
    assert result.returncode == 0, result.stderr
    return json.loads(result.stdout)["results"]


def test_every_operation(bench, operations):
    found = results(bench("--json -s 7,4K -c 5 --batch 2"))
    assert bench.served.result() is None
    cases = [(name, size) for name in operations for size in ([8] if name in ATOMICS else [7, 4096])]
    assert [(row["operation"], row["size"]) for row in found] == cases
    for row in found:
        assert [row[key] for key in ("samples", "messages", "batch", "p99_us")] == [5, 6, 2, None]
        assert row["p50_us"] > 0 and row["messages_per_second"] > 0


def test_both_sides_by_itself_with_every_option(cli, host, device):
    options = (
        "--traffic-class 104 --ack-timeout 20 --retry-cnt 7 --ece --timeout 60 --spin 0 --json -o send,write -s 8 -c 2"
    )
    assert [row["samples"] for row in results(cli("bench", "-d", device, *options.split()))] == [2, 2]


def test_the_figures_follow_from_the_clock(bench, monkeypatch):
    monkeypatch.setattr(datapath, "perf_counter_ns", itertools.count(step=4000).__next__)
    result = bench("--csv -o write -s 100 -c 1 --batch 8")
    assert [*csv.DictReader(result.stdout.splitlines())] == [
        {"operation": "write", "size": "100", "samples": "1", "p50_us": "4.0", "p99_us": "", "p999_us": ""}
        | {"messages": "8", "batch": "8", "bytes_per_second": "200000000.0", "messages_per_second": "2000000.0"}
    ]


@pytest.mark.parametrize("operation", ["write", "read"])
def test_data_that_does_not_arrive_fails_both_sides(bench, monkeypatch, operation):
    monkeypatch.setattr(datapath.DataPath, "time_stream", lambda *_: 1)
    assert_fails(bench(f"-o {operation} -s 64 -c 1"), f"corrupt data after {operation} of 64 B")
    with pytest.raises(CommandError, match=r"the client .* failed: corrupt data"):
        bench.served.result()


@pytest.mark.isolated
def test_little_locked_memory(bench, ctx):
    pd = pyverbs.PD(ctx)
    resource.setrlimit(resource.RLIMIT_MEMLOCK, (2 << 20, 2 << 20))  # for both sides, and on mlx5 their queues
    if os.getuid() == 0:  # root may lock any amount
        os.setuid(65534)
    with contextlib.suppress(pyverbs.PyverbsRDMAError), pd.register(bytearray(4 << 20)):
        pytest.skip(f"{ctx.name} locks no memory")
    result = bench("--json -o read -c 1 --batch 1")
    largest = results(result)[-1]["size"]
    limit = int(re.search(r"sizes over (\d+) KiB are left out.*ulimit -l", result.stderr)[1]) << 10
    assert limit // 4 < largest <= limit
    assert_fails(bench("-s 2M"), "register .* 2 MiB: RLIMIT_MEMLOCK is 2 MiB.*ulimit -l")


class TestOnTheSoftwareDevice:
    """What does not depend on the device, or would be slow in an emulator."""

    @pytest.fixture
    def bench(self, cli, monkeypatch):
        monkeypatch.setenv("PYVERBS_BACKEND", "shm")
        return lambda options: cli("bench", "--timeout", 60, *options.split())

    def test_alone_with_the_default_sizes(self, bench):
        result = bench("--duration 0.001 -o send,fetch_add")
        assert (result.returncode, result.stderr) == (0, "")
        assert result.stdout.startswith("shm0 port 1 to shm0 at 127.0.0.1:")
        rows = re.findall(r"^(\w+) +(\d+ \w+)(?: +[\d.e-]+){5}$", result.stdout, re.MULTILINE)
        assert (len(rows), rows[0], rows[-2:]) == (12, ("send", "8 B"), [("send", "8 MiB"), ("fetch_add", "8 B")])

    def test_more_sends_than_the_queues_hold(self, bench):
        (row,) = results(bench("--json -o send -s 8 -c 2000 --batch 100 --spin 0"))
        assert (row["samples"], row["messages"]) == (2000, 2000)
        assert row["p50_us"] <= row["p99_us"] <= row["p999_us"]

    def test_a_listening_server(self, bench, spawn):
        process = spawn("bench", "--listen", "127.0.0.1", "-p", 0, "--json", "--timeout", 60)
        port = process.stderr.readline().rpartition(":")[2]
        assert results(bench(f"127.0.0.1 -p {port} --json -o read -s 2M -c 2"))[0]["batch"] == 1
        assert (json.loads(process.communicate(timeout=60)[0])["device"], process.returncode) == ("shm0", 0)

    def test_with_no_atomics(self, bench, monkeypatch):
        monkeypatch.setattr(Control, "has_atomics", property(lambda _: False, lambda *_: None), raising=False)
        result = bench("--json -s 8 -c 1")
        assert [row["operation"] for row in results(result)] == ["send", "write", "read"]
        assert "atomics are left out" in result.stderr
        assert_fails(bench("-o write,fetch_add"), "has no atomics")

    def test_a_plot(self, bench, tmp_path):
        result = bench(f"--json -s 8,64 -c 1 --plot {tmp_path}/out.PNG")
        assert len(results(result)) == 8
        assert (tmp_path / "out.PNG").read_bytes().startswith(b"\x89PNG")

    def test_the_results_outlive_a_plot_that_fails(self, bench, tmp_path):
        (tmp_path / "out.svg").symlink_to("/dev/full")
        result = bench(f"--json -o write -s 8 -c 1 --plot {tmp_path}/out.svg")
        assert (result.returncode, len(json.loads(result.stdout)["results"])) == (1, 1)
        assert result.stderr.endswith("out.svg': No space left on device\n")
