"""Numbers that the InfiniBand specification fixes."""

from enum import IntEnum
from typing import Final

MAD_SIZE: Final = 256
HEADER_SIZE: Final = 24
RMPP_HEADER_END: Final = 36
GSI_Q_KEY: Final = 0x80010000
PERMISSIVE_LID: Final = 0xFFFF
MAX_UNICAST_LID: Final = 0xBFFF
MAX_HOPS: Final = 63
RESPONSE: Final = 0x80
STATUS_BUSY: Final = 0x0001
STATUS_REDIRECT: Final = 0x0002
STATUS_BAD_METHOD: Final = 0x0008
STATUS_BAD_ATTRIBUTE: Final = 0x000C
STATUS_BAD_VALUE: Final = 0x001C


class QPType(IntEnum):
    """QP0, for subnet management, or QP1, for every other class."""

    SMI = 0
    GSI = 1


class MgmtClass(IntEnum):
    """The standard management classes."""

    SUBNET = 0x01
    SUBNET_ADMIN = 0x03
    PERFORMANCE = 0x04
    BASEBOARD = 0x05
    DEVICE = 0x06
    COMMUNICATION = 0x07
    SNMP = 0x08
    DEVICE_ADMIN = 0x10
    BOOT = 0x11
    BIS = 0x12
    CONGESTION = 0x21
    SUBNET_DIRECTED = 0x81


class Method(IntEnum):
    """The standard methods. A response has the high bit set."""

    GET = 0x01
    SET = 0x02
    SEND = 0x03
    TRAP = 0x05
    REPORT = 0x06
    TRAP_REPRESS = 0x07
    GET_TABLE = 0x12
    GET_TRACE_TABLE = 0x13
    GET_MULTI = 0x14
    DELETE = 0x15
    GET_RESP = 0x81
    REPORT_RESP = 0x86
    GET_TABLE_RESP = 0x92
    GET_MULTI_RESP = 0x94
    DELETE_RESP = 0x95


class RmppType(IntEnum):
    """The kinds of RMPP packet."""

    NONE = 0
    DATA = 1
    ACK = 2
    STOP = 3
    ABORT = 4


class RmppStatus(IntEnum):
    """Why a transfer was stopped or aborted."""

    NORMAL = 0
    RESOURCES_EXHAUSTED = 1
    TOTAL_TIME_TOO_LONG = 118
    INCONSISTENT_LENGTH = 119
    INCONSISTENT_FIRST = 120
    BAD_TYPE = 121
    WINDOW_TOO_SMALL = 122
    SEGMENT_TOO_BIG = 123
    ILLEGAL_STATUS = 124
    UNSUPPORTED_VERSION = 125
    TOO_MANY_RETRIES = 126
    UNSPECIFIED = 127


SMP_CLASSES: Final = frozenset({0x01, 0x81})
OUI_CLASSES: Final = range(0x30, 0x50)
# The classes whose MADs all have an RMPP header, and where their data starts.
RMPP_DATA_OFFSETS: Final = {0x03: 56, 0x06: 64, 0x10: 64, 0x12: 64} | dict.fromkeys(OUI_CLASSES, 40)
_DATA_OFFSETS: Final = RMPP_DATA_OFFSETS | dict.fromkeys((0x01, 0x81, 0x04, 0x05, 0x08, 0x21), 64)
_RESPONSES: Final[dict[int, int]] = {
    Method.SET: Method.GET_RESP,
    Method.TRAP: Method.TRAP_REPRESS,
    Method.GET_TRACE_TABLE: Method.GET_TABLE_RESP,
}


def data_offset(mgmt_class: int, rmpp: bool = False) -> int:
    """Where the attribute starts in a MAD of this class."""
    return _DATA_OFFSETS.get(mgmt_class, RMPP_HEADER_END if rmpp else HEADER_SIZE)


def is_response(mad: bytes | bytearray) -> bool:
    method = mad[3]
    # Baseboard management marks its responses in the attribute modifier.
    return method >= RESPONSE or method == 0x07 or (mad[1] == 0x05 and bool(mad[23] & 1))


def response_method(method: int) -> int:
    return _RESPONSES.get(method, method | RESPONSE)


def name_of(kind: type[IntEnum], value: int) -> str:
    try:
        return f"{kind(value).name} ({value:#04x})"
    except ValueError:
        return f"{value:#04x}"
