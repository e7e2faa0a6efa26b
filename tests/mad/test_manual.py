"""The programs in the manual that need a fabric."""

import re

from pyverbs.mad.fabric.health.findings import KINDS
from tests.mad.simulator import ROOT

PAGE = "".join((ROOT / "docs/guide" / name).read_text() for name in ("fabric-check.md", "mad.md"))
CHECK, FABRIC, AGENT = re.findall("(?s)<!-- on a simulated fabric -->\n```python\n(.*?)```", PAGE)


def test_asking_the_fabric(subnet):
    lines = subnet.python(FABRIC).splitlines()
    assert lines[:2] == ["h1", "8"] and "s1 3 4xHDR s2 3" in lines
    assert lines[-3:] == ["h1 -> s1 -> s2 -> h3", "MTU_2048", "{}"]


def test_an_agent_with_handlers(subnet):
    assert subnet.python(AGENT) == "ours 0\n"


def test_checking_from_python(subnet):
    lines = subnet.python(CHECK).splitlines()
    assert "degraded_link s1 2 h2 1" in lines and lines[-1] == "[]"


def test_each_kind_of_finding_is_explained():
    assert [kind for kind in KINDS if f"`{kind}`" not in PAGE] == []
