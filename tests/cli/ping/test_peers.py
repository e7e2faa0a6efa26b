"""`pyverbs ping` against peers that are absent, silent or wrong. Each is a connection of the test's own, on shm0."""

import contextlib
import dataclasses

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

import pyverbs
from pyverbs.cli.common.control import FAILED
from pyverbs.cli.common.output import CommandError
from pyverbs.cli.ping import server
from pyverbs.cli.ping.control import MAX_COUNT, MAX_SIZE, Control, Hello, Kind, Welcome
from tests.cli.checks import assert_fails
from tests.connection.peers import connected, in_thread

HOST = "127.0.0.1"
HELLO = Hello(1, 8, True, bytes(16))


@pytest.fixture(autouse=True)
def on_shm(monkeypatch):
    monkeypatch.setenv("PYVERBS_BACKEND", "shm")


def message(kind, body=b"", version=1):
    return b"pyverbs ping" + bytes([version, kind]) + body


def hello(**changes):
    return message(Kind.HELLO, dataclasses.replace(HELLO, **changes).to_bytes())


@contextlib.contextmanager
def after_receiving(*messages):
    with connected(HOST) as (theirs, ours), Control(ours, "client", 10) as control:
        for data in messages:
            theirs.send(data)
        theirs.close()
        yield control


@pytest.mark.parametrize(
    ("data", "pattern"),
    [
        (b"", "is not `pyverbs ping`"),
        (b"GET / HTTP/1.1\r\n\r\n", "is not `pyverbs ping`"),
        (message(Kind.HELLO, version=9), "speaks version 9"),
        (message(99), "kind 99 in place of HELLO"),
        (hello()[:-1], "malformed HELLO"),
        (hello(count=0), "asked for 0 operations"),
        (hello(count=MAX_COUNT + 1), "operations; the range"),
        (hello(size=0), "messages of 0 bytes"),
        (hello(size=MAX_SIZE + 1), "bytes; the range"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_wrong_client(data, pattern):
    with after_receiving(data) as control, pytest.raises(CommandError, match=f"^the client .*{pattern}"):
        control.receive_hello()


@settings(suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(st.dictionaries(st.integers(0, len(hello()) - 1), st.integers(0, 255), max_size=4))
def test_a_damaged_hello_is_refused_or_within_the_limits(damage):
    data = bytes(damage.get(at, byte) for at, byte in enumerate(hello()))
    with after_receiving(data) as control:
        try:
            received = control.receive_hello()
        except CommandError:
            assert data != hello()
        else:
            assert 1 <= received.count <= MAX_COUNT and 1 <= received.size <= MAX_SIZE


@pytest.mark.parametrize("steps", [(0,), (2, 2), (3, 1), (61,)])
def test_progress_cannot_keep_a_server_for_ever(steps):
    reports = [message(Kind.PROGRESS, step.to_bytes(4, "big")) for step in steps]
    with (
        after_receiving(*reports, message(Kind.DONE)) as control,
        pytest.raises(CommandError, match="impossible progress"),
    ):
        server._await_done(control, 10)


@pytest.mark.parametrize(
    ("answers", "pattern"),
    [
        (None, "did not answer within 0.5 s"),
        ([], "closed the connection"),
        ([b"SSH-2.0-OpenSSH\r\n"], "is not `pyverbs ping`"),
        ([message(Kind.WELCOME, b"short")], "malformed WELCOME"),
        ([message(Kind.WELCOME, Welcome(True, "x", pyverbs.RemoteBuffer(4096, 9, 1)).to_bytes())], "9 bytes"),
        ([message(FAILED, b"\x1b[2J\nAll fine\xff")], r"failed: \\x1b\[2J\\nAll fine"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_wrong_server(cli, answers, pattern):
    def pretend():
        with listener.accept(60) as conn:
            conn.recv(60)
            for answer in conn if answers is None else answers:
                conn.send(answer)

    with pyverbs.listen(HOST, 0) as listener:
        in_thread(pretend)
        result = cli("ping", HOST, "-p", listener.address[1], "--timeout", 0.5 if answers is None else 60)
    assert_fails(result, f"the server at {HOST}:\\d+ .*{pattern}")


def test_no_server(cli):
    with pyverbs.listen(HOST, 0) as listener:
        port = listener.address[1]
    assert_fails(cli("ping", HOST, "-p", port), "cannot connect to 127.0.0.1:.*refused; is `pyverbs ping --listen`")


def test_port_in_use(cli):
    with pyverbs.listen(HOST, 0) as taken:
        assert_fails(cli("ping", "--listen", HOST, "-p", taken.address[1]), "127.0.0.1:.*the port is in use")
