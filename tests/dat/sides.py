"""One end of a connection, with all that it needs."""

from pyverbs import dat
from pyverbs.dat import EventNumber, Privilege, Stream
from tests.support.pairs import PATIENCE

OPEN = Privilege.ALL | Privilege.REMOTE_ATOMIC


class Side:
    def __init__(self, adapter, qlen=256, **limits):
        self.ia = dat.IA(adapter)
        self.pz = dat.PZ(self.ia)
        self.requests = dat.EVD(self.ia, qlen, Stream.DTO | Stream.RMR_BIND)
        self.receives = dat.EVD(self.ia, qlen, Stream.DTO)
        self.connections = dat.EVD(self.ia, 16, Stream.CONNECTION)
        self.arrivals = dat.EVD(self.ia, 8, Stream.CR)
        self.memory = bytearray(4096)
        self.lmr = dat.LMR(self.pz, self.memory, OPEN if "atomics" in self.ia.provider.versions else Privilege.ALL)
        self.ep = self.new_ep(**limits)

    def new_ep(self, **limits):
        return dat.EP(self.pz, self.receives, self.requests, self.connections, **limits)

    def listen(self, conn_qual=0):
        return dat.PSP(self.ia, conn_qual, self.arrivals)

    def expect(self, name):
        event = self.connections.wait(PATIENCE)
        assert event.event_number is EventNumber[f"CONNECTION_EVENT_{name}"], event
        return event

    def accept(self, ep=None, private_data=b""):
        cr = self.arrivals.wait(PATIENCE).cr
        cr.accept(ep or self.ep, private_data)
        return cr

    def done(self):
        event = self.requests.wait(PATIENCE)
        event.check()
        return event

    def received(self):
        event = self.receives.wait(PATIENCE)
        event.check()
        return event


def join(client, server, address, private_data=b""):
    with server.listen() as psp:
        client.ep.connect(address, psp.conn_qual, private_data)
        server.accept()
    client.expect("ESTABLISHED")
    server.expect("ESTABLISHED")


def drain(evd):
    return list(iter(evd.dequeue, None))


def outcomes(evd):
    return [(event.cookie, event.status.name) for event in drain(evd)]
