"""Every public name explains itself. `python -m tests.test_docstrings` lists, by file, those that do not."""

import ast
import collections
import enum
import functools
import importlib
import inspect
import pkgutil
import runpy
import sys
from pathlib import Path

import pyverbs
import pyverbs.dat
from pyverbs._core import verbs
from tests.support.interpreters import ROOT

TOOL = runpy.run_path(str(ROOT / "tools/docstrings.py"))
COMPILED = TOOL["definitions"](ROOT / "pyverbs/_core")
# Of the other packages, only the root is public.
NESTED = ["extensions.channel", "integrations.ray", "providers.efa.efadv", "providers.mlx5.mlx5dv", "rdmav.deprecate"]


def modules():
    names = [found.name for found in pkgutil.iter_modules(pyverbs.__path__) if not found.name.startswith(("_", "cli"))]
    names = ["pyverbs", "pytest_pyverbs", "pytest_pyverbs.pair", *(f"pyverbs.{name}" for name in names + NESTED)]
    return map(importlib.import_module, names)


def is_ours(thing):
    return getattr(thing, "__module__", "").startswith(("pyverbs", "pytest_pyverbs"))


def is_compiled(thing):
    return vars(verbs).get(thing.__name__) is thing and thing.__name__ in COMPILED


def offered():
    """Each public class and function, once."""
    found = {}
    for module in modules():
        own = [name for name, thing in vars(module).items() if getattr(thing, "__module__", "") == module.__name__]
        for name in getattr(module, "__all__", None) or own:
            thing = getattr(module, name)
            if name[0] != "_" and (inspect.isclass(thing) or inspect.isroutine(thing)) and is_ours(thing):
                found[id(thing)] = thing
    return [thing for thing in found.values() if not thing.__module__.endswith("enums")]


def explanation(owner, name):
    """What help() says of a member: its docstring or its entry under `Attributes:`, here or in a base."""
    for kind in owner.__mro__:
        if text := TOOL["attributes"](kind.__doc__ or "").get(name):
            return text
        member = vars(kind).get(name)
        member = getattr(member, "__func__", member)
        if (text := member.__doc__) and text != type(member).__doc__ and text.strip():
            return inspect.cleandoc(text)
    return ""


def members(kind):
    """Methods, properties and the fields of compiled classes. A Python class's plain fields show their types."""
    for owner in filter(is_ours, kind.__mro__):
        for name, member in vars(owner).items():
            code = inspect.isfunction(member) or isinstance(
                member, property | functools.cached_property | classmethod | staticmethod
            )
            if name[0] != "_" and (code or is_compiled(owner)):
                yield owner, name


def file_of(thing):
    if is_compiled(thing):
        return COMPILED[thing.__name__].file.relative_to(ROOT)
    return Path(sys.modules[thing.__module__].__file__).relative_to(Path(pyverbs.__file__).parents[1])


def bare():
    found = collections.defaultdict(dict)
    for thing in offered():
        text = thing.__doc__ or ""
        made_up = text.startswith(f"{thing.__name__}(") or text == enum.Enum.__doc__ or text == "An enumeration."
        if made_up or not text.strip():
            found[str(file_of(thing))][thing.__qualname__] = None
        for owner, name in members(thing) if inspect.isclass(thing) else ():
            if not explanation(owner, name):
                found[str(file_of(owner))][f"{owner.__name__}.{name}"] = None
    return {file: list(names) for file, names in sorted(found.items())}


def is_left_out(node):
    """A vendor's verb that only raises. Its docstring is made at import, and its type says as much."""
    return isinstance(node, ast.FunctionDef) and ast.unparse(node.returns) == "NoReturn"


def said_in(body):
    """The docstring of each name in a stub's body. That of a field is the string below it."""
    found = {}
    for node, following in zip(body, [*body[1:], None], strict=True):
        if isinstance(node, ast.AnnAssign):
            found[node.target.id] = following.value.value if isinstance(following, ast.Expr) else ""
        elif isinstance(node, ast.ClassDef | ast.FunctionDef) and not is_left_out(node):
            found[node.name] = ast.get_docstring(node) or ""
    return {name: text for name, text in found.items() if name[0] != "_"}


def test_every_public_name_explains_itself():
    assert bare() == {}


def test_a_name_that_does_not_is_found(monkeypatch):
    monkeypatch.setattr(pyverbs.dat.IA.query, "__doc__", None)
    monkeypatch.setattr(pyverbs.dat.LengthError, "__doc__", None)
    assert bare() == {"pyverbs/dat/errors.py": ["LengthError"], "pyverbs/dat/ia.py": ["IA.query"]}


def test_the_installed_stub_says_what_help_says():
    stub = ast.parse(TOOL["documented"](ROOT / "pyverbs/_core/verbs.pyi")).body
    classes = {node.name: node.body for node in stub if isinstance(node, ast.ClassDef)}
    summaries = said_in(stub)
    for thing in filter(is_compiled, offered()):
        assert summaries[thing.__name__].split() == thing.__doc__.partition("Attributes:")[0].split(), thing
        for name, text in said_in(classes.get(thing.__name__, [ast.Pass()])).items():
            assert text.split() == explanation(thing, name).split() != [], (thing, name)


if __name__ == "__main__":
    for file, names in bare().items():
        print(f"{file}: {' '.join(names)}")
