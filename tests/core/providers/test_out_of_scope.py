import importlib

import pytest

import pyverbs
from pyverbs import enums, mr


@pytest.mark.parametrize("module", ["mlx5", "mlx5.mlx5dv", "efa", "efa.efadv"])
def test_a_vendor_module_points_to_rdma_core(module):
    with pytest.raises(ImportError, match=rf"{module.split('.')[0]} is out of the scope .*python3-pyverbs"):
        importlib.import_module(f"pyverbs.providers.{module}")


def test_a_later_verb_can_be_named_and_is_refused_on_use():
    class Mine(mr.MREx):
        pass

    assert enums.ibv_placement_type.IBV_FLUSH_GLOBAL == 1
    with pytest.raises(pyverbs.UnsupportedError, match="does not bind MREx"):
        Mine(None, length=8)
    with pyverbs.open_device("shm0") as ctx, pytest.raises(pyverbs.UnsupportedError, match="query_port_speed"):
        ctx.query_port_speed(1)
