import os
import time
from pathlib import Path

import pytest

from tests.support.interpreters import ROOT

PRELUDE = """
import ctypes, os, signal, subprocess, time, pytest
isolated = pytest.mark.isolated
"""


@pytest.fixture
def run(pytester, monkeypatch):
    monkeypatch.setenv("PYTHONPATH", str(ROOT))
    monkeypatch.setenv("PYTEST_DISABLE_PLUGIN_AUTOLOAD", "1")

    def run(source):
        path = pytester.makepyfile(test_inner=source)
        path.write_text(PRELUDE + path.read_text())
        return pytester.runpytest_subprocess("-p", "pytest_timeout", "-p", "tests.support.isolation")

    return run


def test_a_crash_fails_that_test_alone(run):
    result = run("""
        def test_before(): pass

        @isolated
        def test_crash():
            print("last words", flush=True)
            ctypes.string_at(0)

        def test_after(): pass
    """)
    result.assert_outcomes(passed=2, failed=1)
    result.stdout.fnmatch_lines(["*killed by SIGSEGV", "*line * in test_crash", "last words"])


def test_a_crash_in_a_fixtures_teardown_is_a_failure(run):
    result = run("""
        @pytest.fixture
        def fragile():
            yield
            os.abort()

        @isolated
        def test_it(fragile): pass
    """)
    result.assert_outcomes(failed=1)
    result.stdout.fnmatch_lines(["*killed by SIGABRT", "*line * in fragile"])


def test_a_hang_that_holds_the_gil_is_stopped_and_located(run):
    result = run("""
        @isolated
        @pytest.mark.timeout(1)
        def test_hang():
            ctypes.PyDLL(None).sleep(600)

        def test_after(): pass
    """)
    result.assert_outcomes(passed=1, failed=1)
    result.stdout.fnmatch_lines(["*hung for 1 s*", "*line * in test_hang"])


def test_an_early_exit_is_no_pass(run):
    result = run("""
        @isolated
        def test_exit(): os._exit(0)
    """)
    result.assert_outcomes(failed=1)
    result.stdout.fnmatch_lines(["*exited with status 0 before the test ended"])


def test_ordinary_outcomes_come_through(run):
    result = run("""
        pytestmark = isolated

        @pytest.fixture
        def broken(): raise KeyError("narrow")

        @pytest.fixture(scope="module")
        def broken_wide(): raise KeyError("wide")

        @pytest.mark.parametrize("number", [1, 2])
        def test_number(number):
            print("trying", number)
            assert number == 1

        def test_skips(): pytest.skip("no such feature")

        @pytest.mark.skip
        def test_marked(): pass

        @pytest.mark.xfail(strict=True)
        def test_expected(): assert False

        def test_error(broken): pass
        def test_wide_error(broken_wide): pass
    """)
    result.assert_outcomes(passed=1, failed=1, skipped=2, xfailed=1, errors=2)
    result.stdout.fnmatch_lines(["E * assert 2 == 1", "trying 2"])


def test_only_function_scoped_fixtures_run_in_the_child(run, pytester):
    result = run("""
        PARENT = os.getpid()

        def note(event):
            with open("log", "a") as log:
                print(event, "parent" if os.getpid() == PARENT else "child", file=log)

        @pytest.fixture(scope="module")
        def wide():
            note("+wide")
            yield
            note("-wide")

        @pytest.fixture
        def narrow(wide):
            note("+narrow")
            yield
            note("-narrow")

        @isolated
        @pytest.mark.parametrize("turn", range(2))
        def test_it(narrow, turn): note("test")
    """)
    result.assert_outcomes(passed=2)
    turn = ["+narrow child", "test child", "-narrow child"]
    log = (pytester.path / "log").read_text().splitlines()
    assert log == ["+wide parent", *turn, *turn, "-wide parent"]


def is_running(pid):
    try:
        return Path(f"/proc/{pid}/stat").read_text().rpartition(") ")[2][0] not in "ZX"
    except (FileNotFoundError, ProcessLookupError):
        return False


def test_what_the_child_started_ends_with_it(run, pytester):
    result = run("""
        @isolated
        def test_it():
            with open("pid", "w") as file:
                print(os.spawnlp(os.P_NOWAIT, "sleep", "sleep", "60"), file=file)
    """)
    result.assert_outcomes(passed=1)
    pid, deadline = int((pytester.path / "pid").read_text()), time.monotonic() + 10
    while is_running(pid) and time.monotonic() < deadline:
        time.sleep(0.01)
    assert is_running(os.getpid())
    assert not is_running(pid)
