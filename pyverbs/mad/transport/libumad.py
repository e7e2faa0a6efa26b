"""libibumad, through ctypes. Every system call goes through it, because that is where simulators listen."""

import contextlib
import ctypes
import errno
import functools
import os
import struct
import sys
import time
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

from pyverbs import (
    ArgumentTypeError,
    DevicePermissionError,
    LibraryNotFoundError,
    NoDeviceError,
    PyverbsRDMAError,
    UnsupportedError,
)
from pyverbs.mad.formats.constants import GSI_Q_KEY, MAD_SIZE, SMP_CLASSES, QPType
from pyverbs.mad.formats.subnet import PortState
from pyverbs.mad.protocol.address import Address, Route

_SONAME = "libibumad.so.3"
# struct ib_user_mad: five words in host order, the address in network order, then the P_Key index in host order.
_STATUS = struct.Struct("=4xI")
_NETWORK = struct.Struct(">IIH6B16sI")
_TAIL = struct.Struct("=H6x")
_ADDRESS_AT, _TAIL_AT, _MAD_AT = 20, 56, 64
_ROOM = 4096  # Omni-Path's MADs are longer than ours; they are read, and then counted as malformed
_MAX_DEVICES, _MAX_PORTS = 256, 10
_SM_DISABLED = 1 << 10
_NO_ROUTE = Route(bytes(16), 0, 0, 0, 0)


class _Port(ctypes.Structure):
    _fields_ = (
        ("ca_name", ctypes.c_char * 20),
        ("portnum", ctypes.c_int),
        *((name, ctypes.c_uint) for name in ("lid", "lmc", "sm_lid", "sm_sl", "state", "phys_state", "rate", "caps")),
        ("gid", ctypes.c_uint64 * 2),
        ("pkeys_size", ctypes.c_uint),
        ("pkeys", ctypes.POINTER(ctypes.c_uint16)),
        ("link_layer", ctypes.c_char * 20),
    )


class _Registration(ctypes.Structure):
    _fields_ = (
        ("mgmt_class", ctypes.c_uint8),
        ("class_version", ctypes.c_uint8),
        ("flags", ctypes.c_uint32),
        ("method_mask", ctypes.c_uint64 * 2),
        ("oui", ctypes.c_uint32),
        ("rmpp_version", ctypes.c_uint8),
    )


@dataclass(frozen=True)
class LocalPort:
    """A port of this host, as it was when asked."""

    device: str
    port: int
    lid: int
    sm_lid: int
    sm_sl: int
    gid: bytes
    p_keys: tuple[int, ...]
    is_ethernet: bool
    capability_mask: int = 0
    is_up: bool = True

    def __str__(self) -> str:
        return f"port {self.port} of {self.device}"


@functools.cache
def library() -> ctypes.CDLL:
    try:
        lib = ctypes.CDLL(_SONAME, use_errno=True)
    except OSError as error:
        raise LibraryNotFoundError(f"cannot load {_SONAME} ({error}); install libibumad3 or libibumad") from None
    lib.umad_init()
    return lib


def local_port(device: str | None, port: int | None) -> LocalPort:
    """The port as it is now. Given no name or no number, the library prefers an active InfiniBand port."""
    if not isinstance(device, str | None):
        raise ArgumentTypeError(f"device must be a name, a Device or a Context, not {type(device).__name__}")
    lib, found = library(), _Port()
    name = None if device is None else os.fsencode(device)
    plausible = name is None or (0 < len(name) < 20 and b"/" not in name and b"\0" not in name)
    if not plausible or lib.umad_get_port(name, port or 0, ctypes.byref(found)) < 0:
        where = "any device" if device is None else repr(device[:80])
        raise NoDeviceError(
            f"cannot find {f'port {port}' if port else 'a port'} of {where} with QP1/umad; only the kernel's "
            "InfiniBand and RoCE devices have them (see `pyverbs devices`)",
            errno.ENODEV,
        )
    try:
        return LocalPort(
            os.fsdecode(found.ca_name),
            found.portnum,
            found.lid,
            found.sm_lid,
            found.sm_sl,
            bytes(found.gid),
            tuple(found.pkeys[: found.pkeys_size]),
            found.link_layer == b"Ethernet",
            int.from_bytes(found.caps.to_bytes(4, sys.byteorder), "big"),
            found.state > PortState.DOWN,
        )
    finally:
        lib.umad_release_port(ctypes.byref(found))


def _other_ports(port: LocalPort) -> Iterator[LocalPort]:
    names = (ctypes.c_char * 20 * _MAX_DEVICES)()
    for name in names[: max(0, library().umad_get_cas_names(names, _MAX_DEVICES))]:
        if (device := os.fsdecode(name.value)) != port.device:
            with contextlib.suppress(NoDeviceError):
                for number in range(1, _MAX_PORTS):
                    yield local_port(device, number)


def port_for(qp_type: QPType, port: LocalPort) -> LocalPort:
    """The port that has this QP.

    An adapter of several planes, such as ConnectX-8, keeps QP0 on a second device, with a port a plane and the same
    GUID. The first device has QP1, and says that it has no subnet management.
    """
    lacks_qp0 = bool(port.capability_mask & _SM_DISABLED)
    if port.is_ethernet or not any(port.gid[8:]) or lacks_qp0 == (qp_type == QPType.GSI):
        return port
    partners = [
        other
        for other in _other_ports(port)
        if other.gid[8:] == port.gid[8:] and (other.capability_mask ^ port.capability_mask) & _SM_DISABLED
    ]
    return max(partners, key=lambda other: other.is_up, default=port)


