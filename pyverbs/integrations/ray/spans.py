"""Byte ranges of registered memory, joined so that one job reads them all."""

from collections.abc import Sequence
from typing import NamedTuple

from pyverbs.transfer import Layout, RemoteRegion
from pyverbs.transfer.layout import Geometry
from pyverbs.transfer.remote import Keys


class Span(NamedTuple):
    """Some bytes, and at least one, of a region that is a single array."""

    region: RemoteRegion
    offset: int
    nbytes: int


def gather(spans: Sequence[Span]) -> RemoteRegion:
    """Returns a region to read, with an array of bytes for each span. They must be of one engine."""
    first = spans[0].region
    keys = [
        Keys(
            max(span.region.keys[device].distance for span in spans),
            tuple(
                whole and whole[offset : offset + nbytes]
                for region, offset, nbytes in spans
                for whole in region.keys[device].buffers
            ),
        )
        for device in range(len(first.keys))
    ]
    geometry = Geometry([Layout("uint8", (span.nbytes,), (1,), 1) for span in spans])
    return RemoteRegion(first.engine_id, first.id, geometry, keys, write=False, read=True)
