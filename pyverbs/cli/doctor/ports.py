"""Checks of one port: its link, its subnet manager, its GIDs and its MTU."""

import contextlib
import shlex
import socket
from collections.abc import Iterator
from ipaddress import IPv6Address

import pyverbs
from pyverbs import libibverbs_enums as e
from pyverbs.cli.common import attributes
from pyverbs.cli.doctor import system
from pyverbs.cli.doctor.finding import Finding

_ROCE_HEADERS = 96  # what the kernel takes off an interface's MTU: IPv6, UDP, the longest transport headers and a CRC
_SOME_INTERFACE = "INTERFACE"


def _interfaces(gids: list[pyverbs.GIDEntry]) -> list[str]:
    """There are several where VLANs or the like are stacked on the port's own."""
    names = []
    for index in dict.fromkeys(entry.ndev_ifindex for entry in gids):
        with contextlib.suppress(OSError):
            names.append(socket.if_indextoname(index))
    return names


def _interface(device: str, port: int, gids: list[pyverbs.GIDEntry]) -> str:
    """Quoted for a shell. A port that is down may have no GID to name it."""
    folder = system.sysfs("class/infiniband", device)
    candidates = [
        *_interfaces(gids),
        system.read(folder / "parent"),
        *system.listing(folder / "device/net")[port - 1 :],
    ]
    return shlex.quote(next(filter(None, candidates), _SOME_INTERFACE))


def _check_link(device: str, number: int, port: pyverbs.PortAttr, interface: str) -> Finding:
    state = attributes.port_state(port).name
    infiniband = port.link_layer == e.IBV_LINK_LAYER_INFINIBAND
    if infiniband and port.state != e.IBV_PORT_DOWN and (port.state < e.IBV_PORT_ACTIVE or not port.lid):
        return Finding(
            "error",
            "subnet-manager",
            f"the link is up ({state}), but no subnet manager has configured it",
            "Run one on a switch, or on one host of the fabric:",
            (system.install("opensm", "opensm"), system.as_root("systemctl start opensm")),
        )
    if port.state >= e.IBV_PORT_ACTIVE:
        place = f", LID {port.lid}" if infiniband else ""
        return Finding("ok", "port", f"{state}, {attributes.link_layer(port).name}{place}")
    if port.link_layer == e.IBV_LINK_LAYER_ETHERNET:
        advice, command = "Bring its interface up, and check the cable:", system.as_root(f"ip link set {interface} up")
    else:
        advice = "Check the cable and the port at its other end; the physical state is Polling until they answer:"
        command = f"ibstat {shlex.quote(device)} {number}"
    return Finding("error", "port", f"the port is down ({state})", advice, (command,))


def _check_gids(gids: list[pyverbs.GIDEntry], interface: str) -> Finding:
    for entry in sorted(gids, key=lambda entry: entry.gid_type != e.IBV_GID_TYPE_ROCE_V2):
        gid = IPv6Address(entry.gid_str())
        if not (address := gid.ipv4_mapped or gid).is_link_local:
            return Finding("ok", "gid", f"GID {entry.gid_index} is {address}")
    return Finding(
        "error",
        "gid",
        "no usable GID: " + ("all are link-local, and connections to those time out" if gids else "the table is empty"),
        "RoCE makes GIDs from IP addresses. Give the interface one that the peers can reach:",
        (system.as_root(f"ip address add ADDRESS/PREFIX dev {interface}"),),
    )


def _check_mtu(port: pyverbs.PortAttr, gids: list[pyverbs.GIDEntry]) -> Iterator[Finding]:
    payload = 128 << port.active_mtu
    needed = payload + _ROCE_HEADERS
    for name in _interfaces(gids):
        if not (mtu := system.read(system.sysfs("class/net", name, "mtu"))).isdecimal():
            continue
        if int(mtu) >= needed:
            yield Finding("ok", "mtu", f"its MTU of {payload} fits the {mtu} of {name}")
        else:
            yield Finding(
                "error",
                "mtu",
                f"its MTU of {payload} makes packets of up to {needed} bytes, but {name} carries only {mtu}",
                "Small messages will pass and large ones time out. Raise the interface's MTU:",
                (system.as_root(f"ip link set {shlex.quote(name)} mtu {needed}"),),
            )


def check_port(ctx: pyverbs.Context, number: int, iwarp: bool) -> Iterator[Finding]:
    port = ctx.query_port(number)
    ethernet = port.link_layer == e.IBV_LINK_LAYER_ETHERNET
    gids = [entry for entry in ctx.query_gid_table() if entry.port_num == number] if ethernet else []
    interface = _interface(ctx.name, number, gids)
    yield (link := _check_link(ctx.name, number, port, interface))
    if link.level == "ok" and ethernet and not iwarp:
        yield _check_gids(gids, interface)
        yield from _check_mtu(port, gids)
