"""Protection zones and local memory regions."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, TypeAlias

import pyverbs
from pyverbs import enums
from pyverbs.dat import arguments
from pyverbs.dat.adapter import IA
from pyverbs.dat.constants import HandleType, Privilege, ReturnSubtype
from pyverbs.dat.errors import (
    InvalidParameterError,
    PrivilegesViolationError,
    ProtectionViolationError,
    translate,
)
from pyverbs.dat.handle import Handle, changing

if TYPE_CHECKING:
    from typing_extensions import Buffer

REMOTE = Privilege.REMOTE_READ | Privilege.REMOTE_WRITE | Privilege.REMOTE_ATOMIC
_LOCAL = Privilege.LOCAL_READ | Privilege.LOCAL_WRITE


class PZ(Handle):
    """A protection zone: the endpoints and the memory that may be used together."""

    handle_type = HandleType.PZ

    def __init__(self, ia: IA) -> None:
        with changing(ia, IA, "ia"):
            self.pd = pyverbs.PD(ia.context)
            self._join(ia, ia)

    def _release(self) -> None:
        self.pd.close()


class Segment:
    """A range of an LMR's bytes, from lmr[a:b]: DAT's LMR triplet."""

    __slots__ = ("_raw", "_sink_in", "_source_in", "length", "lmr")

    lmr: LMR
    length: int
    _raw: pyverbs.MRSlice
    # The LMR's zone if it allows that use, else None: a post checks zone and privilege in one comparison.
    _source_in: PZ | None
    _sink_in: PZ | None

    def __getitem__(self, key: slice) -> Segment:
        part = Segment()
        try:
            part._raw = self._raw[key]
        except pyverbs.PyverbsError as error:
            raise translate(error) from error
        part.lmr, part.length, part._source_in, part._sink_in = self.lmr, len(part._raw), self._source_in, self._sink_in
        return part

    @property
    def view(self) -> memoryview:
        """The bytes themselves."""
        self.lmr._check_open()
        return memoryview(self._raw)

    def __bytes__(self) -> bytes:
        return self.view.tobytes()

    def remote(self) -> pyverbs.RemoteBuffer:
        """DAT's RMR triplet, for the peer. Its key opens the whole LMR; an RMR opens only a part."""
        self.lmr._check_open()
        if not self.lmr.privileges & REMOTE:
            raise PrivilegesViolationError(
                "this LMR is closed to peers; make it with Privilege.REMOTE_READ, REMOTE_WRITE or REMOTE_ATOMIC"
            )
        return self._raw.remote()

    def __repr__(self) -> str:
        return f"<Segment [{self._raw.offset}:{self._raw.offset + self.length}] of {self.lmr!r}>"


Local: TypeAlias = Segment | Sequence[Segment]


class LMR(Handle, Segment):
    """Registers a contiguous buffer in place. By default it can be sent from and, if writable, received into."""

    handle_type = HandleType.LMR

    def __init__(self, pz: PZ, buffer: Buffer, privileges: Privilege | None = None) -> None:
        with changing(pz, PZ, "pz") as ia:
            wanted = Privilege(
                arguments.flags(0 if privileges is None else privileges, "privileges", int(_LOCAL | REMOTE))
            )
            writable, windows = _is_writable(buffer), ia._limits.max_mw > 0
            if privileges is None:
                wanted = _LOCAL if writable else Privilege.LOCAL_READ
            elif Privilege.LOCAL_WRITE in wanted and not writable:
                raise InvalidParameterError("LOCAL_WRITE needs a writable buffer, such as a bytearray")
            self.mr = pz.pd.register(
                buffer,
                remote_read=Privilege.REMOTE_READ in wanted,
                remote_write=Privilege.REMOTE_WRITE in wanted,
                atomic=Privilege.REMOTE_ATOMIC in wanted,
                access=enums.IBV_ACCESS_LOCAL_WRITE | enums.IBV_ACCESS_MW_BIND if writable and windows else None,
            )
            self.pz, self.privileges = pz, wanted
            self.lmr, self.length, self._raw = self, self.mr.length, self.mr[:]
            self._source_in = pz if Privilege.LOCAL_READ in wanted else None
            self._sink_in = pz if Privilege.LOCAL_WRITE in wanted else None
            self._join(ia, pz)

    def _release(self) -> None:
        self.mr.close()


def _is_writable(buffer: Buffer) -> bool:
    try:
        with memoryview(buffer) as view:
            return not view.readonly
    except (TypeError, ValueError, BufferError):
        return True  # a tensor, or something that the core will refuse in better words


def gather(local: object, pz: PZ, fills: bool) -> tuple[pyverbs.MRSlice | list[pyverbs.MRSlice], int]:
    """Checks the local side of a request, and returns it as the core takes it, with its length."""
    parts = [usable(part, pz, fills) for part in (local if isinstance(local, list | tuple) else [local])]
    slices = [part._raw for part in parts if part.length]
    return slices[0] if len(slices) == 1 else slices, sum(map(len, slices))


def usable(part: object, pz: PZ, fills: bool) -> Segment:
    if not isinstance(part, Segment):
        raise InvalidParameterError(
            f"local memory must be an LMR, a slice of one, or a list of those, not {type(part).__name__}"
        )
    part.lmr._check_open()
    use = "WRITE" if fills else "READ"
    if part.lmr.pz is not pz:
        raise ProtectionViolationError(
            "the LMR is in another protection zone; make it from the endpoint's", ReturnSubtype[f"PROTECTION_{use}"]
        )
    if (part._sink_in if fills else part._source_in) is None:
        raise PrivilegesViolationError(
            f"this request needs an LMR made with Privilege.LOCAL_{use}", ReturnSubtype[f"PRIVILEGES_{use}"]
        )
    return part
