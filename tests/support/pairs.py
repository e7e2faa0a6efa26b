"""Two connected QPs in one process, which is what most device tests start from."""

import contextlib
import functools
import os

import pytest

import pyverbs
from pyverbs import cm_enums as ce
from pyverbs import enums as e
from pyverbs.cmid import CMID, AddrInfo, CMEventChannel, ConnParam
from tests.support.addresses import address_of
from tests.support.features import is_efa, is_iwarp, need_qp_type

PATIENCE = 30  # seconds; an emulated guest on a busy host can stall for many


class Side:
    """A QP with a CQ of its own, and `size` bytes (`data`, `mr`) that peers may use in every way."""

    probe = None  # on iWARP, a byte at each end for read_back()

    def __init__(self, pd, size=4096, cqe=512, **qp_options):
        need_qp_type(pd.context, qp_options.get("qp_type"))
        self.pd = pd
        self.cq = pyverbs.CQ(pd.context, cqe)
        self.qp = pd.create_qp(self.cq, **qp_options)
        self.data = bytearray(size)
        atomic = bool(pd.context.query_device().atomic_caps)
        write = not is_efa(pd.context) or bool(self.qp.send_ops & e.IBV_QP_EX_WITH_RDMA_WRITE)
        self.mr = pd.register(self.data, remote_write=write, remote_read=True, atomic=atomic)
        self.remote = self.mr.remote()

    def reap(self, count=1, check=True):
        """Returns exactly `count` completions. What they sent has then arrived."""
        found, out = [], pyverbs.Completions(1)
        while len(found) < count:
            self.cq.wait(out, PATIENCE)
            if check:
                out.check()
            found += out
        if self.probe and any(not wc.status and wc.opcode in (e.IBV_WC_SEND, e.IBV_WC_RDMA_WRITE) for wc in found):
            read_back(self.qp, *self.probe)
        return found

    def numbers(self, completions):
        """Their wr_ids: as they came or, where that may be any order, sorted."""
        return (list if self.qp.ordered else sorted)(wc.wr_id for wc in completions)

    def failure(self):
        """Returns the error of the next completion, which must have failed."""
        with pytest.raises(pyverbs.CompletionError) as caught:
            self.reap()
        return caught.value


def read_back(qp, local, remote):
    """On iWARP a send or a write has only left when it completes. A read behind it shows that it has arrived."""
    batch = pyverbs.SendBatch(1)
    batch.read(local, remote)
    with contextlib.suppress(pyverbs.PyverbsError):  # the test has broken or filled the queue, and looks at that
        qp.transfer(batch, PATIENCE)


def connect_through_cm(ours, theirs, keepalive=1.0, attach=True):
    """Connects two QPs, and returns the ids, which must live as long as the connection.

    Without `attach` the QPs are moved by hand, so that the ids do not keep them alive.
    """

    def next_event(kind):
        while (event := channel.get_event(PATIENCE)).event_type != kind or (event.listen_id or event.id) not in ids:
            if event.id in ids:  # else it is about an earlier connection
                event.check()
        return event

    def take(cmid, qp):
        ids.append(cmid)
        cmid.attach_qp(qp, keepalive=keepalive) if attach else qp.modify(*cmid.init_qp_attr(e.IBV_QPS_INIT))
        return ConnParam(16, 16, qp_num=qp.qp_num)

    host, channel = address_of(ours.context), _channel(os.getpid())
    with CMID(channel) as listener:
        ids = [listener, client := CMID(channel)]
        listener.bind_addr(AddrInfo(src=host, src_service=0))
        listener.listen()
        client.resolve_addr(AddrInfo(dst=host, dst_service=listener.local_address[1]), 1000 * PATIENCE)
        next_event(ce.RDMA_CM_EVENT_ADDR_RESOLVED)
        client.resolve_route()
        next_event(ce.RDMA_CM_EVENT_ROUTE_RESOLVED)
        client.connect(take(client, ours))
        server = next_event(ce.RDMA_CM_EVENT_CONNECT_REQUEST).id
        server.accept(take(server, theirs))
        for _ in range(2):
            next_event(ce.RDMA_CM_EVENT_ESTABLISHED)
    if not attach:
        ours.modify(*client.init_qp_attr(e.IBV_QPS_RTS))
        theirs.modify(*server.init_qp_attr(e.IBV_QPS_RTS))
    return client, server


@functools.cache
def _channel(_process):
    """One for all, so that a connection holds no descriptor that a test of leaks would count."""
    channel = CMEventChannel()
    with contextlib.suppress(TimeoutError):
        channel.get_event(0.05)  # the first sleep opens one
    return channel


def join(ours, theirs, **options):
    """Connects two QPs, and returns what must live as long. On iWARP the only option is keepalive."""
    if is_iwarp(ours.context):
        return connect_through_cm(ours, theirs, options.get("keepalive", 1.0))
    here, there = ours.endpoint(), theirs.endpoint()
    ours.connect(there, **options)
    theirs.connect(here, **options)
    return ()


def loop_back(qp, **options):
    """Connects a QP so that it reaches the memory of its own PD. Returns what must live as long."""
    if is_iwarp(qp.context):  # which cannot connect a QP to itself
        return join(qp, qp.pd.create_qp(pyverbs.CQ(qp.context, 1), max_send_wr=1, max_recv_wr=1), **options)
    qp.connect(qp.endpoint(), **options)
    return ()


def connect(a, b, **options):
    a.ids = b.ids = join(a.qp, b.qp, **options)
    if a.ids:
        ours, theirs = (side.pd.register(bytearray(1), remote_read=True, remote_write=True) for side in (a, b))
        a.probe, b.probe = (ours, theirs.remote()), (theirs, ours.remote())
    return a, b


@pytest.fixture
def pair(pd):
    """Two Sides, connected by RC, or on EFA by SRD."""
    return connect(Side(pd), Side(pd))
