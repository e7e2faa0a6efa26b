"""The README and the manual: every example runs, and every link leads somewhere."""

import os
import re
import subprocess
import sys

import pytest

from tests.support.interpreters import ROOT

PAGES = [*sorted(ROOT.glob("*.md")), *sorted((ROOT / "docs").rglob("*.md"))]
BLOCK = re.compile(r"^(?:<!-- ([^\n]*?) -->\n+)?```python\n(.*?)^```", re.MULTILINE | re.DOTALL)
RUN_ELSEWHERE = {
    "on soft-RoCE": "run by tests/extensions/test_kernel.py",
    "on a simulated fabric": "run by tests/mad/test_manual.py",
}
# They reach outside this machine unless they are isolated, so they never run here, marked or not.
ENGINES = re.compile(r"\b(ray|dask|distributed)\b")
LACK = r"\.(?:Unsupported|ExtensionMissing|ModelNotSupported)Error: (.*)\n\Z"
ABOUT_SHM = ("software-device.md", "pytest-plugin.md")
BLOCKS = [(page, found) for page in PAGES for found in BLOCK.finditer(page.read_text())]
EXAMPLES = [
    pytest.param(page.name, found[2], id=f"{page.name}:{found.string[: found.start()].count(chr(10)) + 1}")
    for page, found in BLOCKS
    if not found[1] and not ENGINES.search(f"{page.name} {found[2]}")
]


def test_an_example_that_does_not_run_here_names_the_test_that_runs_it():
    for page, found in BLOCKS:
        if found[1] or ENGINES.search(f"{page.name} {found[2]}"):
            named = re.fullmatch(r"run by (tests/\S+)", RUN_ELSEWHERE.get(found[1], found[1] or ""))
            assert named and (ROOT / named[1]).is_file(), f"{page.name}: {found[0]}"


@pytest.mark.parametrize(("page", "source"), EXAMPLES)
def test_example(tmp_path, device, tcp_host, page, source):
    """With the device under test and its address in place of the software device's, unless the page is about that."""
    environment = os.environ | {"PYTHONPATH": str(ROOT)}
    if page in ABOUT_SHM:
        environment["PYVERBS_BACKEND"] = "shm"
    else:
        source = source.replace('"shm0"', repr(device)).replace('"127.0.0.1"', repr(tcp_host))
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
    if device != "shm0" and (lack := re.search(LACK, result.stderr)):
        pytest.skip(f"{device} lacks what the example shows: {lack[1]}")
    assert (result.returncode, result.stderr) == (0, ""), result.stdout


def anchors(page):
    headings = re.findall(r"^#+ (.*)", page.read_text(), re.MULTILINE)
    return {re.sub(r"[^\w\- ]", "", heading.lower()).replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))
def test_links(page):
    prose = re.sub(r"^```.*?^```|`[^`\n]*`", "", page.read_text(), flags=re.MULTILINE | re.DOTALL)
    for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", prose):
        target = page.parent / path if path else page
        assert target.exists(), path
        assert not anchor or anchor in anchors(target), f"{path}#{anchor}"


def test_every_page_is_in_the_sites_navigation():
    listed = re.findall(r"(\S+\.md)$", (ROOT / "mkdocs.yml").read_text(), re.MULTILINE)
    assert sorted(ROOT / "docs" / name for name in listed) == sorted((ROOT / "docs").rglob("*.md"))
