"""GPU memory, allocated through a DRM render node and exported as a dma-buf."""

from __future__ import annotations

import errno
import os
import struct

from pyverbs._support.checks import number
from pyverbs._support.errors import ClosedError, DevicePermissionError, PyverbsRDMAError, UnsupportedError

_NODE = "/dev/dri/renderD{}"
_FIRST_MINOR = 128

# The numbers and layouts of drm.h, i915_drm.h and amdgpu_drm.h.
_VERSION = 0x00, struct.Struct("@iiiNPNPNP")
_PRIME_HANDLE_TO_FD = 0x2D, struct.Struct("=IIi")
_I915_GEM_CREATE = 0x5B, struct.Struct("=QI4x")
_I915_GEM_MMAP_GTT = 0x64, struct.Struct("=I4xQ")
_AMDGPU_GEM_CREATE = 0x40, struct.Struct("=QQQQ")
_AMDGPU_GEM_MMAP = 0x41, struct.Struct("=Q")
_AMDGPU_DOMAIN_GTT, _AMDGPU_DOMAIN_VRAM = 2, 4
_AMDGPU_CPU_ACCESS_REQUIRED, _AMDGPU_CPU_GTT_USWC = 1, 4


def _ioctl(fd: int, call: tuple[int, struct.Struct], *values: int) -> bytes:
    import fcntl  # late, like ctypes below, to keep the import of the package short

    code, layout = call
    data = bytearray(layout.pack(*values))
    while True:
        try:
            fcntl.ioctl(fd, 3 << 30 | layout.size << 16 | ord("d") << 8 | code, data)
        except InterruptedError:
            continue
        return bytes(data)


def _driver(fd: int) -> str:
    import ctypes

    name = ctypes.create_string_buffer(64)
    _ioctl(fd, _VERSION, 0, 0, 0, len(name) - 1, ctypes.addressof(name), 0, 0, 0, 0)
    return name.value.decode(errors="replace")


def _allocate_i915(fd: int, size: int, gtt: bool) -> tuple[int, int]:
    _, handle = struct.unpack_from("=QI", _ioctl(fd, _I915_GEM_CREATE, size, 0))
    _, offset = struct.unpack("=I4xQ", _ioctl(fd, _I915_GEM_MMAP_GTT, handle, 0))
    return handle, offset


def _allocate_amdgpu(fd: int, size: int, gtt: bool) -> tuple[int, int]:
    place = (_AMDGPU_DOMAIN_GTT, _AMDGPU_CPU_GTT_USWC) if gtt else (_AMDGPU_DOMAIN_VRAM, _AMDGPU_CPU_ACCESS_REQUIRED)
    # Both arguments are unions: the answer overwrites the request.
    created = _ioctl(fd, _AMDGPU_GEM_CREATE, size, os.sysconf("SC_PAGESIZE"), *place)
    (handle,) = struct.unpack_from("=I", created)
    (request,) = struct.unpack("=Q", struct.pack("=I4x", handle))
    (offset,) = struct.unpack("=Q", _ioctl(fd, _AMDGPU_GEM_MMAP, request))
    return handle, offset


_ALLOCATORS = {"i915": _allocate_i915, "amdgpu": _allocate_amdgpu}


class DmaBuf:
    """`size` bytes on an Intel (i915) or AMD GPU. With `gtt`, an AMD GPU takes them from the host's memory."""

    _fd = _drm_fd = -1
    _size = _handle = _map_offset = 0

    def __init__(self, size: int, gpu: int = 0, gtt: int = 0) -> None:
        size = number(size, "size", 2**63 - 1, least=1)
        node = _NODE.format(_FIRST_MINOR + number(gpu, "gpu", 2**20))
        failed = f"Failed to allocate a dma-buf of {size} bytes on {node}"
        self.close()
        try:
            self._allocate(node, size, bool(gtt), failed)
        except OSError as error:
            self.close()
            if error.errno in (errno.EACCES, errno.EPERM):
                raise DevicePermissionError(f"{failed}: join the group that owns it", errno.EACCES) from None
            cause = ": there is no such GPU" if error.errno == errno.ENOENT else ""
            raise PyverbsRDMAError(failed + cause, error.errno or errno.EIO) from None

    def _allocate(self, node: str, size: int, gtt: bool, failed: str) -> None:
        self._drm_fd = os.open(node, os.O_RDWR | os.O_CLOEXEC)
        driver = _driver(self._drm_fd)
        if driver not in _ALLOCATORS:
            self.close()
            raise UnsupportedError(f"{failed}: its driver is {driver!r}, and only i915 and amdgpu are known")
        whole_pages = size + -size % os.sysconf("SC_PAGESIZE")
        self._handle, self._map_offset = _ALLOCATORS[driver](self._drm_fd, whole_pages, gtt)
        exported = _ioctl(self._drm_fd, _PRIME_HANDLE_TO_FD, self._handle, os.O_RDWR | os.O_CLOEXEC, -1)
        self._fd = struct.unpack("=IIi", exported)[2]
        self._size = size

    def close(self) -> None:
        """Closes both descriptors. The kernel frees the memory once no MR and no mapping holds it."""
        for name in ("_fd", "_drm_fd"):
            fd = self.__dict__.pop(name, -1)  # one step, so that two threads never close the same number
            if fd >= 0:
                os.close(fd)

    def _if_open(self, value: int) -> int:
        if self._fd < 0:
            raise ClosedError("this DmaBuf is closed")
        return value

    @property
    def fd(self) -> int:
        """The dma-buf's descriptor, which close() closes."""
        return self._if_open(self._fd)

    @property
    def drm_fd(self) -> int:
        """The descriptor of the GPU's render node, which close() closes."""
        return self._if_open(self._drm_fd)

    @property
    def handle(self) -> int:
        """The GPU driver's number for the memory, which is valid on `drm_fd`."""
        return self._if_open(self._handle)

    @property
    def map_offset(self) -> int:
        """Where `drm_fd` maps the memory."""
        return self._if_open(self._map_offset)

    @property
    def size(self) -> int:
        """The bytes that were asked for. The GPU rounds them up to whole pages."""
        return self._size

    def __enter__(self) -> DmaBuf:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def __del__(self) -> None:
        self.close()

    def __reduce__(self) -> str:
        raise TypeError("a DmaBuf cannot be copied or pickled")

    def __repr__(self) -> str:
        return f"<DmaBuf size={self._size} fd={self._fd}>" if self._fd >= 0 else "<DmaBuf closed>"
