"""Whether rdma-core's pyverbs, which has the same import name, is installed. Needs nothing of the package's API."""

import os
from importlib.machinery import EXTENSION_SUFFIXES

import pyverbs

PACKAGE = os.path.dirname(os.path.realpath(pyverbs.__file__))


def holds_upstream(folder: str) -> bool:
    """Their `device` module is compiled, so Python prefers it to ours."""
    return any(os.path.exists(os.path.join(folder, f"device{suffix}")) for suffix in EXTENSION_SUFFIXES)


def is_overwritten() -> bool:
    return not hasattr(pyverbs, "open_device") or holds_upstream(PACKAGE)
