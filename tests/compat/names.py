"""A Python API as lines of `SUBJECT VERB DETAIL`: how to write them, and whether each still holds.

exports NAME...        a module has these, in its `__all__` too
has NAME...            a module or a class has these; `sets` is for members that take an assignment
holds NAME=VALUE...    constants, where * is any value; `starts` is for an instance made with no argument
lifts ENUM...          a module exports these enums, and each of their members
takes (…), awaits (…)  the signature of a function, a coroutine function or a constructor
derives CLASS...       bases, which for errors decide what `except` catches
repeats OTHER          all that is said of OTHER holds here too
shares MODULE NAME...  each name repeats that of the module
respells MODULE A B    it exports all that the module does, with A spelt B in each name
"""

import ast
import collections
import contextlib
import enum
import functools
import inspect
import pkgutil
import re
import sys
import textwrap
import types

from tests.compat.signatures import accepts_all_calls, parse, signature

PROTOCOLS = "aenter aexit aiter anext await bool bytes call contains enter eq exit getitem hash index iter len next"
SPECIAL = {f"__{name}__" for name in PROTOCOLS.split()}
_METHODS = types.FunctionType, types.MethodDescriptorType, types.ClassMethodDescriptorType, classmethod, staticmethod
_resolve = pkgutil.resolve_name


@functools.cache
def _source_tree(module):
    return ast.parse(inspect.getsource(module))


def instance_attributes(kind, only_in=None):
    """What a Python class's own methods assign to `self`."""
    module = sys.modules.get(kind.__module__)
    if not getattr(module, "__file__", "").endswith(".py"):
        return set()
    classes = [node for node in _source_tree(module).body if getattr(node, "name", "") == kind.__name__]
    methods = [node for each in classes for node in each.body if only_in in (None, getattr(node, "name", ""))]
    return {
        node.attr
        for method in methods
        for node in ast.walk(method)
        if isinstance(node, ast.Attribute) and isinstance(node.ctx, ast.Store) and ast.unparse(node.value) == "self"
    }


def _declared(kind, only_in=None):
    return {*inspect.get_annotations(kind), *instance_attributes(kind, only_in)}


def _has(owner, name):
    if not isinstance(owner, type):
        return hasattr(owner, name)
    for kind in owner.__mro__[:-1]:
        if name in vars(kind):
            return name not in SPECIAL or vars(kind)[name] is not None
    return any(name in _declared(kind) for kind in owner.__mro__)


def _blank(kind):
    """An instance made with no argument, unless that would open something."""
    with contextlib.suppress(Exception):
        return None if hasattr(kind, "close") else kind()


def _is_settable(kind, name):
    """A compiled property tells only when it is tried."""
    member = inspect.getattr_static(kind, name, None)
    if isinstance(member, property):
        return member.fset is not None
    try:
        setattr(blank := _blank(kind), name, getattr(blank, name))
    except (AttributeError, TypeError, ValueError):
        return False
    return True


def _constant(value):
    """The text of a number, a word or a tuple of words, or None."""
    if isinstance(value, enum.Enum):
        value = value.value
    if isinstance(value, tuple) and value and all(isinstance(item, str) for item in value):
        value = ",".join(value)
    return str(value) if isinstance(value, int | str) and re.fullmatch(r"[\w,-]+", str(value)) else None


def _holds(owner, item):
    name, _, text = item.partition("=")
    value = getattr(owner, name)
    if isinstance(value, tuple) and name != "_fields":  # a list of names may grow
        return set(text.split(",")) <= set(value)
    return text in ("*", _constant(value))


def _lines(subject, verb, words):
    head = f"{subject} {verb} "
    return textwrap.wrap(
        " ".join(words),
        160,
        initial_indent=head,
        subsequent_indent=head,
        break_long_words=False,
        break_on_hyphens=False,
    )


def _members(kind):
    return [f"{name}={member.value}" for name, member in kind.__members__.items()]


