"""The memory of PyTorch's tensors: registered once for as long as it lives, and allocated to receive into."""

import ctypes
import mmap
import threading
import weakref
from typing import NamedTuple

import torch

from pyverbs import ArgumentError, transfer
from pyverbs._support.buffers import resize_guards
from pyverbs.integrations.ray.spans import Span

DEVICE_TYPES = "cpu", "cuda"

_HUGE_PAGE = 2 << 20
_madvise = ctypes.CDLL(None).madvise
_madvise.argtypes = ctypes.c_void_p, ctypes.c_size_t, ctypes.c_int


def plain(tensor: torch.Tensor) -> torch.Tensor:
    """Returns the tensor, or a copy if its values do not lie in memory in order."""
    if tensor.layout != torch.strided or tensor.is_quantized or tensor.is_nested:
        raise ArgumentError(
            "a sparse, nested or quantized tensor is not plain bytes; return its parts, or a dense tensor"
        )
    if tensor.device.type not in DEVICE_TYPES:
        raise ArgumentError(f"a tensor on {tensor.device} cannot be reached by RDMA; move it to the CPU or to CUDA")
    return tensor.detach().resolve_conj().resolve_neg().contiguous()


def _as_bytes(storage: torch.UntypedStorage) -> torch.Tensor:
    return torch.empty(0, dtype=torch.uint8, device=storage.device).set_(storage)


def bytes_of(tensor: torch.Tensor) -> torch.Tensor:
    """Returns a view through a storage of its own, so that registering it leaves the tensor resizable."""
    start = tensor.storage_offset() * tensor.element_size()
    return _as_bytes(tensor.untyped_storage()[start : start + tensor.nbytes])


def allocate(shape: torch.Size, dtype: torch.dtype, device: str) -> torch.Tensor:
    tensor = torch.empty(shape, dtype=dtype, device=device)
    if tensor.is_cpu and tensor.nbytes >= 2 * _HUGE_PAGE:
        # Faulting in and pinning small pages takes longer than the transfer. It is only advice, which may be refused.
        lead = -tensor.data_ptr() % mmap.PAGESIZE
        _madvise(tensor.data_ptr() + lead, (tensor.nbytes - lead) & -mmap.PAGESIZE, mmap.MADV_HUGEPAGE)
    return tensor


class _Registration(NamedTuple):
    extent: tuple[int, int]
    region: transfer.Region
    release: "weakref.finalize[..., torch.UntypedStorage]"


class Storages:
    """The storages that peers may read. It keeps none alive: each registration ends just before its memory is freed."""

    def __init__(self, engine: transfer.Engine) -> None:
        self._engine, self._lock = engine, threading.Lock()
        self._registered: weakref.WeakKeyDictionary[torch.UntypedStorage, _Registration] = weakref.WeakKeyDictionary()

    def spans(self, tensors: list[torch.Tensor]) -> list[Span]:
        with self._lock:
            storages = dict.fromkeys(tensor.untyped_storage() for tensor in tensors)
            remotes = {storage: self._region(storage).remote() for storage in storages}  # which waits for a GPU
        return [
            Span(remotes[tensor.untyped_storage()], tensor.storage_offset() * tensor.element_size(), tensor.nbytes)
            for tensor in tensors
        ]

    def _region(self, storage: torch.UntypedStorage) -> transfer.Region:
        extent = storage.data_ptr(), storage.nbytes()
        known = self._registered.get(storage)
        if known and known.extent == extent:
            return known.region
        if known:  # its memory was replaced, as by share_memory_()
            known.release()
        if not extent[1]:
            raise ArgumentError("this tensor's storage has been freed; return a tensor that has its values")
        unowned = torch._C._construct_storage_from_data_pointer(extent[0], storage.device, extent[1])
        region = self._engine.register(_as_bytes(unowned), remote_read=True)
        resize_guards(_as_bytes(storage))  # for a tensor the ban outlasts the guard
        release = weakref.finalize(storage, region.close)
        release.atexit = False
        self._registered[storage] = _Registration(extent, region, release)
        return region
