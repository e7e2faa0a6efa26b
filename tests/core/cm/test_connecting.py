"""Handshakes, and traffic over what they connect."""

import errno
import select
from concurrent.futures import ThreadPoolExecutor

import pytest

import pyverbs
from pyverbs import cm_enums as ce
from pyverbs import enums as e
from pyverbs.cmid import CMID, AddressError, AddrInfo, CMEventChannel, ConnParam, JoinMCAttrEx, UDParam, format_address
from tests.core.cm.handshake import connected, expect, listening, qp_init, requesting, routed
from tests.support.features import is_iwarp
from tests.support.pairs import PATIENCE, Side


def test_both_ends_know_addresses_and_private_data(host, device):
    client, request = requesting(host, ConnParam(resources=2, depth=3, private_data=b"knock"))
    server = CMID(request, listen_id=request.listen_id)
    assert request.id is server
    assert request.private_data.rstrip(b"\0") == b"knock"
    offer = request.conn_param
    assert (offer.resources, offer.depth, offer.qpn) == (3, 2, 0 if is_iwarp(client.context) else client.qpn)
    server.create_qp(qp_init())
    server.accept(ConnParam(private_data=b"come in"))
    answer = expect(client, "ESTABLISHED")
    assert (answer.id, answer.status, answer.private_data.rstrip(b"\0")) == (client, 0, b"come in")
    assert expect(server, "ESTABLISHED").id is server
    assert client.peer_address == server.local_address == request.listen_id.local_address
    assert server.peer_address == client.local_address
    assert client.local_address[0] == host and client.local_address[1] > 0
    assert (client.dev_name, client.port_num) == (device, 1)
    assert client.context is server.context and client.pd is server.pd


def test_the_helpers_send_write_and_read(host):
    client, server = connected(host)
    ours, inbox, writable, readable = client.reg_msgs(8), server.reg_msgs(8), server.reg_write(8), server.reg_read(8)
    ours.write(b"12345678")
    readable.write(b"abcdefgh")
    server.post_recv(inbox)
    client.post_send(ours, length=5)
    assert server.get_recv_comp(PATIENCE).byte_len == 5
    client.post_write(ours, 8, writable.buf, writable.rkey)
    client.post_read(ours, 4, readable.buf, readable.rkey)
    assert [client.get_send_comp(PATIENCE).status for _ in range(3)] == [e.IBV_WC_SUCCESS] * 3
    assert (inbox.read(5), writable.read(8)[4:], ours.read(8)) == (b"12345", b"5678", b"abcd5678")
    with pytest.raises(TimeoutError):
        client.get_recv_comp(0.01)


@pytest.mark.parametrize("by_hand", [False, True])
def test_a_qp_of_the_callers_has_the_direct_path(host, lacks, by_hand):
    def move(cmid, qp):
        for state in (e.IBV_QPS_INIT, e.IBV_QPS_RTR, e.IBV_QPS_RTS):
            qp.modify(*cmid.init_qp_attr(state))

    listener = listening(host)
    client = routed(listener.local_address)
    a, b = Side(pyverbs.PD(client.context)), Side(pyverbs.PD(client.context))
    if not by_hand:
        client.attach_qp(a.qp)
    client.connect(ConnParam(qp_num=a.qp.qp_num))
    server = expect(listener, "CONNECT_REQUEST").id
    move(server, b.qp) if by_hand else server.attach_qp(b.qp)
    server.accept(ConnParam(qp_num=b.qp.qp_num))
    confirms = by_hand and not is_iwarp(client.context)  # whose handshake has two messages
    expect(client, "CONNECT_RESPONSE" if confirms else "ESTABLISHED")
    if by_hand:
        move(client, a.qp)
    if confirms:
        client.establish()
    expect(server, "ESTABLISHED")

    a.data[:4] = b"data"
    batch = pyverbs.SendBatch(2)
    batch.write(a.mr[:4], b.remote[8:])
    batch.read(a.mr[8:12], b.remote[8:])
    a.qp.post_send(batch)
    if "atomics" not in lacks:
        a.qp.fetch_add(a.mr[16:24], b.remote, 7)
        a.reap()
    a.reap(2)
    assert memoryview(b.data).cast("Q")[0] == (0 if "atomics" in lacks else 7)
    assert a.data[8:12] == b.data[8:12] == b"data"
    client.close()
    assert not a.qp.closed


def test_synchronous_ids(host):
    def serve():
        with listener.get_request(PATIENCE) as server:
            mr = server.reg_msgs(8)
            server.post_recv(mr)
            server.accept(ConnParam(private_data=server.private_data[:2].upper()), timeout=PATIENCE)
            return mr.read(server.get_recv_comp(PATIENCE).byte_len)

    with CMID(AddrInfo(src=host, src_service="0", flags=ce.RAI_PASSIVE), qp_init()) as listener:
        listener.listen()
        with pytest.raises(TimeoutError):
            listener.get_request(0.01)
        info = AddrInfo(dst=host, dst_service=str(listener.local_address[1]))
        with ThreadPoolExecutor() as pool, CMID(info, qp_init(), timeout=PATIENCE) as client:
            served = pool.submit(serve)
            client.connect(ConnParam(private_data=b"hi"), timeout=PATIENCE)
            assert (client.private_data[:2], client.event_channel) == (b"HI", None)
            mr = client.reg_msgs(4)
            mr.write(b"sync")
            client.post_send(mr)
            assert served.result() == b"sync"
            client.disconnect(timeout=PATIENCE)
        assert mr.closed and client.qp.closed


