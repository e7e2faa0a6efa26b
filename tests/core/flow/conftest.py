import os

import pytest

import pyverbs as v
from tests.core.flow.ports import Port


@pytest.fixture
def mac():
    """A local address that no other test has."""
    return b"\x02" + os.urandom(5)


@pytest.fixture
def sender(device, need):
    """In a context of its own: a ConnectX does not hand a context its own frames."""
    need("flow_steering")
    with v.open_device(device) as own:
        yield Port(v.PD(own))
