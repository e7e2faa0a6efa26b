"""Service points, requests, and the ways in which a connection begins and ends."""

import os
import signal
import time

import pytest

from pyverbs import dat, enums
from pyverbs.dat import Close, EPState, EventNumber, Stream
from tests.dat.sides import Side, drain, join, outcomes
from tests.support.pairs import PATIENCE


@pytest.mark.parametrize(("asked", "answered"), [(0, 0), (40, 180), (41, 10), (10, 181), (56, 196)])
def test_private_data_goes_both_ways_padded_with_zeros(client, server, device_address, asked, answered):
    question, answer = bytes(range(1, asked + 1)), bytes(range(1, answered + 1))
    psp = server.listen()
    assert client.ep.state is EPState.UNCONNECTED
    client.ep.connect(device_address, psp.conn_qual, question)
    assert client.ep.state is EPState.ACTIVE_CONNECTION_PENDING

    arrival = server.arrivals.wait(PATIENCE)
    assert (arrival.event_number, arrival.psp) == (EventNumber.CONNECTION_REQUEST_EVENT, psp)
    assert arrival.cr.private_data.rstrip(b"\0") == question
    assert arrival.cr.remote_address == client.ep.local_address
    arrival.cr.accept(server.ep, answer)
    assert arrival.cr.closed

    assert client.expect("ESTABLISHED").private_data.rstrip(b"\0") == answer
    assert server.expect("ESTABLISHED").ep is server.ep
    assert client.ep.state is server.ep.state is EPState.CONNECTED
    assert client.ep.remote_address == (device_address, psp.conn_qual)

    client.ep.disconnect()
    client.expect("DISCONNECTED").check()
    server.expect("DISCONNECTED").check()


def test_too_much_private_data_is_refused_and_the_request_stays(client, server, device_address):
    psp = server.listen()
    with pytest.raises(dat.LengthError, match="limited to 56"):
        client.ep.connect(device_address, psp.conn_qual, bytes(57))
    client.ep.connect(device_address, psp.conn_qual)
    cr = server.arrivals.wait(PATIENCE).cr
    with pytest.raises(dat.LengthError, match="limited to 196"):
        cr.accept(server.ep, bytes(197))
    with pytest.raises(dat.InvalidHandleError, match="another IA"):
        cr.accept(client.ep)
    cr.accept(server.ep)
    client.expect("ESTABLISHED")


def test_a_rejection_carries_data_and_flushes_receives(client, server, device_address):
    client.ep.post_recv(client.lmr, "early")
    client.ep.connect(device_address, server.listen().conn_qual)
    cr = server.arrivals.wait(PATIENCE).cr
    cr.reject(b"x" * 144)
    assert client.expect("PEER_REJECTED").private_data == b"x" * 144
    assert outcomes(client.receives) == [("early", "ERR_FLUSHED")]
    with pytest.raises(dat.InvalidHandleError, match="CR is closed"):
        cr.accept(server.ep)


def test_nobody_listens_and_the_endpoint_is_reset_for_another_try(client, server, device_address):
    with server.listen() as psp:
        pass
    client.ep.connect(device_address, psp.conn_qual)
    with pytest.raises(dat.AbortError, match="nobody listens"):
        client.expect("NON_PEER_REJECTED").check()
    with pytest.raises(dat.InvalidStateError, match="reset") as caught:
        client.ep.connect(device_address, psp.conn_qual)
    assert caught.value.subtype is dat.ReturnSubtype.INVALID_STATE_EP_DISCONNECTED
    client.ep.reset()
    join(client, server, device_address)
    server.ep.post_recv(server.lmr)
    client.ep.post_send(client.lmr[:3])
    assert server.received().transferred_length == 3


def test_an_unanswered_request_times_out_and_a_late_accept_fails(client, server, device_address):
    client.ep.connect(device_address, server.listen().conn_qual, timeout=1)
    cr = server.arrivals.wait(PATIENCE).cr
    client.expect("TIMED_OUT")
    cr.accept(server.ep)
    server.expect("ACCEPT_COMPLETION_ERROR")
    assert client.ep.state is server.ep.state is EPState.DISCONNECTED


def test_a_qualifier_is_taken_once(server, client):
    psp = server.listen()
    with pytest.raises(dat.ConnQualInUseError):
        client.listen(psp.conn_qual)


