"""Signatures as text, and whether every call that one allowed means the same under another."""

import ast
import enum
import functools
import inspect
from inspect import Parameter
from pathlib import Path

import pyverbs
from pyverbs import libibverbs_enums

POSITIONAL = Parameter.POSITIONAL_ONLY, Parameter.POSITIONAL_OR_KEYWORD
VARIADIC = Parameter.VAR_POSITIONAL, Parameter.VAR_KEYWORD


class _Opaque:
    """A default that is no literal, such as a sentinel."""

    def __repr__(self):
        return "..."


class _Constants(dict):
    def __missing__(self, name):
        return getattr(libibverbs_enums, name, ...)


_OPAQUE = _Opaque()


class _Constant(int):
    """A named constant, where a stub has only `...`."""


def _literal(value):
    if isinstance(value, enum.Enum) and isinstance(value.value, int):
        return _Constant(value.value)
    value = value.value if isinstance(value, enum.Enum) else value
    plain = isinstance(value, int | float | str | bytes | tuple | None)
    return value if plain or value is Parameter.empty else _OPAQUE


def parse(text):
    """Unlike inspect, this takes the names of constants as defaults."""
    return inspect.signature(eval(f"lambda {text[1:-1].replace('$', '')}: None", {}, _Constants()))


@functools.cache
def _stub_constructors():
    """A compiled class does not tell its constructor's signature."""
    found = {}
    for stub in Path(pyverbs.__path__[0]).rglob("*.pyi"):
        for kind in ast.parse(stub.read_text()).body:
            for node in kind.body if isinstance(kind, ast.ClassDef) else ():
                if isinstance(node, ast.FunctionDef) and node.name in ("__init__", "__new__"):
                    for argument in ast.walk(node.args):
                        argument.annotation = None
                    del (node.args.posonlyargs or node.args.args)[0]
                    found[kind.name] = f"({ast.unparse(node.args).removeprefix('/').removeprefix(', ')})"
    return found


def signature(function):
    """Without annotations, and with literal defaults. None if it is not known."""
    try:
        found = inspect.signature(function)
    except ValueError:
        stubs = (_stub_constructors().get(kind.__name__) for kind in getattr(function, "__mro__", ()))
        if not (text := getattr(function, "__text_signature__", None) or next(filter(None, stubs), None)):
            return None
        found = parse(text)
    parameters = [p.replace(annotation=p.empty, default=_literal(p.default)) for p in found.parameters.values()]
    if parameters and parameters[0].name == "self":
        parameters[0] = parameters[0].replace(kind=Parameter.POSITIONAL_ONLY)
    return inspect.Signature(parameters)


def _counterpart(old, position, new):
    parameters = list(new.parameters.values())
    if old.kind in VARIADIC:
        return next((p for p in parameters if p.kind == old.kind), None)
    if old.kind == Parameter.KEYWORD_ONLY:
        found = new.parameters.get(old.name)
        return found if found and found.kind in (Parameter.KEYWORD_ONLY, Parameter.POSITIONAL_OR_KEYWORD) else None
    found = parameters[position] if position < len(parameters) else None
    if old.kind == Parameter.POSITIONAL_ONLY:
        return found if found and found.kind in POSITIONAL else None
    return found if found and (found.kind, found.name) == (old.kind, old.name) else None


def accepts_all_calls(new, old):
    added = dict(new.parameters)
    for position, parameter in enumerate(old.parameters.values()):
        if not (found := _counterpart(parameter, position, new)):
            return False
        recorded = repr(_literal(parameter.default))
        now_shown = recorded == "..." and isinstance(found.default, _Constant)
        if parameter.default is not Parameter.empty and repr(found.default) != recorded and not now_shown:
            return False
        del added[found.name]
    return all(p.default is not Parameter.empty or p.kind in VARIADIC for p in added.values())
