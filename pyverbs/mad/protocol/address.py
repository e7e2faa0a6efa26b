"""Where a MAD goes to or came from, as an immutable value."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from pyverbs import GlobalRoute
from pyverbs.mad.formats.errors import FormatError, as_bytes
from pyverbs.mad.formats.fields import Bytes, Hex, Reserved, UInt
from pyverbs.mad.formats.general import ClassPortInfo
from pyverbs.mad.formats.layout import Layout

_MAGIC, _VERSION = b"MADA", 1


class _PackedAddress(Layout, size=44):
    magic = Bytes(4)
    version = UInt(8)
    qp = UInt(24)
    q_key = Hex(32)
    lid = UInt(16)
    pkey_index = UInt(16)
    has_route = UInt(1)
    path_bits = UInt(7)
    service_level = UInt(4)
    flow_label = UInt(20)
    sgid_index = UInt(8)
    hop_limit = UInt(8)
    traffic_class = UInt(8)
    _1 = Reserved(40)
    gid = Bytes(16)


class Route(NamedTuple):
    """The global route header of an address, which RoCE needs."""

    gid: bytes
    flow_label: int = 0
    sgid_index: int = 0
    hop_limit: int = 64
    traffic_class: int = 0

    def to_global_route(self) -> GlobalRoute:
        """As verbs take it."""
        return GlobalRoute(*self)


class Address(NamedTuple):
    """Where an agent is reached. to_bytes() carries it to another process or host."""

    qp: int
    q_key: int
    lid: int
    pkey_index: int = 0
    service_level: int = 0
    path_bits: int = 0
    route: Route | None = None

    def to_bytes(self) -> bytes:
        """44 bytes, which from_bytes() reads on any host."""
        fields = self._asdict()
        route = fields.pop("route")
        fields |= route._asdict() if route else {}
        return bytes(_PackedAddress(magic=_MAGIC, version=_VERSION, has_route=route is not None, **fields))

    @classmethod
    def from_bytes(cls, data: object) -> "Address":
        """The address whose to_bytes() this is."""
        raw = as_bytes(data, "data")
        if not raw.startswith(_MAGIC):
            raise FormatError("these are not the bytes of a mad.Address; pass what address.to_bytes() gave")
        if raw[4:5] not in (b"", bytes([_VERSION])):
            raise FormatError(f"this address has version {raw[4]}, and we read {_VERSION}; upgrade pyverbs here")
        if len(raw) != _PackedAddress.SIZE:
            raise FormatError(f"an address has {_PackedAddress.SIZE} bytes, not {len(raw)}")
        packed = _PackedAddress.from_bytes(raw)
        route = Route(*(getattr(packed, name) for name in Route._fields)) if packed.has_route else None
        return cls._make([*(getattr(packed, name) for name in cls._fields[:-1]), route])

    def peer(self) -> tuple[int, int, bytes | None]:
        """What tells one sender from another."""
        return self.qp, self.lid, self.route.gid if self.route else None

    def message_options(self) -> dict[str, Any]:
        """The keyword arguments that send a Message here."""
        return {
            "remote_qp": self.qp,
            "remote_q_key": self.q_key,
            "remote_lid": self.lid,
            "pkey_index": self.pkey_index,
            "service_level": self.service_level,
            "path_bits": self.path_bits,
            "global_route": self.route.to_global_route() if self.route else None,
        }

    def redirected(self, info: ClassPortInfo, pkey_index: int) -> "Address":
        """Where a redirect points. Without a LID or a GID, that is another QP of the same port."""
        route = None if info.redirect_lid else self.route
        if int(info.redirect_gid):
            route = (self.route or Route(b""))._replace(
                gid=info.redirect_gid.packed,
                flow_label=info.redirect_flow_label,
                traffic_class=info.redirect_traffic_class,
            )
        lid = info.redirect_lid or self.lid
        return Address(info.redirect_qp, info.redirect_q_key, lid, pkey_index, info.redirect_sl, self.path_bits, route)

    def class_port_info(self, class_version: int) -> ClassPortInfo:
        """A redirect to here."""
        route = self.route or Route(bytes(16))
        return ClassPortInfo(
            base_version=1,
            class_version=class_version,
            redirect_gid=route.gid,
            redirect_traffic_class=route.traffic_class,
            redirect_flow_label=route.flow_label,
            redirect_sl=self.service_level,
            redirect_lid=self.lid,
            redirect_qp=self.qp,
            redirect_q_key=self.q_key,
        )


def find_p_key(table: Sequence[int], p_key: int) -> int | None:
    """The index of this partition, as a full member if the port is one."""
    return next((table.index(key) for key in (p_key | 0x8000, p_key & 0x7FFF) if key in table), None)
