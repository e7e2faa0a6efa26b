"""The fuzz targets, without atheris: their seeds, some seeded noise, and the inputs that once failed."""

import importlib
import random

import pytest

import pyverbs
from fuzz import TARGETS


@pytest.mark.isolated
@pytest.mark.parametrize("name", TARGETS)
def test_the_invariants_hold_for_seeds_and_noise(name, monkeypatch):
    monkeypatch.setenv("PYVERBS_BACKEND", "shm")
    target, noise = importlib.import_module(f"fuzz.{name}"), random.Random(0)
    for data in [*target.SEEDS, *(noise.randbytes(noise.randrange(300)) for _ in range(100))]:
        target.check(data)


def test_a_remote_buffer_of_over_63_bits_is_refused_by_len():
    data = bytes.fromhex("520100000000000010ffffffffffffff34400000abcd")
    with pytest.raises((OverflowError, ValueError)):
        len(pyverbs.RemoteBuffer.from_bytes(data))
