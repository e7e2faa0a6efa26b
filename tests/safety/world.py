"""One object of every class that lives on a device."""

import pyverbs as v
from pyverbs import enums as e


class World:
    """Its RC QP is connected to itself."""

    def __init__(self, device):
        self.device = device
        self.ctx = v.open_device(device)
        self.pd, self.channel = v.PD(self.ctx), v.CompChannel(self.ctx)
        self.cq = v.CQ(self.ctx, 512, channel=self.channel)
        self.qp = self.pd.create_qp(self.cq)
        self.endpoint = self.qp.endpoint()
        self.qp.connect(self.endpoint)
        self.data = bytearray(4096)
        self.mr = self.pd.register(self.data, remote_write=True, remote_read=True, atomic=True)
        self.path = self.qp.query(e.IBV_QP_AV)[0].ah_attr
        self.ah = v.AH(self.pd, attr=self.path)
        self.local, self.remote = self.mr[:8], self.mr.remote()[8:]
        self.sge = v.SGE(self.mr.buf, 8, self.mr.lkey)
        self.port, self.out = self.ctx.port_num, v.Completions(8)

    def __enter__(self):
        return self

    def __exit__(self, *error):
        self.ctx.close()

    def raw_qp(self):
        return self.pd.create_qp(self.cq, qp_type=e.IBV_QPT_RAW_PACKET)

    def handles(self):
        return [self.ctx, self.pd, self.channel, self.cq, self.qp, self.mr, self.ah]

    def round_trip(self, message=b"8 bytes!"):
        """Writes `message` through the device, and returns what arrived."""
        self.data[:16] = message + bytes(8)
        self.qp.write(self.local, self.remote)
        self.cq.wait(self.out, 30)
        self.out.check()
        return bytes(self.data[8:16])
