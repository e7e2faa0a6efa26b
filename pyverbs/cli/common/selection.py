"""Which devices a command works on."""

import os

import pyverbs
from pyverbs import libibverbs_enums as e
from pyverbs import shm
from pyverbs.cli.common.output import describe, note


def name_of(device: pyverbs.Device) -> str:
    return os.fsdecode(device.name)


def is_iwarp(name: str) -> bool:
    return any(
        name_of(one) == name and one.transport_type == e.IBV_TRANSPORT_IWARP for one in pyverbs.get_device_list()
    )


def _listed(name: str | None) -> list[pyverbs.Device]:
    chosen = [device for device in pyverbs.get_device_list() if name in (None, name_of(device))]
    if not chosen:
        # The library's own refusal says what is missing and how to get it.
        pyverbs.open_device(name).close()
        raise pyverbs.NoDeviceError("the list of RDMA devices has just changed; try again")
    return chosen


def choose_devices(name: str | None) -> list[pyverbs.Device]:
    """The device with this name, or all of them; never none. Every command chooses here.

    A host with no device or no library gets shm0, unless the user has named a device or a backend.
    """
    if name != shm.DEVICE:
        try:
            return _listed(name)
        except (pyverbs.NoDeviceError, pyverbs.LibraryNotFoundError) as error:
            if name is not None or os.environ.get("PYVERBS_BACKEND"):
                raise
            note(describe(error))
            note(f"using the software device {shm.DEVICE}, which reaches only this user's processes on this host")
    os.environ["PYVERBS_BACKEND"] = "shm"  # so that RDMA CM and our child processes use it too
    return _listed(name)


def open_chosen(name: str | None, port: int | None) -> pyverbs.Context:
    """Opens the chosen device; among several, the library takes the first with an active port."""
    chosen = choose_devices(name)
    return pyverbs.open_device(name_of(chosen[0]) if len(chosen) == 1 else None, port)
