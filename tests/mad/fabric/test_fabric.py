"""The library and the commands on simulated fabrics, some of them broken."""

import json
import os
import pty
import re
import subprocess

import pytest

from tests.cli.checks import assert_fails
from tests.mad.simulator import LINKS, NODES, fat_tree, netlist


def links_of(topology):
    names = {node["guid"]: node["description"] for node in topology["nodes"]}
    return {
        (node["description"], port["port"], names[port["peer"]["guid"]], port["peer"]["port"], port["rate"])
        for node in topology["nodes"]
        for port in node["ports"]
        if port["peer"]
    }


def both_ways(links):
    return {*links, *((other, other_port, one, port, rate) for one, port, other, other_port, rate in links)}


def discover(fabric, *options):
    done = fabric.run("pyverbs", "mad", "discover", "--format", "json", *options)
    return done, json.loads(done.stdout)


def test_discovery_is_complete_and_correct_over_lossy_links(simulate):
    nodes, links = fat_tree(4, 6, 2, 2)
    fabric = simulate(netlist(nodes, links))
    _, clean = discover(fabric)
    for port in ('"h2-3"[1] 50', '"leaf0"[1] 30', '"spine0"[1] 50', '"leaf3"[7] 50'):
        fabric.tell(f"Error {port}")
    losses = fabric.python("""
        from pyverbs import mad
        with mad.Fabric(retries=0) as fabric:
            print(sum(isinstance(each, mad.MadTimeoutError) for each in fabric.get_many(mad.NodeInfo, [([1], 0)] * 99)))
    """)
    assert int(losses) > 10
    done, lossy = discover(fabric)
    assert (done.returncode, lossy["problems"]) == (0, [])
    assert links_of(lossy) == both_ways(links)
    for topology in clean, lossy:
        topology["nodes"] = {node["guid"]: node | {"path": None} for node in topology["nodes"]}
    assert lossy == clean


def test_a_silent_node_is_reported_and_the_sweep_goes_on(simulate):
    fabric = simulate()
    fabric.tell('Error "h3"[1] 100')
    done, topology = discover(fabric)
    assert [(p["kind"], p["port"]) for p in topology["problems"]] == [("silent", 1)]
    assert links_of(topology) == both_ways([link for link in LINKS if "h3" not in link])
    assert done.returncode == 1 and re.search("'s2', port 1: the link is up, but .* does not answer", done.stderr)
    counters = fabric.run("pyverbs", "mad", "counters", "--json")
    assert (counters.returncode, len(json.loads(counters.stdout)["ports"])) == (1, 19)
    assert_fails(fabric.run("pyverbs", "mad", "query", "nodeinfo", 6), "at LID 6: no response to 4 tries")
    assert_fails(fabric.run("pyverbs", "mad", "counters", 6, 1), "at LID 6: no response to 4 tries")


def test_a_node_that_withholds_one_attribute_is_still_mapped(simulate):
    fabric = simulate()
    fabric.tell('Error "h3"[1] 100 21')
    done, topology = discover(fabric)
    assert (done.returncode, [p["kind"] for p in topology["problems"]]) == (1, ["unanswered"])
    assert ("s2", 1, "h3", 1, "12xFDR") in links_of(topology)
    for name in ("table", "topology", "dot"):
        assert "h3" in fabric.run("pyverbs", "mad", "discover", "--format", name).stdout


def test_without_a_subnet_manager_each_link_is_found_and_reported_dead(simulate):
    fabric = simulate(routed=False)
    done, topology = discover(fabric)
    assert (done.returncode, links_of(topology)) == (0, both_ways(LINKS))
    assert [problem["kind"] for problem in topology["problems"]] == ["dead_link"] * len(LINKS)
    assert_fails(fabric.run("pyverbs", "mad", "sa", "node"), "knows no subnet manager")
    assert "is a subnet manager running" in fabric.run("pyverbs", "mad", "counters").stderr


def test_a_duplicate_guid_is_reported(simulate):
    nodes, links = fat_tree(1, 3, 1, 1)
    fabric = simulate(netlist(nodes, links), routed=False)
    for name in ("h0-1", "h0-2"):
        fabric.tell(f'Guid "{name}" 0x777000')
    done, topology = discover(fabric)
    assert done.returncode == 1 and "conflict" in {problem["kind"] for problem in topology["problems"]}


def test_a_chain_past_63_hops_is_reported(simulate):
    nodes = {"h": ("Hca", 1)} | {f"s{n}": ("Switch", 2) for n in range(65)}
    links = [("h", 1, "s0", 1, "4xQDR"), *((f"s{n}", 2, f"s{n + 1}", 1, "4xQDR") for n in range(64))]
    _, topology = discover(simulate(netlist(nodes, links), routed=False))
    assert len(topology["nodes"]) == 64 and "too_far" in {problem["kind"] for problem in topology["problems"]}


def test_a_broken_route_is_shown_as_far_as_it_goes(simulate):
    fabric = simulate()
    assert "has no route to it" in fabric.run("pyverbs", "mad", "route", 1, 99).stderr
    fabric.tell('Unlink "h3"[1]')
    done = fabric.run("pyverbs", "mad", "route", 1, 6, "--json")
    assert [hop["description"] for hop in json.loads(done.stdout)] == ["h1", "s1", "s2"]
    assert done.returncode == 1 and "sends it to port 1, which is down" in done.stderr


