"""Remote memory regions, which verbs calls memory windows."""

from typing import Any

import pyverbs
from pyverbs import enums
from pyverbs.dat import arguments
from pyverbs.dat.constants import DTO, EventNumber, HandleType, Privilege, ReturnSubtype, Stream
from pyverbs.dat.dispatcher import taking
from pyverbs.dat.endpoint import EP
from pyverbs.dat.errors import InvalidParameterError, ProtectionViolationError
from pyverbs.dat.handle import Handle, changing, live
from pyverbs.dat.memory import PZ, REMOTE, Segment, usable
from pyverbs.dat.requests import Request

_ACCESS = {
    Privilege.REMOTE_READ: enums.IBV_ACCESS_REMOTE_READ,
    Privilege.REMOTE_WRITE: enums.IBV_ACCESS_REMOTE_WRITE,
    Privilege.REMOTE_ATOMIC: enums.IBV_ACCESS_REMOTE_ATOMIC,
}


class BindEvent(Request):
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

    def __init__(self, pz: PZ) -> None:
        with changing(pz, PZ, "pz") as ia:
            self.pz, self.mw = pz, pyverbs.MW(pz.pd, enums.IBV_MW_TYPE_1)
            self._join(ia, pz)

    def bind(
        self, ep: EP, segment: Segment, privileges: Privilege, cookie: object = None, flags: int = 0
    ) -> pyverbs.RemoteBuffer:
        """Posts the bind on a connected `ep`. What it returns may be sent on that endpoint at once."""
        with changing(self, RMR, "rmr"):
            wanted = arguments.flags(privileges, "privileges", int(Privilege.ALL | REMOTE))
            access = sum(bit for privilege, bit in _ACCESS.items() if wanted & privilege)
            if not access:
                raise InvalidParameterError("privileges must hold REMOTE_READ, REMOTE_WRITE or REMOTE_ATOMIC")
            if wanted & Privilege.REMOTE_READ:
                usable(segment, self.pz, fills=False)
            if wanted & (Privilege.REMOTE_WRITE | Privilege.REMOTE_ATOMIC):
                usable(segment, self.pz, fills=True)
            if not segment.lmr.mr.access & enums.IBV_ACCESS_MW_BIND:
                raise InvalidParameterError("an RMR cannot be bound to read-only memory; register a writable buffer")
            address = segment._raw.addr
            self._post(ep, pyverbs.MWBindInfo(segment.lmr.mr, address, segment.length, access), cookie, flags)
            self._depend_on(self.pz, segment.lmr)
            return pyverbs.RemoteBuffer(address, segment.length, self.mw.rkey)

    def unbind(self, ep: EP, cookie: object = None, flags: int = 0) -> None:
        with changing(self, RMR, "rmr"):
            self._post(ep, pyverbs.MWBindInfo(None, 0, 0, 0), cookie, flags)
            self._depend_on(self.pz)

    def _post(self, ep: EP, info: pyverbs.MWBindInfo, cookie: object, flags: int) -> None:
        if live(ep, EP, "ep", self.ia).pz is not self.pz:
            raise ProtectionViolationError(
                "the endpoint is in another protection zone; make the RMR from its", ReturnSubtype.PROTECTION_WRITE
            )
        taking(ep.request_evd, Stream.RMR_BIND, "the endpoint's request_evd", self.ia)
        if not ep._sending:
            raise ep._wrong_state("bind an RMR", "it must be connected")
        ep.post(BindEvent(self, info), (), None, cookie, flags)

    def _release(self) -> None:
        self.mw.close()
