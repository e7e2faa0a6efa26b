"""`pyverbs devices` and `pyverbs devinfo`, against rdma-core's own tool."""

import json
import re
import subprocess

import pytest

import pyverbs
from tests.cli import ibv_devinfo
from tests.cli.checks import assert_fails
from tests.shm.programs import ON_SHM


@pytest.fixture(scope="module")
def theirs(device):
    command = [*(ON_SHM if device == "shm0" else []), "ibv_devinfo", "-v", "-d", device]
    return ibv_devinfo.parse(subprocess.check_output(command, text=True, timeout=60))


@pytest.fixture
def ours(cli, device):
    result = cli("devinfo", "--device", device, "--json")
    assert (result.returncode, result.stderr) == (0, "")
    (only,) = json.loads(result.stdout)
    return only


def prints_gids(ours):
    """Whether ibv_devinfo does."""
    return ours["transport"]["name"] != "iWARP"


def test_devinfo_agrees_with_ibv_devinfo_in_every_field(theirs, ours):
    assert len(theirs) > 70
    assert ibv_devinfo.differences(theirs, ours) == []
    gids = sum(len(port["gids"]) for port in ours["ports"]) if prints_gids(ours) else 0
    assert gids == sum(path[-1].startswith("GID") for path in theirs)


def test_the_comparison_notices_missing_and_wrong_fields(theirs, ours):
    del ours["max_qp"], ours["rss_caps"]["rx_hash_function"]
    ours["max_cqe"] += 1
    ours["node_guid"] = "0"
    ours["rc_odp_caps"] = {"value": 1 << 30, "names": []}
    ours["ports"][0]["state"]["name"] = "PORT_OTHER"
    ours["ports"][0]["gids"][0]["gid"] = "::1"
    assert len(ibv_devinfo.differences(theirs, ours)) == 6 + prints_gids(ours)


def test_text_shows_the_same_fields(cli, device, theirs, ours):
    text = cli("devinfo", "-d", device).stdout
    shown = re.findall(r"^ *([\w\[\]]+): *(.*)$", text, re.MULTILINE)
    assert {path[-1].replace(" ", "") for path in theirs} <= {key for key, _ in shown}
    for key in ("hca_id", "node_guid", "max_qp", "max_mr_size", "atomic_cap"):
        assert (key, theirs[key,][0]) in shown
    assert ("active_mtu", theirs["ports", 1, "active_mtu"][0]) in shown
    assert set(ours["device_cap_flags"]["names"]) <= set(text.split())


def test_one_port(cli, device, ours):
    (only,) = json.loads(cli("devinfo", "-d", device, "-i", 1, "--json").stdout)
    assert [port["port"] for port in only["ports"]] == [1]
    beyond = ours["phys_port_cnt"] + 1
    assert_fails(cli("devinfo", "-d", device, "--port", beyond), f"has no port {beyond}")


def test_devices(cli, device, backend, theirs):
    listed = {entry["name"]: entry for entry in json.loads(cli("devices", "--json").stdout)}[device]
    guid, state, link_layer = (
        theirs["node_guid",][0],
        theirs["ports", 1, "state"][0],
        theirs["ports", 1, "link_layer"][0],
    )
    assert listed["node_guid"] == guid
    assert listed["ports"][0] == {"port": 1, "state": state.split()[0], "link_layer": link_layer}
    assert re.search(rf"^{device} +{guid} .* 1: {state.split()[0]} ", cli("devices").stdout, re.MULTILINE)


def test_a_device_that_cannot_be_opened_is_still_listed(cli, device, monkeypatch):
    def refuse(name):
        raise pyverbs.DevicePermissionError(f"may not open {name}")

    monkeypatch.setattr(pyverbs, "Context", refuse)
    result = cli("devices", "-d", device, "--json")
    assert result.returncode == 0
    assert [(entry["name"], entry["ports"]) for entry in json.loads(result.stdout)] == [(device, None)]
    assert f"may not open {device}" in result.stderr
