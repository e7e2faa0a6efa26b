"""Cython caches a traceback's entries by line number, and the core is many files with the same numbers."""

import traceback
from types import GetSetDescriptorType, MethodDescriptorType

import pyverbs as v
from tests.safety import catalog


def failures(kind):
    """The name of each member that raises on an object that was never initialised, and the entry that it adds."""
    for name in catalog.members(kind):
        if not isinstance(getattr(kind, name), GetSetDescriptorType | MethodDescriptorType):
            continue  # a field of a table, which has no function of its own
        try:
            member = getattr(kind.__new__(kind), name)
            if callable(member):
                member(*[None for _ in catalog.parameters(kind, name)[0]])
        except v.PyverbsError as error:
            yield name, traceback.extract_tb(error.__traceback__)[1]


def test_each_entry_names_its_own_method():
    lines = {}
    for kind in catalog.HANDLES:
        for name, entry in failures(kind):
            assert name in entry.name
            lines.setdefault(entry.lineno, set()).add(entry.filename)
    assert any(len(files) > 1 for files in lines.values()), "no two of them share a line number, so this shows nothing"
