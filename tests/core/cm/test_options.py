"""ConnOptions, as the QPs at both ends show them."""

import pytest

import pyverbs
from pyverbs import enums as e
from pyverbs.cmid import CMID, CMEventChannel, ConnOptions
from tests.core.cm.handshake import connected, routed

_PATH = e.IBV_QP_AV | e.IBV_QP_TIMEOUT | e.IBV_QP_RETRY_CNT


def settings(cmid):
    attr = cmid.query_qp(_PATH)[0]
    return attr.timeout, attr.retry_cnt, attr.ah_attr.traffic_class


@pytest.mark.parametrize("retry_cnt", [0, 7])
def test_each_end_has_its_own_options(host, need, retry_cnt):
    need("retries")
    ours = ConnOptions(traffic_class=104, ack_timeout=20, retry_cnt=retry_cnt)
    client, server = connected(host, ours, ConnOptions(traffic_class=32, ack_timeout=12, retry_cnt=3))
    routed_by_ip = client.query_qp(_PATH)[0].ah_attr.is_global  # else there is no header to hold a class
    assert settings(client) == (20, retry_cnt, 104 if routed_by_ip else None)
    assert settings(server) == (12, 3, 32 if routed_by_ip else None)


def test_the_default_is_six_retries_and_a_server_follows_its_client(host, need):
    need("retries")
    assert [settings(cmid)[1] for cmid in connected(host)] == [6, 6]
    assert [settings(cmid)[1] for cmid in connected(host, ConnOptions(retry_cnt=2))] == [2, 2]


def test_every_device_connects_with_every_option(host):
    options = ConnOptions(traffic_class=104, ack_timeout=20, retry_cnt=7, ece=True)
    client, server = connected(host, options, options)
    mr = server.reg_msgs(8)
    server.post_recv(mr)
    client.post_send(client.reg_msgs(5))
    assert server.get_recv_comp(30).byte_len == 5
    assert server.options == options


def test_options_that_come_too_late_are_refused(host):
    with pytest.raises(pyverbs.ArgumentError, match="too late"):
        routed((host, 1)).options = ConnOptions(ack_timeout=20)
    with pytest.raises(TypeError, match="options must be ConnOptions"):
        CMID(CMEventChannel(), options={"ack_timeout": 20})


@pytest.mark.parametrize(
    "wrong", [{"traffic_class": 256}, {"ack_timeout": 32}, {"ack_timeout": 2.5}, {"retry_cnt": 8}, {"ece": "yes"}]
)
def test_a_wrong_option_is_named(wrong):
    with pytest.raises(pyverbs.PyverbsUserError, match=f"^{next(iter(wrong))} must be"):
        ConnOptions(**wrong)


@pytest.mark.need("ece")
@pytest.mark.parametrize("server_asks", [True, False])
def test_ece_is_agreed_where_both_ends_ask(host, ctx, pd, server_asks):
    own = pd.create_qp(pyverbs.CQ(ctx, 1)).query_ece()
    lowest = own.options & -own.options
    wanted = pyverbs.ECE(own.vendor_id, lowest)
    client, server = connected(host, ConnOptions(ece=wanted), ConnOptions(ece=server_asks))
    assert server.get_remote_ece().options == lowest
    assert client.get_remote_ece().options == (lowest if server_asks else 0)
    if server_asks:
        assert [cmid.qp.query_ece().options for cmid in (client, server)] == [lowest] * 2
