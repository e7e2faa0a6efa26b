"""What an installed package offers. `make test-wheels` runs this against each wheel, the sdist and a git URL."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import pyverbs
from pyverbs.cli.doctor.installation import origin
from tests.support.interpreters import ROOT

PACKAGE = Path(pyverbs.__file__).parent
SETUP = """
import os
import pyverbs
from Cython.Build import cythonize
from setuptools import Extension, setup

module = Extension("hot_loop", ["hot_loop.pyx"], include_dirs=[pyverbs.get_include()])
setup(ext_modules=cythonize(module, include_path=[os.path.dirname(pyverbs.__path__[0])]))
"""


def test_the_command_pings_from_anywhere(tmp_path):
    command = [Path(sys.executable).with_name("pyverbs"), "ping", "--device", "shm0", "--json"]
    assert json.loads(subprocess.check_output(command, cwd=tmp_path, timeout=120))["device"] == "shm0"


def test_the_software_device_loads_nothing_of_rdma_core(run_python):
    result = run_python(
        """
        import pyverbs, pyverbs.dat
        pyverbs.listen("127.0.0.1", 0).close()
        pyverbs.PD(pyverbs.open_device())
        print(open("/proc/self/maps").read())
        """,
        env=os.environ | {"PYVERBS_BACKEND": "shm"},
    )
    assert "libpyverbs_shm.so" in result.stdout, result.stderr
    assert not [name for name in ("libibverbs", "librdmacm", "libnl") if name in result.stdout]


def test_the_package_holds_only_its_own_libraries():
    names = {path.name.partition(".")[0] for path in PACKAGE.rglob("*.so*")}
    assert names == {"verbs", "native", "libpyverbs_shm", "libibverbs", "librdmacm"}
    assert not list(PACKAGE.parent.glob("pyverbs*.libs"))
    # The last two only stand in for rdma-core's under `pyverbs run`, and hold no code.
    assert not [path for path in PACKAGE.rglob("*.so.1") if b"ibv_open_device" in path.read_bytes()]


def test_types_are_shipped():
    wanted = ["py.typed", "_core/verbs.pyi", "rdmav/_constants.pyi", "rdmav/deprecate.pyi"]
    assert [name for name in wanted if not (PACKAGE / name).exists()] == []


@pytest.fixture(scope="module")
def hot_loop(tmp_path_factory):
    """The folder of the manual's Cython module, built as the manual says."""
    folder = tmp_path_factory.mktemp("cython")
    shutil.copy(ROOT / "docs/examples/hot_loop.pyx", folder)
    (folder / "setup.py").write_text(SETUP)
    assert SETUP.strip() in (ROOT / "docs/guide/cython.md").read_text()
    command = [sys.executable, "setup.py", "--quiet", "build_ext", "--inplace"]
    subprocess.run(command, cwd=folder, env=os.environ | {"CFLAGS": "-O0"}, check=True)
    return folder


@pytest.mark.isolated
def test_a_users_cython_module_posts_and_polls(hot_loop):
    sys.path.insert(0, str(hot_loop))
    from hot_loop import write_many

    with pyverbs.open_device("shm0") as ctx:
        pd = pyverbs.PD(ctx)
        qp = pd.create_qp(pyverbs.CQ(ctx, 8))
        mr = pd.register(data := bytearray(b"8 bytes!" + bytes(8)), remote_write=True)
        with pytest.raises(pyverbs.PyverbsRDMAError, match=r"call qp\.connect"):
            write_many(qp, mr[:8], mr.remote()[8:], 1)
        qp.connect(qp.endpoint())
        assert write_many(qp, mr[:8], mr.remote()[8:], 1000) == 1000
        assert data == b"8 bytes!" * 2
        with pytest.raises(pyverbs.PyverbsRDMAError, match="longer than its remote buffer"):
            write_many(qp, mr, mr.remote()[8:], 1)
        with pytest.raises(pyverbs.PyverbsRDMAError, match="another PD"):
            write_many(qp, pyverbs.PD(ctx).register(bytearray(8)), mr.remote(), 1)
        with pytest.raises(TypeError, match="qp must be QP"):
            write_many(pd, mr, mr.remote(), 1)
        assert write_many(qp, mr[:8], pyverbs.RemoteBuffer(8, 8, 0), 5) == 0


def test_the_doctor_knows_where_the_package_came_from():
    assert origin().strip("'").removeprefix("git+").startswith("file://")
