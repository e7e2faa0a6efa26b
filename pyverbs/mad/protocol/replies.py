"""Building the response to a request."""

from typing import Any

from pyverbs import ArgumentError, ArgumentTypeError
from pyverbs._support.checks import integer
from pyverbs.mad.formats.constants import (
    HEADER_SIZE,
    MAD_SIZE,
    RMPP_DATA_OFFSETS,
    RMPP_HEADER_END,
    MgmtClass,
    data_offset,
    is_response,
    response_method,
)
from pyverbs.mad.formats.errors import as_bytes
from pyverbs.mad.formats.headers import MadHeader, SaHeader
from pyverbs.mad.protocol.message import Message


def _table(records: list[object]) -> tuple[bytes, int]:
    """The records, each padded to a multiple of 8 bytes, and that size."""
    raw = [as_bytes(record, "a record") for record in records]
    stride = -(-max(map(len, raw), default=0) // 8) * 8
    return b"".join(record.ljust(stride, b"\0") for record in raw), stride


def reply_to(
    request: Message,
    data: object,
    rmpp: frozenset[tuple[int, int]],
    *,
    status: int = 0,
    method: int | None = None,
    attribute_id: int | None = None,
    context: Any = None,
    timeout_ms: int = 1000,
    retries: int = 3,
) -> Message:
    if not isinstance(request, Message):
        raise ArgumentTypeError(f"request must be a Message, not {type(request).__name__}")
    header = MadHeader.from_bytes(request.buf)
    if is_response(request.buf):
        raise ArgumentError("this MAD is a response itself; only a request can be replied to")
    mgmt_class = header.mgmt_class
    directed = mgmt_class == MgmtClass.SUBNET_DIRECTED
    header.method = response_method(header.method) if method is None else method
    header.status = integer(status, "status", 0xFFFF) | directed << 15
    if attribute_id is not None:
        header.attribute_id = attribute_id
    offset = data_offset(mgmt_class, (mgmt_class, header.method) in rmpp)
    buf = bytearray(bytes(header) + request.buf[HEADER_SIZE:offset]).ljust(offset, b"\0")
    if mgmt_class in RMPP_DATA_OFFSETS:
        buf[HEADER_SIZE:RMPP_HEADER_END] = bytes(RMPP_HEADER_END - HEADER_SIZE)
    if mgmt_class == MgmtClass.SUBNET_ADMIN:
        body, stride = _table(data if isinstance(data, list) else [data])
        SaHeader.attribute_offset.write(buf, stride // 8)
        SaHeader.sm_key.write(buf, 0)
    else:
        body = as_bytes(data, "data")
    buf += body
    if directed:  # the paths follow the data, and lead the response home
        integer(len(body), "the length of an SMP's data", 64)
        buf = buf.ljust(128, b"\0") + request.buf[128:MAD_SIZE]
    response = Message.at(buf, request.address, offset)
    response.context, response.timeout_ms, response.retries = context, timeout_ms, retries
    return response
