"""Addresses and parameters, which need no device."""

import socket
import threading

import pytest
from hypothesis import given
from hypothesis import strategies as st

from pyverbs import cm_enums as ce
from pyverbs._core.cm import address
from pyverbs.cmid import AddressError, AddrInfo, ConnParam


@given(st.ip_addresses(), st.integers(0, 65535))
def test_an_address_survives_its_sockaddr(ip, port):
    place = AddrInfo(dst=str(ip), dst_service=port).destination
    assert address.unpack(address.pack(place)) == place
    assert place[1] == port


def test_names_wildcards_and_scopes():
    assert AddrInfo(src="127.0.0.1", dst="localhost", dst_service="80").destination == ("127.0.0.1", 80)
    assert AddrInfo(src_service="7471", flags=ce.RAI_PASSIVE).source in [("0.0.0.0", 7471), ("::", 7471)]
    assert AddrInfo(dst="fe80::1%lo").destination == (f"fe80::1%{socket.if_nametoindex('lo')}", 0)


@pytest.mark.parametrize(
    ("arguments", "error"),
    [
        ({"dst": 5}, TypeError),
        ({"dst": "::1", "dst_service": 65536}, OverflowError),
        ({"dst": "::1", "dst_service": "65536"}, OverflowError),
        ({"dst": "127.0.0.1\0x"}, ValueError),
        ({"src": "::1", "dst": "127.0.0.1"}, ValueError),
        ({"dst": "localhost", "flags": ce.RAI_NUMERICHOST}, AddressError),
        ({"dst": "::1", "timeout": -1}, ValueError),
    ],
)
def test_bad_addresses(arguments, error):
    with pytest.raises(error):
        AddrInfo(**arguments)


def test_a_slow_resolver_is_left_behind(monkeypatch):
    released = threading.Event()

    def resolver(*_, flags, **__):
        if not flags & socket.AI_NUMERICHOST:
            released.wait()
        raise socket.gaierror

    monkeypatch.setattr(socket, "getaddrinfo", resolver)
    with pytest.raises(TimeoutError, match="not resolved"):
        AddrInfo(dst="slow", timeout=0.01)
    released.set()


def test_conn_param_checks_and_copies():
    data = bytearray(b"abc")
    param = ConnParam(data_len=2)
    assert param.private_data == b"\0\0"
    param.set_private_data(data)
    data[0] = 0
    assert param.private_data == b"abc"
    with pytest.raises(OverflowError, match=r"ConnParam\.depth"):
        ConnParam(depth=256)
    with pytest.raises(ValueError, match="255 bytes"):
        param.set_private_data(bytes(256))


def test_an_empty_address_is_filled_in_later():
    info = AddrInfo()
    assert (info.source, info.destination) == (None, None)
    info.get_addrinfo(dst="127.0.0.1", dst_service="7471")
    assert (info.source, info.destination) == (None, ("127.0.0.1", 7471))
