"""Whether rdma-core's pyverbs, which has the same import name, is in the way. Needs nothing of the package's API."""

import contextlib
import json
import os
import shlex
import sys
from importlib.machinery import EXTENSION_SUFFIXES

import pyverbs
from pyverbs.cli.doctor.finding import Finding

_OURS = os.path.dirname(os.path.realpath(pyverbs.__file__))


def _holds_theirs(folder: str) -> bool:
    """Their `device` module is compiled, so Python prefers it to ours."""
    return any(os.path.exists(os.path.join(folder, f"device{suffix}")) for suffix in EXTENSION_SUFFIXES)


def origin() -> str:
    """What to give pip to get this package again: the file, folder or URL that it came from, or else its name."""
    from importlib import metadata  # late: it is slow to import

    for distribution in metadata.distributions(name="pyverbs-ng"):
        with contextlib.suppress(ValueError, KeyError):
            source = json.loads(distribution.read_text("direct_url.json") or "")
            scheme = f"{source['vcs_info']['vcs']}+" if "vcs_info" in source else ""
            return shlex.quote(scheme + source["url"])
    return "pyverbs-ng"


def is_overwritten() -> bool:
    return not hasattr(pyverbs, "open_device") or _holds_theirs(_OURS)


def check() -> Finding:
    pip = f"{shlex.quote(sys.executable)} -m pip"
    if is_overwritten():
        return Finding(
            "error",
            "installation",
            f"rdma-core's pyverbs is installed over this one: {_OURS} holds files of both",
            "Remove it (a system package is python3-pyverbs), and restore ours:",
            (f"{pip} uninstall pyverbs", f"{pip} install --force-reinstall --no-deps {origin()}"),
        )
    for entry in sys.path:
        if _holds_theirs(folder := os.path.realpath(os.path.join(entry, "pyverbs"))):
            return Finding(
                "warning",
                "installation",
                f"rdma-core's pyverbs is installed beside this one, in {folder}; the order of sys.path chooses",
                "Remove it, or use a virtual environment that cannot see it:",
                (f"{shlex.quote(sys.executable)} -m venv rdma-env", f"rdma-env/bin/pip install {origin()}"),
            )
    return Finding("ok", "installation", f"pyverbs-ng {pyverbs.__version__} in {_OURS}")
