"""Copies the docstrings of the Cython sources into the stubs that are installed, which is where an editor looks.

It reads the sources as text, since a build for another machine, or with a sanitizer, cannot import what it made.
"""

import ast
import inspect
import re
from pathlib import Path
from typing import NamedTuple

DEFINITION = re.compile(
    r"^(?P<indent> {4})?(?:(?:cdef )?class (?P<kind>\w+)(?:\((?P<base>\w+).*\))?|(?:def|cpdef[\w ]*?) (?P<call>\w+)\("
    r"(?s:.*?)\)[^:\n]*):(?: +#.*)?\n(?: +(?P<text>r?\"\"\"(?s:.*?)\"\"\"))?",
    re.MULTILINE,
)


class Definition(NamedTuple):
    file: Path
    base: str | None
    text: str


def attributes(docstring: str) -> dict[str, str]:
    """The entries of an `Attributes:` section, which documents what cannot have a docstring. `a, b: text` is two."""
    section = inspect.cleandoc(docstring).partition("\nAttributes:\n")[2]
    entries = re.findall(r"^ {4}(\w+(?:, \w+)*): (.*(?:\n {8}.*)*)", section, re.MULTILINE)
    return {name: " ".join(text.split()) for names, text in entries for name in names.split(", ")}


def definitions(folder: Path) -> dict[str, Definition]:
    """What the Cython files under a folder define, by qualified name."""
    found: dict[str, Definition] = {}
    for file in sorted(folder.rglob("*.pyx")):
        owner = ""
        for match in DEFINITION.finditer(file.read_text(encoding="utf-8")):
            text = inspect.cleandoc(ast.literal_eval(match["text"])) if match["text"] else ""
            name = match["kind"] or match["call"]
            if match["indent"]:
                name = f"{owner}.{name}"
            else:
                owner = name
            found.setdefault(name, Definition(file, match["base"], text))  # a getter comes before its setter
            found |= {f"{name}.{field}": Definition(file, None, entry) for field, entry in attributes(text).items()}
    return found


def _member(found: dict[str, Definition], owner: str | None, name: str) -> str:
    while owner in found:
        if (definition := found.get(f"{owner}.{name}")) and definition.text:
            return definition.text
        owner = found[owner].base
    return ""


def _document(body: list[ast.stmt], found: dict[str, Definition], owner: str | None) -> None:
    for node in list(body):
        name = ast.unparse(node.target) if isinstance(node, ast.AnnAssign) else getattr(node, "name", "")
        text = _member(found, owner, name) if owner else found[name].text if name in found else ""
        if isinstance(node, ast.ClassDef):
            _document(node.body, found, name)
            text = text.partition("\nAttributes:\n")[0].rstrip()  # each has its own now
        if not text:
            continue
        if isinstance(node, ast.ClassDef | ast.FunctionDef):
            margin = "\n" + " " * (node.col_offset + 4)
            rest = [each for each in node.body if ast.unparse(each) != "..."]
            node.body = [ast.Expr(ast.Constant(text.replace("\n", margin))), *rest]
        else:
            body.insert(body.index(node) + 1, ast.Expr(ast.Constant(text)))


def documented(stub: Path) -> str:
    """The text of a stub, with the docstrings of the Cython files beside and below it."""
    tree = ast.parse(stub.read_text(encoding="utf-8"))
    _document(tree.body, definitions(stub.parent), None)
    return ast.unparse(tree) + "\n"


def generate(package: Path, built: Path) -> None:
    """Rewrites, in a built copy of the package, the stub of each compiled module."""
    for stub in package.rglob("*.pyi"):
        if stub.with_suffix(".pyx").exists():
            (built / stub.relative_to(package)).write_text(documented(stub), encoding="utf-8")
