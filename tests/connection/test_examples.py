"""The programs in docs/examples, run as a user would run them."""

import contextlib
import subprocess
import sys

import pytest

from tests.support.interpreters import ROOT


@pytest.fixture(autouse=True)
def this_checkout(monkeypatch):
    monkeypatch.setenv("PYTHONPATH", str(ROOT))


def command(name, *arguments):
    return [sys.executable, ROOT / "docs" / "examples" / name, *map(str, arguments)]


def run(name, *arguments):
    return subprocess.check_output(command(name, *arguments), text=True, timeout=60)


@contextlib.contextmanager
def serving(name, role, host):
    with subprocess.Popen(command(name, role, host, 0), stdout=subprocess.PIPE, text=True) as server:
        try:
            yield server, int(server.stdout.readline().split()[-1])
        finally:
            server.kill()


def test_numpy_transfer(host):
    summary = f"float64 (256, 512), sum {sum(range(256 * 512))}\n"
    with serving("numpy_transfer.py", "receive", host) as (server, port):
        assert run("numpy_transfer.py", "send", host, port) == f"sent {summary}"
        assert (server.stdout.read(), server.wait(60)) == (f"received {summary}", 0)


def test_key_value_store(host):
    with serving("key_value_store.py", "serve", host) as (_, port):
        assert run("key_value_store.py", "get", host, port, "colour") == "None\n"
        run("key_value_store.py", "put", host, port, "colour", "green")
        assert run("key_value_store.py", "get", host, port, "colour") == "'green'\n"


def test_asyncio_rpc(host):
    with serving("asyncio_rpc.py", "serve", host) as (_, port):
        results = run("asyncio_rpc.py", "call", host, port, 24)
    assert list(map(int, results.split())) == [1, 2, 3, 4, 1, 6, 1, 4, 3, 2, 1, 12] * 2
