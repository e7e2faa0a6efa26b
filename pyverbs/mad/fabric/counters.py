"""Reading and resetting port counters, many ports at a time."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import TypeVar

from pyverbs.mad.fabric.queries import Fabric, unpacked
from pyverbs.mad.formats.constants import Method, MgmtClass, QPType
from pyverbs.mad.formats.general import ClassPortInfo
from pyverbs.mad.formats.layout import Layout
from pyverbs.mad.formats.performance import PortCounters, PortCountersExtended
from pyverbs.mad.protocol.errors import MadError

L = TypeVar("L", bound=Layout)

_EXTENDED, _EXTENDED_DATA_ONLY, _XMIT_WAIT, _QP1_DROPPED = 1 << 9, 1 << 10, 1 << 12, 1 << 15
TRAFFIC_COUNTERS = ("xmit_data", "rcv_data", "xmit_packets", "rcv_packets")
_NOT_ERRORS = {*TRAFFIC_COUNTERS, "xmit_wait", "port_select", "counter_select", "counter_select2"}
ERROR_COUNTERS = tuple(name for name in PortCounters.FIELDS if name not in _NOT_ERRORS)


@dataclass
class Counters:
    """One port's counters. `extended` is None if it has none; if `error` is set, something was not read or reset."""

    lid: int
    port: int
    capability_mask: int = 0
    basic: PortCounters | None = None
    extended: PortCountersExtended | None = None
    error: MadError | None = None

    def values(self) -> dict[str, int]:
        """The counters that the port has, each from its widest source."""
        if self.basic is None:
            return {}
        names = [*ERROR_COUNTERS, *TRAFFIC_COUNTERS, *["xmit_wait"] * bool(self.capability_mask & _XMIT_WAIT)]
        found = {name: getattr(self.basic, name) for name in names}
        if not self.capability_mask & _QP1_DROPPED:
            del found["qp1_dropped"]
        if self.extended:
            wide = list(PortCountersExtended.FIELDS)[2:] if self.capability_mask & _EXTENDED else TRAFFIC_COUNTERS
            found |= {name: getattr(self.extended, name) for name in wide}
        return found

    def errors(self) -> dict[str, int]:
        """The error counters that are not zero."""
        return {name: value for name, value in self.values().items() if value and name in ERROR_COUNTERS}


def read_counters(
    fabric: Fabric,
    ports: Iterable[tuple[int, int]],
    *,
    reset: bool = False,
    progress: Callable[[int], object] | None = None,
) -> list[Counters]:
    """Reads each (LID, port). With `reset`, then zeroes the counters of those that were read in full."""
    readings = [Counters(lid, port) for lid, port in ports]
    agent, asked = fabric.agent(QPType.GSI), 0

    def ask(layout: type[L], method: Method, questions: list[tuple[int, L]]) -> list[L | MadError]:
        nonlocal asked
        requests = [fabric.gmp(MgmtClass.PERFORMANCE, method, value, lid) for lid, value in questions]
        results = agent.request_many(requests, fabric.window, (lambda n: progress(asked + n)) if progress else None)
        asked += len(requests)
        return [unpacked(result, layout) for result in results]

    def each(layout: type[L], method: Method, needs: int, **fields: int) -> list[tuple[Counters, L]]:
        chosen = [r for r in readings if not r.error and (not needs or r.capability_mask & needs)]
        results = ask(layout, method, [(r.lid, layout(port_select=r.port, **fields)) for r in chosen])
        good = []
        for reading, result in zip(chosen, results, strict=True):
            if isinstance(result, MadError):
                reading.error = result
            else:
                good.append((reading, result))
        return good

    lids = list(dict.fromkeys(reading.lid for reading in readings))
    classes = dict(zip(lids, ask(ClassPortInfo, Method.GET, [(lid, ClassPortInfo()) for lid in lids]), strict=True))
    for reading in readings:
        info = classes[reading.lid]
        if isinstance(info, MadError):
            reading.error = info
        else:
            reading.capability_mask = info.capability_mask
    for reading, basic in each(PortCounters, Method.GET, 0):
        reading.basic = basic
    for reading, extended in each(PortCountersExtended, Method.GET, _EXTENDED | _EXTENDED_DATA_ONLY):
        reading.extended = extended
    if reset:
        each(PortCounters, Method.SET, 0, counter_select=0xFFFF, counter_select2=0x03)
        each(PortCountersExtended, Method.SET, _EXTENDED | _EXTENDED_DATA_ONLY, counter_select=0xFF)
    return readings
