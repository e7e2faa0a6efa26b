"""Public service points, and the connection requests that come to them."""

from __future__ import annotations

import contextlib
import errno
from typing import TYPE_CHECKING

import pyverbs
from pyverbs import cm_enums as ce
from pyverbs.cmid import AddrInfo, CMEvent
from pyverbs.dat import wire
from pyverbs.dat.adapter import IA
from pyverbs.dat.constants import EPState, HandleType, Stream
from pyverbs.dat.dispatcher import EVD, taking
from pyverbs.dat.endpoint import EP
from pyverbs.dat.errors import ConnQualInUseError
from pyverbs.dat.events import CREvent
from pyverbs.dat.handle import Handle, changing, live

if TYPE_CHECKING:
    from typing_extensions import Buffer


class PSP(Handle):
    """Listens at `conn_qual`, or with 0 at a free one. Requests come to `evd`, whose length is the backlog."""

    handle_type = HandleType.PSP

    def __init__(self, ia: IA, conn_qual: int, evd: EVD) -> None:
        with changing(ia, IA, "ia"):
            self.evd, port = taking(evd, Stream.CR, "evd", ia), wire.port_of(conn_qual)
            self._cmid = ia._progress.new_id()
            try:
                # So that the connections of an earlier service point do not keep the port from this one.
                self._cmid.set_option(ce.RDMA_OPTION_ID, ce.RDMA_OPTION_ID_REUSEADDR, 1)
                self._cmid.bind_addr(AddrInfo(src=ia._bound_to or "0.0.0.0", src_service=port))
                self._cmid.listen()
            except BaseException as error:
                self._cmid.close()
                # The kernel gives the second when either of the two is bound to every address.
                if port and getattr(error, "errno", None) in (errno.EADDRINUSE, errno.EADDRNOTAVAIL):
                    raise ConnQualInUseError(f"the port {port} is taken; choose another conn_qual, or 0") from error
                raise
            _, port = self._cmid.local_address or ("", port)
            self.conn_qual = conn_qual or port
            ia._progress.listen_to(self._cmid, self._hear)
            self._join(ia, ia, evd)

    def _hear(self, event: CMEvent) -> None:
        if event.event_type != ce.RDMA_CM_EVENT_CONNECT_REQUEST:
            return
        if event.id.dev_name != self.ia.context.name:
            event.id.close()  # which rejects it
            return
        cr = CR(self, event)
        if not self.evd._offer(CREvent(self, cr)):
            cr._destroy()
            self.evd._overflow()

    def _release(self) -> None:
        self.ia._progress.forget(self._cmid)


class CR(Handle):
    """A connection request, from a CREvent. It is closed once answered; closing it first turns the peer away."""

    handle_type = HandleType.CR

    def __init__(self, psp: PSP, event: CMEvent) -> None:
        self._cmid, self._offer, self._taken = event.id, event.conn_param, False
        self.conn_qual, self.remote_address = psp.conn_qual, event.id.peer_address
        self.private_data, self._their_word = wire.without_trailer(event.private_data, wire.REQUEST_ROOM)
        self._join(psp.ia, psp.evd)

    def accept(self, ep: EP, private_data: Buffer = b"") -> None:
        """Gives the connection to `ep`. The outcome is an event on its connect EVD."""
        data = wire.private_bytes(private_data, wire.ACCEPT_ROOM)
        with changing(self, CR, "cr") as ia:
            live(ep, EP, "ep", ia)._check_unconnected("accept")
            self._taken = True
            self._destroy()
            link = ep._begin(self._cmid, EPState.COMPLETION_PENDING)
            try:
                link.accept(self._offer, data, self._their_word)
            except pyverbs.PyverbsError as error:
                link.fail(error)

    def reject(self, private_data: Buffer = b"") -> None:
        data = wire.private_bytes(private_data, wire.REJECT_ROOM)
        with changing(self, CR, "cr"):
            with contextlib.suppress(pyverbs.PyverbsRDMAError):  # the peer has given up already
                self._cmid.reject(wire.REJECTION + data)
            self._destroy()

    def _release(self) -> None:
        if not self._taken:
            self._cmid.close()
