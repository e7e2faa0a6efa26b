"""`pyverbs run`, and the commands' fallback to shm0."""

import json
import os
import signal
import sys

import pytest

import pyverbs
from pyverbs import shm
from tests.cli.checks import assert_fails


def finish(process):
    out, err = process.communicate(timeout=60)
    return process.returncode, out, err


@pytest.mark.parametrize("separator", [[], ["--"]])
def test_run_becomes_the_program(spawn, separator):
    script = 'printf "%s|" $$ "$@"; exit 7'
    process = spawn("run", *separator, "sh", "-c", script, "sh", "--json", "--", "a b", "", "-h")
    assert finish(process) == (7, f"{process.pid}|--json|--|a b||-h|", "")


@pytest.mark.parametrize(("before", "after"), [("", shm.FOLDER), ("/opt/lib", f"{shm.FOLDER}:/opt/lib")])
def test_run_puts_the_device_first_on_the_library_path(spawn, before, after):
    process = spawn("run", "printenv", "LD_LIBRARY_PATH", env=os.environ | {"LD_LIBRARY_PATH": before})
    assert finish(process) == (0, f"{after}\n", "")


def test_run_leaves_no_signal_ignored(spawn):
    assert finish(spawn("run", "sh", "-c", "kill -PIPE $$"))[0] == -signal.SIGPIPE


def test_run_gives_python_programs_shm0(spawn):
    program = "import pyverbs; print(pyverbs.open_device().name)"
    assert finish(spawn("run", sys.executable, "-c", program)) == (0, "shm0\n", "")


def test_run_fails_as_a_shell_does(cli, tmp_path):
    assert_fails(cli("run", "no\x1bthing"), r"cannot run 'no\\x1bthing': No such file", status=127)
    assert_fails(cli("run", tmp_path), "Permission denied", status=126)
    assert signal.getsignal(signal.SIGPIPE) == signal.SIG_IGN


def test_run_does_not_let_a_program_reach_the_system_library_by_accident(cli, monkeypatch):
    monkeypatch.setattr(shm, "FOLDER", "/a:b")
    assert_fails(cli("run", "false"), "cannot hold /a:b")
    monkeypatch.setattr(shm, "LIBRARY", "/nowhere")
    assert_fails(cli("run", "false"), "/nowhere is missing")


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