@functools.lru_cache(maxsize=8192)  # counters are read in several passes over the LIDs
def _packed(address: Address) -> bytes:
    gid, flow_label, index, hop_limit, traffic_class = address.route or _NO_ROUTE
    path = address.lid, address.service_level, address.path_bits, address.route is not None
    network = _NETWORK.pack(address.qp, address.q_key, *path, index, hop_limit, traffic_class, gid, flow_label)
    return bytes(_ADDRESS_AT) + network + _TAIL.pack(address.pkey_index)


@functools.lru_cache(maxsize=256)
def _unpacked(raw: bytes) -> Address:
    qp, _, lid, level, bits, is_global, index, hop_limit, traffic_class, gid, flow_label = _NETWORK.unpack_from(raw)
    route = Route(gid, flow_label, index, hop_limit or 64, traffic_class) if is_global else None
    # The kernel does not report the Q_Key, but QP1 accepts no other.
    return Address(qp, GSI_Q_KEY, lid, _TAIL.unpack_from(raw, _TAIL_AT - _ADDRESS_AT)[0], level, bits, route)


class UmadFile:
    """One open umad file. One thread at a time may send, and one may receive."""

    def __init__(self, port: LocalPort) -> None:
        self._lib, self._port = library(), port
        self._fd = self._lib.umad_open_port(os.fsencode(port.device), port.port)
        if self._fd < 0:
            if ctypes.get_errno() in (errno.EACCES, errno.EPERM):
                cure = "run as root, or get access to /dev/infiniband/umad*"
                raise DevicePermissionError(f"cannot open {port} for MADs; {cure}", errno.EACCES)
            raise UnsupportedError(f"the kernel offers no QP1/umad for {port}; try `modprobe ib_umad`")
        self._outgoing = ctypes.create_string_buffer(_MAD_AT + MAD_SIZE)
        self._incoming = ctypes.create_string_buffer(_MAD_AT + _ROOM)
        self._view = memoryview(self._incoming).cast("B")
        self._length = ctypes.c_int()
        self._length_pointer = ctypes.byref(self._length)

    def register(self, mgmt_class: int, class_version: int, oui: int, methods: Iterable[int] = ()) -> int:
        """Returns an agent's ID, or a negative errno. RMPP version 0 has the kernel pass segments on untouched."""
        high, low = divmod(sum(1 << method for method in methods), 1 << 64)
        wanted, agent = _Registration(mgmt_class, class_version, 0, (low, high), oui, 0), ctypes.c_uint32()
        code = self._lib.umad_register2(self._fd, ctypes.byref(wanted), ctypes.byref(agent))
        return -abs(int(code)) if code else agent.value

    def register_client(self, mgmt_class: int, class_version: int, oui: int) -> int:
        """An agent that only asks. It has a class if it can, because simulators route responses by class."""
        agent = self.register(mgmt_class, class_version, oui)
        if agent < 0 and mgmt_class not in SMP_CLASSES:
            agent = self.register(0, 0, 0)
        if agent < 0 and mgmt_class in SMP_CLASSES and self._port.capability_mask & _SM_DISABLED:
            raise UnsupportedError(
                f"{self._port} has no subnet management. Use the host's physical function; or, on an adapter of "
                f"several planes, run `rdma dev add smi1 type SMI parent {self._port.device}`"
            )
        if agent < 0:
            raise PyverbsRDMAError(f"the kernel refuses an agent for class {mgmt_class:#04x} on {self._port}", -agent)
        return agent

    def unregister(self, agent: int) -> None:
        self._lib.umad_unregister(self._fd, agent)

    def send(self, agent: int, packet: bytes, address: Address, response_ms: int) -> None:
        self._outgoing.raw = _packed(address) + packet
        if self._lib.umad_send(self._fd, agent, self._outgoing, MAD_SIZE, response_ms, 0) < 0:
            raise PyverbsRDMAError("the kernel refused the MAD; check its address", ctypes.get_errno() or errno.EIO)

    def receive(self, timeout_ms: int) -> tuple[int, bytearray] | None:
        """The next MAD, with its status: other than 0, it is a request of ours that got no response."""
        self._length.value = _ROOM
        ctypes.set_errno(0)
        code = self._lib.umad_recv(self._fd, self._incoming, self._length_pointer, timeout_ms if timeout_ms > 0 else 1)
        if code < 0:
            if {-code, ctypes.get_errno()} & {errno.ETIMEDOUT, errno.EAGAIN, errno.EINTR}:
                return None
            raise PyverbsRDMAError("cannot receive MADs any more; the device may have been removed", -code)
        view = self._view
        return _STATUS.unpack_from(view)[0], bytearray(view[_MAD_AT : _MAD_AT + self._length.value])

    def source(self) -> Address:
        """Where the MAD that was received last came from."""
        return _unpacked(bytes(self._view[_ADDRESS_AT:_MAD_AT]))

    def close(self) -> None:
        if self._fd < 0:
            return
        # A simulator crashes on a response for a closed file, so let those on their way arrive.
        until = time.monotonic() + 0.25
        with contextlib.suppress(PyverbsRDMAError):
            while self.receive(5) and time.monotonic() < until:
                pass
        fd, self._fd = self._fd, -1
        self._lib.umad_close_port(fd)
