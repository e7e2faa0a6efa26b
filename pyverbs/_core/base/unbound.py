"""Classes of later releases of rdma-core's pyverbs, whose verbs this package does not bind.

They can be imported and subclassed, so that a program which only names them runs. Making one raises.
"""

from pyverbs._support.errors import UnsupportedError


def refusal(name: str) -> UnsupportedError:
    return UnsupportedError(f"pyverbs-ng does not bind {name}, which came after rdma-core 44; do without it")


class _Unbound:
    def __init__(self, *args: object, **kwargs: object) -> None:
        raise refusal(next(kind.__name__ for kind in type(self).__mro__ if _Unbound in kind.__bases__))


class Buf(_Unbound): ...


class BufMR(_Unbound): ...


class DMAHandle(_Unbound): ...


class DmaHandleInitAttr(_Unbound): ...


class MREx(_Unbound): ...
