"""The distribution's own RDMA programs, unmodified, under `pyverbs run`."""

import re
import socket
from pathlib import Path

import pytest

from tests.shm.programs import ON_SHM, descriptors, run, serving, socket_rows


@pytest.fixture
def port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return str(probe.getsockname()[1])


def converse(server_command, client_command):
    with serving(*server_command) as server:
        output = run(*ON_SHM, *client_command)
        server_output = server.communicate(timeout=60)[0]
        assert server.returncode == 0, server_output
    return output


def test_ibv_devices():
    assert [line.split()[0] for line in run(*ON_SHM, "ibv_devices").splitlines()[2:]] == ["shm0"]


def test_ibv_devinfo():
    output = run(*ON_SHM, "ibv_devinfo", "-v")
    assert "PORT_ACTIVE" in output
    assert re.search(r"GID\[  0\]:\s+fe80:.*\n\s+GID\[  1\]:\s+::ffff:127.0.0.1, RoCE v2", output)


@pytest.mark.parametrize(
    "command",
    [
        "ibv_rc_pingpong -g 1 -c",
        "ibv_rc_pingpong -g 0 -e -s 100000",
        "ibv_rc_pingpong -g 1 -N -t",
        "ibv_rc_pingpong -g 1 -c -o -P",
        "ibv_rc_pingpong -g 1 -c -O",
        "ibv_rc_pingpong -g 1 -j",
        "ibv_uc_pingpong -g 1 -c",
        "ibv_ud_pingpong -g 1 -c",
        "ibv_srq_pingpong -g 1 -c",
    ],
)
def test_pingpong(port, command):
    server = [*command.split(), "-p", port, "-n", "200"]
    output = converse(server, [*server, "127.0.0.1"])
    assert "200 iters in" in output
    assert "invalid data" not in output


@pytest.mark.parametrize("command", ["ib_send_lat", "ib_write_bw", "ib_read_bw", "ib_send_bw -R", "ib_write_bw -c XRC"])
def test_perftest(port, command):
    server = [*command.split(), "-F", "-p", port, "-n", "200", "-s", "4096"]
    assert re.search(r"^ 4096\s+200\s+\d", converse(server, [*server, "127.0.0.1"]), re.MULTILINE)


@pytest.mark.parametrize("address", ["127.0.0.1", "::1"])
def test_rping(port, address):
    common = ["rping", "-a", address, "-p", port, "-C", "10", "-V"]
    assert converse([*common, "-s"], [*common, "-c", "-v"]).count("ping data: rdma-ping-") == 10


def test_ucmatose(port):
    server = ["ucmatose", "-p", port, "-c", "3"]
    assert "data transfers complete" in converse(server, [*server, "-s", "127.0.0.1"])


def test_killed_program_leaves_nothing(port):
    with serving("ucmatose", "-p", port) as server:
        assert [target for fd, target in descriptors(server.pid).items() if fd > 2 and target.startswith("/")] == []
        names = [row[7] for row in socket_rows(server.pid, "unix", 6) if len(row) > 7]
        assert names
        assert all(name.startswith("@") for name in names)  # abstract, so not files
    assert not set(names) & set(Path("/proc/net/unix").read_text().split())
