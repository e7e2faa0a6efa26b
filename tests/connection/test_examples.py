"""The programs in docs/examples, run as a user would run them, on shm0."""

import contextlib
import os
import subprocess
import sys

from tests.support.interpreters import ROOT

HOST = "127.0.0.1"
ENV = {**os.environ, "PYVERBS_BACKEND": "shm", "PYTHONPATH": str(ROOT)}


def command(name, *arguments):
    return [sys.executable, ROOT / "docs" / "examples" / name, *map(str, arguments)]


def run(name, *arguments):
    return subprocess.check_output(command(name, *arguments), env=ENV, text=True, timeout=60)


@contextlib.contextmanager
def serving(name, role):
    with subprocess.Popen(command(name, role, HOST, 0), env=ENV, stdout=subprocess.PIPE, text=True) as server:
        try:
            yield server, int(server.stdout.readline().split()[-1])
        finally:
            server.kill()


def test_numpy_transfer():
    summary = f"float64 (256, 512), sum {sum(range(256 * 512))}\n"
    with serving("numpy_transfer.py", "receive") as (server, port):
        assert run("numpy_transfer.py", "send", HOST, port) == f"sent {summary}"
        assert (server.stdout.read(), server.wait(60)) == (f"received {summary}", 0)


def test_kv_cache():
    with serving("kv_cache.py", "serve") as (_, port):
        assert run("kv_cache.py", "get", HOST, port, "colour") == "None\n"
        run("kv_cache.py", "put", HOST, port, "colour", "green")
        assert run("kv_cache.py", "get", HOST, port, "colour") == "'green'\n"


def test_asyncio_rpc():
    with serving("asyncio_rpc.py", "serve") as (_, port):
        results = run("asyncio_rpc.py", "call", HOST, port, 24)
    assert list(map(int, results.split())) == [1, 2, 3, 4, 1, 6, 1, 4, 3, 2, 1, 12] * 2
