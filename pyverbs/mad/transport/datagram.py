"""Agents on a UD QP of the program's own."""

import dataclasses
import errno
import itertools
import math
import struct
import sys
import threading
import weakref
from collections import deque
from time import monotonic
from typing import Any

import pyverbs
from pyverbs import AH, QP, SGE, WC, AHAttr, ArgumentError, ArgumentTypeError, PyverbsError, QPAttr, SendWR
from pyverbs import libibverbs_enums as e
from pyverbs.mad.formats.constants import GSI_Q_KEY, MAD_SIZE, SMP_CLASSES
from pyverbs.mad.protocol.address import Address, Route, find_p_key
from pyverbs.mad.protocol.declarations import RmppDeclaration, rmpp_pairs
from pyverbs.mad.protocol.message import Status
from pyverbs.mad.protocol.rmpp import Limits
from pyverbs.mad.protocol.sends import Send
from pyverbs.mad.transport.agent import Agent, Handler, check_options

_GRH_SIZE = 40
_MAX_DEPTH = 512
_MAX_BACKLOG = 65536
_MAX_HANDLES = 1024
_IPV4_PREFIX = bytes(10) + b"\xff\xff"
_UDP = 17
_FIRST_TAG = 0x4D414400  # "MAD", in the upper half of our work requests' IDs
_tags = itertools.count(_FIRST_TAG)
_last_agents: "weakref.WeakKeyDictionary[QP, weakref.ref[RedirectedAgent]]" = weakref.WeakKeyDictionary()
_attaching = threading.Lock()


def _is_ipv4(grh: bytes) -> bool:
    """RoCE v2 puts an IPv4 header in the last 20 bytes, and leaves the first 20 undefined."""
    return grh[20] == 0x45 and (grh[0] >> 4 != 6 or sum(struct.unpack_from(">10H", grh, 20)) % 0xFFFF == 0)


