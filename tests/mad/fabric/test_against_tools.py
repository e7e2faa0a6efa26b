"""Our answers beside those of infiniband-diags, field by field, on ibsim with opensm."""

import ast
import ctypes
import random
import re
from ipaddress import IPv6Address

import pytest

from pyverbs import mad
from tests.mad.simulator import fat_tree, netlist

ROUTER = "spine0", 9, "r", 1, "4xQDR"
WIDTHS = {"1X": 1, "4X": 2, "8X": 4, "12X": 8, "2X": 16}
SPEEDS = {"2.5 Gbps": 1, "5.0 Gbps": 2, "10.0 Gbps": 4, "14.0625 Gbps": 1, "25.78125 Gbps": 2, "53.125 Gbps": 4}
MISREAD = "QP1Dropped"  # libibmad 44 reads the bits of VL15Dropped for it
NEWER = re.compile("link_speed_ext2")  # than the tools; tests/mad/formats has the places of those fields
WORDS = {
    "Channel Adapter": "CA",
    "Switch": "SWITCH",
    "Active": "ACTIVE",
    "Down": "DOWN",
    "LinkUp": "LINK_UP",
    "Polling": "POLLING",
    "VL0": 1,
    "VL0-7": 4,
    "No Extended Speed": 0,
    "<not displayed>": None,
    "No change": 0,
}


def dotted(output):
    """The tools' `Name:.....value` lines, in order."""
    return re.findall(r"(?m)^\s*(\w[\w ]*?):?\.+(.*?)\s*$", output)


def shown_by_the_tools(layout):
    unused = ["counter_select2"] if layout is mad.PortCountersExtended else []  # ibsim has no wide error counters
    return [name for name in layout.FIELDS if not NEWER.match(name) and name not in unused]


def meaning(name, text):
    """A tool's value, as our JSON would have it."""
    if text in WORDS:
        return WORDS[text]
    if name in ("NeighborMTU", "MtuCap"):
        return f"MTU_{text}"
    if all(part in WIDTHS | SPEEDS for part in text.split(" or ")):
        return sum((WIDTHS | SPEEDS)[part] for part in text.split(" or "))
    return as_number(str(IPv6Address(text)) if "::" in text else text)


def as_number(value):
    return int(value, 0) if isinstance(value, str) and re.fullmatch(r"0x[0-9a-fA-F]+|\d+", value) else value


def assert_same(ours, theirs):
    """Both list fields in the order of the wire."""
    __tracebackhide__ = True
    named = [(name, as_number(value)) for name, value in ours.items()]
    assert named == [(mine, meaning(*field)) for mine, field in zip(ours, theirs, strict=True)]


@pytest.mark.parametrize(
    ("ours", "theirs"),
    [
        ("nodeinfo", "-D nodeinfo 0"),
        ("nodeinfo 2", "nodeinfo 2"),
        ("nodeinfo 0,1,3,2", "-D nodeinfo 0,1,3,2"),
        ("nodedesc 0x6", "nodedesc 6"),
        ("switchinfo 3", "switchinfo 3"),
        ("portinfo 2 0", "portinfo 2 0"),
        ("portinfo 2 3", "portinfo 2 3"),
        ("portinfo 0,1 7", "-D portinfo 0,1 7"),
        ("portinfo 5 2", "portinfo 5 2"),
    ],
)
def test_smpquery(subnet, ours, theirs):
    fields = subnet.json("query", *ours.split())
    fields = {name: value for name, value in fields.items() if name != "rate" and not NEWER.match(name)}
    assert_same(fields, dotted(subnet.output("smpquery", *theirs.split())))


@pytest.mark.parametrize(("where", "rate"), [("2 3", "4xHDR"), ("6 1", "12xFDR"), ("2 2", "1xDDR"), ("2 7", None)])
def test_rate_of_a_port(subnet, where, rate):
    assert subnet.json("query", "portinfo", *where.split())["rate"] == rate