def test_a_wide_qualifier_is_folded_into_a_port_as_in_c(client, server, device_address):
    with server.listen() as probe:
        port = max(probe.conn_qual, 33534)
    wide = 32001 * 2**20 + port - 33534
    assert server.listen(wide).conn_qual == wide
    client.ep.connect(device_address, port)
    assert server.accept().conn_qual == wide


def test_a_full_backlog_turns_requests_away(client, server, device_address):
    backlog = dat.EVD(server.ia, 1, Stream.CR)
    psp = dat.PSP(server.ia, 0, backlog)
    for ep in (client.ep, client.new_ep()):
        ep.connect(device_address, psp.conn_qual)
    refused = client.expect("NON_PEER_REJECTED").ep
    overflow = server.ia.async_evd.wait(PATIENCE)
    assert (overflow.event_number, overflow.handle) == (EventNumber.ASYNC_ERROR_EVD_OVERFLOW, backlog)
    backlog.dequeue().cr.accept(server.ep)
    assert client.expect("ESTABLISHED").ep is not refused


@pytest.mark.parametrize("private_data", [b"", bytes(56)], ids=["with a notice", "without"])
@pytest.mark.need("rnr")
def test_a_graceful_disconnect_waits_for_a_full_queue_of_requests(make_side, server, device_address, private_data):
    client = make_side(max_request_dtos=4)
    join(client, server, device_address, private_data)
    for number in range(4):
        client.ep.post_send(client.lmr[:8], number)
    client.ep.disconnect(Close.GRACEFUL)
    with pytest.raises(TimeoutError):
        client.connections.wait(0.05)  # the peer has no receives yet
    assert client.ep.state is EPState.DISCONNECT_PENDING
    with pytest.raises(dat.InvalidStateError, match="DISCONNECT_PENDING"):
        client.ep.post_send(client.lmr[:8])

    for number in range(5):
        server.ep.post_recv(server.lmr, number)
    client.expect("DISCONNECTED")
    server.expect("DISCONNECTED")
    delivered = [(number, "SUCCESS") for number in range(4)]
    assert outcomes(client.requests) == delivered
    assert outcomes(server.receives) == [*delivered, (4, "ERR_FLUSHED")]


@pytest.mark.need("rnr")
def test_an_abrupt_disconnect_flushes_requests_that_are_stuck(pair):
    client, server = pair
    client.ep.post_send(client.lmr, "stuck")
    client.ep.post_send(client.lmr, "suppressed", dat.Completion.SUPPRESS)
    client.ep.disconnect(Close.GRACEFUL)
    client.ep.disconnect(Close.ABRUPT)
    client.expect("DISCONNECTED")
    assert outcomes(client.requests) == [("stuck", "ERR_FLUSHED"), ("suppressed", "ERR_FLUSHED")]
    assert "stuck in flight" in server.expect("BROKEN").reason


def test_a_graceful_disconnect_delivers_what_was_posted(pair):
    client, server = pair
    for number in range(32):
        server.ep.post_recv(server.lmr, number)
    for number in range(32):
        client.ep.post_send(client.lmr, number)
    client.ep.disconnect(Close.GRACEFUL)
    client.expect("DISCONNECTED")
    server.expect("DISCONNECTED")
    assert outcomes(client.requests) == outcomes(server.receives) == [(number, "SUCCESS") for number in range(32)]


@pytest.mark.need("retries")
def test_the_fabrics_options_reach_both_qps(make_side, device_address, ctx):
    def chosen(side):
        attr, _ = side.ep.qp.query(enums.IBV_QP_TIMEOUT | enums.IBV_QP_RETRY_CNT | enums.IBV_QP_AV)
        return attr.timeout, attr.retry_cnt, attr.ah_attr.traffic_class

    client = make_side(ack_timeout=20, retry_cnt=7, traffic_class=104, ece=True)
    server = make_side(ack_timeout=18, retry_cnt=3, traffic_class=104, ece=True)
    join(client, server, device_address)
    traffic_class = chosen(client)[2] and 104  # a path within an InfiniBand subnet has none
    assert ctx.query_port(ctx.port_num).link_layer != enums.IBV_LINK_LAYER_ETHERNET or traffic_class
    assert [chosen(client), chosen(server)] == [(20, 7, traffic_class), (18, 3, traffic_class)]
    client, server = make_side(), make_side()
    join(client, server, device_address)
    assert chosen(client)[1] == chosen(server)[1] == 6