class _UdTransport:
    tracks_requests = False
    confirms_sends = True

    def __init__(self, qp: QP) -> None:
        self.qp, self.qp_num, self.tag = qp, qp.qp_num, next(_tags)
        attr, init = qp.query(e.IBV_QP_STATE | e.IBV_QP_QKEY | e.IBV_QP_PORT | e.IBV_QP_PKEY_INDEX | e.IBV_QP_CAP)
        self.q_key, self.port_num, self.own_pkey_index = attr.qkey, attr.port_num, attr.pkey_index
        port = qp.pd.context.query_port(self.port_num)
        self.is_ethernet = port.link_layer == e.IBV_LINK_LAYER_ETHERNET
        self.receives, sends = min(init.cap.max_recv_wr, _MAX_DEPTH), min(init.cap.max_send_wr, _MAX_DEPTH)
        if not (self.receives and sends):
            raise ArgumentError("the QP needs a send queue and a receive queue of its own")
        # Room for any datagram: on some devices, one that is too long for its buffer breaks the QP.
        self._slot = _GRH_SIZE + (128 << port.active_mtu)
        self._sends_at = self.receives * self._slot
        self._memory = bytearray(self._sends_at + sends * MAD_SIZE)
        self._mr = qp.pd.register(self._memory)
        self._free = list(range(sends))
        self._in_flight: dict[int, Send | None] = {}
        self._backlog: deque[tuple[bytes, AH, Address, Send | None]] = deque()
        self._handles: dict[Address, AH] = {}
        self._gid_indices: dict[tuple[bytes, bool], int] = {}
        for slot in range(self.receives):
            self.post_receive(slot)

    def post_receive(self, slot: int) -> None:
        self.qp.recv(self._mr[slot * self._slot : (slot + 1) * self._slot], wr_id=self.tag << 32 | slot)

    def _handle(self, address: Address) -> AH:
        if address not in self._handles:
            if len(self._handles) >= _MAX_HANDLES:
                self._handles.clear()
            route = address.route.to_global_route() if address.route else None
            attr = AHAttr(
                address.lid, address.service_level, address.path_bits, 0, route is not None, self.port_num, route
            )
            self._handles[address] = AH(self.qp.pd, attr=attr)
        return self._handles[address]

    def transmit(self, packet: bytes, address: Address, response_ms: int, send: Send | None) -> None:
        if self._free:
            self._post(packet, self._handle(address), address, send)
        elif len(self._backlog) < _MAX_BACKLOG:
            self._backlog.append((packet, self._handle(address), address, send))
        else:
            raise pyverbs.QueueFullError(f"{_MAX_BACKLOG} MADs wait for the send queue; poll its CQ", errno.ENOBUFS)

    def _post(self, packet: bytes, handle: AH, address: Address, send: Send | None) -> None:
        slot = self._free[-1]
        start = self._sends_at + slot * MAD_SIZE
        self._memory[start : start + MAD_SIZE] = packet
        piece = SGE(self._mr.buf + start, MAD_SIZE, self._mr.lkey)
        wr_id = self.tag << 32 | self.receives + slot
        request = SendWR(wr_id, e.IBV_WR_SEND, 1, sg=[piece], send_flags=e.IBV_SEND_SIGNALED)
        request.set_wr_ud(handle, address.qp, address.q_key)
        self.qp.post_send(request)
        self._in_flight[self._free.pop()] = send

    def sent(self, slot: int) -> Send | None:
        """Frees a send's slot for the next that waits."""
        if slot not in self._in_flight:
            return None
        send = self._in_flight.pop(slot)
        self._free.append(slot)
        while self._backlog and self._free:
            waiting = self._backlog.popleft()
            if waiting[3] is None or waiting[3].key is not None:  # else it was cancelled meanwhile
                self._post(*waiting)
        return send

    def received(self, slot: int, wc: WC) -> tuple[bytearray, Address]:
        start = slot * self._slot
        packet = self._memory[start + _GRH_SIZE : start + wc.byte_len]
        route = (
            self._return_route(bytes(self._memory[start : start + _GRH_SIZE])) if wc.wc_flags & e.IBV_WC_GRH else None
        )
        self.post_receive(slot)
        # A completion does not tell the sender's Q_Key. Peers that are to be answered share ours.
        q_key = GSI_Q_KEY if wc.src_qp == 1 else self.q_key
        if self.is_ethernet:
            return packet, Address(wc.src_qp, q_key, 0, self.own_pkey_index, route=route)
        return packet, Address(wc.src_qp, q_key, wc.slid, self.own_pkey_index, wc.sl, wc.dlid_path_bits, route)

    def _return_route(self, grh: bytes) -> Route:
        if self.is_ethernet and _is_ipv4(grh):
            return Route(_IPV4_PREFIX + grh[32:36], 0, self._gid_index(_IPV4_PREFIX + grh[36:40], True), 64, grh[21])
        word = int.from_bytes(grh[:4], "big")
        return Route(grh[8:24], word & 0xFFFFF, self._gid_index(grh[24:40], grh[6] == _UDP), 64, word >> 20 & 0xFF)

    def _gid_index(self, gid: bytes, roce_v2: bool) -> int:
        if (gid, roce_v2) not in self._gid_indices:
            rows = [row for row in self.qp.pd.context.query_gid_table() if row.port_num == self.port_num]
            rows.sort(key=lambda row: (row.gid_type == e.IBV_GID_TYPE_ROCE_V2) != roce_v2)
            matching = (row.gid_index for row in rows if bytes(pyverbs.GID(row.gid_str())) == gid)
            self._gid_indices[gid, roce_v2] = next(matching, 0)
        return self._gid_indices[gid, roce_v2]

    def pkey_index(self, p_key: int) -> int | None:
        """A UD QP stays in its one partition."""
        raw = self.qp.pd.context.query_pkey(self.port_num, self.own_pkey_index)
        own = int.from_bytes(raw.to_bytes(2, sys.byteorder), "big")
        return None if find_p_key([own], p_key) is None else self.own_pkey_index