def test_p_keys(subnet):
    theirs = [int(key, 16) for key in re.findall(r"0x\w{4}", subnet.output("smpquery", "pkeys", 4))]
    assert subnet.json("query", "pkeys", 4)["p_keys"] == theirs[:32]
    assert theirs[0] == 0xFFFF


def test_forwarding_table(subnet):
    rows = re.findall(r"(?m)^0x(\w{4}) (\d+)", subnet.output("ibroute", 2))
    ours = subnet.json("query", "lft", 2)["ports"]
    assert len(rows) == 6
    assert {lid: port for lid, port in enumerate(ours) if port != 255} == {int(a, 16): int(b) for a, b in rows}


@pytest.mark.parametrize("target", [[], [1], ["h1"]])
def test_sminfo(subnet, target):
    ours = subnet.json("query", "sminfo", *target)
    guid, count, priority = re.search(r"guid (\w+), .* (\d+) priority (\d+) state 3", subnet.output("sminfo")).groups()
    assert (int(ours["guid"], 16), ours["priority"], ours["state"]) == (int(guid, 16), int(priority), "MASTER")
    assert 0 < ours["activity_count"] <= int(count)


def test_perfquery(simulate):
    fabric = simulate()
    names = [name for name, _ in dotted(fabric.output("perfquery", 3, 2)) if "Select" not in name]
    for value, name in enumerate(names, 1):  # no MAD crosses this port, so the counters stand still
        fabric.tell(f'PerformanceSet "s2"[2] PortCounters.{name}={value}')
    wide = [name for name, _ in dotted(fabric.output("perfquery", "-x", 3, 2))][2:]
    for value, name in enumerate(wide, 1):
        fabric.tell(f'PerformanceSet "s2"[2] PortCountersExtended.{name}={value << 33}')
    (command,) = fabric.json("counters", 3, 2)["ports"]  # first, as it asks across the port for the far end
    basic, extended = (dotted(fabric.output("perfquery", *flag, 3, 2)) for flag in ([], ["-x"]))
    assert len({value for _, value in basic}) > 15 and len({value for _, value in extended[2:]}) > 4
    ours = ast.literal_eval(
        fabric.python("""
            from pyverbs import mad
            with mad.Fabric() as fabric:
                (reading,) = mad.read_counters(fabric, [(3, 2)])
            print([reading.basic.to_dict(), reading.extended.to_dict()])
        """)
    )
    assert_same(ours[0] | {"qp1_dropped": dict(basic)[MISREAD]}, basic)
    ours[1] = {name: ours[1][name] for name in shown_by_the_tools(mad.PortCountersExtended)}
    assert_same(ours[1], extended)
    merged = {name: value for name, value in (ours[0] | ours[1]).items() if "select" not in name}
    del merged["qp1_dropped"]  # which the port's capabilities disown
    assert command["counters"] == merged


@pytest.mark.parametrize(
    ("ours", "theirs"),
    [
        ("node lid=2", "NR 2"),
        ("node description=h3", "NR 6"),
        ("node port_guid=0x100004", "NR 5"),
        ("portinfo lid=2 port=3", "PIR 2/3"),
        ("link from_lid=3 from_port=2", "LR 3/2"),
    ],
)
def test_saquery(subnet, ours, theirs):
    (record,) = subnet.json("sa", *ours.split())
    record = {name: value for name, value in record.items() if not NEWER.match(name)}
    assert_same(
        record, [field for field in dotted(subnet.output("saquery", *theirs.split())) if field[0] != "reserved"]
    )


def packed(record, *selected):
    """saquery prints a selector and its value as one byte."""
    raw = {name: mad.PathRecord(**{name: record[name]}) for name in selected}
    return [mad.Selector[record[f"{name}_selector"]] << 6 | getattr(raw[name], name) for name in selected]


