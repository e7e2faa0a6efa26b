"""Two soft-RoCE devices, each on an interface of its own, in the guest."""

import os
import subprocess

import numpy as np
import pytest

from pyverbs import transfer
from tests.transfer.sides import PATIENCE, Pair, noise, until

PAGES, SIZE = 2048, 1024


def shell(command):
    subprocess.run(command, shell=True, check=True)


@pytest.fixture
def devices(device):
    if device != "rxe0" or not os.path.exists("/run/job"):
        pytest.skip(f"{device} has no second device whose link a test may take down; the soft-RoCE guest does")
    shell("ip link add d1 type dummy; ip address add 198.51.100.1/24 dev d1; ip link set d1 up")
    shell("rdma link add rxe1 type rxe netdev d1")
    yield [device, "rxe1"]
    shell("ip link set d0 up; rdma link delete rxe1; ip link delete d1")


def test_links_go_down_in_the_middle_of_a_job(devices):
    source, target = noise(PAGES, SIZE), np.zeros((PAGES, SIZE), np.uint8)
    slots = np.random.default_rng(0).permutation(PAGES)
    with transfer.Engine("127.0.0.1", devices=devices) as near, transfer.Engine("127.0.0.1", devices=devices) as far:
        pair = Pair(near, far)
        local, remote = pair.regions(source, target)

        def counts(key):
            return [near.stats()["devices"][name][key] for name in devices]

        def job_across(command):
            target[:] = 0
            with pair.peer._scheduler.lock:  # which holds the progress threads: half of each share is yet to be posted
                job = pair.peer.write(local, remote, remote_pages=slots, notify=b"whole")
                until(target[slots[PAGES // 2]].all)
                shell(command)
                assert not target.all()
            return job

        pair.peer.write(local, remote, remote_pages=slots).wait(PATIENCE)
        assert counts("bytes") == [source.nbytes // 2] * 2

        job_across("ip link set d1 down")
        assert far.notification(PATIENCE).data == b"whole" and (target[slots] == source).all()
        assert counts("retries") == counts("failures") == [0, 1]

        # The pages are reused, and the link comes back: no late write may land.
        target[:] = 0
        shell("ip link set d1 up")
        until(lambda: "2 links up" in repr(pair.peer))
        assert not target.any()

        job = job_across("ip link set d1 down")
        job.wait(PATIENCE)
        assert (target[slots] == source).all() and near.stats()["failures"] == 0

        # With its only link down, a job waits for that to come back.
        target[:] = 0
        shell("ip link set d0 down")
        job = pair.peer.write(local, remote, remote_pages=slots)
        until(lambda: "0 links up" in repr(pair.peer))
        assert not job.done()
        shell("ip link set d0 up")
        job.wait(PATIENCE)
        assert (target[slots] == source).all()
