"""Live objects of every layer, and calls on them with valid, stale and absurd arguments."""

import contextlib
import functools
import inspect

import pyverbs as v
from pyverbs import cmid, dat, mad, rdmav, spec
from pyverbs import enums as e
from tests.connection import peers
from tests.core.cm import handshake
from tests.dat import sides
from tests.mad.transport.datagrams import to
from tests.safety import catalog
from tests.safety.world import World

GUARD = bytes(range(64))
ABSURD = [None, True, -1, 0, 1, 2, 7, 64, 257, 4096, 2**16, 2**63, 2**64, -(2**63), 0.5, float("nan"), "", "\udc80"]
ABSURD += [b"", b"8 bytes!", (), [None], {}, int, object()]
# Bare addresses are the documented unsafe calls, an implicit MR opens all memory, a descriptor or a host might be
# somebody else's, and a long wait is no mistake.
FIXED = {"address", "implicit", "handle", "fd", "cmd_fd", "dmabuf", "gpu", "spin", "path", "device"}
FIXED |= {"host", "src", "dst", "node", "timeout", "timeout_ms"}
UNSAFE = {"rereg", "rdmav_reg_mr", "rdmav_rereg_mr", "rdmav_reg_dmabuf_mr", "rdmav_import_device"}
LAYERS = [cmid.CMID, cmid.CMEvent, cmid.CMEventChannel, cmid.ConnParam, cmid.UDParam, cmid.JoinMCAttrEx]
LAYERS += [v.Connection, v.Listener, spec.EthSpec, spec.Ipv4ExtSpec, spec.Ipv6Spec, spec.TcpUdpSpec]
LAYERS += [dat.IA, dat.PZ, dat.EVD, dat.LMR, dat.RMR, dat.PSP, dat.EP, mad.RedirectedAgent, mad.Message]
MADE_BY_FUNCTIONS = {(kind, "__init__") for kind in (v.Connection, v.Listener, mad.RedirectedAgent)}


def _plain(function):
    return not inspect.iscoroutinefunction(function)


# (class, method), or (None, a function of rdmav).
CALLS = [
    (kind, name)
    for kind in catalog.CLASSES + LAYERS
    for name in ["__init__", *catalog.methods(kind)]
    if name not in UNSAFE and _plain(getattr(kind, name)) and (kind, name) not in MADE_BY_FUNCTIONS
]
CALLS += [(None, name) for name in rdmav.__all__ if name not in UNSAFE and inspect.isfunction(getattr(rdmav, name))]


