"""The one table of how providers differ from the verbs manual, and from each other. It is ctx.quirks.

Each row comes from the provider's source, in rdma-core or in Linux, and ends with what is done about it. Where that
is harmless, it is done on every device.
"""

import functools
import os
from collections.abc import Mapping
from types import MappingProxyType
from typing import NamedTuple

SCATTER_SWITCH = "MLX5_SCATTER_TO_CQE"

# By vendor, since udev renames devices. "iwarp" stands for any device of that transport.
VENDORS = {
    0x02C9: "mlx5",
    0x1414: "mana",
    0x1425: "cxgb4",
    0x14E4: "bnxt_re",
    0x1D0F: "efa",
    0x1DED: "erdma",
    0x8086: "irdma",
    0x626D74: "siw",
    0xFFFFFF: "rxe",
}


class Quirk(NamedTuple):
    providers: str
    reason: str
    exempt: str = ""


TABLE = {
    # Creating and querying
    "trusts_sizes": Quirk(
        "mlx5 irdma erdma",
        "It multiplies or indexes by a queue's depth, a table's size or a port's number before anything has checked "
        "it. Values far past the device's limits never reach it.",
    ),
    "silent_refusals": Quirk(
        "mlx5 irdma bnxt_re cxgb4",
        "Some of its refusals leave errno as it was. It is cleared before each verb, and 0 counts as EINVAL.",
    ),
    "shared_slot": Quirk(
        "mlx5 irdma bnxt_re",
        "Buffers, inline data and depth compete for one ring, so it refuses sizes that query_device() advertises. "
        "The error names the size at fault and the most that fits, found by trial.",
    ),
    "rounds_depth_up": Quirk(
        "mlx5 irdma erdma siw",
        "A queue is rounded up to a power of two, so one more slot can double it past the limit. The keepalive probe "
        "then shares the caller's slots.",
    ),
    "no_empty_queues": Quirk(
        "iwarp efa",
        "A QP with no room for sends, or for receives, is refused, and libefa divides by max_recv_sge. It is made "
        "with one slot.",
    ),
    "srd_only": Quirk(
        "efa",
        "There is no RC, no RDMA CM and no atomic. pd.create_qp() makes an SRD QP, and connect() an address handle, "
        "without which the adapter refuses a peer's reads and writes.",
    ),
    "queries_little": Quirk(
        "efa",
        "A query is refused if it names an attribute that EFA lacks. qp.query() leaves those out.",
    ),
    "no_resize_cq": Quirk(
        "siw cxgb4 erdma mana efa",
        "A CQ cannot be resized, and the refusal's code varies. It raises UnsupportedError.",
    ),
    "unusable_offset": Quirk(
        "siw",
        "It takes the offset 0x90000 for a failure, so no queue can be made once a context's others reach that far, "
        "after some 20 connections. Each context begins with an unused CQ of 1 MiB, which covers the place.",
    ),
    "no_completion_channel": Quirk(
        "efa",
        "Older adapters refuse a CQ with a channel. cq.wait() then sleeps in short naps.",
    ),
    "no_query_qp": Quirk(
        "mana",
        "A QP cannot be queried. qp.query() gives what was last set.",
    ),
    "no_query_srq": Quirk(
        "siw",
        "An SRQ cannot be queried. srq.query() gives what was last set.",
    ),
    "query_omits_state": Quirk(
        "siw",
        "Linux 6.1 reports every QP as in RESET. qp.query() gives the state that was last set, or ERR after a failure.",
    ),
    "query_gives_pkey": Quirk(
        "irdma",
        "A query gives the P_Key in place of its index. qp.query() gives the index that was set.",
    ),
    "cm_only": Quirk(
        "iwarp",
        "Only RDMA CM connects a QP, and the kernel takes it to RTS unseen. A GID is a MAC address, and there are no "
        "datagrams. qp.connect() and AH() say so, and an id marks its QP as ready.",
    ),
    # Posting
    "negative_errno": Quirk(
        "siw cxgb4",
        "A refused post returns a negative errno. A full queue raises QueueFullError all the same.",
    ),
    "ignores_inline": Quirk(
        "mana",
        "It accepts max_inline_data and ignores the inline flag, so the adapter reads the buffer later, by its key. "
        "Its QPs take no inline data.",
    ),
    "scatter_to_cqe": Quirk(
        "mlx5",
        "It copies a message of up to 64 bytes with the CPU, to an address that for a dma-buf or device memory is an "
        "offset. Once a context has such an MR its new QPs have that off, and older ones refuse to receive there.",
    ),
    "prefers_builder": Quirk(
        "mlx5",
        "ibv_wr_*() costs it less than ibv_post_send(), and it sizes a QP's slots by send_ops, so a larger request "
        "of another kind overwrites the ring. create_qp(), and a QP with any send_ops, asks for every operation.",
    ),
    "wr_lists_broken": Quirk(
        "rxe",
        "ibv_wr_set_sge_list() takes every buffer to be as long as the first. Requests with several buffers go through "
        "ibv_post_send().",
    ),
    "needs_sge": Quirk(
        "iwarp",
        "A read with no SGE uses that of an earlier request, and a receive with none is refused. Both are given an "
        "empty one.",
    ),
    "one_valid_sge": Quirk(
        "efa",
        "A read or a write has one buffer, whose key must be valid even for no bytes, and a receive with none never "
        "completes. Each QP registers a byte of its own for those.",
    ),
    "short_receives": Quirk(
        "efa",
        "libefa 44 keeps the low 16 bits of a receive's length, so one of 64 KiB is empty. Longer buffers are posted "
        "as 65,535 bytes, which any message fits.",
    ),
    "signals_all": Quirk(
        "efa",
        "An unsignaled request is refused. It is posted signaled and its success is hidden, the next signaled one "
        "completes only after it, and each CQ has 1,024 more entries for those.",
    ),
    "no_immediate": Quirk(
        "siw",
        "Sends and writes carry no immediate data, and other iWARP devices have it for writes at most. Posting one "
        "raises UnsupportedError.",
    ),
    "read_needs_remote_write": Quirk(
        "iwarp",
        "The answer to a read arrives as a write, so the local MR needs remote_write=True. That is never added "
        "unasked, and a failed read names it.",
        exempt="siw",
    ),
    "refuses_posts_when_broken": Quirk(
        "cxgb4 siw",
        "A post on a QP whose connection has ended is refused, where others flush it. The error is a ConnectionError, "
        "and the completions that came before are still in the CQ. siw may take the request and never complete it, so "
        "we refuse it once a completion of the QP has failed.",
    ),
    "refuses_key_0": Quirk(
        "cxgb4",
        "Key 0 is privileged, and may be refused even in a write of no bytes: the driver's own use 1. So does the "
        "keepalive probe.",
    ),
    "retries_for_ever": Quirk(
        "rxe",
        "It takes retry_cnt=7 as for ever, and would never report a dead peer. The default is 6.",
    ),
    # Completing
    "overtakes_reads": Quirk(
        "iwarp",
        "A send or a write may complete ahead of an earlier read. Each request keeps its slot and its buffers until "
        "its own completion, and one that must speak for an unsignaled read is fenced.",
    ),
    "any_order": Quirk(
        "efa",
        "Requests complete in any order, a read is reported as a send, and a peer's refusal leaves the QP working. "
        "Each request keeps its slot and its buffers until its own completion, which gets the right opcode.",
    ),
    "no_grh": Quirk(
        "efa",
        "A datagram comes without its GRH, and an AH made from its completion leads nowhere. AH(wc=...) and "
        "mad.redirect() raise UnsupportedError.",
    ),
    "leaves_completions": Quirk(
        "efa",
        "A QP that is reset or destroyed leaves its completions in the CQ, where they fail a poll or are taken for "
        "those of the next QP with its number. Its requests are flushed and dropped first.",
    ),
    "completes_when_sent": Quirk(
        "iwarp",
        "A send or a write completes once TCP has it. If the peer has no receive or forbids the write, it still "
        "succeeds and the connection then ends; a read behind it shows that it arrived. Flushed requests say so.",
    ),
}


@functools.cache
def of_device(vendor: int, iwarp: bool, name: str) -> Mapping[str, str]:
    """The reasons of the rows that apply, by name."""
    provider = VENDORS.get(vendor) if vendor else name.rstrip("_0123456789")  # older mana and rxe report no vendor
    own = {provider, "iwarp" if iwarp else None}
    rows = {
        key: row.reason for key, row in TABLE.items() if own & set(row.providers.split()) and provider != row.exempt
    }
    return MappingProxyType(rows)


def scatters(quirks: Mapping[str, str]) -> bool:
    """Whether a QP that is made now copies small messages, unless it is told not to. libmlx5 reads the switch."""
    return "scatter_to_cqe" in quirks and os.environ.get(SCATTER_SWITCH) != "0"