def test_a_rejection_carries_its_reason(host):
    client, request = requesting(host)
    request.id.reject(b"full")
    with pytest.raises(ConnectionRefusedError, match="rejected") as caught:
        expect(client, "REJECTED").check()
    assert caught.value.private_data.rstrip(b"\0") == b"full" and caught.value.rejected


def test_nobody_listening_is_refused(host):
    with CMID(AddrInfo(src=host, flags=ce.RAI_PASSIVE)) as holder:
        client = CMID(AddrInfo(dst=host, dst_service=holder.local_address[1]), qp_init())
        with pytest.raises(ConnectionRefusedError, match="nobody listens") as caught:
            client.connect(timeout=PATIENCE)
    assert not caught.value.rejected


def test_a_port_in_use_says_so(host):
    first = listening(host)
    with pytest.raises(AddressError, match="in use") as caught:
        CMID(AddrInfo(src=host, src_service=first.local_address[1], flags=ce.RAI_PASSIVE))
    assert caught.value.errno == errno.EADDRINUSE


def test_the_descriptor_tells_of_events_and_follows_a_migration(host):
    client, server = connected(host)
    old, new = server.event_channel, CMEventChannel()
    server.migrate(new)
    old.close()
    assert new.poll() is None and not select.select([new], [], [], 0)[0]
    client.disconnect()
    assert select.select([new], [], [], PATIENCE)[0] == [new]
    event = new.poll()
    assert (event.event_type, event.id) == (ce.RDMA_CM_EVENT_DISCONNECTED, server)


@pytest.mark.need("retries")
def test_an_option_reaches_the_qp(host):
    client, request = requesting(host)
    server = request.id
    server.create_qp(qp_init())
    server.set_option(ce.RDMA_OPTION_ID, ce.RDMA_OPTION_ID_ACK_TIMEOUT, 21)
    server.accept()
    expect(client, "ESTABLISHED")
    assert server.query_qp(e.IBV_QP_TIMEOUT)[0].timeout == 21


def send_datagram(sender, receiver, where):
    inbox, outbox = receiver.reg_msgs(48), sender.reg_msgs(8)
    outbox.write(b"datagram")
    receiver.post_recv(inbox)
    sender.post_ud_send(outbox, pyverbs.AH(sender.pd, attr=where.ah_attr), where.qp_num)
    assert sender.get_send_comp(PATIENCE).status == e.IBV_WC_SUCCESS
    return inbox


@pytest.mark.need("ud")
def test_a_datagram_service(host):
    listener = listening(host, ce.RDMA_PS_UDP)
    client = routed(listener.local_address, ce.RDMA_PS_UDP)
    client.create_qp(qp_init(e.IBV_QPT_UD))
    client.connect()
    server = expect(listener, "CONNECT_REQUEST").id
    server.create_qp(qp_init(e.IBV_QPT_UD))
    server.accept()
    where = UDParam(expect(client, "ESTABLISHED"))
    assert (where.qp_num, where.qkey) == (server.qpn, 0x01234567)
    inbox = send_datagram(client, server, where)
    assert server.get_recv_comp(PATIENCE).byte_len == 48
    assert inbox.read(8, 40) == b"datagram"


@pytest.mark.need("multicast")
def test_a_group_delivers_until_it_is_left(host):
    group = AddrInfo(dst="239.1.2.3")
    sender, receiver = CMID(CMEventChannel(), port_space=ce.RDMA_PS_UDP), CMID(port_space=ce.RDMA_PS_UDP)
    for member in (sender, receiver):
        member.bind_addr(AddrInfo(src=host))
        member.create_qp(qp_init(e.IBV_QPT_UD))
    receiver.join_multicast(mc_attr=JoinMCAttrEx(group, 3, ce.RDMA_MC_JOIN_FLAG_FULLMEMBER), timeout=PATIENCE)
    sender.join_multicast(group, context="mine")
    event = expect(sender, "MULTICAST_JOIN")
    assert event.context == "mine"
    inbox = send_datagram(sender, receiver, UDParam(event))
    receiver.get_recv_comp(PATIENCE)
    assert inbox.read(8, 40) == b"datagram"

    receiver.leave_multicast(group)
    send_datagram(sender, receiver, UDParam(event))
    with pytest.raises(TimeoutError):
        receiver.get_recv_comp(0.2)
    with pytest.raises(pyverbs.PyverbsRDMAError, match="has not joined"):
        receiver.leave_multicast(group)
    sender.qp.close()  # while still attached
    assert sender.qp.closed


def test_an_id_stands_for_its_pd(host):
    client, server = connected(host)
    pd = pyverbs.PD(client)
    outbox, inbox = pyverbs.MR(pd, 8, 0), pyverbs.MR(server, 8, e.IBV_ACCESS_LOCAL_WRITE)
    outbox.write("hi", 8)
    server.post_recv(inbox)
    client.post_send(outbox)
    assert (server.get_recv_comp(PATIENCE).byte_len, inbox.read(8)) == (8, b"hi" + bytes(6))
    assert (pd.handle, pd.context) == (client.pd.handle, client.context)
    pd.close()
    assert outbox.closed and not (inbox.closed or client.pd.closed or client.qp.closed)
    for make in (pyverbs.PD, lambda cmid: pyverbs.MR(cmid, 8)):
        with pytest.raises(pyverbs.ArgumentError, match="no device yet"):
            make(CMID())


def test_a_failed_completion_names_the_peer(host):
    client, server = connected(host)
    client.post_recv(client.reg_msgs(8))
    client.disconnect()
    server.close()
    out = pyverbs.Completions(1)
    client.qp.recv_cq.wait(out, PATIENCE)
    with pytest.raises(pyverbs.CompletionError, match=f"connected to {host}:") as caught:
        out.check()
    assert caught.value.peer == format_address(client.peer_address)
