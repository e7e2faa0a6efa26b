"""`pyverbs doctor` with no kernel to help: on the null device, a made-up sysfs and damaged installations."""

import os
import shutil
import subprocess
import sys
from importlib.machinery import EXTENSION_SUFFIXES
from pathlib import Path

import pytest

import pyverbs
from pyverbs.cli.doctor import loopback, nodes, system
from tests.cli.checks import assert_fails
from tests.cli.doctor.findings import Report
from tests.support.interpreters import NULL_PRELUDE

DOCTOR = "from pyverbs.cli import main; raise SystemExit(main({!r}.split()))"
ROCE = "null.set_port(link_layer='ethernet', mtu=4096); null.set_gids({%s})"
ROUTABLE = ROCE % "0: ('fe80::1', 'v2'), 3: ('::ffff:192.0.2.9', 'v2')"


@pytest.fixture
def sysfs(tmp_path, monkeypatch):
    """sysfs({path: text}) fills an empty stand-in for /sys."""
    monkeypatch.setenv("SYSFS_PATH", str(tmp_path))

    def fill(files):
        for name, text in files.items():
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            if name.endswith("/driver"):
                (tmp_path / name).symlink_to(f"../drivers/{text}")
            else:
                (tmp_path / name).write_text(f"{text}\n")

    return fill


@pytest.fixture
def env(sysfs, null_env, tmp_path):
    """With a librdmacm that cannot be loaded, as the real one does not run on the null device."""
    (tmp_path / "librdmacm.so.1").touch()
    return null_env | {"LD_LIBRARY_PATH": f"{tmp_path}:{null_env['LD_LIBRARY_PATH']}"}


@pytest.fixture
def doctor(run_python, env):
    """doctor(source) runs the source on the null device, and then the command."""

    def run(source="", options="--json"):
        program = f"{NULL_PRELUDE}{source}\n{DOCTOR.format(f'doctor {options}')}"
        result = run_python(program, env=env)
        return Report(result) if "--json" in options else result

    return run


def test_the_software_device_is_healthy(cli):
    result = cli("doctor", "-d", "shm0")
    assert (result.returncode, result.stderr) == (0, "")
    assert result.stdout.endswith("ok       shm0 port 1: a loopback write, read and send arrived intact\n")


def test_the_backend_variable(cli, monkeypatch):
    monkeypatch.setenv("PYVERBS_BACKEND", "shm")
    assert Report(cli("doctor", "--json")).cure("backend", "warning") == ["unset PYVERBS_BACKEND"]
    assert Report(cli("doctor", "--json", "-d", "mlx5_0")).fault("backend")
    monkeypatch.setenv("PYVERBS_BACKEND", "smh")
    assert "'smh'" in Report(cli("doctor", "--json")).fault("backend")["message"]


def test_a_device_that_moves_no_data_fails_the_transfer(doctor):
    report = doctor()
    assert report.last == report.fault("loopback")
    assert report.last["message"].endswith("a write completed, but its data did not arrive intact")


@pytest.mark.parametrize(
    ("verb", "code", "level", "check"),
    [
        ("ibv_create_qp", "EOPNOTSUPP", "warning", "loopback"),
        ("ibv_open_device", "EIO", "error", "device"),
        ("ibv_query_port", "EIO", "error", "device"),
        ("ibv_get_device_list", "EPERM", "error", "library"),
    ],
)
def test_a_verb_that_fails(doctor, verb, code, level, check):
    assert "Failed to" in doctor(f"import errno; null.fail({verb!r}, errno.{code})").fault(check, level)["message"]


def test_a_transfer_that_never_completes(monkeypatch):
    class Deaf(pyverbs.CQ):
        def wait(self, out, timeout):
            while True:
                super().wait(out, 0.01)

    monkeypatch.setattr(pyverbs, "CQ", Deaf)
    assert loopback.check_loopback("shm0", 1)[:3] == (
        "error",
        "loopback",
        "a loopback transfer did not complete within 10 s",
    )


