"""Providers in the folders of LIBRDMAVERBS_DRIVER_PATH."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from pyverbs._core.base import driver_path

# Each case needs a process of its own, and forking is much quicker than starting Python in an emulated guest.
CASES = """
import json, os, sys
import pyverbs

for variables in json.loads(sys.argv[2]):
    if os.fork() == 0:
        os.environ.update(variables)
        try:
            with pyverbs.open_device(sys.argv[1]) as ctx:
                pyverbs.PD(ctx).create_qp(pyverbs.CQ(ctx, 4))
                print(*{line.split()[-1] for line in open("/proc/self/maps") if "librxe" in line}, flush=True)
        except pyverbs.NoDeviceError as error:
            print("no provider" if "no provider" in str(error) else error, flush=True)
        os._exit(0)
    os.wait()
"""


def test_a_provider_that_was_moved(ctx, tmp_path):
    files = Path("/proc/self/maps").read_text().split()
    mapped = [file for file in files if "/librxe-" in file]
    if not mapped or not ctx.name.startswith("rxe"):
        pytest.skip(f"{ctx.name} does not use soft-RoCE's provider")
    provider = Path(mapped[0])
    first, second = tmp_path / "first", tmp_path / "second"
    for folder in (first, second / "libibverbs"):
        folder.mkdir(parents=True)
        shutil.copy(provider, folder)
    cases = [
        {},
        {"LIBRDMAVERBS_DRIVER_PATH": f"/nowhere:{first}:{second}", "OPENIB_DRIVER_PATH": str(second)},
        {"OPENIB_DRIVER_PATH": str(second)},
    ]
    # In a mount namespace of its own, the usual folder is empty.
    script = 'folder=$1; shift; mount -t tmpfs none "$folder" && exec "$@"'
    hidden = ["unshare", "--mount", *["--map-root-user"] * bool(os.geteuid()), "sh", "-c", script, "-", provider.parent]
    # The libibverbs that this provider belongs to, however this run found it.
    env = {name: value for name, value in os.environ.items() if not name.endswith("_DRIVER_PATH")}
    env["LD_LIBRARY_PATH"] = next(os.path.dirname(file) for file in files if "/libibverbs.so" in file)
    command = [*hidden, sys.executable, "-B", "-c", CASES, ctx.name, json.dumps(cases)]
    result = subprocess.run(command, env=env, capture_output=True, text=True)
    found = ["no provider", str(first / provider.name), str(second / "libibverbs" / provider.name)]
    assert result.stdout.splitlines() == found, result.stderr


def test_a_provider_that_cannot_be_loaded_is_named(tmp_path, monkeypatch):
    (tmp_path / "libbroken-rdmav34.so").write_text("not a library")
    (tmp_path / "libother.so").write_text("not a provider")
    monkeypatch.setenv("LIBRDMAVERBS_DRIVER_PATH", str(tmp_path))
    with pytest.warns(RuntimeWarning, match="libbroken-rdmav34.so") as caught:
        driver_path.load_providers(["/nowhere/libibverbs.so.1", "libc.so.6"])
    assert len(caught) == 1
