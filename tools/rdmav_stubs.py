"""Writes the stubs of the names that pyverbs.rdmav derives at run time, so that type checkers know them too."""

import ast
import runpy
import sys
from pathlib import Path

_HEADING = "# Generated at build time by tools/rdmav_stubs.py; do not edit.\n"


def _defined(path: Path) -> list[str]:
    names = []
    for node in ast.parse(path.read_text()).body:
        if isinstance(node, ast.FunctionDef | ast.ClassDef):
            names.append(node.name)
        elif isinstance(node, ast.Assign):
            names += [target.id for target in node.targets if isinstance(target, ast.Name)]
    return names


def _write(target: Path, text: str) -> None:
    if not target.exists() or target.read_text() != _HEADING + text:
        target.write_text(_HEADING + text)


def generate(package_dir: Path) -> None:
    """Needs libibverbs_enums.py, which tools/constants.py writes."""
    folder = package_dir / "rdmav"
    rule = runpy.run_path(str(folder / "_spelling.py"))
    constants = runpy.run_path(str(package_dir / "libibverbs_enums.py"))["__all__"]
    neutral = {new: name for name in constants if (new := rule["neutral"](name))}
    aliases = "".join(f"{new} = _enums.{name}\n" for new, name in neutral.items())
    _write(folder / "_constants.pyi", f"from pyverbs import libibverbs_enums as _enums\n\n{aliases}")

    if not (folder / "deprecate.py").exists():
        (folder / "deprecate.pyi").unlink(missing_ok=True)
        return
    names = [*neutral, *(name for path in sorted(folder.glob("_*.py")) for name in _defined(path))]
    aliases = "".join(f"{old} = _rdmav.{name}\n" for name in names if (old := rule["old"](name)))
    switch = "def warn(enabled: bool = True) -> None: ...\n"
    _write(folder / "deprecate.pyi", f"from pyverbs import rdmav as _rdmav\n\n{switch}\n{aliases}")


if __name__ == "__main__":
    generate(Path(sys.argv[1]) if len(sys.argv) > 1 else Path(__file__).resolve().parents[1] / "pyverbs")