def test_saquery_path(subnet):
    (ours,) = subnet.json("sa", "path", "slid=1", "dlid=4")
    theirs = {name: meaning(name, text) for name, text in dotted(subnet.output("saquery", "--src-to-dst", "1:4"))}
    mtu, rate, life = packed(ours, "mtu", "rate", "packet_life")
    assert theirs == {
        **{name: as_number(ours[name]) for name in ("service_id", "dgid", "sgid", "dlid", "slid", "qos_class", "sl")},
        "hop_flow_raw": ours["raw_traffic"] << 31 | ours["flow_label"] << 8 | ours["hop_limit"],
        "num_path_revers": ours["reversible"] << 7 | ours["num_paths"],
        "tclass": ours["traffic_class"],
        "pkey": ours["p_key"],
        "mtu": mtu,
        "rate": rate,
        "pkt_life": life,
        "preference": ours["preference"],
        "resv2": 0,
    }
    assert ours["rate"] == "GBPS_5"
    assert subnet.json("sa", "path", f"sgid={ours['sgid']}", f"dgid={ours['dgid']}", "num_paths=1")[0]["dlid"] == 4


def test_saquery_multicast_group(subnet):
    (ours,) = subnet.json("sa", "mcmember", "mlid=0xc000")
    ours["mtu"], ours["rate"], ours["packet_life"] = packed(ours, "mtu", "rate", "packet_life")
    ours = {name: value for name, value in ours.items() if not name.endswith("_selector")}
    assert_same(ours, dotted(subnet.output("saquery", "MCMR")))


def test_saquery_sees_a_service_that_we_register(subnet):
    subnet.python("""
        from pyverbs import mad
        with mad.Fabric() as fabric:
            fields = dict(service_id=0x1234, gid=fabric.port.gid, p_key=0xFFFF, lease=0xFFFFFFFF, name="clock")
            fabric.sa_request(mad.Method.SET, mad.ServiceRecord, **fields, data8=range(1, 17), data16=range(21, 29),
                              data32=range(31, 35), data64=[41, 42])
    """)
    (ours,) = subnet.json("sa", "service", "name=clock")
    theirs = re.findall(r"(?m)^\s*(\S*?\w)\.{2,}(.*)$", subnet.output("saquery", "-S"))
    flat = {}
    for name, value in ours.items():
        flat |= {f"{name}.{i}": item for i, item in enumerate(value)} if isinstance(value, list) else {name: value}
    assert_same(flat, theirs)
    assert subnet.json("sa", "service", "name=other") == []


@pytest.mark.parametrize(("source", "destination"), [(1, 6), (4, 5), (6, 2), (3, 1)])
def test_ibtracert(subnet, source, destination):
    output = subnet.output("ibtracert", source, destination)
    first, *rest = hops = subnet.json("route", source, destination)
    guid, lid, name = re.search(r'From \w+ \{(\w+)\} portnum \d+ lid (\d+)-\d+ "(.*)"', output).groups()
    assert (first["guid"], first["lid"], first["description"]) == (guid, int(lid), name)
    assert re.findall(r'\[(\d+)\] -> (\w+) port \{(\w+)\}\[(\d+)\] lid (\d+)-\d+ "(.*)"', output) == [
        (str(a["out_port"]), b["type"].lower(), b["port_guid"], str(b["in_port"]), str(b["lid"]), b["description"])
        for a, b in zip(hops, rest, strict=False)
    ]


def blocks(topology):
    """All but the date. The order of the nodes depends on the order of the answers."""
    return sorted(re.sub(r"generated on .*", "", topology).strip().split("\n\n"))


@pytest.mark.parametrize("shape", ["small", "tree", "back to back", "from a switch"])
def test_ibnetdiscover(subnet, simulate, shape):
    nodes, links = fat_tree(4, 6, 2, 2)
    fabric = {
        "small": lambda: subnet,
        "tree": lambda: simulate(netlist(nodes | {"r": ("Rt", 1), "spine0": ("Switch", 9)}, [*links, ROUTER])),
        "back to back": lambda: simulate(netlist({"a": ("Hca", 1), "b": ("Hca", 1)}, [("a", 1, "b", 1, "4xQDR")])),
        "from a switch": lambda: simulate(netlist({"spine1": None} | nodes, links)),
    }[shape]()
    ours = fabric.output("pyverbs", "mad", "discover", "--format", "topology")
    assert blocks(ours) == blocks(fabric.output("ibnetdiscover"))


