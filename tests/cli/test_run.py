"""`pyverbs run`."""

import os
import signal
import sys

import pytest

from pyverbs import shm
from tests.cli.checks import assert_fails, finish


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
