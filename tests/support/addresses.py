"""The IP address at which RDMA CM reaches the device under test."""

import ipaddress
import os

import pytest


@pytest.fixture(scope="session")
def device_address(device):
    import pyverbs

    if device == "shm0":
        return "127.0.0.1"
    with pyverbs.open_device(device) as context:
        for entry in context.query_gid_table():
            if mapped := ipaddress.IPv6Address(entry.gid_str()).ipv4_mapped:
                return str(mapped)
    if "PYVERBS_TEST_ADDRESS" not in os.environ:
        pytest.skip(f"{device} has no IPv4 GID; on InfiniBand, set PYVERBS_TEST_ADDRESS to its IP-over-IB address")
    return os.environ["PYVERBS_TEST_ADDRESS"]


@pytest.fixture
def host(device_address, backend):
    """The device's address, with RDMA CM routed to the device in this process and its children."""
    return device_address
