"""A whole flow rule, and its C layout."""

import struct

from pyverbs import libibverbs_enums as enums
from pyverbs._core.flow.fields import Number, Record
from pyverbs._core.flow.layers import EthSpec, Ipv4ExtSpec, Ipv6Spec, Spec, TcpUdpSpec
from pyverbs._support.errors import ArgumentError, ArgumentTypeError, UnsupportedError

_ATTR = struct.Struct("=IIHHBB2xI")
_SPEC = struct.Struct("=IH")
_SIZES: dict[int, int] = {
    enums.IBV_FLOW_SPEC_ETH: EthSpec._SIZE,
    enums.IBV_FLOW_SPEC_IPV4_EXT: Ipv4ExtSpec._SIZE,
    enums.IBV_FLOW_SPEC_IPV6: Ipv6Spec._SIZE,
    enums.IBV_FLOW_SPEC_TCP: TcpUdpSpec._SIZE,
    enums.IBV_FLOW_SPEC_UDP: TcpUdpSpec._SIZE,
}
_MOST_SPECS = 255


class FlowAttr(Record):
    """A flow rule. Append its layers to `specs`: all of them count, whatever `num_of_specs` says.

    Attributes:
        type: IBV_FLOW_ATTR_NORMAL, or another IBV_FLOW_ATTR_* for what no rule takes, or for a copy of everything.
        priority: Of the rules that match a packet, the one with the lowest number takes it.
        port: The port whose packets it applies to, which must be the QP's.
        flags: IBV_FLOW_ATTR_FLAGS_* bits.
        comp_mask: Must be 0.
    """

    comp_mask = Number(32)
    num_of_specs = Number(8)
    type = Number(32)
    priority = Number(16)
    port = Number(8)
    flags = Number(32)

    def __init__(
        self,
        num_of_specs: int = 0,
        flow_type: int = enums.IBV_FLOW_ATTR_NORMAL,
        priority: int = 0,
        port: int = 1,
        flags: int = 0,
        comp_mask: int = 0,
    ) -> None:
        self.comp_mask = comp_mask
        self.num_of_specs = num_of_specs
        self.type = flow_type
        self.priority = priority
        self.port = port
        self.flags = flags

    @property
    def specs(self) -> list[Spec]:
        """The layers that a packet must match, outermost first. This is the list itself, and not a copy."""
        specs: list[Spec] = self.__dict__.setdefault("specs", [])
        return specs

    @specs.setter
    def specs(self, specs: list[Spec]) -> None:
        self.__dict__["specs"] = list(specs)

    def __repr__(self) -> str:
        return (
            f"<FlowAttr type={self.type} priority={self.priority} port={self.port} flags={self.flags} "
            f"specs={self.specs}>"
        )


class FlowAction(Record):
    """The base of flow actions. The kinds that exist belong to the vendors' modules."""

    def __repr__(self) -> str:
        return f"{type(self).__name__}()"


def _pack_spec(spec: Spec, index: int) -> bytes:
    if not isinstance(spec, Spec):
        raise ArgumentTypeError(f"specs[{index}] must be a Spec, not {type(spec).__name__}")
    if hasattr(spec, "_type"):
        data = Spec._to_bytes(spec)
        kind, size = _SPEC.unpack_from(data)
        if _SIZES.get(kind & ~enums.IBV_FLOW_SPEC_INNER) == size == len(data):
            return data
    raise ArgumentError(f"specs[{index}] is not an initialised EthSpec, Ipv4ExtSpec, Ipv6Spec or TcpUdpSpec")


def pack(flow_attr: FlowAttr) -> bytes:
    """Returns struct ibv_flow_attr and its specs. libibverbs trusts the count and sizes, so they are worked out."""
    if not isinstance(flow_attr, FlowAttr):
        raise ArgumentTypeError(f"flow_attr must be FlowAttr, not {type(flow_attr).__name__}")
    if flow_attr.comp_mask:  # verbs.h defines no bit
        raise UnsupportedError(
            f"comp_mask has bits that this build of pyverbs does not know ({flow_attr.comp_mask:#x}); leave them out"
        )
    specs = tuple(flow_attr.specs)
    if len(specs) > _MOST_SPECS:
        raise ArgumentError(f"a flow rule holds at most {_MOST_SPECS} specs, not {len(specs)}")
    body = b"".join(_pack_spec(spec, index) for index, spec in enumerate(specs))
    size = _ATTR.size + len(body)
    return _ATTR.pack(0, flow_attr.type, size, flow_attr.priority, len(specs), flow_attr.port, flow_attr.flags) + body
