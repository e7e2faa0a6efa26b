"""Every class and callable, and a valid way to call each.

They are found by inspection, so a new one is tested as soon as its required arguments have values here.
"""

import ast
import inspect
from pathlib import Path

import pyverbs as v
from pyverbs import enums as e

CLASSES = [
    kind
    for kind in map(vars(v).get, v.__all__)
    if isinstance(kind, type) and kind.__module__ in ("pyverbs", "pyverbs._core.verbs")
]
HANDLES = [kind for kind in CLASSES if hasattr(kind, "closed")]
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


def instance(world, kind):
    held = {type(thing): thing for thing in vars(world).values()}
    if kind in held:
        return held[kind]
    extended = world.ctx.query_device_ex()
    reported = [v.get_device_list()[0], world.ctx.query_port(world.port), extended]
    reported += [getattr(extended, name) for name in properties(v.DeviceAttrEx)]
    held = {type(thing): thing for thing in reported}
    return held[kind] if kind in held else kind(**arguments(world, kind, "__init__"))


def arguments(world, kind, name):
    """Returns keywords that `name` accepts, and with which it does not block."""
    values = {
        **dict.fromkeys(["index", "gid_index", "comp_mask", "attr_mask", "num_events", "compare", "swap"], 0),
        **dict.fromkeys(["rqpn", "rqkey", "rkey", "lkey", "addr", "compare_add", "qp_num"], 16),
        **dict.fromkeys(["guid", "node_type", "transport_type"], 1),
        **dict.fromkeys(["cq", "expected_cq"], world.cq),
        **{key: getattr(world, key) for key in ("pd", "ah", "out", "local", "remote", "endpoint")},
        "name": world.device,
        "context": world.ctx,
        "creator": world.ctx if kind is v.PD else world.pd,
        "port_num": world.port,
        "pkey": 0xFFFF,
        "cqe": 512,
        "length": 8,
        "buffer": bytearray(8),
        "data": {v.Endpoint: world.endpoint.to_bytes(), v.RemoteBuffer: world.remote.to_bytes()}.get(kind, b"8 bytes!"),
        "qp_attr": v.QPAttr(port_num=world.port),
        "init_attr": v.QPInitAttr(e.IBV_QPT_RC, scq=world.cq, rcq=world.cq, cap=v.QPCap()),
        "wr": (v.RecvWR if name == "post_recv" else v.SendWR)(num_sge=1, sg=[world.sge]),
    }
    extra = {
        (v.Context, "__init__"): {"name": world.device},
        (v.MR, "__init__"): {"length": 8},
        (v.AH, "__init__"): {"attr": world.path},
        (v.CQ, "wait"): {"timeout": 0},
        (v.CompChannel, "get_cq_event"): {"timeout": 0},
    }
    return {key: values[key] for key in parameters(kind, name)[0]} | extra.get((kind, name), {})


def call_well(world, thing, name):
    return getattr(thing, name)(**arguments(world, type(thing), name))
