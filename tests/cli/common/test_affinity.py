"""Both sides on one host get different CPUs, of those that the user allows."""

import os
import subprocess

import pytest

from pyverbs.cli.common.affinity import apart_from


@pytest.fixture
def process():
    with subprocess.Popen(["cat"], stdin=subprocess.PIPE) as cat:
        yield cat.pid


def test_the_cpus_are_shared_out_and_given_back(process):
    allowed = os.sched_getaffinity(0)
    with apart_from(process):
        ours, theirs = os.sched_getaffinity(0), os.sched_getaffinity(process)
    assert len(ours) == 1 and theirs == (allowed - ours or allowed)
    assert os.sched_getaffinity(0) == allowed


def test_with_one_cpu_nothing_changes(process):
    allowed, theirs = os.sched_getaffinity(0), os.sched_getaffinity(process)
    os.sched_setaffinity(0, {min(allowed)})
    try:
        with apart_from(process):
            assert (os.sched_getaffinity(0), os.sched_getaffinity(process)) == ({min(allowed)}, theirs)
    finally:
        os.sched_setaffinity(0, allowed)
