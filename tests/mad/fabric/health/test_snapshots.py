"""The files that a check is compared with, and the comparison, which need no fabric."""

import os
import re

import pytest
from hypothesis import given
from hypothesis import strategies as st

from pyverbs import mad
from pyverbs.mad.fabric.files import replacing
from pyverbs.mad.fabric.health.cabling import Cabling
from pyverbs.mad.fabric.health.changes import check_changes
from pyverbs.mad.fabric.health.errors import increase
from tests.mad.simulator import LINKS

TOPOLOGY = """#
# Topology file: generated on Tue Jun  5 14:15:10 2007
#
ibwarn: [12] mad_rpc: _do_madrpc failed; dport (DR path slid 0; dlid 0; 0,1,9)

Chassis 1 (guid 0xabc0)
Hostname: director

vendid=0x2c9
switchguid=0xabc0(abc0)\t# Line 1
Switch\t36 "S-000000000000abc0"\t\t# "the "top" #1" enhanced port 0 lid 2 lmc 0
[1][ext 7]\t"H-00000000000000d0"[2](d2) \t\t# "1xSDR" lid 1 4xFDR10

caguid=0xd0
Ca\t2 "H-00000000000000d0"\t\t# "1xSDR"
[2](d2) \t"S-000000000000abc0"[1][ext 7]\t\t# lid 1 lmc 0 "the "top" #1" lid 2 4xFDR10
"""
PORTS_LIST = """CA     1  2 0x00000000000000d0 4x FDR10 - SW     2  1 0x000000000000abc0 ( '1xSDR' - 'the "top" #1' )
SW     2  9 0x000000000000abc0 4x SDR                                    'the "top" #1'
SW     2  1 0x000000000000abc0 4x FDR10 - CA     1  2 0x00000000000000d0 ( 'the "top" #1' - '1xSDR' )  # new
"""
SWITCH, HOST = (0xABC0, 1), (0xD0, 2)
CABLING = Cabling(
    {0xABC0: 'the "top" #1', 0xD0: "1xSDR"},
    {0xABC0},
    {SWITCH: HOST, HOST: SWITCH},
    dict.fromkeys([SWITCH, HOST], "4xFDR10"),
)
VERSION_1 = """{"format": "pyverbs-fabric", "version": 1, "time": "2026-01-02T03:04:05Z", "nodes": [
{"guid": "0x00000000000000d0", "type": "CA", "name": "1xSDR", "ports": [{"port": 2, \
"peer": {"guid": "0x000000000000abc0", "port": 1}, "rate": "4xFDR10", "counters": {"symbol_errors": 7}}]},
{"guid": "0x000000000000abc0", "type": "SWITCH", "name": "the \\"top\\" #1", "ports": [{"port": 1, \
"peer": {"guid": "0x00000000000000d0", "port": 2}, "rate": "4xFDR10"}]}
]}
"""
SAVED = mad.Snapshot(CABLING, {HOST: {"symbol_errors": 7}}, "2026-01-02T03:04:05Z")
KEPT = {
    "as it is": str,
    "Windows": lambda text: "\ufeff" + text.replace("\n", "\r\n"),
    "blank lines": lambda text: "\n" + text.replace("\n", "  \n\n  "),
    "comments": lambda text: "# before the move\n" + text.replace("\n", "\n  # checked\n"),
    "upper case": str.upper,
    "lower case": str.lower,
}


@pytest.fixture
def load(tmp_path):
    def run(text):
        (tmp_path / "file").write_bytes(text if isinstance(text, bytes) else text.encode())
        return mad.Snapshot.load(tmp_path / "file")

    return run


@pytest.mark.parametrize("way", KEPT)
@pytest.mark.parametrize(
    ("text", "counters"),
    [(TOPOLOGY, {}), (PORTS_LIST, {}), (VERSION_1, SAVED.counters)],
    ids=["topology", "ports", "JSON"],
)
def test_a_file_as_people_keep_it(load, way, text, counters):
    snapshot = load(KEPT[way](text))
    cabling = snapshot.cabling
    assert (cabling.peers, cabling.switches, snapshot.counters) == (CABLING.peers, CABLING.switches, counters)
    assert cabling.rate(HOST) == (4, "FDR10", 40)
    assert cabling.names == {guid: KEPT[way](name) if "case" in way else name for guid, name in CABLING.names.items()}


