"""What is known of one rdma_cm_id, and how the handshake and each event change that."""

import contextlib
import errno
from typing import NamedTuple

from pyverbs import librdmacm_enums as ce
from pyverbs._core.cm import address, ece, errors
from pyverbs._core.cm.multicast import Groups
from pyverbs._core.cm.params import ConnOptions, ConnParam
from pyverbs._core.cm.queue_pair import MOST_READS, QueuePair
from pyverbs._core.diagnostics import explain
from pyverbs._core.verbs import PD, Attachment, RawEvent, RawId
from pyverbs._support.checks import instance
from pyverbs._support.errors import BoundsError, PyverbsError

# The most private data that InfiniBand and RoCE carry, for connections and for datagrams.
_ROOM = {"connect": (56, 180), "accept": (196, 136), "reject": (148, 136)}


class Outcome(NamedTuple):
    """An event as the program sees it, once our own steps have been taken."""

    kind: int
    status: int
    peer: str
    context: object = None


class IdState:
    def __init__(self, raw: RawId, port_space: int, pd: PD | None) -> None:
        self.raw, self.port_space = raw, port_space
        self.datagram = port_space in (ce.RDMA_PS_UDP, ce.RDMA_PS_IPOIB)
        self.queues, self.groups = QueuePair(raw, self.datagram, pd), Groups(raw)
        self.peer_name = address.format_address(None)
        self.private_data = b""
        self.options = ConnOptions()
        self.settled = False  # the options have been used
        self.destination: RawEvent | None = None  # the last event that said where datagrams go
        self.disconnected = False

    @property
    def iwarp(self) -> bool:
        device = self.raw.device
        return device is not None and device[2]

    def close(self) -> None:
        self.groups.close()
        self.queues.close()
        self.raw.close()

    def send_options(self) -> None:
        """The kernel chooses the path by these, and tells the peer."""
        self.settled = True
        for name, option, value in (
            ("traffic_class", ce.RDMA_OPTION_ID_TOS, self.options.traffic_class),
            ("ack_timeout", ce.RDMA_OPTION_ID_ACK_TIMEOUT, None if self.datagram else self.options.ack_timeout),
        ):
            if value is not None and (code := self.raw.set_option(ce.RDMA_OPTION_ID, option, bytes([value]))):
                raise explain.failure(f"set {name}", code, "this kernel lacks the option; upgrade it, or leave it out")

    def connect(self, param: ConnParam | None) -> None:
        param = self._checked("connect", param)
        if self.options.ece and self.queues.qp is not None and not self.datagram:
            ece.offer(self.raw, self.queues.qp, self.options.ece)
        if code := self._offer(False, param):
            order = "it comes once, after resolve_addr() and resolve_route()"
            raise errors.handshake_failure("connect", code, order, self.peer_name)

    def accept(self, param: ConnParam | None) -> None:
        param = self._checked("accept", param)
        qp, self.settled = self.queues.qp, True
        if qp is not None and not self.datagram:
            negotiated = self.options.ece and ece.adopt(self.raw, qp, self.options.ece)
            self.queues.to_rts(self.options, param.resources, param.depth)
            if negotiated:
                ece.offer(self.raw, qp, True)
        if code := self._offer(True, param):
            self.queues.flush()
            order = "only the id of a request can be accepted, once, while the peer still waits"
            raise errors.handshake_failure("accept", code, order, self.peer_name)

    def disconnect(self) -> None:
        if not self.iwarp:  # there, the error state aborts the connection and drops what TCP still holds
            self.queues.flush()
        if code := self.raw.disconnect():
            self.queues.flush()
            raise errors.step_failure("disconnect", code, "this id was never connected")

    def reject(self, data: bytes) -> None:
        self._check_room("reject", data)
        if code := self.raw.reject(data):
            raise errors.step_failure("reject", code, "only a request or a response can be rejected, once")

    def _checked(self, action: str, param: ConnParam | None) -> ConnParam:
        if param is None:
            if not self.datagram:
                self.queues.need_qp()
            param = ConnParam(resources=MOST_READS, depth=MOST_READS, retry=7, rnr_retry=7)
        self._check_room(action, instance(param, ConnParam, "param").private_data)
        limits = self.queues.need_pd().context.query_device()
        for name, most in (("resources", limits.max_qp_rd_atom), ("depth", limits.max_qp_init_rd_atom)):
            if not self.datagram and most < getattr(param, name) < MOST_READS:
                raise explain.failure(action, errno.EINVAL, f"the device takes {name} up to {most}; 255 asks for that")
        return param

    def _check_room(self, action: str, data: bytes) -> None:
        room = _ROOM[action][self.datagram]
        if self.raw.device and not self.iwarp and len(data) > room:
            raise BoundsError(f"{action}() carries at most {room} bytes of private data, and this has {len(data)}")

    def _offer(self, accept: bool, param: ConnParam) -> int:
        qp = self.queues.qp
        srq, qpn = (param.srq, param.qpn) if qp is None else (qp.srq is not None, qp.qp_num)
        retry = param.retry if self.options.retry_cnt is None else self.options.retry_cnt
        numbers = (param.resources, param.depth, param.flow_control, retry, param.rnr_retry, srq, qpn)
        return self.raw.offer(accept, numbers, param.private_data)

    def apply(self, event: RawEvent) -> Outcome:
        """Takes the steps that librdmacm takes for a QP of its own, as an event is read."""
        kind, status = event.kind, event.status
        if kind in (ce.RDMA_CM_EVENT_MULTICAST_JOIN, ce.RDMA_CM_EVENT_MULTICAST_ERROR):
            return self._apply_to_group(event)
        if event.private_data and kind != ce.RDMA_CM_EVENT_DISCONNECTED:
            self.private_data = event.private_data
        if kind == ce.RDMA_CM_EVENT_CONNECT_RESPONSE and self.queues.qp is not None:
            status = -self._establish()
            kind = ce.RDMA_CM_EVENT_CONNECT_ERROR if status else ce.RDMA_CM_EVENT_ESTABLISHED
        if kind == ce.RDMA_CM_EVENT_ESTABLISHED:
            self.destination = event if self.datagram else None
            self.queues.established(self.peer_name)
        elif kind in (ce.RDMA_CM_EVENT_REJECTED, ce.RDMA_CM_EVENT_CONNECT_ERROR):
            self.queues.flush()
        elif kind in (ce.RDMA_CM_EVENT_DISCONNECTED, ce.RDMA_CM_EVENT_DEVICE_REMOVAL):
            self.disconnected = True
        return Outcome(kind, status, self.peer_name)

    def _establish(self) -> int:
        try:
            if self.options.ece:
                ece.adopt(self.raw, self.queues.need_qp(), self.options.ece)
            self.queues.to_rts(self.options)
            return self.raw.establish()
        except PyverbsError as error:
            with contextlib.suppress(PyverbsError):
                self.raw.reject(b"")
            return getattr(error, "error_code", errno.EINVAL)

    def _apply_to_group(self, event: RawEvent) -> Outcome:
        kind, status, group = event.kind, event.status, self.groups.get(event.group)
        if group is None:
            return Outcome(kind, status, self.peer_name)
        if kind == ce.RDMA_CM_EVENT_MULTICAST_JOIN:
            self.destination = event
            try:
                if self.queues.qp is not None and group.receives:
                    group.attachment = Attachment(self.queues.qp, event.ud[0])
            except PyverbsError as error:
                kind, status = ce.RDMA_CM_EVENT_MULTICAST_ERROR, -getattr(error, "error_code", errno.EINVAL)
        return Outcome(kind, status, group.address[0], group.context)
