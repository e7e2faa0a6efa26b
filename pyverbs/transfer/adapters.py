"""An engine's devices and ports, and how near each is to a GPU."""

import contextlib
import errno
import os
from collections.abc import Sequence
from typing import NamedTuple

import pyverbs
from pyverbs import libibverbs_enums as e
from pyverbs._support.checks import instance
from pyverbs.transfer.remote import MAX_DEVICES

_FARTHEST = 255


class Port(NamedTuple):
    device: int  # the index of its PD in the engine, and of its keys in a RemoteRegion
    pd: pyverbs.PD
    number: int
    fabric: str  # only ports of the same one can meet
    name: str


def open_ports(names: Sequence[str] | None) -> tuple[list[pyverbs.PD], list[Port]]:
    """Every active port of those devices, or of all. "mlx5_0:2" is one port, and a repeat gives one more link."""
    if names is None:
        pyverbs.open_device().close()  # which says why, if no port is active
        wanted = [os.fsdecode(device.name) for device in pyverbs.get_device_list()]
    elif not isinstance(names, list | tuple) or not 0 < len(names) <= MAX_DEVICES:
        raise pyverbs.ArgumentError(f"devices must be a list of 1 to {MAX_DEVICES} names, as in ['mlx5_0', 'mlx5_1:2']")
    else:
        wanted = [instance(name, str, "each of devices") for name in names]
    domains: dict[str, pyverbs.PD] = {}
    ports = []
    with contextlib.ExitStack() as opened:
        for text in wanted[:MAX_DEVICES]:
            name, colon, number = text.strip().partition(":")
            if colon and not (number.isdecimal() and len(number) < 4):
                raise pyverbs.ArgumentError(f"{text[:80]!r} is neither a device nor a port, as 'mlx5_0:1' is")
            try:
                context = domains[name].context if name in domains else opened.enter_context(pyverbs.open_device(name))
            except pyverbs.DevicePermissionError:
                if names is None:  # a container sees every device, and may open its own
                    continue
                raise
            numbers = [int(number)] if colon else range(1, context.query_device().phys_port_cnt + 1)
            active = [port for port in numbers if context.query_port(port).state == e.IBV_PORT_ACTIVE]
            if active:
                pd = domains[name] = domains.get(name) or pyverbs.PD(context)
                ports += [Port(list(domains).index(name), pd, port, _fabric(context, port), name) for port in active]
            elif names is None:
                context.close()
            else:
                cure = "check the cable, the network interface and, on InfiniBand, the subnet manager"
                raise pyverbs.NoDeviceError(f"Failed to find an active port on {text!r}: {cure}", errno.ENETDOWN)
        opened.pop_all()
    return list(domains.values()), ports[:MAX_DEVICES]


def _fabric(context: pyverbs.Context, port: int) -> str:
    if context.name == "shm0":
        return "shm"
    if "cm_only" in context.quirks:
        return "iWARP"
    if "srd_only" in context.quirks:
        return "EFA"
    layers: dict[int, str] = {e.IBV_LINK_LAYER_INFINIBAND: "InfiniBand", e.IBV_LINK_LAYER_ETHERNET: "RoCE"}
    return layers.get(context.query_port(port).link_layer, "other")


def distance(device: str, pci_address: str) -> int:
    """The steps from an adapter to a GPU along the PCI tree. Crossing to another NUMA node counts as many more."""
    sysfs = os.environ.get("SYSFS_PATH", "/sys")
    folders = f"{sysfs}/class/infiniband/{device}/device", f"{sysfs}/bus/pci/devices/{pci_address}"
    if not all(map(os.path.exists, folders)):
        return _FARTHEST
    steps = len(os.path.relpath(*map(os.path.realpath, folders)).split("/"))
    return min(steps + 64 * (_numa_node(folders[0]) != _numa_node(folders[1])), _FARTHEST)


def _numa_node(folder: str) -> bytes:
    with contextlib.suppress(OSError), open(f"{folder}/numa_node", "rb") as file:
        return file.read()
    return b""
