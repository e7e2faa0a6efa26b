"""The constants of libibverbs, under the module name that rdma-core's pyverbs used before v59."""

from pyverbs.libibverbs_enums import *  # noqa: F403
from pyverbs.libibverbs_enums import __all__ as __all__
