"""An extension that was built against the release still loads, and its source still builds."""

import ctypes
import re
import subprocess
import sys
import sysconfig
from pathlib import Path

import pytest

import pyverbs
from pyverbs import enums
from tests.compat import RELEASE


@pytest.mark.isolated
@pytest.mark.parametrize("headers", [RELEASE, pyverbs.get_include()], ids=["old binary", "old source"])
def test_an_extension(tmp_path, headers):
    source, built = Path(__file__).with_name("module.c"), tmp_path / "module.so"
    includes = ["-I", headers, "-isystem", sysconfig.get_path("include")]
    subprocess.run(["cc", "-shared", "-fPIC", "-Werror", *includes, source, "-o", built], check=True)
    exercise = ctypes.PyDLL(built).exercise
    exercise.argtypes, exercise.restype = [ctypes.py_object] * 4, ctypes.py_object

    with pyverbs.open_device("shm0") as ctx:
        pd, cq = pyverbs.PD(ctx), pyverbs.CQ(ctx, 8)
        qp, mr = pd.create_qp(cq), pd.register(data := bytearray(16), atomic=True)
        with pytest.raises(pyverbs.PyverbsError):
            exercise(qp, cq, mr[:8], mr.remote()[8:])
        qp = pd.create_qp(cq)
        qp.connect(qp.endpoint())
        received, added = (1, 0, enums.IBV_WC_RECV, 8, b"\1\2\3\4", qp.qp_num), (3, 0, enums.IBV_WC_FETCH_ADD)
        assert exercise(qp, cq, mr[:8], mr.remote()[8:]) == (2, 0, received, added)
        assert int.from_bytes(data[8:], sys.byteorder) == 5


def test_the_header_keeps_its_numbers_and_layouts(tmp_path):
    old = re.sub(r"/\*.*?\*/", "", (RELEASE / "pyverbs_api.h").read_text(), flags=re.DOTALL)
    values = [
        name for body in re.findall(r"enum \{(.*?)\}", old, re.DOTALL) for name in re.findall(r"PYVERBS_\w+", body)
    ]
    for body, name in re.findall(r"typedef struct \{(.*?)\} (\w+);", old, re.DOTALL):
        is_table = name == "pyverbs_api"
        members = re.findall(r"\(\*(\w+)\)" if is_table else r"(\w+)[,;]", body)
        values += [f"offsetof({name}, {member})" for member in members] + [f"sizeof({name})"] * (not is_table)
    source = f"#include <pyverbs_api.h>\n#include <stddef.h>\nconst long values[] = {{{', '.join(values)}}};"

    def assembly(headers):
        command = ["cc", "-S", "-I", headers, "-isystem", sysconfig.get_path("include"), "-x", "c", "-", "-o", "-"]
        return re.findall(r"\.(?:quad|xword)\s+(\d+)", subprocess.check_output(command, input=source, text=True))

    assert len(released := assembly(RELEASE)) == len(values) > 40
    assert assembly(pyverbs.get_include()) == released


def test_cython_has_each_declaration():
    def declarations(path):
        code = re.sub(r"#.*", "", path.read_text())
        return {" ".join(part.split()) for part in re.split(r"[,\n]", code)}

    assert declarations(RELEASE / "capi.pxd") - declarations(Path(pyverbs.__path__[0], "capi.pxd")) == set()
