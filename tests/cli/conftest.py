import os
import subprocess
import sys

import pytest

from pyverbs.cli import main


@pytest.fixture(autouse=True)
def keep_the_backend(monkeypatch):
    """A command that chooses shm0 says so in the environment, which in these tests is ours."""
    monkeypatch.setenv("PYVERBS_BACKEND", os.environ.get("PYVERBS_BACKEND", ""))


@pytest.fixture
def cli(capsys):
    """cli(*arguments) runs the command in this process, which is much quicker in an emulated guest."""

    def run(*arguments):
        try:
            status = main([str(argument) for argument in arguments])
        except SystemExit as exit_:
            status = exit_.code
        return subprocess.CompletedProcess(arguments, status, *capsys.readouterr())

    return run


@pytest.fixture
def spawn():
    """spawn(*arguments, **popen_options) starts `python -m pyverbs`, and ends it after the test."""
    started = []

    def start(*arguments, **options):
        options = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True, **options}
        started.append(subprocess.Popen([sys.executable, "-m", "pyverbs", *map(str, arguments)], **options))
        return started[-1]

    yield start
    for process in started:
        with process:
            process.kill()
