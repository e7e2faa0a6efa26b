"""No structure takes a field that nothing reads."""

import re
import subprocess

import pytest

import pyverbs
from pyverbs import cmid, enums, flow, rdmav, spec
from tests.safety.catalog import CLASSES, HANDLES, instance
from tests.safety.world import World

IN_PYTHON = [
    flow.FlowAttr(),
    spec.EthSpec(),
    spec.Ipv4ExtSpec(),
    spec.Ipv6Spec(),
    spec.TcpUdpSpec(enums.IBV_FLOW_SPEC_UDP),
    cmid.AddrInfo(),
    cmid.ConnParam(),
    cmid.JoinMCAttrEx(cmid.AddrInfo()),
]


@pytest.mark.parametrize("value", IN_PYTHON, ids=lambda value: type(value).__name__)
def test_an_unknown_field_is_refused_with_the_known_ones(value):
    with pytest.raises(AttributeError, match=r"has no field 'prio'; it has \w+, \w+"):
        value.prio = 1


def test_a_compiled_structure_refuses_one_too():
    with World("shm0") as world:
        values = [instance(world, kind) for kind in set(CLASSES) - set(HANDLES) - {pyverbs.Device}]
        assert len(values) > 40
        for value in values:
            with pytest.raises(AttributeError):
                value.prio = 1


def test_a_subclass_may_add_its_own():
    class Rule(flow.FlowAttr):
        pass

    rule = Rule(priority=2)
    rule.owner = "web"
    assert (rule.owner, rule.priority) == ("web", 2)


def test_each_argument_with_a_comp_mask_in_c_has_one():
    header = subprocess.check_output(["cc", "-E", "-xc", "-"], input="#include <infiniband/verbs.h>", text=True)
    names = re.findall(r"struct ibv_(\w*(?:attr|input|ece)\w*) \{[^}]*\bcomp_mask;", header)
    bound = [getattr(rdmav, f"rdmav_{name}") for name in names if hasattr(rdmav, f"rdmav_{name}")]
    assert len(bound) >= 14
    assert [kind for kind in bound if not hasattr(kind, "comp_mask")] == []
