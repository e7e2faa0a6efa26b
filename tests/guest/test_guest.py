import os
import subprocess
from pathlib import Path

import pytest

from tests.guest import NO_GUEST, NoGuestError
from tests.guest.kernel import choose_release

DEBIAN = """
    linux-image-amd64 linux-image-6.12-amd64 linux-image-6.1.0-9-amd64 linux-image-6.1.0-40-amd64
    linux-image-6.1.0-41-cloud-amd64 linux-image-6.1.0-41-rt-amd64 linux-image-6.1.0-41-amd64-dbg
    linux-image-6.12.9+deb12-amd64 linux-image-6.12.57+deb12-amd64 linux-image-6.16.3+deb13-amd64
    linux-image-6.12.60+deb12-cloud-amd64 linux-image-6.12.60+deb12-amd64-unsigned
"""
UBUNTU = """
    linux-image-generic linux-image-5.15.0-160-generic linux-image-6.8.0-90-generic
    linux-image-6.8.0-100-generic linux-image-unsigned-6.8.0-101-generic linux-image-6.8.0-1040-aws
"""


@pytest.mark.parametrize(
    ("packages", "series", "release"),
    [
        (DEBIAN, None, "6.12.57+deb12-amd64"),
        (DEBIAN, "6.1", "6.1.0-40-amd64"),
        (UBUNTU, None, "6.8.0-100-generic"),
        (UBUNTU, "5.15", "5.15.0-160-generic"),
    ],
)
def test_choice_of_kernel(packages, series, release):
    assert choose_release(packages.split(), series) == release


def test_a_named_kernel_is_never_swapped_for_another():
    with pytest.raises(NoGuestError, match=r"no kernel 6\.12, only 5\.15, 6\.8"):
        choose_release(UBUNTU.split(), "6.12")


def run(*arguments, **env):
    command = [Path(__file__).with_name("run"), *arguments]
    return subprocess.run(command, env=os.environ | env, capture_output=True, text=True, timeout=60)


def test_no_guest_has_a_status_of_its_own_and_a_reason():
    result = run("true", XDG_CACHE_HOME=os.devnull)
    assert result.returncode == NO_GUEST
    assert result.stderr.startswith("guest: no guest can be booted: ")


@pytest.mark.parametrize("option", ["--kernel=../6.12", "--driver=mlx5", "--timeout=0", "--memory=lots"])
def test_bad_options_are_usage_errors(option):
    result = run(option, "true")
    assert result.returncode == 2
    assert repr(option.partition("=")[2]) in result.stderr
