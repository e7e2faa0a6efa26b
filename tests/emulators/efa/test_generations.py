"""The commands, the README and transfers on each generation of EFA, with no vendor code and no option for it."""

import json
import re
import subprocess
import sys

import pytest

from tests.emulators import EFA, emulator, rdma_core
from tests.support.interpreters import ROOT

# The release of rdma-core, what the adapter lacks, and the operations that are left.
GENERATIONS = {
    "newest": ("65", "", ["send", "write", "read"]),
    "no write": (None, "write,channels", ["send", "read"]),
    "first": (None, "write,read,channels", ["send"]),
}


@pytest.fixture(scope="module", params=GENERATIONS)
def generation(request):
    release, lacks, operations = GENERATIONS[request.param]
    with emulator(EFA, MOCK_LACKS=lacks, PYVERBS_BACKEND="", **(rdma_core(release) if release else {})) as environment:
        yield environment, operations


def command(environment, line):
    done = subprocess.run([sys.executable, "-m", "pyverbs", *line.split()], env=environment, capture_output=True)
    return done.returncode, done.stdout and json.loads(done.stdout), done.stderr.decode()


def test_doctor(generation):
    environment, operations = generation
    status, report, _ = command(environment, "doctor --json")
    found = {finding["check"]: finding for finding in report["findings"]}
    assert (status, found["rdma-cm"]["level"], found["loopback"]["device"]) == (0, "ok", "efa_0")
    worked, _, lacking = found["loopback"]["message"].partition("but there is no")
    assert set(re.findall("send|write|read", worked)) == set(operations)
    assert set(re.findall("write|read", lacking)) == {"write", "read"} - set(operations)


def test_ping(generation):
    environment, operations = generation
    status, report, errors = command(environment, "ping --json --timeout 60 -c 20")
    assert (status, errors, list(report["latency_us"])) == (0, "", operations)
    assert set(report["left_out"]) == {"write", "read"} - set(operations)


def test_ping_leaves_out_sends_of_over_one_packet(generation):
    environment, operations = generation
    status, report, errors = command(environment, "ping --json --timeout 60 -c 3 -s 100000")
    if operations == ["send"]:
        assert status == 1 and "give a smaller --size" in errors
    else:
        assert list(report["latency_us"]) == operations[1:] and "at most 8928 B" in report["left_out"]["send"]


def test_bench(generation):
    environment, operations = generation
    _, report, notes = command(environment, "bench --json --timeout 60 --spin 0 -c 2 --batch 2")
    largest = {row["operation"]: row["size"] for row in report["results"]}
    assert (list(largest), largest["send"]) == (operations, 8192) and "sends from 32 KiB up are left out" in notes


def test_bench_refuses_what_was_asked_for_by_name(generation):
    environment, operations = generation
    options, reason = ("-o send -s 8,16K", "at most 8928 B") if "write" in operations else ("-o write", "no RDMA write")
    status, _, errors = command(environment, f"bench --timeout 60 {options}")
    assert status == 1 and reason in errors


def test_bench_with_pages(generation):
    environment, operations = generation
    status, report, errors = command(environment, "bench --json --timeout 60 --pages 50 -s 16K -c 2")
    if operations == ["send"]:
        assert status == 1 and "has neither" in errors
    else:
        assert [row["operation"] for row in report["results"]] == operations[1:]


def test_the_readmes_first_example(generation, run_python):
    environment, operations = generation
    source = re.search(r"^```python\n(.*?)^```", (ROOT / "README.md").read_text(), re.MULTILINE | re.DOTALL)[1]
    done = run_python(source, env=environment)
    if "write" in operations:
        assert (done.returncode, done.stderr) == (0, "")
    else:
        assert re.search("UnsupportedError: .*write", done.stderr)


def test_a_write_job_that_cannot_be_posted_leaves_the_link_up(run_python):
    """The offer is as one from a newer adapter would be."""
    source = """
        import pyverbs
        from pyverbs import transfer
        near, far = transfer.Engine("127.0.0.1"), transfer.Engine("127.0.0.1")
        peer, data = near.connect(far.address), bytearray(5)
        ours, theirs = near.register(data), far.register(bytearray(b"hello"), remote_read=True).remote()
        theirs = transfer.RemoteRegion(theirs.engine_id, theirs.id, theirs.geometry, theirs.keys, True, True)
        try:
            peer.write(ours, theirs).wait(60)
        except pyverbs.UnsupportedError as error:
            peer.read(ours, theirs).wait(60)
            print(data.decode(), near.stats()["devices"]["efa_0"]["failures"], error)
    """
    with emulator(EFA, PYVERBS_BACKEND="", MOCK_LACKS="write") as environment:
        done = run_python(source, env=environment)
    assert re.match("hello 0 .*no RDMA write", done.stdout), done.stderr
