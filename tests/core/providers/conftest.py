import pytest

from pyverbs import enums as e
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
