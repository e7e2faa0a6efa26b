"""Running programs on shm0."""

import contextlib
import os
import subprocess
import sys
import time
from pathlib import Path

ON_SHM = [sys.executable, "-m", "pyverbs", "run", "--"]


def run(*command, **variables):
    """Returns the output of a program, which must succeed."""
    result = subprocess.run(
        command,
        env=os.environ | variables,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        errors="replace",
        timeout=90,
        start_new_session=True,
    )
    assert result.returncode == 0, result.stdout
    return result.stdout


@contextlib.contextmanager
def serving(*command):
    """Starts a program, and waits until it listens for a client, over TCP or RDMA CM."""
    with subprocess.Popen([*ON_SHM, *command], stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True) as server:
        try:
            deadline = time.monotonic() + 30
            while not listening(server.pid):
                assert server.poll() is None, server.stdout.read()
                assert time.monotonic() < deadline
                time.sleep(0.01)
            yield server
        finally:
            server.kill()


def descriptors(pid):
    targets = {}
    for path in Path(f"/proc/{pid}/fd").iterdir():
        with contextlib.suppress(FileNotFoundError):
            targets[int(path.name)] = os.readlink(path)
    return targets


def socket_rows(pid, table, inode_column):
    """The rows of a table in /proc/net that describe the process's sockets."""
    path, owned = Path("/proc/net", table), set(descriptors(pid).values())
    rows = [line.split() for line in path.read_text().splitlines()[1:]] if path.exists() else []
    return [row for row in rows if f"socket:[{row[inode_column]}]" in owned]


def listening(pid):
    tcp = any(row[3] == "0A" for table in ("tcp", "tcp6") for row in socket_rows(pid, table, 9))
    return tcp or any(row[3] == "00010000" and "/port/" in row[-1] for row in socket_rows(pid, "unix", 6))
