"""Writes the API reference, as HTML, into the folder that is named."""

import ast
import sys
import warnings
from inspect import Parameter
from pathlib import Path
from typing import Any

import pdoc.doc
import pdoc.render

import pyverbs

MODULES = "aio cmid dat dmabuf extensions extensions.channel flow mad mem_alloc pages rdmav spec transfer utils"
PRIVATE_BASES = ("Handle.", "QueueHandle.", "Batch.", "WorkRequest.")


class Source(str):
    __repr__ = str.__str__


def text(node: ast.expr | None) -> Any:
    return Parameter.empty if node is None else Source(ast.unparse(node))


def stub_nodes() -> dict[str, ast.AST]:
    """By qualified name. pdoc would import the stub, which its forward references forbid."""
    nodes: dict[str, ast.AST] = {}
    for node in ast.parse(Path(pyverbs.__path__[0], "_core/verbs.pyi").read_text()).body:
        if isinstance(node, ast.FunctionDef):
            nodes[node.name] = node
        elif isinstance(node, ast.ClassDef):
            for member in node.body:
                if isinstance(member, ast.FunctionDef):
                    nodes.setdefault(f"{node.name}.{member.name.replace('__new__', '__init__')}", member)
                elif isinstance(member, ast.AnnAssign):
                    nodes[f"{node.name}.{ast.unparse(member.target)}"] = member
    return nodes


def parameters(given: ast.arguments) -> list[Parameter]:
    defaults = [None] * (len(given.args) - len(given.defaults)) + [*given.defaults]
    groups = [
        (Parameter.POSITIONAL_OR_KEYWORD, given.args, defaults),
        (Parameter.KEYWORD_ONLY, given.kwonlyargs, given.kw_defaults),
    ]
    return [
        Parameter(name.arg, kind, default=text(default), annotation=text(name.annotation))
        for kind, names, values in groups
        for name, default in zip(names, values, strict=True)
        if name.arg not in ("self", "cls")
    ]


def add_types(doc: pdoc.doc.Doc[Any], nodes: dict[str, ast.AST]) -> None:
    node = nodes.get(doc.taken_from[1]) or nodes.get(doc.qualname)
    if isinstance(doc, pdoc.doc.Class):
        doc.own_members += [member for member in doc.members.values() if member.taken_from[1].startswith(PRIVATE_BASES)]
        for member in doc.members.values():
            add_types(member, nodes)
    elif isinstance(doc, pdoc.doc.Function) and isinstance(node, ast.FunctionDef):
        result = None if doc.name == "__init__" else node.returns
        doc.signature = doc.signature.replace(parameters=parameters(node.args), return_annotation=text(result))
        doc.signature_without_self = doc.signature
    elif isinstance(doc, pdoc.doc.Variable) and isinstance(node, ast.FunctionDef | ast.AnnAssign):
        doc.annotation = text(node.returns if isinstance(node, ast.FunctionDef) else node.annotation)


def main(folder: Path) -> None:
    warnings.filterwarnings("ignore", module="pdoc")  # about names that exist only for type checkers
    pdoc.render.configure(show_source=False, docformat="markdown")
    names = ["pyverbs", *(f"pyverbs.{name}" for name in MODULES.split())]
    modules = {name: pdoc.doc.Module.from_name(name) for name in names}
    nodes = stub_nodes()
    for member in modules["pyverbs"].members.values():
        add_types(member, nodes)
    for name, module in modules.items():
        page = folder / f"{name.replace('.', '/')}.html"
        page.parent.mkdir(parents=True, exist_ok=True)
        page.write_text(pdoc.render.html_module(module, modules))
    (folder / "index.html").write_text(pdoc.render.html_index(modules))
    (folder / "search.js").write_text(pdoc.render.search_index(modules))


if __name__ == "__main__":
    main(Path(sys.argv[1]))
