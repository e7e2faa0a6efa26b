"""This project's direct path, with hold_gil=True."""

from . import Loop, direct


def workloads() -> dict[str, Loop]:
    return direct.workloads(hold_gil=True)
