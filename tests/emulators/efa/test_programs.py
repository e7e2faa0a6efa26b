"""Programs that are not ours, unmodified, on the emulator: rdma-core's examples, and perftest."""

import re
import socket
import subprocess
import time

import pytest

from tests.emulators import EFA, emulator, rdma_core
from tests.shm.programs import listening, run


@pytest.fixture(scope="module", params=["system", "65"])
def environment(request):
    with emulator(EFA, MOCK_EAGER="1", **({} if request.param == "system" else rdma_core(request.param))) as found:
        yield found


def converse(command, environment):
    """Gives the client's output. Both sides must succeed."""
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        words = [*command.split(), "-n", "100", "-p", str(probe.getsockname()[1])]
    with subprocess.Popen(words, env=environment, stdout=subprocess.PIPE, stderr=subprocess.STDOUT) as server:
        try:
            while not listening(server.pid):
                assert server.poll() is None, server.stdout.read()
                time.sleep(0.01)
            output = run(*words, "127.0.0.1", **environment)
            server_output = server.communicate(timeout=60)[0].decode()
        finally:
            server.kill()
    assert server.returncode == 0 and "invalid data" not in output + server_output, server_output
    return output


@pytest.mark.parametrize("options", ["-c", "-e -s 4000"])
def test_pingpong(environment, options):
    assert "100 iters in" in converse(f"ibv_ud_pingpong -g 0 {options}", environment)


@pytest.mark.parametrize(
    "command",
    ["ib_send_bw -c SRD -s 4096", "ib_send_lat -c SRD", "ib_read_bw -c SRD", "ib_send_bw -c UD -s 1024 -Q 1"],
)
def test_perftest(environment, command):
    assert re.search(r"^ \d+\s+100\s+\d", converse(f"{command} -F -x 0", environment), re.MULTILINE)


@pytest.mark.parametrize(
    ("command", "complaint"),
    [("ibv_rc_pingpong -g 0", "Couldn't create QP"), ("rping -s -a 127.0.0.1", "rdma_bind_addr: No such device")],
)
def test_there_is_no_rc_and_no_cm(environment, command, complaint):
    done = subprocess.run(command.split(), env=environment, capture_output=True, text=True, timeout=60)
    assert done.returncode and complaint in done.stderr


def test_an_older_generation_refuses_a_channel():
    command = ["env", "MOCK_LACKS=write,channels", EFA, "ibv_ud_pingpong", "-e", "-g", "0"]
    assert "Couldn't create CQ" in subprocess.run(command, capture_output=True, text=True, timeout=60).stderr


@pytest.mark.parametrize(
    ("setting", "complaint"), [("MOCK_LACKS=writes", "may name only read, write"), ("MOCK_SEED=x", "a whole number")]
)
def test_a_wrong_setting_is_named(setting, complaint):
    done = subprocess.run(["env", setting, EFA, "true"], capture_output=True, text=True)
    assert (done.returncode, complaint in done.stderr) == (2, True)
