"""Two connected QPs in one process, which is what most device tests start from."""

import pytest

import pyverbs
from pyverbs.cmid import CMID, AddrInfo, CMEventChannel, ConnParam
from tests.support.addresses import address_of
from tests.support.features import is_iwarp

PATIENCE = 30  # seconds; an emulated guest on a busy host can stall for many


class Side:
    """A QP with a CQ of its own, and `size` bytes (`data`, `mr`) that peers may use in every way."""

    def __init__(self, pd, size=4096, cqe=512, **qp_options):
        self.pd = pd
        self.cq = pyverbs.CQ(pd.context, cqe)
        self.qp = pd.create_qp(self.cq, **qp_options)
        self.data = bytearray(size)
        atomic = bool(pd.context.query_device().atomic_caps)
        self.mr = pd.register(self.data, remote_write=True, remote_read=True, atomic=atomic)
        self.remote = self.mr.remote()

    def reap(self, count=1, check=True):
        """Returns exactly `count` completions."""
        found, out = [], pyverbs.Completions(1)
        while len(found) < count:
            self.cq.wait(out, PATIENCE)
            if check:
                out.check()
            found += out
        return found

    def failure(self):
        """Returns the error of the next completion, which must have failed."""
        with pytest.raises(pyverbs.CompletionError) as caught:
            self.reap()
        return caught.value


def connect_through_cm(ours, theirs, keepalive=1.0):
    """Connects two QPs, and returns the ids, which must live as long as the connection."""

    def next_event(cmid):
        event = cmid.event_channel.get_event(PATIENCE)
        event.check()
        return event

    host, client = address_of(ours.context), CMID(CMEventChannel())
    with CMID(CMEventChannel()) as listener:
        listener.bind_addr(AddrInfo(src=host, src_service=0))
        listener.listen()
        client.resolve_addr(AddrInfo(dst=host, dst_service=listener.local_address[1]), 1000 * PATIENCE)
        next_event(client)
        client.resolve_route()
        next_event(client)
        client.attach_qp(ours, keepalive=keepalive)
        client.connect(ConnParam(16, 16))
        server = next_event(listener).id
        server.attach_qp(theirs, keepalive=keepalive)
        server.accept(ConnParam(16, 16))
        next_event(server)
        next_event(client)
    return client, server


def connect(a, b, **options):
    """`options` are those of qp.connect(). On iWARP only `keepalive` means anything."""
    if is_iwarp(a.qp.context):
        a.cmid, b.cmid = connect_through_cm(a.qp, b.qp, options.get("keepalive", 1.0))
        return a, b
    ours, theirs = a.qp.endpoint(), b.qp.endpoint()
    a.qp.connect(theirs, **options)
    b.qp.connect(ours, **options)
    return a, b


@pytest.fixture
def pair(pd):
    """Two Sides, connected by RC."""
    return connect(Side(pd), Side(pd))
