"""What `pyverbs mad check` writes, for people and for monitors."""

import json
import re
import subprocess
from xml.etree import ElementTree

import pytest
from prometheus_client.parser import text_string_to_metric_families

import pyverbs
from pyverbs import mad
from tests.mad.simulator import Simulator, fat_tree, netlist, program

HOSTILE = 'x"} 1\\n\x1b[2J\\N&lt;'
SHOWN = HOSTILE.replace("\x1b", "\\x1b")


@pytest.fixture(scope="module")
def sick(tmp_path_factory):
    """Twelve bad cables to leaf0, of which the worst leads to a hostile name; and a host that has gone silent."""
    folder = tmp_path_factory.mktemp("sick")
    net = netlist(*fat_tree(1, 14, 1, 1))
    with Simulator(folder, net, subnet_manager=True) as fabric:
        for port in range(1, 13):
            fabric.tell(f'PerformanceSet "leaf0"[{port}] PortCounters.SymbolErrorCounter={100 + port}')
        fabric.tell('PerformanceSet "leaf0"[13] PortCountersExtended.PortXmitData=1000000000000')
        fabric.tell('Error "h0-13"[1] 100')
        rewrite = f"""
        def rewrite(header, attribute, lid):
            if getattr(attribute, "description", None) == "h0-11":
                attribute.description = {HOSTILE!r}
        """
        fabric.report = lambda *options: fabric.rewriting(rewrite, "check", *options)
        yield fabric


def test_text_is_short_and_has_both_ends_the_evidence_and_the_cure(sick):
    done = sick.report()
    assert (done.returncode, done.stderr) == (1, "pyverbs: 13 findings (13 error)\n")
    assert done.stdout.split("\n\n")[1].splitlines() == [
        "error: errors",
        '  at    "leaf0" port 12 (0x0000000000200000)',
        f'  to    "{SHOWN}" port 1 (0x0000000000100016)',
        '  seen  over the threshold: symbol_errors 112 at "leaf0"',
        "  do    Reseat the cable at both ends, and clean it if it is optical. If errors go on, replace it.",
    ]
    assert done.stdout.count("error: errors") == 10 and "And 2 more of errors; --all shows them." in done.stdout
    assert sick.report("--all").stdout.count("error: errors") == 12


def samples(text):
    subprocess.run([program("promtool"), "check", "metrics"], input=text.encode(), check=True)
    return [sample for family in text_string_to_metric_families(text) for sample in family.samples]


def test_metrics(sick, tmp_path):
    done = sick.report("--format", "prometheus", "--output", tmp_path / "ib.prom")
    assert (done.returncode, done.stdout) == (1, "")
    found = samples((tmp_path / "ib.prom").read_text())

    def one(name, **labels):
        (sample,) = (s for s in found if s.name == f"infiniband_{name}" and labels.items() <= s.labels.items())
        return sample

    worst = one("port_symbol_errors_total", node="leaf0", port="12")
    assert (worst.value, worst.labels["peer_node"], worst.labels["peer_guid"]) == (112, SHOWN, "0x0000000000100016")
    assert 4e12 <= one("port_xmit_bytes_total", node="leaf0", port="13").value < 4e12 + 1e6
    assert one("link_rate_bytes_per_second", peer_node=SHOWN).value == 12.5e9
    assert [one("findings", kind=kind).value for kind in ("errors", "silent_node", "congestion")] == [12, 1, 0]
    assert one("finding", kind="silent_node").labels["port"] == "14" and one("sweep_success").value == 1
    assert len({(s.name, *sorted(s.labels.items())) for s in found}) == len(found)


def test_dot_colours_the_bad_links(sick):
    svg = subprocess.check_output([program("dot"), "-Tsvg"], input=sick.report("--format", "dot").stdout.encode())
    groups = list(ElementTree.fromstring(svg).iter())
    strokes = [group.find("{*}path").get("stroke") for group in groups if group.get("class") == "edge"]
    assert sorted(strokes) == ["black"] * 2 + ["red"] * 13
    names = [group.find("{*}text").text.replace("\xa0", " ") for group in groups if group.get("class") == "node"]
    assert SHOWN in names and "?" in names


def test_a_snapshot_that_cannot_be_saved_costs_no_findings(sick):
    done = sick.report("--save", "/no/such/file")
    assert "silent_node" in done.stdout and "cannot write /no/such/file: No such file" in done.stderr


def test_json_says_why_a_healthy_fabrics_snapshot_was_not_saved(simulate, tmp_path):
    fabric = simulate(netlist(*fat_tree(1, 2, 1, 1)), routed=False)
    fabric.start_subnet_manager()
    path = tmp_path / "missing" / "saved"
    done = fabric.run("pyverbs", "mad", "check", "--json", "--save", path)
    report = json.loads(done.stdout)
    assert (done.returncode, report["status"], report["links"]) == (1, "healthy", 3)
    assert report["error"] == f"cannot write {path}: No such file or directory"


def test_a_failed_sweep_is_told_from_findings_and_keeps_the_snapshot(simulate, tmp_path):
    fabric = simulate(netlist(*fat_tree(1, 2, 1, 1)), routed=False)
    fabric.start_subnet_manager()
    done = fabric.run("pyverbs", "mad", "check", "--save", tmp_path / "saved")
    assert done.returncode == 0 and done.stdout.endswith("3 links and the counters of 6 ports: nothing is wrong.\n")
    saved = (tmp_path / "saved").read_text()
    fabric.tell('Unlink "h0-0"[1]')
    report = fabric.check("--save", tmp_path / "saved", "-d", "ibsim0", "-i", 1)
    assert report["status"] == "failed" and re.match("port 1 of ibsim0 is down", report["error"])
    assert (tmp_path / "saved").read_text() == saved


def test_a_failed_sweep_replaces_the_metrics(cli, tmp_path):
    (tmp_path / "ib.prom").write_text("stale")
    assert (
        cli("mad", "check", "-d", "no_such", "--format", "prometheus", "--output", tmp_path / "ib.prom").returncode == 1
    )
    assert [(s.name, s.value) for s in samples((tmp_path / "ib.prom").read_text())] == [("infiniband_sweep_success", 0)]


@pytest.mark.parametrize(
    ("options", "error"),
    [
        ({"interval": 0}, "more than 0"),
        ({"interval": "1"}, "number of seconds"),
        ({"against": "file.json"}, "Snapshot.load"),
        ({"thresholds": {"symbols": 1}}, "no threshold for 'symbols'; there are symbol_errors"),
        ({"thresholds": {"rcv_errors": -1}}, "the threshold of rcv_errors must be between"),
        ({"thresholds": 5}, "must map"),
        ({"names": "map.txt"}, "read_node_names"),
    ],
)
def test_a_bad_argument_is_refused_before_any_mad_is_sent(options, error):
    with pytest.raises(pyverbs.PyverbsUserError, match=error):
        mad.check(object.__new__(mad.Fabric), **options)
