"""The promise of no crashes, for each class and function of efadv and mlx5dv. They are found by inspection."""

import contextlib
import functools
import inspect

import pytest

import pyverbs as v
from pyverbs import enums as e
from pyverbs.providers.efa import efadv
from pyverbs.providers.mlx5 import mlx5dv
from tests.safety.catalog import parameters, properties
from tests.safety.test_arguments import NEVER_VALID, NUMBERS, OTHERS, attempt, show
from tests.support.pairs import Side

pytestmark = pytest.mark.isolated


class Vendor:
    """One of each class of a vendor's module, and each call of theirs with arguments that it accepts."""

    def __init__(self, module, device):
        self.device, self.efa = device, module is efadv
        offered = [getattr(module, name) for name in module.__all__]
        self.classes = [kind for kind in offered if isinstance(kind, type)]
        self.functions = [call for call in offered if call.__name__.startswith("create_")]
        self.ctx = efadv.EfaContext(device) if self.efa else mlx5dv.Mlx5Context(None, device)
        self.side, self.made = Side(v.PD(self.ctx)), {type(self.ctx): self.ctx}
        self.peer = self.side.qp.endpoint()
        self.side.qp.connect(self.peer)
        self.path = v.AHAttr(self.peer.lid, is_global=1, gr=v.GlobalRoute(self.ctx.query_gid(1, 0)))

    def value(self, owner, key):
        pd, cq, is_cq = self.side.pd, self.side.cq, owner.endswith("CQ")
        queues = (e.IBV_QPT_DRIVER, None, cq, cq, None, v.QPCap(8, 8))
        if key in ("init_attr", "attr_ex"):
            return v.CqInitAttrEx() if is_cq else v.QPInitAttrEx(*queues, 0, e.IBV_QP_INIT_ATTR_PD, pd)
        if key == "attr" and self.efa:
            return self.path if owner == "EfaAH" else getattr(efadv, f"EfaDV{owner[8:10].upper()}DepthAttr")()
        return {
            "attr": mlx5dv.Mlx5DVContextAttr,
            "efa_init_attr": efadv.EfaDVCQInitAttr if is_cq else efadv.EfaQPInitAttr,
            "dv_init_attr": mlx5dv.Mlx5DVCQInitAttr if is_cq else lambda: mlx5dv.Mlx5DVQPInitAttr(2, 0, self.dci()),
            "srq": pd.create_srq,
            "ah": lambda: v.AH(pd, attr=self.path),
            **dict.fromkeys(["ctx", "context"], lambda: self.ctx),
            **dict.fromkeys(["pd", "creator"], lambda: pd),
            "cq": lambda: cq,
            "qp": lambda: self.side.qp,
            "name": lambda: self.device,
        }.get(key, lambda: 1)()

    @staticmethod
    def dci():
        return mlx5dv.Mlx5DVDCInitAttr()

    def arguments(self, kind, name):
        extra = {efadv.EfaAH: ["attr"], efadv.EfaMR: ["length"], type(self.ctx): ["name"]}.get(kind, [])
        keys = parameters(kind, name)[0] + extra * (name == "__init__")
        return {key: self.value(kind.__name__ if name == "__init__" else name, key) for key in keys}

    def instance(self, kind):
        if kind not in self.made:
            self.made[kind] = kind(**self.arguments(kind, "__init__"))
        return self.made[kind]

    def calls(self, make):
        """Yields a label, a call, good arguments, and all its parameters. `make` gives the instances."""
        for kind in self.classes:
            if "__init__" in vars(kind):
                yield kind.__name__, kind, self.arguments(kind, "__init__"), parameters(kind, "__init__")[1]
            for name, member in vars(kind).items():
                if name[0] != "_" and callable(member) and not member.__doc__.startswith("Left out"):
                    call = functools.partial(staged, make(kind), name)
                    yield f"{kind.__name__}.{name}", call, self.arguments(kind, name), parameters(kind, name)[1]
        for call in self.functions:
            found = inspect.signature(call).parameters
            good = {key: self.value("", key) for key, each in found.items() if each.default is each.empty}
            yield call.__name__, call, good, set(found) - {"hold_gil"}


def staged(thing, method, /, **keywords):
    if method.startswith("wr_"):
        thing.wr_abort()
        thing.wr_start()
        thing.wr_send()
    return getattr(thing, method)(**keywords)


@pytest.fixture(params=[efadv, mlx5dv], ids=["efa", "mlx5"])
def vendor(request, device):
    request.getfixturevalue("efa" if request.param is efadv else "mlx5")
    made = Vendor(request.param, device)
    yield made
    made.ctx.close()


def test_nonsense_is_refused_and_anything_else_works_or_is_refused(vendor):
    outcomes = []
    for name, call, good, keys in vendor.calls(vendor.instance):
        for key in keys:
            for value in NEVER_VALID:
                label = f"{name}({key}={show(value)})"
                assert attempt(label, call, **good | {key: value}), f"{label} was accepted"
            for value in NUMBERS + OTHERS:
                outcomes.append(attempt(f"{name}({key}={show(value)})", call, **good | {key: value}))
    assert outcomes.count(True) > 300 and outcomes.count(False) > 5


def test_any_value_in_the_attributes_works_or_is_refused(vendor):
    outcomes = []
    for name, call, good, _ in vendor.calls(vendor.instance):
        for attr in [value for value in good.values() if type(value) in vendor.classes and value is not vendor.ctx]:
            for field in properties(type(attr)):
                before = getattr(attr, field)
                for value in [*NUMBERS, *range(2, 17), 32, 64, 128]:
                    with contextlib.suppress(AttributeError, v.RangeError, v.ArgumentTypeError):
                        setattr(attr, field, value)
                        outcomes.append(attempt(f"{name} with {field}={value}", call, **good))
                        setattr(attr, field, before)
    assert outcomes.count(True) > 50 and outcomes.count(False) > 5


@pytest.mark.parametrize("how", ["closed", "never initialised"])
def test_a_dead_object_refuses(vendor, how):
    calls = list(vendor.calls(vendor.instance if how == "closed" else lambda kind: kind.__new__(kind)))
    vendor.ctx.close()
    calls = [each for each in calls if "Attr" not in each[0] and not each[0].endswith("Context")]
    for label, call, good, _ in calls:
        with pytest.raises(v.ClosedError):
            call(**good)
            pytest.fail(f"{label} did not raise")
    assert len(calls) > 10


def test_a_second_init_changes_no_handle(vendor):
    for kind in [kind for kind in vendor.classes if hasattr(kind, "closed")]:
        thing = vendor.instance(kind)
        with pytest.raises(v.ArgumentError, match="already initialised"):
            thing.__init__(**vendor.arguments(kind, "__init__"))
        assert kind.__name__ in repr(thing) and not thing.closed
