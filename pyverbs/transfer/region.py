"""Registered arrays."""

import contextlib
import os
from collections.abc import Callable, Sequence
from typing import Any

import pyverbs
from pyverbs import libibverbs_enums as e
from pyverbs._support import buffers, cuda
from pyverbs.transfer import adapters
from pyverbs.transfer.layout import MAX_ARRAYS, Geometry, Layout, describe
from pyverbs.transfer.remote import Keys, RemoteRegion


class Registry:
    """An engine's protection domains, and the regions that its peers may be using."""

    def __init__(self, domains: Sequence[pyverbs.PD]) -> None:
        self.id, self.domains = os.urandom(8), domains
        self.offered: dict[bytes, Registration] = {}


class Registration:
    """A region, as jobs see it."""

    def __init__(self, registry: Registry, arrays: Sequence[Any], remote_write: bool, remote_read: bool) -> None:
        if len(arrays) > MAX_ARRAYS:
            raise pyverbs.RangeError(f"a region has {MAX_ARRAYS} arrays at most, not {len(arrays)}; split the list")
        described = [describe(array) for array in arrays]
        self.id, self.engine_id, self.closed = os.urandom(8), registry.id, False
        self.remote_write, self.remote_read = remote_write, remote_read
        self.jobs: dict[Any, Callable[[Any], None]] = {}  # those that use it, with what to call if it closes
        self.geometry = Geometry([layout for layout, _ in described])
        memory = [source if layout.nbytes else None for layout, source in described]
        with contextlib.ExitStack() as made:
            self.mrs = [
                tuple(None if one is None else made.enter_context(self._register(pd, one)) for one in memory)
                for pd in registry.domains
            ]
            self.writable = all(mr.access & e.IBV_ACCESS_LOCAL_WRITE for mr in self.mrs[0] if mr)
            # A library has one current stream on each GPU, so one tensor speaks for the others.
            self.gpus = {cuda.gpu(ordinal): one for one in memory if (ordinal := buffers.gpu_of(one)) is not None}
            self.distances = [
                max((adapters.distance(pd.context.name, gpu.pci_address) for gpu in self.gpus), default=0)
                for pd in registry.domains
            ]
            made.pop_all()

    def _register(self, pd: pyverbs.PD, memory: Any) -> pyverbs.MR:
        if not self.remote_write and "read_needs_remote_write" in pd.context.quirks:
            with contextlib.suppress(pyverbs.ArgumentError):  # read-only memory is never read into
                return pd.register(memory, remote_write=True, remote_read=self.remote_read)
        return pd.register(memory, remote_write=self.remote_write, remote_read=self.remote_read)

    def follow_streams(self) -> None:
        for gpu, tensor in self.gpus.items():
            gpu.follow(tensor)

    def wait_for_streams(self) -> None:
        for gpu in self.gpus:
            gpu.wait()

    def flush(self) -> None:
        for gpu in self.gpus:
            gpu.flush()


class Region:
    """Arrays that an engine has registered on all its devices, from engine.register(). It keeps them alive.

    One that you drop is closed, unless remote() was called: peers may then be using it, so it lasts until close().
    """

    def __init__(self, registry: Registry, registration: Registration) -> None:
        self._registry, self.registration = registry, registration

    @property
    def layouts(self) -> tuple[Layout, ...]:
        """The dtype, shape and strides of each array."""
        return self.registration.geometry.layouts

    @property
    def num_pages(self) -> int:
        """The length of the shortest first axis; 0 if the arrays cannot be cut into pages."""
        return self.registration.geometry.num_pages

    @property
    def nbytes(self) -> int:
        """The bytes of all the arrays."""
        return sum(self.registration.geometry.sizes)

    @property
    def closed(self) -> bool:
        """Whether it or its engine is closed."""
        return self.registration.closed or self._registry.domains[0].closed

    def remote(self) -> RemoteRegion:
        """Returns what a peer needs to reach it. For CUDA tensors it first waits for this thread's stream."""
        own = self.registration
        if self.closed:
            raise pyverbs.ClosedError("this region is closed; register its arrays again")
        own.follow_streams()
        own.wait_for_streams()
        keys = [
            Keys(distance, tuple(pyverbs.RemoteBuffer(mr.buf, mr.length, mr.rkey) if mr else None for mr in mrs))
            for distance, mrs in zip(own.distances, own.mrs, strict=True)
        ]
        self._registry.offered[own.id] = own
        return RemoteRegion(own.engine_id, own.id, own.geometry, keys, own.remote_write, own.remote_read)

    def close(self) -> None:
        """Revokes it: no peer reaches the arrays once this returns. The jobs that use it fail, and no others."""
        own = self.registration
        own.closed = True
        self._registry.offered.pop(own.id, None)
        if not self._registry.domains[0].closed:
            for job, tell in own.jobs.copy().items():
                tell(job)
        for mrs in own.mrs:
            for mr in filter(None, mrs):
                mr.close()
        own.gpus = dict.fromkeys(own.gpus)

    def __enter__(self) -> "Region":
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def __repr__(self) -> str:
        state = " closed" * self.closed
        return f"<Region{state} {len(self.layouts)} arrays, {self.num_pages} pages, {self.nbytes} bytes>"