def test_no_library(run_python, sysfs, tmp_path):
    (tmp_path / "libibverbs.so.1").touch()
    env = os.environ | {"LD_LIBRARY_PATH": str(tmp_path)}
    report = Report(run_python(DOCTOR.format("doctor --json"), env=env | {"PYVERBS_BACKEND": ""}))
    assert str(tmp_path) in report.fault("library")["message"]
    assert "install libibverbs" in report.cure("library")[0]
    assert report.transfers() == [("shm0", 1, "ok")]


def test_no_connection_manager(doctor):
    assert "install librdmacm" in doctor().cure("rdma-cm", "warning")[0]


def test_no_kernel_module(doctor, sysfs):
    sysfs({"class/net/a0/carrier": 0, "class/net/b$(0)/carrier": 1})
    report = doctor("import errno; null.fail('ibv_get_device_list', errno.ENOSYS)")
    assert report.cure("kernel") == ["modprobe rdma_rxe", "rdma link add rxe0 type rxe netdev 'b$(0)'"]
    assert report.transfers() == [("shm0", 1, "ok")]


@pytest.mark.parametrize(
    ("file", "text", "cure"),
    [("driver", "mlx5_core", "modprobe mlx5_ib"), ("class", "0x020700", "lspci -k -s 0000:3b:00.0")],
)
def test_an_adapter_with_no_rdma_driver(doctor, sysfs, file, text, cure):
    sysfs({f"bus/pci/devices/0000:3b:00.0/{file}": text, "bus/pci/devices/0000:00:01.0/driver": "nvme"})
    assert doctor("null.set_devices(0)").cure("kernel")[0] == cure


def test_an_efa_with_no_driver(doctor, sysfs):
    sysfs({"bus/pci/devices/0000:3b:00.0/vendor": "0x1d0f", "bus/pci/devices/0000:3b:00.0/device": "0xefa1"})
    sysfs({"bus/pci/devices/0000:00:05.0/vendor": "0x1d0f", "bus/pci/devices/0000:00:05.0/device": "0xec20"})  # ENA
    findings = doctor("null.set_devices(0)").findings
    assert [found["commands"] for found in findings if "Fabric Adapter" in found["message"]] == [["modprobe efa"]]


def test_no_uverbs_and_a_name_that_stays_text(doctor, sysfs):
    sysfs({"class/infiniband/a\x1b[2J\nok/node_type": 1})
    result = doctor("null.set_devices(0)", options="")
    assert (result.returncode, result.stderr[:15]) == (1, "pyverbs: found ")
    assert "error    a\\x1b[2J\\nok: the kernel does not offer it to programs\n" in result.stdout
    assert "modprobe ib_uverbs\n" in result.stdout
    assert result.stdout.replace("\n", "").isprintable()


@pytest.mark.parametrize(("guid", "faults"), [("00aa", []), ("00bb", ["smi1"])])
def test_a_device_for_subnet_management_needs_no_verbs(doctor, sysfs, guid, faults):
    for device, port, mask, end in ("null0", 1, 0xA751EC48, "00aa"), ("smi1", 2, 0xA751E848, guid):
        folder = f"class/infiniband/{device}/ports/{port}"
        sysfs({f"{folder}/cap_mask": hex(mask), f"{folder}/gids/0": f"fe80:0000:0000:0000:0002:c903:0000:{end}"})
    findings = doctor().findings
    assert [found["device"] for found in findings if found["check"] == "kernel"] == faults
    assert any("smi1: it carries the subnet management of null0" in f["message"] for f in findings) == (not faults)


def test_each_step_to_a_provider(sysfs, tmp_path, monkeypatch):
    monkeypatch.setattr(system, "NODES", tmp_path)
    sysfs({"class/infiniband_verbs/uverbs3/ibdev": "x0", "class/infiniband_verbs/uverbs3/dev": "231:195"})
    sysfs({"class/infiniband/x0/device/driver": "acme"})
    unlisted = pyverbs.NoDeviceError("")
    assert nodes.explain_unusable("x0", unlisted).commands[-1].endswith("uverbs3 c 231 195")
    (tmp_path / "uverbs3").mkdir()
    assert nodes.explain_unusable("x0", unlisted).message.endswith("uverbs3: Is a directory")
    (tmp_path / "uverbs3").rmdir()
    (tmp_path / "uverbs3").touch()
    assert nodes.explain_unusable("x0", unlisted).message == "libibverbs has no provider for it (its driver is acme)"


