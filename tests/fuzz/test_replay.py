"""The fuzz targets, without atheris: their seeds, some seeded noise, and the inputs that once failed."""

import importlib
import random
from unittest import mock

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


@pytest.mark.isolated
def test_the_mad_target_notices_an_engine_that_drops_every_packet(monkeypatch):
    target = importlib.import_module("fuzz.mads")
    target.check(target.SEEDS[-1])
    monkeypatch.setattr(target.Engine, "receive", lambda *arguments: None)
    with pytest.raises(AssertionError):
        target.check(target.SEEDS[-1])


@pytest.mark.isolated
@pytest.mark.parametrize("outcome", [[b"junk"] * 5, TimeoutError], ids=["junk", "nothing"])
def test_the_connection_target_notices_a_wrong_recv(monkeypatch, outcome):
    monkeypatch.setenv("PYVERBS_BACKEND", "shm")
    target = importlib.import_module("fuzz.connection")
    target.check(target.HONEST)
    monkeypatch.setattr(pyverbs.Connection, "recv", mock.Mock(side_effect=outcome))
    with pytest.raises(AssertionError):
        target.check(target.HONEST)


def test_a_remote_buffer_of_over_63_bits_is_refused_by_len():
    data = bytes.fromhex("520100000000000010ffffffffffffff34400000abcd")
    with pytest.raises((OverflowError, ValueError)):
        len(pyverbs.RemoteBuffer.from_bytes(data))
