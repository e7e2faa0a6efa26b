"""Faults injected into a simulated fabric. Each must be found at its link, and nothing else."""

import os
import random

import pytest

from tests.mad.simulator import fat_tree, netlist

SEEDS = range(int(os.environ.get("PYVERBS_FABRIC_SEEDS", 2)))
CABLE_COUNTERS = {"SymbolErrorCounter": 65535, "LinkDownedCounter": 255, "ExcessiveBufferOverrunErrors": 15}


def places(report):
    """Each finding's kind, and the ends of its link."""
    return sorted(
        (each["kind"], sorted((end["name"], end["port"]) for end in (each["near"], each["far"]) if end))
        for each in report["findings"]
    )


def ends(link):
    return sorted([link[:2], link[2:4]])


def with_guids(nodes, links, guids):
    blocks = zip(nodes.items(), netlist(nodes, links).split("\n\n"), strict=True)
    return "\n\n".join(
        f"{'switchguid' if kind == 'Switch' else 'caguid'}={guids[name]:#x}\n{block}"
        for (name, (kind, _)), block in blocks
    )


@pytest.mark.parametrize("seed", SEEDS)
def test_every_kind_at_random_places(simulate, tmp_path, seed):
    rng = random.Random(seed)
    leaves, hosts = rng.randint(4, 6), rng.randint(5, 8)
    nodes, links = fat_tree(leaves, hosts, 2, 4)
    nodes = {name: (kind, ports + 3 * (kind == "Switch")) for name, (kind, ports) in nodes.items()}
    guids = {name: rng.getrandbits(56) << 8 for name in [*nodes, "newcomer"]}
    healthy = simulate(with_guids(nodes, links, guids), routed=False)
    healthy.start_subnet_manager()
    assert healthy.check("--save", tmp_path / "before")["findings"] == []
    assert healthy.check_twice([], "--against", tmp_path / "before")["findings"] == []
    healthy.close()

    expected = []
    to_hosts = [link for link in links[1:] if link[2].startswith("h")]  # the first is our own
    uplinks = [link for link in links if link[2].startswith("spine")]
    rng.shuffle(to_hosts), rng.shuffle(uplinks)

    def take(kind, among=None):
        link = (among or rng.choice([to_hosts, uplinks])).pop()
        expected.extend([(kind, ends(link))] * bool(kind))
        return link

    def add(kind, *link):
        links.append(link)
        expected.append((kind, ends(link)))

    def some_leaf():
        return f"leaf{rng.randrange(leaves)}"

    for rate in rng.choice(["1xEDR", "2xEDR"]), rng.choice(["4xFDR", "4xQDR", "4xSDR"]):
        link = take("degraded_link")
        links[links.index(link)] = (*link[:4], rate)
    links.remove(take("missing_link", uplinks))
    links.remove(link := take("missing_node", to_hosts))
    del nodes[link[2]]
    links.remove(link := take(None, to_hosts))
    add("moved_link", some_leaf(), hosts + 5, *link[2:])
    nodes["newcomer"] = "Hca", 1
    add("new_node", some_leaf(), hosts + 6, "newcomer", 1, "4xEDR")
    add("new_link", "leaf0", hosts + 7, f"leaf{rng.randrange(1, leaves)}", hosts + 7, "4xEDR")
    fabric = simulate(with_guids(nodes, links, guids), routed=False)
    fabric.start_subnet_manager("--sweep", "0")
    found = {node["description"]: node for node in fabric.json("discover")["nodes"]}

    def count(link, counter, value):
        node, port = rng.choice(ends(link))
        return f'PerformanceSet "{node}"[{port}] PortCounters.{counter}={value}'

    fabric.tell(count(take("new_errors"), rng.choice([*CABLE_COUNTERS, "PortXmitDiscards"]), rng.randint(1, 14)))
    fabric.tell(count(take("saturated_counters"), *rng.choice(list(CABLE_COUNTERS.items()))))
    fabric.tell(f'Error "{take("silent_node", to_hosts)[2]}"[1] 100')
    fabric.tell(f'Error "{take("unanswered", to_hosts)[2]}"[1] 100 16')
    leaf, port, *_ = take("inactive_link", to_hosts)
    fabric.output("ibportstate", "-D", found[leaf]["path"], port, "down")
    twins, neighbours = [take(None, to_hosts) for _ in range(2)], [take(None, to_hosts) for _ in range(2)]
    fabric.tell(f'Guid "{twins[0][2]}" {guids[twins[1][2]]:#x}')
    fabric.tell(f'Baselid "{neighbours[0][2]}"[1] {found[neighbours[1][2]]["ports"][0]["lid"]}')
    meanwhile = [
        count(take("rising_errors"), rng.choice(list(CABLE_COUNTERS)), 1),
        count(take("congestion"), "PortXmitWait", 4_000_000_000),
    ]

    report = fabric.check_twice(meanwhile, "--against", tmp_path / "before")
    for kind, pair in ("duplicate_guid", twins), ("duplicate_lid", neighbours):
        (finding,) = (each for each in report["findings"] if each["kind"] == kind)
        (reported,) = (link for link in pair if link[2] == finding["near"]["name"])
        expected.append((kind, ends(reported)))
        assert all(link[2] in finding["evidence"] for link in pair if link is not reported)
    nameless = {f"{guid:#018x}": name for name, guid in guids.items()}
    for end in (each["near"] for each in report["findings"]):
        end["name"] = nameless.get(end["name"], end["name"])
    assert places(report) == sorted(expected)
    severities = [["critical", "error", "warning"].index(each["severity"]) for each in report["findings"]]
    assert severities == sorted(severities) and all(each["evidence"] and each["advice"] for each in report["findings"])


