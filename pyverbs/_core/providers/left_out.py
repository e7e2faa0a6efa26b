"""The parts of mlx5dv that are not bound. Their names can be imported, so a program that only names them runs."""

from collections.abc import Callable
from typing import NoReturn

from pyverbs._support.errors import UnsupportedError

# The table in docs/guide/mlx5.md has a row for each.
DEVX = "DevX"
RAW_WQES = "raw WQEs"
STEERING = "software steering"
CRYPTO = "crypto"
MKEYS = "mkeys and signatures"
VFIO = "VFIO"
OUT_OF_ORDER = "out-of-order receives"


def reason(name: str, part: str) -> str:
    return (
        f"{name} belongs to mlx5's {part}, which pyverbs-ng leaves out; for that use rdma-core's pyverbs "
        "(`apt install python3-pyverbs`), in an environment without pyverbs-ng"
    )


def refusal(name: str, part: str) -> UnsupportedError:
    return UnsupportedError(reason(name, part))


def method(name: str, part: str) -> Callable[..., NoReturn]:
    def refuse(*args: object, **kwargs: object) -> NoReturn:
        raise refusal(f"{name}()", part)

    refuse.__name__ = refuse.__qualname__ = name
    refuse.__doc__ = f"Left out, with the rest of {part}: raises UnsupportedError."
    return refuse


def kind(name: str, part: str) -> type:
    """A class that can be named and subclassed, and not made."""
    refuse = method(name, part)
    return type(name, (), {"__init__": refuse, "__doc__": refuse.__doc__})
