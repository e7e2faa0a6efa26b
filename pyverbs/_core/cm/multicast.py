"""The multicast groups that an id has joined."""

import errno
import itertools
from dataclasses import dataclass

from pyverbs import librdmacm_enums as ce
from pyverbs._core.cm import address, errors
from pyverbs._core.cm.address import Address, AddrInfo
from pyverbs._core.cm.params import JoinMCAttrEx
from pyverbs._core.diagnostics import explain
from pyverbs._core.verbs import Attachment, RawId
from pyverbs._support.checks import instance
from pyverbs._support.errors import ArgumentError

_ADDRESS_AND_FLAGS = ce.RDMA_CM_JOIN_MC_ATTR_ADDRESS | ce.RDMA_CM_JOIN_MC_ATTR_JOIN_FLAGS
_numbers = itertools.count(1)


@dataclass
class Group:
    address: Address
    receives: bool
    context: object
    attachment: Attachment | None = None


def _group_address(info: object) -> Address:
    info = instance(info, AddrInfo, "addr")
    return address.either(info.destination, info.source)


def join_attr(addr: AddrInfo | None, mc_attr: JoinMCAttrEx | None) -> JoinMCAttrEx:
    """One form for the two ways to name a group."""
    if (addr is None) == (mc_attr is None):
        raise ArgumentError("join_multicast() needs either addr= or mc_attr=")
    return instance(mc_attr, JoinMCAttrEx, "mc_attr") if addr is None else JoinMCAttrEx(addr, _ADDRESS_AND_FLAGS)


class Groups:
    def __init__(self, raw: RawId) -> None:
        self._raw = raw
        self._joined: dict[int, Group] = {}

    def get(self, number: int) -> Group | None:
        """The group that an event names, unless it has been left."""
        return self._joined.get(number)

    def join(self, attr: JoinMCAttrEx, context: object) -> None:
        group, number = _group_address(attr.addr), next(_numbers)
        self._joined[number] = Group(group, attr.join_flags != ce.RDMA_MC_JOIN_FLAG_SENDONLY_FULLMEMBER, context)
        if code := self._raw.join(address.pack(group), attr.comp_mask, attr.join_flags, number):
            del self._joined[number]
            order = "it needs a bound id of RDMA_PS_UDP, a multicast address, and both bits of comp_mask"
            raise errors.step_failure(f"join the group {group[0]}", code, order)

    def leave(self, addr: AddrInfo) -> None:
        wanted = _group_address(addr)
        if code := self._raw.leave(address.pack(wanted)):
            cause = "this id has not joined it" if code == errno.EADDRNOTAVAIL else None
            raise explain.failure(f"leave the group {wanted[0]}", code, cause)
        for number, group in list(self._joined.items()):
            if group.address == wanted:
                self._detach(number)
                break

    def close(self) -> None:
        for number in list(self._joined):
            self._detach(number)

    def _detach(self, number: int) -> None:
        group = self._joined.pop(number, None)
        if group and group.attachment:
            group.attachment.close()
