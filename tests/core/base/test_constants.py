"""The generated constants, against the C compiler and against headers unlike the installed ones."""

import enum
import importlib.util
import os
import pickle
import re
import runpy
import shlex
import subprocess
from pathlib import Path

import pytest

from pyverbs import libibverbs_enums as e
from pyverbs import librdmacm_enums as ce
from tests.support.interpreters import EMULATOR

tool = runpy.run_path(str(Path(__file__).parents[3] / "tools" / "constants.py"))
CC = [
    word
    for name, default in (("CC", "cc"), ("CPPFLAGS", ""), ("CFLAGS", ""))
    for word in shlex.split(os.environ.get(name, default))
]


def flat(module):
    return {name: getattr(module, name) for name in module.__all__ if isinstance(getattr(module, name), int)}


def load(path):
    spec = importlib.util.spec_from_file_location("fresh", path)
    module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


def test_an_enum_is_built_on_first_use():
    fresh = load(e.__file__)
    assert set(fresh.__all__) <= set(dir(fresh))
    assert fresh.IBV_QPT_RC is fresh.ibv_qp_type.IBV_QPT_RC
    assert "ibv_mtu" not in vars(fresh)
    assert not hasattr(fresh, "IBV_NO_SUCH_NAME")


def test_every_value_is_what_a_c_program_prints(tmp_path):
    ours = {name: value for name, value in (flat(e) | flat(ce)).items() if "GID_TYPE_SYSFS" not in name}
    declared = subprocess.check_output([*CC, "-E", "-dD", "-x", "c", "-"], input=tool["INCLUDES"], text=True)
    later = {name for name in ours if not re.search(rf"\b{name.lstrip('_')}\b", declared)}
    assert all(name.lstrip("_") in repr([tool["_LATER"]["ENUMS"], tool["_LATER"]["MACROS"]]) for name in later)
    ours = {name: value for name, value in ours.items() if name not in later}
    source = "#include <stdio.h>\n" + tool["INCLUDES"] + "int main(void) {\n"
    for name in ours:
        c_name = name.lstrip("_")
        source += f'if ({c_name} > 0) printf("%llu\\n", (unsigned long long){c_name});\n'
        source += f'else printf("%lld\\n", (long long){c_name});\n'
    subprocess.run([*CC, "-w", "-x", "c", "-", "-o", tmp_path / "print"], input=source + "}", text=True, check=True)
    printed = subprocess.check_output([*EMULATOR, tmp_path / "print"], text=True).split()
    assert len(ours) > 400
    assert dict(zip(ours, map(int, printed), strict=True)) == ours


@pytest.mark.parametrize(
    ("module", "header", "pattern"),
    [(e, "infiniband/verbs.h", r"\bIBV_[A-Z0-9_]+\b"), (ce, "rdma/rdma_cma.h", r"\bRDMA_(?:CM|PS|MC|OPTION)_\w+")],
)
def test_no_enumerator_is_left_out(module, header, pattern):
    code = subprocess.check_output([*CC, "-E", "-P", "-x", "c", "-"], input=f"#include <{header}>", text=True)
    declared = set(re.findall(pattern, code))
    assert declared
    assert declared <= set(module.__all__)


@pytest.mark.parametrize("module", [e, ce])
def test_flat_names_are_the_members(module):
    classes = [getattr(module, name) for name in module.__all__ if name not in flat(module)]
    assert classes
    for constants in classes:
        assert issubclass(constants, enum.IntEnum)
        for name, member in constants.__members__.items():
            assert getattr(module, name) is member
            assert pickle.loads(pickle.dumps(member)) is member


@pytest.mark.parametrize(("old_name", "module"), [("enums", e), ("cm_enums", ce)])
def test_both_module_names_export_the_same(old_name, module, tmp_path):
    (tmp_path / "program.py").write_text(f"from pyverbs.{old_name} import *")
    starred = runpy.run_path(str(tmp_path / "program.py"))
    old = importlib.import_module(f"pyverbs.{old_name}")
    for name in module.__all__:
        assert starred[name] is getattr(old, name) is getattr(module, name)


