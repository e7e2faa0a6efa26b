"""NVIDIA's ConnectX and BlueField: their verbs are in `mlx5dv`, and their constants in `mlx5_enums`."""

import functools
import sys
from types import ModuleType

from pyverbs._core.providers import left_out

_LEFT_OUT = {
    **dict.fromkeys(["dr_action", "dr_domain", "dr_matcher", "dr_rule", "dr_table", "mlx5dv_flow"], left_out.STEERING),
    **dict.fromkeys(["mlx5dv_objects", "mlx5dv_sched"], left_out.DEVX),
    "mlx5dv_crypto": left_out.CRYPTO,
    "mlx5dv_mkey": left_out.MKEYS,
    "mlx5_vfio": left_out.VFIO,
}


def _refusing_class(part: str, name: str) -> type:
    if not name[0].isupper():
        raise AttributeError(left_out.reason(name, part))
    return left_out.kind(name, part)


for _name, _part in _LEFT_OUT.items():
    _module = ModuleType(f"{__name__}.{_name}", left_out.reason(_name, _part))
    vars(_module)["__getattr__"] = functools.partial(_refusing_class, _part)
    globals()[_name] = sys.modules[_module.__name__] = _module
