"""What the kernel and the distribution say, without libibverbs."""

import os
import shutil
from pathlib import Path

from pyverbs.cli.common.sysfs import sysfs as sysfs

NODES = Path("/dev/infiniband")


def read(path: Path) -> str:
    try:
        return path.read_text(errors="replace").strip()
    except OSError:
        return ""


def listing(folder: Path) -> list[str]:
    try:
        return sorted(os.listdir(folder))
    except OSError:
        return []


def driver(device: Path) -> str:
    """The name of the driver bound to a device of a bus, or nothing."""
    try:
        return os.path.basename(os.readlink(device / "driver"))
    except OSError:
        return ""


def as_root(command: str) -> str:
    return f"sudo {command}" if os.geteuid() else command


def install(apt: str, dnf: str) -> str:
    return as_root(f"dnf install {dnf}" if shutil.which("dnf") and not shutil.which("apt") else f"apt install {apt}")
