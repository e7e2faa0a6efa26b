"""The specs: each matches one header of a packet, field by field, under a mask."""

import struct
from typing import ClassVar

from pyverbs import libibverbs_enums as enums
from pyverbs._core.flow.fields import Field, Ip, Mac, Number, Record
from pyverbs._support.checks import number
from pyverbs._support.errors import ArgumentError

_HEADER = struct.Struct("=IH")


class Spec(Record):
    """One layer of a flow rule. A value that is given to the constructor without a mask must match whole."""

    _SIZE: ClassVar[int]
    _OFFSETS: ClassVar[tuple[int, int]]  # of the values and of the masks
    _FILTER: ClassVar[dict[str, int]]  # the fields in C's order, and the bytes of each
    _type: int

    def __init__(self) -> None:
        raise NotImplementedError("Spec is abstract; use EthSpec, Ipv4ExtSpec, Ipv6Spec or TcpUdpSpec")

    def _fill(self, spec_type: int, arguments: dict[str, object]) -> None:
        self._type = spec_type | (enums.IBV_FLOW_SPEC_INNER if arguments["is_inner"] else 0)
        for name in self._FILTER:
            value, mask = arguments[name], arguments[f"{name}_mask"]
            if value is not None:
                setattr(self, name, value)
                self.__dict__[f"{name}_mask"] = self._field(name).most
            if mask is not None:
                setattr(self, f"{name}_mask", mask)

    @classmethod
    def _field(cls, name: str) -> Field:
        field: Field = getattr(cls, name)
        return field

    def _to_bytes(self) -> bytes:
        data = bytearray(self._SIZE)
        _HEADER.pack_into(data, 0, self._type, self._SIZE)
        for offset, suffix in zip(self._OFFSETS, ("", "_mask"), strict=True):
            for name, size in self._FILTER.items():
                data[offset : offset + size] = self._field(name + suffix).raw(self).to_bytes(size, "big")
                offset += size
        return bytes(data)

    @property
    def size(self) -> int:
        """The bytes of this layer's C structure."""
        return self._SIZE

    @staticmethod
    def type_to_str(spec_type: int) -> str:
        """The C name of an IBV_FLOW_SPEC_* type. Any other number raises ArgumentError."""
        inner = number(spec_type, "spec_type", 0xFFFFFFFF) & enums.IBV_FLOW_SPEC_INNER
        try:
            name = enums.ibv_flow_spec_type(int(spec_type) & ~inner).name
        except ValueError:
            raise ArgumentError(f"{spec_type} is not the type of a flow spec") from None
        return f"IBV_FLOW_SPEC_INNER {name}" if inner else name

    def __repr__(self) -> str:
        kind = getattr(self, "_type", 0)
        layer = kind & ~enums.IBV_FLOW_SPEC_INNER
        parts = [self.type_to_str(layer)] if layer and isinstance(self, TcpUdpSpec) else []
        for name in getattr(self, "_FILTER", ()):
            value, mask = self._field(name), self._field(f"{name}_mask")
            if value.raw(self) or mask.raw(self):
                parts.append(f"{name}={getattr(self, name)!r}")
                if mask.raw(self) != mask.most:
                    parts.append(f"{mask.name}={getattr(self, mask.name)!r}")
        if kind != layer:
            parts.append("is_inner=True")
        return f"{type(self).__name__}({', '.join(parts)})"


class EthSpec(Spec):
    """Matches an Ethernet header. `vlan_tag` is 802.1Q's 16 bits: priority, drop bit and id."""

    MAC_LEN = 6
    MAC_MASK = "ff:ff:ff:ff:ff:ff"
    ZERO_MAC: ClassVar[list[int]] = [0] * 6

    _SIZE, _OFFSETS = 40, (6, 22)
    _FILTER: ClassVar = {"dst_mac": 6, "src_mac": 6, "ether_type": 2, "vlan_tag": 2}
    dst_mac, dst_mac_mask = Mac(), Mac()
    src_mac, src_mac_mask = Mac(), Mac()
    ether_type, ether_type_mask = Number(16), Number(16)
    vlan_tag, vlan_tag_mask = Number(16), Number(16)

    def __init__(
        self,
        dst_mac: str | bytes | None = None,
        dst_mac_mask: str | bytes | None = None,
        src_mac: str | bytes | None = None,
        src_mac_mask: str | bytes | None = None,
        ether_type: int | None = None,
        ether_type_mask: int | None = None,
        vlan_tag: int | None = None,
        vlan_tag_mask: int | None = None,
        is_inner: int = 0,
    ) -> None:
        self._fill(enums.IBV_FLOW_SPEC_ETH, locals())