@pytest.fixture
def tree(simulate):
    """Without a subnet manager, as yet."""
    return simulate(netlist(*fat_tree(2, 2, 1, 1)), routed=False)


def test_no_subnet_manager_then_one_then_two_then_a_dead_one(tree):
    (finding,) = tree.check()["findings"]
    assert (finding["kind"], finding["details"]) == ("no_master_sm", {"waiting_links": 6})
    tree.start_subnet_manager("-d", "0", "--sweep", "0")  # which ignores other managers
    assert [master["name"] for master in tree.check()["masters"]] == ["h0-0"]
    tree.start_subnet_manager("-d", "0", "--sweep", "0", host="h1-1")
    (finding,) = tree.check()["findings"]
    assert (
        finding["kind"] == "several_master_sms" and '"h0-0"' in finding["evidence"] and '"h1-1"' in finding["evidence"]
    )
    tree.stop_subnet_manager()
    tree.stop_subnet_manager()
    assert [each["kind"] for each in tree.check("--timeout", 0.05)["findings"]] == ["no_master_sm"]


def test_totals_are_judged_by_thresholds_and_the_worst_comes_first(tree):
    tree.start_subnet_manager()
    for node, counter in [
        ("h0-1", "SymbolErrorCounter=10"),
        ("h1-0", "SymbolErrorCounter=11"),
        ("h1-1", "SymbolErrorCounter=900"),
        ("leaf0", "PortXmitDiscards=5000"),
    ]:
        tree.tell(f'PerformanceSet "{node}"[1] PortCounters.{counter}')

    def found(*options):
        return [(each["near"]["name"], each["severity"]) for each in tree.check(*options)["findings"]]

    assert found() == [("h1-1", "error"), ("h1-0", "error"), ("leaf0", "warning")]
    assert found("--threshold", "Symbol-Errors=100", "--threshold", 5000) == [("h1-1", "error")]
    assert found("--ignore", "errors") == []


def test_errors_since_a_snapshot_allow_for_a_reset(tree, tmp_path):
    tree.start_subnet_manager()
    for node in "h0-1", "h1-0", "h1-1":
        tree.tell(f'PerformanceSet "{node}"[1] PortCounters.SymbolErrorCounter=500')
    tree.check("--save", tmp_path / "before")
    tree.output("pyverbs", "mad", "counters", "h1-1", "--reset")
    for node, value in ("h1-0", 507), ("h1-1", 520):
        tree.tell(f'PerformanceSet "{node}"[1] PortCounters.SymbolErrorCounter={value}')
    rolling = "--against", tmp_path / "before", "--save", tmp_path / "before"
    counts = [each["details"]["counters"][0] for each in tree.check(*rolling)["findings"]]
    assert [(c["end"]["name"], c["count"], c["reset"]) for c in counts] == [("h1-1", 520, True), ("h1-0", 7, False)]
    assert tree.check(*rolling)["findings"] == []


@pytest.mark.parametrize("uplink", [1, 2, 3], ids=["same port", "a cabled port", "a free port"])
def test_two_switches_with_one_guid(simulate, uplink):
    nodes = {"h": ("Hca", 1), "top": ("Switch", 3), "a": ("Switch", 3), "b": ("Switch", 3), "x": ("Hca", 1)}
    links = [("h", 1, "top", 1), ("top", 2, "a", 1), ("top", 3, "b", uplink), ("a", 2, "x", 1)]
    fabric = simulate(netlist(nodes, [(*link, "4xHDR") for link in links]), routed=False)
    fabric.start_subnet_manager("--sweep", "0")
    fabric.tell('Guid "b" 0x200001')
    report = fabric.check()
    assert (places(report), report["nodes"]) == ([("duplicate_guid", [("b", uplink), ("top", 3)])], 4)


def test_errors_only_asks_less_and_gives_no_snapshot(tree):
    tree.start_subnet_manager()
    output = tree.python("""
        from pyverbs import mad
        with mad.Fabric() as fabric:
            whole, quick = mad.check(fabric), mad.check(fabric, errors_only=True)
        print([{each.extended is None for each in report.counters.values()} for report in (whole, quick)])
        try:
            quick.snapshot()
        except ValueError as error:
            print(error)
    """)
    assert output.startswith("[{False}, {True}]\na snapshot needs the traffic counters")


def test_a_check_only_reads(tree):
    tree.start_subnet_manager()
    methods = tree.python("""
        from pyverbs import mad
        from pyverbs.mad.transport.libumad import UmadFile
        methods, send = set(), UmadFile.send
        UmadFile.send = lambda self, agent, packet, *rest: (methods.add(packet[3]), send(self, agent, packet, *rest))
        with mad.Fabric() as fabric:
            print(mad.check(fabric, interval=0.001).healthy, methods)
    """)
    assert methods == "True {1}\n"
