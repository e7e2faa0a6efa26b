"""A clone that was never built tests the installed package, in pytest and in the interpreters that it starts."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import pyverbs
from tests.support.interpreters import ROOT

TEST = f"""
import os, subprocess, sys
from pathlib import Path
import pyverbs

def test_it():
    assert pyverbs.__file__ == {pyverbs.__file__!r}
    root = Path(__file__).parents[1]
    assert (root / "pyverbs/source.c").exists()
    path = os.pathsep.join([str(root), os.environ["PYTHONPATH"]])
    for prelude, options in [("", {{}}), ("", {{"cwd": root}}), (f"import sys; sys.path[:] = {{sys.path}}", {{}}),
                             ("", {{"cwd": "/", "env": os.environ | {{"PYTHONPATH": path}}}})]:
        subprocess.run([sys.executable, "-c", prelude + "\\nimport tests.test_it"], check=True, **options)
"""


@pytest.mark.parametrize(
    "command", [[Path(sys.executable).with_name("pytest")], [sys.executable, "-m", "pytest"]], ids=["script", "module"]
)
def test_the_clones_package_hides_nothing(tmp_path, command):
    files = {"tests/test_it.py": TEST, "pyverbs/__init__.py": "raise SystemExit('this is the clone')"}
    files |= dict.fromkeys(["tests/__init__.py", "benchmarks/__init__.py", "pyverbs/source.c", "pytest.ini"], "")
    for name, text in files.items():
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text(text)
    shutil.copy(ROOT / "conftest.py", tmp_path)
    env = os.environ | {"PYTHONPATH": str(Path(pyverbs.__file__).parents[1]), "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"}
    done = subprocess.run(
        [*command, "tests", "--junitxml=out.xml"], cwd=tmp_path, env=env, capture_output=True, text=True
    )
    assert "1 passed" in done.stdout and f"in {pyverbs.__path__[0]}, as this clone" in done.stdout, done
    assert (tmp_path / "out.xml").exists()