class RedirectedAgent(Agent):
    """What mad.redirect() returns. Handlers run in process_wc(), or in the agent's thread after a timeout."""

    def __init__(self, transport: _UdTransport, *options: Any) -> None:
        super().__init__(transport, *options)
        self._transport = transport
        self._timer = threading.Condition(self._lock)
        self._sleeps_until = math.inf
        self._start()

    @property
    def device(self) -> str:
        return self.qp.pd.context.name

    @property
    def qp(self) -> QP:
        """The QP that it was made on."""
        return self._transport.qp

    @property
    def address(self) -> Address:
        """On RoCE this has GID 0, the one that QP1 is sure to work with."""
        transport, context = self._transport, self.qp.pd.context
        route = Route(bytes(context.query_gid(transport.port_num, 0))) if transport.is_ethernet else None
        return Address(transport.qp_num, transport.q_key, context.query_port(transport.port_num).lid, route=route)

    def _check_send(self, send: Send) -> None:
        if send.mad[1] in SMP_CLASSES:
            raise ArgumentError("subnet management packets travel only on QP0; use mad.register()")
        if self._transport.is_ethernet and not send.address.route:
            raise ArgumentError("this QP is on RoCE, where a Message needs a global_route")

    def _wake(self) -> None:
        if self._closed or self._engine.wake_at < self._sleeps_until:
            self._timer.notify()

    def _run(self) -> None:
        while not self._closed:
            with self._lock:
                self._sleeps_until = self._engine.wake_at
                if not self._closed:
                    self._timer.wait(min(self._sleeps_until - monotonic(), 3600))
                self._engine.advance(monotonic())
            self._dispatch()

    def process_wc(self, wc: WC) -> bool:
        """Takes a completion from either of the QP's CQs. Returns False if it is not this agent's."""
        if not isinstance(wc, WC):
            raise ArgumentTypeError(f"wc must be a pyverbs.WC, not {type(wc).__name__}")
        transport = self._transport
        tag, slot = divmod(wc.wr_id, 1 << 32)
        if not _FIRST_TAG <= tag <= transport.tag or wc.qp_num != transport.qp_num:
            return False
        if tag != transport.tag:  # left in the CQ by an earlier agent of this QP
            return True
        try:
            with self._lock:
                if not self._closed:
                    self._complete(slot, wc)
                    self._wake()
        except PyverbsError as error:
            self._shut(Status.FAILED, f"the QP no longer works: {error}")
        self._dispatch()
        return True

    def _complete(self, slot: int, wc: WC) -> None:
        transport = self._transport
        if wc.status == e.IBV_WC_WR_FLUSH_ERR:
            raise PyverbsError("it is in an error state")
        if slot >= transport.receives:
            if send := transport.sent(slot - transport.receives):
                failure = f"the send completed with status {wc.status!r}" if wc.status else None
                self._engine.confirm(send, monotonic(), failure)
        elif wc.status:
            self.stats.malformed += 1
            transport.post_receive(slot)
        else:
            self._engine.receive(*transport.received(slot, wc), monotonic())


def _make_ready(qp: QP) -> None:
    try:
        qp.endpoint(qkey=GSI_Q_KEY if qp.qp_state == e.IBV_QPS_RESET else None)
    except pyverbs.PyverbsRDMAError as error:
        if error.error_code != errno.EPERM:
            raise
        raise pyverbs.DevicePermissionError(
            f"the kernel keeps QP1's Q_Key, {GSI_Q_KEY:#x}, for processes with CAP_NET_RAW; run with that, or call "
            "qp.endpoint() first, on each agent's QP, to do without QP1",
            errno.EPERM,
        ) from error


def _take_over(qp: QP) -> None:
    """Only a reset takes back the receives that an earlier agent posted."""
    if (earlier := _last_agents[qp]()) and not earlier.closed:
        raise ArgumentError("this QP has an agent already; close that one first, or create another QP")
    attr = qp.query(e.IBV_QP_QKEY | e.IBV_QP_PORT | e.IBV_QP_PKEY_INDEX)[0]
    if qp.qp_state == e.IBV_QPS_RESET:
        return
    qp.modify(QPAttr(qp_state=e.IBV_QPS_RESET), e.IBV_QP_STATE)
    attr.qp_state = e.IBV_QPS_INIT
    qp.modify(attr, e.IBV_QP_STATE | e.IBV_QP_QKEY | e.IBV_QP_PORT | e.IBV_QP_PKEY_INDEX)


def redirect(
    qp: QP,
    send_handler: Handler | None = None,
    recv_handler: Handler | None = None,
    context: Any = None,
    *,
    rmpp: RmppDeclaration = None,
    limits: Limits | None = None,
) -> RedirectedAgent:
    """An agent on a UD QP, whose queues it fills. Poll the QP's CQs, and hand each completion to process_wc().

    A QP that is not ready to send is made so, with the Q_Key of QP1. `rmpp` is `{mgmt_class: methods}`.
    A QP whose last agent has closed is reset, and keeps its address.
    """
    if not isinstance(qp, QP):
        raise ArgumentTypeError(f"qp must be a pyverbs.QP, not {type(qp).__name__}")
    if qp.qp_type != e.IBV_QPT_UD:
        raise ArgumentError("MADs are datagrams; create the QP with qp_type=IBV_QPT_UD")
    if "no_grh" in qp.context.quirks:
        raise pyverbs.UnsupportedError("EFA does not say where a datagram came from, so an agent could not answer it")
    limits, pairs = check_options(limits, send_handler, recv_handler), rmpp_pairs(rmpp, None)
    with _attaching:
        if qp in _last_agents:
            _take_over(qp)
        if qp.qp_state != e.IBV_QPS_RTS:
            _make_ready(qp)
        transport = _UdTransport(qp)
        # A segment that finds no receive posted is lost.
        limits = dataclasses.replace(limits, window=min(limits.window, max(1, transport.receives // 2)))
        agent = RedirectedAgent(transport, pairs, limits, send_handler, recv_handler, context)
        _last_agents[qp] = weakref.ref(agent)
    return agent
