import errno
from importlib.util import find_spec
from pathlib import Path

import pytest

import pyverbs
from pyverbs._support import buffers
from pyverbs.connection.datapath import native
from tests.connection.peers import connected

collect_ignore = [] if find_spec("torch") else [Path(__file__).resolve().with_name("test_pytorch.py")]


@pytest.fixture
def ends(host):
    with connected(host) as both:
        yield both


@pytest.fixture
def small_pieces(monkeypatch):
    """Makes a message of 100 KB take many steps."""
    monkeypatch.setattr(native, "LEAST_PIECE", 10_000)
    monkeypatch.setattr(native, "MOST_PIECE", 20_000)


@pytest.fixture
def shm(monkeypatch):
    monkeypatch.setenv("PYVERBS_BACKEND", "shm")
    return "127.0.0.1"


@pytest.fixture
def no_locked_memory(monkeypatch):
    """Returns a function, after which each registration is refused. That gives the list of the refusals."""

    def exhaust():
        def refuse(*arguments):
            refused.append(type(arguments[0]))
            raise pyverbs.PyverbsRDMAError("no locked memory", errno.ENOMEM)

        refused = []
        monkeypatch.setattr(native, "MR", refuse)
        monkeypatch.setattr(buffers, "view_of", refuse)
        return refused

    return exhaust
