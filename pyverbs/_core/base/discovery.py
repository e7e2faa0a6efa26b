"""Where the libraries are looked for, and why no device could be had."""

import errno
import os

from pyverbs import shm
from pyverbs._core.base import driver_path, names
from pyverbs._support.errors import (
    ArgumentError,
    DevicePermissionError,
    LibraryNotFoundError,
    NoDeviceError,
    PyverbsRDMAError,
)

_PACKAGES = {
    "libibverbs.so.1": ("libibverbs1 ibverbs-providers", "libibverbs"),
    "librdmacm.so.1": ("librdmacm1", "librdmacm"),
}


def backend_name(device_name: str | None) -> str:
    name = os.environ.get("PYVERBS_BACKEND") or "system"
    if name not in ("system", "shm"):
        raise ArgumentError(f"PYVERBS_BACKEND is {name!r}; set it to 'system' or 'shm', or leave it unset")
    return "shm" if device_name == shm.DEVICE else name


def is_duplicate(fd: int, other: int) -> bool:
    try:
        return os.path.sameopenfile(fd, other)
    except OSError:
        return False


def library_paths(backend: str, soname: str) -> list[str]:
    """Returns what to give dlopen(), in order. For libibverbs, first loads the providers of the driver path."""
    if backend == "shm":
        return [shm.LIBRARY]
    paths = [*filter(os.path.exists, (os.path.join(folder, soname) for folder in driver_path.folders())), soname]
    if soname == "libibverbs.so.1":
        driver_path.load_providers(paths)
    return paths


def no_library(soname: str, reasons: list[str]) -> LibraryNotFoundError:
    apt, dnf = _PACKAGES[soname]
    cause = f"cannot load {soname} ({'; '.join(reasons)})"
    error = LibraryNotFoundError(f"{cause}; install it with `apt install {apt}` or `dnf install {dnf}`", errno.ELIBACC)
    error.cause = cause
    return error


def _listing(folder: str) -> list[str]:
    try:
        return sorted(os.listdir(folder))
    except OSError:
        return []


def _why_unlisted(known: list[str]) -> str:
    """libibverbs leaves out, in silence, a device that it cannot drive."""
    sysfs = os.environ.get("SYSFS_PATH", "/sys")
    hidden = [name for name in _listing(f"{sysfs}/class/infiniband") if name not in known]
    if not hidden:
        return (
            "the kernel has none; load the adapter's driver, add soft-RoCE with `rdma link add`, or set "
            "PYVERBS_BACKEND=shm for the software device"
        )
    seen = f"the kernel has {', '.join(map(repr, hidden))}, but"
    if not any(name.startswith("uverbs") for name in _listing(f"{sysfs}/class/infiniband_verbs")):
        return f"{seen} not its user interface; run `modprobe ib_uverbs`"
    if not _listing("/dev/infiniband"):
        return f"{seen} /dev/infiniband is missing; give a container `--device /dev/infiniband`"
    return f"{seen} libibverbs has no provider for it; run `apt install ibverbs-providers` or `dnf install libibverbs`"


def no_device(name: str, known: list[str]) -> NoDeviceError:
    cause = f"this host has {', '.join(map(repr, known))}" if known else _why_unlisted(known)
    return NoDeviceError(f"Failed to find device {name[:80]!r}: {cause}", errno.ENODEV)


def no_active_port(known: list[str], port: int | None) -> NoDeviceError:
    if not known:
        return NoDeviceError(f"Failed to find an RDMA device: {_why_unlisted(known)}", errno.ENODEV)
    return NoDeviceError(
        f"Failed to find an active port{f' {port}' if port else ''} on {', '.join(map(repr, known))}: check the cable, "
        "the network interface and, on InfiniBand, the subnet manager; or name a device to open it anyway",
        errno.ENETDOWN,
    )


def port_is_down(name: str, port: int, state: int) -> PyverbsRDMAError:
    return PyverbsRDMAError(
        f"port {port} of {name} is in state {names.port_state_to_str(state)}; check the cable, the network "
        "interface and, on InfiniBand, the subnet manager",
        errno.ENETDOWN,
    )


def cannot_list(code: int) -> PyverbsRDMAError:
    if code in (errno.EACCES, errno.EPERM):
        return DevicePermissionError(
            "Failed to get the device list: this user may not read /sys/class/infiniband", code
        )
    return PyverbsRDMAError("Failed to get the device list", code)


def cannot_open(name: str, node: str, code: int) -> PyverbsRDMAError:
    path = f"/dev/infiniband/{node}"
    # libibverbs tries a second path after the first is denied, and reports the errno of that.
    denied = bool(node) and os.path.exists(path) and not os.access(path, os.R_OK | os.W_OK, effective_ids=True)
    if denied or code in (errno.EACCES, errno.EPERM):
        return DevicePermissionError(
            f"Failed to open device {name}: this user may not open {path}; run `chmod a+rw {path}` (rdma-core's udev "
            "rules do), or give a container `--device /dev/infiniband`",
            errno.EACCES if denied else code,
        )
    cause = "too many files are open; raise `ulimit -n`" if code == errno.EMFILE else "see dmesg"
    return PyverbsRDMAError(f"Failed to open device {name}: {cause}", code)
