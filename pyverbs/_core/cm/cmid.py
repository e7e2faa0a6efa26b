"""The CMID, with the channel and the event that it comes from and leads to. state.py does the work."""

import errno
import ipaddress
import sys
import weakref
from collections.abc import Callable
from typing import TYPE_CHECKING

from pyverbs import libibverbs_enums as e
from pyverbs import librdmacm_enums as ce
from pyverbs._core.cm import address, devices, errors, multicast, transfers
from pyverbs._core.cm.address import Address, AddrInfo
from pyverbs._core.cm.params import ConnOptions, ConnParam, JoinMCAttrEx, private_bytes
from pyverbs._core.cm.state import IdState, Outcome
from pyverbs._core.diagnostics import explain
from pyverbs._core.verbs import (
    AH,
    CQ,
    ECE,
    MR,
    PD,
    QP,
    WC,
    AHAttr,
    CMIDBase,
    Completions,
    Context,
    PyverbsCM,
    PyverbsObject,
    QPAttr,
    QPInitAttr,
    RawChannel,
    RawEvent,
    RawId,
)
from pyverbs._support import buffers
from pyverbs._support.checks import instance, number
from pyverbs._support.deadline import Deadline
from pyverbs._support.errors import ArgumentError, ArgumentTypeError, WaitTimeoutError
from pyverbs._support.structures import Structure

if TYPE_CHECKING:
    from typing_extensions import Buffer

_KINDS = {int(kind): kind for kind in ce.rdma_cm_event_type}
_LOOK_EVERY = 0.05  # seconds between looks at a synchronous id's events

# By token: each id, or the request that an id has yet to be made from; and each id's state.
_owners: "weakref.WeakValueDictionary[int, CMID | CMEvent]" = weakref.WeakValueDictionary()
_states: "weakref.WeakValueDictionary[int, IdState]" = weakref.WeakValueDictionary()


class CMEventChannel(PyverbsCM):
    """Where the events of asynchronous ids arrive. Closing it closes them."""

    raw = RawChannel.__new__(RawChannel)  # which refuses every call, should __init__ not run
    """The compiled handle, for CMID and CMEvent."""

    def __init__(self, *, device: str | None = None) -> None:
        """With device="shm0", its ids use the software device whatever PYVERBS_BACKEND says."""
        self.raw = RawChannel(None if device is None else instance(device, str, "device"))

    def fileno(self) -> int:
        """A non-blocking descriptor that is readable when an event waits."""
        return self.raw.fileno()

    def get_event(self, timeout: float | None = None) -> "CMEvent":
        """Waits for the next event, or raises TimeoutError."""
        return CMEvent(self, timeout)

    def poll(self) -> "CMEvent | None":
        """Returns the next event, or None if there is none. Never blocks."""
        return CMEvent.read(self, Deadline(0))

    def close(self) -> None:
        """Closes the channel and its ids."""
        self.raw.close()

    @property
    def closed(self) -> bool:
        """Whether it is closed, or belongs to the process that forked this one."""
        return self.raw.closed

    def __repr__(self) -> str:
        return "<CMEventChannel closed>" if self.closed else f"<CMEventChannel fd={self.fileno()}>"


