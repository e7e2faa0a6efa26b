"""The IP address at which RDMA CM reaches the device under test."""

import functools
import ipaddress
import json
import os
import subprocess

import pytest

from tests.guest import PATH


@functools.cache
def _listed(*command):
    return json.loads(subprocess.check_output(command, env={"PATH": PATH}))


def address_of(context):
    """Returns None if the device has no IPv4 address that can be found."""
    from tests.support.features import is_iwarp

    if context.name == "shm0":
        return "127.0.0.1"
    if "PYVERBS_TEST_ADDRESS" in os.environ:
        return os.environ["PYVERBS_TEST_ADDRESS"]
    for entry in context.query_gid_table():
        if mapped := ipaddress.IPv6Address(entry.gid_str()).ipv4_mapped:
            return str(mapped)
    if is_iwarp(context):  # whose GID is a MAC address
        (link,) = _listed("rdma", "-j", "link", "show", f"{context.name}/{context.port_num}")
        for interface in _listed("ip", "-j", "-4", "address", "show", link["netdev"]):
            return interface["addr_info"][0]["local"]
    return None


@pytest.fixture(scope="session")
def device_address(device, need):
    import pyverbs

    need("cm")
    with pyverbs.open_device(device) as context:
        address = address_of(context)
    if address is None:
        pytest.skip(f"{device} has no IPv4 GID; on InfiniBand, set PYVERBS_TEST_ADDRESS to its IP-over-IB address")
    return address


@pytest.fixture
def host(device_address, backend):
    """The device's address, with RDMA CM routed to the device in this process and its children."""
    return device_address


@pytest.fixture
def tcp_host(lacks, backend, request):
    """Where sides that meet over TCP listen: `host`, or loopback if the device has no address of its own."""
    return "127.0.0.1" if "cm" in lacks else request.getfixturevalue("device_address")
