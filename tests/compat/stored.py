"""Values as programs stored them: lines of JSON, each with a pickle and all that it held."""

import dataclasses
import enum
import inspect
import json
import pickle
import pkgutil
import random
import re
from urllib.parse import quote_from_bytes, unquote_to_bytes

import pyverbs
from pyverbs import cmid, dat, extensions, flow, mad, spec
from tests.compat.names import instance_attributes

_FIELDS_OF_ERRORS = {
    "status": 12,
    "wr_id": 2**63,
    "opcode": 1,
    "qp_num": 17,
    "vendor_err": 129,
    "size": 4097,
    "methods": (1, 2),
    "private_data": b"busy",
    "posted": 3,
}


def _layout(kind):
    return kind.from_bytes(random.Random(kind.__name__).randbytes(kind.SIZE))


def _error(kind):
    takes_errno = "error_code" in inspect.signature(kind.__init__).parameters
    error = kind("it failed", 110) if takes_errno else kind("it failed")
    declared = {name for base in kind.__mro__ for name in inspect.get_annotations(base)}
    vars(error).update({name: value for name, value in _FIELDS_OF_ERRORS.items() if name in declared})
    return error


def _topology():
    node = mad.Node(mad.NodeInfo(node_guid=7, node_type=mad.NodeType.CA, num_ports=1), (1, 3))
    node.description, node.ports[1] = "host", mad.Port(node, 1, 8)
    node.ports[1].info = mad.PortInfo(lid=5)
    return mad.Topology(node.ports[1], {7: node}, [mad.Problem("dead_link", node, 1, "no peer")])


def samples(classes):
    """A value of each of the offered `classes` that can be pickled."""
    route = mad.Route(bytes(range(16)), 5, 1, 63, 2)
    rule = flow.FlowAttr(num_of_specs=1, priority=3, port=2)
    rule.specs.append(spec.EthSpec(dst_mac="02:00:00:00:00:01", ether_type=0x800))
    yield from [
        pyverbs.Endpoint(
            0x123456, 0xABCDEF, 7, "fe80::1", 1024, qp_type=2, qkey=9, max_rd_atomic=4, alt_gid="10.0.0.1"
        ),
        pyverbs.Endpoint(17),
        pyverbs.RemoteBuffer(0x7F0011223344, 4096, 0x8899AABB),
        pyverbs.GID("fe80::1"),
        cmid.AddrInfo(dst="127.0.0.1", dst_service=7471),
        cmid.ConnParam(resources=2, depth=3, retry=4, rnr_retry=6, private_data=b"hello"),
        cmid.JoinMCAttrEx(cmid.AddrInfo(dst="127.0.0.1", dst_service=7471), 3, 1),
        rule,
        spec.Ipv4ExtSpec(dst_ip="10.0.0.1", ttl=3),
        spec.Ipv6Spec(src_ip="fe80::1", hop_limit=4),
        spec.TcpUdpSpec(pyverbs.libibverbs_enums.IBV_FLOW_SPEC_UDP, dst_port=4791),
        extensions.Extensions(["srq"], {"xrc": extensions.Missing("device", "it has no XRC")}),
        dat.ConfEntry("ib0", "u2.0", False, True, "libdaploscm.so.2", "dapl.2.0", "mlx5_0 1", ""),
        dat.IAAttributes("ib0", "mlx5_0", 1, "192.0.2.1", *range(len(dataclasses.fields(dat.IAAttributes)) - 4)),
        dat.SoftwareEvent("cookie"),
        mad.Address(1, 0x80010000, 5, 1, 2, 3, route),
        mad.Counters(5, 1, 512, mad.PortCounters(symbol_errors=70), None, mad.MadTimeoutError("no answer", 110)),
        mad.Hop(mad.NodeInfo(node_guid=7), "host", 5, 0, (1, 3), 1, None),
        mad.Limits(window=8),
        mad.LinkRate(4, "EDR", 100.0),
        mad.LocalPort("mlx5_0", 1, 5, 1, 0, bytes(range(16)), (0xFFFF,), False),
        mad.Message(bytes(range(1, 25)), context="mine", remote_qp=1, remote_lid=5),
        mad.Statistics(sent=3, late=1),
        _topology(),
    ]
    for kind in classes:
        if issubclass(kind, BaseException):
            yield _error(kind)
        elif issubclass(kind, mad.Layout):
            yield _layout(kind)
    enums = [kind for kind in classes if issubclass(kind, enum.Enum)]
    for module in dict.fromkeys(kind.__module__ for kind in enums):
        yield [next(iter(kind)) for kind in enums if kind.__module__ == module]


def contents(value, paths, outer=()):
    """What a program can see of a value, as JSON. `paths` gives an offered class's path, or None."""
    if any(value is each for each in outer):
        return "an outer value"
    outer = (*outer, value)
    if isinstance(value, enum.Enum):
        return value.value
    if not (path := paths(type(value))):
        if hasattr(value, "items"):
            return {str(key): contents(item, paths, outer) for key, item in value.items()}
        if isinstance(value, list | tuple):
            return [contents(item, paths, outer) for item in value]
        if isinstance(value, bytes | bytearray | memoryview):
            return value.hex()
        return value if isinstance(value, int | float | None) else str(value)
    found = {"class": path}
    if hasattr(value, "__bytes__"):
        return found | {"bytes": bytes(value).hex()}
    if isinstance(value, BaseException):
        found["str"] = str(value)
    if isinstance(value, frozenset):
        found["items"] = sorted(value)
    for name in dir(value):
        if not name.startswith("_") and name != "logger" and not name.isupper():
            item = getattr(value, name, None)
            if item is not None and not callable(item):
                found[name] = contents(item, paths, outer)
    return found | ({"to_bytes": value.to_bytes().hex()} if hasattr(value, "to_bytes") else {})


def record(value, paths):
    return json.dumps({"holds": contents(value, paths), "pickle": quote_from_bytes(pickle.dumps(value, 4), " ():[]{}")})


def within(old, new):
    """Whether `new` holds all that `old` did."""
    if isinstance(old, dict) and isinstance(new, dict):
        return all(key in new and within(item, new[key]) for key, item in old.items())
    if isinstance(old, list) and isinstance(new, list):
        return len(old) == len(new) and all(map(within, old, new))
    return old == new


def classes_in(line):
    return re.findall(r'"class": "([\w.]+)"', line)


def paths_of(class_paths):
    return {pkgutil.resolve_name(path): path for path in class_paths}.get


def check(line, class_paths):
    """Unpickles the line's value, and asserts that it is whole."""
    entry = json.loads(line)
    value = pickle.loads(unquote_to_bytes(entry["pickle"]))
    paths = paths_of(class_paths)
    assert within(entry["holds"], found := contents(value, paths)), (entry["holds"], found)
    # A field that is new since then must have a value too.
    fields = {name for kind in type(value).__mro__ for name in instance_attributes(kind, "__init__")}
    fields |= set(getattr(value, "__dataclass_fields__", ()))
    fields |= {name for name in dir(value) if isinstance(getattr(type(value), name, None), property)}
    missing = [name for name in fields if not name.startswith("_") and not hasattr(value, name)]
    assert not missing, missing
    assert within(found, contents(pickle.loads(pickle.dumps(value)), paths))
