import contextlib

import pytest

import pyverbs
from pyverbs import transfer
from tests.support import pairs
from tests.transfer.sides import Child, Pair


@pytest.fixture
def host(tcp_host):
    return tcp_host


@pytest.fixture
def engines(device, host):
    """engines(links=1, **options) makes an engine on the device under test."""
    with contextlib.ExitStack() as made:
        yield lambda links=1, **options: made.enter_context(transfer.Engine(host, devices=[device] * links, **options))


@pytest.fixture
def pair(engines):
    return Pair(engines(), engines())


@pytest.fixture
def children(device, host):
    """children(pages, page_size) starts a process that offers that much memory, and makes no call after that."""
    with contextlib.ExitStack() as made:
        yield lambda *sizes, **options: made.enter_context(Child(host, [device], *sizes, **options))


@pytest.fixture
def connected_qp(pd, host):
    qp, peer = (pd.create_qp(pyverbs.CQ(pd.context, 8), max_send_wr=4) for _ in range(2))
    _ids = pairs.join(qp, peer)
    yield qp
