"""`pyverbs ping` on a device: its three modes, and faults put into the real data path."""

import json
import re
import signal
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

import pyverbs
from pyverbs import libibverbs_enums as e
from pyverbs.cli.output import CommandError
from pyverbs.cli.ping import client, server, tcp
from pyverbs.cli.ping.control import Control
from pyverbs.cli.ping.link import Link
from tests.cli.checks import assert_fails

PATIENT = ("--timeout", 60)


@pytest.fixture
def operations(ctx):
    atomics = ctx.query_device().atomic_caps != e.IBV_ATOMIC_NONE
    return ["send", "write", "read", *(["fetch_add", "compare_swap"] if atomics else [])]


@pytest.fixture
def listening(spawn, device):
    """A server process, and its port."""
    process = spawn("ping", "--listen", "127.0.0.1", "--port", 0, "--device", device, "--json", *PATIENT)
    announcement = process.stderr.readline()
    found = re.search(rf"{device} .* on 127\.0\.0\.1:(\d+)$", announcement)
    assert found, announcement
    return process, int(found[1])


@pytest.fixture
def server_thread(device):
    """server_thread(timeout) serves in this process; gives the port and the server's future."""
    with tcp.listen("127.0.0.1", 0) as listener, ThreadPoolExecutor(1) as pool:
        listener.settimeout(60)

        def serve(timeout):
            with pyverbs.open_device(device) as ctx, Control(listener.accept()[0], "the client", timeout) as control:
                return server.serve(ctx, control, None)

        yield lambda timeout=60: (listener.getsockname()[1], pool.submit(serve, timeout))


def tamper(monkeypatch, side, method, replacement):
    """Routes one method of one side's QP through replacement(real method, number of the call, *arguments)."""

    class Tampered:
        def __init__(self, qp):
            self.qp, self.calls = qp, 0

        def __getattr__(self, name):
            if name != method:
                return getattr(self.qp, name)

            def call(*arguments):
                self.calls += 1
                replacement(getattr(self.qp, name), self.calls, *arguments)

            return call

    def make_link(*arguments):
        link = Link(*arguments)
        link.qp = Tampered(link.qp)
        return link

    monkeypatch.setattr(side, "Link", make_link)


def test_both_sides_by_itself(spawn, device, operations):
    process = spawn("ping", "--device", device, "--count", 5, *PATIENT)
    out, err = process.communicate(timeout=120)
    assert (process.returncode, err) == (0, "")
    assert out.startswith(f"{device} port ") and out.endswith("All data arrived intact.\n")
    assert re.findall(r"^(\w+)(?: \+ echo)?(?: +\d+\.\d){5} ", out, re.MULTILINE) == operations


def test_server_and_client(cli, listening, device, operations):
    process, port = listening
    result = cli("ping", "127.0.0.1", "--port", port, "-d", device, "--count", 20, "--size", 5001, "--json", *PATIENT)
    assert (result.returncode, result.stderr) == (0, "")
    report = json.loads(result.stdout)
    assert [report[key] for key in ("device", "peer_device", "count", "size")] == [device, device, 20, 5001]
    assert list(report["latency_us"]) == operations
    for times in report["latency_us"].values():
        assert 0 < times["min"] <= times["p50"] <= times["p90"] <= times["p99"] <= times["max"]
    assert report["bytes_per_second"]["write"] > 0 and report["bytes_per_second"]["read"] > 0

    served = json.loads(process.communicate(timeout=60)[0])
    assert (process.returncode, served["device"], served["count"], served["size"]) == (0, device, 20, 5001)


def test_one_message_of_one_byte(cli, server_thread, device):
    port, served = server_thread()
    assert cli("ping", "127.0.0.1", "-p", port, "-d", device, "-c", 1, "-s", 1, *PATIENT).returncode == 0
    assert served.result(60).size == 1


