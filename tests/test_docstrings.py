"""Every public name explains itself. `python -m tests.test_docstrings` lists, by file, those that do not."""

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
from pyverbs._core import verbs
from tests.support.interpreters import ROOT

TOOL = runpy.run_path(str(ROOT / "tools/docstrings.py"))
COMPILED = TOOL["definitions"](ROOT / "pyverbs/_core")
# Of the other packages, only the root is public.
NESTED = ["extensions.channel", "rdmav.deprecate"]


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


if __name__ == "__main__":
    for file, names in bare().items():
        print(f"{file}: {' '.join(names)}")
