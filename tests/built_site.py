"""The site in build/site. `make docs` names this file, once it has built that."""

import html
import json
import re

from tests.support.interpreters import ROOT
from tests.test_docstrings import offered

SITE = ROOT / "build/site"


def test_the_reference_has_every_public_class_and_function():
    pages = "".join(page.read_text() for page in (SITE / "reference/api").glob("*.html"))
    shown = set(re.findall(r'id="(?:pytest_)?pyverbs[\w.]*\.(\w+)"', pages))
    assert [
        thing.__name__ for thing in offered() if thing.__name__ not in shown and "." not in thing.__qualname__
    ] == []


def test_every_function_and_property_has_its_text():
    bare = []
    for page in (SITE / "reference/api").glob("*.html"):
        entries = re.split(r'<h\d id="([\w.]+)" class="doc doc-heading"', page.read_text())
        for name, entry in zip(entries[1::2], entries[2::2], strict=True):
            head, _, text = entry.partition("doc-contents")
            is_code = "doc-function-name" in head or "doc-label-property" in head or ".rdmav.rdmav_post_" in name
            bare += [name] * (is_code and "<p>" not in text and "NoReturn" not in head)
    assert bare == []


def test_a_compiled_method_has_its_types_and_its_docstring():
    page = (SITE / "reference/api/requests.html").read_text()
    entry = page.partition('id="pyverbs.cq.CQ.poll_into"')[2].partition('id="pyverbs.cq.CQ.')[0]
    text = html.unescape(re.sub(r"<.*?>", "", entry))
    assert "poll_into(out: Completions" in text and "never allocates" in text


def test_the_search_knows_the_guide_and_the_reference():
    places = {item["location"] for item in json.loads((SITE / "search.json").read_text())["items"]}
    assert {"guide/troubleshooting.html#locked-memory", "reference/api/memory.html#pyverbs.pd.PD.register"} <= places
