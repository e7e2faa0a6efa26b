"""Which devices a command works on."""

import os

import pyverbs


def name_of(device: pyverbs.Device) -> str:
    return os.fsdecode(device.name)


def choose_devices(name: str | None) -> list[pyverbs.Device]:
    """The device with this name, or all of them; never none. Every command chooses here."""
    chosen = [device for device in pyverbs.get_device_list() if name in (None, name_of(device))]
    if not chosen:
        # The library's own refusal says what is missing and how to get it.
        pyverbs.open_device(name).close()
        raise pyverbs.NoDeviceError("the list of RDMA devices has just changed; try again")
    return chosen


def open_chosen(name: str | None, port: int | None) -> pyverbs.Context:
    """Opens the chosen device; among several, the library takes the first with an active port."""
    chosen = choose_devices(name)
    return pyverbs.open_device(name_of(chosen[0]) if len(chosen) == 1 else None, port)
