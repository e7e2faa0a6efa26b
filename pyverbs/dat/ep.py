"""Endpoints."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from pyverbs import ECE, QP, RemoteBuffer
from pyverbs._support.deadline import Deadline
from pyverbs.cmid import AddrInfo, ConnOptions
from pyverbs.dat._engine import arguments, naming, wire
from pyverbs.dat._engine.connection import Connection
from pyverbs.dat._engine.queue_pair import Capacity, QueuePair
from pyverbs.dat._engine.transfers import Receive, Send, Write
from pyverbs.dat.constants import Close, EPState, HandleType, Stream
from pyverbs.dat.errors import InvalidParameterError, translated
from pyverbs.dat.evd import EVD, queue_for
from pyverbs.dat.extension import refuse
from pyverbs.dat.extensions.atomics import CMP_AND_SWAP, FETCH_AND_ADD
from pyverbs.dat.extensions.immediate import RDMA_WRITE_IMMED, SEND_IMMED
from pyverbs.dat.handle import Handle, check_handle
from pyverbs.dat.ia import IA
from pyverbs.dat.lmr import Local, Segment
from pyverbs.dat.pz import PZ
from pyverbs.dat.requests import Request

if TYPE_CHECKING:
    from typing_extensions import Buffer

_READS = 16
_SEGMENTS = 4


class EP(Handle):
    """One end of a reliable connection. The three dispatchers may be one and the same.

    The last four arguments are those of pyverbs.cmid.ConnOptions, for each connection that it makes or accepts.
    """

    handle_type = HandleType.EP
    ia: IA
    resource: QueuePair

    def __init__(
        self,
        pz: PZ,
        recv_evd: EVD,
        request_evd: EVD,
        connect_evd: EVD,
        *,
        max_recv_dtos: int = 64,
        max_request_dtos: int = 64,
        max_recv_iov: int | None = None,
        max_request_iov: int | None = None,
        max_rdma_read_in: int | None = None,
        max_rdma_read_out: int | None = None,
        traffic_class: int | None = None,
        ack_timeout: int | None = None,
        retry_cnt: int | None = None,
        ece: bool | ECE | None = False,
    ) -> None:
        check_handle(pz, HandleType.PZ, "pz")
        queues = (
            queue_for(recv_evd, Stream.DTO, "recv_evd", pz.ia),
            queue_for(request_evd, Stream.DTO, "request_evd", pz.ia),
            queue_for(connect_evd, Stream.CONNECTION, "connect_evd", pz.ia),
        )
        self.pz, self.recv_evd, self.request_evd, self.connect_evd = pz, recv_evd, request_evd, connect_evd
        limits = pz.resource.adapter.limits
        self.max_recv_dtos = arguments.integer(max_recv_dtos, "max_recv_dtos", limits.max_qp_wr, 1)
        self.max_request_dtos = arguments.integer(max_request_dtos, "max_request_dtos", limits.max_qp_wr, 1)
        self.max_recv_iov = _limit(max_recv_iov, "max_recv_iov", _SEGMENTS, limits.max_sge)
        self.max_request_iov = _limit(max_request_iov, "max_request_iov", _SEGMENTS, limits.max_sge)
        self.max_rdma_read_in = _limit(max_rdma_read_in, "max_rdma_read_in", _READS, limits.max_qp_rd_atom)
        self.max_rdma_read_out = _limit(max_rdma_read_out, "max_rdma_read_out", _READS, limits.max_qp_init_rd_atom)
        capacity = Capacity(
            recv_wr=self.max_recv_dtos,
            send_wr=self.max_request_dtos,
            recv_sge=self.max_recv_iov,
            send_sge=self.max_request_iov,
            reads_in=self.max_rdma_read_in,
            reads_out=self.max_rdma_read_out,
        )
        with translated():
            options = ConnOptions(traffic_class=traffic_class, ack_timeout=ack_timeout, retry_cnt=retry_cnt, ece=ece)
        self._open(QueuePair(self, pz.pd, capacity, options, *queues), pz, recv_evd, request_evd, connect_evd)

    def connect(self, host: str, conn_qual: int, private_data: Buffer = b"", timeout: float | None = None) -> None:
        """Starts to connect, and returns. The outcome is an event on the connect EVD."""
        self.resource.check_open()
        deadline, data = Deadline(timeout, InvalidParameterError), wire.private_bytes(private_data, wire.REQUEST_ROOM)
        port = wire.port_of(conn_qual)
        if not host or not port:
            raise InvalidParameterError("connect() needs a host, and a conn_qual other than 0")
        with translated():
            target = naming.route_to(host, port, self.ia.address, timeout or None)
        self.resource.change(self._connect, target, data, deadline)

    def _connect(self, target: AddrInfo, data: bytes, deadline: Deadline) -> None:
        self.resource.check_unconnected("connect")
        Connection(self.resource, self.resource.adapter.progress.new_id()).connect(target, data, deadline.end)

    def disconnect(self, flags: Close = Close.ABRUPT) -> None:
        """Starts to disconnect, and returns. GRACEFUL lets the requests in flight finish, however long they take."""
        self.resource.change(self._disconnect, not arguments.flags(flags, "flags", int(Close.GRACEFUL)))

    def _disconnect(self, abrupt: bool) -> None:
        if self.state is EPState.UNCONNECTED:
            raise self.resource.wrong_state("disconnect", "connect it first")
        if self.resource.connection is not None:
            self.resource.connection.disconnect(abrupt)

    def reset(self) -> None:
        """Makes a disconnected endpoint ready to connect again."""
        self.resource.change(self._reset)

    def _reset(self) -> None:
        if self.state is EPState.DISCONNECTED:
            self.resource.create_qp()
        elif self.state is not EPState.UNCONNECTED:
            raise self.resource.wrong_state("reset", "disconnect it, and wait for that event")

    @property
    def state(self) -> EPState:
        """How far its connection has come."""
        return self.resource.state

    @property
    def qp(self) -> QP:
        """The QP underneath. It is closed when the connection ends, and reset() makes another."""
        return self.resource.qp

    @property
    def local_address(self) -> tuple[str, int] | None:
        """(host, port), while there is a connection."""
        return self.resource.adapter.lock.call(self._addresses)[0]

    @property
    def remote_address(self) -> tuple[str, int] | None:
        """The peer's (host, port), while there is a connection."""
        return self.resource.adapter.lock.call(self._addresses)[1]

    def _addresses(self) -> tuple[tuple[str, int] | None, tuple[str, int] | None]:
        connection = self.resource.connection
        return (None, None) if connection is None else (connection.cmid.local_address, connection.cmid.peer_address)

    @property
    def request_idle(self) -> bool:
        """Whether no send, write, read, bind or extension's request is in flight."""
        self.resource.check_open()
        self.resource.request_queue.collect()
        return self.resource.is_idle(receives=False)

    @property
    def recv_idle(self) -> bool:
        """Whether no receive is in flight."""
        self.resource.check_open()
        self.resource.recv_queue.collect()
        return self.resource.is_idle(receives=True)

    def post_send(self, local: Local, cookie: object = None, flags: int = 0) -> None:
        """Sends `local` into the peer's oldest receive."""
        self.resource.post(Send(), local, None, cookie, flags)

    def post_recv(self, local: Local, cookie: object = None, flags: int = 0) -> None:
        """Offers `local` for one message. May be called before the endpoint connects."""
        self.resource.post(Receive(), local, None, cookie, flags)

    def post_rdma_write(self, local: Local, remote: RemoteBuffer, cookie: object = None, flags: int = 0) -> None:
        """Copies `local` to the start of `remote`."""
        self.resource.post(Write(), local, remote, cookie, flags)

    def post_rdma_read(self, local: Local, remote: RemoteBuffer, cookie: object = None, flags: int = 0) -> None:
        """Fills `local` from the start of `remote`."""
        self.resource.post_read(local, remote, cookie, flags)

    def post(self, request: Request, local: Local, remote: Any = None, cookie: object = None, flags: int = 0) -> None:
        """Checks and posts an extension's request. Unless this raises, it completes or is flushed.

        It can be posted again once its event has been taken.
        """
        self.resource.post_extension(request, local, remote, cookie, flags)

    def post_fetch_and_add(
        self, add: int, result: Segment, remote: RemoteBuffer, cookie: object = None, flags: int = 0
    ) -> None:
        """Adds to the first 8 bytes of `remote`. What they held comes to `result`, and is the event's `original`."""
        post = self.resource.operations.get(FETCH_AND_ADD) or refuse(self, FETCH_AND_ADD)
        post(self, add, result, remote, cookie, flags)

    def post_cmp_and_swap(
        self, compare: int, swap: int, result: Segment, remote: RemoteBuffer, cookie: object = None, flags: int = 0
    ) -> None:
        """Stores `swap` in the first 8 bytes of `remote` if they hold `compare`: if the event's `original` is that."""
        post = self.resource.operations.get(CMP_AND_SWAP) or refuse(self, CMP_AND_SWAP)
        post(self, compare, swap, result, remote, cookie, flags)

    def post_rdma_write_immed(
        self, local: Local, remote: RemoteBuffer, immediate: int, cookie: object = None, flags: int = 0
    ) -> None:
        """A write that also completes one of the peer's receives, with `immediate`."""
        post = self.resource.operations.get(RDMA_WRITE_IMMED) or refuse(self, RDMA_WRITE_IMMED)
        post(self, local, remote, immediate, cookie, flags)

    def post_send_immed(self, local: Local, immediate: int, cookie: object = None, flags: int = 0) -> None:
        """A send whose receive event also has `immediate`."""
        post = self.resource.operations.get(SEND_IMMED) or refuse(self, SEND_IMMED)
        post(self, local, immediate, cookie, flags)

    def __repr__(self) -> str:
        return super().__repr__() if self.closed else f"<EP {self.state.name} on {self.ia.name!r}>"


def _limit(value: int | None, name: str, usual: int, most: int) -> int:
    return min(usual, most) if value is None else arguments.integer(value, name, most)
