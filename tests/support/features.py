"""Parts of the verbs that are no extension, and that a kind of device lacks all the same."""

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
    "pkeys": "iWARP has no partitions",
}
NAMES = (*_NOT_IN_IWARP, "atomics", "resize_cq")


def is_iwarp(ctx):
    kinds = {device.name.decode(): device.transport_type for device in pyverbs.get_device_list()}
    return kinds.get(ctx.name) == e.IBV_TRANSPORT_IWARP


def lacking(ctx):
    """The reason for each feature that the device lacks."""
    found = dict(_NOT_IN_IWARP) if is_iwarp(ctx) else {}
    if not ctx.query_device().atomic_caps:
        found["atomics"] = "it reports none"
    with pyverbs.CQ(ctx, 1) as cq:
        try:
            cq.resize(2)
        except pyverbs.UnsupportedError:
            found["resize_cq"] = "its provider refuses it"
    return found