def libibmad_fields():
    """The name, first bit and width of each field that the C tools know, found by setting all its bits."""
    library, found = ctypes.CDLL("libibmad.so.5"), set()
    library.mad_field_name.restype = ctypes.c_char_p
    index = 0
    # Its second QP1Dropped is the last that we need; the library does not say where its table ends.
    while sum(each == "QP1Dropped" for each, _, _ in found) < 2:
        index += 1
        if name := library.mad_field_name(index):
            buffer = ctypes.create_string_buffer(512)
            library.mad_encode_field(buffer, index, b"\xff" * 512)
            bits = f"{int.from_bytes(buffer.raw, 'big'):04096b}"
            found.add((name.decode(), bits.find("1"), bits.count("1")))
    return found


@pytest.mark.parametrize(
    ("layout", "command"),
    [
        (mad.NodeInfo, "smpquery nodeinfo 2"),
        (mad.SwitchInfo, "smpquery switchinfo 2"),
        (mad.PortInfo, "smpquery portinfo 2 1"),
        (mad.PortCounters, "perfquery 2 1"),
        (mad.PortCountersExtended, "perfquery -x 2 1"),
    ],
)
def test_fields_lie_where_the_tools_read_them(subnet, layout, command):
    """The simulator leaves many fields at zero, where a misplaced one would go unseen."""
    names = [name for name, _ in dotted(subnet.output(*command.split()))]
    fields = [layout.FIELDS[name] for name in shown_by_the_tools(layout)]
    ours = {(name, field.offset, field.bits) for name, field in zip(names, fields, strict=True)}
    assert {name for name, _, _ in ours - libibmad_fields()} <= {MISREAD}


def test_the_wide_error_counters_lie_where_perfquery_reads_them(subnet):
    names = [name for name, _ in dotted(subnet.output("perfquery", 2, 1))]
    theirs = dict(zip(mad.PortCounters.FIELDS, names, strict=True))
    wide = {name: mad.AdditionalPortCounters.FIELDS[name] for name in (*mad.ERROR_COUNTERS, "xmit_wait")}
    assert {(theirs[name], field.offset, field.bits) for name, field in wide.items()} <= libibmad_fields()


def test_ibqueryerrors(simulate):
    nodes, links = fat_tree(3, 4, 2, 2)
    fabric, rng = simulate(netlist(nodes, links)), random.Random(1)
    names = [name for name, _ in dotted(fabric.output("perfquery", 1, 1))]
    theirs_for = dict(zip(mad.PortCounters.FIELDS, names, strict=True))
    counters = [theirs_for[name] for name in mad.ERROR_COUNTERS if theirs_for[name] != MISREAD]
    for counter in counters * 2:
        node, port = rng.choice([end for link in links for end in (link[:2], link[2:4])])
        fabric.tell(f'PerformanceSet "{node}"[{port}] PortCounters.{counter}={rng.randint(1, 14)}')
    theirs = set()
    for line in fabric.run("ibqueryerrors", "--skip-sl").stdout.splitlines():
        if found := re.match(r'Errors for .*"(.*)"', line):
            node = found[1]
        elif found := re.search(r"port (\d+): (.*)", line):
            theirs |= {(node, int(found[1]), name, int(n)) for name, n in re.findall(r"\[(\w+) == (\d+)", found[2])}
    assert {name for _, _, name, _ in theirs} == set(counters)
    assert theirs == {
        (each["end"]["name"], each["end"]["port"], theirs_for[each["counter"]], each["count"])
        for finding in fabric.check("--threshold", 0)["findings"]
        for each in finding["details"].get("counters", ())
    }
    assert theirs == {
        (port["name"], port["port"], theirs_for[name], count)
        for port in fabric.json("counters", "--errors")["ports"]
        for name, count in port["counters"].items()
    }
