"""Work requests, and what they point to."""

from __future__ import annotations

import contextlib
import weakref
from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING, Any

import pyverbs as v
from pyverbs import libibverbs_enums as e
from pyverbs._support.checks import instance, number
from pyverbs.rdmav._shape import Member, Nested, Structure, alias, argument, core_of, group

if TYPE_CHECKING:
    from typing_extensions import Self

__all__ = [
    "rdmav_data_buf",
    "rdmav_mw_bind",
    "rdmav_mw_bind_info",
    "rdmav_ops_wr",
    "rdmav_recv_wr",
    "rdmav_send_wr",
    "rdmav_sge",
]

_MOST_SGES = 1 << 16


class rdmav_sge(Structure, v.SGE):
    """struct ibv_sge. A change reaches each request whose `sg_list` points to it, as in C."""

    def __init__(self, addr: int = 0, length: int = 0, lkey: int = 0) -> None:
        v.SGE.__init__(self, addr, length, lkey)

    def watch(self, entries: _SGList) -> None:
        """@private"""
        self._state.setdefault("lists", weakref.WeakValueDictionary())[id(entries)] = entries

    if not TYPE_CHECKING:

        def __setattr__(self, name, value):
            super().__setattr__(name, value)
            if name[0] != "_" and hasattr(self, "_kept"):
                for entries in list(self._kept["lists"].values()):
                    entries.changed()


class _SGList(list[v.SGE]):
    """A request's array of SGEs. The core copies them, so each change is copied again."""

    def __init__(self, request: _Request, entries: Iterable[v.SGE]) -> None:
        self._request = weakref.ref(request)
        super().__init__(map(self._watched, entries))

    def _watched(self, entry: v.SGE) -> v.SGE:
        instance(entry, v.SGE, "each item of sg_list")
        own: Any = entry if isinstance(entry, Structure) else rdmav_sge(entry.addr, entry.length, entry.lkey)
        own.watch(self)
        return own  # type: ignore[no-any-return]

    def __setitem__(self, index: Any, entry: Any) -> None:
        super().__setitem__(index, map(self._watched, entry) if isinstance(index, slice) else self._watched(entry))
        self.changed()

    def changed(self) -> None:
        if (request := self._request()) is not None and request.sg_list is self:
            request._load(self, request.num_sge)


def _copies(entries: Iterable[v.SGE]) -> list[v.SGE]:
    checked = (instance(entry, v.SGE, "each item of sg_list") for entry in entries)
    return [v.SGE(entry.addr, entry.length, entry.lkey) for entry in checked]


class _Request(Structure):
    """C's names for what every request has. It behaves as the core's class until it is used as only C allows.

    Attributes:
        next: C's name for `next_wr`.
    """

    next = alias("next_wr")

    @classmethod
    def zeroed(cls, **fields: Any) -> Self:
        """C's `= { .field = value }`: every other field is 0, and `sg_list` points to the SGEs of a list too."""
        request = cls.__new__(cls)
        request._state.update(zeroed=True, sges=_SGList(request, ()))
        request._fill(fields)
        return request

    def _load(self, entries: list[v.SGE], count: int) -> None:
        # With too few, sg_list may come next; until then a post fails, as it would on C's null pointer.
        loaded = entries[:count] if count <= len(entries) else [v.SGE(0, 1, 0xFFFFFFFF)] * count
        core_of(self).sg_list.__set__(self, loaded)

    @property
    def sg_list(self) -> list[v.SGE]:
        """Points to a single SGE, and after zeroed() to those of a list. Otherwise a list is copied, in and out."""
        entries: list[v.SGE] = self._state.get("sges", core_of(self).sg_list.__get__(self))
        return entries if isinstance(entries, _SGList) else _copies(entries)

    @sg_list.setter
    def sg_list(self, value: Sequence[v.SGE] | v.SGE | None) -> None:
        state = self._state
        entries: list[v.SGE]
        if isinstance(value, v.SGE):
            entries = _SGList(self, [value])
        elif "zeroed" in state or "count" in state:
            given = () if value is None else value if isinstance(value, Iterable) else [value]
            entries = _SGList(self, given) if "zeroed" in state else _copies(given)
        else:
            core_of(self).sg_list.__set__(self, value)
            state.pop("sges", None)
            return
        count = state.get("count", len(entries))
        if self.num_sge > max(len(entries), len(self.sg_list)):
            raise v.BoundsError(f"num_sge is {count}, but sg_list has {len(entries)} SGEs")
        self._load(entries, min(count, len(entries)))
        state["sges"] = entries

    @property
    def num_sge(self) -> int:
        """Assigning `sg_list` sets it too, unless it was set in C's way: ahead of its SGEs, or beside a pointer."""
        count: int = core_of(self).num_sge.__get__(self)
        return count

    @num_sge.setter
    def num_sge(self, value: int) -> None:
        count = number(value, "num_sge", _MOST_SGES)
        if "sges" not in self._state:
            with contextlib.suppress(v.BoundsError):
                core_of(self).num_sge.__set__(self, count)
                return
        entries = self.sg_list
        self._load(entries, count)
        self._state.update(sges=entries, count=count)


