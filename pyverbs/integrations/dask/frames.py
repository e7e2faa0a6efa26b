"""A Dask message, which is a list of frames, as messages of a connection. docs/reference/wire-format.md has the format.

The head holds the small frames. Each large buffer follows as a message of its own, so that it lands in memory of its
own, which Dask can free without the others.
"""

import struct
from typing import TypeAlias

from distributed.protocol.utils import host_array
from distributed.utils import ensure_memoryview

from pyverbs import ProtocolError

MOST_COPIED = 128 << 10  # bytes of a buffer; below this, a copy costs less than the round trips of a large message

Frame: TypeAlias = bytes | bytearray | memoryview

_TAG, _VERSION = b"D", 1
_START = struct.Struct(">cBI")  # tag, version, frames
_IN_HEAD, _BEGINS_BUFFER, _CONTINUES_BUFFER = range(3)


def pack(frames: list[Frame]) -> tuple[bytes, list[list[memoryview]]]:
    """Returns the head, and the frames of each large buffer."""
    # Dask cuts an array into shards, and joins them with no copy only if they arrive in one buffer.
    runs: list[list[memoryview]] = []
    last_owner = None
    for frame in frames:
        if (owner := frame.obj if isinstance(frame, memoryview) else frame) is not last_owner:
            runs.append([])
        runs[-1].append(ensure_memoryview(frame))
        last_owner = owner
    places, small, large = [], [], []
    for run in runs:
        if sum(map(len, run)) <= MOST_COPIED:
            places += [_IN_HEAD] * len(run)
            small += run
        else:
            places += [_BEGINS_BUFFER] + [_CONTINUES_BUFFER] * (len(run) - 1)
            large.append(run)
    table = struct.pack(f">{len(frames)}Q", *[len(frame) for run in runs for frame in run])
    return b"".join([_START.pack(_TAG, _VERSION, len(frames)), table, bytes(places), *small]), large


def unpack(head: bytes) -> tuple[list[Frame], list[memoryview]]:
    """Returns the frames, and the buffers to receive into: the large frames are views of those."""
    try:
        tag, version, count = _START.unpack_from(head)
        if (tag, version) != (_TAG, _VERSION):
            raise ValueError
        lengths = struct.unpack_from(f">{count}Q", head, _START.size)
        position = _START.size + 9 * count
        places, sizes = head[position - count : position], [0]
        for length, place in zip(lengths, places, strict=True):
            if place == _BEGINS_BUFFER:
                sizes.append(length)
            elif place == _IN_HEAD:
                sizes[0] += length
            elif place == _CONTINUES_BUFFER and len(sizes) > 1:
                sizes[-1] += length
            else:
                raise ValueError
        if position + sizes[0] != len(head):
            raise ValueError
    except (ValueError, struct.error):
        raise ProtocolError(
            f"the peer does not speak version {_VERSION} of Dask's rdma://; check the port, and install the same "
            "pyverbs-ng on both sides"
        ) from None
    buffers = [host_array(size) for size in sizes[1:]]
    frames: list[Frame] = []
    unused, view = iter(buffers), memoryview(head)
    for length, place in zip(lengths, places, strict=True):
        if place == _IN_HEAD:
            frames.append(bytearray(view[position : position + length]))  # writable and aligned
            position += length
        else:
            if place == _BEGINS_BUFFER:
                rest = next(unused)
            frames.append(rest[:length])
            rest = rest[length:]
    return frames, buffers
