"""CUDA tensors, against a stand-in for libcuda."""

import ctypes
import mmap
import os
import subprocess
from pathlib import Path

import numpy as np
import pytest

import pyverbs
from pyverbs._support import cuda
from pyverbs.transfer import adapters
from tests.support.null_device import COMPILER
from tests.transfer.sides import PATIENCE, Pair, noise, offer

pytestmark = pytest.mark.isolated  # a library cannot be unloaded

SHAPE, OFFSET = (10, 1000), 512
SIZE = 3 * max(mmap.PAGESIZE, 4096)
FIELDS = (
    "start size fd offers_dma_buf expandable ordering kernel_target kernel_size kernel_byte exports flushes sync_memops"
)


class State(ctypes.Structure):
    _fields_ = [(name, ctypes.c_uint64) for name in FIELDS.split()]


class CudaTensor:
    """`values` shows its memory to the test. Unless `reachable`, touching its address would crash."""

    def __init__(self, library, *, reachable, **settings):
        self.gpu = State.in_dll(ctypes.CDLL(library), "gpu")
        self.gpu.fd, self.gpu.size, self.queued = os.memfd_create("gpu"), SIZE, None
        os.ftruncate(self.gpu.fd, SIZE)
        self.values = np.ndarray(SHAPE, np.uint8, mmap.mmap(self.gpu.fd, SIZE), OFFSET)
        self.gpu.start = self.values.ctypes.data - OFFSET if reachable else 0x7B00_0000
        for name, value in settings.items():
            setattr(self.gpu, name, value)

    def __dlpack_device__(self):
        return 2, 0

    def __dlpack__(self, stream=None):
        if stream and self.queued:  # the consumer's stream now comes after our kernel
            self.gpu.kernel_target, self.gpu.kernel_byte = self.values.ctypes.data, self.queued
            self.gpu.kernel_size, self.queued = self.values.nbytes, None
        capsule, pointer = self.values.__dlpack__(), ctypes.pythonapi.PyCapsule_GetPointer
        pointer.restype, pointer.argtypes = ctypes.c_void_p, [ctypes.py_object, ctypes.c_char_p]
        (ctypes.c_uint64 * 2).from_address(pointer(capsule, b"dltensor"))[:] = self.gpu.start + OFFSET, 2
        return capsule


@pytest.fixture(scope="session")
def library(tmp_path_factory):
    path, source = tmp_path_factory.mktemp("cuda") / "libcuda.so.1", Path(__file__).with_name("libcuda.c")
    subprocess.run([*COMPILER, "-shared", "-fPIC", "-Wl,-soname,libcuda.so.1", "-o", path, source], check=True)
    return path


def test_by_dma_buf(library, pd, device):
    if device != "shm0":
        pytest.skip(f"{device} takes only real dma-bufs, which need a GPU")
    tensor, descriptors = CudaTensor(library, reachable=False, offers_dma_buf=1, expandable=1), os.listdir("/dev/fd")
    tensor.values[:], inbox = noise(*SHAPE), np.zeros(SHAPE, np.uint8)
    mr = pd.register(tensor, remote_read=True)
    assert (mr.buf, mr.length, tensor.gpu.exports) == (tensor.gpu.start + OFFSET, inbox.nbytes, 1)
    assert os.listdir("/dev/fd") == descriptors
    qp = pd.create_qp(pyverbs.CQ(pd.context, 8))
    qp.connect(qp.endpoint())
    qp.read(pd.register(inbox), mr.remote(), wait=True, timeout=PATIENCE)
    assert (inbox == tensor.values).all()
    for touch in (lambda: mr.read(1), lambda: memoryview(mr), lambda: qp.send(tensor, inline=True)):
        with pytest.raises(pyverbs.ArgumentError):
            touch()


def test_with_neither_way_the_error_names_both_cures(library, pd):
    with pytest.raises(pyverbs.UnsupportedError, match=r"does not offer it.*open kernel modules.*nvidia-peermem"):
        pd.register(CudaTensor(library, reachable=False))


@pytest.mark.parametrize(("offers_dma_buf", "ordering"), [(0, 0), (1, 100)])
def test_jobs_wait_for_the_stream_and_flush_what_they_write(library, engines, offers_dma_buf, ordering):
    """A device that takes no dma-buf falls back on peer memory."""
    tensor = CudaTensor(library, reachable=True, offers_dma_buf=offers_dma_buf, ordering=ordering)
    pair, theirs, flushes = Pair(engines(), engines()), np.zeros(SHAPE, np.uint8), int(not ordering)
    local, remote = pair.regions(tensor, theirs)
    assert (tensor.gpu.sync_memops, bool(tensor.gpu.exports)) == (1, offers_dma_buf) and local.layouts == remote.layouts

    tensor.queued = 7
    pair.peer.write(local, remote, pages=[2, 9]).wait(PATIENCE)
    assert [int(page.sum()) for page in theirs] == [0, 0, 7000, 0, 0, 0, 0, 0, 0, 7000] and not tensor.gpu.flushes

    tensor.queued, theirs[:] = 9, noise(*SHAPE)
    pair.peer.read(local, remote, pages=[1]).wait(PATIENCE)
    assert (tensor.values[1] == theirs[1]).all() and (tensor.values[2:] == 9).all() and tensor.gpu.flushes == flushes

    tensor.queued = 5
    offered = offer(pair.far, tensor)[1]
    assert (tensor.values == 5).all()
    pair.peer.write(pair.near.register(theirs), offered, notify=b"")
    pair.far.notification(PATIENCE)
    assert (tensor.values == theirs).all() and tensor.gpu.flushes == 2 * flushes


def test_a_short_read_into_memory_that_was_registered_after_connecting(library, engines):
    """mlx5 would copy it with the CPU on a QP that was made before."""
    pair, tensor, theirs = Pair(engines(), engines()), CudaTensor(library, reachable=True), noise(8)
    tensor.values = tensor.values[0, :8]
    pair.peer.read(*pair.regions(tensor, theirs)).wait(PATIENCE)
    assert (tensor.values == theirs).all()


def test_the_nearest_adapter_is_preferred(library, tmp_path, monkeypatch):
    tree = {
        "class/infiniband/same_switch/device": ("pci0000:16/0000:16:01.0/0000:17:00.0/0000:18:01.0/0000:1a:00.0", 0),
        "class/infiniband/same_node/device": ("pci0000:30/0000:30:01.0/0000:31:00.0", 0),
        "class/infiniband/other_node/device": ("pci0000:80/0000:81:00.0", 1),
        "bus/pci/devices/0000:1b:00.0": ("pci0000:16/0000:16:01.0/0000:17:00.0/0000:18:02.0/0000:1b:00.0", 0),
    }
    for link, (place, node) in tree.items():
        (folder := tmp_path / "devices" / place).mkdir(parents=True)
        (folder / "numa_node").write_text(f"{node}\n")
        (tmp_path / link).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / link).symlink_to(folder)
    monkeypatch.setenv("SYSFS_PATH", str(tmp_path))
    ctypes.CDLL(library)
    names = ["same_switch", "same_node", "other_node", "virtual"]
    assert [adapters.distance(name, cuda.gpu(0).pci_address) for name in names] == [4, 8, 71, 255]
