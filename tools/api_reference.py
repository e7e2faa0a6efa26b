"""A Griffe extension that gives the site the docstrings which help() finds by itself."""

import contextlib
from collections.abc import Iterator
from typing import Any

import griffe


def _sources(member: griffe.Function | griffe.Attribute, owner: griffe.Object) -> Iterator[Any]:
    if isinstance(owner, griffe.Class):
        yield from (base.members[member.name] for base in owner.mro() if member.name in base.members)
    elif isinstance(member, griffe.Attribute) and isinstance(member.value, griffe.ExprAttribute):
        *path, name = member.value.canonical_path.split(".")
        with contextlib.suppress(KeyError, ValueError):  # it is from outside the package
            yield owner.modules_collection.get_member(path).all_members[name]


def _fill(owner: griffe.Object) -> None:
    for member in owner.members.values():
        if isinstance(member, griffe.Module | griffe.Class):
            _fill(member)
        elif isinstance(member, griffe.Function | griffe.Attribute) and not member.docstring:
            member.docstring = next(filter(None, (source.docstring for source in _sources(member, owner))), None)


class BorrowedDocstrings(griffe.Extension):
    """An override gets the docstring of what it overrides, and `rdmav_post_send = QP.post_send` that method's."""

    def on_package(self, *, pkg: griffe.Module, **kwargs: Any) -> None:
        _fill(pkg)