class Ipv4ExtSpec(Spec):
    """Matches an IPv4 header."""

    _SIZE, _OFFSETS = 32, (8, 20)
    _FILTER: ClassVar = {"src_ip": 4, "dst_ip": 4, "proto": 1, "tos": 1, "ttl": 1, "flags": 1}
    src_ip, src_ip_mask = Ip(4), Ip(4)
    dst_ip, dst_ip_mask = Ip(4), Ip(4)
    proto, proto_mask = Number(8), Number(8)
    tos, tos_mask = Number(8), Number(8)
    ttl, ttl_mask = Number(8), Number(8)
    flags, flags_mask = Number(8), Number(8)

    def __init__(
        self,
        dst_ip: str | None = None,
        dst_ip_mask: str | None = None,
        src_ip: str | None = None,
        src_ip_mask: str | None = None,
        proto: int | None = None,
        proto_mask: int | None = None,
        tos: int | None = None,
        tos_mask: int | None = None,
        ttl: int | None = None,
        ttl_mask: int | None = None,
        flags: int | None = None,
        flags_mask: int | None = None,
        is_inner: int = False,
    ) -> None:
        self._fill(enums.IBV_FLOW_SPEC_IPV4_EXT, locals())


class Ipv6Spec(Spec):
    """Matches an IPv6 header."""

    _SIZE, _OFFSETS = 88, (8, 48)
    _FILTER: ClassVar = {"src_ip": 16, "dst_ip": 16, "flow_label": 4, "next_hdr": 1, "traffic_class": 1, "hop_limit": 1}
    src_ip, src_ip_mask = Ip(6), Ip(6)
    dst_ip, dst_ip_mask = Ip(6), Ip(6)
    flow_label, flow_label_mask = Number(20), Number(20)
    next_hdr, next_hdr_mask = Number(8), Number(8)
    traffic_class, traffic_class_mask = Number(8), Number(8)
    hop_limit, hop_limit_mask = Number(8), Number(8)

    def __init__(
        self,
        dst_ip: str | None = None,
        dst_ip_mask: str | None = None,
        src_ip: str | None = None,
        src_ip_mask: str | None = None,
        flow_label: int | None = None,
        flow_label_mask: int | None = None,
        next_hdr: int | None = None,
        next_hdr_mask: int | None = None,
        traffic_class: int | None = None,
        traffic_class_mask: int | None = None,
        hop_limit: int | None = None,
        hop_limit_mask: int | None = None,
        is_inner: int = False,
    ) -> None:
        self._fill(enums.IBV_FLOW_SPEC_IPV6, locals())


class TcpUdpSpec(Spec):
    """Matches the ports of a TCP or a UDP header."""

    _SIZE, _OFFSETS = 16, (6, 10)
    _FILTER: ClassVar = {"dst_port": 2, "src_port": 2}
    dst_port, dst_port_mask = Number(16), Number(16)
    src_port, src_port_mask = Number(16), Number(16)

    def __init__(
        self,
        spec_type: int,
        dst_port: int | None = None,
        dst_port_mask: int | None = None,
        src_port: int | None = None,
        src_port_mask: int | None = None,
        is_inner: int = False,
    ) -> None:
        if spec_type not in (enums.IBV_FLOW_SPEC_TCP, enums.IBV_FLOW_SPEC_UDP):
            raise ArgumentError("spec_type must be IBV_FLOW_SPEC_TCP or IBV_FLOW_SPEC_UDP")
        self._fill(int(spec_type), locals())
