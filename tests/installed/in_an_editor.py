"""What a type checker and an editor see of an installed package. `make test-installed` names this file."""

import ast
import inspect
import shutil
import subprocess
import sys
from pathlib import Path

import pyverbs
from tests.support.interpreters import ROOT


def test_the_examples_pass_mypy_strict_and_a_mistake_does_not(tmp_path):
    examples = [Path(shutil.copy(path, tmp_path)).name for path in (ROOT / "docs/examples").glob("*.py")]
    (tmp_path / "mistake.py").write_text("import pyverbs\npyverbs.PD('mlx5_0')\n")
    # The configuration only lets Ray and Dask be absent.
    command = [sys.executable, "-m", "mypy", "--strict", "--config-file", ROOT / "pyproject.toml"]
    result = subprocess.run([*command, *examples, "mistake.py"], cwd=tmp_path, capture_output=True, text=True)
    errors = [line for line in result.stdout.splitlines() if ": error: " in line]
    assert len(errors) == 1 and errors[0].startswith("mistake.py:2: error: Argument 1"), result


def test_the_stub_has_the_docstrings():
    stub = ast.parse(Path(pyverbs.__path__[0], "_core/verbs.pyi").read_text(encoding="utf-8"))
    (pd,) = [node for node in stub.body if getattr(node, "name", "") == "PD"]
    (register,) = [node for node in pd.body if getattr(node, "name", "") == "register"]
    assert ast.get_docstring(register).split() == inspect.getdoc(pyverbs.PD.register).split()
