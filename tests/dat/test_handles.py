"""Opening, querying and closing."""

import gc
import os
import threading
import time

import pytest

from pyverbs import dat, enums
from pyverbs.dat import Close, ReturnSubtype, Stream
from tests.dat.sides import Side, join
from tests.support.pairs import PATIENCE


def test_query(ia, ctx, device):
    attributes, limits = ia.query(), ctx.query_device()
    assert (attributes.adapter_name, attributes.device, attributes.port) == (device, device, ctx.port_num)
    assert (attributes.max_dto_per_ep, attributes.max_evd_qlen) == (limits.max_qp_wr, limits.max_cqe)
    assert ("atomics" in attributes.extensions) == bool(limits.atomic_caps)


def test_the_address_is_found(ia, ctx, device_address):
    ethernet = ctx.query_port(ctx.port_num).link_layer == enums.IBV_LINK_LAYER_ETHERNET
    assert ia.address == device_address or (ia.address is None and not ethernet)


def test_a_graceful_close_refuses_what_is_in_use(client):
    for handle in (client.ia, client.pz, client.requests):
        with pytest.raises(dat.InvalidStateError, match="in use by") as caught:
            handle.close(Close.GRACEFUL)
        assert caught.value.subtype is ReturnSubtype[f"INVALID_STATE_{handle.handle_type.name}_IN_USE"]
    for name in ("ep", "lmr", "pz", "requests", "receives", "connections", "arrivals", "ia"):
        handle = getattr(client, name)
        assert not handle.closed
        handle.close(Close.GRACEFUL)
        assert handle.closed


def test_closing_the_adapter_closes_the_rest(client):
    psp = client.listen()
    client.ia.close()
    client.ia.close()
    client.memory.clear()  # no longer held
    for call in (
        client.ia.query,
        client.lmr.remote,
        client.requests.wait,
        client.ep.disconnect,
        psp.__enter__,
        lambda: client.lmr[:1],
        lambda: client.ep.post_recv(client.lmr),
        lambda: client.ep.connect("localhost", 1),
        lambda: dat.PZ(client.ia),
    ):
        with pytest.raises(dat.InvalidHandleError, match="closed"):
            call()
    assert repr(client.ep) == "<EP closed>"


def test_handles_of_the_wrong_kind_or_adapter(client, server):
    for words, call in (
        ("must be IA", lambda: dat.PZ(client.pz)),
        ("must be PZ", lambda: dat.LMR(None, b"x")),
        ("Stream.CR", lambda: dat.PSP(client.ia, 0, client.requests)),
        ("Stream.DTO", lambda: dat.EP(client.pz, client.arrivals, client.requests, client.connections)),
        ("another IA", lambda: dat.EP(client.pz, client.receives, server.requests, client.connections)),
    ):
        with pytest.raises(dat.InvalidHandleError, match=words):
            call()
    assert dat.EVD(client.ia, 1).flags == Stream.DEFAULT


def test_closed_adapters_leave_no_descriptor_or_thread(device, device_address):
    def connect_and_close():
        client, server = Side(device), Side(device)
        with client.ia, server.ia:
            join(client, server, device_address)

    def descriptors():
        deadline = time.monotonic() + PATIENCE
        while any(thread.name == "pyverbs.dat" for thread in threading.enumerate()):
            assert time.monotonic() < deadline
            time.sleep(0.001)
        gc.collect()
        return len(os.listdir("/proc/self/fd"))

    connect_and_close()
    before = descriptors()
    for _ in range(3):
        connect_and_close()
    assert descriptors() <= before
