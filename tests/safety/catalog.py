"""Every class and callable, and a valid way to call each.

They are found by inspection, so a new one is tested as soon as its required arguments have values here.
"""

import ast
import contextlib
import inspect
import os
from pathlib import Path

import pyverbs as v
from pyverbs import enums as e
from pyverbs.extensions.probes import memory_file
from pyverbs.flow import FlowAttr
from tests.safety.world import World

CLASSES = [
    kind
    for kind in map(vars(v).get, v.__all__)
    if isinstance(kind, type) and kind.__module__ in ("pyverbs", "pyverbs._core.verbs")
]
HANDLES = [kind for kind in CLASSES if hasattr(kind, "closed")]
_LACKING, _METHODS, _FILE = {}, {}, []
_STUB = ast.parse((Path(v.__file__).parent / "_core/verbs.pyi").read_text())
_SIGNATURES = {
    (kind.name, function.name): function.args
    for kind in _STUB.body
    if isinstance(kind, ast.ClassDef)
    for function in kind.body
    if isinstance(function, ast.FunctionDef)
}


def members(kind):
    return [name for name in dir(kind) if not name.startswith("_") and name not in ("logger", "set_log_level")]


def methods(kind):
    return [name for name in members(kind) if callable(getattr(kind, name))]


def properties(kind):
    return [name for name in members(kind) if inspect.isdatadescriptor(getattr(kind, name))]


def parameters(kind, name):
    """Returns the names of the required parameters, and of all."""
    keys = [(base.__name__, alias) for base in kind.__mro__ for alias in (name, name.replace("__init__", "__new__"))]
    found = next((_SIGNATURES[key] for key in keys if key in _SIGNATURES), None)
    if found is None:
        assert name == "__init__", f"the stub lacks {kind.__name__}.{name}"
        return [], []
    names = [argument.arg for argument in found.args if argument.arg not in ("self", "cls")]
    return names[: len(names) - len(found.defaults)], names + [argument.arg for argument in found.kwonlyargs]


def offered(world, kinds=CLASSES):
    """Leaves out the classes that the device cannot make, and those whose arguments it cannot."""
    if world.device not in _LACKING:
        # Only shm0 takes a memfd for a dma-buf, and a real one needs a GPU.
        _LACKING[world.device] = set() if world.device == "shm0" else {v.DmaBufMR}
        with World(world.device) as spare:
            for kind in [kind for kind in CLASSES if kind not in _LACKING[world.device]]:
                try:
                    instance(spare, kind)
                except v.UnsupportedError:
                    _LACKING[world.device].add(kind)
    return [kind for kind in kinds if kind not in _LACKING[world.device]]


def offered_methods(world, kind):
    """Leaves out the methods whose arguments the device cannot make."""
    if (world.device, kind) not in _METHODS:
        names = _METHODS[world.device, kind] = []
        for name in methods(kind):
            with contextlib.suppress(v.UnsupportedError):
                arguments(world, kind, name)
                names.append(name)
    return _METHODS[world.device, kind]


def instance(world, kind):
    held = {type(thing): thing for thing in vars(world).values()}
    if kind in held:
        return held[kind]
    extended = world.ctx.query_device_ex()
    reported = [v.Device(world.device.encode(), 1, 1, 0, 0), world.ctx.query_port(world.port), extended]
    reported += [getattr(extended, name) for name in properties(v.DeviceAttrEx)]
    held = {type(thing): thing for thing in reported}
    if kind not in held:
        held[kind] = kind(**arguments(world, kind, "__init__"))
        setattr(world, kind.__name__, held[kind])
    return held[kind]


