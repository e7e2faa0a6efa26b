"""Endpoints: making, connecting and resetting them."""

from __future__ import annotations

from typing import TYPE_CHECKING

from pyverbs.cmid import CMID, AddrInfo, lookup
from pyverbs.dat import arguments, wire
from pyverbs.dat.atomics import AtomicMethods
from pyverbs.dat.constants import Close, EPState, EventNumber, Stream
from pyverbs.dat.dispatcher import EVD, taking
from pyverbs.dat.errors import InvalidParameterError, translated
from pyverbs.dat.handle import changing
from pyverbs.dat.immediate import ImmediateMethods
from pyverbs.dat.link import Link
from pyverbs.dat.memory import PZ
from pyverbs.dat.transfers import Transfers

if TYPE_CHECKING:
    from typing_extensions import Buffer

_READS = 16
_SEGMENTS = 4


class EP(AtomicMethods, ImmediateMethods, Transfers):
    """One end of a reliable connection. The three dispatchers may be one and the same."""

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
    ) -> None:
        with changing(pz, PZ, "pz") as ia:
            limits = ia._limits
            self.pz = pz
            self.recv_evd = taking(recv_evd, Stream.DTO, "recv_evd", ia)
            self.request_evd = taking(request_evd, Stream.DTO, "request_evd", ia)
            self.connect_evd = taking(connect_evd, Stream.CONNECTION, "connect_evd", ia)
            self.max_recv_dtos = arguments.number(max_recv_dtos, "max_recv_dtos", 1, limits.max_qp_wr)
            self.max_request_dtos = arguments.number(max_request_dtos, "max_request_dtos", 1, limits.max_qp_wr)
            self.max_recv_iov = _limit(max_recv_iov, "max_recv_iov", _SEGMENTS, limits.max_sge)
            self.max_request_iov = _limit(max_request_iov, "max_request_iov", _SEGMENTS, limits.max_sge)
            self.max_rdma_read_in = _limit(max_rdma_read_in, "max_rdma_read_in", _READS, limits.max_qp_rd_atom)
            self.max_rdma_read_out = _limit(max_rdma_read_out, "max_rdma_read_out", _READS, limits.max_qp_init_rd_atom)
            self._link, self._in_flight = None, {}
            self._reserved: list[tuple[EVD, int]] = []
            try:
                for evd, count in ((recv_evd, self.max_recv_dtos), (request_evd, self.max_request_dtos)):
                    evd._completions.reserve(count)
                    self._reserved.append((evd, count))
                self._make_qp()
            except BaseException:
                self._unreserve()
                raise
            self._join(ia, pz, recv_evd, request_evd, connect_evd)

    def _make_qp(self) -> None:
        self._open_qp(
            self.pz.pd.create_qp(
                self.request_evd._completions.cq,
                self.recv_evd._completions.cq,
                max_send_wr=self.max_request_dtos,
                max_recv_wr=self.max_recv_dtos,
                max_send_sge=self.max_request_iov,
                max_recv_sge=self.max_recv_iov,
            )
        )

    def connect(self, host: str, conn_qual: int, private_data: Buffer = b"", timeout: float | None = None) -> None:
        """Starts to connect, and returns. The outcome is an event on the connect EVD."""
        self._check_open()
        deadline, data = arguments.deadline(timeout), wire.private_bytes(private_data, wire.REQUEST_ROOM)
        port = wire.port_of(conn_qual)
        if not host or not port:
            raise InvalidParameterError("connect() needs a host, and a conn_qual other than 0")
        with translated():
            # A name often has an IPv6 address too, where a service point on an IPv4 one is not found.
            found = lookup(host, port, timeout=timeout or None)
            address = min((place for place, _ in found), key=lambda place: _is_ipv6(place) != _is_ipv6(self.ia.address))
            source = self.ia.address if _is_ipv6(address) == _is_ipv6(self.ia.address) else None
            target = AddrInfo(src=source, dst=address, dst_service=port)
        with changing(self, EP, "ep") as ia:
            self._check_unconnected("connect")
            link = self._begin(ia._progress.new_id(), EPState.ACTIVE_CONNECTION_PENDING)
            try:
                link.connect(target, data, deadline)
            except BaseException:
                link.discard()
                self._become(EPState.UNCONNECTED)
                raise
            ia._progress.attend(link)

    def _check_unconnected(self, action: str) -> None:
        if self._state is not EPState.UNCONNECTED:
            raise self._wrong_state(action, "use a new one, or reset() it once it is disconnected")

    def _begin(self, cmid: CMID, state: EPState) -> Link:
        self._link = Link(self, cmid)
        self.ia._progress.listen_to(cmid, self._link.hear)
        self._hold_receives()
        self._become(state)
        return self._link

    def disconnect(self, flags: Close = Close.ABRUPT) -> None:
        """Starts to disconnect, and returns. GRACEFUL lets the requests in flight finish, however long they take."""
        graceful = arguments.flags(flags, "flags", int(Close.GRACEFUL))
        with changing(self, EP, "ep") as ia:
            if self._state is EPState.UNCONNECTED:
                raise self._wrong_state("disconnect", "connect it first")
            if (link := self._link) is not None:
                link.leave(abrupt=not graceful)
                ia._progress.attend(link)

    def reset(self) -> None:
        """Makes a disconnected endpoint ready to connect again."""
        with changing(self, EP, "ep"):
            if self._state is EPState.DISCONNECTED:
                self._make_qp()
            elif self._state is not EPState.UNCONNECTED:
                raise self._wrong_state("reset", "disconnect it, and wait for that event")

    @property
    def local_address(self) -> tuple[str, int] | None:
        """(host, port), while there is a connection."""
        with self.ia._lock:
            return None if self._link is None else self._link.cmid.local_address

    @property
    def remote_address(self) -> tuple[str, int] | None:
        with self.ia._lock:
            return None if self._link is None else self._link.cmid.peer_address

    def _unreserve(self) -> None:
        for evd, count in self._reserved:
            evd._completions.reserve(-count)

    def _release(self) -> None:
        if self._link is not None:  # another thread connected it during close()
            self._link.end(EventNumber.CONNECTION_EVENT_DISCONNECTED)
        self._shut()
        self._unreserve()

    def __repr__(self) -> str:
        return super().__repr__() if self.closed else f"<EP {self._state.name} on {self.ia.name!r}>"


def _limit(value: int | None, name: str, usual: int, most: int) -> int:
    return min(usual, most) if value is None else arguments.number(value, name, 0, most)


def _is_ipv6(address: str | None) -> bool:
    return ":" in (address or "")