def test_names_that_only_pyverbs_has():
    assert (e.IBV_GID_TYPE_SYSFS_IB_ROCE_V1, e.ibv_gid_type_sysfs.IBV_GID_TYPE_SYSFS_ROCE_V2) == (0, 1)
    assert e._IBV_ALLOCATOR_USE_DEFAULT == 2**64 - 1
    assert (e._IBV_DEVICE_RAW_SCATTER_FCS, e._IBV_DEVICE_PCI_WRITE_END_PADDING) == (1 << 34, 1 << 36)
    assert (e._IBV_ADVISE_MR_ADVICE_PREFETCH_NO_FAULT, e._IBV_ADVISE_MR_FLAG_FLUSH) == (2, 1)


def test_constants_print_as_numbers():
    assert (str(e.IBV_QPT_RC), f"{e.IBV_QPT_RC}", f"{e.IBV_QPT_DRIVER:#06x}") == ("2", "2", "0x00ff")
    assert str(ce.RDMA_PS_TCP) == "262"


def test_statuses_and_opcodes_print_by_name_unless_asked_for_a_number():
    assert (str(e.IBV_WC_RETRY_EXC_ERR), f"{e.IBV_WC_RECV:<12}") == ("IBV_WC_RETRY_EXC_ERR", "IBV_WC_RECV ")
    assert (f"{e.IBV_WC_RETRY_EXC_ERR:d}", f"{e.IBV_WC_RECV:#x}") == ("12", "0x80")


NEWER_HEADER = """
#include_next <infiniband/verbs.h>
#ifndef NEWER_H
#define NEWER_H
#define PICK(a, b) (b)
enum ibv_newer {
    IBV_NEWER_NEGATIVE = -3,  /* a comment, with a comma */
    IBV_NEWER_NEXT __attribute__((deprecated("no, really"))),
#if 0
    IBV_NEWER_ABSENT,
#endif
    IBV_NEWER_PICKED = __builtin_choose_expr(0, IBV_QPT_UD, PICK(1, IBV_QPT_RC)),
    IBV_NEWER_ALIAS = IBV_NEWER_PICKED,
};
enum { IBV_NEWER_WIDE = 1ULL << 63 };
#define IBV_NEWER_MASK ((uint32_t)~IBV_NEWER_PICKED & UINT32_MAX)
#define IBV_NEWER_TEXT "text"
#define IBV_NEWER_REAL 1.5
#define IBV_NEWER_TYPE unsigned int
#define IBV_NEWER_CALL ibv_fork_init()
#define IBV_NEWER_GONE 1
#undef IBV_NEWER_GONE
#endif
"""


@pytest.mark.parametrize("cflags", ["", "-O2 -flto -Wall -Wextra -Werror"])
def test_newer_headers(tmp_path, monkeypatch, cflags):
    header = tmp_path / "with space" / "infiniband" / "verbs.h"
    header.parent.mkdir(parents=True)
    header.write_text(NEWER_HEADER)
    monkeypatch.setenv("CPPFLAGS", shlex.quote(f"-I{header.parents[1]}") + " " + os.environ.get("CPPFLAGS", ""))
    monkeypatch.setenv("CFLAGS", cflags)
    tool["generate"](tmp_path)
    generated = load(tmp_path / "libibverbs_enums.py")
    assert {name: value for name, value in flat(generated).items() if "NEWER" in name} == {
        "IBV_NEWER_NEGATIVE": -3,
        "IBV_NEWER_NEXT": -2,
        "IBV_NEWER_PICKED": 2,
        "IBV_NEWER_ALIAS": 2,
        "IBV_NEWER_WIDE": 1 << 63,
        "IBV_NEWER_MASK": 0xFFFFFFFD,
    }
    assert generated.ibv_newer.IBV_NEWER_NEXT == -2


@pytest.mark.parametrize(
    ("variable", "value", "advice"), [("CPPFLAGS", "-nostdinc", "libibverbs-dev"), ("CC", "/no/such/cc", r"set \$CC")]
)
def test_a_failed_compile_says_what_to_do(tmp_path, monkeypatch, variable, value, advice):
    monkeypatch.setenv(variable, value)
    with pytest.raises(tool["CompilerError"], match=advice):
        tool["generate"](tmp_path)
    assert not list(tmp_path.iterdir())
