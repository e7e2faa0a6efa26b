"""Remote memory regions, which verbs calls memory windows."""

from typing import Any

import pyverbs
from pyverbs import enums
from pyverbs.dat._engine import arguments
from pyverbs.dat._engine.memory import usable
from pyverbs.dat._engine.resource import Resource
from pyverbs.dat.constants import DTO, EventNumber, HandleType, Privilege, ReturnSubtype, Stream
from pyverbs.dat.ep import EP
from pyverbs.dat.errors import InvalidParameterError, ProtectionViolationError, translated
from pyverbs.dat.evd import queue_for
from pyverbs.dat.handle import Handle, check_handle
from pyverbs.dat.ia import IA
from pyverbs.dat.lmr import REMOTE, Segment
from pyverbs.dat.pz import PZ
from pyverbs.dat.requests import Request

_ACCESS = {
    Privilege.REMOTE_READ: enums.IBV_ACCESS_REMOTE_READ,
    Privilege.REMOTE_WRITE: enums.IBV_ACCESS_REMOTE_WRITE,
    Privilege.REMOTE_ATOMIC: enums.IBV_ACCESS_REMOTE_ATOMIC,
}


class BindEvent(Request):
    """The end of a bind or an unbind of `rmr`."""

    event_number = EventNumber.RMR_BIND_COMPLETION_EVENT
    operation = DTO.BIND_MW

    def __init__(self, rmr: "RMR", info: pyverbs.MWBindInfo) -> None:
        self.rmr, self._info = rmr, info

    def start(self, qp: pyverbs.QP, local: Any, remote: None, wr_id: int, flags: int) -> None:
        # Always fenced: DAT has a bind wait for the requests before it.
        qp.bind_mw(self.rmr.mw, pyverbs.MWBind(self._info, enums.IBV_SEND_SIGNALED | enums.IBV_SEND_FENCE, wr_id))


class RMR(Handle):
    """Opens a part of an LMR to peers, until it is bound elsewhere, unbound or closed. It closes with that LMR."""

    handle_type = HandleType.RMR
    ia: IA

    def __init__(self, pz: PZ) -> None:
        check_handle(pz, HandleType.PZ, "pz")
        with translated():
            self.pz, self.mw = pz, pyverbs.MW(pz.pd, enums.IBV_MW_TYPE_1)
        self._open(Resource(pz.resource.adapter, self.handle_type, self, self.mw.close), pz)

    def bind(
        self, ep: EP, segment: Segment, privileges: Privilege, cookie: object = None, flags: int = 0
    ) -> pyverbs.RemoteBuffer:
        """Posts the bind on a connected `ep`. What it returns may be sent on that endpoint at once."""
        return self.resource.change(self._bind, ep, segment, privileges, cookie, flags)

    def _bind(
        self, ep: EP, segment: Segment, privileges: Privilege, cookie: object, flags: int
    ) -> pyverbs.RemoteBuffer:
        wanted = arguments.flags(privileges, "privileges", int(Privilege.ALL | REMOTE))
        access = sum(bit for privilege, bit in _ACCESS.items() if wanted & privilege)
        if not access:
            raise InvalidParameterError("privileges must hold REMOTE_READ, REMOTE_WRITE or REMOTE_ATOMIC")
        if wanted & Privilege.REMOTE_READ:
            usable(segment, self.pz.pd, fills=False)
        if wanted & (Privilege.REMOTE_WRITE | Privilege.REMOTE_ATOMIC):
            usable(segment, self.pz.pd, fills=True)
        if not segment.lmr.mr.access & enums.IBV_ACCESS_MW_BIND:
            raise InvalidParameterError("an RMR cannot be bound to read-only memory; register a writable buffer")
        address = segment.memory.addr
        self._post(ep, pyverbs.MWBindInfo(segment.lmr.mr, address, segment.length, access), cookie, flags)
        self.resource.depend_on(self.pz.resource, segment.lmr.resource)
        return pyverbs.RemoteBuffer(address, segment.length, self.mw.rkey)

    def unbind(self, ep: EP, cookie: object = None, flags: int = 0) -> None:
        """Closes the part to peers again, by a request on a connected `ep`."""
        self.resource.change(self._unbind, ep, cookie, flags)

    def _unbind(self, ep: EP, cookie: object, flags: int) -> None:
        self._post(ep, pyverbs.MWBindInfo(None, 0, 0, 0), cookie, flags)
        self.resource.depend_on(self.pz.resource)

    def _post(self, ep: EP, info: pyverbs.MWBindInfo, cookie: object, flags: int) -> None:
        check_handle(ep, HandleType.EP, "ep", self.ia)
        if ep.pz is not self.pz:
            raise ProtectionViolationError(
                "the endpoint is in another protection zone; make the RMR from its", ReturnSubtype.PROTECTION_WRITE
            )
        queue_for(ep.request_evd, Stream.RMR_BIND, "the endpoint's request_evd", self.ia)
        if not ep.resource.can_send:
            raise ep.resource.wrong_state("bind an RMR", "it must be connected")
        ep.resource.post(BindEvent(self, info), (), None, cookie, flags)
