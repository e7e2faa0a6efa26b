"""The whole API in random order, from several threads. `make test-sanitized` runs it under ASan and UBSan."""

import contextlib
import gc
import itertools
import random
import resource
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
from hypothesis import HealthCheck, settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, invariant, rule, run_state_machine_as_test

import pyverbs as v
from tests.safety import catalog
from tests.soak.stage import ABSURD, CALLS, FIXED, Stage

pytestmark = pytest.mark.isolated

THREADS = 3
numbers = st.integers(0, 255)
chances = st.randoms(use_true_random=True)  # seeded by Hypothesis, whose own draws favour the first few calls
worked, seeds = set(), itertools.count()


class Machine(RuleBasedStateMachine):
    """Threads make the pool differ from run to run, so numbers are drawn, and only then turned into objects."""

    def __init__(self, device, host):
        super().__init__()
        self.stage, self.threads = Stage(device, host), ThreadPoolExecutor(THREADS)
        self.stage.a_world()

    def teardown(self):
        self.threads.shutdown()
        self.stage.close()

    def prepared(self, chance, count):
        """Building a call's valid arguments can itself be refused, by objects that earlier steps have broken."""
        for call in chance.choices(CALLS, k=count):
            which = chance.choice([0, 0, chance.randrange(256)])
            changes = [[chance.randrange(n) for n in (256, 3, 256)] for _ in range(chance.choice([0, 0, 1, 2]))]
            with contextlib.suppress(v.PyverbsError):
                yield call, self.stage.prepare(*call, which, changes)

    def thing(self, which):
        return self.stage.things[which % len(self.stage.things)]

    @initialize()
    def begin(self):
        """Hypothesis may leave any rule out of a few runs, and its draws change with the modules that are loaded."""
        chance = random.Random(next(seeds))
        self.call(chance)
        self.call(chance)

    @rule(chance=chances)
    def call(self, chance):
        worked.update(call for call, perform in self.prepared(chance, 30) if perform())

    @rule(chance=chances, victim=st.none() | numbers)
    def call_at_once(self, chance, victim):
        """Each thread repeats its call, while this one may close an object under them."""
        ready = [perform for _, perform in self.prepared(chance, THREADS)]
        start = threading.Barrier(len(ready) + 1)
        running = [self.threads.submit(lambda p=perform: [start.wait(), p(), p(), p()]) for perform in ready]
        start.wait()
        if victim is not None:
            self.close(victim)
        for thread in running:
            thread.result()

    @rule(which=numbers)
    def close(self, which):
        thing = self.thing(which)
        if hasattr(thing, "close"):
            thing.close(0) if isinstance(thing, v.Connection) else thing.close()

    @rule(which=numbers, collect=st.booleans())
    def drop(self, which, collect):
        if len(self.stage.things) > 1:
            del self.stage.things[which % len(self.stage.things)]
        if collect:
            gc.collect(0)

    @rule(which=numbers, name=numbers, value=numbers)
    def assign(self, which, name, value):
        thing, pool = self.thing(which), self.stage.things + ABSURD
        names = [name for name in catalog.properties(type(thing)) if name not in FIXED]
        if names and type(thing) in catalog.CLASSES:
            with contextlib.suppress(v.PyverbsError, AttributeError):
                setattr(thing, names[name % len(names)], pool[value % len(pool)])

    @rule(which=numbers)
    def look(self, which):
        self.stage.look_at(self.thing(which))

    @invariant()
    def memory_beside_an_mr_is_untouched(self):
        assert self.stage.guards_are_whole()


def test_nothing_crashes_hangs_or_corrupts(pytestconfig, backend, device, device_address):
    soak = pytestconfig.getoption("soak")
    most_files = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    resource.setrlimit(resource.RLIMIT_NOFILE, (most_files, most_files))  # a run keeps all that it makes open
    runs = 20 if device == "shm0" else 4  # any other may be emulated
    length = settings(
        max_examples=runs * 100 if soak else runs,
        stateful_step_count=50,
        derandomize=not soak,
        phases=["generate"],
        suppress_health_check=list(HealthCheck),
    )
    run_state_machine_as_test(lambda: Machine(device, device_address), settings=length)
    print(f"{len(worked)} of {len(CALLS)} calls worked at least once")
    assert len(worked) > len(CALLS) / (3 if runs > 10 else 8)
