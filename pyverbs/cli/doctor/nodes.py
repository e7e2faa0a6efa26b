"""The steps from a device in the kernel to an open context: uverbs, a device node, permission and a provider."""

import os
import re
import shlex
from pathlib import Path

import pyverbs
from pyverbs.cli.common.output import describe
from pyverbs.cli.doctor import system
from pyverbs.cli.doctor.finding import Finding


def check_node(name: str, entry: Path) -> Finding | None:
    """Why the node of this entry of sysfs cannot be opened, if it cannot."""
    path = system.NODES / name
    quoted = shlex.quote(str(path))
    try:
        os.close(os.open(path, os.O_RDWR))
    except FileNotFoundError:
        commands = []
        if numbers := re.fullmatch(r"(\d+):(\d+)", system.read(entry / "dev")):
            commands = [f"mkdir -p {system.NODES}", f"mknod -m 666 {quoted} c {numbers[1]} {numbers[2]}"]
        advice = f"Start a container with `--device {system.NODES}`. On a host with no udev, make it:"
        return Finding("error", "device-node", f"{path} is missing", advice, tuple(map(system.as_root, commands)))
    except PermissionError:
        if os.access(path, os.R_OK | os.W_OK, effective_ids=True):
            advice = f"Start a container with `--device {system.NODES}`; a bind mount is not enough."
            return Finding("error", "permission", f"{path} is forbidden by a cgroup or a mount option", advice)
        advice = "Allow it; the udev rules of the package rdma-core do so at each boot:"
        command = system.as_root(f"chmod a+rw {quoted}")
        return Finding("error", "permission", f"this user may not open {path}", advice, (command,))
    except OSError as error:
        advice = "Restart a container if the driver was reloaded since it began. Otherwise see the kernel's log:"
        message = f"cannot open {path}: {describe(error)}"
        return Finding("error", "device-node", message, advice, (system.as_root("dmesg"),))
    return None


def explain_unusable(device: str, error: pyverbs.PyverbsError) -> Finding:
    """libibverbs leaves a device out of its list for several reasons, and names none."""
    folder = system.sysfs("class/infiniband_verbs")
    node = next((name for name in system.listing(folder) if system.read(folder / name / "ibdev") == device), None)
    if node is not None and (fault := check_node(node, folder / node)):
        return fault
    if not isinstance(error, pyverbs.NoDeviceError):
        return Finding("error", "device", describe(error))
    if node is None:
        command = system.as_root("modprobe ib_uverbs")
        return Finding("error", "kernel", "the kernel does not offer it to programs", "Load the module:", (command,))
    driver = system.driver(system.sysfs("class/infiniband", device, "device"))
    return Finding(
        "error",
        "provider",
        "libibverbs has no provider for it" + (f" (its driver is {driver})" if driver else ""),
        "Install the providers, of the same release as libibverbs; or put the vendor's on LIBRDMAVERBS_DRIVER_PATH:",
        (system.install("ibverbs-providers", "libibverbs"),),
    )
