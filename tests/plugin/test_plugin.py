"""The pytest plugin, as another project's tests see it."""

import re
from pathlib import Path

import pytest

import pyverbs  # noqa: F401  # pytester forgets the modules that a run imports, and an extension loads only once

DOCS = Path(__file__).parents[2] / "docs/guide/pytest-plugin.md"


@pytest.fixture
def run(pytester, monkeypatch):
    """run(source, *options) runs pytest in this process, with this plugin alone."""
    monkeypatch.setenv("PYTEST_DISABLE_PLUGIN_AUTOLOAD", "1")

    def run(source, *options):
        pytester.makepyfile(source)
        return pytester.runpytest_inprocess("-p", "pytest_pyverbs", "--assert=plain", *options)

    return run


def test_installed_it_imports_nothing_until_a_fixture_is_used(pytester):
    pytester.makepyfile("""
        import sys

        def test_before():
            assert "pytest_pyverbs" in sys.modules
            assert not [name for name in sys.modules if name.startswith(("pyverbs", "pytest_pyverbs."))]

        def test_default(rdma_pair):
            assert rdma_pair.client.qp.context.name == "shm0"
    """)
    pytester.runpytest_subprocess("-p", "no:benchmark", "-p", "no:hypothesispytest").assert_outcomes(passed=2)


@pytest.mark.need("endpoints", "ud")
def test_the_examples_on_the_named_device(run, device):
    examples = re.findall(r"```python\n(.*?)```", DOCS.read_text(), re.DOTALL)
    named = f"def test_named(rdma_context): assert rdma_context.name == {device!r}"
    run("\n".join([*examples, named]), "--rdma-device", device).assert_outcomes(passed=4)


def test_the_backend_follows_the_device_and_all_is_undone(run, monkeypatch):
    monkeypatch.setenv("PYVERBS_BACKEND", "system")
    source = """
        import os, pytest, pyverbs
        kept = []

        def test_during(rdma_pair):
            kept.extend(rdma_pair)
            with pyverbs.open_device() as ctx:
                assert ctx.name == "shm0"

        def test_after():
            assert os.environ["PYVERBS_BACKEND"] == "system"
            assert [side.qp.closed and side.mr.closed for side in kept] == [True, True]
    """
    run(source).assert_outcomes(passed=2)


def test_waiting(run):
    source = """
        import pytest, pyverbs

        def test_timeout(rdma_pair):
            with pytest.raises(TimeoutError):
                rdma_pair.client.wait(0.01)

        def test_unchecked(rdma_pair):
            client, server = rdma_pair
            server.mr.close()
            client.qp.write(client.mr, server.remote)
            assert str(client.wait(check=False).status) == "IBV_WC_REM_ACCESS_ERR"

        def test_the_cq_holds_all_that_the_queues_do(rdma_pair_factory):
            client, server = rdma_pair_factory(8, max_send_wr=1000)
            for number in range(1000):
                client.qp.write(client.mr, server.remote, wr_id=number)
            assert client.cq.cqe >= 1000
            assert [client.wait().wr_id for _ in range(1000)] == [*range(1000)]
    """
    run(source).assert_outcomes(passed=3)


def test_a_missing_device_is_an_error_for_the_tests_that_need_it(run):
    result = run("def test_needs(rdma_device): pass\ndef test_other(): pass", "--rdma-device", "no_such0")
    result.assert_outcomes(passed=1, errors=1)
    result.stdout.fnmatch_lines(["--rdma-device: *'no_such0'*pyverbs doctor*"])
    result.stdout.no_fnmatch_line("*During handling*")
