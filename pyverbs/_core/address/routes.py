"""Choosing RoCE addresses from a GID table. Both ends of a connection must come to the same pair."""

import errno
from ipaddress import IPv4Address, IPv6Address, ip_address
from typing import NamedTuple

from pyverbs._support.errors import ArgumentError, PyverbsRDMAError

IP_ADDRESS = IPv4Address, IPv6Address
_V4_PREFIX = bytes(10) + b"\xff\xff"
_MAX_INDEX = 255  # an address handle has 8 bits for it


class Row(NamedTuple):
    position: int
    gid: bytes
    v2: bool


def parse_gid(text: str, name: str) -> bytes:
    try:
        packed = ip_address(text).packed
    except ValueError:
        raise ArgumentError(
            f"{name} must be eight groups of hex digits or an IP address, as in 'fe80::1', not {text[:80]!r}"
        ) from None
    return packed if len(packed) == 16 else _V4_PREFIX + packed


def _address(gid: bytes) -> IPv4Address | IPv6Address:
    return ip_address(gid.removeprefix(_V4_PREFIX))


def show(gid: bytes) -> str:
    return str(_address(gid))


def show_table(rows: list[Row]) -> str:
    shown = [f"{row.position} ({show(row.gid)}, {'RoCE v2' if row.v2 else 'RoCE v1 or IB'})" for row in rows[:8]]
    return ", ".join(shown) + (" and more" if len(rows) > 8 else "") or "none"


def _rank(gid: bytes) -> tuple[bool, int]:
    """Lower is better: routable before link-local, then IPv4 before IPv6."""
    address = _address(gid)
    return address.is_link_local, address.version


def _distance(gid: bytes, peers: list[bytes]) -> int:
    """The bits after the longest prefix shared with a peer. An address on its subnet is nearer than any that is not."""
    own = int.from_bytes(gid, "big")
    return min(((own ^ int.from_bytes(peer, "big")).bit_length() for peer in peers), default=0)


def offer(table: list[Row], forced: int | None, peers: list[bytes], where: str) -> list[Row]:
    """Returns the row to announce, then the best of the other IP family if there is one.

    `peers` are the other end's GIDs, where they are known first.
    """
    if forced is not None:
        rows = [row for row in table if row.position == forced]
        if not rows:
            raise PyverbsRDMAError(
                f"GID {forced} of {where} is empty; those in use: {show_table(table)}", errno.ENODATA
            )
        return rows
    usable = [row for row in table if row.position <= _MAX_INDEX]
    if not usable:
        raise PyverbsRDMAError(f"{where} has no GID; give its network interface an IP address", errno.EADDRNOTAVAIL)
    theirs = {_rank(gid) for gid in peers}
    usable.sort(
        key=lambda row: (
            not row.v2,
            _rank(row.gid) not in theirs,
            _rank(row.gid),
            _distance(row.gid, peers),
            row.position,
        )
    )
    best = usable[0]
    others = [row for row in usable if row.v2 == best.v2 and _rank(row.gid)[1] != _rank(best.gid)[1]]
    return [best, *others[:1]]


def pair(table: list[Row], ours: list[bytes], theirs: list[bytes], forced: int | None, v2: bool) -> tuple[Row, bytes]:
    """Returns our row and the peer's GID, from what each end announced."""
    if not theirs:
        raise ArgumentError("this port is RoCE and the peer's endpoint has no GID; check that the peer is on RoCE too")
    pairs = [(own, peer) for own in ours for peer in theirs if _rank(own)[1] == _rank(peer)[1]]
    if not pairs:
        raise PyverbsRDMAError(
            f"our address {show(ours[0])} and the peer's {show(theirs[0])} are of different IP families; give both "
            "hosts an address of the same one, or choose others with endpoint(gid_index=...)",
            errno.ENETUNREACH,
        )
    own, peer = min(pairs, key=lambda both: max(_rank(both[0]), _rank(both[1])))
    rows = [row for row in table if row.gid == own and row.position <= _MAX_INDEX]
    if not rows:
        raise PyverbsRDMAError(
            f"the port has lost the address {show(own)} since qp.endpoint() announced it; make a new QP",
            errno.EADDRNOTAVAIL,
        )
    return min(rows, key=lambda row: (row.position != forced, row.v2 != v2)), peer
