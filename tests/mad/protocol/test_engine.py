"""Matching, retries and redirection, with no device and no waiting."""

import pytest

import pyverbs
from pyverbs import mad
from tests.mad.protocol.network import LATENCY, Network, request


@pytest.fixture
def net():
    network = Network()
    network.client, network.server = network.host(), network.host()
    network.server.serve = lambda asked: network.server.reply(asked, asked.data[:4].upper())
    return network


def test_responses_find_their_requests_in_any_order(net):
    net.server.serve = lambda asked: None
    for name in "abc":
        net.client.post(request(name.encode(), context=name))
    net.run(until=0.1)
    for asked in reversed(net.server.requests):
        net.server.reply(asked, asked.data[:1].upper())
    net.run()
    assert [(sent.context, got.send_context, got.data[:1]) for sent, got in net.client.ended] == [
        (name, name, name.upper().encode()) for name in "cba"
    ]


@pytest.mark.parametrize(("losses", "status"), [(2, mad.Status.DONE), (3, mad.Status.TIMED_OUT)])
def test_retries(net, losses, status):
    net.delays = lambda packet: [LATENCY] * (len(net.client.packets) > losses)
    net.client.post(request(timeout_ms=100, retries=2))
    net.run()
    ((sent, _),) = net.client.ended
    assert (sent.status, len(net.client.packets), net.client.stats.retransmitted) == (status, 3, 2)


def test_a_timeout_takes_as_long_as_asked_and_says_where(net):
    sent = net.client.post(request(timeout_ms=100, retries=2, remote_lid=77)).message
    net.run()
    assert net.now == pytest.approx(0.3)
    with pytest.raises(TimeoutError, match="at LID 77: no response to 3 tries of 100 ms"):
        sent.check()


def test_late_duplicate_and_malformed_mads_are_counted_and_dropped(net):
    net.delays = lambda packet: [0.5] if packet[3] & 0x80 else [LATENCY]
    net.client.post(request(timeout_ms=100, retries=0))
    net.run()
    net.delays = lambda packet: [LATENCY] * (2 if packet[3] & 0x80 else 1)
    net.client.post(request())
    net.run()
    answer = net.server.packets[-1]
    for packet in answer[:23], answer + b"\0", b"\2" + answer[1:], answer[:12] + bytes(4) + answer[16:]:
        net.client.inject(packet)
    net.run()
    stats = net.client.stats
    assert (stats.late, stats.duplicate, stats.malformed, stats.unmatched) == (1, 1, 3, 1)
    assert [sent.status for sent, _ in net.client.ended] == [mad.Status.TIMED_OUT, mad.Status.DONE]
    assert net.client.requests == []


def test_a_cancelled_send_ends_once(net):
    send = net.client.post(request())
    for _ in range(2):
        net.client.engine.cancel(send, net.now)
    net.run()
    assert [(sent.status, got) for sent, got in net.client.ended] == [(mad.Status.CANCELLED, None)]


def redirect(host, **fields):
    info = mad.ClassPortInfo(**{"redirect_qp": 1, "redirect_q_key": mad.GSI_Q_KEY} | fields)
    host.serve = lambda asked: host.reply(asked, info, status=mad.STATUS_REDIRECT, attribute_id=1)


def test_a_redirect_is_followed(net):
    third = net.host()
    third.serve = lambda asked: third.reply(asked, b"third")
    redirect(net.server, redirect_lid=3, redirect_p_key=0xFFFF)
    net.client.post(request(context=7))
    net.run()
    ((_, got),) = net.client.ended
    assert (got.data[:5], got.remote_lid, got.send_context, net.client.stats.redirects) == (b"third", 3, 7, 1)


@pytest.mark.parametrize(
    ("fields", "reason"),
    [({}, "more than 4 times"), ({"redirect_qp": 0}, "to QP 0"), ({"redirect_p_key": 5}, "P_Key 0x5, which we lack")],
)
def test_a_useless_redirect_fails_the_request(net, fields, reason):
    redirect(net.server, **fields)
    net.client.post(request())
    net.run()
    ((sent, _),) = net.client.ended
    assert sent.status is mad.Status.FAILED and reason in sent.reason


@pytest.mark.parametrize(
    ("message", "error"),
    [
        (request(bytes(217)), "does not fit in one MAD of 256; declare rmpp="),
        (mad.Message(bytes(23)), "length must be between 24"),
        (request(length=200), "length must be between 24 and 40"),
        (request(remote_lid=1 << 16), "remote_lid must be between 0 and 65535"),
        (request(service_level=-1), "service_level must be"),
        (request(remote_qp="1"), "remote_qp must be an integer"),
        (request(timeout_ms=0.5), "timeout_ms must be an integer"),
        (request(global_route="::1"), "must be a pyverbs.GlobalRoute"),
        (b"bytes", "expected a Message"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_message_is_refused(net, message, error):
    with pytest.raises(pyverbs.PyverbsUserError, match=error):
        net.client.post(message)
    assert net.client.packets == []
