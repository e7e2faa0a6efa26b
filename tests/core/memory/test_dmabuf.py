"""DmaBuf against a stand-in for the GPU's driver."""

import ctypes
import errno
import fcntl
import mmap
import os
import struct

import pytest

from pyverbs import ClosedError, PyverbsRDMAError
from pyverbs._core.memory import dmabuf
from pyverbs.dmabuf import DmaBuf

# What the kernel's DRM_IOCTL_* macros come to on 64-bit hosts.
VERSION, HANDLE_TO_FD = 0xC0406400, 0xC00C642D
I915_CREATE, I915_MMAP, AMDGPU_CREATE, AMDGPU_MMAP = 0xC010645B, 0xC0106464, 0xC0206440, 0xC0086441


class Gpu:
    driver = b"i915"
    refused = None

    def ioctl(self, fd, request, data):
        if request == self.refused:
            raise OSError(errno.ENOMEM, "refused")
        if request == VERSION:
            ctypes.memmove(struct.unpack_from("P", data, 24)[0], self.driver, len(self.driver))
        elif request in (I915_CREATE, AMDGPU_CREATE):
            self.asked = struct.unpack(f"{len(data) // 8}Q", data)
            struct.pack_into("I", data, 8 if request == I915_CREATE else 0, 7)
        else:
            assert struct.unpack_from("I", data) == (7,)
            if request == HANDLE_TO_FD:
                struct.pack_into("i", data, 8, os.dup(fd))
            else:
                struct.pack_into("Q", data, {I915_MMAP: 8, AMDGPU_MMAP: 0}[request], 1 << 40)


@pytest.fixture
def gpu(tmp_path, monkeypatch):
    (tmp_path / "renderD128").touch()
    monkeypatch.setattr(dmabuf, "_NODE", str(tmp_path / "renderD{}"))
    gpu = Gpu()
    monkeypatch.setattr(fcntl, "ioctl", gpu.ioctl)
    descriptors = set(os.listdir("/proc/self/fd"))
    yield gpu
    assert set(os.listdir("/proc/self/fd")) <= descriptors


@pytest.mark.parametrize(
    ("driver", "gtt", "rest"),
    [(b"i915", 0, (0,)), (b"amdgpu", 0, (mmap.PAGESIZE, 4, 1)), (b"amdgpu", 1, (mmap.PAGESIZE, 2, 4))],
)
def test_allocation(gpu, driver, gtt, rest):
    gpu.driver = driver
    with DmaBuf(100, gtt=gtt) as buffer:
        assert gpu.asked == (mmap.PAGESIZE, *rest)
        assert (buffer.size, buffer.handle, buffer.map_offset) == (100, 7, 1 << 40)
        assert buffer.fd != buffer.drm_fd
        assert os.path.sameopenfile(buffer.fd, buffer.drm_fd)
    with pytest.raises(ClosedError):
        _ = buffer.fd


@pytest.mark.parametrize(
    ("number", "driver", "refused", "code"),
    [(1, b"i915", None, errno.ENOENT), (0, b"nouveau", None, errno.EOPNOTSUPP), (0, b"i915", I915_MMAP, errno.ENOMEM)],
)
def test_a_failure_has_its_errno_and_leaks_nothing(gpu, number, driver, refused, code):
    gpu.driver, gpu.refused = driver, refused
    with pytest.raises(PyverbsRDMAError, match=f"renderD{128 + number}") as caught:
        DmaBuf(1, gpu=number)
    assert caught.value.error_code == code
