"""What a check finds."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from enum import IntEnum
from typing import Any

from pyverbs.mad.fabric.topology import Node, Port, show_guid


class Severity(IntEnum):
    """CRITICAL harms the whole subnet, and ERROR a link or a node. A WARNING may be harmless."""

    WARNING = 1
    ERROR = 2
    CRITICAL = 3


# Within a severity, findings come in this order.
KINDS = (
    "no_master_sm",
    "several_master_sms",
    "duplicate_guid",
    "duplicate_lid",
    "silent_node",
    "missing_node",
    "missing_link",
    "inactive_link",
    "rising_errors",
    "degraded_link",
    "saturated_counters",
    "new_errors",
    "errors",
    "congestion",
    "unanswered",
    "too_far",
    "moved_link",
    "new_node",
    "new_link",
)


@dataclass(frozen=True)
class End:
    """One end of a link: a node's name and GUID, and its port. Port 0 is a switch itself."""

    name: str
    guid: int
    port: int

    def __str__(self) -> str:
        return f'"{self.name}" port {self.port} ({show_guid(self.guid)})'

    def to_dict(self) -> dict[str, object]:
        """As JSON can hold it."""
        return {"name": self.name, "guid": show_guid(self.guid), "port": self.port}


@dataclass(frozen=True)
class Finding:
    """One thing that is wrong, on the link from `near` to `far`. An end is None if there is none, or it is not known.

    `evidence` and `advice` are for people; `details` has the same evidence for programs, as JSON can hold it.
    Of two findings of a kind, the one with more `weight` is worse.
    """

    severity: Severity
    kind: str
    near: End | None
    far: End | None
    evidence: str
    advice: str
    details: Mapping[str, Any] = field(default_factory=dict)
    weight: float = 0

    def __str__(self) -> str:
        where = " <-> ".join(str(end) for end in (self.near, self.far) if end) or "the subnet"
        return f"{self.severity.name.lower()}, {self.kind}, {where}: {self.evidence}. {self.advice}"

    def to_dict(self) -> dict[str, object]:
        """As JSON can hold it."""
        return {
            "severity": self.severity.name.lower(),
            "kind": self.kind,
            "near": self.near.to_dict() if self.near else None,
            "far": self.far.to_dict() if self.far else None,
            "evidence": self.evidence,
            "advice": self.advice,
            "details": dict(self.details),
        }


def end_of(port: Port) -> End:
    return End(port.node.name, port.node.guid, port.number)


def ends_of(port: Port) -> tuple[End, End | None]:
    return end_of(port), end_of(port.peer) if port.peer else None


def way_into(node: Node) -> Port:
    """The port by which the sweep came to a node."""
    return node.ports[node.info.local_port]


def worst_first(finding: Finding) -> tuple[object, ...]:
    near = finding.near or End("", 0, 0)
    return -finding.severity, KINDS.index(finding.kind), -finding.weight, near.name, near.guid, near.port


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"
