"""Where a MAD goes to or came from, as an immutable value."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from pyverbs import GlobalRoute
from pyverbs.mad.formats.general import ClassPortInfo


class Route(NamedTuple):
    gid: bytes
    flow_label: int = 0
    sgid_index: int = 0
    hop_limit: int = 64
    traffic_class: int = 0

    def to_global_route(self) -> GlobalRoute:
        return GlobalRoute(*self)


class Address(NamedTuple):
    qp: int
    q_key: int
    lid: int
    pkey_index: int = 0
    service_level: int = 0
    path_bits: int = 0
    route: Route | None = None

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
        return ClassPortInfo(
            base_version=1,
            class_version=class_version,
            redirect_gid=self.route.gid if self.route else bytes(16),
            redirect_sl=self.service_level,
            redirect_lid=self.lid,
            redirect_qp=self.qp,
            redirect_q_key=self.q_key,
        )


def find_p_key(table: Sequence[int], p_key: int) -> int | None:
    """The index of this partition, as a full member if the port is one."""
    return next((table.index(key) for key in (p_key | 0x8000, p_key & 0x7FFF) if key in table), None)
