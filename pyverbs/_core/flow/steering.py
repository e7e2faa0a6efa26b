"""Flow rules from ordinary values."""

from typing import Any

from pyverbs import libibverbs_enums as enums
from pyverbs._core.flow.attr import FlowAttr
from pyverbs._core.flow.fields import Address, Field, Ip, Mac
from pyverbs._core.flow.layers import EthSpec, Ipv4ExtSpec, Ipv6Spec, TcpUdpSpec
from pyverbs._support.checks import number
from pyverbs._support.errors import ArgumentError, ArgumentTypeError

_ETHER_TYPES = {4: 0x0800, 6: 0x86DD}
_PROTOCOLS = {"icmp": 1, "tcp": 6, "udp": 17, "icmpv6": 58}
_TRANSPORTS = {"tcp": enums.IBV_FLOW_SPEC_TCP, "udp": enums.IBV_FLOW_SPEC_UDP}
_PORTS = [f"{transport}_{end}_port" for transport in _TRANSPORTS for end in ("dst", "src")]
_MASKABLE = ["dst_mac", "src_mac", "vlan", "ether_type", "dst_ip", "src_ip", *_PORTS]
_OTHERS = ["ip_version", "protocol", "priority", "flags"]
_KNOWN = {*_MASKABLE, *(f"{name}_mask" for name in _MASKABLE), *_OTHERS}

Match = dict[str, Any]


def rule(port: int, **match: Any) -> FlowAttr:
    """Returns the rule for packets that match every value given. None stands for any value."""
    if unknown := match.keys() - _KNOWN:
        raise ArgumentTypeError(
            f"steer() takes no argument {min(unknown)[:80]!r}; it takes {', '.join(_MASKABLE)}, a *_mask for each of "
            f"those, {', '.join(_OTHERS)}"
        )
    match = {name: value for name, value in match.items() if value is not None}
    for name in _MASKABLE:
        if f"{name}_mask" in match and name not in match:
            raise ArgumentError(f"{name}_mask is given without {name}")

    versions = _split_networks(match)
    transport, protocol = _transport(match)
    version = _ip_version(match, versions, needed=protocol is not None)

    attr = FlowAttr(priority=match.get("priority", 0), port=port, flags=match.get("flags", 0))
    attr.specs.append(_ethernet(match, version))
    if version:
        addresses = _masked(match, "dst_ip", Ip(version)) | _masked(match, "src_ip", Ip(version))
        attr.specs.append(
            Ipv4ExtSpec(proto=protocol, **addresses) if version == 4 else Ipv6Spec(next_hdr=protocol, **addresses)
        )
    if transport:
        ports: Match = {}
        for end in ("dst_port", "src_port"):
            ports |= _masked(match, f"{transport}_{end}", Field(16), end)
        attr.specs.append(TcpUdpSpec(_TRANSPORTS[transport], **ports))
    attr.num_of_specs = len(attr.specs)
    return attr


def _masked(match: Match, name: str, field: Field, spec_name: str = "") -> Match:
    """Returns a spec's two arguments for one value."""
    if name not in match:
        return {}
    if match[name] == "":
        raise ArgumentError(f"{name} is empty; leave it out to match any")
    value = field.parse(match[name], name)
    mask = field.parse(match[f"{name}_mask"], f"{name}_mask") if f"{name}_mask" in match else field.most
    show = field.show if isinstance(field, Address) else int
    if value & ~mask:  # devices disagree on such a rule: some mask the value, and on others it never matches
        raise ArgumentError(f"{name} {show(value)} has bits outside its mask; did you mean {show(value & mask) or 0}?")
    spec_name = spec_name or name
    return {spec_name: show(value), f"{spec_name}_mask": show(mask)}


def _split_networks(match: Match) -> dict[str, int]:
    """Turns each network into an address and a mask. Returns the IP version of each address."""
    import ipaddress as ip  # late, to keep the import of the package short

    versions: dict[str, int] = {}
    for name in ("dst_ip", "src_ip"):
        if name not in match:
            continue
        if not isinstance(match[name], (str, ip.IPv4Address, ip.IPv6Address, ip.IPv4Network, ip.IPv6Network)):
            raise ArgumentTypeError(f"{name} must be text, an address or a network, not {type(match[name]).__name__}")
        text = str(match[name])
        try:
            given = ip.ip_interface(text)
        except ValueError:
            raise ArgumentError(f"{name} must be an IP address or network, not {text[:80]!r}") from None
        if "/" in text:
            if f"{name}_mask" in match:
                raise ArgumentError(f"{name} is a network, which has its own mask; leave out {name}_mask")
            match[f"{name}_mask"] = given.netmask
        match[name], versions[name] = given.ip, given.version
    return versions


def _transport(match: Match) -> tuple[str | None, int | None]:
    """Returns the protocol whose ports are matched, and the number of the IP protocol."""
    protocol = match.get("protocol")
    if isinstance(protocol, str):
        if protocol.lower() not in _PROTOCOLS:
            raise ArgumentError(f"protocol must be a number or one of {', '.join(_PROTOCOLS)}, not {protocol[:80]!r}")
        protocol = _PROTOCOLS[protocol.lower()]
    elif protocol is not None:
        protocol = number(protocol, "protocol", 255)
    named = {name[:3]: name for name in _PORTS if name in match}
    if not named:
        return None, protocol
    if len(named) > 1:
        raise ArgumentError(f"no packet has both {named['tcp']} and {named['udp']}; make a rule for each")
    ((transport, name),) = named.items()
    if protocol not in (None, _PROTOCOLS[transport]):
        raise ArgumentError(f"no packet has both {name} and protocol {protocol}")
    return transport, _PROTOCOLS[transport]


def _ip_version(match: Match, versions: dict[str, int], needed: bool) -> int | None:
    """Returns the one version that everything given agrees on, or None if the rule stops at Ethernet."""
    if "ip_version" in match:
        if match["ip_version"] not in (4, 6):
            raise ArgumentError("ip_version must be 4 or 6")
        versions["ip_version"] = int(match["ip_version"])
    if not versions and not needed:
        return None
    if "ether_type" in match:
        given = _masked(match, "ether_type", Field(16))
        fitting = [v for v, kind in _ETHER_TYPES.items() if kind & given["ether_type_mask"] == given["ether_type"]]
        if not fitting:
            raise ArgumentError(f"no packet has both an IP header and ether_type {given['ether_type']:#06x}")
        if len(fitting) == 1:
            versions["ether_type"] = fitting[0]
    reasons = {version: name for name, version in versions.items()}
    if len(reasons) > 1:
        raise ArgumentError(f"{reasons[4]} means IPv4 and {reasons[6]} means IPv6; make a rule for each")
    return next(iter(reasons), 6 if match.get("protocol") in (58, "icmpv6") else 4)


def _ethernet(match: Match, version: int | None) -> EthSpec:
    fields = _masked(match, "dst_mac", Mac()) | _masked(match, "src_mac", Mac())
    fields |= _masked(match, "vlan", Field(12), "vlan_tag")
    fields |= {"ether_type": _ETHER_TYPES[version]} if version else _masked(match, "ether_type", Field(16))
    return EthSpec(**fields)
