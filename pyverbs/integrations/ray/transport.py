"""Ray's TensorTransportManager. The receiver reads the tensors out of the sender, which takes no part."""

import os
import threading
from dataclasses import dataclass, field
from typing import Any, ClassVar, NamedTuple

import ray
import torch
from ray.experimental import CommunicatorMetadata, TensorTransportManager, TensorTransportMetadata
from ray.experimental.rdt.tensor_transport_manager import FetchRequest

import pyverbs
from pyverbs import transfer
from pyverbs._support.deadline import Deadline
from pyverbs.integrations.ray import storages
from pyverbs.integrations.ray.leases import TOKEN_SIZE, Lease, Leases
from pyverbs.integrations.ray.spans import gather
from pyverbs.transfer.layout import MAX_ARRAYS

NAME = "PYVERBS"  # Ray puts it in capitals

_VERSION = 1  # of Metadata


class Offer(NamedTuple):
    address: str
    lease: Lease
    region: bytes  # of a RemoteRegion


@dataclass
class Metadata(TensorTransportMetadata):
    tensor_meta: list[tuple[torch.Size, torch.dtype]]
    tensor_device: str | None
    device_types: list[str] = field(default_factory=list)
    offer: Offer | None = field(default=None, repr=False)  # none if there are no bytes; it holds the engine's secret
    failure: str | None = None
    version: int = _VERSION


@dataclass
class Fetch(FetchRequest):
    obj_id: str
    tensors: list[torch.Tensor] | None  # to receive into
    metadata: Metadata


class _Node(NamedTuple):
    engine: transfer.Engine
    storages: storages.Storages
    leases: Leases


