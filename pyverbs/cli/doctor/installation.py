"""The check that rdma-core's pyverbs is not in the way, and its cures. Needs nothing of the package's API."""

import contextlib
import json
import os
import shlex
import sys

import pyverbs
from pyverbs.cli.common.upstream import PACKAGE, holds_upstream, is_overwritten
from pyverbs.cli.doctor.finding import Finding


def origin() -> str:
    """What to give pip to get this package again: the file, folder or URL that it came from, or else its name."""
    from importlib import metadata  # late: it is slow to import

    for distribution in metadata.distributions(name="pyverbs-ng"):
        with contextlib.suppress(ValueError, KeyError):
            source = json.loads(distribution.read_text("direct_url.json") or "")
            scheme = f"{source['vcs_info']['vcs']}+" if "vcs_info" in source else ""
            return shlex.quote(scheme + source["url"])
    return "pyverbs-ng"


def check() -> Finding:
    pip = f"{shlex.quote(sys.executable)} -m pip"
    if is_overwritten():
        return Finding(
            "error",
            "installation",
            f"rdma-core's pyverbs is installed over this one: {PACKAGE} holds files of both",
            "Remove it (a system package is python3-pyverbs), and restore ours:",
            (f"{pip} uninstall pyverbs", f"{pip} install --force-reinstall --no-deps {origin()}"),
        )
    for entry in sys.path:
        if holds_upstream(folder := os.path.realpath(os.path.join(entry, "pyverbs"))):
            return Finding(
                "warning",
                "installation",
                f"rdma-core's pyverbs is installed beside this one, in {folder}; the order of sys.path chooses",
                "Remove it, or use a virtual environment that cannot see it:",
                (f"{shlex.quote(sys.executable)} -m venv rdma-env", f"rdma-env/bin/pip install {origin()}"),
            )
    return Finding("ok", "installation", f"pyverbs-ng {pyverbs.__version__} in {PACKAGE}")
