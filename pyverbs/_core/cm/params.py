"""The parameters of a connection and of a multicast join."""

from dataclasses import dataclass
from typing import TYPE_CHECKING

from pyverbs._core.cm.address import AddrInfo
from pyverbs._core.verbs import ECE, PyverbsObject
from pyverbs._support import buffers
from pyverbs._support.checks import instance, integer, number, type_name
from pyverbs._support.errors import ArgumentTypeError, BoundsError
from pyverbs._support.structures import Structure

if TYPE_CHECKING:
    from typing_extensions import Buffer

MAX_PRIVATE_DATA = 255


class _Number:
    """An attribute that is checked as it is set."""

    def __init__(self, most: int) -> None:
        self.most = most

    def __set_name__(self, owner: type, name: str) -> None:
        self.name = name

    def __get__(self, instance: object, owner: type) -> int:
        return int(vars(instance).get(self.name, 0)) if instance is not None else 0

    def __set__(self, instance: object, value: int) -> None:
        vars(instance)[self.name] = number(value, f"{type(instance).__name__}.{self.name}", self.most)


def private_bytes(data: "Buffer | str | None") -> bytes:
    view = buffers.view_of(data.encode() if isinstance(data, str) else b"" if data is None else data)
    if view.nbytes > MAX_PRIVATE_DATA:
        raise BoundsError(f"private data is limited to {MAX_PRIVATE_DATA} bytes, and this has {view.nbytes}")
    return view.tobytes()


class ConnParam(Structure, PyverbsObject):
    """What connect() and accept() offer the peer.

    `resources` and `depth` count the reads and atomics in flight, from the peer and to it; 255 is the most possible.

    Attributes:
        flow_control: Whether this side offers end-to-end credits for its receives.
        retry: How often a packet is sent again, 0 to 7, before the peer counts as lost. Only connect() sets it.
        rnr_retry: How often the peer tries again when we have no receive posted: 0 to 6, or 7 for ever.
        srq, qpn: For a QP that the id did not make: whether it has an SRQ, and its number.
    """

    resources = _Number(0xFF)
    depth = _Number(0xFF)
    flow_control = _Number(0xFF)
    retry = _Number(0xFF)
    rnr_retry = _Number(0xFF)
    srq = _Number(0xFF)
    qpn = _Number(0xFFFFFFFF)
    _data = b""

    def __init__(
        self,
        resources: int = 1,
        depth: int = 1,
        flow_control: int = 0,
        retry: int = 5,
        rnr_retry: int = 5,
        srq: int = 0,
        qp_num: int = 0,
        data_len: int = 0,
        *,
        private_data: "Buffer | str | None" = None,
    ) -> None:
        self.resources, self.depth, self.flow_control = resources, depth, flow_control
        self.retry, self.rnr_retry, self.srq, self.qpn = retry, rnr_retry, srq, qp_num
        self._data = private_bytes(private_data).ljust(number(data_len, "data_len", MAX_PRIVATE_DATA), b"\0")

    @property
    def private_data(self) -> bytes:
        """The bytes that go to the peer with the request or the reply."""
        return self._data

    def set_private_data(self, data: "Buffer | str") -> None:
        """Replaces them by a copy of `data`, with a str as UTF-8. More than 255 bytes raise BoundsError."""
        self._data = private_bytes(data)

    def __repr__(self) -> str:
        return (
            f"ConnParam(resources={self.resources}, depth={self.depth}, flow_control={self.flow_control}, "
            f"retry={self.retry}, rnr_retry={self.rnr_retry}, srq={self.srq}, qp_num={self.qpn}, "
            f"private_data={self._data!r})"
        )


@dataclass(frozen=True, kw_only=True)
class ConnOptions:
    """What a production fabric asks of a connection. None leaves a value to the CM, or to the side that connects."""

    traffic_class: int | None = None
    """The IP header's DSCP and ECN bits (DSCP * 4 + ECN), or on InfiniBand the QoS class of the path."""
    ack_timeout: int | None = None
    """A request is sent again after 4.096 microseconds * 2 ** ack_timeout. 0 waits for ever."""
    retry_cnt: int | None = None
    """How often it is sent again, 0 to 7, before the peer counts as lost."""
    ece: bool | ECE | None = False
    """Whether to negotiate the adapters' own options, where both ends ask and can; or an ECE to offer."""

    def __post_init__(self) -> None:
        for name, most in (("traffic_class", 0xFF), ("ack_timeout", 31), ("retry_cnt", 7)):
            if getattr(self, name) is not None:
                object.__setattr__(self, name, integer(getattr(self, name), name, most))
        if not isinstance(self.ece, bool | ECE | None):
            raise ArgumentTypeError(f"ece must be True, False or an ECE, not {type_name(self.ece)}")


class JoinMCAttrEx(Structure, PyverbsObject):
    """A multicast group, and how to join it.

    Attributes:
        addr: An AddrInfo with the group's IP address.
        comp_mask: RDMA_CM_JOIN_MC_ATTR_* bits, which say which of the other two count.
        join_flags: RDMA_MC_JOIN_FLAG_FULLMEMBER, or RDMA_MC_JOIN_FLAG_SENDONLY_FULLMEMBER to receive nothing.
    """

    addr = AddrInfo()
    comp_mask = _Number(0xFFFFFFFF)
    join_flags = _Number(0xFFFFFFFF)

    def __init__(self, addr: AddrInfo, comp_mask: int = 0, join_flags: int = 0) -> None:
        self.addr = instance(addr, AddrInfo, "addr")
        self.comp_mask, self.join_flags = comp_mask, join_flags
