"""The options for the fabric reach the connection, on both sides."""

import subprocess

import pytest

from pyverbs import libibverbs_enums as e
from pyverbs.cli.common.control import ControlChannel

OPTIONS = ["--traffic-class=104", "--ack-timeout=0", "--retry-cnt=3", "--ece"]


@pytest.fixture
def paths(monkeypatch):
    """Of each control connection in this process."""
    found, init = [], ControlChannel.__init__

    def record(self, conn, *arguments):
        attr = conn.qp.query(e.IBV_QP_AV | e.IBV_QP_TIMEOUT | e.IBV_QP_RETRY_CNT)[0]
        found.append((attr.ah_attr.traffic_class, attr.timeout, attr.retry_cnt))
        init(self, conn, *arguments)

    monkeypatch.setenv("PYVERBS_BACKEND", "shm")
    monkeypatch.setattr(ControlChannel, "__init__", record)
    return found


def test_a_client_has_them(cli, spawn, paths):
    server = spawn("ping", "--listen", "127.0.0.1", "-p", 0, "--timeout", 60)
    port = int(server.stderr.readline().rpartition(":")[2])
    assert cli("ping", "127.0.0.1", "-p", port, "-c", 1, "--timeout", 60, *OPTIONS).returncode == 0
    assert paths == [(104, 0, 3)]


def test_a_second_process_is_given_them(cli, paths, monkeypatch):
    commands, popen = [], subprocess.Popen
    monkeypatch.setattr(subprocess, "Popen", lambda words, **rest: commands.append(words) or popen(words, **rest))
    assert cli("ping", "-c", 1, "--timeout", 60, *OPTIONS).returncode == 0
    assert (paths, commands[0][-4:]) == ([(104, 0, 3)], OPTIONS)
