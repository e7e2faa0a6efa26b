"""Rules for nodes and cables that have gone, come or moved since a snapshot."""

from collections import defaultdict
from collections.abc import Hashable, Iterator, Set

from pyverbs.mad.fabric.health.cabling import Cabling, PortId
from pyverbs.mad.fabric.health.findings import End, Finding, Severity, counted
from pyverbs.mad.fabric.topology import show_guid

_Link = tuple[PortId, PortId]
_ACCEPT = "If that was meant, save a new snapshot."


def end_in(cabling: Cabling, port: PortId) -> End:
    return End(cabling.names[port[0]], *port)


def _only_in(one: Cabling, other: Cabling, unseen: Set[PortId]) -> Iterator[tuple[int, list[_Link], list[int]]]:
    """Nodes that `other` lacks, each with its cables to the rest and the nodes that are reached only through it.

    A node behind a port in `unseen` may be there yet, so it is left out, along with what lies behind it.
    """
    cables: dict[int, list[_Link]] = {guid: [] for guid in sorted(one.names.keys() - other.names.keys())}
    for near, far in sorted(one.peers.items()):
        if near[0] in cables:
            cables[near[0]].append((near, far))
    edge = {guid: [link for link in links if link[1][0] not in cables] for guid, links in cables.items()}
    placed = {guid for guid, links in edge.items() if links}
    # Last come the nodes of parts that had no cable to the rest at all.
    for guid in sorted(cables, key=lambda guid: (not edge[guid], guid not in one.switches)):
        if not edge[guid] and guid in placed:
            continue
        placed.add(guid)
        group = [guid]
        for member in group:
            behind = dict.fromkeys(far[0] for _, far in cables[member] if far[0] in cables and far[0] not in placed)
            placed.update(behind)
            group += behind
        if not any(far in unseen for _, far in edge[guid]):
            yield guid, edge[guid] or cables[guid], group[1:]


def _node(kind: str, cabling: Cabling, guid: int, links: list[_Link], behind: list[int]) -> Finding:
    gone = kind == "missing_node"
    ends = [(end_in(cabling, near), end_in(cabling, far)) for near, far in links]
    near, far = ends[0] if ends else (end_in(cabling, (guid, 0)), None)
    evidence = f'"{near.name}" ' + ("is gone" if gone else "is new")
    if len(ends) > 1:
        evidence += f", with its {'other cables' if len(ends) > 2 else 'other cable'} to "
        evidence += ", ".join(f'"{end.name}" port {end.port}' for _, end in ends[1:])
    if behind:
        names = ", ".join(f'"{name}"' for name in sorted(cabling.names[each] for each in behind))
        evidence += f", and so {'are' if len(behind) > 1 else 'is'} {counted(len(behind), 'node')} behind it: {names}"
    return Finding(
        Severity.ERROR if gone else Severity.WARNING,
        kind,
        near,
        far,
        evidence,
        f"See that it has power, then look at its cable. {_ACCEPT}" if gone else _ACCEPT,
        {
            "links": [[one.to_dict(), other.to_dict()] for one, other in ends],
            "behind": [{"name": cabling.names[each], "guid": show_guid(each)} for each in behind],
        },
        len(behind),
    )


def _links_only_in(one: Cabling, other: Cabling) -> list[_Link]:
    """Each once, and only between nodes that both have."""
    return [
        (near, far)
        for near, far in sorted(one.peers.items())
        if near <= far and other.peers.get(near) != far and near[0] in other.names and far[0] in other.names
    ]


def _moves(gone: list[_Link], come: list[_Link], switches: Set[int]) -> Iterator[tuple[_Link, _Link]]:
    """Takes out of the lists, and pairs, the links that are one cable. The end that stayed comes first.

    That is best told by a host's port, or else by any port, or else by the two nodes.
    """

    def key(link: _Link, rule: int) -> Hashable:
        stayed, moved = link
        return (stayed if stayed[0] not in switches else None, stayed, (stayed[0], moved[0]))[rule]

    taken: set[_Link] = set()
    for rule in range(3):
        candidates: defaultdict[Hashable, list[_Link]] = defaultdict(list)
        for link in reversed(come):
            for new in link, link[::-1]:
                candidates[key(new, rule)].append(new)
        candidates.pop(None, None)
        for link in gone:
            for old in link, link[::-1]:
                free = (new for new in reversed(candidates.get(key(old, rule), ())) if new not in taken)
                if old not in taken and (found := next(free, None)):
                    taken |= {old, old[::-1], found, found[::-1]}
                    yield old, found
    gone[:] = [link for link in gone if link not in taken]
    come[:] = [link for link in come if link not in taken]


def check_changes(before: Cabling, now: Cabling, unseen: Set[PortId], disabled: Set[PortId]) -> Iterator[Finding]:
    """`unseen` are the ports that have a cable whose far end could not be told; other findings cover those."""
    for found in _only_in(before, now, unseen):
        yield _node("missing_node", before, *found)
    for found in _only_in(now, before, frozenset()):
        yield _node("new_node", now, *found)
    gone = [link for link in _links_only_in(before, now) if unseen.isdisjoint(link)]
    come = [link for link in _links_only_in(now, before) if unseen.isdisjoint(link)]
    for old, new in _moves(gone, come, now.switches):
        was, ends = [end_in(now, port) for port in old], [end_in(now, port) for port in new]
        yield Finding(
            Severity.WARNING,
            "moved_link",
            ends[0],
            ends[1],
            f"this cable went to {was[1]}" + ("" if was[0] == ends[0] else f", from port {was[0].port}"),
            f"Plug it back. {_ACCEPT}",
            {"was": [end.to_dict() for end in was]},
        )
    for near, far in gone:
        off = not disabled.isdisjoint((near, far))
        yield Finding(
            Severity.ERROR,
            "missing_link",
            end_in(now, near),
            end_in(now, far),
            "this link is gone" + (": its port is disabled" if off else ", though both nodes are there"),
            f"{'Enable the port with `ibportstate`' if off else 'Reseat the cable, then replace it'}. {_ACCEPT}",
            {"disabled": off},
        )
    for near, far in come:
        yield Finding(Severity.WARNING, "new_link", end_in(now, near), end_in(now, far), "this link is new", _ACCEPT)
