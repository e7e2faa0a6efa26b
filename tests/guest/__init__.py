"""Runs a command against soft-RoCE or soft-iWARP in a throwaway QEMU guest. Standard library only."""

import os
import shutil

NO_GUEST = 69
TIMED_OUT = 124
GUEST_DIED = 125

# An ordinary user's PATH lacks the folders that hold depmod, ip and rdma.
PATH = os.pathsep.join([os.environ.get("PATH", os.defpath), "/usr/sbin", "/sbin"])


class GuestError(Exception):
    """The command did not run to its end; `status` is the exit status that says why."""

    status = GUEST_DIED


class GuestTimeoutError(GuestError):
    status = TIMED_OUT


class NoGuestError(GuestError):
    status = NO_GUEST

    def __str__(self) -> str:
        return f"no guest can be booted: {super().__str__()}"


def find_program(name: str, package: str) -> str:
    path = shutil.which(name, path=PATH)
    if path is None:
        raise NoGuestError(f"{name} is missing; on Debian and Ubuntu it is in the package {package}")
    return path