class Transport(TensorTransportManager):
    """Ray makes one in each process, and calls it from several threads."""

    engine_options: ClassVar[dict[str, Any]] = {}

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._node: _Node | None = None
        self._peers: dict[str, transfer.Peer] = {}
        self._offered: dict[str, tuple[Metadata, list[torch.Tensor]]] = {}
        self._jobs: dict[transfer.Job, str] = {}

    def _start(self) -> _Node:
        """Not before the first tensor: a driver that only passes references on needs no device."""
        with self._lock:
            if self._node is None:
                engine = transfer.Engine(ray.util.get_node_ip_address(), **self.engine_options)
                self._node = _Node(engine, storages.Storages(engine), Leases(engine))
            return self._node

    def tensor_transport_backend(self) -> str:
        return NAME

    @staticmethod
    def is_one_sided() -> bool:
        return True

    @staticmethod
    def can_abort_transport() -> bool:
        return True

    def actor_has_tensor_transport(self, actor: Any) -> bool:
        return True

    def get_communicator_metadata(self, src_actor: Any, dst_actor: Any, backend: str | None = None) -> Any:
        return CommunicatorMetadata()

    # The sender

    def extract_tensor_transport_metadata(self, obj_id: str, rdt_object: list[torch.Tensor]) -> Metadata:
        if obj_id not in self._offered:  # Ray asks again when it retries a task
            try:
                tensors = [storages.plain(tensor) for tensor in rdt_object]
                forms, types = [(one.shape, one.dtype) for one in tensors], [one.device.type for one in tensors]
                self._offered[obj_id] = Metadata(forms, next(iter(types), None), types, self._offer(tensors)), tensors
            except pyverbs.PyverbsError as error:  # were it raised, Ray would keep the tensors for ever
                sender = f"process {os.getpid()} on {ray.util.get_node_ip_address()}"
                return Metadata([], None, failure=f"The sender, {sender}, could not offer its tensors: {error}")
        return self._offered[obj_id][0]

    def _offer(self, tensors: list[torch.Tensor]) -> Offer | None:
        if not (tensors := [tensor for tensor in tensors if tensor.nbytes]):
            return None
        if len(tensors) > MAX_ARRAYS:
            raise pyverbs.RangeError(f"a result has {MAX_ARRAYS} tensors at most, not {len(tensors)}; stack them")
        node = self._start()
        region = gather(node.storages.spans(tensors)).to_bytes()
        return Offer(node.engine.address, node.leases.grant(), region)

    def garbage_collect(self, obj_id: str, tensor_transport_meta: Metadata, tensors: list[torch.Tensor]) -> None:
        held = self._offered.pop(obj_id, None)  # its tensors must outlive its lease
        if held and held[0].offer:
            self._start().leases.revoke(held[0].offer.lease)

    def send_multiple_tensors(self, tensors: Any, tensor_transport_metadata: Any, communicator_metadata: Any) -> None:
        raise NotImplementedError("Ray does not call this for a one-sided transport")

    # The receiver

    def recv_multiple_tensors(
        self,
        obj_id: str,
        tensor_transport_metadata: Metadata,
        communicator_metadata: Any,
        target_buffers: list[torch.Tensor] | None = None,
    ) -> list[torch.Tensor]:
        return self.wait_fetch_complete(Fetch(obj_id, target_buffers, tensor_transport_metadata))

    def fetch_multiple_tensors(
        self,
        obj_id: str,
        tensor_transport_metadata: Metadata,
        communicator_metadata: Any,
        target_buffers: list[torch.Tensor] | None = None,
    ) -> Fetch:
        """Starts nothing: only the wait knows ray.get()'s timeout, and Ray may never come to it."""
        return Fetch(obj_id, target_buffers, tensor_transport_metadata)

    def wait_fetch_complete(self, fetch_request: Fetch, timeout: float = -1) -> list[torch.Tensor]:
        metadata, tensors = fetch_request.metadata, fetch_request.tensors
        if metadata.version != _VERSION:
            raise transfer.ProtocolError(
                f"the sender has version {metadata.version} of this transport, and we have {_VERSION}; install the "
                "same pyverbs-ng on every node"
            )
        if metadata.failure:
            raise pyverbs.PyverbsError(metadata.failure)
        if tensors is None:
            forms = zip(metadata.tensor_meta, metadata.device_types, strict=True)
            tensors = [storages.allocate(shape, dtype, device) for (shape, dtype), device in forms]
        if metadata.offer:
            memory = [storages.bytes_of(tensor) for tensor in tensors if tensor.nbytes]
            self._pull(fetch_request.obj_id, metadata.offer, memory, Deadline(None if timeout < 0 else timeout))
        return tensors

    def _pull(self, obj_id: str, offer: Offer, memory: list[torch.Tensor], deadline: Deadline) -> None:
        engine, peer, token = self._start().engine, self._peer(offer.address, deadline), bytearray(TOKEN_SIZE)

        def read(local: transfer.Region, remote: bytes) -> None:
            self._jobs[job := peer.read(local, transfer.RemoteRegion.from_bytes(remote))] = obj_id
            try:
                job.wait(deadline.left())
            finally:
                del self._jobs[job]

        def check_lease() -> None:
            read(slot, offer.lease.slot)
            if token != offer.lease.token:
                raise transfer.RevokedError(
                    f"{peer.name} has freed the object {obj_id}; keep its ObjectRef until it has been received"
                )

        with engine.register(token) as slot, engine.register(memory) as local:
            check_lease()
            try:
                read(local, offer.region)
            except pyverbs.CompletionError:  # the engine knows the region only by the id of its first storage
                check_lease()
                raise
            check_lease()

    def _peer(self, address: str, deadline: Deadline) -> transfer.Peer:
        if (peer := self._peers.get(address)) and not peer.closed:
            return peer
        patience = self.engine_options.get("peer_timeout")
        new = self._start().engine.connect(address, deadline.within(patience) if patience else deadline.left())
        with self._lock:
            self._peers = {known: peer for known, peer in self._peers.items() if not peer.closed}
            peer = self._peers.setdefault(address, new)
        if peer is not new:  # another thread was quicker
            new.close()
        return peer

    def abort_transport(self, obj_id: str, communicator_metadata: Any) -> None:
        for job, owner in self._jobs.copy().items():
            if owner == obj_id:
                job.cancel()