def test_version_1_is_written_as_ever(load, tmp_path):
    SAVED.save(tmp_path / "saved")
    assert (tmp_path / "saved").read_text() == VERSION_1 and load(VERSION_1) == SAVED


@pytest.mark.parametrize(
    ("text", "error"),
    [
        ("# nothing\n", "describes no node"),
        (TOPOLOGY.partition("caguid")[0], "line 12: this cable leads to 0x00000000000000d0, .* cut short"),
        (TOPOLOGY.split("lmc 0\n")[1], "line 1: this cable comes before any node"),
        (TOPOLOGY * 2, "line 27: 0x000000000000abc0 is described twice"),
        (TOPOLOGY.replace('abc0"[1]', 'abc0"[3]'), "line 16: port 2 of 0x00000000000000d0 has another cable"),
        (TOPOLOGY + "$ logout", r"line 17: '\$ logout' is not a line"),
        (TOPOLOGY + "x" * 3000, "line 17: it is longer"),
        (TOPOLOGY.encode("utf-16"), "line 1: this is not UTF-8"),
        (VERSION_1[:200], "line 2: this is not JSON"),
        (VERSION_1.replace('"version": 1', '"version": 2'), "has version 2, and we read the number 1"),
        (VERSION_1.replace(": 7}", ': "7"}'), "node 1: symbol_errors must be an integer"),
        (VERSION_1.replace('"type": "SWITCH", ', ""), "node 2: the key 'type' is missing"),
        (VERSION_1.replace('"0x00000000000000d0", "type', '12, "type'), "node 1: '12' is not a GUID"),
        (VERSION_1.replace('d0", "type', 'd1", "type'), "has another cable"),
        ('{"status": "healthy", "nodes": 5}', "is JSON, but not a snapshot"),
        ('{"a":' + "[" * 200_000, "nested too deeply"),
    ],
    ids=lambda value: value[:30] if isinstance(value, str) else "bytes",
)
def test_a_bad_file_says_where_and_why(load, text, error):
    with pytest.raises(mad.FormatError, match=error):
        load(text)


@pytest.mark.parametrize(
    "command",
    ["ibnetdiscover", "ibnetdiscover -g -f -m", "ibnetdiscover -s", "ibnetdiscover -p", "pyverbs mad discover --json"],
)
def test_what_the_tools_write(subnet, load, tmp_path, command):
    cabling = load(subnet.output(*command.split())).cabling
    named = {
        (cabling.names[a], p, cabling.names[b], q, cabling.rates[a, p]) for (a, p), (b, q) in cabling.peers.items()
    }
    assert set(LINKS) < named and len(named) == 2 * len(LINKS)
    assert subnet.check("--against", tmp_path / "file", "--ignore", "degraded_link")["findings"] == []


def test_a_snapshot_of_another_fabric_is_refused(subnet, load, tmp_path):
    load(TOPOLOGY)
    report = subnet.check("--against", tmp_path / "file")
    assert report["status"] == "failed" and "no node of this fabric" in report["error"]


def test_a_file_is_replaced_whole_or_not_at_all(tmp_path):
    real, link = tmp_path / "real", tmp_path / "link"
    real.write_text("old")
    real.chmod(0o640)
    link.symlink_to(real)
    with pytest.raises(KeyboardInterrupt), replacing(link) as file:
        file.write("half")
        file.flush()
        raise KeyboardInterrupt
    assert (real.read_text(), sorted(tmp_path.iterdir())) == ("old", [link, real])
    SAVED.save(link)
    assert (link.is_symlink(), real.read_text(), real.stat().st_mode & 0o777) == (True, VERSION_1, 0o640)
    with pytest.raises(FileNotFoundError, match=re.escape(str(tmp_path / "no/such"))):
        SAVED.save(tmp_path / "no/such")


