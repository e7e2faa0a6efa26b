"""An agent whose RMPP is the kernel's, made with libibumad's own helpers and none of our code."""

import ctypes
import struct

from tests.mad.protocol.network import OUI, VENDOR

HEADERS = 40


class KernelRmpp:
    def __init__(self, device, methods=()):
        self.lib = lib = ctypes.CDLL("libibumad.so.3")
        self.fd = lib.umad_open_port(device.encode(), 1)
        mask = (ctypes.c_uint64 * 2)(sum(1 << method for method in methods))
        self.agent = lib.umad_register_oui(self.fd, VENDOR, 1, OUI.to_bytes(3, "big"), mask if methods else None)
        assert self.fd >= 0 and self.agent >= 0
        self.prefix = lib.umad_size()

    def _send(self, buffer, timeout_ms):
        assert self.lib.umad_send(self.fd, self.agent, buffer, len(buffer) - 1 - self.prefix, timeout_ms, 5) == 0

    def request(self, address, method, data):
        header = struct.pack(">4B4xQH6x3B9xI", 1, VENDOR, 1, method, 0x5151, 0x10, 1, 1, 1, OUI)
        buffer = ctypes.create_string_buffer(bytes(self.prefix) + header + data)
        self.lib.umad_set_addr(buffer, address.lid, 1, 0, 0x80010000)
        if address.route:
            struct.pack_into("=BBBx16s", buffer, 32, 1, 0, 64, address.route.gid)
        self._send(buffer, 30_000)

    def reply(self, received, data):
        start = bytearray(received[: self.prefix + HEADERS])
        start[self.prefix + 3] = 0x81
        start[self.prefix + 24 : self.prefix + 36] = b"\1\1\1" + bytes(9)
        buffer = ctypes.create_string_buffer(bytes(start) + data)
        struct.pack_into(">I", buffer, 24, 0x80010000)
        self._send(buffer, 0)

    def receive(self):
        """Returns all that was read, and the data alone."""
        buffer, length = ctypes.create_string_buffer(2 << 20), ctypes.c_int((2 << 20) - self.prefix)
        assert self.lib.umad_recv(self.fd, buffer, ctypes.byref(length), 60_000) >= 0
        assert self.lib.umad_status(buffer) == 0
        whole = buffer.raw[: self.prefix + length.value]
        return whole, whole[self.prefix + HEADERS :]

    def close(self):
        self.lib.umad_close_port(self.fd)
