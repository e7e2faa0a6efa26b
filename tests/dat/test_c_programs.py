"""Our endpoints against uDAPL's unmodified dtestx and dtest, as client and as server."""

import contextlib
import os
import runpy
import subprocess
import sys

import pytest

from pyverbs import shm
from tests.dat import dtest_peer
from tests.dat.dtest_peer import EXAMPLE
from tests.dat.sides import Side
from tests.support.pairs import PATIENCE

ADAPTER = "test-cma"


@pytest.fixture
def start(device, host, tmp_path, monkeypatch):
    """start(*command) runs a program for which ADAPTER is the device under test."""
    conf = tmp_path / "dat.conf"
    conf.write_text(f'{ADAPTER} u2.0 nonthreadsafe default libdaplofa.so.2 dapl.2.0 "{host} 0" ""\n')
    monkeypatch.setenv("DAT_OVERRIDE", str(conf))
    env = {**os.environ, "LD_LIBRARY_PATH": shm.FOLDER} if device == shm.DEVICE else None

    def start(*command):
        streams = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
        process = subprocess.Popen(list(map(str, command)), env=env, text=True, errors="replace", **streams)
        stack.enter_context(process)
        stack.callback(process.kill)
        return process

    with contextlib.ExitStack() as stack:
        yield start


def outputs(*processes):
    texts = [process.communicate(timeout=2 * PATIENCE)[0] for process in processes]
    assert not any(process.returncode for process in processes), "\n".join(texts)
    return texts


@pytest.mark.parametrize("role", ["client", "server"])
def test_the_example_against_dtestx(needs_atomics, start, host, role, monkeypatch):
    """The example runs in this process, because Python starts slowly in the guest."""
    said, started = [], [start("dtestx", "-P", ADAPTER)] if role == "client" else []

    def hear(line, **_):
        said.append(line)
        if line.startswith("listening"):
            started.append(start("dtestx", "-P", ADAPTER, "-h", host))

    monkeypatch.setattr(sys, "argv", [str(EXAMPLE), ADAPTER, *[host] * (role == "client")])
    runpy.run_path(str(EXAMPLE), {"print": hear}, "__main__")
    (their_text,) = outputs(*started)
    assert said[-1] == "PASSED"
    assert "contains: written by Python" in their_text
    for part in ("RDMA_WRITE_WITH_IMMEDIATE_DATA", "CMP_SWAP", "FETCH_ADD"):
        assert f"{part} test - PASSED" in their_text


def test_the_example_against_itself():
    command = [sys.executable, EXAMPLE, shm.DEVICE]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as server:
        try:
            client = subprocess.run([*command, "127.0.0.1"], stdout=subprocess.PIPE, text=True, timeout=2 * PATIENCE)
            assert client.stdout.endswith("PASSED\n")
            assert outputs(server)[0].endswith("PASSED\n")
        finally:
            server.kill()


@pytest.mark.parametrize("role", ["client", "server"])
@pytest.mark.need("rnr")
def test_against_dtest(start, host, role):
    command, started = ["dtest", "-P", ADAPTER, "-b", dtest_peer.SIZE, "-B", dtest_peer.WRITES], []
    side = Side(ADAPTER)
    with side.ia:
        if role == "client":
            started.append(start(*command))
            dtest_peer.call(side)
        else:
            dtest_peer.serve(side, lambda: started.append(start(*command, "-h", host)))
        dtest_peer.converse(side, server=role == "server")
    (text,) = outputs(*started)
    assert "DAPL Test Complete. PASSED" in text
    assert "RDMA write buffer contains: written by Python" in text
    assert f"RDMA read buffer contains: {'server' if role == 'client' else 'client'} RDMA write data" in text
