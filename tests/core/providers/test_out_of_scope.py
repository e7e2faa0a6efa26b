import importlib

import pytest


@pytest.mark.parametrize("module", ["mlx5", "mlx5.mlx5dv", "efa", "efa.efadv"])
def test_a_vendor_module_points_to_rdma_core(module):
    with pytest.raises(ImportError, match=rf"{module.split('.')[0]} is out of the scope .*python3-pyverbs"):
        importlib.import_module(f"pyverbs.providers.{module}")
