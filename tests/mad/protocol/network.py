"""Engines joined by a pretend network, on a clock that jumps to whatever happens next."""

import heapq
import itertools
import math

from pyverbs import mad
from pyverbs.mad.protocol.engine import Engine
from pyverbs.mad.protocol.replies import reply_to
from pyverbs.mad.protocol.sends import Send

VENDOR, OUI = 0x33, 0x123456
BOTH_WAYS = frozenset({(VENDOR, mad.Method.SET), (VENDOR, mad.Method.GET_RESP)})
LATENCY = 0.001


def request(data=b"", method=mad.Method.SET, **options):
    return mad.Message.build(VENDOR, method, 0x10, data, oui=OUI, **{"remote_lid": 2} | options)


class Host:
    tracks_requests = confirms_sends = False

    def __init__(self, network, lid, rmpp, limits):
        self.network, self.lid, self.rmpp, self.limits = network, lid, rmpp, limits
        self.engine = Engine(self, rmpp, limits)
        self.stats = self.engine.stats
        self.ended, self.requests, self.packets = [], [], []
        self.serve = lambda request: None

    def transmit(self, packet, address, response_ms, send):
        self.packets.append(packet)
        self.network.carry(packet, self.lid, address.lid)

    def pkey_index(self, p_key):
        return 0 if p_key == 0xFFFF else None

    def post(self, message):
        send = Send(message, self.rmpp, self.limits)
        self.engine.post(send, self.network.now)
        return send

    def reply(self, request, data=b"", **options):
        return self.post(reply_to(request, data, self.rmpp, **options)).message

    def inject(self, packet, lid=9):
        self.engine.receive(bytearray(packet), mad.Address(1, mad.GSI_Q_KEY, lid), self.network.now)

    def dispatch(self):
        while self.engine.events:
            send, received = self.engine.events.popleft()
            if send:
                self.ended.append((send.message, received))
            else:
                self.requests.append(received)
                self.serve(received)


class Network:
    """`delays(packet)` gives the delay of each copy that arrives: none is a loss, and two are a duplicate."""

    def __init__(self):
        self.now, self.hosts = 0.0, {}
        self.delays = lambda packet: [LATENCY]
        self._flying, self._order = [], itertools.count()

    def host(self, rmpp=frozenset(), **limits):
        lid = len(self.hosts) + 1
        self.hosts[lid] = Host(self, lid, rmpp, mad.Limits(**limits))
        return self.hosts[lid]

    def carry(self, packet, source, destination):
        for delay in self.delays(packet) if destination in self.hosts else ():
            heapq.heappush(self._flying, (self.now + delay, next(self._order), packet, source, destination))

    def run(self, until=math.inf):
        """Until nothing is left to happen."""
        for _ in range(200_000):
            for host in self.hosts.values():
                host.engine.advance(self.now)
                host.dispatch()
            arrival = self._flying[0][0] if self._flying else math.inf
            soonest = min(arrival, *(host.engine.wake_at for host in self.hosts.values()))
            if soonest >= until:
                return
            self.now = max(self.now, soonest)
            if arrival <= self.now:
                _, _, packet, source, destination = heapq.heappop(self._flying)
                self.hosts[destination].inject(packet, source)
        raise AssertionError("the network never falls quiet")
