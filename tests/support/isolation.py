"""The `isolated` marker: a test and its function-scoped fixtures run in a forked process.

Wider fixtures are set up and torn down in the parent, once, as for any other test.
"""

import contextlib
import faulthandler
import os
import pickle
import resource
import signal
import sys
import tempfile
import time
import traceback

import pytest
from _pytest.runner import call_and_report, runtestprotocol

TIMEOUT = pytest.StashKey[float]()
DEFAULT_TIMEOUT = 120
TIME_TO_DUMP_STACKS = 5


def pytest_configure(config):
    config.addinivalue_line("markers", "isolated: runs in a forked process; may crash or hang")


@pytest.hookimpl(tryfirst=True)
def pytest_timeout_set_timer(item, settings):
    """Takes the limit over from pytest-timeout, whose alarm would go off in the parent."""
    if not item.get_closest_marker("isolated"):
        return None
    item.stash[TIMEOUT] = settings.timeout
    return True


@pytest.hookimpl(tryfirst=True)
def pytest_runtest_protocol(item, nextitem):
    if not item.get_closest_marker("isolated"):
        return None
    item.ihook.pytest_runtest_logstart(nodeid=item.nodeid, location=item.location)
    setup = set_up_wide_fixtures(item)
    reports = run_forked(item, setup) if setup.passed else [setup]

    teardown = call_and_report(item, "teardown", log=False, nextitem=nextitem)
    if reports[-1].when != "teardown":
        # What a dead child printed is still in the capture files, which the teardown has just read.
        reports[-1].sections += [
            (title.replace("teardown", "call"), text) for title, text in teardown.sections if title.endswith("teardown")
        ]
        teardown.sections = []
    if reports[-1].when != "teardown" or teardown.failed:
        reports.append(teardown)

    for report in reports:
        item.ihook.pytest_runtest_logreport(report=report)
    item.ihook.pytest_runtest_logfinish(nodeid=item.nodeid, location=item.location)
    return True


def set_up_wide_fixtures(item):
    names, definitions = item.fixturenames, item._fixtureinfo.name2fixturedefs
    item.fixturenames = [name for name in names if name in definitions and definitions[name][-1].scope != "function"]
    try:
        return call_and_report(item, "setup", log=False)
    finally:
        item.fixturenames = names


def run_forked(item, setup):
    timeout = item.stash.get(TIMEOUT, DEFAULT_TIMEOUT)
    # Files, not pipes: they never fill up, and a grandchild cannot hold them open against us.
    with tempfile.TemporaryFile() as results, tempfile.TemporaryFile("a+") as stacks:
        flush_streams()
        started = time.monotonic()
        pid = os.fork()
        if not pid:
            be_the_child(item, results, stacks)
        hung, status = supervise(pid, timeout)

        results.seek(0)
        stacks.seek(0)
        if not hung and not status and (data := results.read()):
            restore = item.config.hook.pytest_report_from_serializable
            return [restore(config=item.config, data=report) for report in pickle.loads(data)]
        if hung:
            cause = f"hung for {timeout:g} s and was stopped"
        elif status < 0:
            cause = f"was killed by {signal_name(-status)}"
        else:
            cause = f"exited with status {status} before the test ended"
        failure = pytest.TestReport(
            item.nodeid,
            item.location,
            dict.fromkeys(item.keywords, 1),
            outcome="failed",
            longrepr=f"the isolated process {cause}\n\n{stacks.read()}",
            when="call",
            duration=time.monotonic() - started,
        )
        return [setup, failure]


def be_the_child(item, results, stacks):
    status, pid = 1, os.getpid()
    try:
        os.setpgid(0, 0)
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
        faulthandler.enable(stacks)
        # Naming the parent node as what comes next ends the function scope and no wider one.
        item.session._setupstate.teardown_exact(item.parent)
        reports = runtestprotocol(item, log=False, nextitem=item.parent)
        if os.getpid() == pid:  # the test may have forked too
            flatten = item.config.hook.pytest_report_to_serializable
            pickle.dump([flatten(config=item.config, report=report) for report in reports], results)
            results.flush()
            status = 0
    except BaseException:
        traceback.print_exc(file=stacks)
        stacks.flush()
    finally:
        os._exit(status)


def supervise(pid, timeout):
    """Gives whether the child hung, and its exit code. Whatever it started ends with it."""
    try:
        hung = not ends_within(pid, timeout)
        if hung:
            os.kill(pid, signal.SIGABRT)  # faulthandler dumps every thread, GIL or no GIL
            ends_within(pid, TIME_TO_DUMP_STACKS)
    finally:
        os.kill(pid, signal.SIGKILL)
        with contextlib.suppress(ProcessLookupError):
            os.killpg(pid, signal.SIGKILL)
        _, status = os.waitpid(pid, 0)
    return hung, os.waitstatus_to_exitcode(status)


def ends_within(pid, seconds):
    """Leaves the child unreaped, so that its id cannot pass to another process."""
    deadline = time.monotonic() + seconds
    while not os.waitid(os.P_PID, pid, os.WEXITED | os.WNOHANG | os.WNOWAIT):
        if time.monotonic() > deadline:
            return False
        time.sleep(0.005)
    return True


def signal_name(number):
    try:
        return signal.Signals(number).name
    except ValueError:
        return f"signal {number}"


def flush_streams():
    sys.stdout.flush()
    sys.stderr.flush()
