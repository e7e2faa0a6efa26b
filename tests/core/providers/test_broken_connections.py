"""What a program can rely on when a connection breaks, on iWARP as on InfiniBand and RoCE."""

import pytest

import pyverbs as v
from tests.support.pairs import Side, connect

pytestmark = pytest.mark.isolated


def first_failure(side):
    """On iWARP the request at fault succeeds, and what waits behind it fails."""
    with pytest.raises(v.CompletionError) as caught:
        side.reap(2)
    return caught.value


@pytest.mark.need("flushes")
def test_a_forbidden_write_changes_nothing_and_ends_the_connection(pair):
    a, b = pair
    target = bytearray(8)
    a.qp.recv(a.mr)
    a.qp.write(b"intruder", b.pd.register(target).remote(), inline=True)
    error = first_failure(a)
    assert "memory" in str(error) and error.peer and target == bytes(8)


@pytest.mark.need("keepalive")
def test_a_peer_that_has_gone_ends_a_receive_and_the_next_send(pd):
    a, b = connect(Side(pd), Side(pd), keepalive=0.05, grace=0, timeout=12, retry_cnt=2)
    a.qp.recv(a.mr, wr_id=4)
    b.qp.close()
    error = a.failure()
    assert isinstance(error, v.PeerLostError) and error.wr_id == 4
    with pytest.raises(ConnectionError):  # at the post, or in its completion
        a.qp.send(a.mr[:1])
        a.reap()
