"""What a transfer engine reads from others: a RemoteRegion's bytes, an address, the handshake and a peer's messages."""

import pickle
import zlib

from pyverbs import ArgumentError, RemoteBuffer
from pyverbs.transfer import AuthenticationError, Layout, ProtocolError, RemoteRegion, control, handshake, session
from pyverbs.transfer.layout import Geometry
from pyverbs.transfer.remote import Keys

_ADDRESS = handshake.Address("192.0.2.1", 7, bytes(range(16)))
_LAYOUTS = [Layout("bfloat16", (4, 8), (16, 2), 2), Layout("uint8", (0,), (1,), 1)]
_KEYS = [Keys(distance, (RemoteBuffer(4096, 64, 7 + distance), None)) for distance in range(2)]
SEEDS = [
    RemoteRegion(bytes(8), bytes(8), Geometry(_LAYOUTS), _KEYS, True, False).to_bytes(),
    _ADDRESS.reveal().encode(),
    b"PVXF\1" + bytes(16),
    control.encode("hello", 0, ["192.0.2.1:7", "00" * 8, [[0, "RoCE"]]])[4:],
]


def _region(data: bytes) -> bool:
    try:
        region = RemoteRegion.from_bytes(data)
    except ArgumentError as error:
        assert str(error).isprintable()
        return False
    assert region.to_bytes() == data and pickle.loads(pickle.dumps(region)) == region and repr(region).isprintable()
    for keys in region.keys:
        assert [buffer.length if buffer else 0 for buffer in keys.buffers] == [one.nbytes for one in region.layouts]
    known = Geometry(_LAYOUTS)
    if region.geometry.fingerprint != known.fingerprint:
        assert str(known.mismatch(region.geometry, False)).isprintable()
    return True


def _address(data: bytes) -> bool:
    text = data.decode(errors="replace")
    try:
        address = handshake.Address.parse(text)
    except ArgumentError as error:
        assert "HOST:PORT/SECRET" in str(error) and _ADDRESS.secret.hex()[:8] not in str(error)
        return False
    assert handshake.Address.parse(address.reveal()) == address and address.secret.hex() in text.lower()
    return True


def _handshake(data: bytes) -> bool:
    """As a stranger's response, as a verdict, and as a listener's challenge."""
    own = handshake.challenge()
    assert handshake.judge(_ADDRESS.secret, own, data) == handshake.REFUSAL
    try:
        handshake.confirm(_ADDRESS, handshake.respond(_ADDRESS, own)[1], data)
    except AuthenticationError:
        pass
    else:
        raise AssertionError("a verdict was forged")
    try:
        response, verdict = handshake.respond(_ADDRESS, data)
    except ProtocolError:
        assert len(data) != 21 or data[:5] != b"PVXF\1"
        return False
    assert handshake.judge(_ADDRESS.secret, data, response) == verdict != handshake.REFUSAL
    assert handshake.judge(_ADDRESS.secret, own, response) == handshake.REFUSAL, "a response was replayed"
    assert handshake.judge(bytes(16), data, response) == handshake.REFUSAL
    return True


def _greeting(data: bytes) -> bool:
    try:
        kind, _, values = control.decode(data)
        greeting = session.read_greeting(kind, values)
    except ProtocolError:
        return False
    assert greeting.name.isprintable() and 0 < len(greeting.ports) <= 64
    assert all(type(port.device) is int and type(port.fabric) is str for port in greeting.ports)
    return True


def check(data: bytes) -> None:
    _region(data[:-4] + zlib.crc32(data[:-4]).to_bytes(4, "big"))  # no search would get past the checksum
    accepted = [reader(data) for reader in (_region, _address, _handshake, _greeting)]
    if data in SEEDS:
        assert accepted[SEEDS.index(data)], "a valid input was refused"
