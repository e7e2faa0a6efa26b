"""The interface adapter."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass

from pyverbs.cmid import require_cm
from pyverbs.dat._engine import naming, wire
from pyverbs.dat._engine.adapter import Adapter
from pyverbs.dat._engine.resource import Resource
from pyverbs.dat.constants import HandleType, Stream
from pyverbs.dat.errors import InvalidParameterError, translated
from pyverbs.dat.evd import EVD
from pyverbs.dat.extension import Version
from pyverbs.dat.handle import Handle
from pyverbs.dat.provider import Provider


@dataclass(frozen=True)
class IAAttributes:
    """An adapter's limits and extensions, from ia.query().

    Attributes:
        adapter_name: The name that the IA was opened by.
        device, port, address: The RDMA device behind it, that device's port, and its IP address if it has one.
        max_eps, max_evds, max_lmrs, max_pzs, max_rmrs: How many of those objects the device can hold.
        max_dto_per_ep: The most transfers in flight on one queue of an endpoint.
        max_rdma_read_per_ep_in, max_rdma_read_per_ep_out: The most reads in flight, from the peer and to it.
        max_evd_qlen: The most events in one dispatcher.
        max_iov_segments_per_dto: The most segments in one transfer.
        max_lmr_block_size, max_message_size, max_private_data_size: Limits in bytes.
        extensions: The (major, minor) of each extension, by name.
    """

    adapter_name: str
    device: str
    port: int
    address: str | None
    max_eps: int
    max_dto_per_ep: int
    max_rdma_read_per_ep_in: int
    max_rdma_read_per_ep_out: int
    max_evds: int
    max_evd_qlen: int
    max_iov_segments_per_dto: int
    max_lmrs: int
    max_lmr_block_size: int
    max_pzs: int
    max_message_size: int
    max_rmrs: int
    max_private_data_size: int
    extensions: Mapping[str, Version]


class IA(Handle):
    """Opens a device, or an entry of dat.conf, by name; with no name, the first device that has an active port.

    `require` names the extensions that the program needs, or maps each to the (major, minor) that it was written for.
    """

    handle_type = HandleType.IA

    def __init__(
        self,
        name: str | None = None,
        *,
        require: Mapping[str, Version | None] | Iterable[str] = (),
        async_evd_qlen: int = 8,
    ) -> None:
        if not isinstance(name, str | None):
            raise InvalidParameterError(f"an adapter's name must be str, not {type(name).__name__}")
        with translated():
            self.context, bound_to = naming.open_adapter(name)
            try:
                require_cm("open a DAT adapter", self.context.name)
                adapter = Adapter(self, self.context, bound_to)
                self.name, self.address = name or self.context.name, adapter.address
                self.provider = Provider(self.context)
                self.provider.require(require)
                adapter.hooks.on_receive = self.provider.receive_hooks
                self._open(Resource(adapter, self.handle_type, self, adapter.close))
                self.async_evd = EVD(self, async_evd_qlen, Stream.ASYNC)
                adapter.on_error = self.async_evd.resource.offer
            except BaseException:
                self.context.close()
                raise

    def query(self) -> IAAttributes:
        """Returns the adapter's limits and extensions."""
        self.resource.check_open()
        limits = self.resource.adapter.limits
        with translated():
            port = self.context.query_port(self.context.port_num)
        return IAAttributes(
            adapter_name=self.name,
            device=self.context.name,
            port=self.context.port_num,
            address=self.address,
            max_eps=limits.max_qp,
            max_dto_per_ep=limits.max_qp_wr,
            max_rdma_read_per_ep_in=limits.max_qp_rd_atom,
            max_rdma_read_per_ep_out=limits.max_qp_init_rd_atom,
            max_evds=limits.max_cq,
            max_evd_qlen=limits.max_cqe,
            max_iov_segments_per_dto=limits.max_sge,
            max_lmrs=limits.max_mr,
            max_lmr_block_size=limits.max_mr_size,
            max_pzs=limits.max_pd,
            max_message_size=port.max_msg_sz,
            max_rmrs=limits.max_mw,
            max_private_data_size=wire.REQUEST_ROOM,
            extensions=self.provider.versions,
        )

    def _users(self) -> list[Resource]:
        return [user for user in super()._users() if user is not self.async_evd.resource]
