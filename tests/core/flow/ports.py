"""Raw packet QPs, and frames for them."""

import ipaddress
import struct

from pyverbs import enums as e
from tests.support.pairs import Side


def frame(mac, dst_ip="10.0.0.1", dst_port=4791, protocol=17, src_port=1):
    address = ipaddress.ip_address(dst_ip)
    payload = struct.pack(">HH", src_port, dst_port) + bytes(28)
    if address.version == 4:
        header = struct.pack(">HBxH4xBB2x4x4s", 0x0800, 0x45, 20 + len(payload), 64, protocol, address.packed)
    else:
        header = struct.pack(">HB3xHBB16x16s", 0x86DD, 0x60, len(payload), protocol, 64, address.packed)
    return mac + b"\x02" * 6 + header + payload


class Port(Side):
    """A raw packet QP with receives posted."""

    def __init__(self, pd, **options):
        super().__init__(pd, qp_type=e.IBV_QPT_RAW_PACKET, **options)
        for i in range(16):
            self.qp.recv(self.mr[i * 128 : (i + 1) * 128], wr_id=i)

    def send(self, *frames):
        for data in frames:
            self.mr.write(data, offset=2048)
            self.qp.send(self.mr[2048 : 2048 + len(data)])
            self.reap()

    def received(self, count):
        return [self.mr.read(wc.byte_len, wc.wr_id * 128) for wc in self.reap(count)]
