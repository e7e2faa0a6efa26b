"""A region as its peers know it, and its byte form. docs/reference/formats.md has the format."""

import struct
import zlib
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

from pyverbs import ArgumentError, RemoteBuffer
from pyverbs._support import buffers
from pyverbs.transfer.layout import MAX_ARRAYS, MAX_DIMENSIONS, MAX_DTYPE, Geometry, Layout

if TYPE_CHECKING:
    from typing_extensions import Buffer

MAX_BYTES = 16 << 20
MAX_DEVICES = 64

_TAG, _VERSION = b"T", 1
_HEADER = struct.Struct(">cB8s8sBBI")  # tag, version, engine, region, access, devices, arrays
_ARRAY = struct.Struct(">BBI")  # bytes of the dtype's name, dimensions, itemsize
_KEY = struct.Struct(">QI")  # address, rkey
_CRC = struct.Struct(">I")
_WRITE, _READ = 1, 2


class Keys(NamedTuple):
    """A region on one device: how far that is from the memory, and each array's buffer, or None if it is empty."""

    distance: int
    buffers: tuple[RemoteBuffer | None, ...]


class RemoteRegion:
    """What a peer needs to reach a region: from region.remote(), or from_bytes(). It can be pickled."""

    def __init__(
        self, engine_id: bytes, region_id: bytes, geometry: Geometry, keys: Sequence[Keys], write: bool, read: bool
    ) -> None:
        self.engine_id, self.id, self.geometry, self.keys = engine_id, region_id, geometry, tuple(keys)
        self.remote_write, self.remote_read = write, read

    @property
    def layouts(self) -> tuple[Layout, ...]:
        """The dtype, shape and strides of each array."""
        return self.geometry.layouts

    @property
    def num_pages(self) -> int:
        """The length of the shortest first axis; 0 if the arrays cannot be cut into pages."""
        return self.geometry.num_pages

    @property
    def nbytes(self) -> int:
        """The bytes of all the arrays."""
        return sum(self.geometry.sizes)

    def to_bytes(self) -> bytes:
        """Returns bytes, with a version, for from_bytes() in any process. They are of no use without the address."""
        access = _WRITE * self.remote_write | _READ * self.remote_read
        parts = [_HEADER.pack(_TAG, _VERSION, self.engine_id, self.id, access, len(self.keys), len(self.layouts))]
        parts.append(bytes(keys.distance for keys in self.keys))
        for at, (dtype, shape, strides, itemsize) in enumerate(self.layouts):
            parts += _ARRAY.pack(len(dtype.encode()), len(shape), itemsize), dtype.encode()
            parts.append(struct.pack(f">{len(shape)}Q{len(shape)}q", *shape, *strides))
            parts += [_KEY.pack(one.addr, one.rkey) for keys in self.keys if (one := keys.buffers[at])]
        body = b"".join(parts)
        if len(body) + _CRC.size > MAX_BYTES:
            raise ArgumentError(f"this region's byte form passes the limit of {MAX_BYTES}; split its list of arrays")
        return body + _CRC.pack(zlib.crc32(body))

    @classmethod
    def from_bytes(cls, data: "Buffer") -> "RemoteRegion":
        """Reads what to_bytes() gave. Anything else raises ArgumentError."""
        with buffers.view_of(data) as view:
            if view.nbytes > MAX_BYTES:
                raise ArgumentError(f"the bytes of a RemoteRegion are {MAX_BYTES} long at most, not {view.nbytes}")
            raw = view.tobytes()
        if raw[:1] != _TAG or len(raw) < 2:
            raise ArgumentError("these are not the bytes of a RemoteRegion; pass region.remote().to_bytes()")
        if raw[1] != _VERSION:
            raise ArgumentError(f"this is version {raw[1]} of a RemoteRegion, and we know 1; upgrade pyverbs-ng")
        try:
            body = raw[: -_CRC.size]
            if _CRC.pack(zlib.crc32(body)) != raw[-_CRC.size :]:
                raise ValueError("the checksum is wrong")
            return cls(*_parse(body))
        except (ValueError, struct.error) as error:
            raise ArgumentError(
                f"the bytes of this RemoteRegion are cut short or damaged ({error}); hand over all of to_bytes(), "
                "as binary"
            ) from None

    def __reduce__(self) -> tuple[Any, ...]:
        return _from_bytes, (self.to_bytes(),)

    def __eq__(self, other: object) -> bool:
        return self.to_bytes() == other.to_bytes() if isinstance(other, RemoteRegion) else NotImplemented

    def __hash__(self) -> int:
        return hash(self.id)

    def __repr__(self) -> str:
        access = f"remote_write={self.remote_write} remote_read={self.remote_read}"
        return f"<RemoteRegion {len(self.layouts)} arrays, {self.num_pages} pages, {self.nbytes} bytes, {access}>"


RemoteRegion.__module__ = "pyverbs.transfer"  # where pickles look for it


def _parse(body: bytes) -> tuple[bytes, bytes, Geometry, list[Keys], bool, bool]:
    position = 0

    def take(form: str) -> tuple[Any, ...]:
        nonlocal position
        start, position = position, position + struct.calcsize(form)
        return struct.unpack_from(form, body, start)

    _, _, engine_id, region_id, access, devices, arrays = take(_HEADER.format)
    if access > _WRITE | _READ or not 0 < devices <= MAX_DEVICES or arrays > MAX_ARRAYS:
        raise ValueError("a field of the header is out of range")
    distances = take(f"{devices}B")
    layouts, columns = [], []
    for _ in range(arrays):
        length, dimensions, itemsize = take(_ARRAY.format)
        if length > MAX_DTYPE or dimensions > MAX_DIMENSIONS:
            raise ValueError("an array is past the limits")
        dtype = take(f"{length}s")[0].decode()
        layouts.append(layout := Layout(dtype, take(f">{dimensions}Q"), take(f">{dimensions}q"), itemsize))
        size = layout.nbytes
        keys = [take(_KEY.format) for _ in distances if size]
        columns.append([RemoteBuffer(address, size, rkey) for address, rkey in keys])
    if position != len(body):
        raise ValueError("bytes are left over")
    rows = [Keys(far, tuple(one[at] if one else None for one in columns)) for at, far in enumerate(distances)]
    return engine_id, region_id, Geometry(layouts), rows, bool(access & _WRITE), bool(access & _READ)


def _from_bytes(data: bytes) -> RemoteRegion:
    """For pickles. cloudpickle, which Ray and Dask use, would copy a class method with all that it refers to."""
    return RemoteRegion.from_bytes(data)
