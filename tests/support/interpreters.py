"""Fixtures that run code in a new interpreter, on the host's libibverbs or on the null device."""

import os
import shlex
import subprocess
import sys
import textwrap
from pathlib import Path

import pytest

from tests.support import null_device

ROOT = Path(__file__).parents[2]
EMULATOR = shlex.split(os.environ.get("EMULATOR", ""))  # what runs a program of a cross compiler
NULL_PRELUDE = "from tests.support.null_device.hooks import NullDevice; null = NullDevice()\n"


@pytest.fixture(scope="session")
def run_python():
    """run_python(source, env=None, timeout=60) gives the CompletedProcess, with text output.

    The source is dedented and can import `tests.support`. `env` replaces the environment.
    """

    def run(source, env=None, timeout=60):
        env = dict(os.environ if env is None else env)
        env["PYTHONPATH"] = os.pathsep.join(filter(None, [env.get("PYTHONPATH"), str(ROOT)]))
        return subprocess.run(
            [sys.executable, "-B", "-X", "faulthandler", "-c", textwrap.dedent(source)],
            env=env,
            timeout=timeout,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            errors="backslashreplace",
            check=False,
        )

    return run


@pytest.fixture(scope="session")
def null_library(tmp_path_factory):
    """The path of the null device's libibverbs.so.1, built with its hooks."""
    return null_device.build(tmp_path_factory.mktemp("null_device"), hooks=True)


@pytest.fixture
def null_env(null_library):
    """A whole environment under which the null device stands in for libibverbs."""
    return null_device.environment(null_library)


@pytest.fixture
def run_on_null(run_python, null_env):
    """run_on_null(*sources) runs them as one program on the null device and gives its stdout.

    The program finds the device's hooks in `null`. The test fails unless it exits with 0.
    """

    def run(*sources, timeout=60):
        __tracebackhide__ = True
        program = NULL_PRELUDE + "\n".join(map(textwrap.dedent, sources))
        result = run_python(program, env=null_env, timeout=timeout)
        if result.returncode:
            listing = "\n".join(f"{n:3} {line}" for n, line in enumerate(program.split("\n"), 1))
            pytest.fail(f"status {result.returncode}\n{result.stdout}{result.stderr}\n{listing}")
        return result.stdout

    return run