# In the release these took any arguments and always raised, so no call of theirs can break.
ONLY_RAISED = {"Buf", "BufMR", "DMAHandle", "DmaHandleInitAttr", "MREx"}
ONLY_RAISED |= {"export_dmabuf_fd", "query_port_speed", "wr_flush"}


def _call_line(path, function):
    found = signature(function)
    return [] if found is None else [f"{path} {'awaits' if inspect.iscoroutinefunction(function) else 'takes'} {found}"]


class Describer:
    """Describes each object once, under the first path that leads to it."""

    def __init__(self, modules):
        """`modules` is {module: its names}."""
        self.modules, self.paths = modules, {}
        self.packages = {module.__name__.partition(".")[0] for module in modules}
        for module, names in modules.items():
            for name in names:
                if callable(value := getattr(module, name)):
                    self.paths.setdefault(value, f"{module.__name__}.{name}")

    def _is_ours(self, kind):
        return kind.__module__.partition(".")[0] in self.packages

    def _class(self, path, kind):
        # Members of a private base are the class's own; those of a public one are described there.
        public = [base for base in kind.__mro__[1:-1] if base in self.paths or not self._is_ours(base)]
        direct = [base for base in public if not any(base in other.__mro__[1:] for other in public)]
        private = [base for base in kind.__mro__[:-1] if not any(issubclass(other, base) for other in public)]
        yield from _lines(path, "derives", [self.paths.get(b, f"{b.__module__}.{b.__name__}") for b in direct])
        if issubclass(kind, enum.Enum):
            yield from _lines(path, "holds", _members(kind))
            return
        yield from _call_line(path, kind)
        names = {name for base in private for name in (*vars(base), *_declared(base, "__init__"))}
        groups = collections.defaultdict(list)
        for name in sorted(names):
            static = inspect.getattr_static(kind, name, None)
            if name in SPECIAL:
                groups["has"] += [name] * (static is not None)
            elif name.startswith("_") and name != "_fields":
                continue
            elif isinstance(static, _METHODS):
                yield from _call_line(f"{path}.{name}", getattr(kind, name))
            elif (text := _constant(static)) and (name.isupper() or name == "_fields" or isinstance(static, enum.Enum)):
                groups["holds"].append(f"{name}={text}")
            else:
                groups["sets" if _is_settable(kind, name) else "has"].append(name)
                if (text := _constant(getattr(_blank(kind), name, None))) not in (None, "0"):
                    groups["starts"].append(f"{name}={text}")
        for verb, words in groups.items():
            yield from _lines(path, verb, words)

    def module(self, module):
        subject, names = module.__name__, self.modules[module]
        enums = {name: kind for name in names if isinstance(kind := getattr(module, name), enum.EnumMeta)}
        lifted = {
            tag: kind
            for tag, kind in enums.items()
            if all(getattr(module, name, None) is member for name, member in kind.__members__.items())
        }
        yield from _lines(subject, "lifts", lifted)
        for name, kind in lifted.items():
            yield from _lines(f"{subject}.{name}", "holds", _members(kind))
        covered = {name for tag, kind in lifted.items() for name in (tag, *kind.__members__)}
        names = [name for name in names if name not in covered]
        yield from _lines(subject, "exports" if hasattr(module, "__all__") else "has", names)
        constants, shared = [], collections.defaultdict(list)
        for name in names:
            value, path = getattr(module, name), f"{subject}.{name}"
            if not callable(value):
                constants += [f"{name}={text}"] if (text := _constant(value)) else []
            elif (first := self.paths[value]) == path:
                yield from self._class(path, value) if isinstance(value, type) else _call_line(path, value)
            elif first.endswith(f".{name}"):
                shared[first.rpartition(".")[0]].append(name)
            else:
                yield f"{path} repeats {first}"
        yield from _lines(subject, "holds", constants)
        for origin, words in shared.items():
            yield from _lines(subject, f"shares {origin}", words)


def respell(name, before, after):
    words = {before: after, before.upper(): after.upper()}
    return "_".join(words.get(word, word) for word in name.split("_"))