def test_counters_change_only_with_reset(simulate):
    fabric = simulate()
    assert "no errors; ports read: 20" in fabric.run("pyverbs", "mad", "counters", "--errors").stderr
    fabric.tell('PerformanceSet "s2"[2] PortCounters.SymbolErrorCounter=7')
    fabric.tell('PerformanceSet "h3"[1] PortCounters.LinkDownedCounter=2')
    rows = [line.split() for line in fabric.output("pyverbs", "mad", "counters", "--errors").splitlines()]
    assert rows[1:] == [
        ["3", "2", "s2", "0x0000000000200001", "h2", "2", "symbol_errors=7"],
        ["6", "1", "h3", "0x0000000000100005", "s2", "1", "link_downed=2"],
    ]
    assert fabric.json("counters", 3, "--errors", "--reset")["ports"][0]["counters"] == {"symbol_errors": 7}
    assert [port["lid"] for port in fabric.json("counters", "--errors")["ports"]] == [6]


def test_ibsim_reads_our_topology_back(subnet, simulate):
    ours = subnet.output("pyverbs", "mad", "discover", "--format", "topology")
    assert links_of(discover(simulate(ours, routed=False))[1]) == both_ways(LINKS)


def test_the_sa_says_when_a_table_is_cut(subnet):
    done = subnet.run("pyverbs", "mad", "sa", "node")
    assert done.returncode == 0 and "records may be missing" in done.stderr
    links = subnet.run("pyverbs", "mad", "sa", "link")
    assert (len(links.stdout.splitlines()), links.stderr) == (1 + 2 * len(LINKS), "")


def test_keys_are_shown_only_on_request(subnet):
    assert re.search(r"m_key +\(see --show-keys\)", subnet.output("pyverbs", "mad", "query", "portinfo"))
    assert subnet.json("query", "portinfo", "--show-keys")["m_key"] == "0x0000000000000000"


def test_an_error_status_is_explained(subnet):
    assert_fails(subnet.run("pyverbs", "mad", "query", "portinfo", 2, 99), "invalid value in the attribute")
    assert_fails(subnet.run("pyverbs", "mad", "query", "nodeinfo", "-d", "nope"), "cannot find a port of 'nope'")


def test_an_agent_on_qp0_and_a_set(simulate):
    output = simulate().python("""
        import asyncio, numpy
        from pyverbs import mad
        with mad.Fabric() as fabric:
            print(fabric.get(mad.NodeDescription, numpy.array([1, 3])).description)
            table = fabric.get(mad.LinearForwardingTable, 2)
            table.ports = [*table.ports[:6], 4, *table.ports[7:]]
            agent = fabric.agent(mad.QPType.SMI)
            print(asyncio.run(agent.request_async(fabric.smp(table, 2))).header.method.name)
            print(fabric.get(mad.LinearForwardingTable, 2) == table, mad.trace_route(fabric, 1, 6)[1].out_port)
            print(len(mad.discover(fabric).nodes))
    """)
    assert output.split() == ["s2", "GET_RESP", "True", "4", "5"]


def test_closing_a_fabric_ends_a_sweep_in_another_thread(subnet):
    output = subnet.python("""
        import threading, pyverbs
        from pyverbs import mad
        fabric = mad.Fabric()
        def progress(count):
            threading.Thread(target=fabric.close).start()
        try:
            fabric.get_many(mad.NodeInfo, [(2, 0)] * 1_000_000, progress)
        except pyverbs.ClosedError as error:
            print(error)
    """)
    assert output == "this Fabric is closed\n"


@pytest.fixture
def hostile(simulate):
    net = netlist(NODES, LINKS).encode()
    return simulate(net.replace(b'Hca 1 "h3"', b'Hca 1 "h3" # "\x1b[2J\xff\x07[/b][red]\xc2\x9b"'))


ESCAPED = r"\x1b[2J\xff\x07[/b][red]\x9b"


def test_a_description_stays_text_in_every_command(hostile):
    commands = ["query nodedesc 6", "route 1 6", "counters", "counters 3 1", "discover", "discover --format topology"]
    for command in commands:
        output = hostile.output("pyverbs", "mad", *command.split())
        assert ESCAPED in output and re.sub("[\n\t]", "", output).isprintable(), command
    assert hostile.json("query", "nodedesc", 6) == {"description": "\x1b[2J\\xff\x07[/b][red]\x9b"}


def test_a_terminal_gets_progress_and_a_drawn_table(hostile):
    ours, theirs = pty.openpty()
    env = hostile.env | {"TERM": "xterm", "COLUMNS": "200", "LC_ALL": "C.UTF-8"}
    command, output = hostile.command("pyverbs", "mad", "discover"), b""
    with subprocess.Popen(command, cwd=hostile.folder, env=env, stdout=theirs, stderr=theirs) as process:
        os.close(theirs)
        with open(ours, "rb", buffering=0) as terminal, pytest.raises(OSError):  # how a terminal says "the end"
            while chunk := terminal.read(4096):
                output += chunk
    text = output.decode()
    assert process.returncode == 0 and "5 nodes found" in text and "\N{BOX DRAWINGS LIGHT HORIZONTAL}" in text
    assert ESCAPED in text and "\x1b[2J" not in text and "\x07" not in text