@pytest.mark.parametrize("bad", [{"traffic_class": 256}, {"ack_timeout": 32}, {"retry_cnt": 8}, {"ece": "yes"}])
def test_bad_options(client, bad):
    with pytest.raises(dat.InvalidParameterError, match=next(iter(bad))):
        client.new_ep(**bad)


def test_both_sides_disconnect_at_once(pair):
    for side in pair:
        side.ep.disconnect(Close.GRACEFUL)
    for side in pair:
        side.expect("DISCONNECTED")
        side.ep.disconnect()
        assert side.connections.dequeue() is None


@pytest.mark.parametrize("what", ["ep", "pz", "ia"])
def test_closing_is_a_disconnect(pair, what):
    client, server = pair
    getattr(client, what).close()
    assert client.ep.closed
    server.expect("DISCONNECTED")


def test_posts_after_the_end_are_flushed_while_there_is_room(make_side, server, device_address):
    client = make_side(qlen=2)
    join(client, server, device_address)
    server.ep.disconnect()
    client.expect("DISCONNECTED")
    client.ep.post_send(client.lmr, 1)
    if "immediate" in client.ia.provider.versions:
        client.ep.post_rdma_write_immed(client.lmr, server.lmr.remote(), 7, 2)
    else:
        client.ep.post_rdma_write(client.lmr, server.lmr.remote(), 2)
    with pytest.raises(dat.InsufficientResourcesError, match="no room"):
        client.ep.post_send(client.lmr, 3)
    assert outcomes(client.requests) == [(1, "ERR_FLUSHED"), (2, "ERR_FLUSHED")]


def idle_peer(device, address, conn_qual):
    side = Side(device)
    side.ep.connect(address, conn_qual)
    time.sleep(10 * PATIENCE)


@pytest.mark.parametrize(
    "sends", [0, pytest.param(10, marks=pytest.mark.need("rnr"))], ids=["idle", "with requests in flight"]
)
def test_a_killed_peer_breaks_the_connection_and_no_cookie_is_lost(server, fork, device, device_address, sends):
    peer = fork(idle_peer, device, device_address, server.listen().conn_qual)
    server.accept()
    server.expect("ESTABLISHED")
    for_receives, for_sends = [object() for _ in range(20)], [object() for _ in range(sends)]
    for cookie in for_receives:
        server.ep.post_recv(server.lmr, cookie)
    for number, cookie in enumerate(for_sends):
        server.ep.post_send(server.lmr[:8], cookie, dat.Completion.SUPPRESS if number % 2 else 0)
    assert server.requests.queued == server.receives.queued == 0

    os.kill(peer.pid, signal.SIGKILL)
    with pytest.raises(dat.AbortError, match="peer"):
        server.expect("BROKEN").check()
    assert server.ep.state is EPState.DISCONNECTED
    assert outcomes(server.receives) == [(cookie, "ERR_FLUSHED") for cookie in for_receives]
    failed = drain(server.requests)
    assert [event.cookie for event in failed] == for_sends
    assert all(event.status for event in failed)
    assert all(event.status is dat.DTOStatus.ERR_FLUSHED for event in failed[1:])


def test_a_forked_child_leaves_the_connection_alone(pair, fork):
    client, server = pair

    def child():
        with pytest.raises(dat.InvalidHandleError, match="forked"):
            client.ep.post_send(client.lmr)
        with pytest.raises(dat.InvalidHandleError, match="forked"):
            client.requests.dequeue()
        client.ia.close()

    process = fork(child)
    process.join(PATIENCE)
    assert process.exitcode == 0
    client.ep.post_rdma_write(client.lmr, server.lmr.remote(), "still")
    assert client.done().cookie == "still"


def test_calls_out_of_turn_name_the_state(client):
    for call in (client.ep.disconnect, lambda: client.ep.post_send(client.lmr)):
        with pytest.raises(dat.InvalidStateError, match="UNCONNECTED") as caught:
            call()
        assert caught.value.code == 0x8007002F
    assert client.ep.request_idle
