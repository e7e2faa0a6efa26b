"""What is written out of efadv.h and mlx5dv.h, against rdma-core 65's headers."""

import re
import subprocess

import pytest

from pyverbs.providers.efa import efa_enums
from pyverbs.providers.mlx5 import mlx5_enums
from tests.support.interpreters import ROOT

OURS = ROOT / "pyverbs/_core/providers/vendors.h"
SHORTER = {"efadv_cq_init_attr", "mlx5dv_qp_ex"}  # the first is passed with its length, and the second only read
NOT_READ = {"left_out"}


def assert_in_c(headers, claims):
    source = f'#include <infiniband/efadv.h>\n#include <infiniband/mlx5dv.h>\n#include "{OURS}"\n'
    source += "".join(f'_Static_assert({claim}, "{claim}");\n' for claim in claims)
    command = ["cc", "-D_GNU_SOURCE", f"-I{headers}", "-fsyntax-only", "-xc", "-"]
    done = subprocess.run(command, input=source, capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stderr


def members(body):
    body = re.sub(r"\(\*(\w+)\)\([^)]*\)|\[\d+\]", r"\1", body)
    inner = re.findall(r"struct \{([^}]*)\} (\w+);", body)
    outer = re.findall(r"(\w+)[,;]", re.sub(r"struct \{[^}]*\}", "", body))
    return [*outer, *(f"{name}.{member}" for text, name in inner for member in members(text))]


def test_structures(headers):
    claims = []
    for name, body in re.findall(r"^struct pv_(\w+dv_\w+) \{(.*?)^\};", OURS.read_text(), re.MULTILINE | re.DOTALL):
        ours, theirs = f"struct pv_{name}", f"struct {name}"
        claims += [f"sizeof({ours}) {'<=' if name in SHORTER else '=='} sizeof({theirs})"]
        for member in set(members(body)) - NOT_READ:
            claims += [f"offsetof({ours}, {member}) == offsetof({theirs}, {member})"]
            claims += [f"sizeof((({ours} *)0)->{member}) == sizeof((({theirs} *)0)->{member})"]
    assert len(claims) > 200
    assert_in_c(headers, claims)


def test_functions(headers):
    listed = re.findall(r"^\tX\((.*?), (\w+), (.*?)\)", OURS.read_text().replace("\\\n\t ", ""), re.MULTILINE)
    claims = [
        f"__builtin_types_compatible_p(__typeof__({name}), {result}({arguments}))".replace("pv_", "")
        for result, name, arguments in listed
    ]
    assert len(claims) > 20
    assert_in_c(headers, claims)


@pytest.mark.parametrize("module", [efa_enums, mlx5_enums])
def test_constants(headers, module):
    ours = {name: int(value) for name, value in vars(module).items() if name.startswith(("EFADV_", "MLX5DV_"))}
    assert len(ours) > 15
    assert_in_c(headers, [f"{name.rstrip('_')} == {value}" for name, value in ours.items()])
