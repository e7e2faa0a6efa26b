"""What crashes or hangs rdma-core's binding of librdmacm."""

import gc
import os
import signal
import threading
import time

import pytest

import pyverbs
from pyverbs import cm_enums as ce
from pyverbs import enums as e
from pyverbs.cmid import CMID, AddrInfo, CMEvent, CMEventChannel, ConnParam
from tests.core.cm.handshake import connected, expect, listening, qp_init, requesting, routed
from tests.support.features import is_iwarp
from tests.support.pairs import PATIENCE

pytestmark = pytest.mark.isolated


def test_an_event_is_whole_after_its_ack_and_its_ids(host):
    _client, request = requesting(host, ConnParam(private_data=b"still here"))
    request.ack_cm_event()
    request.close()
    request.listen_id.event_channel.close()
    assert request.event_type == ce.RDMA_CM_EVENT_CONNECT_REQUEST
    assert request.private_data.rstrip(b"\0") == b"still here"
    assert request.listen_id.closed


def test_an_event_left_unacknowledged_does_not_hang_a_close(host):
    client = CMID(CMEventChannel())
    client.resolve_addr(AddrInfo(dst=host, dst_service=1))
    event = CMEvent(client.event_channel, PATIENCE)
    client.close()
    assert event.id.closed


def test_a_request_that_is_dropped_is_rejected(host):
    client, request = requesting(host)
    listener = request.listen_id
    del request
    expect(client, "REJECTED")
    assert not listener.closed


STEPS = {
    "resolve_route": lambda cmid: cmid.resolve_route(),
    "connect": lambda cmid: cmid.connect(ConnParam()),
    "accept": lambda cmid: cmid.accept(),
    "reject": lambda cmid: cmid.reject(),
    "establish": lambda cmid: cmid.establish(),
    "notify": lambda cmid: cmid.notify(),
    "disconnect": lambda cmid: cmid.disconnect(),
    "create_qp": lambda cmid: cmid.create_qp(qp_init()),
    "init_qp_attr": lambda cmid: cmid.init_qp_attr(e.IBV_QPS_RTR),
    "reg_msgs": lambda cmid: cmid.reg_msgs(8),
    "get_recv_comp": lambda cmid: cmid.get_recv_comp(),
    "join_multicast": lambda cmid: cmid.join_multicast(AddrInfo(dst="239.1.2.3")),
}


def test_steps_too_early_or_too_late_raise(host):
    closed, orphan = routed((host, 1)), routed((host, 1))
    closed.close()
    orphan.event_channel.close()
    for step in STEPS.values():
        with pytest.raises(pyverbs.PyverbsError, match=r"no device yet|no QP"):
            step(CMID(CMEventChannel()))
        for cmid in (closed, orphan, CMID.__new__(CMID)):
            with pytest.raises(pyverbs.ClosedError):
                step(cmid)


def test_wrong_arguments_leave_the_id_usable(host, lacks):
    listener = listening(host)
    client = routed(listener.local_address)
    with pytest.raises(pyverbs.PyverbsError, match="lacks UD QPs" if "ud" in lacks else "take UD QPs"):
        client.create_qp(qp_init(e.IBV_QPT_UD))
    client.create_qp(qp_init())
    if not is_iwarp(client.context):  # which has room for all that a ConnParam holds
        with pytest.raises(ValueError, match="at most 56 bytes"):
            client.connect(ConnParam(private_data=bytes(57)))
    with pytest.raises(TypeError, match="ConnParam"):
        client.connect(b"data")
    with pytest.raises(IndexError, match="only 8 bytes"):
        client.post_recv(client.reg_msgs(8), 9)
    with pytest.raises(ValueError, match="already initialised"):
        client.__init__()
    client.connect(ConnParam(private_data=b"x" * 56))
    assert expect(listener, "CONNECT_REQUEST").private_data == b"x" * 56