class CMEvent(PyverbsObject):
    """Waits for the next event of `channel`. It is a copy, already acknowledged, and stays whole for ever."""

    event_type: int = -1
    """An RDMA_CM_EVENT_ constant."""
    status: int = 0
    """0, a negative errno, or the transport's reason for a rejection."""
    listen_id: "CMID | None" = None
    """For a connection request, the listener."""
    context: object = None
    """For a multicast event, what join_multicast() was given."""
    channel: CMEventChannel
    """Where it was read."""
    raw: RawEvent
    """The compiled copy, for CMID and UDParam."""
    _id: "CMID | None" = None

    def __init__(self, channel: CMEventChannel, timeout: float | None = None) -> None:
        if not self._read(instance(channel, CMEventChannel, "channel"), Deadline(timeout)):
            raise WaitTimeoutError(f"no RDMA CM event came within {timeout} s", errno.ETIMEDOUT)

    @classmethod
    def read(cls, channel: CMEventChannel, deadline: Deadline) -> "CMEvent | None":
        """Returns the channel's next event, or None once the deadline has passed."""
        event = cls.__new__(cls)
        return event if event._read(channel, deadline) else None

    def _read(self, channel: CMEventChannel, deadline: Deadline) -> bool:
        while raw := channel.raw.read(deadline.left()):
            owner = _owners.get(raw.token)
            if owner is None:  # closed meanwhile
                continue
            cmid = owner.id if isinstance(owner, CMEvent) else owner
            self.raw, self.channel, state = raw, channel, _states[raw.token]
            if raw.request is None:
                self._id, outcome = cmid, state.apply(raw)
            else:
                self.listen_id, _owners[raw.request.token] = cmid, self
                outcome = Outcome(raw.kind, raw.status, state.peer_name)
            kind, self.status, self._peer, self.context = outcome
            self.event_type = _KINDS.get(kind, kind)
            return True
        return False

    @property
    def id(self) -> "CMID":
        """The id that this is about. For a connection request it is a new one, to accept or reject."""
        return CMID(self) if self._id is None else self._id

    @id.setter
    def id(self, new: "CMID") -> None:
        if self.listen_id is None or self._id is not None:
            raise ArgumentError("a new CMID comes from a CONNECT_REQUEST event, once; use event.id")
        self._id = new

    @property
    def private_data(self) -> bytes:
        """What the peer sent. InfiniBand and RoCE pad it with zeros."""
        return self.raw.private_data

    @property
    def conn_param(self) -> ConnParam:
        """What the peer offered in a request or a response, with `resources` and `depth` seen from our side."""
        return ConnParam(*self.raw.conn, private_data=self.private_data)

    def check(self) -> None:
        """Raises the error that this event stands for, if any: ConnectionRefusedError for a rejection, and so on."""
        error = errors.event_failure(self.event_type, self.status, self.private_data, self._peer)
        if error is not None:
            raise error

    def event_str(self) -> str:
        """Returns the name of `event_type`."""
        return _KINDS[self.event_type].name if self.event_type in _KINDS else "UNKNOWN EVENT"

    def ack_cm_event(self) -> None:
        """Does nothing: events are acknowledged as they are read."""

    def close(self) -> None:
        """Does nothing. A request whose id was never taken is rejected when the event is collected."""

    def __repr__(self) -> str:
        return f"<CMEvent {self.event_str()} status={self.status}>"


class UDParam(Structure, PyverbsObject):
    """Where to send datagrams, from an ESTABLISHED or a MULTICAST_JOIN event."""

    def __init__(self, cm_event: CMEvent | RawEvent) -> None:
        self._raw = cm_event if isinstance(cm_event, RawEvent) else instance(cm_event, CMEvent, "cm_event").raw

    @property
    def ah_attr(self) -> AHAttr:
        """The path, for AH()."""
        return self._raw.ud[0]

    @property
    def qp_num(self) -> int:
        """The QP to send to."""
        return self._raw.ud[1]

    @property
    def qkey(self) -> int:
        """The Q_Key to send with."""
        return self._raw.ud[2]


