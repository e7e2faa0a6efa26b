import gc
import sys
import textwrap

import pytest

from tests.safety.world import World


@pytest.fixture
def world(device):
    made = World(device)
    yield made
    made.ctx.close()


@pytest.fixture(autouse=True)
def quick_collections(request):
    """Hides pytest's own objects from the collector of an isolated test, which would copy every page."""
    if request.node.get_closest_marker("isolated"):
        gc.freeze()


@pytest.fixture(autouse=True)
def no_errors_in_finalizers(monkeypatch):
    errors = []
    monkeypatch.setattr(sys, "unraisablehook", lambda event: errors.append(repr(event.exc_value)))
    yield
    assert not errors


@pytest.fixture
def run_program(run_python, device):
    """run_program(source) gives the output of a new interpreter, which must end well and quietly.

    The source finds `pyverbs`, and the device's name in DEVICE.
    """

    def run(source):
        __tracebackhide__ = True
        result = run_python(f"import pyverbs\nDEVICE = {device!r}\n{textwrap.dedent(source)}")
        assert (result.returncode, result.stderr) == (0, ""), result.stdout + result.stderr
        return result.stdout

    return run
