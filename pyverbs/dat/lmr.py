"""Local memory regions, and ranges of them."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, TypeAlias

import pyverbs
from pyverbs import enums
from pyverbs.dat._engine import arguments
from pyverbs.dat._engine.memory import LocalRange
from pyverbs.dat._engine.resource import Resource
from pyverbs.dat.constants import HandleType, Privilege
from pyverbs.dat.errors import InvalidParameterError, PrivilegesViolationError, translate, translated
from pyverbs.dat.handle import Handle, check_handle
from pyverbs.dat.ia import IA
from pyverbs.dat.pz import PZ

if TYPE_CHECKING:
    from typing_extensions import Buffer

REMOTE = Privilege.REMOTE_READ | Privilege.REMOTE_WRITE | Privilege.REMOTE_ATOMIC
_LOCAL = Privilege.LOCAL_READ | Privilege.LOCAL_WRITE
_WRITTEN = Privilege.LOCAL_WRITE | Privilege.REMOTE_WRITE | Privilege.REMOTE_ATOMIC


class Segment(LocalRange):
    """A range of an LMR's bytes, from lmr[a:b]: DAT's LMR triplet."""

    __slots__ = ("lmr",)

    lmr: LMR
    length: int

    def __getitem__(self, key: slice) -> Segment:
        part = Segment()
        try:
            part.memory = self.memory[key]
        except pyverbs.PyverbsError as error:
            raise translate(error) from error
        part.lmr, part.region, part.length = self.lmr, self.region, len(part.memory)
        part.source_in, part.sink_in = self.source_in, self.sink_in
        return part

    @property
    def view(self) -> memoryview:
        """The bytes themselves."""
        self.region.check_open()
        return memoryview(self.memory)

    def __bytes__(self) -> bytes:
        return self.view.tobytes()

    def remote(self) -> pyverbs.RemoteBuffer:
        """DAT's RMR triplet, for the peer. Its key opens the whole LMR; an RMR opens only a part."""
        self.region.check_open()
        if not self.lmr.privileges & REMOTE:
            raise PrivilegesViolationError(
                "this LMR is closed to peers; make it with Privilege.REMOTE_READ, REMOTE_WRITE or REMOTE_ATOMIC"
            )
        return self.memory.remote()

    def __repr__(self) -> str:
        return f"<Segment [{self.memory.offset}:{self.memory.offset + self.length}] of {self.lmr!r}>"


Local: TypeAlias = Segment | Sequence[Segment]


class LMR(Handle, Segment):
    """Registers a contiguous buffer in place. By default it can be sent from and, if writable, received into."""

    handle_type = HandleType.LMR
    ia: IA

    def __init__(self, pz: PZ, buffer: Buffer, privileges: Privilege | None = None) -> None:
        check_handle(pz, HandleType.PZ, "pz")
        adapter = pz.resource.adapter
        wanted = Privilege(arguments.flags(0 if privileges is None else privileges, "privileges", int(_LOCAL | REMOTE)))
        writable, windows = _is_writable(buffer), adapter.limits.max_mw > 0
        if privileges is None:
            wanted = _LOCAL if writable else Privilege.LOCAL_READ
        elif Privilege.LOCAL_WRITE in wanted and not writable:
            raise InvalidParameterError("LOCAL_WRITE needs a writable buffer, such as a bytearray")
        access = enums.IBV_ACCESS_LOCAL_WRITE * bool(wanted & _WRITTEN) | enums.IBV_ACCESS_MW_BIND * (
            writable and windows
        )
        with translated():
            self.mr = pz.pd.register(
                buffer,
                remote_read=Privilege.REMOTE_READ in wanted,
                remote_write=Privilege.REMOTE_WRITE in wanted,
                atomic=Privilege.REMOTE_ATOMIC in wanted,
                access=access,
            )
            self.lmr, self.length, self.memory, self._lkey = self, self.mr.length, self.mr[:], self.mr.lkey
        self.pz, self.privileges = pz, wanted
        self.source_in = pz.pd if Privilege.LOCAL_READ in wanted else None
        self.sink_in = pz.pd if Privilege.LOCAL_WRITE in wanted else None
        self.region = resource = Resource(adapter, self.handle_type, self, self._release)
        adapter.regions[self._lkey] = self
        self._open(resource, pz)

    def _release(self) -> None:
        adapter = self.resource.adapter
        adapter.regions.pop(self._lkey, None)
        if adapter.read_sinks is not None:
            adapter.read_sinks.forget(self.mr)
        self.mr.close()


def _is_writable(buffer: Buffer) -> bool:
    try:
        with memoryview(buffer) as view:
            return not view.readonly
    except (TypeError, ValueError, BufferError):
        return True  # a tensor, or something that the core will refuse in better words