class CMID(CMIDBase):
    """One end of a connection, or a listener.

    Made from a CMEventChannel, its calls return at once and their results come as events. Made from an AddrInfo
    (which it binds or resolves) or from nothing, they wait. Made from a CONNECT_REQUEST event, it is the new id.
    """

    # These refuse every call, should __init__ not run.
    _raw = RawId.__new__(RawId)
    _state = IdState(_raw, ce.RDMA_PS_TCP, None)
    _channel = CMEventChannel.__new__(CMEventChannel)
    _synchronous = False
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
        options: ConnOptions | None = None,
    ) -> None:
        deadline = Deadline(timeout)
        if "_raw" in vars(self):
            raise ArgumentError("this CMID is already initialised; make a new one")
        given = ("qp_init_attr", qp_init_attr, QPInitAttr), ("pd", pd, PD), ("options", options, ConnOptions)
        for name, value, kind in given:
            if value is not None:
                instance(value, kind, name)
        if isinstance(creator, CMEvent):
            self._take_request(creator, pd)
        elif creator is None or isinstance(creator, AddrInfo | CMEventChannel):
            self._synchronous = not isinstance(creator, CMEventChannel)
            self._channel = creator if isinstance(creator, CMEventChannel) else CMEventChannel()
            port_space = creator.port_space if isinstance(creator, AddrInfo) else port_space
            self._raw = RawId(self._channel.raw, port_space)
            self._state = IdState(self._raw, port_space, pd)
        else:
            raise ArgumentTypeError(
                f"creator must be AddrInfo, CMEventChannel or CMEvent, not {type(creator).__name__}"
            )
        self._state.options = options or self._state.options
        _states[self._raw.token], _owners[self._raw.token] = self._state, self
        if isinstance(creator, AddrInfo):
            try:
                self._set_up(creator, qp_init_attr, deadline)
            except BaseException:
                self.close()
                raise

    def _take_request(self, event: CMEvent, pd: PD | None) -> None:
        event.id = self
        assert event.listen_id is not None and event.raw.request is not None
        listener = event.listen_id._state
        self._raw, self._channel = event.raw.request, event.channel
        self._state = IdState(self._raw, listener.port_space, pd or listener.queues.own_pd)
        self._state.private_data, self._state.options = event.private_data, listener.options
        self._state.peer_name = address.format_address(self.peer_address)

    def _set_up(self, info: AddrInfo, qp_init: QPInitAttr | None, deadline: Deadline) -> None:
        self._qp_init = qp_init
        if info.flags & ce.RAI_PASSIVE:
            self.bind_addr(info)
        else:
            self.resolve_addr(info, timeout=deadline.left())
            self.resolve_route(timeout=deadline.left())
            self._create_default_qp(qp_init)

    def _create_default_qp(self, qp_init: QPInitAttr | None) -> None:
        if qp_init is not None:  # the port space sets the type, as in rdma_create_ep()
            self._state.queues.create(qp_init, e.IBV_QPT_UD if self._state.datagram else e.IBV_QPT_RC)

    def close(self) -> None:
        """Disconnects, and closes what the id made. Safe at any time, from any thread, more than once."""
        self._state.close()
        if self._synchronous:
            self._channel.close()

    def __repr__(self) -> str:
        if self.closed:
            return "<CMID closed>"
        return f"<CMID local={self.local_address} peer={self.peer_address} on {self.dev_name!r}>"

    # What it is

    @property
    def closed(self) -> bool:
        """Whether it is closed, or belongs to the process that forked this one."""
        return self._raw.closed

    @property
    def event_channel(self) -> CMEventChannel | None:
        """None for a synchronous id."""
        return None if self._synchronous else self._channel

    @property
    def port_space(self) -> int:
        """An RDMA_PS_ constant."""
        return self._state.port_space

    @property
    def dev_name(self) -> str | None:
        """None until an address ties the id to a device."""
        device = self._raw.device
        return device[0] if device else None

    @property
    def port_num(self) -> int:
        """The device's port."""
        device = self._raw.device
        return device[1] if device else 0

    @property
    def context(self) -> Context | None:
        """The id's device: one Context for all ids on it, which stays open."""
        name = self.dev_name
        return None if name is None else devices.context_of(name)

    @property
    def pd(self) -> PD | None:
        """The PD that the id was given, or its QP's, or else one that the device's ids share."""
        return self._state.queues.pd

    @property
    def qp(self) -> QP | None:
        """The QP of create_qp() or attach_qp()."""
        return self._state.queues.qp

    @property
    def qpn(self) -> int | None:
        """That QP's number."""
        return None if self.qp is None else self.qp.qp_num

    @property
    def local_address(self) -> Address | None:
        """(host, port), with the port that was chosen for 0."""
        return address.unpack(self._raw.addresses[0])

    @property
    def peer_address(self) -> Address | None:
        """(host, port), once there is a peer."""
        return address.unpack(self._raw.addresses[1])

    @property
    def private_data(self) -> bytes:
        """What the peer sent with its request, response or rejection."""
        return self._state.private_data

    @property
    def ud_param(self) -> UDParam | None:
        """Where datagrams go, from the last connect() or join_multicast() that completed."""
        return None if self._state.destination is None else UDParam(self._state.destination)

    @property
    def options(self) -> ConnOptions:
        """Set them before resolve_route(), listen() or accept(). A request's id starts with its listener's."""
        return self._state.options

    @options.setter
    def options(self, options: ConnOptions) -> None:
        if self.closed or self._state.settled:
            raise ArgumentError("it is too late to set options; set them before resolve_route(), listen() or accept()")
        self._state.options = instance(options, ConnOptions, "options")

    # Events

    def fileno(self) -> int:
        """The descriptor of the id's channel. A synchronous id has one of its own."""
        return self._channel.fileno()

    def migrate(self, channel: CMEventChannel | None) -> None:
        """Moves the id, and its unread events, to `channel`. With None it becomes synchronous."""
        if channel is not None and not isinstance(channel, CMEventChannel):
            raise ArgumentTypeError(f"channel must be CMEventChannel or None, not {type(channel).__name__}")
        target = channel or CMEventChannel()
        if code := self._raw.migrate(target.raw):
            raise errors.step_failure("migrate the id", code, "the channel belongs to another backend")
        self._channel, self._synchronous = target, channel is None

    def _wait(self, wanted: Callable[[CMEvent], bool], deadline: Deadline, what: str) -> CMEvent:
        """Reads a synchronous id's events until one is wanted, or is bad news."""
        while event := CMEvent.read(self._channel, deadline):
            if wanted(event):
                return event
            event.check()
        raise WaitTimeoutError(f"{what} did not come within {deadline.timeout} s", errno.ETIMEDOUT)

    def _complete(self, deadline: Deadline, what: str, *kinds: int) -> None:
        if self._synchronous:
            self._wait(lambda event: event.event_type in kinds, deadline, what)

    # Addresses

    def _bind_free_port(self, local: Address) -> bool:
        port = 0 if local[1] or self.local_address else devices.free_port()
        return bool(port) and not self._raw.bind(address.pack((local[0], port)))

    def bind_addr(self, lai: AddrInfo) -> None:
        """Binds to a local address and port."""
        info = instance(lai, AddrInfo, "lai")
        local = address.either(info.source, info.destination)
        if self._bind_free_port(local):
            return
        if code := self._raw.bind(address.pack(local)):
            raise errors.address_failure(f"bind to {address.format_address(local)}", code)

    def resolve_addr(self, rai: AddrInfo, timeout_ms: int = 2000, *, timeout: float | None = None) -> None:
        """Finds the device that leads to the peer. `timeout_ms` is the kernel's limit, `timeout` that of the wait."""
        info, deadline = instance(rai, AddrInfo, "rai"), Deadline(timeout)
        if info.destination is None:
            raise ArgumentError("this AddrInfo names no peer; make one with dst=")
        source = address.pack(info.source) if info.source else None
        fresh = not (source or self.local_address) and self._state.peer_name == address.format_address(None)
        peer = self._state.peer_name = address.format_address(info.destination)
        if self._bind_free_port(info.source or ("::" if ":" in info.destination[0] else "0.0.0.0", 0)):
            source = None
        if code := self._raw.resolve_addr(source, address.pack(info.destination), timeout_ms):
            # For loopback the kernel takes its first device, and gives EINVAL if that is iWARP's, which has no P_Key.
            if code == errno.EINVAL and fresh and ipaddress.ip_address(info.destination[0]).is_loopback:
                code = errno.ENODEV
            raise errors.address_failure(f"resolve {peer}", code)
        self._complete(deadline, f"the address of {peer}", ce.RDMA_CM_EVENT_ADDR_RESOLVED)

    def resolve_route(self, timeout_ms: int = 2000, *, timeout: float | None = None) -> None:
        """Finds the path to the peer, after resolve_addr()."""
        deadline = Deadline(timeout)
        self._state.send_options()
        if code := self._raw.resolve_route(timeout_ms):
            raise errors.step_failure("resolve the route", code, "it comes once, after resolve_addr()")
        self._complete(deadline, f"the route to {self._state.peer_name}", ce.RDMA_CM_EVENT_ROUTE_RESOLVED)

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

    # The handshake

    def listen(self, backlog: int = 0) -> None:
        """Starts to take connection requests."""
        self._state.send_options()
        if code := self._raw.listen(backlog):
            raise errors.address_failure("listen", code)

    def get_request(self, timeout: float | None = None) -> "CMID":
        """Waits on a synchronous listener, and returns a new id to accept or reject."""
        deadline = Deadline(timeout)
        if not self._synchronous and not self.closed:
            raise ArgumentError("this id has an event channel; read its CONNECT_REQUEST event, and use event.id")
        while True:
            event = self._wait(lambda event: event.id is not self, deadline, "a connection request")
            if event.listen_id is self:
                break
        new = event.id
        new.migrate(None)
        new._create_default_qp(self._qp_init)
        return new

    def connect(self, param: ConnParam | None = None, *, timeout: float | None = None) -> None:
        """Asks the peer to connect. With no QP of its own, the id needs param.qpn, and later establish()."""
        deadline = Deadline(timeout)
        self._state.connect(param)
        answers = ce.RDMA_CM_EVENT_ESTABLISHED, ce.RDMA_CM_EVENT_CONNECT_RESPONSE
        self._complete(deadline, f"the answer of {self._state.peer_name}", *answers)

    def accept(self, param: ConnParam | None = None, *, timeout: float | None = None) -> None:
        """Agrees to the request that this id came from."""
        deadline = Deadline(timeout)
        self._state.accept(param)
        if not self._state.datagram:
            self._complete(deadline, f"the confirmation of {self._state.peer_name}", ce.RDMA_CM_EVENT_ESTABLISHED)

    def reject(self, private_data: "Buffer | str | None" = None) -> None:
        """Refuses the request that this id came from, or a response."""
        self._state.reject(private_bytes(private_data))

    def establish(self) -> None:
        """Ends the handshake, after CONNECT_RESPONSE, for a QP that you move yourself."""
        if code := errno.EINVAL if self.qp else self._raw.establish():
            raise errors.step_failure("establish", code, "it follows CONNECT_RESPONSE, on an id with no QP of its own")

    def notify(self, event: int = e.IBV_EVENT_COMM_EST) -> None:
        """Tells the CM that data has come on an accepted connection, whose confirmation may have been lost."""
        if (code := self._raw.notify(event)) not in (0, errno.EISCONN):
            raise errors.step_failure("notify", code, "it follows accept()")

    def disconnect(self, *, timeout: float | None = None) -> None:
        """Ends the connection, and flushes what the id's QP has in flight."""
        deadline = Deadline(timeout)
        self._state.disconnect()
        if not self._state.disconnected:
            self._complete(deadline, f"the farewell of {self._state.peer_name}", ce.RDMA_CM_EVENT_DISCONNECTED)

    def set_option(self, level: int, optname: int, optval: "int | Buffer", optlen: int | None = None) -> None:
        """Sets an RDMA_OPTION_. `optval` is a number or a buffer; `optlen` may be left out."""
        if isinstance(optval, int):
            small = optname in (ce.RDMA_OPTION_ID_TOS, ce.RDMA_OPTION_ID_ACK_TIMEOUT)
            size = (1 if small else 4) if optlen is None else number(optlen, "optlen", 8)
            value = number(optval, "optval", 256**size - 1).to_bytes(size, sys.byteorder)
        else:
            value = buffers.view_of(optval).tobytes()
            value = value if optlen is None else value[: number(optlen, "optlen", len(value))]
        if code := self._raw.set_option(level, optname, value):
            order = "its size or value is wrong, or it is too late: REUSEADDR and AFONLY come before bind_addr()"
            raise errors.step_failure(f"set option {optname} of level {level}", code, order)

    def set_local_ece(self, ece: ECE) -> None:
        """Offers the peer the options of an ECE, from qp.query_ece()."""
        instance(ece, ECE, "ece")
        if code := self._raw.set_local_ece(ece.vendor_id, ece.options, ece.comp_mask):
            raise errors.step_failure("set the local ECE", code, "it needs a vendor_id, and a comp_mask of 0")

    def get_remote_ece(self) -> ECE:
        """Returns the ECE that the peer offered."""
        code, *values = self._raw.get_remote_ece()
        if code:
            raise explain.failure("get the remote ECE", code)
        return ECE(*values)

    # Multicast

    def join_multicast(
        self,
        addr: AddrInfo | None = None,
        mc_attr: JoinMCAttrEx | None = None,
        context: object = 0,
        *,
        timeout: float | None = None,
    ) -> None:
        """Joins the group of `addr` or of `mc_attr`. The id's QP is attached when the event is read."""
        deadline, attr = Deadline(timeout), multicast.join_attr(addr, mc_attr)
        self._state.queues.need_pd()
        self._state.groups.join(attr, context)
        self._complete(deadline, "the group's answer", ce.RDMA_CM_EVENT_MULTICAST_JOIN)

    def leave_multicast(self, addr: AddrInfo) -> None:
        """Undoes join_multicast()."""
        self._state.groups.leave(addr)

    # The QP, and the helpers of <rdma/rdma_verbs.h>

    def create_qp(self, qp_init: QPInitAttr) -> QP:
        """Makes the id's QP, and CQs for it unless `qp_init` has them. They are closed with the id."""
        return self._state.queues.create(instance(qp_init, QPInitAttr, "qp_init"), qp_init.qp_type)

    def attach_qp(self, qp: QP, *, keepalive: float | None = 1.0) -> None:
        """Has the id connect a QP of yours, as it does one from create_qp(). Receives may be posted after this.

        While cq.wait() waits for a receive, a peer that has been silent for `keepalive` seconds is probed.
        """
        self._state.queues.attach(qp, keepalive)

    def init_qp_attr(self, qp_state: int) -> tuple[QPAttr, int]:
        """Returns what qp.modify() needs to reach `qp_state`, for a QP that you move yourself."""
        return self._state.queues.attributes(qp_state)

    def query_qp(self, attr_mask: int) -> tuple[QPAttr, QPInitAttr]:
        """Returns qp.query() of the id's QP."""
        return self._state.queues.need_qp().query(attr_mask)

    def reg_msgs(self, size: int) -> MR:
        """Returns `size` new bytes, registered for sends and receives. The MR is closed with the id."""
        return self._state.queues.register(size, 0)

    def reg_read(self, size: int = 0) -> MR:
        """Like reg_msgs(), and peers may read it."""
        return self._state.queues.register(size, e.IBV_ACCESS_REMOTE_READ)

    def reg_write(self, size: int = 0) -> MR:
        """Like reg_msgs(), and peers may write it."""
        return self._state.queues.register(size, e.IBV_ACCESS_REMOTE_WRITE)

    def post_recv(self, mr: MR, length: int | None = None) -> None:
        """Posts a receive into `mr`, on the id's QP or its SRQ."""
        request, qp = transfers.receive(mr, length), self._state.queues.need_qp()
        (qp.srq or qp).post_recv(request)

    def post_send(self, mr: MR, flags: int = e.IBV_SEND_SIGNALED, length: int | None = None) -> None:
        """Posts a send of `mr`, or of its first `length` bytes."""
        self._state.queues.need_qp().post_send(transfers.send(mr, length, flags))

    def post_read(self, mr: MR, length: int, remote_addr: int, rkey: int, flags: int = 0) -> None:
        """Posts a read of the peer's memory into `mr`."""
        request = transfers.rdma(e.IBV_WR_RDMA_READ, mr, length, remote_addr, rkey, flags)
        self._state.queues.need_qp().post_send(request)

    def post_write(self, mr: MR, length: int, remote_addr: int, rkey: int, flags: int = 0) -> None:
        """Posts a write of `mr` to the peer's memory."""
        request = transfers.rdma(e.IBV_WR_RDMA_WRITE, mr, length, remote_addr, rkey, flags)
        self._state.queues.need_qp().post_send(request)

    def post_ud_send(
        self, mr: MR, ah: AH, rqpn: int = 0, flags: int = e.IBV_SEND_SIGNALED, length: int | None = None
    ) -> None:
        """Posts a datagram to the QP `rqpn` at `ah`."""
        request = transfers.datagram(mr, length, flags, ah, rqpn)
        self._state.queues.need_qp().post_send(request)

    def get_recv_comp(self, timeout: float | None = None) -> WC:
        """Waits for a completion of the receive CQ, and returns it whatever its status."""
        return self._reap(self._state.queues.need_qp().recv_cq, Deadline(timeout))

    def get_send_comp(self, timeout: float | None = None) -> WC:
        """Waits for a completion of the send CQ, and returns it whatever its status."""
        return self._reap(self._state.queues.need_qp().send_cq, Deadline(timeout))

    def _reap(self, cq: CQ, deadline: Deadline) -> WC:
        state, out, flushed = self._state, Completions(1), False
        while True:
            try:
                cq.wait(out, deadline.within(_LOOK_EVERY))
                return out[0]
            except WaitTimeoutError:
                if flushed:
                    message = f"The peer {state.peer_name} has disconnected, and no request is left to complete"
                    raise errors.ResetError(message, errno.ECONNRESET) from None
                if deadline.passed():
                    message = f"no completion came within {deadline.timeout} s"
                    raise WaitTimeoutError(message, errno.ETIMEDOUT) from None
            state.queues.need_qp()
            while self._synchronous and self._channel.poll():
                pass
            if state.disconnected:
                state.queues.flush()
                flushed = True
