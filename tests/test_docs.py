"""The README and the manual: every example runs, every link leads somewhere, and the reference builds."""

import os
import re
import subprocess
import sys

import pytest

import pyverbs
from tests.support.interpreters import ROOT

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]
BLOCK = re.compile(r"^(?:<!-- (.*?) -->\n+)?```python\n(.*?)^```", re.MULTILINE | re.DOTALL)
RUN_ELSEWHERE = {
    "on soft-RoCE": "tests/extensions",
    "on a simulated fabric": "tests/mad",
    "not run alone": "tests/installed",
}
ABOUT_SHM = ("software-device.md", "pytest-plugin.md")
EXAMPLES = [
    pytest.param(page.name, found[2], id=f"{page.name}:{page.read_text()[: found.start()].count(chr(10)) + 1}")
    for page in PAGES
    for found in BLOCK.finditer(page.read_text())
    if found[1] not in RUN_ELSEWHERE
]


@pytest.mark.parametrize(("page", "source"), EXAMPLES)
def test_example(tmp_path, device, host, page, source):
    """With the device under test and its address in place of the software device's, unless the page is about that."""
    environment = os.environ | {"PYTHONPATH": str(ROOT)}
    if page in ABOUT_SHM:
        environment["PYVERBS_BACKEND"] = "shm"
    else:
        source = source.replace('"shm0"', repr(device)).replace('"127.0.0.1"', repr(host))
    (tmp_path / "example.py").write_text(source)
    is_test = re.search(r"^def test_", source, re.MULTILINE)
    runner = ["-m", "pytest", "-p", "no:benchmark", "-p", "tests.support.interpreters"] if is_test else []
    result = subprocess.run(
        [sys.executable, *runner, "example.py"],
        cwd=tmp_path,
        env=environment,
        capture_output=True,
        text=True,
    )
    if device != "shm0" and (lack := re.search(r"\.(?:Unsupported|ExtensionMissing)Error: (.*)\n\Z", result.stderr)):
        pytest.skip(f"{device} lacks what the example shows: {lack[1]}")
    assert (result.returncode, result.stderr) == (0, ""), result.stdout


def anchors(page):
    headings = re.findall(r"^#+ (.*)", page.read_text(), re.MULTILINE)
    return {re.sub(r"[^\w\- ]", "", heading.lower()).replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links(page):
    prose = re.sub(r"^```.*?^```|`[^`\n]*`", "", page.read_text(), flags=re.MULTILINE | re.DOTALL)
    for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", prose):
        target = page.parent / path if path else page
        assert target.exists(), path
        assert not anchor or anchor in anchors(target), f"{path}#{anchor}"


def test_the_reference_has_each_name_with_its_types_and_docstring(tmp_path):
    subprocess.run([sys.executable, ROOT / "tools/reference.py", tmp_path], check=True)
    page = (tmp_path / "pyverbs.html").read_text()
    assert [name for name in pyverbs.__all__ if f'id="{name}"' not in page] == []
    method = re.sub(r"<.*?>", "", page.partition('<div id="CQ.poll_into"')[2].partition('<div id="CQ.')[0])
    assert "Completions" in method.partition("Fills")[0] and "never allocates" in method
    assert "post_send" in (tmp_path / "pyverbs/mad.html").read_text()
