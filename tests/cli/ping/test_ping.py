"""`pyverbs ping` on a device: its three modes, and faults put into the real data path."""

import json
import re
import signal
import time

import pytest

import pyverbs
from pyverbs import libibverbs_enums as e
from pyverbs.cli.common.output import CommandError
from pyverbs.cli.ping import client, server
from pyverbs.cli.ping.control import Control
from tests.cli.checks import assert_fails
from tests.connection.peers import in_thread

PATIENT = ("--timeout", 60)


@pytest.fixture
def operations(ctx):
    atomics = ctx.query_device().atomic_caps != e.IBV_ATOMIC_NONE
    return ["send", "write", "read", *(["fetch_add", "compare_swap"] if atomics else [])]


@pytest.fixture
def listening(spawn, device, host):
    """A server process, and its port."""
    process = spawn("ping", "--listen", "--port", 0, "--device", device, "--json", *PATIENT)
    announcement = process.stderr.readline()
    found = re.search(r"waiting for a client on (?:\[::]|0\.0\.0\.0):(\d+)$", announcement)
    assert found, announcement
    return process, int(found[1])


@pytest.fixture
def server_thread(host):
    """server_thread(timeout, prepare) serves in this process; gives the port and the server's future."""
    with pyverbs.listen(host, 0) as listener:

        def serve(timeout, prepare):
            with Control(listener.accept(60), "client", timeout) as control:
                prepare(control)
                return server.serve(control)

        yield lambda timeout=60, prepare=id: (listener.address[1], in_thread(serve, timeout, prepare))


class Tampered:
    """Routes one method of `real`, or of one of its attributes, through fault(method, call's number, *arguments)."""

    def __init__(self, real, path, fault):
        self.real, self.path, self.fault, self.calls = real, path, fault, 0
        name, _, rest = path.partition(".")
        setattr(self, name, Tampered(getattr(real, name), rest, fault) if rest else self.call)

    def __getattr__(self, name):
        return getattr(self.real, name)

    def call(self, *arguments):
        self.calls += 1
        return self.fault(getattr(self.real, self.path), self.calls, *arguments)


def tamper(monkeypatch, path, fault):
    """Tampers with the client's connection."""
    connect = pyverbs.connect
    monkeypatch.setattr(pyverbs, "connect", lambda *args, **options: Tampered(connect(*args, **options), path, fault))


def test_both_sides_by_itself(spawn, host, device, operations):
    process = spawn("ping", "--device", device, "--count", 5, *PATIENT)
    out, err = process.communicate(timeout=120)
    assert (process.returncode, err) == (0, "")
    assert out.startswith(f"{device} port ") and out.endswith("All data arrived intact.\n")
    assert re.findall(r"^(\w+)(?: \+ echo)?(?: +\d+\.\d){5} ", out, re.MULTILINE) == operations
    assert "round trips of a connection" in out


def test_server_and_client(cli, host, listening, device, operations):
    process, port = listening
    result = cli("ping", host, "--port", port, "-d", device, "--count", 20, "--size", 5001, "--json", *PATIENT)
    assert (result.returncode, result.stderr) == (0, "")
    report = json.loads(result.stdout)
    assert [report[key] for key in ("device", "peer_device", "count", "size")] == [device, device, 20, 5001]
    assert list(report["latency_us"]) == operations
    for times in report["latency_us"].values():
        assert 0 < times["min"] <= times["p50"] <= times["p90"] <= times["p99"] <= times["max"]
    assert report["bytes_per_second"]["write"] > 0 and report["bytes_per_second"]["read"] > 0
    assert report["level"] == "connection"

    served = json.loads(process.communicate(timeout=60)[0])
    assert (process.returncode, served["device"], served["count"], served["size"]) == (0, device, 20, 5001)


def test_the_peak_is_that_of_the_fastest_burst(cli, host, server_thread, device, monkeypatch):
    counts, burst = [], client._Client.burst

    def slower_each_time(self, post, local, count):
        burst(self, post, local, count)
        counts.append(count)
        return count * 1000 * len(counts)

    monkeypatch.setattr(client, "_LEAST_BURST", 2)
    monkeypatch.setattr(client._Client, "burst", slower_each_time)
    result = cli("ping", host, "-p", server_thread()[0], "-d", device, "-c", 5, "-s", 7, "--json", *PATIENT)
    report = json.loads(result.stdout)
    assert counts == [3, 2, 3, 2]
    assert report["peak_bytes_per_second"] == pytest.approx({"write": 7e6, "read": 7e6 / 3})
    assert report["bytes_per_second"] == pytest.approx({"write": 35e6 / 7, "read": 35e6 / 17})


