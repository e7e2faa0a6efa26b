"""A MAD of any length, with its address and the outcome of sending it."""

import errno
from enum import IntEnum
from typing import Any, TypeVar

from pyverbs import GID, ArgumentError, ArgumentTypeError, GlobalRoute
from pyverbs._support.checks import integer
from pyverbs.mad.formats.constants import (
    GSI_Q_KEY,
    HEADER_SIZE,
    OUI_CLASSES,
    RMPP_HEADER_END,
    SMP_CLASSES,
    Method,
    MgmtClass,
    data_offset,
    name_of,
)
from pyverbs.mad.formats.errors import as_bytes
from pyverbs.mad.formats.headers import DirectedSmp, MadHeader, header_of
from pyverbs.mad.formats.layout import Layout
from pyverbs.mad.protocol.address import Address, Route
from pyverbs.mad.protocol.errors import MadCancelledError, MadError, MadTimeoutError, RmppError, describe_status

L = TypeVar("L", bound=Layout)
MAX_TIMEOUT_MS = 3_600_000
_RANGES = {
    "remote_qp": 0xFFFFFF,
    "remote_q_key": 0xFFFFFFFF,
    "remote_lid": 0xFFFF,
    "pkey_index": 0xFFFF,
    "service_level": 15,
    "path_bits": 127,
}


class Status(IntEnum):
    """How a send ended. This is not the status in a MAD's header."""

    DONE = 0
    FAILED = errno.EIO
    ABORTED = errno.ECONNABORTED
    TIMED_OUT = errno.ETIMEDOUT
    PENDING = errno.EINPROGRESS
    CANCELLED = errno.ECANCELED


class MadStatusError(MadError):
    """The answer carries an error `status`; `response` is all of it."""

    status: int
    response: "Message"


_ERRORS = {Status.TIMED_OUT: MadTimeoutError, Status.CANCELLED: MadCancelledError, Status.ABORTED: RmppError}