def test_an_unknown_device(doctor):
    assert doctor(options="--json -d mlx5_9").fault("device")["message"].endswith("'mlx5_9'; this host has null0")


@pytest.mark.parametrize(
    ("source", "check", "cure"),
    [
        ("null.set_port(state='down')", "port", "ibstat null0 1"),
        (f"{ROUTABLE}; null.set_port(state='down')", "port", "ip link set lo up"),
        ("null.set_port(state='init', lid=0)", "subnet-manager", "systemctl start opensm"),
        (ROCE % "", "gid", "ip address add ADDRESS/PREFIX dev INTERFACE"),
        (ROCE % "0: ('fe80::1', 'v2')", "gid", "ip address add ADDRESS/PREFIX dev lo"),
    ],
)
def test_a_port_that_cannot_work(doctor, source, check, cure):
    report = doctor(source)
    assert report.cure(check)[-1] == cure
    assert (report.fault(check)["device"], report.fault(check)["port"]) == ("null0", 1)
    assert report.transfers() == [("shm0", 1, "ok")]


def test_a_spare_port_is_only_a_warning(doctor):
    report = doctor("null.set_devices(1, ports=2); null.set_port(state='down')")
    assert report.fault("port", "warning")["port"] == 1
    assert [place for *place, _ in report.transfers()] == [["null0", 2]]


def test_mtu(doctor, sysfs):
    sysfs({"class/net/lo/mtu": 4191})
    assert doctor(ROUTABLE).cure("mtu") == ["ip link set lo mtu 4192"]
    sysfs({"class/net/lo/mtu": 4192})
    assert [found["level"] for found in doctor(ROUTABLE).findings if found["check"] == "mtu"] == ["ok"]


@pytest.mark.parametrize(("kib", "level"), [(64, "error"), (1024, "warning")])
def test_little_locked_memory(env, kib, level):
    ordinary = ["setpriv", "--bounding-set=-ipc_lock"] if os.geteuid() == 0 else []
    command = [*ordinary, "bash", "-c", f'ulimit -l {kib}; exec "$0" -m pyverbs doctor --json', sys.executable]
    report = Report(subprocess.run(command, env=env, capture_output=True, text=True))
    assert report.fault("memlock", level)["message"].endswith("64 KiB" if kib == 64 else "1 MiB")
    assert "memlock unlimited" in report.cure("memlock", level)[0]


def test_rdma_cores_pyverbs_beside_ours(cli, tmp_path, monkeypatch):
    (tmp_path / "pyverbs").mkdir()
    (tmp_path / "pyverbs" / f"device{EXTENSION_SUFFIXES[0]}").touch()
    monkeypatch.setattr(sys, "path", [*sys.path, str(tmp_path)])
    assert str(tmp_path) in Report(cli("doctor", "--json", "-d", "shm0")).fault("installation", "warning")["message"]


@pytest.mark.parametrize("last", ["theirs", "ours"])
def test_rdma_cores_pyverbs_over_ours(tmp_path, last):
    """Its compiled modules win over ours of the same name; `__init__.py` is that of whichever came last."""
    package = tmp_path / "pyverbs"
    shutil.copytree(Path(pyverbs.__file__).parent, package, copy_function=os.symlink, ignore=lambda *_: ["__pycache__"])
    for module in ("device", "cmid"):
        (package / f"{module}{EXTENSION_SUFFIXES[0]}").touch()
    text = (package / "__init__.py").read_text()
    (package / "__init__.py").unlink()
    (package / "__init__.py").write_text(text if last == "ours" else "")

    def run(*arguments):
        return subprocess.run(
            [sys.executable, "-m", "pyverbs", *arguments], cwd=tmp_path, capture_output=True, text=True
        )

    assert Report(run("doctor", "--json")).cure("installation")[0].endswith("pip uninstall pyverbs")
    assert_fails(run("ping"), "installed over this one; run `pyverbs doctor`")
