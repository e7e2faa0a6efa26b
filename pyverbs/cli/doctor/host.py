"""Checks of what every device needs: the libraries, the kernel's modules and locked memory."""

import os
import resource
import shlex
from collections.abc import Iterator
from pathlib import Path

import pyverbs
from pyverbs.cli.common.output import describe, size_text
from pyverbs.cli.doctor import system
from pyverbs.cli.doctor.finding import Finding
from pyverbs.cli.doctor.nodes import check_node
from pyverbs.cmid import CMEventChannel

# Network drivers whose RDMA half is a module of its own.
_RDMA_MODULES = {
    "bnxt_en": "bnxt_re",
    "cxgb4": "iw_cxgb4",
    "i40e": "irdma",
    "ice": "irdma",
    "mana": "mana_ib",
    "mlx4_core": "mlx4_ib",
    "mlx5_core": "mlx5_ib",
    "qede": "qedr",
}
_INFINIBAND_CLASSES = ("0x0207", "0x0c06")
_CAP_IPC_LOCK = 14
_LEAST_MEMLOCK, _AMPLE_MEMLOCK = 1 << 20, 256 << 20


def _where_loaded(library: str) -> str:
    for line in system.read(Path("/proc/self/maps")).splitlines():
        if os.path.basename(path := line.split(maxsplit=5)[-1]).startswith(f"{library}.so"):
            return f"{library} is {path}"
    return f"{library} is loaded"


def check_verbs_library() -> Finding:
    try:
        pyverbs.get_device_list()
    except pyverbs.LibraryNotFoundError as error:
        cure = system.install("libibverbs1 ibverbs-providers", "libibverbs")
        return Finding("error", "library", error.cause, "Install rdma-core's library:", (cure,))
    except pyverbs.PyverbsRDMAError as error:
        return Finding("error", "library", describe(error))
    return Finding("ok", "library", _where_loaded("libibverbs"))


def check_connection_manager() -> Finding:
    """Verbs work without RDMA CM, so its absence is a warning."""
    needed = "connect(), listen(), `pyverbs ping` and `pyverbs bench` need"
    try:
        CMEventChannel().close()
    except pyverbs.LibraryNotFoundError as error:
        cure = system.install("librdmacm1", "librdmacm")
        return Finding("warning", "rdma-cm", error.cause, f"{needed} it:", (cure,))
    except pyverbs.PyverbsRDMAError as error:
        entry = system.sysfs("class/misc/rdma_cm")
        if not os.path.exists(entry):
            cure = system.as_root("modprobe rdma_ucm")
            return Finding("warning", "rdma-cm", "the kernel module rdma_ucm is not loaded", f"{needed} it:", (cure,))
        fault = check_node("rdma_cm", entry) or Finding("warning", "rdma-cm", describe(error))
        return fault._replace(level="warning", check="rdma-cm")
    return Finding("ok", "rdma-cm", _where_loaded("librdmacm"))


def _is_efa(device: Path) -> bool:
    return system.read(device / "vendor") == "0x1d0f" and system.read(device / "device").startswith("0xefa")


def _idle_adapters() -> Iterator[Finding]:
    for address in system.listing(bus := system.sysfs("bus/pci/devices")):
        driver = system.driver(bus / address)
        if module := _RDMA_MODULES.get(driver):
            message = f"the adapter at {address} has the driver {driver}, but the kernel has no RDMA device"
            yield Finding("error", "kernel", message, "Load its RDMA module:", (system.as_root(f"modprobe {module}"),))
        elif _is_efa(bus / address):
            message = f"the Elastic Fabric Adapter at {address} has no RDMA device"
            yield Finding("error", "kernel", message, "Load its driver:", (system.as_root("modprobe efa"),))
        elif system.read(bus / address / "class").startswith(_INFINIBAND_CLASSES):
            message = f"the InfiniBand adapter at {address} has no working driver"
            commands = f"lspci -k -s {shlex.quote(address)}", system.as_root("dmesg")
            yield Finding("error", "kernel", message, "See which module drives it, and why that failed:", commands)


def explain_no_device() -> list[Finding]:
    if adapters := list(_idle_adapters()):
        return adapters
    net = system.sysfs("class/net")
    up = [name for name in system.listing(net) if name != "lo" and system.read(net / name / "carrier") == "1"]
    loaded = os.path.exists(system.sysfs("class/infiniband"))
    commands = "modprobe rdma_rxe", f"rdma link add rxe0 type rxe netdev {shlex.quote(up[0] if up else 'eth0')}"
    return [
        Finding(
            "error",
            "kernel",
            "the kernel has no RDMA device" if loaded else "the kernel has no RDMA module loaded",
            "No adapter was found. Use the software device (PYVERBS_BACKEND=shm), or add soft-RoCE:",
            tuple(map(system.as_root, commands)),
        )
    ]


def _may_lock_anything() -> bool:
    status = dict(line.partition(":")[::2] for line in system.read(Path("/proc/self/status")).splitlines())
    # In a user namespace the capability does not count.
    in_namespace = system.read(Path("/proc/self/uid_map")).split() not in ([], ["0", "0", "4294967295"])
    return bool(int(status.get("CapEff", "0"), 16) >> _CAP_IPC_LOCK & 1) and not in_namespace


def check_locked_memory() -> Finding:
    soft, hard = resource.getrlimit(resource.RLIMIT_MEMLOCK)
    if soft == resource.RLIM_INFINITY or _may_lock_anything():
        return Finding("ok", "memlock", "locked memory is unlimited")
    message = f"locked memory, which holds all registered buffers and queues, is limited to {size_text(soft)}"
    if soft >= _AMPLE_MEMLOCK:
        return Finding("ok", "memlock", message)
    if hard == resource.RLIM_INFINITY or hard >= _AMPLE_MEMLOCK:
        advice, command = "Raise it in this shell:", 'ulimit -l "$(ulimit -H -l)"'
    else:
        advice = "Raise it and log in again (Docker: --ulimit memlock=-1; systemd: LimitMEMLOCK=infinity):"
        command = f"echo '* - memlock unlimited' | {system.as_root('tee /etc/security/limits.d/rdma.conf')}"
    return Finding("error" if soft < _LEAST_MEMLOCK else "warning", "memlock", message, advice, (command,))