class Message:
    """`buf` holds the headers once, then all the data; `length` is how much of it counts.

    A request waits `timeout_ms` for its response, and is sent up to `retries` more times; with 0 it waits for none.
    `remote_qp` defaults to 0 for an SMP and to 1 otherwise. `reason` explains a `status` other than DONE.
    """

    __slots__ = (
        "_data_offset",
        "_length",
        "buf",
        "context",
        "global_route",
        "path_bits",
        "pkey_index",
        "reason",
        "remote_lid",
        "remote_q_key",
        "remote_qp",
        "retries",
        "send_context",
        "service_level",
        "status",
        "timeout_ms",
    )

    def __init__(
        self,
        buf: object,
        *,
        length: int | None = None,
        context: Any = None,
        timeout_ms: int = 1000,
        retries: int = 3,
        remote_qp: int | None = None,
        remote_q_key: int = GSI_Q_KEY,
        remote_lid: int = 0,
        pkey_index: int = 0,
        service_level: int = 0,
        path_bits: int = 0,
        global_route: GlobalRoute | None = None,
    ) -> None:
        self.buf = buf if type(buf) is bytearray else bytearray(as_bytes(buf, "buf"))
        self._length = length
        self._data_offset = 0
        self.context = context
        self.send_context: Any = None
        self.timeout_ms = timeout_ms
        self.retries = retries
        self.status = Status.DONE
        self.reason = ""
        if remote_qp is None:
            remote_qp = 0 if len(self.buf) > 1 and self.buf[1] in SMP_CLASSES else 1
        self.remote_qp = remote_qp
        self.remote_q_key = remote_q_key
        self.remote_lid = remote_lid
        self.pkey_index = pkey_index
        self.service_level = service_level
        self.path_bits = path_bits
        self.global_route = global_route

    @classmethod
    def build(
        cls,
        mgmt_class: int,
        method: int,
        attribute: Layout | type[Layout] | int,
        data: object = None,
        *,
        modifier: int = 0,
        class_version: int | None = None,
        oui: int | None = None,
        rmpp: bool = False,
        **options: Any,
    ) -> "Message":
        """Puts the class's headers before the data. `attribute` is an ID, a format, or a format filled in.

        `rmpp` makes room for an RMPP header in a class that has none as standard. `options` are those of Message.
        """
        if (oui is None) == (mgmt_class in OUI_CLASSES):
            raise ArgumentError("the vendor classes 0x30 to 0x4f need an oui, and no other class takes one")
        header = MadHeader(
            base_version=1,
            mgmt_class=mgmt_class,
            class_version=1 + (mgmt_class == MgmtClass.SUBNET_ADMIN) if class_version is None else class_version,
            method=method,
            attribute_id=getattr(attribute, "ATTRIBUTE_ID", attribute),
            attribute_modifier=modifier,
        )
        if data is None:
            data = attribute if isinstance(attribute, Layout) else b""
        offset = data_offset(mgmt_class, rmpp)
        message = cls(bytearray(bytes(header).ljust(offset, b"\0") + as_bytes(data, "data")), **options)
        message._data_offset = offset
        if oui is not None:
            message.buf[RMPP_HEADER_END:offset] = integer(oui, "oui", 0xFFFFFF).to_bytes(4, "big")
        return message

    @classmethod
    def at(cls, buf: bytearray, address: Address, offset: int = 0) -> "Message":
        """A message from or to `address`, whose data starts at `offset` if that is not the class's own."""
        message = cls(buf, remote_qp=address[0], remote_q_key=address[1], remote_lid=address[2])
        _, _, _, message.pkey_index, message.service_level, message.path_bits, route = address
        message._data_offset = offset
        if route:
            message.global_route = route.to_global_route()
        return message

    @property
    def length(self) -> int:
        """How much of `buf` counts."""
        return len(self.buf) if self._length is None else self._length

    @length.setter
    def length(self, value: int) -> None:
        self._length = value

    @property
    def address(self) -> Address:
        """All the fields that say where, checked."""
        qp, q_key, lid = self.remote_qp, self.remote_q_key, self.remote_lid
        index, level, bits = self.pkey_index, self.service_level, self.path_bits
        try:  # one test for the usual case; a negative number fails it too
            suspect = bool(qp >> 24 | q_key >> 32 | (lid | index) >> 16 | level >> 4 | bits >> 7)
        except TypeError:
            suspect = True
        if suspect:
            qp, q_key, lid, index, level, bits = (integer(getattr(self, n), n, high) for n, high in _RANGES.items())
        route, given = None, self.global_route
        if given is not None:
            if not isinstance(given, GlobalRoute):
                raise ArgumentTypeError(f"global_route must be a pyverbs.GlobalRoute, not {type(given).__name__}")
            gid = bytes(GID(given.dgid))
            route = Route(gid, given.flow_label, given.sgid_index, given.hop_limit, given.traffic_class)
        return Address(qp, q_key, lid, index, level, bits, route)

    @property
    def header(self) -> MadHeader | DirectedSmp:
        """A copy of the headers, in the format of the MAD's class."""
        layout = header_of(MadHeader.from_bytes(self.buf).mgmt_class)
        return layout.from_bytes(self.buf[: layout.SIZE].ljust(layout.SIZE, b"\0"))

    @property
    def data_offset(self) -> int:
        """Where in `buf` the data starts."""
        return self._data_offset or (data_offset(self.buf[1]) if len(self.buf) > 1 else HEADER_SIZE)

    @property
    def has_room_for_rmpp(self) -> bool:
        """False if it was built with its data where an RMPP header would go."""
        return not 0 < self._data_offset < data_offset(self.buf[1], rmpp=True)

    @property
    def data(self) -> bytes:
        """What follows the headers. Only RMPP keeps its length: a single MAD arrives padded with zeros."""
        return bytes(self.buf[self.data_offset : self.length])

    def unpack(self, layout: type[L]) -> L:
        """A copy of the data, in this format."""
        return layout.from_bytes(self.buf, self.data_offset)

    def error(self) -> MadError | None:
        """Why its send failed, or the error status in its header."""
        if self.status:
            return _ERRORS.get(self.status, MadError)(f"{self._summary()}: {self.reason or self.status.name}")
        buf = self.buf
        if status := (buf[4] << 8 | buf[5]) & (0x7FFF if buf[1] == 0x81 else 0xFFFF):
            error = MadStatusError(f"{self._summary()}: {describe_status(status, buf[1])}")
            error.status, error.response = status, self
            return error
        return None

    def check(self) -> "Message":
        """Returns this message, or raises its error()."""
        if error := self.error():
            raise error
        return self

    def _summary(self) -> str:
        buf = self.buf
        if len(buf) < HEADER_SIZE:
            return f"{len(buf)} bytes"
        where = f"GID {self.global_route.dgid}" if self.global_route else f"LID {self.remote_lid}"
        if buf[1] == MgmtClass.SUBNET_DIRECTED:
            where = "path " + ",".join(map(str, [0, *buf[129 : 129 + buf[7]]]))
        elif self.remote_qp not in (0, 1):
            where += f", QP {self.remote_qp}"
        what = f"attribute {buf[16] << 8 | buf[17]:#06x} of class {name_of(MgmtClass, buf[1])}"
        return f"{name_of(Method, buf[3])}, {what}, at {where}"

    def __repr__(self) -> str:
        return f"<Message {self._summary()}; {self.length} bytes, {self.status.name}>"
