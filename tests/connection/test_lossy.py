"""Two soft-RoCE devices, joined by a veth pair that loses packets."""

import json
import random
import subprocess
from pathlib import Path

import pytest

import pyverbs
from tests.connection.peers import in_thread, pattern

NEAR, FAR = "198.51.100.1", "198.51.100.2"
PATIENCE = 120

# Soft-RoCE lives in one network namespace, where the kernel would deliver between two local addresses by loopback.
# These rules send each address out through the other end, and make it local only once it has come in.
SET_UP = f"""
link add near type veth peer name far
address add {NEAR}/32 dev near
address add {FAR}/32 dev far
link set near up
link set far up
route add {FAR} dev near src {NEAR} table 100
route add {NEAR} dev far src {FAR} table 100
rule add pref 10 iif near to {NEAR} lookup local
rule add pref 11 iif far to {FAR} lookup local
rule add pref 20 lookup 100
rule add pref 30 lookup local
rule del pref 0
"""
TEAR_DOWN = """
rule add pref 0 lookup local
rule del pref 10
rule del pref 11
rule del pref 20
rule del pref 30
link del near
"""


def batch(program, lines):
    subprocess.run([program, "-batch", "-"], input=lines, text=True, check=True)


@pytest.fixture(scope="module")
def lossy_link(device):
    """It outlives the test's own process, because a device cannot be deleted while RDMA CM has it open."""
    if device != "rxe0" or not Path("/run/job/started").exists():
        pytest.skip(f"{device} has no network that a test may change; tests/guest/run has one")
    batch("ip", SET_UP)
    try:
        for end in ("near", "far"):
            Path(f"/proc/sys/net/ipv4/conf/{end}/accept_local").write_text("1")
            subprocess.run(["rdma", "link", "add", f"rxe_{end}", "type", "rxe", "netdev", end], check=True)
        batch("tc", "qdisc add dev near root netem loss 2%\nqdisc add dev far root netem loss 2%\n")
        yield
    finally:
        for end in ("near", "far"):
            subprocess.run(["rdma", "link", "delete", f"rxe_{end}"])
        batch("ip", TEAR_DOWN)


def exchange(conn, messages):
    with conn:
        sent = in_thread(lambda: [conn.send(message, PATIENCE) for message in messages])
        received = [conn.recv(PATIENCE) for _ in messages]
        sent.result(PATIENCE)
        return conn.pd.context.name, received


def exchange_both_ways():
    choose = random.Random(2).choice
    messages = [pattern(choose([0, 1, 64, 200, 1500, 5000, 20_000, 50_000]), number) for number in range(40)]
    with pyverbs.listen(FAR, 0) as listener:
        near = in_thread(lambda: exchange(pyverbs.connect(*listener.address, PATIENCE), messages))
        far = exchange(listener.accept(PATIENCE), messages)
    assert (near.result(PATIENCE), far) == (("rxe_near", messages), ("rxe_far", messages))


def test_every_message_arrives_intact(lossy_link, run_python):
    """In a new interpreter: an old librdmacm knows only the devices that were there at its first call."""
    done = run_python(f"import {__name__}; {__name__}.exchange_both_ways()", timeout=170)
    assert done.returncode == 0, done.stderr
    queues = json.loads(subprocess.check_output(["tc", "-json", "-statistics", "qdisc"]))
    counts = {queue["dev"]: (queue["packets"], queue["drops"]) for queue in queues if queue["kind"] == "netem"}
    print("packets sent and dropped:", counts)
    assert counts["near"][1] > 0 and counts["far"][1] > 0
