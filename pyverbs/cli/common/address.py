"""The IP addresses at which RDMA CM reaches a device of this host."""

import contextlib
import fcntl
import ipaddress
import socket
import struct
from collections.abc import Iterator

import pyverbs
from pyverbs import libibverbs_enums as e
from pyverbs.cli.common.output import CommandError
from pyverbs.cli.common.selection import is_iwarp
from pyverbs.cmid import CMID, AddrInfo

_SIOCGIFADDR = 0x8915
_IFREQ = struct.Struct("16s4x4s16x")  # an interface's name, and the address of a sockaddr_in


def _from_gids(ctx: pyverbs.Context) -> Iterator[str]:
    for entry in ctx.query_gid_table():
        gid = ipaddress.IPv6Address(entry.gid_str())
        if entry.port_num == ctx.port_num and (gid.ipv4_mapped or not gid.is_link_local):
            yield str(gid.ipv4_mapped or gid)


def _from_interfaces(ctx: pyverbs.Context) -> Iterator[str]:
    """An iWARP GID is a MAC address, so the CM is asked where the IPv4 address of each interface leads."""
    for _, interface in socket.if_nameindex():
        with contextlib.suppress(OSError, pyverbs.PyverbsRDMAError), socket.socket() as sock, CMID() as cmid:
            answer = fcntl.ioctl(sock, _SIOCGIFADDR, _IFREQ.pack(interface.encode(), b""))
            cmid.bind_addr(AddrInfo(src=(address := socket.inet_ntoa(_IFREQ.unpack(answer)[1])), src_service=0))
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
