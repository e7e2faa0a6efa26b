"""Connection requests."""

from __future__ import annotations

import contextlib
from typing import TYPE_CHECKING, Protocol

import pyverbs
from pyverbs.cmid import CMEvent
from pyverbs.dat._engine import wire
from pyverbs.dat._engine.connection import Connection
from pyverbs.dat._engine.resource import Resource
from pyverbs.dat.constants import HandleType
from pyverbs.dat.ep import EP
from pyverbs.dat.evd import EVD
from pyverbs.dat.handle import Handle, check_handle
from pyverbs.dat.ia import IA

if TYPE_CHECKING:
    from typing_extensions import Buffer


class ServicePoint(Protocol):
    conn_qual: int
    evd: EVD


class CR(Handle):
    """A connection request, from a CREvent. It is closed once answered; closing it first turns the peer away."""

    handle_type = HandleType.CR
    ia: IA

    def __init__(self, psp: ServicePoint, event: CMEvent) -> None:
        self._cmid, self._offer, self._accepted = event.id, event.conn_param, False
        self.conn_qual, self.remote_address = psp.conn_qual, event.id.peer_address
        self.private_data, self._peer_flag = wire.without_trailer(event.private_data, wire.REQUEST_ROOM)
        self._open(Resource(psp.evd.resource.adapter, self.handle_type, self, self._release), psp.evd)

    def accept(self, ep: EP, private_data: Buffer = b"") -> None:
        """Gives the connection to `ep`. The outcome is an event on its connect EVD."""
        self.resource.change(self._accept, ep, wire.private_bytes(private_data, wire.ACCEPT_ROOM))

    def _accept(self, ep: EP, data: bytes) -> None:
        check_handle(ep, HandleType.EP, "ep", self.ia)
        ep.resource.check_unconnected("accept")
        connection = Connection(ep.resource, self._cmid)
        try:
            self._accepted = True
            self.resource.destroy()
            connection.accept(self._offer, data, self._peer_flag)
        except pyverbs.PyverbsError as error:
            connection.fail_accept(str(error))
        except BaseException:
            self.resource.destroy()
            connection.fail_accept("accept() was interrupted")
            raise

    def reject(self, private_data: Buffer = b"") -> None:
        """Turns the peer away, which gets PEER_REJECTED with `private_data`."""
        self.resource.change(self._reject, wire.private_bytes(private_data, wire.REJECT_ROOM))

    def _reject(self, data: bytes) -> None:
        with contextlib.suppress(pyverbs.PyverbsRDMAError):  # the peer has given up already
            self._cmid.reject(wire.REJECTION + data)
        self.resource.destroy()

    def _release(self) -> None:
        if not self._accepted:
            self._cmid.close()
