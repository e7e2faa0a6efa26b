"""The local side of a request, and the privileges that it needs."""

from typing import Protocol

import pyverbs
from pyverbs.dat.constants import ReturnSubtype
from pyverbs.dat.errors import InvalidParameterError, PrivilegesViolationError, ProtectionViolationError


class Region(Protocol):
    def check_open(self) -> None: ...


class LocalRange:
    """A range of a registered region."""

    __slots__ = ("length", "memory", "region", "sink_in", "source_in")

    region: Region
    memory: pyverbs.MRSlice
    length: int
    # The region's PD if it allows that use, else None: a post checks zone and privilege in one comparison.
    source_in: pyverbs.PD | None
    sink_in: pyverbs.PD | None


def gather(local: object, pd: pyverbs.PD, fills: bool | None) -> tuple[pyverbs.MRSlice | list[pyverbs.MRSlice], int]:
    """Checks the local side of a request, and returns it as the core takes it, with its length."""
    parts = [usable(part, pd, fills) for part in (local if isinstance(local, list | tuple) else [local])]
    slices = [part.memory for part in parts if part.length]
    return slices[0] if len(slices) == 1 else slices, sum(map(len, slices))


def usable(part: object, pd: pyverbs.PD, fills: bool | None) -> LocalRange:
    """With `fills` None, the use is not known yet, and only the zone is checked."""
    if not isinstance(part, LocalRange):
        raise InvalidParameterError(
            f"local memory must be an LMR, a slice of one, or a list of those, not {type(part).__name__}"
        )
    part.region.check_open()
    use = "WRITE" if fills else "READ"
    if part.memory.mr.pd is not pd:
        raise ProtectionViolationError(
            "the LMR is in another protection zone; make it from the endpoint's", ReturnSubtype[f"PROTECTION_{use}"]
        )
    if fills is not None and (part.sink_in if fills else part.source_in) is None:
        raise PrivilegesViolationError(
            f"this request needs an LMR made with Privilege.LOCAL_{use}", ReturnSubtype[f"PRIVILEGES_{use}"]
        )
    return part
