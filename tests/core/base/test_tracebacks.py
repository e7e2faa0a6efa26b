"""Cython caches a traceback's entries by line number, and the core is many files with the same numbers."""

import traceback

import pyverbs as v
from tests.safety import catalog


def test_each_entry_names_its_own_method():
    lines = {}
    for kind in catalog.HANDLES:
        for name in catalog.properties(kind):
            try:
                getattr(kind.__new__(kind), name)
            except v.ClosedError as error:
                entry = traceback.extract_tb(error.__traceback__)[1]
                assert f".{name}.__get__" in entry.name
                lines.setdefault(entry.lineno, set()).add(entry.filename)
    assert any(len(files) > 1 for files in lines.values()), "no two of them share a line number, so this shows nothing"
