"""The programs in docs/mad.md that need a fabric."""

import re

from tests.mad.simulator import ROOT

PAGE = (ROOT / "docs/mad.md").read_text()
FABRIC, AGENT = re.findall("(?s)<!-- on a simulated fabric -->\n```python\n(.*?)```", PAGE)


def test_asking_the_fabric(subnet):
    lines = subnet.python(FABRIC).splitlines()
    assert lines[:2] == ["h1", "8"] and "s1 3 4xHDR s2 3" in lines
    assert lines[-3:] == ["h1 -> s1 -> s2 -> h3", "MTU_2048", "{}"]


def test_an_agent_with_handlers(subnet):
    assert subnet.python(AGENT) == "ours 0\n"
