"""Real clusters, in which Dask finds rdma:// by itself."""

import contextlib
import os
import re
import shlex
import signal
import subprocess
import sys

import dask.array as da
import numpy as np
import pytest
from distributed import Client, LocalCluster, Security, wait

from tests.integrations import programs


@contextlib.contextmanager
def started(command):
    with subprocess.Popen([sys.executable, "-m", *command], start_new_session=True) as process:
        try:
            yield process
        finally:
            os.killpg(process.pid, signal.SIGKILL)


def test_the_manuals_cluster_survives_a_killed_worker(tmp_path, monkeypatch):
    (text,) = (block for block in programs.blocks("dask.md", "sh") if "dask scheduler" in block)
    text = text.replace("ib0", "lo").replace("192.0.2.1", "127.0.0.1")
    scheduler, worker = (shlex.split(line, comments=True) for line in text.splitlines())
    monkeypatch.setenv("DASK_TEMPORARY_DIRECTORY", str(tmp_path))
    with (
        started(scheduler),
        started([*worker, "--nworkers", "2", "--nthreads", "1"]),
        Client("rdma://127.0.0.1:8786", timeout=120) as client,
    ):
        client.wait_for_workers(2, timeout=120)
        workers = client.scheduler_info()["workers"]
        assert all(
            address.startswith("rdma://") and info["nanny"].startswith("rdma://") for address, info in workers.items()
        )

        rows = da.arange(1 << 20, chunks=1 << 17).reshape(1024, 1024).persist()
        wait(rows, timeout=60)
        victim = max(workers, key=lambda address: len(client.has_what()[address]))
        os.kill(client.run(os.getpid)[victim], signal.SIGKILL)
        total = client.compute((rows + rows.T).rechunk((-1, 256))).result(timeout=120)

        expected = np.arange(1 << 20).reshape(1024, 1024)
        np.testing.assert_array_equal(total, expected + expected.T)
        client.wait_for_workers(2, timeout=120)  # its nanny starts another
        assert victim not in client.nthreads()


def test_the_example():
    result = programs.run(programs.EXAMPLES / "dask_rechunk.py", "127.0.0.1", "1024")
    assert result.stdout.startswith("rechunked 8192 KiB from (256, 1024) to (1024, 256)")
    assert len(set(re.findall(r"^rdma://127.0.0.1:\d+$", result.stdout, re.MULTILINE))) == 4


def test_the_manuals_program():
    (source,) = programs.blocks("dask.md")
    assert programs.run("-c", source).stdout.startswith("rdma://127.0.0.1:")


def test_a_cluster_that_requires_encryption_does_not_start():
    security = Security(require_encryption=True)
    with pytest.raises(RuntimeError) as caught:
        LocalCluster(n_workers=0, protocol="rdma", host="127.0.0.1", security=security, dashboard_address=None)
    assert "has none; use tls://" in str(caught.getrepr(style="short"))