class Checker:
    def __init__(self, lines):
        self.facts = collections.defaultdict(list)
        for line in lines:
            subject, verb, detail = line.split(" ", 2)
            self.facts[subject].append((verb, detail))

    def broken(self):
        """A sentence for each fact that no longer holds."""
        return [complaint for subject in [*self.facts] for complaint in self.check(subject, subject)]

    def check(self, path, subject):
        """Checks what is said of `subject` on the object at `path`."""
        for verb, detail in self.facts.get(subject, ()):
            try:
                yield from (f"{path} {verb} {what}" for what in getattr(self, f"_{verb}")(path, detail))
            except (AttributeError, ImportError, KeyError) as error:
                yield f"{path} {verb} {detail}: {error}"

    def _exports(self, path, detail):
        module = _resolve(path)
        return [name for name in detail.split() if name not in module.__all__ or not hasattr(module, name)]

    def _has(self, path, detail):
        return [name for name in detail.split() if not _has(_resolve(path), name)]

    def _sets(self, path, detail):
        return [name for name in detail.split() if not _is_settable(_resolve(path), name)]

    def _holds(self, path, detail):
        return [item for item in detail.split() if not _holds(_resolve(path), item)]

    def _starts(self, path, detail):
        return [item for item in detail.split() if not _holds(_blank(_resolve(path)), item)]

    def _lifted(self, path, detail):
        """{member: its enum}"""
        facts = {tag: self.facts[f"{path}.{tag}"] for tag in detail.split()}
        return {item.partition("=")[0]: tag for tag in facts for _, items in facts[tag] for item in items.split()}

    def _lifts(self, path, detail):
        module, members = _resolve(path), self._lifted(path, detail)
        yield from self._exports(path, " ".join([detail, *members]))
        yield from (name for name, tag in members.items() if getattr(module, name) is not getattr(module, tag)[name])

    def _derives(self, path, detail):
        return [base for base in detail.split() if not issubclass(_resolve(path), _resolve(base))]

    def _takes(self, path, detail, is_coroutine=False):
        if path.rpartition(".")[2] in ONLY_RAISED and "*args" in detail:
            return
        found = signature(function := _resolve(path))
        if found is None or not accepts_all_calls(found, parse(detail)):
            yield f"{detail}, and now {found}"
        elif inspect.iscoroutinefunction(function) != is_coroutine:
            yield f"{detail}, and is now {'not ' * is_coroutine}a coroutine function"

    def _awaits(self, path, detail):
        return self._takes(path, detail, is_coroutine=True)

    def _repeats(self, path, other):
        ours, theirs = _resolve(path), _resolve(other)
        if ours is theirs or (isinstance(ours, int) and ours == theirs):
            return
        if (
            not callable(theirs)
            or (isinstance(theirs, type) and issubclass(theirs, BaseException))
            or (isinstance(theirs, type) and not issubclass(ours, theirs))
        ):
            yield other
        for subject in [subject for subject in self.facts if f"{subject}.".startswith(f"{other}.")]:
            yield from (f"{other}: {what}" for what in self.check(path + subject.removeprefix(other), subject))

    def _shares(self, path, detail):
        origin, *names = detail.split()
        return [what for name in names for what in self._repeats(f"{path}.{name}", f"{origin}.{name}")]

    def exported(self, subject):
        for verb, detail in self.facts[subject]:
            if verb == "exports":
                yield from detail.split()
            elif verb == "lifts":
                yield from (*detail.split(), *self._lifted(subject, detail))
            elif verb == "respells":
                yield from self._respelt(detail).values()

    def _respelt(self, detail):
        origin, before, after = detail.split()
        names = {name: respell(name, before, after) for name in self.exported(origin)}
        return {old: new for old, new in names.items() if before == after or (old != new and old[0] != "_")}

    def _respells(self, path, detail):
        names = self._respelt(detail)
        yield from self._exports(path, " ".join(names.values()))
        for old, new in names.items():
            yield from self._repeats(f"{path}.{new}", f"{detail.split()[0]}.{old}")