def test_a_pipe_is_written_to_and_stays_a_pipe(tmp_path):
    os.mkfifo(tmp_path / "pipe")
    with open(os.open(tmp_path / "pipe", os.O_RDONLY | os.O_NONBLOCK)) as reader:
        SAVED.save(tmp_path / "pipe")
        assert reader.read() == VERSION_1 and (tmp_path / "pipe").is_fifo()


def cabled(text):
    """Links such as "A1-x1", where capitals are switches."""
    cabling = Cabling()
    for letter in sorted(set(filter(str.isalpha, text))):
        cabling.add_node(ord(letter), letter, letter.isupper())
    for link in text.split():
        cabling.add_link(*((ord(end[0]), int(end[1])) for end in link.split("-")), "")
    return cabling


def changes(before, now, unseen=()):
    found = check_changes(cabled(before), cabled(now), {(ord(end[0]), int(end[1])) for end in unseen}, set())
    return [
        f"{each.kind} {each.near.name}{each.near.port}-{each.far.name}{each.far.port}"
        + "".join(f" {node['name']}" for node in each.details.get("behind", ()))
        for each in found
    ]


@pytest.mark.parametrize(
    ("before", "now", "unseen", "expected"),
    [
        ("A1-x1 A2-y1", "A2-x1 A1-y1", [], ["moved_link x1-A2", "moved_link y1-A1"]),
        ("A1-B1", "A2-B2", [], ["moved_link A2-B2"]),
        ("A1-B1 A2-C1 B2-C2", "A1-B1 A2-C1 B2-A3", [], ["moved_link B2-A3"]),
        ("A1-x1 A2-y1", "A1-x1 A2-z1", [], ["missing_node y1-A2", "new_node z1-A2"]),
        ("A1-x1 A2-B1 B2-y1 B3-C1 C2-z1", "A1-x1", [], ["missing_node B1-A2 y C z"]),
        ("A1-x1 A2-B1 B2-y1", "A1-x1", ["A2"], []),
        ("A1-B1 A2-B2", "A1-B1", [], ["missing_link A2-B2"]),
        ("A1-B1 A2-B2", "A1-B1", ["B2"], []),
        ("A1-x1 B1-y1", "A1-x1", [], ["missing_node B1-y1 y"]),
        ("A1-x1 A2-A3", "A1-x1", [], ["missing_link A2-A3"]),
    ],
)
def test_changes(before, now, unseen, expected):
    assert changes(before, now, unseen) == expected


PORTS = [f"{node}{port}" for node in "ABCxy" for port in (1, 2, 3)]


@given(st.permutations(PORTS), st.permutations(PORTS))
def test_each_link_that_differs_is_reported_once(one, other):
    before, now = (cabled(" ".join(map("-".join, zip(each[:14:2], each[1::2], strict=True)))) for each in (one, other))
    gone, come = [], []
    for each in check_changes(before, now, set(), set()):
        link = sorted([(each.near.guid, each.near.port), (each.far.guid, each.far.port)])
        (gone if each.kind == "missing_link" else come).append(link)
        if was := each.details.get("was"):
            gone.append(sorted((int(end["guid"], 16), end["port"]) for end in was))
    for reported, having, lacking in (gone, before, now), (come, now, before):
        assert sorted(reported) == sorted([a, b] for a, b in having.peers.items() - lacking.peers.items() if a < b)


@pytest.mark.parametrize(
    ("now", "expected"),
    [
        ({"errors": 8, "data": 900}, ({"errors": 3, "data": 100}, False)),
        ({"errors": 2, "data": 900}, ({"errors": 2, "data": 900}, True)),
        ({"errors": 8, "data": 10}, ({"errors": 8, "data": 10}, True)),
        ({"errors": 5, "data": 10}, ({"errors": 0, "data": 10}, True)),
    ],
)
def test_a_rise_allows_for_a_reset(now, expected):
    assert increase({"errors": 5, "data": 800}, now) == expected
