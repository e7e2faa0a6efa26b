"""Transfers between two processes on the device under test, by the engine of `pyverbs bench`."""

import functools

import pytest

import pyverbs
from benchmarks.device import perftest, tcp
from pyverbs import libibverbs_enums as e
from pyverbs import shm
from pyverbs.cli.bench.client import ATOMIC_SIZE, ATOMICS, OPERATIONS, Budget, Client, Latency
from pyverbs.cli.bench.control import Control
from pyverbs.cli.common.output import size_text
from pyverbs.cli.common.rendezvous import second_process

SIZES = (8, 4 << 10, 256 << 10, 8 << 20)
LONGEST_MESSAGE = 0.1  # seconds
BATCHES = (1, 4, 16, 64)
PATIENCE = 600  # our server waits while the peers are measured
TCP_MESSAGES = 20_000  # a system call each, so fewer than ours


def is_quick(config):
    return config.getoption("benchmark_disable")


def pytest_generate_tests(metafunc):
    quick = is_quick(metafunc.config)
    if "size" in metafunc.fixturenames:
        sizes = SIZES[:1] if quick else SIZES
        cases = [(name, size) for name in OPERATIONS for size in ([ATOMIC_SIZE] if name in ATOMICS else sizes)]
        metafunc.parametrize(("operation", "size"), cases, indirect=["size"])
    if "batch" in metafunc.fixturenames:
        metafunc.parametrize("batch", BATCHES[-1:] if quick else BATCHES)


@pytest.fixture
def budget(pytestconfig):
    return Budget(0.01 if is_quick(pytestconfig) else 0.3)


@pytest.fixture(scope="module")
def control(device, device_address):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("PYVERBS_BACKEND", "shm" if device == shm.DEVICE else "system")
        with second_process(Control, device_address, 0, PATIENCE) as conn, Control(conn, "server", PATIENCE) as control:
            assert control.device == device
            yield control


@pytest.fixture(scope="module")
def client(control):
    return Client(control, SIZES[0], SIZES[-1])


@pytest.fixture(scope="module")
def largest(client):
    """Halved for a device as slow as an emulated one, where each peer would take a minute over it."""
    size, medium = SIZES[-1], min(SIZES[-2], client.max_size)
    rate = client.throughput("write", medium, Budget(0.1)).bytes_per_second
    while size > 2 * medium and size > rate * LONGEST_MESSAGE:
        size //= 2
    return size


@pytest.fixture
def size(request):
    return request.getfixturevalue("largest") if request.param == SIZES[-1] else request.param


@pytest.fixture
def ours(client, device, operation, size):
    if operation in ATOMICS and not client.has_atomics:
        pytest.skip(f"{device} has no atomics")
    if size > client.max_size:
        pytest.skip(f"{device} cannot register {size_text(size)} within `ulimit -l`")
    return client


@pytest.fixture(scope="module")
def in_c(control):
    """perftest, on our path and with our limit for inline data."""
    path = control.conn.qp.query(e.IBV_QP_AV)[0].ah_attr
    with pyverbs.CQ(control.conn.pd.context, 1) as cq:
        inline = control.conn.pd.create_qp(cq).max_inline_data
    return perftest.Perftest(control.device, control.ib_port, path.sgid_index if path.is_global else None, inline)


@pytest.fixture(scope="module")
def sockets():
    with tcp.connected() as connection:
        yield connection


@pytest.fixture
def attempt(ratios):
    """attempt(measure, *arguments) gives None, and a note, if the peer cannot run."""

    def run(measure, *arguments):
        try:
            return measure(*arguments)
        except perftest.PeerError as error:
            ratios.note(str(error))
            return None

    return run


@pytest.fixture
def with_perftest(pytestconfig, operation):
    """Each of its runs takes about a second, so the quick run tries only one operation."""
    return not is_quick(pytestconfig) or operation == "send"


def test_latency(ratios, device, ours, in_c, sockets, attempt, with_perftest, budget, operation, size):
    measured = ours.latency(operation, size, budget)
    if operation == "write":
        with_perftest = False
        ratios.note("A write's latency has no peer: ib_write_lat times a ping-pong through memory, not a completion.")
    theirs = attempt(in_c.latency, operation, size, measured.samples) if with_perftest else None
    peer = perftest.program(operation, "lat") if with_perftest else ""
    ratios.heading = f"Round trips on {device}"
    ratios.note("The figures of ib_send_lat are doubled, as it prints half a round trip.")
    for field, title in (("p50_us", "median"), ("p99_us", "p99"), ("p999_us", "p99.9")):
        if (figure := getattr(measured, field)) is None:
            ratios.note("p99 is left out under 100 samples, and p99.9 under 1000.")
            continue
        add = functools.partial(ratios.add, f"{operation} {size_text(size)}, {title}", figure)
        add(peer, theirs and getattr(theirs, field))
        if (operation, title) == ("send", "median"):
            add("TCP on loopback", Latency.of(sockets.round_trips(size, min(measured.samples, TCP_MESSAGES))).p50_us)


def test_bandwidth(ratios, device, ours, in_c, sockets, attempt, with_perftest, budget, operation, size):
    measured = ours.throughput(operation, size, budget)
    ratios.heading = f"Bandwidth on {device}"
    add = functools.partial(ratios.add, f"{operation} {size_text(size)}", measured.bytes_per_second / 1e6, unit="MB/s")
    if with_perftest:
        rate = attempt(in_c.messages_per_second, operation, size, measured.messages, measured.batch)
        add(perftest.program(operation, "bw"), rate and rate * size / 1e6)
    else:
        add()
    if operation == "send":
        add("TCP on loopback", sockets.messages_per_second(size, min(measured.messages, TCP_MESSAGES)) * size / 1e6)


def test_message_rate(ratios, device, client, in_c, attempt, budget, batch):
    measured = client.throughput("write", 8, budget, batch)
    rate = attempt(in_c.messages_per_second, "write", 8, measured.messages, batch)
    ratios.heading = f"Message rate of 8-byte writes on {device}"
    ratios.add(f"{batch} a call", measured.messages_per_second / 1e6, "ib_write_bw", rate and rate / 1e6, "M/s")
