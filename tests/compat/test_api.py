"""Every name of the release is where it was, and takes the calls that it took."""

import pkgutil
import sys
import textwrap

import pytest

import pyverbs
from tests.compat import recorded
from tests.compat.names import ONLY_RAISED, Checker, Describer
from tests.compat.signatures import parse


def test_each_fact_of_the_release_holds():
    assert Checker(recorded("api.txt")).broken() == []


def test_compiled_constructors_know_the_keywords_of_their_stubs():
    tried = 0
    for subject, verb, detail in (line.split(" ", 2) for line in recorded("api.txt")):
        kind = pkgutil.resolve_name(subject)
        if (
            verb == "takes"
            and subject.rpartition(".")[2] not in ONLY_RAISED
            and isinstance(kind, type)
            and not hasattr(kind.__init__, "__code__")
        ):
            keywords = {name: object() for name, each in parse(detail).parameters.items() if each.kind % 2}
            tried += bool(keywords)
            try:
                kind(**keywords)
            except TypeError as error:  # Cython's own is for a call that does not fit
                assert isinstance(error, pyverbs.PyverbsError) or "argument" not in str(error), subject
            except pyverbs.PyverbsError:
                pass
    assert tried > 50


LIBRARY = """
    import enum
    __all__ = ["LIMIT", "Failure", "Kind", "ONE", "Queue", "Ring", "fetch", "send"]
    LIMIT = 16
    class Kind(enum.IntEnum): ONE = 1
    ONE = Kind.ONE
    class Failure(ValueError): pass
    class _Base:
        def close(self): pass
    class Queue(_Base):
        SIZE = 8
        def __init__(self, depth=4): self.depth, self._level = depth, 2
        def __len__(self): return 0
        @classmethod
        def load(cls, data): pass
        level = property(lambda self: self._level, lambda self, value: None)
    class Ring:
        def __init__(self): self.slots = 32
    async def fetch(): pass
    def send(data, size=1, *, flag=False, **more): pass
"""


@pytest.fixture
def broken_by(tmp_path, monkeypatch):
    """Describes LIBRARY, edits it, and gives what the check finds."""

    def load(folder, source):
        (tmp_path / folder).mkdir()
        (tmp_path / folder / "library.py").write_text(textwrap.dedent(source))
        monkeypatch.syspath_prepend(tmp_path / folder)
        sys.modules.pop("library", None)
        return __import__("library")

    def edit(before, after):
        assert before in LIBRARY
        old = load("old", LIBRARY)
        facts = list(Describer({old: old.__all__}).module(old))
        load("new", LIBRARY.replace(before, after))
        return Checker(facts).broken()

    yield edit
    sys.modules.pop("library", None)


@pytest.mark.parametrize(
    ("before", "after", "subject"),
    [
        ('"LIMIT", ', "", "library exports LIMIT"),
        ("LIMIT = 16", "LIMIT = 15", "library holds LIMIT=16"),
        ("ONE = 1", "ONE = 2", "library.Kind holds ONE=1"),
        ("ONE = Kind.ONE", "ONE = 1", "library lifts ONE"),
        ("(ValueError)", "(Exception)", "library.Failure derives builtins.ValueError"),
        ("Queue(_Base)", "Queue", "library.Queue.close"),
        ("SIZE = 8", "SIZE = 9", "library.Queue holds SIZE=8"),
        ("self.depth,", "self._depth,", "library.Queue has depth"),
        ("depth=4", "depth=5", "library.Queue takes"),
        ("__len__", "__bool__", "library.Queue has __len__"),
        ("@classmethod", "", "library.Queue.load takes"),
        (", lambda self, value: None", "", "library.Queue sets level"),
        ("slots = 32", "slots = 33", "library.Ring starts slots=32"),
        ("async def", "def", "library.fetch awaits"),
        ("def send", "def post", "library exports send"),
        ("def send", "async def send", "library.send takes"),
        ("(data, size=1,", "(buffer, size=1,", "library.send takes"),
        ("(data, size=1,", "(data, /, size=1,", "library.send takes"),
        ("size=1, *,", "*, size=1,", "library.send takes"),
        ("size=1,", "size,", "library.send takes"),
        ("size=1,", "offset=0, size=1,", "library.send takes"),
        ("flag=False", "flag=True", "library.send takes"),
        ("flag=False", "flag=False, key", "library.send takes"),
        ("*, flag=False, ", "", "library.send takes"),
        (", **more", "", "library.send takes"),
    ],
)
def test_a_break_is_found(broken_by, before, after, subject):
    assert broken_by(before, after)[0].startswith(subject)


@pytest.mark.parametrize(
    ("before", "after"),
    [
        ('"send"]', '"send", "enum"]'),
        ("ONE = 1", "ONE = 1; TWO = 2"),
        ("(ValueError)", "(ValueError, IndexError)"),
        ("_Base", "_Resource"),
        ("(data, size=1,", "(data=None, size=1, offset=0,"),
        ("*, flag=False,", "flag=False, *, wait=False,"),
        ("**more", "**options"),
    ],
)
def test_an_addition_passes(broken_by, before, after):
    assert broken_by(before, after) == []


@pytest.mark.parametrize(
    ("path", "replacement"),
    [
        ("pyverbs.qp.QPCap", pyverbs.QPAttr),
        ("pyverbs.pyverbs_error.PyverbsUserError", pyverbs.ArgumentError),
        ("pyverbs.enums.IBV_QPT_RC", 3),
        ("pyverbs.rdmav.RDMAV_QPT_RC", 3),
        ("pyverbs.rdmav.rdmav_get_device_list", lambda count: []),
    ],
)
def test_a_break_at_a_second_path_is_found(monkeypatch, path, replacement):
    checker, module = Checker(recorded("api.txt")), path.rpartition(".")[0]
    assert list(checker.check(module, module)) == []
    monkeypatch.setattr(path, replacement)
    assert list(checker.check(module, module)) + list(checker.check(path, path))
