"""Nodes by name and GUID, and who is at each end of a counter's link."""

import json

import pytest

from pyverbs import mad
from pyverbs.cli.mad.values import Guid, target
from tests.cli.checks import assert_fails
from tests.mad.simulator import LINKS, NODES, netlist

MAP = '# racks\n0x0000000000200001 "Rack 3 #2"\n0x100005 "gpu07 HCA-1"\n0x0000000000100002 "gpu07 HCA-2"\n'
NAMES = {0x200001: "Rack 3 #2", 0x100005: "gpu07 HCA-1", 0x100002: "gpu07 HCA-2"}


@pytest.mark.parametrize(
    "text",
    [
        MAP,
        "\ufeff" + MAP.replace("\n", "\r\n\r\n"),
        MAP.replace("0x0000000000", "  0X0000000000").replace('"\n', '"\t# note "x"\n').rstrip(),
        MAP.replace("0x0000000000200001", "0000:0000:0020:0001").replace("0x0000000000100002 ", "0000000000100002\t"),
        MAP.replace('"gpu07 HCA-1"', "gpu07 HCA-1  # bare") + MAP,
    ],
)
def test_a_map_as_people_type_it(tmp_path, text):
    (tmp_path / "map").write_bytes(text.encode())
    assert mad.read_node_names(tmp_path / "map") == NAMES


@pytest.mark.parametrize(
    ("data", "error"),
    [
        (MAP.encode() + b'0x100005 "other"', "line 5: 0x0000000000100005 has another name on line 3"),
        (b'\n0x12 "open', "line 2: .* is not a GUID and a name"),
        (b'12 "decimal?"', "line 1: .* is not a GUID and a name"),
        ("0x12 \u201ccurly\u201d".encode(), "line 1: .* is not a GUID and a name"),
        (b"0x12", "line 1: '0x12' is not"),
        (MAP.encode("utf-16"), "line 1: this is not UTF-8"),
    ],
)
def test_a_bad_map_names_the_line(tmp_path, data, error):
    (tmp_path / "map").write_bytes(data)
    with pytest.raises(mad.FormatError, match=error):
        mad.read_node_names(tmp_path / "map")


@pytest.mark.parametrize(
    ("text", "meant"),
    [
        ("0xabc0", 0xABC0),
        ("0x000000000000ABC0", Guid(0xABC0)),
        ("0x2c90300a1b2c3", Guid(0x2C90300A1B2C3)),
        ("0002c90300a1b2c3", Guid(0x2C90300A1B2C3)),
        ("0002:c903:00a1:b2c3", Guid(0x2C90300A1B2C3)),
        ("cafe", "cafe"),
        ("rack 1, top", "rack 1, top"),
        ("0,1", (1,)),
    ],
)
def test_what_a_target_is(text, meant):
    assert (type(target(text)), target(text)) == (type(meant), meant)


@pytest.fixture
def named(subnet, tmp_path):
    (tmp_path / "map").write_text(MAP)
    return lambda *arguments: subnet.run("pyverbs", "mad", *arguments, "--node-name-map", tmp_path / "map")


def test_names_and_guids_find_their_ports(subnet):
    output = subnet.python(f"""
        import pyverbs
        from pyverbs import mad
        with mad.Fabric() as fabric:
            topology = mad.discover(fabric, names={NAMES | {0x200000: "top 1"}})
            for target in "s2", "rack 3  #2", "TOP", 0x100002, 0x100004, "gpu07", "h4", 0x99:
                try:
                    ports = mad.find_ports(topology, target)
                    print([fabric.get(mad.PortInfo, port.path).lid for port in ports])
                except pyverbs.ArgumentError as error:
                    print(error)
    """).splitlines()
    assert output[:5] == ["[3]", "[3]", "[2]", "[4, 5]", "[5]"]
    assert output[5].startswith("2 nodes are called 'gpu07'; give the GUID of one: 0x0000000000100002 'gpu07 HCA-2'")
    assert output[6:] == ["no node is called 'h4'", "no node or port has the GUID 0x0000000000000099"]


def test_every_command_takes_names_and_shows_them(named):
    assert named("query", "nodedesc", "Rack 3 #2").stdout.split() == ["description", "s2"]
    hops = json.loads(named("route", "0x0000000000100000", "gpu07 hca-1", "--json").stdout)
    assert [hop["name"] for hop in hops] == ["h1", "s1", "Rack 3 #2", "gpu07 HCA-1"]
    assert json.loads(named("sa", "path", "slid=h1", "dlid=h3", "--json").stdout)[0]["dlid"] == 6
    for command in "discover", "discover --format topology", "check":
        assert "Rack 3 #2" in named(*command.split()).stdout, command
    assert_fails(named("counters", "Rack 3 #3"), "did you mean 'Rack 3 #2'")
    assert_fails(named("counters", "s2", 9), "has no port 9")


def test_counters_know_both_ends_however_they_are_chosen(named):
    def ends(*where):
        ports = json.loads(named("counters", *where, "--json").stdout)["ports"]
        return {(port["lid"], port["port"]): (port["name"], port["guid"], port["peer"]) for port in ports}

    every = ends()
    peer = {"name": "gpu07 HCA-2", "guid": "0x0000000000100002", "port": 2}
    assert every[3, 2] == ("Rack 3 #2", "0x0000000000200001", peer) and every[3, 8][2] is None
    for where, count in ([3], 8), ([1], 1), ([5, 2], 1), (["h2"], 2), (["0x200001", 2], 1):
        some = ends(*where)
        assert len(some) == count and some.items() <= every.items(), where


def test_sminfo_finds_a_master_that_is_elsewhere_or_says_that_there_is_none(simulate):
    fabric = simulate(routed=False)
    assert_fails(fabric.run("pyverbs", "mad", "query", "sminfo"), "no subnet manager is master")
    fabric.start_subnet_manager(host="h3")
    assert fabric.json("query", "sminfo")["guid"] == "0x0000000000100006"


def test_a_name_needs_no_subnet_manager(simulate):
    assert simulate(netlist(NODES, LINKS), routed=False).json("query", "nodeinfo", "h3")["num_ports"] == 1
