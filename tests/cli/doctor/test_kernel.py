"""`pyverbs doctor` against faults made in a real kernel. Where it gives a cure, the test types it."""

import ctypes
import os
import resource
import subprocess
import sys
from pathlib import Path

import pytest

from tests.cli.doctor.findings import Report

CLONE_NEWNS = 0x20000
NOBODY = 65534


def sh(*commands):
    subprocess.run(["sh", "-ec", "\n".join(commands)], check=True)


@pytest.fixture
def doctor(cli, device):
    return lambda name=device: Report(cli("doctor", "--json", "-d", name))


@pytest.fixture
def guest(device):
    if device != "rxe0" or not Path("/run/job/started").exists():
        pytest.skip(f"{device} has no kernel that a test may change; tests/guest/run has one")


@pytest.fixture
def empty_dev(guest):
    """For an isolated test: /dev/infiniband is empty in this process alone."""
    assert ctypes.CDLL(None).unshare(CLONE_NEWNS) == 0
    sh("mount -t tmpfs none /dev/infiniband")


@pytest.fixture
def spare(guest):
    """The device rxe_spare, on an interface that is down and has no address."""
    sh("ip link add spare type dummy", "rdma link add rxe_spare type rxe netdev spare")
    yield "rxe_spare"
    sh("rdma link delete rxe_spare", "ip link delete spare")


def test_the_device_under_test_is_healthy(doctor, device, lacks):
    report = doctor()
    assert "error" not in dict(report.faults)
    level = "warning" if "endpoints" in lacks else "ok"  # the transfer does not use the CM, so doctor advises ping
    assert (report.last["check"], report.last["device"], report.last["level"]) == ("loopback", device, level)


def test_from_a_port_that_is_down_to_a_transfer(doctor, spare):
    sh(*doctor(spare).cure("port"))
    sh(doctor(spare).cure("gid")[0].replace("ADDRESS/PREFIX", "198.51.100.1/24"))
    sh("ip link set spare mtu 300")
    sh(*doctor(spare).cure("mtu"))
    report = doctor(spare)
    assert (report.faults, report.transfers()) == ([], [(spare, 1, "ok")])


@pytest.mark.isolated
def test_no_device_node(doctor, empty_dev):
    sh(*doctor().cure("device-node"))
    sh("mount -t tmpfs none /sys/class/misc")
    assert doctor().cure("rdma-cm", "warning") == ["modprobe rdma_ucm"]
    sh("umount /sys/class/misc")
    sh(*doctor().cure("rdma-cm", "warning"))
    assert doctor().faults == []


@pytest.mark.isolated
def test_no_permission(doctor, empty_dev):
    sh(*doctor().cure("device-node"), "chmod 600 /dev/infiniband/*")
    os.seteuid(NOBODY)
    cure = doctor().cure("permission")
    os.seteuid(0)
    sh(*cure)
    os.seteuid(NOBODY)
    assert doctor().transfers() == [("rxe0", 1, "ok")]
    os.seteuid(0)
    sh("mount -o remount,nodev /dev/infiniband")
    assert "forbidden by a cgroup or a mount option" in doctor().fault("permission")["message"]


@pytest.mark.isolated
def test_no_locked_memory(doctor, guest):
    assert doctor().faults == []  # and imports what nobody may be able to read
    resource.setrlimit(resource.RLIMIT_MEMLOCK, (4096, resource.RLIM_INFINITY))
    os.seteuid(NOBODY)
    report = doctor()
    os.seteuid(0)
    assert report.cure("memlock")[0].startswith("ulimit -l")
    assert "RLIMIT_MEMLOCK is 4 KiB" in report.fault("loopback")["message"]


def test_no_provider(ctx, guest):
    provider = next(line.split()[-1] for line in Path("/proc/self/maps").read_text().splitlines() if "/librxe-" in line)
    script = 'mount -t tmpfs none "$1" && exec "$0" -m pyverbs doctor --json'
    command = ["unshare", "--mount", "sh", "-c", script, sys.executable, Path(provider).parent]
    report = Report(subprocess.run(command, capture_output=True, text=True))
    assert report.cure("provider") == ["apt install ibverbs-providers"]
