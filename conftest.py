"""Lets a clone that was never built test and measure the installed package.

The clone's `pyverbs/` would hide that one, from pytest and from each interpreter that a test starts. So the run goes
through a folder of links to the clone, in which `pyverbs/` has no `__init__.py` and therefore yields to a real package.
"""

import importlib
import importlib.machinery
import os
import sys
import tempfile
from pathlib import Path

import pytest

CLONE = Path(__file__).resolve().parent


def link_to_clone(folder):
    (folder / "pyverbs").mkdir()
    for path in [*CLONE.iterdir(), *(CLONE / "pyverbs").iterdir()]:
        if (name := path.relative_to(CLONE)) not in (Path("pyverbs"), Path("pyverbs/__init__.py")):
            (folder / name).symlink_to(path)


def leave_clone(folder):
    sys.path[:] = [folder, *(entry for entry in sys.path if entry != folder and Path(entry).resolve() != CLONE)]


if not any((CLONE / f"pyverbs/_core/verbs{suffix}").exists() for suffix in importlib.machinery.EXTENSION_SUFFIXES):
    links = tempfile.TemporaryDirectory(prefix="pyverbs-clone-")
    link_to_clone(Path(links.name))
    leave_clone(links.name)
    sys.dont_write_bytecode = True  # it would name files by these links
    # Now, because pytest puts the clone first on the path again for each conftest.py.
    pyverbs, _, _ = map(importlib.import_module, ("pyverbs", "tests", "benchmarks"))
    if pyverbs.__file__ is None:
        raise ImportError("pyverbs is neither built here nor installed; run `make setup`, or install the wheel")

    def pytest_configure(config):
        config.option.importmode = "append"

    def pytest_report_header():
        return f"pyverbs: {pyverbs.__version__} in {pyverbs.__path__[0]}, as this clone is not built"

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtestloop():
        leave_clone(links.name)
        os.chdir(links.name)

    def pytest_unconfigure():
        links.cleanup()
