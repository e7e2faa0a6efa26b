"""Which classes and methods an agent uses RMPP for, and which methods it serves."""

from collections.abc import Iterable, Mapping

from pyverbs import ArgumentError, ArgumentTypeError
from pyverbs._support.checks import integer
from pyverbs.mad.formats.constants import RESPONSE, SMP_CLASSES

RmppDeclaration = Mapping[int, Iterable[int]] | Iterable[int] | None


def method_set(methods: Iterable[int], high: int, name: str) -> frozenset[int]:
    if not isinstance(methods, Iterable):
        raise ArgumentTypeError(f"{name} must be a list of methods, not {type(methods).__name__}")
    return frozenset(integer(method, f"a method in {name}", high) for method in methods)


def served_methods(methods: Iterable[int]) -> frozenset[int]:
    return method_set(methods, RESPONSE - 1, "methods")


def rmpp_pairs(rmpp: RmppDeclaration, mgmt_class: int | None) -> frozenset[tuple[int, int]]:
    """The (class, method) pairs of `{class: methods}`, or of the methods of the agent's own class."""
    if rmpp is None:
        return frozenset()
    if not isinstance(rmpp, Mapping):
        methods = method_set(rmpp, 0xFF, "rmpp")
        if mgmt_class is None and methods:
            raise ArgumentError("without mgmt_class, rmpp must name the classes too: rmpp={mgmt_class: methods}")
        rmpp = {} if mgmt_class is None else {mgmt_class: methods}
    if SMP_CLASSES & rmpp.keys():
        raise ArgumentError("subnet management packets cannot use RMPP")
    return frozenset(
        (integer(each, "a class in rmpp", 0xFF), method)
        for each, listed in rmpp.items()
        for method in method_set(listed, 0xFF, "rmpp")
    )
