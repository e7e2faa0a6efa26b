"""The verbs in their C shape, under transport-neutral names, on the same objects as the rest of the package.

Arguments come in C's order. What C returns through a pointer is returned, and a failure raises.
"""

from typing import TYPE_CHECKING

from pyverbs import libibverbs_enums as _enums
from pyverbs.rdmav import _spelling
from pyverbs.rdmav._attributes import *  # noqa: F403
from pyverbs.rdmav._data_path import *  # noqa: F403
from pyverbs.rdmav._devices import *  # noqa: F403
from pyverbs.rdmav._memory import *  # noqa: F403
from pyverbs.rdmav._queues import *  # noqa: F403
from pyverbs.rdmav._requests import *  # noqa: F403
from pyverbs.rdmav._structures import *  # noqa: F403
from pyverbs.rdmav._values import *  # noqa: F403

if TYPE_CHECKING:
    from pyverbs.rdmav._constants import *  # noqa: F403
else:
    _CONSTANTS = {new: name for name in _enums.__all__ if (new := _spelling.neutral(name))}
    __all__ = sorted(filter(_spelling.old, [*globals(), *_CONSTANTS]))

    def __getattr__(name: str) -> object:
        if name in _CONSTANTS:  # late, because an enum is built at its first use
            return globals().setdefault(name, getattr(_enums, _CONSTANTS[name]))
        hint = f"; that is the RDMA CM's, and the verb is rdmav_{name[5:]}" if f"rdmav_{name[5:]}" in __all__ else ""
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}{hint if name[:5] == 'rdma_' else ''}")

    def __dir__() -> list[str]:
        return list(__all__)
