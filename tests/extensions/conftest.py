import os
import re
from pathlib import Path

import pytest

import pyverbs
from pyverbs.extensions.channel import Channel


@pytest.fixture
def channel(device):
    """The command channel of a context that holds no objects."""
    if not os.path.exists(f"{os.environ.get('SYSFS_PATH', '/sys')}/class/infiniband/{device}"):
        pytest.skip(f"{device} has no kernel part")
    with pyverbs.Context(name=device) as own:
        yield Channel(own.cmd_fd)


@pytest.fixture
def soft_roce(device):
    if not device.startswith("rxe"):
        pytest.skip(f"these are the answers of soft-RoCE, which {device} is not")


@pytest.fixture
def rdma_core(soft_roce, ctx):
    """The release of the libibverbs in use, which its file's name tells."""
    return int(re.search(r"/libibverbs\.so\.1\.\d+\.(\d+)", Path("/proc/self/maps").read_text())[1])
