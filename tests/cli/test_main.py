"""What every command shares: options, errors and hostile text. These need no RDMA device."""

import json
import os

import pytest
from hypothesis import given
from hypothesis import strategies as st

import pyverbs
from pyverbs.cli.common import attributes
from pyverbs.cli.common.output import printable
from tests.cli.checks import assert_fails


def test_version(spawn):
    process = spawn("--version")
    assert process.communicate(timeout=60) == (f"pyverbs {pyverbs.__version__}\n", "")
    assert process.returncode == 0


@pytest.mark.parametrize(
    ("arguments", "pattern"),
    [
        ("", "required: COMMAND"),
        ("nonsense", "invalid choice"),
        ("devinfo -i 0", "from 1 to 255"),
        ("devices \x1b[2J", r"\\x1b\[2J"),
        ("run", "name the PROGRAM"),
        ("run --", "name the PROGRAM"),
        ("ping --count 0", "from 1 to 1000000"),
        ("ping --size 67108865", "from 1 to 67108864"),
        ("ping --size 1k", "not a whole number"),
        ("ping --port 65536", "from 0 to 65535"),
        ("ping --timeout nan", "not a number of seconds"),
        ("ping --traffic-class 256", "from 0 to 255"),
        ("ping --ack-timeout 32", "from 0 to 31"),
        ("bench --retry-cnt 8", "from 0 to 7"),
        ("ping 127.0.0.1 --listen", "not allowed with"),
    ],
)
def test_bad_arguments(cli, arguments, pattern):
    assert_fails(cli(*arguments.split()), pattern, status=2)


@pytest.mark.parametrize("command", ["devices", "devinfo", "ping"])
def test_unknown_device(cli, command):
    assert_fails(cli(command, "--device", "no_such\nthing"), "no_such")


def test_with_a_named_backend_no_devices_is_an_empty_list_for_devices_and_an_error_elsewhere(cli, monkeypatch):
    def refuse(name):
        raise pyverbs.NoDeviceError("no RDMA device here")

    monkeypatch.setenv("PYVERBS_BACKEND", "system")
    monkeypatch.setattr(pyverbs, "get_device_list", list)
    monkeypatch.setattr(pyverbs, "open_device", refuse)
    listed = cli("devices", "--json")
    assert (listed.returncode, json.loads(listed.stdout)) == (0, [])
    assert "no RDMA device here" in listed.stderr
    assert_fails(cli("devinfo"), "no RDMA device here")
    assert_fails(cli("ping"), "no RDMA device here")


@pytest.mark.parametrize("unbuffered", ["", "1"])
def test_closed_pipe_is_quiet(spawn, null_env, unbuffered):
    read_end, write_end = os.pipe()
    os.close(read_end)
    process = spawn("devinfo", stdout=write_end, env=null_env | {"PYTHONUNBUFFERED": unbuffered})
    os.close(write_end)
    assert (process.communicate(timeout=60)[1], process.returncode) == ("", 141)


def test_full_disk_is_one_line(spawn, null_env):
    with open("/dev/full", "w") as full:
        process = spawn("devices", stdout=full, env=null_env | {"PYTHONUNBUFFERED": ""})
    assert (process.communicate(timeout=60)[1], process.returncode) == ("pyverbs: No space left on device\n", 1)


@given(st.text(st.characters()))
def test_printable_leaves_no_control_character(text):
    assert printable(text).isprintable()
    assert printable(text) == text or not text.isprintable()


def test_text_from_a_device_cannot_drive_the_terminal(cli, device, tmp_path, monkeypatch):
    hostile = "A\x1b]0;title\x07\nforged: 1\x7f"
    (tmp_path / "board_id").write_text(hostile + "\n")
    monkeypatch.setattr(attributes, "sysfs", lambda *parts: tmp_path / parts[-1])
    text, as_json = cli("devinfo", "-d", device).stdout, cli("devinfo", "-d", device, "--json").stdout
    assert r"A\x1b]0;title\x07\nforged: 1\x7f" in text
    assert json.loads(as_json)[0]["board_id"] == hostile
    assert (text + as_json).replace("\n", "").isprintable()