def test_one_message_of_one_byte(cli, host, server_thread, device):
    port, served = server_thread()
    assert cli("ping", host, "-p", port, "-d", device, "-c", 1, "-s", 1, *PATIENT).returncode == 0
    assert served.result(60).size == 1


def test_atomics_are_left_out_if_the_server_has_none(cli, host, server_thread, device):
    port, _ = server_thread(prepare=lambda control: setattr(control, "has_atomics", False))
    result = cli("ping", host, "-p", port, "-d", device, "-c", 2, *PATIENT)
    assert result.returncode == 0
    assert "Atomics were left out" in result.stdout and "fetch_add" not in result.stdout


def test_ctrl_c_is_quiet(listening):
    process, _ = listening
    process.send_signal(signal.SIGINT)
    assert (process.communicate(timeout=60), process.returncode) == (("", ""), 130)


def flip_a_bit_in_the_fourth(recv, call, *rest):
    message = bytearray(recv(*rest))
    message[40] ^= 4 * (call == 4)
    return bytes(message)


def shorten(which):
    return lambda post, call, local, *rest: post(local[:32] if call in which else local, *rest)


@pytest.mark.parametrize(
    ("method", "fault", "pattern"),
    [
        ("recv", flip_a_bit_in_the_fourth, "the echo of send 3: byte 40 "),
        ("send", shorten({3}), "the echo of send 2: it has 32 bytes"),
        ("write", shorten({3}), "write 3, as read back"),
        ("read", shorten({2}), "write 2, as read back"),
        ("qp.write", shorten(range(1, 5)), "the streamed writes"),
        ("fetch_add", lambda post, _, at, add, t: post(at, 7, t), "compare_swap 1: the counter is 7"),
        ("compare_swap", lambda post, _, at, a, b, t: post(at, a, 9, t), "fetch_add 2: the counter is 9"),
        # Only the server can see this one.
        ("compare_swap", lambda post, n, at, a, b, t: post(at, a, b + (n == 4), t), "server's buffer"),
    ],
)
def test_corrupt_data_fails_both_sides(
    cli, host, server_thread, device, operations, monkeypatch, method, fault, pattern
):
    if method in ("fetch_add", "compare_swap") and method not in operations:
        pytest.skip(f"{device} has no atomics")
    tamper(monkeypatch, method, fault)
    port, served = server_thread()
    result = cli("ping", host, "-p", port, "-d", device, "-c", 4, "-s", 64, *PATIENT)
    assert_fails(result, f"corrupt data in .*{pattern}")
    with pytest.raises(CommandError, match="corrupt data"):
        served.result(60)


def test_server_killed_midway(cli, host, listening, device, monkeypatch):
    process, port = listening

    def kill_at_the_third(post, call, *arguments):
        if call == 3:
            process.kill()
            process.wait()
        post(*arguments)

    tamper(monkeypatch, "send", kill_at_the_third)
    assert_fails(cli("ping", host, "-p", port, "-d", device, *PATIENT), "connection to .* was lost")


def test_a_client_that_falls_silent(cli, host, server_thread, device, monkeypatch):
    tamper(monkeypatch, "send", lambda *_: None)
    port, served = server_thread(0.5)
    assert_fails(cli("ping", host, "-p", port, "-d", device, *PATIENT), "failed: the client .* within 0.5 s")
    with pytest.raises(CommandError, match="did not answer"):
        served.result(60)


def test_a_second_process_that_fails_is_quoted(cli, host, device, monkeypatch):
    monkeypatch.setenv("PYTHONIOENCODING", "no_such_codec")
    assert_fails(cli("ping", "-d", device), "the server process failed: .")


def test_a_run_may_last_longer_than_the_timeout(cli, host, server_thread, device, monkeypatch):
    def dawdle(post, call, *arguments):
        time.sleep(0.35 if call <= 8 else 0)
        post(*arguments)

    tamper(monkeypatch, "write", dawdle)
    port, served = server_thread(2)
    assert cli("ping", host, "-p", port, "-d", device, "-c", 8, "-s", 64, *PATIENT).returncode == 0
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
