"""RMPP on a pretend network."""

import random

import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

from pyverbs import mad
from tests.mad.protocol.network import BOTH_WAYS, LATENCY, VENDOR, Network, request

ROOM = 216


def pair(client=None, server=None, answer=lambda data: data[::-1]):
    net = Network()
    net.client, net.server = net.host(BOTH_WAYS, **client or {}), net.host(BOTH_WAYS, **server or {})
    net.server.serve = lambda asked: net.server.reply(asked, answer(asked.data), retries=8)
    return net


def headers(host, kind):
    every = map(mad.RmppHeader.from_bytes, host.packets)
    return [header for header in every if header.rmpp_type == kind]


def assert_idle(net):
    for host in net.hosts.values():
        assert not host.engine.sends and not host.engine._inbound.active


@pytest.mark.parametrize("size", [0, 1, ROOM - 1, ROOM, ROOM + 1, 65 * ROOM, 65 * ROOM + 1, 100_000])
def test_a_two_sided_transfer_keeps_its_exact_length(size):
    net, data = pair(), random.Random(size).randbytes(size)
    net.client.post(request(data))
    net.run()
    assert net.client.ended[0][1].data == data[::-1]
    assert len(headers(net.client, mad.RmppType.DATA)) == max(1, -(-size // ROOM))
    assert net.client.stats.retransmitted == net.server.stats.retransmitted == 0


def unreliable(seed, loss, duplication, reordering):
    chance = random.Random(seed).random

    def delays(packet):
        copies = 0 if chance() < loss else 1 + (chance() < duplication)
        return [LATENCY + (chance() ** 4 * 3 if chance() < reordering else 0) for _ in range(copies)]

    return delays


@settings(max_examples=120)
@given(
    sizes=st.lists(st.integers(0, 40 * ROOM), min_size=1, max_size=3),
    windows=st.tuples(st.integers(1, 70), st.integers(1, 70)),
    faults=st.tuples(st.integers(0, 1 << 32), *[st.sampled_from([0, 0.02, 0.2, 0.6])] * 3),
)
@example(sizes=[5000], windows=(8, 8), faults=(0, 1, 0, 0))
def test_any_network_gives_the_exact_bytes_or_a_clear_failure(sizes, windows, faults):
    net = pair({"window": windows[0]}, {"window": windows[1]})
    net.delays = unreliable(*faults)
    payloads = [bytes([index]) + random.Random(size).randbytes(size) for index, size in enumerate(sizes)]
    for data in payloads:
        net.client.post(request(data, context=data, retries=8))
    net.run()
    assert sorted(sent.context for sent, _ in net.client.ended) == payloads
    for sent, got in net.client.ended:
        if got:
            assert (sent.status, got.data) == (mad.Status.DONE, sent.context[::-1])
        else:
            assert faults[1] > 0.02, sent.reason
            assert isinstance(sent.error(), mad.MadTimeoutError | mad.RmppError) and sent.reason
    delivered = [asked.data for asked in net.server.requests]
    assert set(delivered) <= set(payloads) and len(delivered) == len(net.server.ended)
    assert len(delivered) == len(set(delivered)) or faults[1] > 0.02
    assert_idle(net)


def test_the_loss_of_any_one_packet_is_survived():
    data = bytes(range(256)) * 5
    clean = pair({"window": 2}, {"window": 2})
    clean.client.post(request(data))
    clean.run()
    for victim in range(len(clean.client.packets + clean.server.packets)):
        net, numbers = pair({"window": 2}, {"window": 2}), iter(range(1000))
        net.delays = lambda packet, numbers=numbers, victim=victim: [LATENCY] * (next(numbers) != victim)
        net.client.post(request(data))
        net.run()
        assert net.client.ended[0][1].data == data[::-1]
        assert [sent.status for sent, _ in net.server.ended] == [mad.Status.DONE]


def test_the_sender_keeps_to_the_window():
    net = pair(server={"window": 5})
    net.client.post(request(bytes(100 * ROOM)))
    for time, sent in (0.5, 1), (2.5, 6), (4.5, 11):
        net.run(until=time * LATENCY)
        assert len(net.client.packets) == sent


def test_a_transfer_that_is_too_long_is_stopped_at_its_first_segment():
    net = pair(server={"max_bytes": 1040})
    fits, too_long = (net.client.post(request(bytes(size))).message for size in (1000, 1001))
    net.run()
    assert fits.status is mad.Status.DONE
    with pytest.raises(mad.RmppError, match="STOP, status RESOURCES_EXHAUSTED"):
        too_long.check()
    assert (net.server.stats.refused, len(headers(net.client, mad.RmppType.DATA))) == (1, 5 + 1)


def test_transfers_past_the_limit_are_refused_by_a_receiver_and_queued_by_a_sender():
    for limits, done in (({}, 2), ({"max_transfers": 1}, 5)):
        net = pair(limits, {"max_transfers": 2}, answer=lambda data: b"")
        for _ in range(5):
            net.client.post(request(bytes(1000)))
        net.run()
        assert sorted(sent.status for sent, _ in net.client.ended) == [0] * done + [mad.Status.ABORTED] * (5 - done)


def test_cancelling_aborts_the_other_end():
    net = pair()
    send = net.client.post(request(bytes(500 * ROOM)))
    net.run(until=2.5 * LATENCY)
    net.client.engine.cancel(send, net.now)
    net.run(until=0.1)
    assert (net.server.stats.aborted, net.server.requests) == (1, [])
    assert_idle(net)


def test_a_stalled_transfer_is_given_up():
    net = pair(server={"idle_ms": 500})
    net.delays = lambda packet: [LATENCY] * (net.now < 1.5 * LATENCY)
    net.client.post(request(bytes(1000), retries=0))
    net.run()
    assert [h.rmpp_status for h in headers(net.server, mad.RmppType.ABORT)] == [mad.RmppStatus.TOTAL_TIME_TOO_LONG]
    assert [h.rmpp_status for h in headers(net.client, mad.RmppType.ABORT)] == [mad.RmppStatus.TOO_MANY_RETRIES]
    assert_idle(net)


def test_rmpp_is_used_only_where_it_is_declared():
    net = Network()
    client, server = net.host(), net.host(frozenset({(VENDOR, mad.Method.GET_RESP)}))
    server.serve = lambda asked: server.reply(asked, bytes(1000))
    sent = client.post(request()).message
    net.run()
    assert not mad.RmppHeader.from_bytes(client.packets[0]).active
    assert "which rmpp= does not declare" in sent.reason
    assert server.ended[0][0].status is mad.Status.ABORTED


def test_a_class_without_a_standard_rmpp_header_can_have_one():
    net = Network()
    client, server = (net.host(frozenset({(0x09, 0x02), (0x09, 0x81)})) for _ in range(2))
    server.serve = lambda asked: server.reply(asked, asked.data * 2)
    client.post(mad.Message.build(0x09, mad.Method.SET, 1, b"xyz" * 300, rmpp=True, remote_lid=2))
    net.run()
    assert client.ended[0][1].data == b"xyz" * 600


def test_an_sa_table_crosses_segments():
    net = Network()
    client, server = (net.host(frozenset({(0x03, 0x92)})) for _ in range(2))
    records = [mad.NodeRecord(lid=lid, description=f"node {lid}") for lid in range(50)]
    server.serve = lambda asked: server.reply(asked, records)
    client.post(mad.Message.build(0x03, mad.Method.GET_TABLE, mad.NodeRecord, remote_lid=2))
    net.run()
    assert mad.unpack_table(client.ended[0][1], mad.NodeRecord) == records


def segment(**fields):
    usual = {"base_version": 1, "mgmt_class": VENDOR, "method": 2, "rmpp_version": 1, "rmpp_type": 1, "active": 1}
    return bytes(mad.VendorHeader(**usual | {"first": 1, "segment_number": 1} | fields)).ljust(256, b"\0")


@pytest.mark.parametrize(
    ("fields", "status"),
    [
        ({"rmpp_version": 2}, "UNSUPPORTED_VERSION"),
        ({"first": 0}, "INCONSISTENT_FIRST"),
        ({"segment_number": 2}, "INCONSISTENT_FIRST"),
        ({"rmpp_status": 1}, "ILLEGAL_STATUS"),
        ({"last": 1, "payload_length": 221}, "INCONSISTENT_LENGTH"),
        ({"payload_length": 100}, "INCONSISTENT_LENGTH"),
    ],
)
def test_a_bad_segment_is_aborted_with_its_reason(fields, status):
    server = pair().server
    server.inject(segment(**fields))
    assert [header.rmpp_status.name for header in headers(server, mad.RmppType.ABORT)] == [status]


small = st.integers(0, 5)
any_rmpp = st.fixed_dictionaries(
    {
        "method": st.sampled_from([0x02, 0x82, 0x81, 0x01]),
        **dict.fromkeys(("first", "last"), st.integers(0, 1)),
        **dict.fromkeys(("rmpp_type", "segment_number"), small),
        "payload_length": small | st.integers(0, 700) | st.just(0xFFFFFFFF),
    }
)


@settings(max_examples=80)
@given(st.lists(st.tuples(any_rmpp, st.sampled_from([256, 256, 256, 24, 36, 40, 100]), small), max_size=12))
def test_whatever_a_peer_sends_each_send_ends_once(packets):
    net = Network()
    host = net.host(BOTH_WAYS)
    host.serve = lambda asked: host.reply(asked, bytes(500))
    sent = host.post(request(bytes(500), remote_lid=9)).message
    transaction_id = mad.MadHeader.from_bytes(host.packets[0]).transaction_id
    for fields, length, pause in packets:
        host.inject(segment(transaction_id=transaction_id, **fields)[:length])
        net.run(until=net.now + pause * 0.3 + 1e-9)
    net.run()
    assert [each for each, _ in host.ended].count(sent) == 1 and len(host.ended) == 1 + len(host.requests)
    assert_idle(net)
