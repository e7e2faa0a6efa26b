"""The few calls of the CUDA driver API that GPUDirect RDMA needs. libcuda is loaded when a CUDA tensor first comes."""

import contextlib
import ctypes
import errno
import functools
import mmap
import os
from collections.abc import Iterator
from ctypes import byref, c_char_p, c_int, c_size_t, c_uint64, c_void_p
from typing import Any

from pyverbs._support import buffers
from pyverbs._support.errors import LibraryNotFoundError, PyverbsRDMAError, UnsupportedError

# From cuda.h
_INVALID_VALUE = 1
_FLUSH_WRITES_OPTIONS, _WRITES_ORDERING, _DMA_BUF_SUPPORTED = 117, 118, 124
_FLUSH_FROM_HOST, _CURRENT_CONTEXT, _TO_OWNER = 1, 0, 100
_SYNC_MEMOPS, _DMA_BUF_FD, _NON_BLOCKING = 6, 1, 1


@functools.cache
def _library() -> ctypes.CDLL:
    try:
        return ctypes.CDLL("libcuda.so.1")
    except OSError as error:
        cure = "install NVIDIA's driver, or give a container the GPU"
        raise LibraryNotFoundError(f"cannot load libcuda.so.1 ({error}); {cure}", errno.ELIBACC) from None


def _call(name: str, *arguments: Any, allow: int = 0) -> None:
    function = getattr(_library(), name, None)
    if function is None:
        raise UnsupportedError(f"libcuda lacks {name}; upgrade NVIDIA's driver", in_library=True)
    if (result := function(*arguments)) not in (0, allow):
        text = c_char_p()
        _library().cuGetErrorName(result, byref(text))
        raise PyverbsRDMAError(f"{name} failed with {(text.value or b'error').decode()} ({result})", errno.EIO)


class Gpu:
    """A device, and the primary context that tensor libraries share on it."""

    def __init__(self, ordinal: int) -> None:
        self.ordinal, self._device, self._context, self._stream = ordinal, c_int(), c_void_p(), c_void_p()
        _call("cuInit", 0)
        _call("cuDeviceGet", byref(self._device), ordinal)
        _call("cuDevicePrimaryCtxRetain", byref(self._context), self._device)
        _call("cuDeviceGetPCIBusId", text := ctypes.create_string_buffer(32), len(text), self._device)
        self.pci_address = text.value.decode().lower()
        unordered = self._attribute(_WRITES_ORDERING) < _TO_OWNER
        self.needs_flush = unordered and bool(self._attribute(_FLUSH_WRITES_OPTIONS) & _FLUSH_FROM_HOST)
        with self._current():
            _call("cuStreamCreate", byref(self._stream), _NON_BLOCKING)

    def _attribute(self, number: int) -> int:
        """0 if the driver is older than the attribute."""
        _call("cuDeviceGetAttribute", byref(value := c_int()), number, self._device, allow=_INVALID_VALUE)
        return value.value

    @contextlib.contextmanager
    def _current(self) -> Iterator[None]:
        _call("cuCtxPushCurrent_v2", self._context)
        try:
            yield
        finally:
            _call("cuCtxPopCurrent_v2", byref(c_void_p()))

    @contextlib.contextmanager
    def dma_buf(self, address: int, length: int) -> Iterator[tuple[int, int]]:
        """Gives a descriptor, and where the range starts in it.

        It exports the host pages around the range, not the allocation: an expandable segment is many of those.
        """
        if not self._attribute(_DMA_BUF_SUPPORTED):
            raise UnsupportedError("the GPU's driver does not offer it")
        offset, fd = address % mmap.PAGESIZE, c_int(-1)
        start, size = c_uint64(address - offset), c_size_t(offset + length + -(offset + length) % mmap.PAGESIZE)
        with self._current():
            _call("cuMemGetHandleForAddressRange", byref(fd), start, size, _DMA_BUF_FD, c_uint64(0))
        try:
            yield fd.value, offset
        finally:
            os.close(fd.value)

    def synchronize_copies(self, address: int) -> None:
        """Has cudaMemcpy() return only once an adapter can see its bytes. Expandable segments have no such switch."""
        with self._current(), contextlib.suppress(PyverbsRDMAError):
            _call("cuPointerSetAttribute", byref(c_int(1)), _SYNC_MEMOPS, c_uint64(address))

    def follow(self, tensor: Any) -> None:
        """Has wait() cover what is now queued on this thread's stream for the tensor, as DLPack provides."""
        buffers.capsule_of(tensor, stream=self._stream.value)

    def wait(self) -> None:
        with self._current():
            _call("cuStreamSynchronize", self._stream)

    def flush(self) -> None:
        """Makes what adapters have written visible to the kernels that start after this."""
        if self.needs_flush:
            with self._current():
                _call("cuFlushGPUDirectRDMAWrites", _CURRENT_CONTEXT, _TO_OWNER)


@functools.cache
def gpu(ordinal: int) -> Gpu:
    return Gpu(ordinal)
