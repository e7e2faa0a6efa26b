"""`pyverbs bench` given wrong options and wrong peers, and its arithmetic."""

import contextlib
import sys

import pytest
from hypothesis import given
from hypothesis import strategies as st

import pyverbs
from pyverbs.cli import bench
from pyverbs.cli.bench import client, datapath, plot, server
from pyverbs.cli.bench.client import Budget, Client, Latency, Throughput
from pyverbs.cli.bench.control import MAX_ROUND, MAX_SIZE, Control, Kind, Role
from pyverbs.cli.bench.report import Report, Result
from pyverbs.cli.common.output import CommandError
from pyverbs.cli.ping.control import Control as PingControl
from tests.cli.checks import assert_fails
from tests.connection.peers import connected, in_thread

ENDPOINT = pyverbs.Endpoint(5, gid="::ffff:127.0.0.1").to_bytes()
HELLO = (Kind.HELLO, 8, 64, 0, ENDPOINT)


@pytest.fixture(autouse=True)
def on_shm(monkeypatch):
    monkeypatch.setenv("PYVERBS_BACKEND", "shm")


@pytest.mark.parametrize(
    ("options", "pattern", "status"),
    [
        ("-s 0", "not a size", 2),
        ("-s 2G", "not a size from 1 to 1G", 2),
        ("-s 8,,16", "'' is not a size", 2),
        ("-s 1M-8", "runs backwards", 2),
        ("-o write,cas", "'cas' is not one of send, ", 2),
        ("--batch 129", "from 1 to 128", 2),
        ("-c 1 --duration 1", "not allowed with", 2),
        ("--json --csv", "not allowed with", 2),
        ("--listen --plot a.png", "for the client", 2),
        ("--plot a.txt", "must end in .png", 1),
        ("--plot /nowhere/a.png", "a folder that exists", 1),
    ],
)
def test_bad_options(cli, options, pattern, status):
    assert_fails(cli("bench", *options.split()), pattern, status)


def test_no_matplotlib(cli, tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "matplotlib", None)
    assert_fails(cli("bench", "--plot", tmp_path / "a.png"), r"needs matplotlib; .*pip install matplotlib")


def test_sizes():
    assert bench._sizes("1m,8-100,4KiB,16") == [8, 16, 32, 64, 100, 4096, 1 << 20]


def test_percentiles_need_enough_samples():
    assert Latency.of([*range(1_000_000, 0, -1000)]) == Latency(1000, 500, 990, 999)
    assert Latency.of([1000] * 999) == Latency(999, 1, 1, None)
    assert Latency.of([1000] * 99) == Latency(99, 1, None, None)


@given(st.floats(1e-7, 1), st.floats(0.001, 2), st.integers(1, 128))
def test_rounds_are_short_and_fill_the_time(pace, seconds, per_step):
    now = counted = 0
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(client, "perf_counter", lambda: now)
        for steps, counts in client.rounds(Budget(seconds), per_step, sys.maxsize):
            assert steps * pace <= max(pace, 0.051) and 1 <= steps * per_step <= MAX_ROUND
            now += steps * pace
            counted += steps * pace * counts
    assert seconds * 0.999 <= counted <= (seconds + pace) * 1.001


def test_a_peers_name_stays_text_in_a_plot(tmp_path):
    result = Result("send", 8, Latency(1, 1, None, None), Throughput(1, 1, 8, 1))
    plot.draw(Report("shm0", 1, "127.0.0.1:1", "$\\nosuch{$ --><script>\x1b", [result]), tmp_path / "a.svg")
    text = (tmp_path / "a.svg").read_text()
    assert "nosuch" in text and "<script>" not in text and "\x1b" not in text


@contextlib.contextmanager
def after_receiving(role, *messages):
    with connected("127.0.0.1") as (theirs, ours):
        for message in messages:
            Control(theirs, "", 10).send_fields(*message)
        with Control(ours, role, 10) as control:
            yield control


@pytest.mark.parametrize(
    ("messages", "pattern"),
    [
        ([(Kind.HELLO, 8, MAX_SIZE + 1, 0, ENDPOINT)], "as the largest size"),
        ([(Kind.HELLO, 0, 8, 0, ENDPOINT)], "as the least size"),
        ([(Kind.HELLO, 8, 8, 2**32 - 1, ENDPOINT)], "as the time to spin"),
        ([(Kind.HELLO, 8, 8, 0, b"\xff")], "malformed endpoint"),
        ([HELLO, (Kind.FILL, 65, b"")], "65 as a size"),
        ([HELLO, (Kind.CHECK, 65)], "65 as a size"),
        ([HELLO, (Kind.ROUND, 3, 8, 1)], "3 as a role"),
        ([HELLO, (Kind.ROUND, Role.ECHO, 65, 1)], "65 as a size"),
        ([HELLO, (Kind.ROUND, Role.ECHO, 8, MAX_ROUND + 1)], "as a count"),
        ([(Kind.CM_HELLO, 8, MAX_SIZE + 1, 0)], "as the largest size"),
        ([HELLO, HELLO], "kind 1 in place of"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_wrong_client(messages, pattern):
    with after_receiving("client", *messages) as control, pytest.raises(CommandError, match=f"^the client .*{pattern}"):
        server.serve(control)


@pytest.mark.parametrize(
    ("buffer", "pattern"),
    [(b"\xff", "malformed WELCOME"), (pyverbs.RemoteBuffer(0, 4, 0).to_bytes(), "4 as its buffer")],
)
def test_wrong_server(buffer, pattern):
    welcome = Kind.WELCOME, True, b"x", ENDPOINT, buffer
    with after_receiving("server", welcome) as control, pytest.raises(CommandError, match=f"^the server .*{pattern}"):
        Client(control, 8, 64)


def test_a_server_with_too_few_receives():
    welcome = Kind.CM_WELCOME, True, b"x", 1, 0, pyverbs.RemoteBuffer(0, 8, 0).to_bytes()
    with (
        after_receiving("server", welcome) as control,
        pytest.raises(CommandError, match="0 as its number of receives"),
    ):
        control.is_iwarp = True
        Client(control, 8, 64)


@pytest.mark.parametrize(("kind", "pattern"), [(PingControl, "is not `pyverbs bench`"), (Control, "malformed HELLO")])
def test_a_message_of_another_shape(kind, pattern):
    with connected("127.0.0.1") as (theirs, ours), pytest.raises(CommandError, match=pattern):
        kind(theirs, "server", 10).send(Kind.HELLO, b"short")
        server.serve(Control(ours, "client", 10))


def test_a_server_that_gives_up_in_a_round_is_quoted(monkeypatch):
    def give_up(*_):
        raise CommandError("no more")

    def serve(conn):
        with Control(conn, "client", 60) as control:
            server.serve(control)

    monkeypatch.setattr(datapath.DataPath, "echo", give_up)
    with connected("127.0.0.1") as (theirs, ours), Control(ours, "server", 60) as control:
        in_thread(serve, theirs)
        engine = Client(control, 8, 8)
        engine._datapath._timeout = 0.5
        with pytest.raises(CommandError, match=r"^the server at .* failed: no more"):
            engine.latency("send", 8, Budget(1))
