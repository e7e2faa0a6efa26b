"""The byte forms of Endpoint and RemoteBuffer, against a second reading of each.

The classes are compiled, so it is the branches of that reading which guide the search.
"""

import pickle
import struct
import sys

from pyverbs import GID, BoundsError, Endpoint, PyverbsError, RemoteBuffer, enums

SEEDS = [
    Endpoint(7, 9, 3, "fe80::1", 1024, qp_type=enums.IBV_QPT_RC, alt_gid="::ffff:192.0.2.1").to_bytes(),
    Endpoint(1).to_bytes(),
    RemoteBuffer(0x1000, 64, 0xABCD).to_bytes(),
]
Fields = dict[str, object] | None


def _endpoint_fields(data: bytes) -> Fields:
    if len(data) != 53 or data[0] != ord("E") or data[1] != 1:
        return None
    qp_type, flags, qp_num, psn, qkey, lid, mtu, reads, gid, alt_gid = struct.unpack(">2xBBIIIHHB16s16s", data)
    if qp_num >= 1 << 24 or psn >= 1 << 24 or mtu not in (0, 256, 512, 1024, 2048, 4096):
        return None
    if qp_type and not enums.IBV_QPT_RC <= qp_type <= enums.IBV_QPT_XRC_RECV:
        return None
    return {
        "qp_type": qp_type or None,
        "flags": flags,
        "qp_num": qp_num,
        "psn": psn,
        "qkey": qkey,
        "lid": lid,
        "mtu": mtu or None,
        "max_rd_atomic": reads,
        "gid": GID(gid) if any(gid) else None,
        "alt_gid": GID(alt_gid) if any(alt_gid) else None,
    }


def _remote_fields(data: bytes) -> Fields:
    if len(data) != 22 or data[0] != ord("R") or data[1] != 1:
        return None
    addr, length, rkey = struct.unpack(">2xQQI", data)
    return {"addr": addr, "length": length, "rkey": rkey} if addr + length < 1 << 64 else None


def _check_slices(remote: RemoteBuffer) -> None:
    """A slice lies where it should, or is refused."""
    cut = remote.rkey
    if remote.length <= sys.maxsize:  # the most that len() can return
        assert len(remote) == remote.length
    try:
        head, tail = remote[:cut], remote[cut:]
    except BoundsError:
        assert cut > remote.length
        return
    assert (head.addr, head.length, head.rkey) == (remote.addr, cut, remote.rkey)
    assert (tail.addr, tail.length, tail.rkey) == (remote.addr + cut, remote.length - cut, remote.rkey)


def check(data: bytes) -> None:
    for kind, fields in (Endpoint, _endpoint_fields(data)), (RemoteBuffer, _remote_fields(data)):
        try:
            value = kind.from_bytes(data)
        except PyverbsError as error:
            assert fields is None, f"a valid {kind.__name__} was refused"
            assert isinstance(error, ValueError) and str(error).isprintable()
            continue
        assert fields is not None, f"an invalid {kind.__name__} was accepted"
        assert {name: getattr(value, name) for name in fields} == fields
        assert value.to_bytes() == data
        for copy in kind(**fields), pickle.loads(pickle.dumps(value)), kind.from_bytes(memoryview(data)):
            assert copy == value and hash(copy) == hash(value)
        assert repr(value).isprintable()
        if isinstance(value, RemoteBuffer):
            _check_slices(value)
