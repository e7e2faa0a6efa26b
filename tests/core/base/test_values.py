"""Endpoints, remote buffers, GIDs, attribute sets and errors, none of which needs a device."""

import errno
import pickle

import pytest
from hypothesis import given
from hypothesis import strategies as st

import pyverbs
from fuzz import values
from pyverbs import GID, Endpoint, RemoteBuffer
from pyverbs import enums as e

gids = st.none() | st.binary(min_size=16, max_size=16)
endpoints = st.builds(
    Endpoint,
    st.integers(0, 2**24 - 1),
    st.integers(0, 2**24 - 1),
    st.integers(0, 2**16 - 1),
    gids,
    st.sampled_from([None, 256, 4096]),
    qp_type=st.sampled_from([None, e.IBV_QPT_RC, e.IBV_QPT_UD]),
    qkey=st.integers(0, 2**32 - 1),
    alt_gid=gids,
)
remotes = st.builds(RemoteBuffer, st.integers(0, 2**63), st.integers(0, 2**62), st.integers(0, 2**32 - 1))


@given(endpoints | remotes)
def test_a_value_survives_bytes_and_pickle(value):
    data = value.to_bytes()
    assert len(data) == value.SIZE
    for copy in (type(value).from_bytes(data), pickle.loads(pickle.dumps(value))):
        assert (copy, hash(copy), repr(copy)) == (value, hash(value), repr(value))
    assert b"_core" not in pickle.dumps(value)


def test_version_1_of_the_byte_forms():
    remote = bytes.fromhex("5201 0000000000001000 0000000000000008 00000102")
    assert RemoteBuffer.from_bytes(remote) == RemoteBuffer(4096, 8, 0x102)
    endpoint = Endpoint.from_bytes(
        bytes.fromhex("4501 02 01 00000011 00abcdef 11111111 0003 0400 10 00000000000000000000ffffc0000201") + bytes(16)
    )
    assert (endpoint.qp_type, endpoint.qp_num, endpoint.psn, endpoint.lid) == (e.IBV_QPT_RC, 17, 0xABCDEF, 3)
    assert (endpoint.mtu, endpoint.max_rd_atomic, endpoint.gid, endpoint.alt_gid) == (1024, 16, GID("192.0.2.1"), None)


@pytest.mark.parametrize("value", [Endpoint(1), RemoteBuffer(1, 2, 3)])
def test_wrong_bytes_are_refused_with_the_reason(value):
    data = value.to_bytes()
    for wrong, reason in [
        (b"", "long, not 0"),
        (data[:-1], "long"),
        (data + b"\0", "long"),
        (data[:1] + b"\2" + data[2:], "version 2"),
        (b"X" + data[1:], "not the bytes of"),
    ]:
        with pytest.raises(ValueError, match=reason):
            type(value).from_bytes(wrong)


@given(st.binary(min_size=Endpoint.SIZE - 2, max_size=Endpoint.SIZE - 2))
def test_any_bytes_give_the_same_endpoint_back_or_our_error(body):
    values.check(b"E\1" + body)  # which reads the bytes itself, to know which it must be


@given(endpoints | remotes, st.integers(0, 255))
def test_one_changed_byte_gives_another_value_or_our_error(value, byte):
    data = value.to_bytes()
    for position in range(len(data)):
        values.check(data[:position] + bytes([byte]) + data[position + 1 :])


@given(st.none() | st.integers(-12, 12), st.none() | st.integers(-12, 12))
def test_a_slice_is_pythons_own_unless_that_would_be_cut_short(start, stop):
    first, last = (default if n is None else n + 10 * (n < 0) for n, default in ((start, 0), (stop, 10)))
    if 0 <= first <= last <= 10:
        part = RemoteBuffer(100, 10, 1)[start:stop]
        assert range(part.addr, part.addr + len(part)) == range(100, 110)[start:stop]
    else:
        with pytest.raises(pyverbs.BoundsError):
            RemoteBuffer(100, 10, 1)[start:stop]


def test_a_gid_is_rebuilt_from_its_text():
    gid = GID("::ffff:10.0.0.1")
    assert str(gid) == gid.gid == "0000:0000:0000:0000:0000:ffff:0a00:0001"
    assert gid == GID(str(gid)) == GID("10.0.0.1") == GID(bytes(gid)) == pickle.loads(pickle.dumps(gid))
    with pytest.raises(ValueError, match="eight groups"):
        GID("fe80:1")


def test_fields_keep_their_values_apart():
    attr = pyverbs.QPAttr()
    names = [name for name in vars(pyverbs.QPAttr) if type(getattr(attr, name)) is int]
    assert len(names) == 23
    for value, name in enumerate(names, 100):
        setattr(attr, name, value)
    assert [getattr(attr, name) for name in names] == list(range(100, 123))
    assert f"qkey={attr.qkey}," in repr(attr)


def test_a_field_refuses_what_it_cannot_hold():
    with pytest.raises(OverflowError, match=r"GlobalRoute\.sgid_index must be between 0 and 255, not 257"):
        pyverbs.GlobalRoute(sgid_index=257)
    with pytest.raises(TypeError, match=r"QPCap\.max_send_wr must be an integer, not str"):
        pyverbs.QPCap("8")
    with pytest.raises(AttributeError, match=r"PortAttr\.lid is read-only"):
        pyverbs.PortAttr().lid = 1
    assert pyverbs.QPCap(16 / 2).max_send_wr == 8


def test_a_route_shows_only_in_a_global_path():
    route = pyverbs.GlobalRoute(dgid=GID("fe80::1"), sgid_index=3)
    attr = pyverbs.QPAttr()
    attr.ah_attr = pyverbs.AHAttr(is_global=1, gr=route)
    assert (attr.ah_attr.dgid, attr.ah_attr.sgid_index) == (route.dgid, 3)
    assert pyverbs.AHAttr(gr=route).dgid is None


@pytest.mark.parametrize("kind", [pyverbs.PyverbsRDMAError, pyverbs.WaitTimeoutError, pyverbs.PeerLostError])
def test_an_error_crosses_to_another_process_whole(kind):
    error = kind("it broke", errno.EINVAL)
    error.posted = 3
    copy = pickle.loads(pickle.dumps(error))
    assert (type(copy), str(copy)) == (kind, "it broke. Errno: 22, Invalid argument")
    assert (copy.error_code, copy.posted) == (errno.EINVAL, 3)