def values(world, kind, name):
    """By the name of a parameter: its value, or the class of it."""
    return {
        **dict.fromkeys(["index", "gid_index", "comp_mask", "attr_mask", "num_events", "compare", "swap"], 0),
        **dict.fromkeys(["rqpn", "rqkey", "rkey", "lkey", "addr", "compare_add", "qp_num", "remote_addr"], 16),
        **dict.fromkeys(["remote_srqn", "remote_qpn", "remote_rkey", "invalidate_rkey", "mss", "cq_count"], 16),
        **dict.fromkeys(["guid", "node_type", "transport_type", "add", "advise", "mw_type", "mask", "cq_period"], 1),
        "ptype": e.IBV_FLUSH_GLOBAL,
        "level": e.IBV_FLUSH_RANGE,
        "size": 8,
        "buf": v.Buf,
        **dict.fromkeys(["flags", "op", "offset", "dm_offset", "mw_access_flags", "send_flags", "oflags", "fd"], 0),
        **dict.fromkeys(["num_sge", "num_buf", "access", "local_offsets", "remote_offsets"], 0),
        **dict.fromkeys(["length", "lengths", "hdr_sz"], 8),
        **dict.fromkeys(["hdr", "atomic_wr", "data"], b"8 bytes!"),
        **dict.fromkeys(["cq", "expected_cq"], world.cq),
        **dict.fromkeys(["context", "ctx"], world.ctx),
        **dict.fromkeys(["alloc_func", "free_func", "obj"], print),
        **dict.fromkeys(["info", "bind_info"], v.MWBindInfo),
        **{key: getattr(world, key) for key in ("pd", "ah", "out", "local", "remote", "endpoint", "mr", "sge")},
        "mw": v.MW,
        "mw_bind": v.MWBind,
        "dm": v.DM,
        "ece": v.ECE,
        "wq_attr": v.WQAttr,
        "batch": v.SendBatch,
        "name": world.device,
        "creator": world.ctx if kind is v.PD else world.pd,
        "port_num": world.port,
        "pkey": 0xFFFF,
        "cqe": 512,
        "gid": "ff0e::1",
        "wanted": ["srq"],
        "sg_list": [world.sge],
        "buf_list": [],
        "buffer": bytearray(8),
        "qp_attr": v.QPAttr(port_num=world.port),
        "init_attr": v.QPInitAttr(e.IBV_QPT_RC, scq=world.cq, rcq=world.cq, cap=v.QPCap()),
        "wr": (v.RecvWR if name == "post_recv" else v.SendWR)(num_sge=1, sg=[world.sge]),
    }


def _memory_file():
    if not _FILE:
        _FILE.append(memory_file(4096))
    return _FILE[0]


_SPECIAL = {
    (v.Context, "__init__"): lambda world: {"name": world.device},
    (v.MR, "__init__"): lambda world: {"length": 8},
    (v.MREx, "__init__"): lambda world: {"length": 8},
    (v.DMAHandle, "__init__"): lambda world: {"init_attr": v.DmaHandleInitAttr},
    (v.AH, "__init__"): lambda world: {"attr": world.path},
    (v.ParentDomain, "__init__"): lambda world: {"attr": v.ParentDomainInitAttr},
    (v.DM, "__init__"): lambda world: {"dm_attr": v.AllocDmAttr},
    (v.DMMR, "__init__"): lambda world: {"access": e.IBV_ACCESS_ZERO_BASED},
    (v.DmaBufMR, "__init__"): lambda world: {"dmabuf": _memory_file()},
    (v.CQEX, "__init__"): lambda world: {"init_attr": v.CqInitAttrEx},
    (v.XRCD, "__init__"): lambda world: {"init_attr": v.XRCDInitAttr(3, os.O_CREAT, -1)},
    (v.SRQ, "__init__"): lambda world: {"attr": v.SrqInitAttr()},
    (v.WQ, "__init__"): lambda world: {"attr": v.WQInitAttr(wq_pd=world.pd, wq_cq=world.cq)},
    (v.RwqIndTable, "__init__"): lambda world: {"attr": v.RwqIndTableInitAttr(0, [instance(world, v.WQ)])},
    (v.Flow, "__init__"): lambda world: {"qp": world.raw_qp(), "flow_attr": FlowAttr(port=world.port)},
    (v.Endpoint, "from_bytes"): lambda world: {"data": world.endpoint.to_bytes()},
    (v.RemoteBuffer, "from_bytes"): lambda world: {"data": world.remote.to_bytes()},
    **dict.fromkeys(["wr_send_imm", "wr_rdma_write_imm"], lambda world: {"data": 1}),
    **dict.fromkeys(["wait", "get_cq_event", "get_async_event"], lambda world: {"timeout": 0}),
    "transfer": lambda world: {"timeout": 1},
    "wr_set_inline_data": lambda world: {"addr": b"8 bytes!"},
    "modify_rate_limit": lambda world: {"attr": v.QPRateLimitAttr},
    (v.SRQ, "modify"): lambda world: {"attr": v.SrqAttr},
    "post_srq_ops": lambda world: {"wr": v.OpsWr},
}


def arguments(world, kind, name):
    """Returns keywords that `name` accepts, and with which it does not block."""
    special = _SPECIAL.get((kind, name)) or _SPECIAL.get(name)
    given, known = special(world) if special else {}, values(world, kind, name)
    given = {key: known[key] for key in parameters(kind, name)[0] if key not in given} | given
    return {key: instance(world, value) if isinstance(value, type) else value for key, value in given.items()}


def call_well(world, thing, name):
    return getattr(thing, name)(**arguments(world, type(thing), name))
