"""Reading and resetting port counters, many ports at a time."""

import functools
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import TypeVar

from pyverbs.mad.fabric.queries import Fabric
from pyverbs.mad.formats.constants import Method
from pyverbs.mad.formats.general import ClassPortInfo
from pyverbs.mad.formats.layout import Layout
from pyverbs.mad.formats.performance import AdditionalPortCounters, PortCounters, PortCountersExtended
from pyverbs.mad.protocol.errors import MadError

L = TypeVar("L", bound=Layout)

_EXTENDED, _EXTENDED_DATA_ONLY, _XMIT_WAIT, _QP1_DROPPED = 1 << 9, 1 << 10, 1 << 12, 1 << 15
_EXTENDED_ERRORS = 1 << 1  # of the second mask
TRAFFIC_COUNTERS = ("xmit_data", "rcv_data", "xmit_packets", "rcv_packets")
CAST_COUNTERS = tuple(name for name in PortCountersExtended.FIELDS if "cast_" in name)
_NOT_ERRORS = {*TRAFFIC_COUNTERS, "xmit_wait", "port_select", "counter_select", "counter_select2"}
ERROR_COUNTERS = tuple(name for name in PortCounters.FIELDS if name not in _NOT_ERRORS)


@functools.lru_cache(maxsize=64)
def _sources(mask: int, mask2: int, extended: bool) -> dict[str, tuple[bool, int, int]]:
    """For each counter of such a port: whether PortCountersExtended has it, its shift there, and its maximum."""
    names = [*ERROR_COUNTERS, *TRAFFIC_COUNTERS, *["xmit_wait"] * bool(mask & _XMIT_WAIT)]
    if not mask & _QP1_DROPPED:
        names.remove("qp1_dropped")
    wide = [*TRAFFIC_COUNTERS, *CAST_COUNTERS * bool(mask & _EXTENDED)] if extended else []
    wide_layout = PortCountersExtended
    if extended and mask2 & _EXTENDED_ERRORS:
        wide, wide_layout = wide + names, AdditionalPortCounters
    sources = {}
    for name in [*names, *wide]:
        layout = wide_layout if name in wide else PortCounters
        field = layout.FIELDS[name]
        sources[name] = name in wide, layout.SIZE * 8 - field.offset - field.bits, (1 << field.bits) - 1
    return sources


@functools.lru_cache(maxsize=64)
def _error_bits(mask: int, mask2: int, extended: bool) -> tuple[int, int]:
    """Where such a port's error counters lie in PortCounters, and in PortCountersExtended."""
    bits = [0, 0]
    for name, (wide, shift, most) in _sources(mask, mask2, extended).items():
        bits[wide] |= most << shift if name in ERROR_COUNTERS else 0
    return bits[0], bits[1]


def _number(attribute: Layout | None) -> int:
    """A fabric has too many counters to read field by field."""
    return int.from_bytes(bytes(attribute or b""), "big")


@dataclass
class Counters:
    """One port's counters. `extended` is None if it has none; if `error` is set, something was not read or reset."""

    lid: int
    port: int
    capability_mask: int = 0
    basic: PortCounters | None = None
    extended: PortCountersExtended | None = None
    error: MadError | None = None
    capability_mask2: int = 0

    def _sources(self) -> dict[str, tuple[bool, int, int]]:
        return _sources(self.capability_mask, self.capability_mask2, self.extended is not None)

    def values(self) -> dict[str, int]:
        """The counters that the port has, each from its widest source."""
        if self.basic is None and not isinstance(self.extended, AdditionalPortCounters):
            return {}
        bits = _number(self.basic), _number(self.extended)
        return {name: bits[wide] >> shift & most for name, (wide, shift, most) in self._sources().items()}

    def errors(self) -> dict[str, int]:
        """The error counters that are not zero."""
        return {name: value for name, value in self.values().items() if value and name in ERROR_COUNTERS}

    def has_errors(self) -> bool:
        """Whether errors() has any, in a fraction of its time."""
        narrow, wide = _error_bits(self.capability_mask, self.capability_mask2, self.extended is not None)
        return bool(_number(self.basic) & narrow or (wide and _number(self.extended) & wide))

    def saturated(self) -> list[str]:
        """The counters that are stuck at their maximum. They count no more until they are reset."""
        sources = self._sources()
        return [name for name, value in self.values().items() if value == sources[name][2]]


def read_counters(
    fabric: Fabric,
    ports: Iterable[tuple[int, int]],
    *,
    reset: bool = False,
    errors_only: bool = False,
    progress: Callable[[int], object] | None = None,
) -> list[Counters]:
    """Reads each (LID, port). With `reset`, then zeroes the counters of those that were read in full.

    `errors_only` asks each port once, not twice. The traffic counters may then be the narrow ones, which fill quickly.
    """
    readings = [Counters(lid, port) for lid, port in ports]
    asked = 0

    def ask(method: Method, layout: type[L], requests: list[tuple[int, bytes]]) -> list[L | MadError]:
        nonlocal asked
        results = fabric.performance(method, layout, requests, (lambda n: progress(asked + n)) if progress else None)
        asked += len(requests)
        return results

    def each(method: Method, layout: type[L], among: list[Counters], **fields: int) -> list[tuple[Counters, L]]:
        chosen = [reading for reading in among if not reading.error]
        selects = {port: bytes(layout(port_select=port, **fields)) for port in {reading.port for reading in chosen}}
        good = []
        for reading, result in zip(
            chosen, ask(method, layout, [(r.lid, selects[r.port]) for r in chosen]), strict=True
        ):
            if isinstance(result, MadError):
                reading.error = result
            else:
                good.append((reading, result))
        return good

    lids = list(dict.fromkeys(reading.lid for reading in readings))
    blank = bytes(ClassPortInfo())
    masks = {
        lid: info if isinstance(info, MadError) else (info.capability_mask, info.capability_mask2)
        for lid, info in zip(lids, ask(Method.GET, ClassPortInfo, [(lid, blank) for lid in lids]), strict=True)
    }
    for reading in readings:
        if isinstance(found := masks[reading.lid], MadError):
            reading.error = found
        else:
            reading.capability_mask, reading.capability_mask2 = found
    wide_errors = [reading for reading in readings if reading.capability_mask2 & _EXTENDED_ERRORS]
    narrow_errors = [reading for reading in readings if not reading.capability_mask2 & _EXTENDED_ERRORS]
    wide_data = [reading for reading in narrow_errors if reading.capability_mask & (_EXTENDED | _EXTENDED_DATA_ONLY)]
    for reading, basic in each(Method.GET, PortCounters, narrow_errors if errors_only else readings):
        reading.basic = basic
    for layout, among in (
        (PortCountersExtended, [] if errors_only else wide_data),
        (AdditionalPortCounters, wide_errors),
    ):
        for reading, extended in each(Method.GET, layout, among):
            reading.extended = extended
    if reset:
        each(Method.SET, PortCounters, readings, counter_select=0xFFFF, counter_select2=0x03)
        each(Method.SET, PortCountersExtended, wide_data, counter_select=0xFF)
        each(Method.SET, PortCountersExtended, wide_errors, counter_select=0xFF, counter_select2=0x3FFF)
    return readings
