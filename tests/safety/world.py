"""One object of every class that lives on a device."""

import pyverbs as v
from pyverbs import enums as e
from tests.support.features import has_channels, is_iwarp
from tests.support.pairs import connect_through_cm, read_back


class World:
    """Its QP is connected to itself. On iWARP it is connected to a second QP in its PD, and there is no AH."""

    def __init__(self, device):
        self.device = device
        self.ctx = v.open_device(device)
        self.pd, self.channel = v.PD(self.ctx), v.CompChannel(self.ctx)
        self.cq = v.CQ(self.ctx, 512, [], self.channel if has_channels(self.ctx) else None)
        self.iwarp = is_iwarp(self.ctx)
        self.new_qp()
        self.data = bytearray(4096)
        atomic = bool(self.ctx.query_device().atomic_caps) and not self.iwarp
        self.mr = self.pd.register(self.data, remote_write=True, remote_read=True, atomic=atomic)
        self.path = self.qp.query(e.IBV_QP_AV)[0].ah_attr
        if self.qp.transport == "SRD":  # which has no path of its own
            self.path = v.AHAttr(is_global=1, port_num=self.ctx.port_num, gr=v.GlobalRoute(self.endpoint.gid))
        self.ah = None if self.iwarp else v.AH(self.pd, attr=self.path)
        self.local, self.remote = self.mr[:8], self.mr.remote()[8:]
        self.sge = v.SGE(self.mr.buf, 8, self.mr.lkey)
        self.port, self.out = self.ctx.port_num, v.Completions(8)

    def __enter__(self):
        return self

    def __exit__(self, *error):
        self.ctx.close()

    def new_qp(self):
        self.qp = self.pd.create_qp(self.cq)
        if self.iwarp:
            self.endpoint, peer = v.Endpoint(1), self.pd.create_qp(v.CQ(self.ctx, 128))
            self.cq.cq_context[:] = peer, connect_through_cm(self.qp, peer, attach=False)  # so they go with our CQ
        else:
            self.endpoint = self.qp.endpoint()
            self.qp.connect(self.endpoint)

    @property
    def peer(self):
        """The QP that sends to `qp`, and that receives what it sends."""
        return self.cq.cq_context[0] if self.iwarp else self.qp

    def raw_qp(self):
        return self.pd.create_qp(self.cq, qp_type=e.IBV_QPT_RAW_PACKET)

    def handles(self):
        return [self.ctx, self.pd, self.channel, self.cq, self.qp, self.mr, *([] if self.iwarp else [self.ah])]

    def round_trip(self, message=b"8 bytes!"):
        """Writes `message` through the device, and returns what arrived."""
        self.data[:16] = message + bytes(8)
        self.qp.write(self.local, self.remote)
        self.cq.wait(self.out, 30)
        self.out.check()
        if self.iwarp:
            read_back(self.qp, self.mr[-1:], self.mr.remote()[-1:])
        return bytes(self.data[8:16])
