"""The IP addresses at which RDMA CM reaches a device of this host."""

import contextlib
import ipaddress
import socket
from collections.abc import Iterator

import pyverbs
from pyverbs import libibverbs_enums as e
from pyverbs._support.interfaces import ipv4_addresses
from pyverbs.cli.common.output import CommandError
from pyverbs.cli.common.selection import is_iwarp
from pyverbs.cmid import CMID, AddrInfo


def _from_gids(ctx: pyverbs.Context) -> Iterator[str]:
    for entry in ctx.query_gid_table():
        gid = ipaddress.IPv6Address(entry.gid_str())
        if entry.port_num == ctx.port_num and (gid.ipv4_mapped or not gid.is_link_local):
            yield str(gid.ipv4_mapped or gid)


def _from_interfaces(ctx: pyverbs.Context) -> Iterator[str]:
    """An iWARP GID is a MAC address, so the CM is asked where the IPv4 address of each interface leads."""
    for address in ipv4_addresses():
        with contextlib.suppress(pyverbs.PyverbsRDMAError), CMID() as cmid:
            cmid.bind_addr(AddrInfo(src=address, src_service=0))
            if cmid.dev_name == ctx.name:
                yield address


def own_address(ctx: pyverbs.Context) -> str:
    """On InfiniBand the kernel takes loopback to mean the first active port."""
    if ctx.query_port(ctx.port_num).link_layer != e.IBV_LINK_LAYER_ETHERNET:
        return "127.0.0.1"
    usable = [*(_from_interfaces if is_iwarp(ctx.name) else _from_gids)(ctx)]
    if not usable:
        raise CommandError(f"{ctx.name} has no IP address; give its interface one, or use --listen ADDRESS")
    return min(usable, key=lambda address: ":" in address)


def any_address(ctx: pyverbs.Context) -> str:
    """On iWARP, a listener on :: takes no IPv4 client."""
    return "::" if socket.has_dualstack_ipv6() and not is_iwarp(ctx.name) else "0.0.0.0"
