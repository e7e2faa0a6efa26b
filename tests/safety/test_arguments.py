"""Negative, huge and mistyped values, for every argument of every callable and for every setter."""

import contextlib
import random

import numpy as np
import pytest

import pyverbs as v
from tests.safety.catalog import CLASSES, arguments, instance, methods, offered, offered_methods, parameters, properties

pytestmark = pytest.mark.isolated

NEVER_VALID = [-(2**63) - 1, 2**64, 10**5000, 0.5, float("nan"), "1", b"1", [1], object()]
NUMBERS = [-(2**31), -1, 0, 1, 255, 257, 2**16, 2**31 - 1, 2**31, 2**32 - 1, 2**32, 2**63, 2**64 - 1, np.int8(-1)]
OTHERS = [None, True, float("inf"), "", "\0", "\udc80", "%s{0}\n", (), [None], {}, int, np.zeros(3), bytes(100)]

# A bare address cannot be checked, a descriptor would be taken over, and a long timeout is no mistake.
LEFT_ALONE = {"address", "timeout", "cmd_fd"}
# These would succeed, and pin gigabytes.
MODEST = {(v.MR, "length"), (v.MREx, "length"), (v.Buf, "size"), (v.CQ, "cqe")}
# Truth values, and what is only kept for the caller.
TAKES_ANYTHING = {
    *("signaled", "inline", "solicited", "fence", "solicited_only", "hold_gil", "implicit", "sq_sig_all", "wait"),
    *("remote_write", "remote_read", "atomic", "cq_context", "qp_context", "wq_context", "user_data", "obj"),
}
NOT_WHOLE_NUMBERS = {"spin", "keepalive", "grace", "data", "buffer", "rx_hash_key", "hdr", "atomic_wr"}
NOT_WHOLE_NUMBERS |= {"local_offsets", "remote_offsets", "lengths", "wr_ids", "arr"}


def callables(world, kind):
    thing = instance(world, kind)
    yield kind, "__init__"
    for name in offered_methods(world, kind):
        if name not in ("close", "unimport"):
            yield getattr(thing, name), name


def attempt(label, call, *positional, **keywords):
    """Returns whether the call was refused. Any error but ours fails the test."""
    try:
        call(*positional, **keywords)
    except v.PyverbsError as error:
        assert 20 < len(str(error)) < 1000, label
        return True
    except Exception as error:
        raise AssertionError(f"{label} raised {error!r}") from error
    return False


def show(value):
    return "10**5000" if isinstance(value, int) and value > 2**65 else ascii(value)


def too_greedy(kind, key, value):
    return (kind, key) in MODEST and isinstance(value, int) and 2**16 < value <= 2**40


def each_argument(world):
    for kind in [kind for kind in offered(world) if kind is not v.Device]:  # a Device is a record of anything
        for call, name in callables(world, kind):
            good = arguments(world, kind, name)
            for key in parameters(kind, name)[1]:
                if key not in LEFT_ALONE and key not in TAKES_ANYTHING:
                    yield kind, f"{kind.__name__}.{name}", call, good, key


def test_nonsense_is_refused_and_posts_nothing(world):
    tried = 0
    for _, name, call, good, key in each_argument(world):
        for value in NEVER_VALID if key not in NOT_WHOLE_NUMBERS else NEVER_VALID[-1:]:
            label = f"{name}({key}={show(value)})"
            assert attempt(label, call, **good | {key: value}), f"{label} was accepted"
            tried += 1
    assert tried > 1500
    assert world.round_trip() == b"8 bytes!"
    assert len(world.out) == 1


def test_any_one_odd_argument_works_or_is_refused(world):
    outcomes = [
        attempt(f"{name}({key}={show(value)})", call, **good | {key: value})
        for kind, name, call, good, key in each_argument(world)
        for value in NUMBERS + OTHERS
        if not too_greedy(kind, key, value)
    ]
    assert outcomes.count(True) > 1000 and outcomes.count(False) > 500


def test_any_value_is_stored_exactly_or_refused(world):
    stored = 0
    for kind in offered(world):
        thing = instance(world, kind)
        for name in set(properties(kind)) - TAKES_ANYTHING:
            for value in NUMBERS + NEVER_VALID + OTHERS:
                before = getattr(thing, name)
                try:
                    setattr(thing, name, value)
                except AttributeError:
                    break
                except v.PyverbsError:
                    assert repr(getattr(thing, name)) == repr(before)
                else:
                    if isinstance(before, int):
                        assert getattr(thing, name) == value, f"{kind.__name__}.{name}"
                        stored += 1
    assert stored > 300


def test_opening_a_device_with_odd_arguments(device):
    for value in [*NEVER_VALID, -1, 0, 256, "\0", device + "\0", "\udc80", "\ud800", "x" * 100_000]:
        assert attempt(show(value)[:20], v.open_device, value)
        assert attempt(show(value)[:20], v.open_device, device, value)


@pytest.mark.parametrize("seed", range(2))
def test_random_calls_with_random_arguments(world, seed):
    """Every object may be any argument, results join the pool, and some are closed along the way."""
    chance = random.Random(seed)
    things = [instance(world, kind) for kind in offered(world) if methods(kind)] + world.handles() * 3
    pool = [*things, *NUMBERS, *NEVER_VALID, *OTHERS]
    fence = bytearray(range(48))
    things.append(world.pd.register(memoryview(fence)[16:32]))
    successes = 0
    for _ in range(1000):
        thing = chance.choice(things)
        kind = type(thing)
        name = chance.choice(["__init__", *offered_methods(world, kind)])
        if name == "close" and any(thing is handle for handle in world.handles()):
            continue
        keywords = arguments(world, kind, name)
        keys = [key for key in parameters(kind, name)[1] if key not in LEFT_ALONE and (kind, key) not in MODEST]
        for key in chance.sample(keys, min(len(keys), chance.randrange(3))):
            keywords[key] = chance.choice(pool)
        if "wait" in keywords:  # an earlier send may be waiting for a receive
            keywords["timeout"] = 0.01
        # ValueError is NumPy's answer when asked for the truth of an array.
        with contextlib.suppress(v.PyverbsError, ValueError):
            result = (kind if name == "__init__" else getattr(thing, name))(**keywords)
            successes += 1
            if type(result) in CLASSES and methods(type(result)):
                things.append(result)
                pool.append(result)
    assert successes > 200
    assert fence[:16] + fence[32:] == bytes([*range(16), *range(32, 48)])
