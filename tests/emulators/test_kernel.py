"""How the mock kernel starts and ends, and what it does when a process does."""

import subprocess
import sys
import time
from pathlib import Path

import pytest

from tests.emulators import MLX5, emulator

PEER = """
import sys, pyverbs
listener = pyverbs.listen("127.0.0.1", 7000)
print(flush=True)
conn = listener.accept(60)
mr = conn.register(bytearray(b"still here"), remote_read=True)
conn.send(mr.remote().to_bytes())
sys.stdin.read()
"""


def test_the_command_keeps_its_id_its_status_and_has_no_child():
    source = "import os\nprint(os.getpid())\ntry: os.wait()\nexcept ChildProcessError: raise SystemExit(7)"
    with subprocess.Popen([MLX5, sys.executable, "-c", source], stdout=subprocess.PIPE) as command:
        assert (int(command.stdout.read()), command.wait()) == (command.pid, 7)


def test_a_wrong_link_layer_is_named():
    done = subprocess.run(["env", "MOCK_LINK=roce", MLX5, "true"], capture_output=True, text=True)
    assert (done.returncode, "MOCK_LINK is 'roce', but must be 'ib' or 'eth'" in done.stderr) == (2, True)


@pytest.mark.timeout(120)
def test_it_ends_with_the_command_and_leaves_no_file():
    with emulator(MLX5) as environment:
        folder = Path(environment["SYSFS_PATH"])
        assert "mlx5_0" in subprocess.check_output(["ibv_devices"], env=environment, text=True)
    while folder.exists():
        time.sleep(0.01)


def test_a_stopped_peer_still_answers_and_a_killed_one_is_cleaned_up(run_python):
    with (
        emulator(MLX5) as environment,
        subprocess.Popen(
            [sys.executable, "-c", PEER], env=environment, stdin=subprocess.PIPE, stdout=subprocess.PIPE
        ) as peer,
    ):
        peer.stdout.readline()
        source = f"""
            import contextlib, os, signal, pyverbs.cmid
            conn = pyverbs.connect("127.0.0.1", 7000, 60)
            remote = pyverbs.RemoteBuffer.from_bytes(conn.recv(timeout=60))
            os.kill({peer.pid}, signal.SIGSTOP)
            conn.read(found := bytearray(10), remote)
            print(found.decode())
            os.kill({peer.pid}, signal.SIGKILL)
            try:
                conn.recv(timeout=60)
            except ConnectionError:
                print("lost")
            while True:  # the peer's descriptors close one by one
                with contextlib.suppress(pyverbs.cmid.AddressError), pyverbs.listen("127.0.0.1", 7000):
                    break
        """
        try:
            done = run_python(source, env=environment)
        finally:
            peer.kill()
    assert (done.stdout, done.returncode) == ("still here\nlost\n", 0), done.stderr
