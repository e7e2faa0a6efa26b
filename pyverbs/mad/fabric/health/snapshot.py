"""A fabric's nodes, cables and counters at one time, and its file."""

import json
import re
from dataclasses import dataclass, field
from typing import Any

from pyverbs import PyverbsUserError
from pyverbs._support.checks import instance, integer
from pyverbs.mad.fabric.files import FilePath, bad_line, numbered_lines, read_text, replacing
from pyverbs.mad.fabric.health.cabling import Cabling, PortId
from pyverbs.mad.fabric.health.ibnetdiscover import read_ibnetdiscover
from pyverbs.mad.fabric.topology import show_guid
from pyverbs.mad.formats.errors import FormatError

_FORMAT, _VERSION = "pyverbs-fabric", 1
_COMMENT = re.compile(r"^[ \t]*(#|//).*", re.MULTILINE)


@dataclass
class Snapshot:
    """What a later check is compared with. Ports are pairs of a node's GUID and a port's number.

    `time` is in ISO 8601, or None if the file did not say.
    """

    cabling: Cabling
    counters: dict[PortId, dict[str, int]] = field(default_factory=dict)
    time: str | None = None

    def save(self, path: FilePath) -> None:
        """Writes JSON, a line a node. The file is replaced whole, or not at all."""
        cabling = self.cabling
        ports: dict[int, list[object]] = {guid: [] for guid in cabling.names}
        for port in sorted(cabling.peers.keys() | self.counters.keys()):
            peer = cabling.peers.get(port)
            entry = {
                "peer": peer and {"guid": show_guid(peer[0]), "port": peer[1]},
                "rate": cabling.rates.get(port),
                "counters": self.counters.get(port),
            }
            ports[port[0]].append({"port": port[1]} | {key: value for key, value in entry.items() if value})
        nodes = [
            {
                "guid": show_guid(guid),
                "type": "SWITCH" if guid in cabling.switches else "CA",
                "name": name,
                "ports": ports[guid],
            }
            for guid, name in sorted(cabling.names.items())
        ]
        head = json.dumps({"format": _FORMAT, "version": _VERSION, "time": self.time})
        with replacing(path) as file:
            file.write(f'{head[:-1]}, "nodes": [\n' + ",\n".join(map(json.dumps, nodes)) + "\n]}\n")

    @classmethod
    def load(cls, path: FilePath) -> "Snapshot":
        """Reads what save() wrote, or the output of `ibnetdiscover` or of `pyverbs mad discover --json`."""
        text = read_text(path)
        _, first = next(numbered_lines(_COMMENT.sub("", text)), (0, ""))
        if not first.startswith("{"):
            return cls(read_ibnetdiscover(path, text))
        try:
            document = json.loads(_COMMENT.sub("", text), object_hook=lambda d: {k.lower(): v for k, v in d.items()})
        except json.JSONDecodeError as error:
            cause = f"this is not JSON ({error.msg.lower()}); was the file cut short or edited?"
            raise bad_line(path, error.lineno, cause) from None
        except (ValueError, RecursionError):
            raise FormatError(f"{path} is not a snapshot: a number is too long, or it is nested too deeply") from None
        is_ours = str(document.get("format")).lower() == _FORMAT
        if not (is_ours or "origin" in document) or not isinstance(document.get("nodes"), list):
            raise FormatError(f"{path} is JSON, but not a snapshot; make one with `pyverbs mad check --save`")
        if is_ours and (version := document.get("version")) != _VERSION:
            raise FormatError(f"{path} has version {version!r:.20}, and we read the number {_VERSION}; is it newer?")
        snapshot = cls(Cabling(), time=time if isinstance(time := document.get("time"), str) else None)
        for index, node in enumerate(document["nodes"], 1):
            try:
                snapshot._add(node)
            except KeyError as error:
                raise FormatError(f"{path}, node {index}: the key {error} is missing") from None
            except (PyverbsUserError, ValueError) as error:
                raise FormatError(f"{path}, node {index}: {error}") from None
        if stray := snapshot.cabling.undescribed():
            raise FormatError(f"{path}: a cable leads to {show_guid(stray[0])}, which is not among its nodes")
        return snapshot

    def _add(self, node: Any) -> None:
        guid = _guid(instance(node, dict, "a node")["guid"])
        name = instance(node.get("name") or node.get("description") or "", str, "name")
        self.cabling.add_node(guid, name, str(node["type"]).upper() == "SWITCH")
        for entry in instance(node["ports"], list, "ports"):
            port = guid, integer(instance(entry, dict, "a port")["port"], "port", 255)
            if peer := entry.get("peer"):
                far = _guid(instance(peer, dict, "peer")["guid"]), integer(peer["port"], "port", 255)
                self.cabling.add_link(port, far, instance(entry.get("rate") or "", str, "rate"))
            if counters := instance(entry.get("counters", {}), dict, "counters"):
                self.counters[port] = {name: integer(value, name, 1 << 64) for name, value in counters.items()}


def _guid(value: object) -> int:
    if not (isinstance(value, str) and re.fullmatch(r"(?i)(0x)?[0-9a-f]{1,16}", value)):
        raise FormatError(f"{str(value)[:40]!r} is not a GUID")
    return int(value, 16)
