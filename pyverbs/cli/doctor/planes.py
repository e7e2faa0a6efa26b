"""Adapters of several planes, such as ConnectX-8, whose subnet management is on a device of its own."""

from pyverbs.cli.doctor import system
from pyverbs.cli.doctor.finding import Finding

_SM_DISABLED = 1 << 10


def _guids(device: str, sm_disabled: bool) -> set[str]:
    """Of its ports that have, or that lack, subnet management."""
    folder, found = system.sysfs("class/infiniband", device, "ports"), set()
    for port in system.listing(folder):
        mask, guid = system.read(folder / port / "cap_mask"), system.read(folder / port / "gids/0")[-19:]
        if mask and guid.strip("0:") and bool(int(mask, 16) & _SM_DISABLED) == sm_disabled:
            found.add(guid)
    return found


def check_management_device(device: str) -> Finding | None:
    """Such a device has no verbs, rightly. Its ports have the GUID of a port that lacks subnet management."""
    guids = _guids(device, sm_disabled=False)
    for other in system.listing(system.sysfs("class/infiniband")):
        if other != device and guids & _guids(other, sm_disabled=True):
            return Finding("ok", "device", f"it carries the subnet management of {other}, and has no verbs")
    return None
