import pytest

from pyverbs.connection import large
from tests.connection.peers import connected


@pytest.fixture
def ends(host):
    with connected(host) as both:
        yield both


@pytest.fixture
def small_pieces(monkeypatch):
    """Makes a message of 100 KB take many steps."""
    monkeypatch.setattr(large, "_LEAST_PIECE", 10_000)
    monkeypatch.setattr(large, "_MOST_PIECE", 20_000)
