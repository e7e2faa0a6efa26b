"""The distribution's own RDMA programs, unmodified, between two processes on the emulator."""

import re
import socket
import subprocess
import time

import pytest

from tests.emulators import GID_INDEX, LINKS, MLX5, emulator
from tests.shm.programs import listening, run


@pytest.fixture(scope="module", params=LINKS)
def link(request):
    return request.param


@pytest.fixture(scope="module")
def converse(link, tmp_path_factory):
    """converse(server_command, client_command) gives the client's output. Both must succeed."""
    trace = tmp_path_factory.mktemp("mlx5") / "trace"

    def converse(server_command, client_command):
        options = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
        with subprocess.Popen(server_command, env=environment, **options) as server:
            try:
                while not listening(server.pid) and f" {server.pid}: cm_listen: " not in trace.read_text():
                    assert server.poll() is None, server.stdout.read()
                    time.sleep(0.01)
                output = run(*client_command, **environment)
                server_output = server.communicate(timeout=60)[0]
            finally:
                server.kill()
        assert server.returncode == 0, server_output
        assert "invalid data" not in output + server_output
        return output

    with trace.open("w") as file, emulator(MLX5, file, MOCK_LINK=link, MOCK_TRACE="1", MOCK_EAGER="1") as environment:
        yield converse


@pytest.fixture
def port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return str(probe.getsockname()[1])


@pytest.mark.parametrize(
    "command",
    [
        "ibv_rc_pingpong -c",
        "ibv_rc_pingpong -c -e -s 100000",
        "ibv_rc_pingpong -c -N -t",
        "ibv_rc_pingpong -c -O",
        "ibv_rc_pingpong -j",
        "ibv_uc_pingpong -c",
        "ibv_ud_pingpong -c",
        "ibv_srq_pingpong -c",
    ],
)
def test_pingpong(converse, link, port, command):
    server = [*command.split(), "-p", port, "-n", "100", *["-g", str(GID_INDEX[link])] * (link == "eth")]
    assert "100 iters in" in converse(server, [*server, "127.0.0.1"])


@pytest.mark.parametrize("command", ["ib_write_bw", "ib_write_bw -R", "ib_read_bw -c XRC", "ib_atomic_bw -c DC"])
def test_perftest(converse, port, command):
    server = [*command.split(), "-F", "-p", port, "-n", "200"]
    assert re.search(r"^ \d+\s+200\s+\d", converse(server, [*server, "127.0.0.1"]), re.MULTILINE)


@pytest.mark.parametrize("address", ["127.0.0.1", "::1"])
def test_rping(converse, port, address):
    common = ["rping", "-a", address, "-p", port, "-C", "10", "-V"]
    assert converse([*common, "-s"], [*common, "-c", "-v"]).count("ping data: rdma-ping-") == 10


@pytest.mark.parametrize("program", ["ucmatose", "udaddy"])
def test_many_connections(converse, program):
    server = [program, "-c", "3"]
    assert "data transfers complete" in converse(server, [*server, "-s", "127.0.0.1"])
