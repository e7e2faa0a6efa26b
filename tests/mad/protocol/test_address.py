import pytest
from hypothesis import given
from hypothesis import strategies as st

import pyverbs
from pyverbs import mad

ROUTE = mad.Route(bytes(range(16)), 0x12345, 3, 64, 0x68)
ADDRESS = mad.Address(0xABCDEF, mad.GSI_Q_KEY, 0x1234, 2, 5, 0x41, ROUTE)
VERSION_1 = bytes.fromhex("4d414441 01 abcdef 80010000 1234 0002 c1 512345 03 40 68 0000000000") + ROUTE.gid


def bits(count):
    return st.integers(0, (1 << count) - 1)


ROUTES = st.builds(mad.Route, st.binary(min_size=16, max_size=16), bits(20), bits(8), bits(8), bits(8))


@given(st.builds(mad.Address, bits(24), bits(32), bits(16), bits(16), bits(4), bits(7), st.none() | ROUTES))
def test_an_address_survives_its_bytes(address):
    assert mad.Address.from_bytes(memoryview(address.to_bytes())) == address


def test_the_bytes_of_version_1():
    assert ADDRESS.to_bytes() == VERSION_1


@pytest.mark.parametrize(
    ("data", "error"),
    [
        (bytes(44), "not the bytes of a mad.Address"),
        (VERSION_1[:-1], "44 bytes, not 43"),
        (VERSION_1 + b"\n", "44 bytes, not 45"),
        (b"MADA\2" + bytes(70), "version 2"),
        (VERSION_1.hex(), "must be bytes"),
    ],
)
def test_other_bytes_are_refused(data, error):
    with pytest.raises(pyverbs.PyverbsUserError, match=error):
        mad.Address.from_bytes(data)


def test_a_redirect_carries_the_route():
    here = mad.Address(1, mad.GSI_Q_KEY, 9, 2, path_bits=0x41, route=mad.Route(bytes(16), sgid_index=3))
    assert here.redirected(ADDRESS.class_port_info(1), 2) == ADDRESS
