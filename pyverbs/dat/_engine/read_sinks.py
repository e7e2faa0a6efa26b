"""The local memory of a read on iWARP, where the answer arrives as a write and so needs remote write access."""

from typing import Any

import pyverbs
from pyverbs import enums


class ReadSinks:
    """Registers a region again at its first read, under a key that the program never gives to a peer.

    With that access on the region's own key, a peer that may only read it could write it.
    """

    def __init__(self) -> None:
        self._twins: dict[pyverbs.MR, pyverbs.MR] = {}

    def of(self, local: Any) -> Any:
        if isinstance(local, list):
            return [self.of(part) for part in local]
        if not isinstance(local, pyverbs.MRSlice) or local.mr.access & enums.IBV_ACCESS_REMOTE_WRITE:
            return local
        mr = local.mr
        twin = self._twins.get(mr) or self._twins.setdefault(mr, mr.pd.register(memoryview(mr), remote_write=True))
        return twin[local.offset : local.offset + local.length]

    def forget(self, mr: pyverbs.MR) -> None:
        if twin := self._twins.pop(mr, None):
            twin.close()
