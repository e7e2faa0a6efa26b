"""On a host whose only device is an EFA, what needs RDMA CM says so at once, and says what to use."""

import pytest

from tests.emulators import EFA, emulator

CALLS = {
    "listen": "pyverbs.listen('::', 0)",
    "listen on an address": "pyverbs.listen('127.0.0.1', 0)",
    "connect": "pyverbs.connect('127.0.0.1', 7000, 60)",
    "connect with asyncio": "asyncio.run(aio.connect('127.0.0.1', 7000, 60))",
    "bind an id": "CMID(AddrInfo(src='127.0.0.1', src_service=0, flags=pyverbs.cm_enums.RAI_PASSIVE))",
    "open a DAT adapter": "dat.IA()",
}


@pytest.fixture(scope="module")
def environment():
    with emulator(EFA) as found:
        yield found | {"PYVERBS_BACKEND": ""}


def test_each_call_names_the_cause_and_the_cure(run_python, environment):
    source = f"""
        import asyncio, pyverbs.cm_enums
        from pyverbs import aio, dat
        from pyverbs.cmid import CMID, AddrInfo
        for call in {list(CALLS.values())}:
            try:
                eval(call)
            except (pyverbs.UnsupportedError, dat.ModelNotSupportedError) as error:
                print(error)
    """
    done = run_python(source, env=environment)
    for action, line in zip(CALLS, done.stdout.splitlines(), strict=True):
        assert f"Failed to {action.split()[0]}" in line and "efa_0" in line and "Use pyverbs.transfer" in line


def test_the_software_device_has_its_own(run_python, environment):
    done = run_python(
        "import pyverbs; print(pyverbs.listen('127.0.0.1', 7000).address)", env=environment | {"PYVERBS_BACKEND": "shm"}
    )
    assert done.stdout == "('127.0.0.1', 7000)\n", done.stderr
