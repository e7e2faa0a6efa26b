"""Parts of the verbs that are no extension, and that a kind of device lacks all the same."""

import functools

import pytest

import pyverbs
from pyverbs import enums as e

# From the specifications, not from a trial: on InfiniBand and RoCE a failure of these must not become a skip.
_NOT_IN_IWARP = {
    "endpoints": "iWARP's QPs connect only through RDMA CM, which alone moves them through their states",
    "ud": "iWARP has no datagrams",
    "uc": "iWARP has no unreliable connections",
    "immediate": "iWARP's sends carry no immediate data",
    "retries": "iWARP leaves acknowledgements and retries to TCP",
    "rnr": "iWARP does not wait for a receive: a send that finds none ends the connection",
    "remote_errors": "an iWARP send or write completes once it is sent, so the peer's refusal does not show in it",
    "read_scatter": "an iWARP read fills one buffer",
    "confirmation": "an iWARP connection is established once it is accepted, with no word from the client's program",
    "pkeys": "iWARP has no partitions",
}
# From the kernel's driver and libefa.
_NOT_IN_EFA = {
    "cm": "EFA has no RDMA CM",
    "rc": "EFA has no RC QPs, only SRD and UD",
    "uc": "EFA has no UC QPs, only SRD and UD",
    "order": "EFA carries requests out in any order",
    "flushes": "on SRD a refusal or a lost peer fails one request, and flushes no other on either side",
    "keepalive": "SRD has no connection to probe, so only a request shows that a peer has gone",
    "inline_write": "on EFA only a send carries inline data",
    "gather": "an EFA read or write has one buffer",
    "grh": "EFA delivers a datagram without its GRH",
    "allocators": "libefa's parent domains take no allocator",
    "overrun_events": "EFA overwrites a full CQ, and raises no event",
}
NAMES = (*_NOT_IN_IWARP, *_NOT_IN_EFA, "atomics", "resize_cq", "channels")


def is_iwarp(ctx):
    return _transport(ctx.name) == e.IBV_TRANSPORT_IWARP


def is_efa(ctx):
    return "srd_only" in ctx.quirks


def has_channels(ctx):
    if is_efa(ctx):
        try:
            with pyverbs.CompChannel(ctx) as channel:
                pyverbs.CQ(ctx, 1, None, channel).close()
        except pyverbs.UnsupportedError:
            return False
    return True


def _not_in(ctx):
    return _NOT_IN_IWARP if is_iwarp(ctx) else _NOT_IN_EFA if is_efa(ctx) else {}


@functools.cache
def _transport(name):
    return next((device.transport_type for device in pyverbs.get_device_list() if device.name.decode() == name), None)


def need_qp_type(ctx, qp_type):
    name = {e.IBV_QPT_RC: "rc", e.IBV_QPT_UD: "ud", e.IBV_QPT_UC: "uc"}.get(qp_type)
    if reason := _not_in(ctx).get(name):
        pytest.skip(f"{ctx.name} lacks {name}: {reason}")


@functools.cache
def lacking(device):
    """The reason for each feature and each extension that the device lacks."""
    with pyverbs.open_device(device) as ctx:
        found = {**ctx.extensions.missing, **_not_in(ctx)}
        if not ctx.query_device().atomic_caps:
            found["atomics"] = "it reports none"
        try:
            pyverbs.CQ(ctx, 1).resize(2)
        except pyverbs.UnsupportedError:
            found["resize_cq"] = "its provider refuses it"
        if not has_channels(ctx):
            found["channels"] = "this generation of EFA has no completion events"
    return found


def why_not(device, names):
    """The reason to skip a test that needs these, or None."""
    from pyverbs import extensions

    for name in names:
        assert name in extensions.NAMES or name in NAMES, f"there is no feature {name!r}"
    return next((f"{device} lacks {name}: {lacking(device)[name]}" for name in names if name in lacking(device)), None)