class Stage:
    def __init__(self, device, host):
        self.device, self.host = device, host
        self.things, self.buffers, self.roots = [], [], []
        self.world = None

    def close(self):
        for root in reversed(self.roots):
            root.close(0) if isinstance(root, v.Connection) else root.close()

    def keep(self, *things):
        self.things += [thing for thing in things if type(thing) in catalog.CLASSES + LAYERS]

    def a_world(self):
        """The first one's objects stay in the pool once it has been replaced, stale."""
        if self.world is None or any(getattr(thing, "closed", False) for thing in vars(self.world).values()):
            self.world = World(self.device)
            self.roots.append(self.world.ctx)
            self.buffers.append(buffer := bytearray(GUARD * 3))
            guarded = self.world.pd.register(memoryview(buffer)[64:128], remote_write=True, remote_read=True)
            self.keep(*vars(self.world).values(), guarded, guarded[8:], guarded.remote())
        return self.world

    def guards_are_whole(self):
        return all(buffer[:64] == GUARD == buffer[128:] for buffer in self.buffers)

    def build(self, kind):
        if kind in catalog.CLASSES:
            self.keep(catalog.instance(self.a_world(), kind))
        elif kind in (v.Connection, v.Listener):
            self.roots += [listener := v.listen(self.host, 0), *(ends := peers.join(listener))]
            self.keep(listener, *ends, ends[0].qp, ends[0].pd)
        elif kind in (cmid.CMID, cmid.CMEvent, cmid.CMEventChannel):
            client, request = handshake.requesting(self.host)
            ids = [client, request.id, *handshake.connected(self.host)]
            self.roots += [one.event_channel for one in ids]
            self.keep(request, *ids, *(one.event_channel for one in ids))
        elif kind is dat.RMR:  # apart, or each refusal of it would leave two more adapters running
            self.keep(dat.RMR(self.one(dat.PZ, 0)))
        elif kind.__module__.startswith("pyverbs.dat"):
            sides.join(*(ends := [sides.Side(self.device), sides.Side(self.device)]), self.host)
            self.roots += [end.ia for end in ends]
            self.keep(*vars(ends[0]).values(), ends[1].ep, ends[0].listen())
        elif kind in (mad.RedirectedAgent, mad.Message):
            qp = self.a_world().pd.create_qp(v.CQ(self.world.ctx, 32), None, qp_type=e.IBV_QPT_UD, max_recv_wr=8)
            self.roots.append(agent := mad.redirect(qp))
            self.keep(agent, qp, to(agent, timeout_ms=1, retries=0))
        else:
            self.keep(kind(**self.valid(kind, "__init__", kind)))

    def one(self, kind, which):
        if not any(isinstance(thing, kind) for thing in self.things):
            self.build(kind)
        found = [thing for thing in self.things if isinstance(thing, kind)]
        return found[-1 - which % len(found)]

    def valid(self, kind, name, function):
        world = self.a_world()
        if kind in catalog.CLASSES:
            return catalog.arguments(world, kind, name)
        known = catalog.values(world, kind, name) | {"host": self.host, "timeout": 0.002, "timeout_ms": 1, "addr": None}
        known |= {"spec_type": e.IBV_FLOW_SPEC_UDP, "adapter_name": self.device, "private_data": b"", "qp": world.qp}
        known |= {"pz": dat.PZ, "ia": dat.IA, "msg": mad.Message, "messages": mad.Message, "qlen": 8, "size": 8}
        known |= dict.fromkeys(["evd", "recv_evd", "request_evd", "connect_evd"], dat.EVD)
        if kind is dat.EP:
            known["local"] = self.one(dat.LMR, 0)
        given = {
            key: known.get(key, 1)
            for key, parameter in inspect.signature(function).parameters.items()
            if parameter.kind in (parameter.POSITIONAL_OR_KEYWORD, parameter.KEYWORD_ONLY)
            and (parameter.default is parameter.empty or key.startswith("timeout"))
        }
        return {key: self.one(value, 0) if isinstance(value, type) else value for key, value in given.items()}

    def prepare(self, kind, name, which, changes):
        """Returns the call, with some arguments swapped: for another of their type, any object, or nonsense."""
        if kind is None:
            function = getattr(rdmav, name)
        else:
            function = kind if name == "__init__" else getattr(self.one(kind, which), name)
        given = self.valid(kind, name, function)
        keys = catalog.parameters(kind, name)[1] if kind in catalog.CLASSES else inspect.signature(function).parameters
        keys = [key for key in keys if key not in FIXED]
        for place, source, choice in changes if keys else ():
            key = keys[place % len(keys)]
            alike = [thing for thing in self.things if type(thing) is type(given.get(key))]
            pool = (alike or ABSURD, self.things, ABSURD)[source]
            given[key] = pool[choice % len(pool)]
        if "wait" in given:  # an earlier send may be waiting for a receive
            given["timeout"] = 0.002
        return functools.partial(self.perform, function, given, kind in catalog.CLASSES)

    def perform(self, function, given, is_core):
        """Returns whether it worked. The layers in Python may fail in Python's ways; the core has only its own."""
        try:
            result = function(**given)
        except Exception as error:
            if isinstance(error, SystemError) or (is_core and not isinstance(error, v.PyverbsError)):
                error.__notes__ = [f"from {function} with {list(given)}"]
                raise
            return False
        self.keep(*result) if isinstance(result, tuple) else self.keep(result)
        if type(result) in (v.Context, dat.IA, cmid.CMID, cmid.CMEventChannel):
            self.roots.append(result)
        return True

    def look_at(self, thing):
        repr(thing)
        for name in catalog.properties(type(thing)):
            with contextlib.suppress(v.PyverbsError):
                getattr(thing, name)
        if isinstance(thing, v.MR | v.MRSlice | v.Completions):
            with contextlib.suppress(v.PyverbsError):
                memoryview(thing).tobytes()