def test_the_shared_context_outlives_a_close(host):
    client, server = connected(host)
    client.context.close()
    client.pd.close()
    client.close()
    assert server.context.query_port(1).state == e.IBV_PORT_ACTIVE
    assert not server.qp.closed


@pytest.mark.need("endpoints")
def test_a_qp_closed_during_the_handshake_fails_the_connection(host):
    client, request = requesting(host)
    client.qp.close()
    request.id.create_qp(qp_init())
    request.id.accept()
    with pytest.raises(ConnectionError, match="QP could not be connected"):
        expect(client, "CONNECT_ERROR").check()


def synchronous_listener(host):
    listener = CMID(AddrInfo(src=host, flags=ce.RAI_PASSIVE))
    listener.listen()
    return listener


def test_a_close_wakes_a_waiting_thread(host):
    listener, channel = synchronous_listener(host), CMEventChannel()
    for waited, wait in ((listener, listener.get_request), (channel, channel.get_event)):
        threading.Timer(0.05, waited.close).start()  # which could not run if the wait held the GIL
        with pytest.raises(pyverbs.ClosedError):
            wait()


def test_a_wait_yields_to_ctrl_c_and_to_no_other_signal(host):
    channel, seen = CMEventChannel(), []
    signal.signal(signal.SIGUSR1, lambda *_: seen.append(threading.Timer(0.05, os.kill, (os.getpid(), 2)).start()))
    signal.signal(signal.SIGINT, signal.default_int_handler)
    threading.Timer(0.05, os.kill, (os.getpid(), signal.SIGUSR1)).start()
    with pytest.raises(KeyboardInterrupt):
        channel.get_event()
    assert len(seen) == 1


def test_a_forked_child_leaves_the_parents_connection_alone_and_makes_its_own(host):
    client, server = connected(host)
    if not (pid := os.fork()):
        status = 1
        try:
            with pytest.raises(pyverbs.ClosedError, match="forked"):
                client.resolve_route()
            client.close()
            server.event_channel.close()
            status = int(connected(host)[0].qp.qp_state != e.IBV_QPS_RTS)
        finally:
            os._exit(status)
    assert os.waitpid(pid, 0)[1] == 0
    server.post_recv(server.reg_msgs(8))
    client.post_send(client.reg_msgs(8))
    assert server.get_recv_comp(PATIENCE).status == e.IBV_WC_SUCCESS


@pytest.mark.parametrize("synchronous", [False, True])
def test_a_killed_peer_ends_a_wait_to_receive(host, synchronous):
    port_in, port_out = os.pipe()
    if not (pid := os.fork()):
        try:
            info = AddrInfo(dst=host, dst_service=os.read(port_in, 8))
            client = CMID(info, qp_init())
            client.connect()
            time.sleep(10 * PATIENCE)
        finally:
            os._exit(1)
    listener = listening(host)
    os.write(port_out, b"%d" % listener.local_address[1])
    server = expect(listener, "CONNECT_REQUEST").id
    server.set_option(ce.RDMA_OPTION_ID, ce.RDMA_OPTION_ID_ACK_TIMEOUT, 14)
    server.create_qp(qp_init())
    server.post_recv(server.reg_msgs(8))
    server.accept()
    expect(server, "ESTABLISHED")
    if synchronous:
        server.migrate(None)
    os.kill(pid, signal.SIGKILL)
    os.waitpid(pid, 0)
    assert server.get_recv_comp(PATIENCE).status != e.IBV_WC_SUCCESS
    if synchronous:
        with pytest.raises(ConnectionResetError):
            server.get_recv_comp(PATIENCE)


def test_dropped_ids_leave_no_descriptor(host):
    def descriptors():
        return len(os.listdir("/proc/self/fd"))

    connected(host)
    gc.collect()
    gc.disable()
    before = descriptors()
    for _ in range(5):
        connected(host)
    assert descriptors() <= before
