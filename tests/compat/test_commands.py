"""The release's commands, flags, JSON keys and environment variables."""

import os
import subprocess
import sys

import pytest

from tests.compat import commands, recorded

# The ends of each range, and each spelling of a value.
ACCEPTED = [
    "ping -c 1 -s 1 -p 0 --timeout 0.5",
    "ping 192.0.2.1 -c 1000000 -s 67108864 -p 65535 --timeout 86400",
    "bench --listen :: --batch 1 --spin 0 --duration 0.001",
    "bench -o send,write,read,fetch_add,compare_swap -s 1,4K,1MiB,8-8M,1G -c 1000000 --batch 128 --spin 1000000",
    "mad --json query PortInfo 0,1,4 0xffffffff --m-key 0xffffffffffffffff --retries 0 --window 4096",
    "mad sa path slid=1 dlid=0xbfff",
    "run -- program --json",
]


def test_each_argument_is_there():
    parser = commands.parser()
    old = recorded("arguments.txt")
    assert commands.lost(old, commands.arguments(parser)) == []
    assert commands.newly_required(old, commands.arguments(parser)) == []
    for line in ACCEPTED:
        parser.parse_args(line.split())


def test_each_json_key_is_there(tmp_path):
    assert commands.lost(recorded("json.txt"), commands.json_keys(tmp_path)) == []


def test_a_lost_flag_default_or_key_is_found():
    old = ["ping --count: optional -c default=1000", "ping .: size:number peer"]
    assert commands.lost(old, [f"{old[0]} -n", "ping .: size:number peer:text new:list", "ping --x: optional"]) == []
    new = ["ping --count: optional default=100", "ping .: size:text"]
    assert [line.partition(": ")[2] for line in commands.lost(old, new)] == [
        "-c",
        "default=1000",
        "size:number",
        "peer",
    ]
    assert commands.newly_required(old, [*old, "ping #1: values=1", "other #1: values=1"]) == ["ping #1"]


def test_the_columns_of_the_csv():
    command = [sys.executable, "-m", "pyverbs", "bench", "-d", "shm0", "-o", "write", "-s", "8", "-c", "1", "--csv"]
    columns = "operation,size,samples,p50_us,p99_us,p999_us,messages,batch,bytes_per_second,messages_per_second"
    assert subprocess.check_output(command, text=True).startswith(columns)


@pytest.mark.parametrize(("command", "port"), [("ping", 18516), ("bench", 18517)])
def test_the_default_port(command, port):
    arguments = [sys.executable, "-m", "pyverbs", command, "-d", "shm0", "--listen", "127.0.0.1"]
    with subprocess.Popen(arguments, stderr=subprocess.PIPE, text=True) as server:
        line = server.stderr.readline()  # that it waits there, or that the port is taken
        server.kill()
    assert f"127.0.0.1:{port}" in line


LOAD = "import contextlib, pyverbs\nwith contextlib.suppress(pyverbs.PyverbsError): pyverbs.get_device_list()"


@pytest.mark.parametrize(
    ("variable", "value", "program", "sign"),
    [
        ("PYVERBS_BACKEND", "shm", "import pyverbs; print(pyverbs.get_device_list()[0].name)", "shm0"),
        ("PYVERBS_WARN_DEPRECATED", "1", "from pyverbs.rdmav.deprecate import ibv_alloc_pd", "DeprecationWarning"),
        ("DAT_OVERRIDE", "{}/dat.conf", "from pyverbs import dat; print(dat.read_conf())", "ofa-ours"),
        ("LIBRDMAVERBS_DRIVER_PATH", "{}", LOAD, "libours-rdmav34.so"),
        ("OPENIB_DRIVER_PATH", "{}", LOAD, "libours-rdmav34.so"),
    ],
    ids=lambda value: value if value.isupper() else "",
)
def test_a_variable_is_obeyed(run_python, tmp_path, variable, value, program, sign):
    (tmp_path / "dat.conf").write_text('ofa-ours u2.0 nonthreadsafe default libdaplofa.so.2 dapl.2.0 "shm0 1" ""\n')
    (tmp_path / "libours-rdmav34.so").write_text("not a library, so that loading it gives a warning")
    bare = {name: os.environ[name] for name in ("PATH", "PYTHONPATH") if name in os.environ}
    without, given = run_python(program, bare), run_python(program, bare | {variable: value.format(tmp_path)})
    assert sign in given.stdout + given.stderr and sign not in without.stdout + without.stderr
