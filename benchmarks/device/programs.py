"""Running a verbs program on the device under test."""

from pyverbs import shm
from tests.shm.programs import ON_SHM


def on_device(device: str, *command: object) -> list[str]:
    return [*(ON_SHM if device == shm.DEVICE else []), *map(str, command)]