class rdmav_recv_wr(_Request, v.RecvWR):
    """struct ibv_recv_wr."""

    def __init__(
        self,
        wr_id: int = 0,
        num_sge: int = 0,
        sg: Sequence[v.SGE] | None = None,
        next_wr: v.RecvWR | None = None,
        **fields: Any,
    ) -> None:
        v.RecvWR.__init__(self, wr_id, 0 if sg is None else num_sge, sg, next_wr)
        if fields or (num_sge and sg is None):
            self._fill(_with_count(fields, sg, num_sge))


def _with_count(fields: dict[str, Any], sg: object, num_sge: int) -> dict[str, Any]:
    return {"num_sge": num_sge, **fields} if num_sge and sg is None else fields


class rdmav_mw_bind_info(Nested, v.MWBindInfo):
    """struct ibv_mw_bind_info."""

    _fields = ("mr", "addr", "length", "mw_access_flags")
    mr, addr, length, mw_access_flags = argument(*_fields)

    def __init__(self, mr: v.MR | None = None, addr: int = 0, length: int = 0, mw_access_flags: int = 0) -> None:
        v.MWBindInfo.__init__(self, mr, addr, length, mw_access_flags)


_NO_RANGE = v.MWBindInfo(None, 0, 0, 0)


class rdmav_mw_bind(Structure, v.MWBind):
    """struct ibv_mw_bind."""

    info, send_flags, wr_id = argument("info", "send_flags", "wr_id")
    bind_info = Member(rdmav_mw_bind_info, lambda bind: bind.info, lambda bind, info: setattr(bind, "info", info))

    @classmethod
    def zeroed(cls, **fields: Any) -> rdmav_mw_bind:
        """The constructor, whose defaults are all 0."""
        return cls(**fields)

    def __init__(self, info: v.MWBindInfo | None = None, send_flags: int = 0, wr_id: int = 0, **fields: Any) -> None:
        v.MWBind.__init__(self, _NO_RANGE if info is None else info, send_flags, wr_id)
        self._fill(fields)


def _operand(setter: str, index: int, *defaults: Any) -> Any:
    """A member that the core takes only with its neighbours, as argument `index` of `setter`, and does not show."""

    def read(self: rdmav_send_wr) -> Any:
        return self._state.get(setter, defaults)[index]

    def write(self: rdmav_send_wr, value: Any) -> None:
        values = list(self._state.get(setter, defaults))
        values[index] = value
        getattr(self, setter)(*values)

    return property(read, write)