def test_atomics_are_left_out_if_the_server_has_none(cli, server_thread, device, monkeypatch):
    def without_atomics(*arguments):
        link = Link(*arguments)
        link.has_atomics = False
        return link

    monkeypatch.setattr(server, "Link", without_atomics)
    result = cli("ping", "127.0.0.1", "-p", server_thread()[0], "-d", device, "-c", 2, *PATIENT)
    assert result.returncode == 0
    assert "Atomics were left out" in result.stdout and "fetch_add" not in result.stdout


def test_ctrl_c_is_quiet(listening):
    process, _ = listening
    process.send_signal(signal.SIGINT)
    assert (process.communicate(timeout=60), process.returncode) == (("", ""), 130)


def flip_a_bit_in_the_third(post, call, local, *rest):
    if call == 3:
        memoryview(local).cast("B")[40] ^= 4
    post(local, *rest)


def shorten(which):
    return lambda post, call, local, *rest: post(local[:32] if call in which else local, *rest)


@pytest.mark.parametrize(
    ("side", "method", "fault", "pattern"),
    [
        (server, "send", flip_a_bit_in_the_third, "the echo of send 3: byte 40 "),
        (client, "write", shorten({3}), "write 3, as read back"),
        (client, "read", shorten({2}), "write 2, as read back"),
        (client, "write", shorten(range(5, 9)), "the streamed writes"),
        (client, "fetch_add", lambda post, _, old, at, add: post(old, at, 7), "compare_swap 1: the counter is 7"),
        (client, "compare_swap", lambda post, _, old, at, a, b: post(old, at, a, 9), "fetch_add 2: the counter is 9"),
        # Only the server can see this one.
        (client, "compare_swap", lambda post, n, old, at, a, b: post(old, at, a, b + (n == 4)), "server's buffer"),
    ],
)
def test_corrupt_data_fails_both_sides(
    cli, server_thread, device, operations, monkeypatch, side, method, fault, pattern
):
    if method not in operations:
        pytest.skip(f"{device} has no atomics")
    tamper(monkeypatch, side, method, fault)
    port, served = server_thread()
    result = cli("ping", "127.0.0.1", "-p", port, "-d", device, "-c", 4, "-s", 64, *PATIENT)
    assert_fails(result, f"corrupt data in .*{pattern}")
    with pytest.raises(CommandError, match="corrupt data"):
        served.result(60)


def test_server_killed_midway(cli, listening, device, monkeypatch):
    process, port = listening

    def kill_at_the_third(post, call, *arguments):
        if call == 3:
            process.kill()
            process.wait()
        post(*arguments)

    tamper(monkeypatch, client, "send", kill_at_the_third)
    assert_fails(cli("ping", "127.0.0.1", "-p", port, "-d", device, *PATIENT), "server .* closed the connection")


def test_nothing_arrives_over_rdma(cli, server_thread, device, monkeypatch):
    tamper(monkeypatch, client, "send", lambda *_: None)
    port, served = server_thread(2)
    assert_fails(cli("ping", "127.0.0.1", "-p", port, "-d", device, *PATIENT), "nothing came over RDMA for 2 s")
    with pytest.raises(CommandError, match="--gid-index"):
        served.result(60)


def test_a_run_may_last_longer_than_the_timeout(cli, server_thread, device, monkeypatch):
    def dawdle(post, call, *arguments):
        time.sleep(0.35 if call <= 8 else 0)
        post(*arguments)

    tamper(monkeypatch, client, "write", dawdle)
    port, served = server_thread(2)
    assert cli("ping", "127.0.0.1", "-p", port, "-d", device, "-c", 8, "-s", 64, *PATIENT).returncode == 0
    assert served.result(60).count == 8


def test_percentiles_are_by_nearest_rank():
    assert client.percentiles(list(range(200_000, 0, -1000))) == {
        "min": 1,
        "p50": 100,
        "p90": 180,
        "p99": 198,
        "max": 200,
    }
    assert set(client.percentiles([1500]).values()) == {1.5}
