"""Joining and leaving multicast groups."""

import errno
import itertools
from dataclasses import dataclass

from pyverbs import librdmacm_enums as ce
from pyverbs._core.cm import address, errors
from pyverbs._core.cm.address import Address, AddrInfo
from pyverbs._core.cm.base import IdBase
from pyverbs._core.cm.events import CMEvent, UDParam
from pyverbs._core.cm.params import JoinMCAttrEx
from pyverbs._core.diagnostics import explain
from pyverbs._core.verbs import Attachment
from pyverbs._support.deadline import Deadline
from pyverbs._support.errors import ArgumentError, ArgumentTypeError, PyverbsError

_ADDRESS_AND_FLAGS = ce.RDMA_CM_JOIN_MC_ATTR_ADDRESS | ce.RDMA_CM_JOIN_MC_ATTR_JOIN_FLAGS
_numbers = itertools.count(1)


@dataclass
class _Group:
    place: Address
    receives: bool
    context: object
    attachment: Attachment | None = None


def _place(info: object) -> Address:
    info = address.checked_info(info, "addr")
    return address.either(info.destination, info.source)


class Member(IdBase):
    ud_param: UDParam | None = None
    """Where datagrams go, from the last connect() or join_multicast() that completed."""
    _groups: dict[int, _Group]

    def join_multicast(
        self,
        addr: AddrInfo | None = None,
        mc_attr: JoinMCAttrEx | None = None,
        context: object = 0,
        *,
        timeout: float | None = None,
    ) -> None:
        """Joins the group of `addr` or of `mc_attr`. The id's QP is attached when the event is read."""
        deadline = Deadline(timeout)
        if (addr is None) == (mc_attr is None):
            raise ArgumentError("join_multicast() needs either addr= or mc_attr=")
        if mc_attr is not None and not isinstance(mc_attr, JoinMCAttrEx):
            raise ArgumentTypeError(f"mc_attr must be JoinMCAttrEx, not {type(mc_attr).__name__}")
        place, number = _place(mc_attr.addr if mc_attr else addr), next(_numbers)
        mask, flags = (mc_attr.comp_mask, mc_attr.join_flags) if mc_attr else (_ADDRESS_AND_FLAGS, 0)
        self._need_pd()
        self._groups[number] = _Group(place, flags != ce.RDMA_MC_JOIN_FLAG_SENDONLY_FULLMEMBER, context)
        if code := self._raw.join(address.pack(place), mask, flags, number):
            del self._groups[number]
            order = "it needs a bound id of RDMA_PS_UDP, a multicast address, and both bits of comp_mask"
            raise errors.step_failure(f"join the group {place[0]}", code, order)
        self._complete(deadline, "the group's answer", ce.RDMA_CM_EVENT_MULTICAST_JOIN)

    def leave_multicast(self, addr: AddrInfo) -> None:
        place = _place(addr)
        if code := self._raw.leave(address.pack(place)):
            cause = "this id has not joined it" if code == errno.EADDRNOTAVAIL else None
            raise explain.failure(f"leave the group {place[0]}", code, cause)
        for number, group in list(self._groups.items()):
            if group.place == place:
                self._detach(number)
                break

    def _detach(self, number: int) -> None:
        group = self._groups.pop(number, None)
        if group and group.attachment:
            group.attachment.close()

    def _hear_of_group(self, event: CMEvent) -> None:
        group = self._groups.get(event._raw.group)
        if group is None:
            return
        event.context, event._peer = group.context, group.place[0]
        if event.event_type == ce.RDMA_CM_EVENT_MULTICAST_JOIN:
            self.ud_param = UDParam(event)
            try:
                if self._qp is not None and group.receives:
                    group.attachment = Attachment(self._qp, self.ud_param.ah_attr)
            except PyverbsError as error:
                event.event_type = ce.RDMA_CM_EVENT_MULTICAST_ERROR
                event.status = -getattr(error, "error_code", errno.EINVAL)
