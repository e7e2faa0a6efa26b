"""The commands' fallback to shm0."""

import json
import os

import pytest

import pyverbs
from tests.cli.checks import assert_fails, finish


@pytest.fixture(params=[pyverbs.NoDeviceError, pyverbs.LibraryNotFoundError])
def bare_host(request, monkeypatch):
    listing = pyverbs.get_device_list

    def only_shm():
        if os.environ["PYVERBS_BACKEND"] != "shm":
            raise request.param("what this host lacks")
        return listing()

    monkeypatch.setenv("PYVERBS_BACKEND", "")
    monkeypatch.setattr(pyverbs, "get_device_list", only_shm)


@pytest.mark.parametrize("command", ["devices", "devinfo", "ping -c 2"])
def test_a_bare_host_gets_shm0_and_is_told_why(cli, bare_host, command):
    result = cli(*command.split(), "--json")
    assert result.returncode == 0
    assert '"shm0"' in json.dumps(json.loads(result.stdout))
    why, what = result.stderr.splitlines()
    assert "what this host lacks" in why
    assert "using the software device shm0" in what


def test_a_named_device_or_backend_is_never_replaced(cli, bare_host, monkeypatch):
    assert_fails(cli("devinfo", "-d", "mlx5_0"), "what this host lacks")
    monkeypatch.setenv("PYVERBS_BACKEND", "system")
    assert_fails(cli("devinfo"), "what this host lacks")


def test_a_host_with_a_device_keeps_it(spawn, null_env):
    status, out, err = finish(spawn("devices", "--json", env=null_env | {"PYVERBS_BACKEND": ""}))
    assert (status, [entry["name"] for entry in json.loads(out)], err) == (0, ["null0"], "")
