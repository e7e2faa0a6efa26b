"""Runs each C case in cases/ on a plain build of the device, and on builds with sanitizers."""

import os
import re
import shlex
import subprocess
from pathlib import Path

import pytest

from tests.shm.programs import run
from tests.support.interpreters import EMULATOR
from tools.build_shm import SOURCES, build

FILES = sorted(Path(__file__).with_name("cases").glob("*.c"))
CASES = [name for path in FILES for name in re.findall(r"^CASE\((\w+)\)", path.read_text(), re.MULTILINE)]
FLAGS = ["-D_GNU_SOURCE", "-O1", "-fno-strict-aliasing", "-Wall", "-Werror", "-pthread", "-rdynamic", f"-I{SOURCES}"]
TSAN_OPTIONS = "halt_on_error=1 atexit_sleep_ms=0"


@pytest.fixture(scope="module", params=["plain", "address,undefined", "thread"])
def run_case(request, tmp_path_factory):
    folder = tmp_path_factory.mktemp("cases")
    if request.param == "plain":
        flags, library = [], request.getfixturevalue("library")
    else:
        flags = ["-O0", "-g1", f"-fsanitize={request.param}", "-fno-sanitize-recover=all"]
        library = build(folder, flags)
    # Linked against the system's libraries, as any program is.
    compiler = shlex.split(os.environ.get("CC") or "cc")
    subprocess.run([*compiler, *FLAGS, *flags, *FILES, "-o", folder / "cases", "-libverbs", "-lrdmacm"], check=True)
    return lambda name: run(
        *EMULATOR, folder / "cases", name, LD_LIBRARY_PATH=str(library.parent), TSAN_OPTIONS=TSAN_OPTIONS
    )


@pytest.mark.parametrize("name", CASES)
def test_case(run_case, name):
    assert run_case(name) == ""
