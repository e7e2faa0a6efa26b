"""Without a GIL, every entry point of the core takes the one lock, but for the data path's.

`make test-free-threaded` names this file. While one thread holds the lock, each entry point is called in a thread of
its own, on an object that was never initialised: those that return did not wait for it.
"""

import contextlib
import gc
import inspect
import threading
import time
from functools import partial
from itertools import islice, product, takewhile

import pytest

import pyverbs as v
from pyverbs._core import verbs

PARALLEL = {
    *(f"QP.{name}" for name in ("send", "write", "read", "fetch_add", "compare_swap")),
    *("QueueHandle.recv", "CQ.poll_into", "CQ.wait", "CQ.spin", "Completions.__len__", "Completions.__getitem__"),
}
# Python makes these from another slot, or from nothing of ours.
DERIVED = {"__new__", "__lt__", "__le__", "__gt__", "__ge__", "__ne__", "__delitem__", "__delete__", "__delattr__"}
DERIVED |= {"__buffer__", "__release_buffer__", "__getattribute__", "__dict__", "__weakref__"}
REQUIRED = {v.RemoteBuffer: (0, 0, 0), v.Endpoint: (1,), v.GID: (), verbs.Pages: ((), [], [], 0, 0)}


def required(kind):
    if kind is not verbs.PageTransfer:
        return REQUIRED.get(kind, ())
    ctx = v.open_device("shm0")
    return v.PD(ctx).create_qp(v.CQ(ctx, 8)), verbs.Pages(*required(verbs.Pages)), (), ()


def with_arguments(function, like=None):
    """Arguments are parsed before the lock is taken, so their number must be right, and any declared type."""
    like = like or function
    # As text, since inspect cannot read a default that is a C constant.
    text = getattr(like, "__text_signature__", None) or str(inspect.signature(like))
    names = takewhile(lambda name: "=" not in name and "*" not in name, text.strip("()").split(", "))
    count = sum(name not in ("", "/") and not name.startswith("$") for name in names)

    def call():
        for arguments in islice(product((None, 0, b"", ()), repeat=count), 300):
            try:
                return function(*arguments)
            except TypeError as error:
                if isinstance(error, v.PyverbsError):
                    raise

    return call


def entry_points():
    for name, thing in vars(verbs).items():
        if getattr(thing, "__module__", None) not in ("pyverbs", verbs.__name__) or name == "set_negotiator":
            continue
        if inspect.isbuiltin(thing):
            yield name, with_arguments(thing)
        elif isinstance(thing, type) and not issubclass(thing, Exception):
            for key, member in vars(thing).items():
                instance = thing.__new__(thing, *required(thing))
                if key in DERIVED:
                    continue
                if key == "__init__":
                    if thing.__text_signature__:
                        yield f"{name}.{key}", with_arguments(partial(member, instance), thing)
                elif inspect.isgetsetdescriptor(member):
                    yield f"{name}.{key}", partial(member.__get__, instance)
                elif inspect.ismethoddescriptor(member) and callable(member):
                    yield f"{name}.{key}", with_arguments(getattr(instance, key))


@pytest.mark.isolated
def test_only_the_data_path_runs_beside_the_holder_of_the_lock():
    calls, returned, go = dict(entry_points()), set(), threading.Event()
    release = [False]

    class Holder:
        """Runs inside a locked call. It must not block, which would give the lock up."""

        held = False

        def __index__(self):
            Holder.held = True
            while not release[0]:
                pass
            return 0

    def enter(name):
        go.wait()
        with contextlib.suppress(Exception):
            calls[name]()
        returned.add(name)

    gc.disable()  # stopping the world gives the lock up too
    threads = [threading.Thread(target=enter, args=(name,)) for name in calls]
    threads.append(threading.Thread(target=v.SGE, args=(Holder(), 0, 0)))
    for thread in threads:
        thread.start()
    while not Holder.held:
        time.sleep(0.01)
    go.set()
    end = time.monotonic() + 60
    while not returned >= PARALLEL and time.monotonic() < end:
        time.sleep(0.01)
    time.sleep(2)
    unlocked = set(returned)
    release[0] = True
    for thread in threads:
        thread.join()
    assert len(calls) > 400
    assert unlocked == PARALLEL, sorted(unlocked ^ PARALLEL)
