"""The libraries' symbols, and living beside the system's libibverbs."""

import os
import subprocess
import sys

import pytest

from tests.shm.programs import run

# The kernel's structures never reach a program through this device.
LEFT_OUT = ("ibv_copy_",)

SIDE_BY_SIDE = """
import ctypes, sys

def address(library):
    return ctypes.cast(library.ibv_get_device_list, ctypes.c_void_p).value

if sys.argv[2] == "system first":
    ctypes.CDLL("librdmacm.so.1", ctypes.RTLD_GLOBAL)
ours = ctypes.CDLL(sys.argv[1])
system = ctypes.CDLL("libibverbs.so.1", ctypes.RTLD_GLOBAL)
assert address(system) != address(ours)

# This calls ibv_get_device_list and ibv_open_device, which must be its own.
count = ctypes.c_int()
ours.rdma_get_devices.restype = ctypes.POINTER(ctypes.POINTER(ctypes.c_void_p))
ours.ibv_get_device_name.restype = ctypes.c_char_p
device = ours.rdma_get_devices(ctypes.byref(count))[0][0]
print(count.value, ours.ibv_get_device_name(ctypes.c_void_p(device)).decode())
"""


def output_of(*command):
    return subprocess.run(command, check=True, capture_output=True, text=True).stdout


def symbols(path):
    return {line.split()[-1] for line in output_of("nm", "-D", "--defined-only", path).splitlines()}


@pytest.mark.parametrize("order", ["system first", "ours first"])
def test_beside_the_system_library(library, order):
    assert run(sys.executable, "-c", SIDE_BY_SIDE, library, order, LD_LIBRARY_PATH="") == "1 shm0\n"


@pytest.mark.parametrize("name", ["libibverbs.so", "librdmacm.so"])
def test_exports_what_the_system_library_does(library, name):
    system = output_of(*os.environ.get("CC", "cc").split(), f"-print-file-name={name}").strip()
    public = {symbol for symbol in symbols(system) if "@@" in symbol and "PRIVATE" not in symbol}
    assert len(public) > 30
    assert {symbol for symbol in public - symbols(library) if not symbol.startswith(LEFT_OUT)} == set()


def test_needs_no_rdma_library(library):
    needed = [line for line in output_of("readelf", "-d", library).splitlines() if "NEEDED" in line]
    assert needed
    assert not [line for line in needed if "verbs" in line or "rdma" in line]
