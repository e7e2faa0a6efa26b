"""What a program stored with the release opens, whole."""

import json

import pytest

import pyverbs
from tests.compat import recorded, stored

LINES = recorded("pickles.jsonl")
CLASSES = sorted({path for line in LINES for path in stored.classes_in(line)})


def label(line):
    return next(iter(stored.classes_in(line)), "enums")


@pytest.mark.parametrize("line", LINES, ids=label)
def test_a_pickle(line):
    stored.check(line, CLASSES)


@pytest.mark.parametrize("line", [line for line in LINES if '"to_bytes"' in line], ids=label)
def test_a_byte_form(line):
    holds = json.loads(line)["holds"]
    value = getattr(pyverbs, holds["class"].removeprefix("pyverbs.")).from_bytes(bytes.fromhex(holds["to_bytes"]))
    assert stored.within(holds, stored.contents(value, stored.paths_of(CLASSES)))


@pytest.mark.parametrize(
    ("before", "after", "error"),
    [
        ("pyverbs._core.errors", "pyverbs._core.absent", ModuleNotFoundError),
        ("_error_code", "_other_name", AssertionError),
        ('"posted": 3', '"posted": 4', AssertionError),
        ("pyverbs.QueueFullError", "pyverbs.NoDeviceError", AssertionError),
    ],
)
def test_a_break_is_found(before, after, error):
    (line,) = [line for line in LINES if label(line) == "pyverbs.QueueFullError"]
    with pytest.raises(error):
        stored.check(line.replace(before, after), CLASSES)
