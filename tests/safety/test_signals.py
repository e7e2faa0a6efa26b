"""Signals that come during a wait."""

import os
import signal
import threading
import time

import pytest

from tests.support.pairs import PATIENCE

# Each runs in the main thread of its own process, so it may take over the handlers.
KINDS = ["sleeping", "spinning", pytest.param("for an event", marks=pytest.mark.need("channels"))]
pytestmark = [pytest.mark.isolated, pytest.mark.parametrize("kind", KINDS)]


def wait(world, kind, timeout):
    if kind == "for an event":
        world.channel.get_cq_event(world.cq, timeout)
    else:
        world.cq.wait(world.out, timeout, spin=1000 if kind == "spinning" else None)


def test_harmless_signals_neither_end_nor_prolong_a_wait(world, kind):
    calls = []

    def handle(*_):
        calls.append(None)
        if len(calls) == goal:
            world.qp.write(world.local, world.remote)

    goal = None
    world.cq.req_notify()
    signal.signal(signal.SIGALRM, handle)
    signal.setitimer(signal.ITIMER_REAL, 0.01, 0.01)
    started = time.monotonic()
    with pytest.raises(TimeoutError):
        wait(world, kind, 0.2)
    assert time.monotonic() - started >= 0.2
    goal = len(calls) + 4
    wait(world, kind, PATIENCE)
    signal.setitimer(signal.ITIMER_REAL, 0)
    assert len(calls) >= goal


def test_ctrl_c_ends_a_wait_and_harms_nothing(world, kind):
    signal.signal(signal.SIGINT, signal.default_int_handler)
    # The kernel may give a process's signal to any thread, and then no system call of ours is interrupted.
    for send in (lambda: os.kill(os.getpid(), signal.SIGINT), lambda: signal.raise_signal(signal.SIGINT)):
        with pytest.raises(KeyboardInterrupt):
            threading.Timer(0.05, send).start()
            wait(world, kind, None)
        assert world.round_trip() == b"8 bytes!"
