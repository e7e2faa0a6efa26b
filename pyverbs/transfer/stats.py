"""Counting, by peer and by device."""

import dataclasses
from collections.abc import Iterable
from typing import Any


@dataclasses.dataclass(slots=True)
class Counters:
    bytes: int = 0
    requests: int = 0
    jobs: int = 0
    retries: int = 0
    failures: int = 0


class Ledger:
    """One peer's. Of a device, `jobs` are the shares that it completed and `failures` those of its links."""

    def __init__(self, name: str, devices: Iterable[str]) -> None:
        self.name, self.jobs, self.failures = name, 0, 0
        self.devices = {device: Counters() for device in devices}

    def add(self, other: "Ledger") -> None:
        self.jobs += other.jobs
        self.failures += other.failures
        for device, counters in other.devices.items():
            sums = map(sum, zip(dataclasses.astuple(self.devices[device]), dataclasses.astuple(counters), strict=True))
            self.devices[device] = Counters(*sums)

    def as_dict(self) -> dict[str, Any]:
        devices = {name: dataclasses.asdict(counters) for name, counters in self.devices.items()}
        sums = {key: sum(row[key] for row in devices.values()) for key in ("bytes", "requests", "retries")}
        return {**sums, "jobs": self.jobs, "failures": self.failures, "devices": devices}


def summary(ledgers: Iterable[Ledger], forgotten: Ledger) -> dict[str, Any]:
    total, peers = Ledger("", forgotten.devices), dict[str, Ledger]()
    total.add(forgotten)
    for ledger in ledgers:
        total.add(ledger)
        peers.setdefault(ledger.name, Ledger(ledger.name, ledger.devices)).add(ledger)
    return {**total.as_dict(), "peers": {name: ledger.as_dict() for name, ledger in peers.items()}}
