"""The CMID: addresses, and the handshake."""

import contextlib
import errno
import sys
from typing import TYPE_CHECKING, Any

from pyverbs import libibverbs_enums as e
from pyverbs import librdmacm_enums as ce
from pyverbs._core.cm import address, errors, events
from pyverbs._core.cm.address import AddrInfo
from pyverbs._core.cm.events import CMEvent, CMEventChannel, UDParam
from pyverbs._core.cm.multicast import Member
from pyverbs._core.cm.params import ConnParam, private_bytes
from pyverbs._core.cm.transfers import Transfers
from pyverbs._core.diagnostics import explain
from pyverbs._core.verbs import PD, QPInitAttr, RawId, checked_uint
from pyverbs._support import buffers
from pyverbs._support.deadline import Deadline
from pyverbs._support.errors import ArgumentError, ArgumentTypeError, BoundsError, PyverbsError

if TYPE_CHECKING:
    from typing_extensions import Buffer

# The most private data that InfiniBand and RoCE carry, for connections and for datagrams.
_ROOM = {"connect": (56, 180), "accept": (196, 136), "reject": (148, 136)}


class CMID(Transfers, Member):
    """One end of a connection, or a listener.

    Made from a CMEventChannel, its calls return at once and their results come as events. Made from an AddrInfo
    (which it binds or resolves) or from nothing, they wait. Made from a CONNECT_REQUEST event, it is the new id.
    """

    private_data = b""
    """What the peer sent with its request, response or rejection."""
    _qp_init: QPInitAttr | None = None

    def __init__(
        self,
        creator: AddrInfo | CMEventChannel | CMEvent | None = None,
        qp_init_attr: QPInitAttr | None = None,
        pd: PD | None = None,
        port_space: int = ce.RDMA_PS_TCP,
        listen_id: "CMID | None" = None,
        *,
        timeout: float | None = None,
    ) -> None:
        deadline = Deadline(timeout)
        if "_raw" in vars(self):
            raise ArgumentError("this CMID is already initialised; make a new one")
        for name, value, kind in (("qp_init_attr", qp_init_attr, QPInitAttr), ("pd", pd, PD)):
            if value is not None and not isinstance(value, kind):
                raise ArgumentTypeError(f"{name} must be {kind.__name__}, not {type(value).__name__}")
        self._pd, self._groups = pd, {}
        if isinstance(creator, CMEvent):
            self._take_request(creator)
        elif creator is None or isinstance(creator, AddrInfo | CMEventChannel):
            self._synchronous = not isinstance(creator, CMEventChannel)
            self._channel = creator if isinstance(creator, CMEventChannel) else CMEventChannel()
            self._port_space = creator.port_space if isinstance(creator, AddrInfo) else port_space
            self._raw = RawId(self._channel._raw, self._port_space)
        else:
            raise ArgumentTypeError(
                f"creator must be AddrInfo, CMEventChannel or CMEvent, not {type(creator).__name__}"
            )
        events.owners[self._raw.token] = self
        if isinstance(creator, AddrInfo):
            try:
                self._set_up(creator, qp_init_attr, deadline)
            except BaseException:
                self.close()
                raise

    def _take_request(self, event: CMEvent) -> None:
        if event._raw.request is None or event.listen_id is None or event._id is not None:
            raise ArgumentError("a new CMID comes from a CONNECT_REQUEST event, once; use event.id")
        event._id = self
        self._raw, self._channel, self._port_space = event._raw.request, event._channel, event.listen_id.port_space
        self._pd, self.private_data = self._pd or event.listen_id._pd, event.private_data
        self._peer_name = address.format_address(self.peer_address)

    def _set_up(self, info: AddrInfo, qp_init: QPInitAttr | None, deadline: Deadline) -> None:
        self._qp_init = qp_init
        if info.flags & ce.RAI_PASSIVE:
            self.bind_addr(info)
        else:
            self.resolve_addr(info, timeout=deadline.left())
            self.resolve_route(timeout=deadline.left())
            self._make_qp(qp_init)

    def _make_qp(self, qp_init: QPInitAttr | None) -> None:
        if qp_init is not None:  # the port space sets the type, as in rdma_create_ep()
            self._create_qp(qp_init, e.IBV_QPT_UD if self._datagram else e.IBV_QPT_RC)

    def close(self) -> None:
        """Disconnects, and closes what the id made. Safe at any time, from any thread, more than once."""
        for number in list(vars(self).get("_groups", ())):
            self._detach(number)
        self._close_qp()
        self._raw.close()
        if self._synchronous:
            self._channel.close()

    def migrate(self, channel: CMEventChannel | None) -> None:
        """Moves the id, and its unread events, to `channel`. With None it becomes synchronous."""
        if channel is not None and not isinstance(channel, CMEventChannel):
            raise ArgumentTypeError(f"channel must be CMEventChannel or None, not {type(channel).__name__}")
        target = channel or CMEventChannel()
        if code := self._raw.migrate(target._raw):
            raise errors.step_failure("migrate the id", code, "the channel belongs to another backend")
        self._channel, self._synchronous = target, channel is None

    def bind_addr(self, lai: AddrInfo) -> None:
        info = address.checked_info(lai, "lai")
        place = address.either(info.source, info.destination)
        if code := self._raw.bind(address.pack(place)):
            raise errors.address_failure(f"bind to {address.format_address(place)}", code)

    def resolve_addr(self, rai: AddrInfo, timeout_ms: int = 2000, *, timeout: float | None = None) -> None:
        """Finds the device that leads to the peer. `timeout_ms` is the kernel's limit, `timeout` that of the wait."""
        info, deadline = address.checked_info(rai, "rai"), Deadline(timeout)
        if info.destination is None:
            raise ArgumentError("this AddrInfo names no peer; make one with dst=")
        source = address.pack(info.source) if info.source else None
        self._peer_name = address.format_address(info.destination)
        if code := self._raw.resolve_addr(source, address.pack(info.destination), timeout_ms):
            raise errors.address_failure(f"resolve {self._peer_name}", code)
        self._complete(deadline, f"the address of {self._peer_name}", ce.RDMA_CM_EVENT_ADDR_RESOLVED)

    def resolve_route(self, timeout_ms: int = 2000, *, timeout: float | None = None) -> None:
        deadline = Deadline(timeout)
        if code := self._raw.resolve_route(timeout_ms):
            raise errors.step_failure("resolve the route", code, "it comes once, after resolve_addr()")
        self._complete(deadline, f"the route to {self._peer_name}", ce.RDMA_CM_EVENT_ROUTE_RESOLVED)

    def resolve_addrinfo(
        self, node: str | None = None, service: str | None = None, port_space: int = 0, flags: int = 0
    ) -> None:
        """Has a recent librdmacm resolve a name or an InfiniBand service. An event says when it has."""
        if self._synchronous:
            raise ArgumentError("resolve_addrinfo() needs an id with an event channel; otherwise use AddrInfo()")
        texts = [None if text is None else str(text).encode() for text in (node, service)]
        if code := self._raw.resolve_addrinfo(texts[0], texts[1], port_space, flags):
            raise explain.failure(f"resolve {node!r}, service {service!r}", code)

    def query_addrinfo(self) -> AddrInfo:
        """Returns the first address that resolve_addrinfo() found."""
        code, rows = self._raw.query_addrinfo()
        if code:
            raise errors.step_failure("query the addresses", code, "call resolve_addrinfo() and read its event first")
        info = AddrInfo()
        if rows:
            source, destination, info.port_space, info.flags = rows[0]
            info.source, info.destination = address.unpack(source), address.unpack(destination)
        return info

    def listen(self, backlog: int = 0) -> None:
        if code := self._raw.listen(backlog):
            raise errors.address_failure("listen", code)

    def get_request(self, timeout: float | None = None) -> "CMID":
        """Waits on a synchronous listener, and returns a new id to accept or reject."""
        deadline = Deadline(timeout)
        if not self._synchronous and not self.closed:
            raise ArgumentError("this id has an event channel; read its CONNECT_REQUEST event, and use event.id")
        while True:
            event = self._wait(lambda event: event._id is not self, deadline, "a connection request")
            if event.listen_id is self:
                break
        new = event.id
        new.migrate(None)
        new._make_qp(self._qp_init)
        return new

    def connect(self, param: ConnParam | None = None, *, timeout: float | None = None) -> None:
        """Asks the peer to connect. With no QP of its own, the id needs param.qpn, and later establish()."""
        deadline = Deadline(timeout)
        self._offer("connect", param, "it comes once, after resolve_addr() and resolve_route()")
        answers = ce.RDMA_CM_EVENT_ESTABLISHED, ce.RDMA_CM_EVENT_CONNECT_RESPONSE
        self._complete(deadline, f"the answer of {self._peer_name}", *answers)

    def accept(self, param: ConnParam | None = None, *, timeout: float | None = None) -> None:
        deadline = Deadline(timeout)
        self._offer("accept", param, "only the id of a request can be accepted, once, while the peer still waits")
        if not self._datagram:
            self._complete(deadline, f"the confirmation of {self._peer_name}", ce.RDMA_CM_EVENT_ESTABLISHED)

    def _offer(self, action: str, param: ConnParam | None, order: str) -> None:
        qp = self._qp if param is not None or self._datagram else self._need_qp()
        if param is None:
            param = ConnParam(resources=0xFF, depth=0xFF, retry=7, rnr_retry=7)
        elif not isinstance(param, ConnParam):
            raise ArgumentTypeError(f"param must be ConnParam, not {type(param).__name__}")
        self._check_room(action, param.private_data)
        limits = self._need_pd().context.query_device()
        for name, most in (("resources", limits.max_qp_rd_atom), ("depth", limits.max_qp_init_rd_atom)):
            if not self._datagram and most < getattr(param, name) < 0xFF:
                raise explain.failure(action, errno.EINVAL, f"the device takes {name} up to {most}; 255 asks for that")
        if qp is not None and action == "accept" and not self._datagram:
            self._connect_qp(qp, param.resources, param.depth)
        srq, qpn = (param.srq, param.qpn) if qp is None else (getattr(qp, "srq", None) is not None, qp.qp_num)
        numbers = (param.resources, param.depth, param.flow_control, param.retry, param.rnr_retry, srq, qpn)
        if code := self._raw.offer(action == "accept", numbers, param.private_data):
            if action == "accept":
                self._break_qp()
            raise errors.step_failure(action, code, order)

    def _check_room(self, action: str, data: bytes) -> None:
        device, room = self._raw.device, _ROOM[action][self._datagram]
        if device and not device[2] and len(data) > room:
            raise BoundsError(f"{action}() carries at most {room} bytes of private data, and this has {len(data)}")

    def reject(self, private_data: "Buffer | str | None" = None) -> None:
        data = private_bytes(private_data)
        self._check_room("reject", data)
        if code := self._raw.reject(data):
            raise errors.step_failure("reject", code, "only a request or a response can be rejected, once")

    def establish(self) -> None:
        """Ends the handshake, after CONNECT_RESPONSE, for a QP that you move yourself."""
        if code := errno.EINVAL if self._qp else self._raw.establish():
            raise errors.step_failure("establish", code, "it follows CONNECT_RESPONSE, on an id with no QP of its own")

    def notify(self, event: int = e.IBV_EVENT_COMM_EST) -> None:
        """Tells the CM that data has come on an accepted connection, whose confirmation may have been lost."""
        if (code := self._raw.notify(event)) not in (0, errno.EISCONN):
            raise errors.step_failure("notify", code, "it follows accept()")

    def disconnect(self, *, timeout: float | None = None) -> None:
        """Ends the connection, and flushes what the id's QP has in flight."""
        deadline = Deadline(timeout)
        self._break_qp()
        if code := self._raw.disconnect():
            raise errors.step_failure("disconnect", code, "this id was never connected")
        if not self._disconnected:
            self._complete(deadline, f"the farewell of {self._peer_name}", ce.RDMA_CM_EVENT_DISCONNECTED)

    def set_option(self, level: int, optname: int, optval: "int | Buffer", optlen: int | None = None) -> None:
        """Sets an RDMA_OPTION_. `optval` is a number or a buffer; `optlen` may be left out."""
        if isinstance(optval, int):
            small = optname in (ce.RDMA_OPTION_ID_TOS, ce.RDMA_OPTION_ID_ACK_TIMEOUT)
            size = (1 if small else 4) if optlen is None else checked_uint(optlen, 8, "optlen")
            value = checked_uint(optval, 256**size - 1, "optval").to_bytes(size, sys.byteorder)
        else:
            value = buffers.view_of(optval).tobytes()
            value = value if optlen is None else value[: checked_uint(optlen, len(value), "optlen")]
        if code := self._raw.set_option(level, optname, value):
            order = "its size or value is wrong, or it is too late: REUSEADDR and AFONLY come before bind_addr()"
            raise errors.step_failure(f"set option {optname} of level {level}", code, order)

    def set_local_ece(self, ece: Any) -> None:
        """Offers the peer the options of an ECE, from qp.query_ece()."""
        if not all(hasattr(ece, name) for name in ("vendor_id", "options", "comp_mask")):
            raise ArgumentTypeError(f"ece must be ECE, not {type(ece).__name__}")
        if code := self._raw.set_local_ece(ece.vendor_id, ece.options, ece.comp_mask):
            raise errors.step_failure("set the local ECE", code, "it needs a vendor_id, and a comp_mask of 0")

    def get_remote_ece(self) -> Any:
        """Returns the ECE that the peer offered."""
        from pyverbs import qp

        code, *values = self._raw.get_remote_ece()
        if code:
            raise explain.failure("get the remote ECE", code)
        return getattr(qp, "ECE")(*values)  # noqa: B009

    def _hear(self, event: CMEvent) -> None:
        """Takes the steps that librdmacm takes for a QP of its own, as an event is read."""
        kind = event.event_type
        if kind in (ce.RDMA_CM_EVENT_MULTICAST_JOIN, ce.RDMA_CM_EVENT_MULTICAST_ERROR):
            self._hear_of_group(event)
            return
        if event.private_data and kind != ce.RDMA_CM_EVENT_DISCONNECTED:
            self.private_data = event.private_data
        if kind == ce.RDMA_CM_EVENT_CONNECT_RESPONSE and self._qp is not None:
            try:
                self._connect_qp(self._qp)
                code = self._raw.establish()
            except PyverbsError as error:
                code = getattr(error, "error_code", errno.EINVAL)
                with contextlib.suppress(PyverbsError):
                    self._raw.reject(b"")
            kind = ce.RDMA_CM_EVENT_CONNECT_ERROR if code else ce.RDMA_CM_EVENT_ESTABLISHED
            event.event_type, event.status = kind, -code
        if kind == ce.RDMA_CM_EVENT_ESTABLISHED:
            self.ud_param = UDParam(event) if self._datagram else None
            self._watch_peer()
        elif kind in (ce.RDMA_CM_EVENT_REJECTED, ce.RDMA_CM_EVENT_CONNECT_ERROR):
            self._break_qp()
        elif kind in (ce.RDMA_CM_EVENT_DISCONNECTED, ce.RDMA_CM_EVENT_DEVICE_REMOVAL):
            self._disconnected = True

    def __repr__(self) -> str:
        if self.closed:
            return "<CMID closed>"
        return f"<CMID local={self.local_address} peer={self.peer_address} on {self.dev_name!r}>"
