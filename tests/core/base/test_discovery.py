"""Finding the library and a device, and the three ways in which that fails."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

from pyverbs._core import verbs

ROOT = Path(__file__).parents[3]
TRY = """
import pyverbs
try:
    ctx = pyverbs.open_device({})
    print(ctx.name, ctx.port_num)
except pyverbs.PyverbsError as error:
    print(type(error).__name__, error)
"""


def test_import_opens_no_library_and_no_other_package(run_python):
    result = run_python("""
        import sys
        before = set(sys.modules)
        import pyverbs
        print({name.split(".")[0] for name in set(sys.modules) - before} - sys.stdlib_module_names)
        print([line for line in open("/proc/self/maps") if "libibverbs.so" in line or "librdmacm" in line])
    """)
    packages, libraries = result.stdout.splitlines()
    assert [name for name in eval(packages) if "cython" not in name] == ["pyverbs"]
    assert libraries == "[]"


def test_the_extension_imports_no_rdma_symbol():
    symbols = subprocess.check_output(["nm", "--dynamic", "--undefined-only", verbs.__file__], text=True)
    assert "dlopen" in symbols
    assert "ibv_" not in symbols
    assert "rdma_" not in symbols


def test_a_library_that_cannot_be_loaded(run_python, tmp_path):
    (tmp_path / "libibverbs.so.1").write_text("not a library")
    env = {"LD_LIBRARY_PATH": f"{tmp_path}:{os.environ.get('LD_LIBRARY_PATH', '')}"}
    assert run_python(TRY.format(""), env=env).stdout.startswith("LibraryNotFoundError cannot load libibverbs.so.1")
    assert "apt install libibverbs1" in run_python(TRY.format(""), env=env).stdout


@pytest.mark.parametrize(
    "variables",
    [
        {"LIBRDMAVERBS_DRIVER_PATH": "/nowhere:{}", "OPENIB_DRIVER_PATH": "/nowhere"},
        {"OPENIB_DRIVER_PATH": "{}"},
    ],
)
def test_the_driver_path_is_searched_first(run_python, null_library, variables):
    env = {name: value.format(null_library.parent) for name, value in variables.items()}
    assert run_python(TRY.format(""), env=env).stdout == "null0 1\n"


@pytest.mark.parametrize(
    ("change", "arguments", "outcome"),
    [
        ("null.set_devices(0)", "", "NoDeviceError Failed to find an RDMA device"),
        ("null.fail('ibv_get_device_list', 38)", "", "NoDeviceError Failed to find an RDMA device"),
        ("", "'mlx5_9'", "NoDeviceError Failed to find device 'mlx5_9': this host has 'null0'"),
        ("null.set_port(state='down')", "", "NoDeviceError Failed to find an active port on 'null0'"),
        ("null.fail('ibv_open_device', 13)", "", "DevicePermissionError Failed to open device null0: this user may"),
        ("null.set_port(state='down')", "'null0'", "null0 1"),
        ("null.set_devices(2); null.set_port(state='down')", "", "null1 1"),
        ("null.set_devices(2); null.fail('ibv_open_device', 13, times=1)", "", "null1 1"),
        ("null.set_devices(1, ports=2); null.set_port(state='down')", "", "null0 2"),
        ("null.set_devices(1, ports=2)", "port=2", "null0 2"),
        ("import os; os.environ['PYVERBS_BACKEND'] = 'typo'", "", "ArgumentError PYVERBS_BACKEND is 'typo'"),
    ],
)
def test_open_device(run_on_null, change, arguments, outcome):
    assert run_on_null(change, TRY.format(arguments)).startswith(outcome)


def test_a_device_that_only_the_kernel_has(run_on_null, null_env, tmp_path):
    (tmp_path / "class/infiniband/mlx5_0").mkdir(parents=True)
    null_env["SYSFS_PATH"] = str(tmp_path)
    assert "has 'mlx5_0', but not its user interface" in run_on_null("null.set_devices(0)", TRY.format(""))


@pytest.mark.parametrize(
    ("header", "package"), [("infiniband/verbs.h", "libibverbs"), ("rdma/rdma_cma.h", "librdmacm")]
)
def test_a_missing_header_stops_the_build_with_its_package(tmp_path, header, package):
    (tmp_path / header).parent.mkdir()
    (tmp_path / header).write_text("#error missing")
    result = subprocess.run(
        [sys.executable, "-B", "setup.py", "build_ext", "--build-lib", tmp_path, "--build-temp", tmp_path],
        cwd=ROOT,
        env={**os.environ, "CPPFLAGS": f"-I{tmp_path}"},
        capture_output=True,
        text=True,
    )
    assert result.returncode == 1
    assert f"needs <{header}>" in result.stderr
    assert f"apt install {package}-dev" in result.stderr
    assert "dnf install rdma-core-devel" in result.stderr
