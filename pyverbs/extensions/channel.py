"""The kernel's command channel, as <rdma/ib_user_verbs.h> defines it."""

import ctypes
import enum
import errno
import os
import struct

from pyverbs import ArgumentError, ClosedError, PyverbsRDMAError
from pyverbs._support.buffers import view_of
from pyverbs._support.checks import index, number

__all__ = ["Channel", "Command", "body", "encode", "is_channel"]

_EXTENDED = 0x8000_0000
_HEADER = struct.Struct("=IHH")  # command, words in, words out
_EXTENDED_HEADER = struct.Struct("=QHHI")  # the reply's address, the provider's words in and out, reserved
_COMP_MASK = struct.Struct("=I")
_WORD = 8
_MOST_BYTES = 0xFFFF * _WORD


class Command(enum.IntEnum):
    """A command's number, with the bit that marks an extended one."""

    QUERY_DEVICE = 1
    REREG_MR = 11
    EX_QUERY_DEVICE = _EXTENDED | 1
    EX_CREATE_CQ = _EXTENDED | 18
    EX_CREATE_QP = _EXTENDED | 24
    EX_CREATE_FLOW = _EXTENDED | 50
    EX_CREATE_WQ = _EXTENDED | 52
    EX_CREATE_RWQ_IND_TBL = _EXTENDED | 55
    EX_MODIFY_CQ = _EXTENDED | 57


def _words(size: int, name: str) -> int:
    return -(-number(size, name, _MOST_BYTES) // _WORD)


def _padded(data: bytes, name: str) -> bytes:
    view = view_of(data)
    size = _words(view.nbytes, f"the length of {name}") * _WORD
    return view.tobytes().ljust(size, b"\0")


def body(comp_mask: int = 0, fields: bytes = b"") -> bytes:
    """Returns a body that starts with its `comp_mask`, which says what optional fields count."""
    return _COMP_MASK.pack(number(comp_mask, "comp_mask", 0xFFFF_FFFF)) + view_of(fields).tobytes()


def encode(
    command: int,
    core: bytes = b"",
    provider: bytes = b"",
    *,
    address: int = 0,
    room: int = 0,
    provider_room: int = 0,
    reserved: int = 0,
) -> bytes:
    """Returns an extended command. The reply is to go to `address`: `room` bytes, then the provider's."""
    if not number(command, "command", 0xFFFF_FFFF) & _EXTENDED:
        raise ArgumentError(f"command {command} is not an extended one")
    core, provider = _padded(core, "the body"), _padded(provider, "the provider's body")
    return (
        _HEADER.pack(command, len(core) // _WORD, _words(room, "room"))
        + _EXTENDED_HEADER.pack(
            number(address, "address", 2**64 - 1),
            len(provider) // _WORD,
            _words(provider_room, "provider_room"),
            number(reserved, "reserved", 0xFFFF_FFFF),
        )
        + core
        + provider
    )


def is_channel(fd: int) -> bool:
    """Whether a descriptor is the kernel's RDMA interface. To any other, a command would be stray data."""
    try:
        node = os.fstat(fd).st_rdev
        return os.readlink(f"/sys/dev/char/{os.major(node)}:{os.minor(node)}/subsystem").endswith("/infiniband_verbs")
    except (OSError, OverflowError):
        return False


class Channel:
    """Sends commands on a context's `cmd_fd`.

    The kernel takes what a body leaves out as zeros, and 0 is a valid handle: use a context that holds no objects.
    """

    def __init__(self, cmd_fd: int) -> None:
        if not is_channel(index(cmd_fd, "cmd_fd")):
            raise ArgumentError(
                f"descriptor {cmd_fd} is not the kernel's RDMA interface; pass a real device's ctx.cmd_fd"
            )
        self._fd = cmd_fd

    def send(
        self,
        command: int,
        core: bytes = b"",
        provider: bytes = b"",
        *,
        room: int = 0,
        provider_room: int = 0,
        reserved: int = 0,
    ) -> tuple[bytes, bytes]:
        """Runs an extended command. Returns the room for the core's reply and the provider's, as they were filled."""
        split = _words(room, "room") * _WORD
        reply = ctypes.create_string_buffer(split + _words(provider_room, "provider_room") * _WORD)
        address = ctypes.addressof(reply) if len(reply) else 0
        message = encode(
            command, core, provider, address=address, room=room, provider_room=provider_room, reserved=reserved
        )
        self._write(command, message)
        return reply.raw[:split], reply.raw[split:]

    def has(self, command: int) -> bool:
        """Whether the kernel has a command for this device. It is sent with no body, which only those that exist read.

        Raises if the kernel would not say.
        """
        try:
            # A plain command counts 4-byte words, and its header among them.
            self._write(command, encode(command) if command & _EXTENDED else _HEADER.pack(command, 2, 0))
        except PyverbsRDMAError as error:
            if error.error_code in (errno.EACCES, errno.EPERM, errno.EIO):  # EBADF is an answer: to a zero field
                raise
            return error.error_code not in (errno.EOPNOTSUPP, errno.ENOSYS)
        return True

    def _write(self, command: int, message: bytes) -> None:
        if not is_channel(self._fd):  # the number may be another file's by now
            raise ClosedError("this channel's context is closed; keep it open while the channel is in use")
        try:
            os.write(self._fd, message)
        except OSError as error:
            name = command.name if isinstance(command, Command) else f"{command:#x}"
            raise PyverbsRDMAError(f"the kernel refused the command {name}", error.errno or errno.EIO) from None
