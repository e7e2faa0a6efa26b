"""Ids at each stage of a handshake, all in one thread."""

import pyverbs
from pyverbs import cm_enums as ce
from pyverbs import enums as e
from pyverbs.cmid import CMID, AddrInfo, CMEventChannel
from tests.support.pairs import PATIENCE


def expect(cmid, kind):
    event = cmid.event_channel.get_event(PATIENCE)
    assert event.event_str() == f"RDMA_CM_EVENT_{kind}"
    return event


def qp_init(qp_type=e.IBV_QPT_RC):
    return pyverbs.QPInitAttr(qp_type, cap=pyverbs.QPCap(4, 4))


def listening(host, port_space=ce.RDMA_PS_TCP, options=None):
    listener = CMID(CMEventChannel(), port_space=port_space, options=options)
    listener.bind_addr(AddrInfo(src=host, src_service=0))
    listener.listen()
    return listener


def routed(address, port_space=ce.RDMA_PS_TCP, options=None):
    client = CMID(CMEventChannel(), port_space=port_space, options=options)
    client.resolve_addr(AddrInfo(dst=address[0], dst_service=address[1]), 1000 * PATIENCE)
    expect(client, "ADDR_RESOLVED")
    client.resolve_route()
    expect(client, "ROUTE_RESOLVED")
    return client


def requesting(host, param=None, ours=None, theirs=None):
    """Returns a client, and its request at the listener."""
    listener = listening(host, options=theirs)
    client = routed(listener.local_address, options=ours)
    client.create_qp(qp_init())
    client.connect(param)
    return client, expect(listener, "CONNECT_REQUEST")


def connected(host, ours=None, theirs=None):
    client, request = requesting(host, None, ours, theirs)
    server = request.id
    server.create_qp(qp_init())
    server.accept()
    expect(client, "ESTABLISHED")
    expect(server, "ESTABLISHED")
    return client, server