class rdmav_send_wr(_Request, v.SendWR):
    """struct ibv_send_wr, but for `tso`: rdmav_wr_send_tso() sends that.

    Attributes:
        invalidate_rkey: The key that an invalidation revokes. As in C, it shares its place with `imm_data`.
        wr: The target, nested as in C: `wr.rdma`, `wr.atomic` or `wr.ud`.
        qp_type: `qp_type.xrc.remote_srqn` is the peer's SRQ that an XRC request goes to.
        bind_mw: The `mw`, the new `rkey` and the `bind_info` of a type 2 window's bind.
    """

    def __init__(
        self,
        wr_id: int = 0,
        opcode: int = e.IBV_WR_SEND,
        num_sge: int = 0,
        imm_data: int = 0,
        sg: Sequence[v.SGE] | None = None,
        send_flags: int = e.IBV_SEND_SIGNALED,
        next_wr: v.SendWR | None = None,
        **fields: Any,
    ) -> None:
        v.SendWR.__init__(self, wr_id, opcode, 0 if sg is None else num_sge, imm_data, sg, send_flags, next_wr)
        if fields or (num_sge and sg is None):
            self._fill(_with_count(fields, sg, num_sge))

    _remote_addr = property(lambda wr: wr.rdma_remote_addr, lambda wr, addr: wr.set_wr_rdma(wr.rdma_rkey, addr))
    _rkey = property(lambda wr: wr.rdma_rkey, lambda wr, rkey: wr.set_wr_rdma(rkey, wr.rdma_remote_addr))
    _compare_add, _swap = (_operand("_set_atomic", index, 0, 0) for index in range(2))
    _ah, _remote_qpn, _remote_qkey = (_operand("_set_ud", index, None, 0, 0) for index in range(3))
    _mw, _bind_key, _bind_range = (_operand("_set_bind", index, None, None, _NO_RANGE) for index in range(3))
    _remote_srqn = _operand("set_qp_type_xrc", 0, 0)
    _bind_info = Member(
        rdmav_mw_bind_info, lambda wr: wr._bind_range, lambda wr, info: setattr(wr, "_bind_range", info)
    )

    invalidate_rkey = alias("imm_data")
    wr = group(
        rdma=group(remote_addr="_remote_addr", rkey="_rkey"),
        atomic=group(remote_addr="_remote_addr", compare_add="_compare_add", swap="_swap", rkey="_rkey"),
        ud=group(ah="_ah", remote_qpn="_remote_qpn", remote_qkey="_remote_qkey"),
    )
    qp_type = group(xrc=group(remote_srqn="_remote_srqn"))
    bind_mw = group(mw="_mw", rkey="_bind_key", bind_info="_bind_info")

    def _set_atomic(self, compare_add: int, swap: int) -> None:
        self.set_wr_atomic(self.rdma_rkey, self.rdma_remote_addr, compare_add, swap)

    def _set_ud(self, ah: v.AH | None, qpn: int, qkey: int) -> None:
        values = ah, number(qpn, "remote_qpn", 0xFFFFFFFF), number(qkey, "remote_qkey", 0xFFFFFFFF)
        if ah is not None:
            v.SendWR.set_wr_ud(self, ah, qpn, qkey)
        self._state["_set_ud"] = values

    def _set_bind(self, mw: v.MW | None, rkey: int | None, info: v.MWBindInfo) -> None:
        if mw is not None:
            v.SendWR.set_bind_wr(self, mw, info)
        if rkey is not None:
            self._rkey = rkey
        self._state["_set_bind"] = mw, rkey, info

    def set_wr_atomic(self, rkey: Any, addr: Any, compare_add: Any, swap: Any = 0) -> None:
        """Names an atomic's 8 remote bytes, and its operands."""
        super().set_wr_atomic(rkey, addr, compare_add, swap)
        self._state["_set_atomic"] = compare_add, swap

    def set_wr_ud(self, ah: v.AH, rqpn: Any, rqkey: Any) -> None:
        """Names a datagram's destination."""
        self._set_ud(instance(ah, v.AH, "ah"), rqpn, rqkey)

    def set_bind_wr(self, mw: v.MW, bind_info: v.MWBindInfo) -> None:
        """Sets up the bind of a type 2 window, under its next key, which `rkey` then gives."""
        self._set_bind(instance(mw, v.MW, "mw"), None, bind_info)

    def set_qp_type_xrc(self, remote_srqn: Any) -> None:
        """Names the peer's SRQ that an XRC request goes to."""
        super().set_qp_type_xrc(remote_srqn)
        self._state["set_qp_type_xrc"] = (remote_srqn,)


class rdmav_ops_wr(_Request, v.OpsWr):
    """struct ibv_ops_wr.

    Attributes:
        tm: `unexpected_cnt`, `handle` and, under `add`, the tag and its buffers, nested as in C.
    """

    tm = group(
        unexpected_cnt="unexpected_cnt",
        handle="handle",
        add=group(recv_wr_id="recv_wr_id", sg_list="sg_list", num_sge="num_sge", tag="tag", mask="mask"),
    )

    def __init__(
        self,
        wr_id: int = 0,
        opcode: int = e.IBV_WR_TAG_ADD,
        flags: int = e.IBV_OPS_SIGNALED,
        next_wr: v.OpsWr | None = None,
        unexpected_cnt: int = 0,
        recv_wr_id: int = 0,
        num_sge: int | None = None,
        tag: int = 0,
        mask: int = 0,
        sg_list: Sequence[v.SGE] | None = None,
        **fields: Any,
    ) -> None:
        v.OpsWr.__init__(self, wr_id, opcode, flags, next_wr, unexpected_cnt, recv_wr_id, num_sge, tag, mask, sg_list)
        self._fill(fields)


class rdmav_data_buf(Structure, v.DataBuffer):
    """struct ibv_data_buf."""

    addr, length = argument("addr", "length")

    def __init__(self, addr: int = 0, length: int = 0) -> None:
        v.DataBuffer.__init__(self, addr, length)
