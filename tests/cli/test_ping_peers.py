"""`pyverbs ping` against peers that are absent, silent or wrong. Each is a socket of the test's own, on loopback."""

import contextlib
import dataclasses
import socket
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
from hypothesis import given
from hypothesis import strategies as st

import pyverbs
from pyverbs.cli.output import CommandError
from pyverbs.cli.ping import server, tcp
from pyverbs.cli.ping.control import HEADER, MAGIC, MAX_COUNT, MAX_SIZE, VERSION, Control, Hello, Kind, Welcome
from tests.cli.checks import assert_fails

ENDPOINT = pyverbs.Endpoint(17, lid=1, gid="0000:0000:0000:0000:0000:0000:0000:0001", mtu=1024)
HELLO = Hello(1, 8, True, bytes(16), ENDPOINT)


def message(kind, body=b""):
    return HEADER.pack(MAGIC, VERSION, kind, len(body)) + body


def hello(**changes):
    return message(Kind.HELLO, dataclasses.replace(HELLO, **changes).to_bytes())


@contextlib.contextmanager
def after_receiving(data):
    ours, theirs = tcp.loopback_pair(0, 10)
    with theirs, Control(ours, "the client", 10) as control:
        theirs.sendall(data)
        theirs.shutdown(socket.SHUT_WR)
        yield control


@pytest.mark.parametrize(
    ("data", "pattern"),
    [
        (b"", "closed the connection"),
        (hello()[:-1], "closed the connection"),
        (b"GET / HTTP/1.1\r\n\r\n", "is not `pyverbs ping`"),
        (HEADER.pack(MAGIC, 9, Kind.HELLO, 0), "speaks version 9"),
        (HEADER.pack(MAGIC, VERSION, Kind.HELLO, 65535), "the limit is 1024"),
        (message(99), "kind 99 in place of HELLO"),
        (message(Kind.HELLO, b"short"), "malformed HELLO"),
        (hello()[: -pyverbs.Endpoint.SIZE] + b"\xff" * pyverbs.Endpoint.SIZE, "malformed HELLO"),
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
    data = b"".join(message(Kind.PROGRESS, step.to_bytes(4, "big")) for step in steps) + message(Kind.DONE)
    with after_receiving(data) as control, pytest.raises(CommandError, match="impossible progress"):
        server._await_done(control, 10)


def test_time_to_start_applies_to_the_first_message_only():
    ours, theirs = tcp.loopback_pair(0, 10)
    with theirs, ThreadPoolExecutor(1) as pool, Control(ours, "the server", 0.1, startup=60) as control:
        pool.submit(lambda: (time.sleep(0.3), theirs.sendall(message(Kind.DONE))))
        assert control.receive(Kind.DONE) == (Kind.DONE, b"")
        with pytest.raises(CommandError, match=r"did not answer within 0\.1 s"):
            control.receive(Kind.DONE)


def test_a_trickle_does_not_put_off_the_timeout():
    ours, theirs = tcp.loopback_pair(0, 10)

    def trickle():
        with contextlib.suppress(OSError):
            for byte in hello():
                theirs.send(bytes([byte]))
                time.sleep(0.1)

    with (
        theirs,
        ThreadPoolExecutor(1) as pool,
        Control(ours, "the client", 0.5) as control,
        pytest.raises(CommandError, match=r"did not answer within 0\.5 s"),
    ):
        pool.submit(trickle)
        control.receive_hello()


@pytest.mark.parametrize(
    ("answer", "pattern"),
    [
        (None, "did not answer within 1 s"),
        (b"", "closed the connection"),
        (b"SSH-2.0-OpenSSH\r\n", "is not `pyverbs ping`"),
        (message(Kind.WELCOME, b"short"), "malformed WELCOME"),
        (message(Kind.WELCOME, Welcome(True, "x", ENDPOINT, pyverbs.RemoteBuffer(4096, 9, 1)).to_bytes()), "9 bytes"),
        (message(Kind.FAILED, b"\x1b[2J\nAll fine\xff"), r"failed: \\x1b\[2J\\nAll fine"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_wrong_server(cli, device, answer, pattern):
    def pretend():
        with listener.accept()[0] as connection, contextlib.suppress(ConnectionError):
            if answer is not None:
                connection.sendall(answer)
                connection.shutdown(socket.SHUT_WR)
            while connection.recv(4096):
                pass

    with tcp.listen("127.0.0.1", 0) as listener, ThreadPoolExecutor(1) as pool:
        listener.settimeout(60)
        pool.submit(pretend)
        timeout = 1 if answer is None else 60
        result = cli("ping", "127.0.0.1", "-p", listener.getsockname()[1], "-d", device, "--timeout", timeout)
    assert_fails(result, f"the server at 127.0.0.1:\\d+ .*{pattern}")


def test_no_server(cli, device):
    with socket.socket() as unheard:
        unheard.bind(("127.0.0.1", 0))
        result = cli("ping", "127.0.0.1", "-p", unheard.getsockname()[1], "-d", device)
    assert_fails(result, "cannot connect to 127.0.0.1:.*refused; is `pyverbs ping --listen` running")


def test_port_in_use(cli, device):
    with tcp.listen("127.0.0.1", 0) as taken:
        result = cli("ping", "--listen", "127.0.0.1", "-p", taken.getsockname()[1], "-d", device)
    assert_fails(result, "cannot listen on 127.0.0.1:.*Address already in use$")
