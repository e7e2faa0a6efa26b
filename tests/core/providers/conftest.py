import os
import subprocess
from pathlib import Path

import pytest

from pyverbs import enums as e
from tests.support.interpreters import ROOT
from tests.support.pairs import Side, connect


@pytest.fixture
def efa(ctx):
    """The context, if the device is an EFA."""
    if "srd_only" not in ctx.quirks:
        pytest.skip(f"{ctx.name} lacks SRD and efadv: it is not an EFA")
    return ctx


@pytest.fixture
def mlx5(ctx):
    """The context, if libmlx5 drives the device."""
    if "scatter_to_cqe" not in ctx.quirks:
        pytest.skip(f"{ctx.name} lacks DC and mlx5dv: it is not an mlx5 device")
    return ctx


@pytest.fixture
def srd(efa, pd):
    """Two Sides, connected by SRD."""
    return connect(Side(pd), Side(pd))


@pytest.fixture(params=["read", "write"])
def verb(request, srd):
    """Each one-sided operation that this EFA, with its libefa, has."""
    if not srd[0].qp.send_ops & getattr(e, f"IBV_QP_EX_WITH_RDMA_{request.param.upper()}"):
        pytest.skip(f"this EFA, or its libefa, lacks RDMA {request.param}")
    return request.param


@pytest.fixture(scope="session")
def headers():
    """The include folder of rdma-core 65."""
    found = subprocess.run([ROOT / "tools/conda.sh", "rdma-core=65"], capture_output=True, text=True, check=False)
    if found.returncode == 69 and not os.getenv("CI"):
        pytest.skip(found.stderr)
    assert found.returncode == 0, found.stderr
    return Path(found.stdout.strip(), "include")
