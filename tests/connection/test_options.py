"""What listen() and connect() are told about the fabric."""

import contextlib
import resource
import socket

import pytest

import pyverbs
from pyverbs import enums as e
from tests.connection.peers import deliver, join


def test_both_queue_pairs_get_the_options(host, need):
    need("retries")
    with pyverbs.listen(host, 0, traffic_class=104, ack_timeout=17, retry_cnt=4, ece=True) as listener:
        client, server = join(listener, traffic_class=104, ack_timeout=18, retry_cnt=5, ece=True)
    with client, server:
        near, far = (end.qp.query(e.IBV_QP_TIMEOUT | e.IBV_QP_RETRY_CNT | e.IBV_QP_AV)[0] for end in (client, server))
        assert [(attr.timeout, attr.retry_cnt) for attr in (near, far)] == [(18, 5), (17, 4)]
        assert all(attr.ah_attr.traffic_class == 104 for attr in (near, far) if attr.ah_attr.is_global)
        assert deliver(client, server, b"alive") == b"alive"


@pytest.mark.parametrize("call", [pyverbs.listen, pyverbs.connect])
@pytest.mark.parametrize("wrong", [{"traffic_class": 256}, {"ack_timeout": 32}, {"retry_cnt": 8}, {"ece": "yes"}])
def test_a_wrong_option_is_named(call, wrong):
    with pytest.raises(pyverbs.PyverbsUserError, match=next(iter(wrong))):
        call("127.0.0.1", 0, **wrong)


@pytest.mark.isolated
def test_any_port_is_one_that_tcp_has_free(host):
    """Soft-iWARP shares TCP's ports."""
    most_files = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    resource.setrlimit(resource.RLIMIT_NOFILE, (most_files, most_files))
    with contextlib.ExitStack() as taken:
        for _ in range(min(most_files - 200, 3800)):
            taken.enter_context(socket.socket()).bind(("", 0))
        for _ in range(15):
            with pyverbs.listen(host, 0) as listener:
                client, server = join(listener)
            with client, server:
                assert deliver(client, server, b"alive") == b"alive"
