import encodings.idna  # noqa: F401  # now, as a test that gives up root may not be able to read it
import os
import signal
import tempfile

from hypothesis import HealthCheck, settings
from hypothesis.configuration import set_hypothesis_home_dir

pytest_plugins = [
    "pytester",
    "tests.support.addresses",
    "tests.support.devices",
    "tests.support.interpreters",
    "tests.support.isolation",
    "tests.support.pairs",
]

# An emulated guest is too slow for deadlines, and its checkout is read-only.
settings.register_profile(
    "quick",
    max_examples=50,
    derandomize=True,
    deadline=None,
    database=None,
    suppress_health_check=[HealthCheck.too_slow],
)
settings.load_profile("quick")
set_hypothesis_home_dir(os.path.join(tempfile.gettempdir(), f"pyverbs-hypothesis-{os.getuid()}"))

# A touch of freed memory must crash a test, which shm0 would otherwise turn into a failed request.
os.environ.setdefault("PYVERBS_SHM_CATCH_FAULTS", "0")

# A run started in the background inherits an ignored SIGINT, and tests of Ctrl-C would hang.
if signal.getsignal(signal.SIGINT) == signal.SIG_IGN:
    signal.signal(signal.SIGINT, signal.default_int_handler)


def pytest_addoption(parser):
    parser.addoption("--soak", action="store_true", help="run tests/soak at full length, from fresh seeds")
