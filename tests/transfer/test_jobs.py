"""Writes and reads, with every byte checked."""

import asyncio
import gc
import random
import threading
import weakref
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import pyverbs
from pyverbs import transfer
from tests.support.tensors import Tensor
from tests.transfer.sides import PATIENCE, Pair, noise, offer, until


@pytest.mark.parametrize("kind", [list, tuple, np.array, np.int32, lambda pages: Tensor(np.array(pages))])
def test_pages_move_in_each_array(pair, kind):
    source = [noise(12, 3, 40), noise(10, 700, seed=1).view(np.float32)]
    target = [np.zeros((20, 3, 40), np.uint8), np.zeros((20, 175), np.float32)]
    local, remote = pair.regions(source, target)
    pages, slots = [3, 9, 0, 1, 3], [19, 0, 4, 5, 7]
    job = pair.peer.write(local, remote, pages=kind(pages), remote_pages=kind(slots), notify=b"request 17")
    note = pair.far.notification(PATIENCE)
    for sent, came in zip(source, target, strict=True):
        expected = np.zeros_like(came)
        expected[slots] = sent[pages]
        assert came.tobytes() == expected.tobytes()
    assert note.data == b"request 17" and note.peer in pair.far.peers
    job.wait(PATIENCE)
    assert job.done() and job.nbytes == 5 * 820 and not job.cancel()

    pair.peer.read(local, remote, pages=kind([5]), remote_pages=kind([0])).wait(PATIENCE)
    assert all(array[5].tobytes() == array[9].tobytes() for array in source)


def test_a_list_that_is_left_out(pair):
    source, target = noise(3, 8), np.zeros((6, 8), np.uint8)
    local, remote = pair.regions(source, target)
    pair.peer.write(local, remote, remote_pages=[5, 4, 3]).wait(PATIENCE)
    pair.peer.write(local, remote, pages=[1]).wait(PATIENCE)
    assert (target == [[0] * 8, source[1], [0] * 8, *source[::-1]]).all()


def test_neighbours_merge_into_one_request(pair):
    local, remote = pair.regions(noise(100, 64), np.zeros((100, 64), np.uint8))
    pair.peer.write(local, remote, pages=[*range(50), 70, 71, 72], remote_pages=[*range(10, 60), 0, 1, 3]).wait(
        PATIENCE
    )
    assert pair.near.stats()["requests"] == 3


def test_a_job_longer_than_the_queue_moves_with_no_call(pair):
    source, target = noise(3000, 16), np.zeros((3000, 16), np.uint8)
    slots = np.random.default_rng(0).permutation(3000)
    pair.peer.write(*pair.regions(source, target), remote_pages=slots)
    until(lambda: (target[slots] == source).all())


def test_a_large_job_is_striped(engines):
    pair, source = Pair(engines(3), engines(2)), [noise(5, 100_001), noise(5, 0), noise(5, 900_000, seed=1)]
    target, back = [np.zeros_like(array) for array in source], [np.zeros_like(array) for array in source]
    local, remote = pair.regions(source, target)
    pair.peer.write(local, remote, pages=[4, 2, 3, 0, 1], notify=b"")
    assert pair.far.notification(PATIENCE).data == b""
    assert all(map(np.array_equal, source, target))
    pair.peer.read(pair.near.register(back), remote).wait(PATIENCE)
    assert all(map(np.array_equal, source, back))
    until(lambda: pair.near.stats()["jobs"] == 2)
    (device,) = pair.near.stats()["devices"].values()
    assert (device["jobs"], device["bytes"]) == (6, 2 * local.nbytes)


def test_the_side_that_accepted_writes_back(pair):
    inbox, reply = np.zeros(8, np.uint8), noise(8)
    pair.peer.write(*pair.regions([], []), notify=offer(pair.near, inbox)[1].to_bytes()).wait(PATIENCE)
    note = pair.far.notification(0)
    note.peer.write(pair.far.register(reply), transfer.RemoteRegion.from_bytes(note.data), notify=b"reply")
    assert pair.near.notification(PATIENCE) == (b"reply", pair.peer)
    assert (inbox == reply).all()


def test_jobs_from_many_threads_are_each_notified_once(pair):
    source, target = noise(240, 256), np.zeros((240, 256), np.uint8)
    local, remote = pair.regions(source, target)

    def send(first):
        jobs = [pair.peer.write(local, remote, pages=[n], notify=bytes([n])) for n in range(first, 240, 4)]
        for job in reversed(jobs):
            job.wait(PATIENCE)

    with ThreadPoolExecutor(4) as pool:
        results, seen = pool.map(send, range(4)), []
        for _ in range(240):
            seen.append(page := pair.far.notification(PATIENCE).data[0])
            assert (target[page] == source[page]).all()
        list(results)
    assert sorted(seen) == list(range(240))
    with pytest.raises(TimeoutError, match="no notification came"):
        pair.far.notification(0)


def test_more_jobs_than_the_queue_holds(pair):
    source, target = noise(1500, 8), np.zeros((1500, 8), np.uint8)
    local, remote = pair.regions(source, target)
    jobs = [pair.peer.write(local, remote, pages=[n]) for n in range(1500)]
    until(lambda: pair.near.stats()["jobs"] == 1500)
    assert all(job.done() for job in jobs) and (source == target).all()


def test_await(pair):
    source, target = noise(2000, 16), np.zeros((2000, 16), np.uint8)
    local, remote = pair.regions(source, target)

    async def main():
        halves = [pair.peer.write(local, remote, pages=range(n, 2000, 2), notify=b"half") for n in (0, 1)]
        await asyncio.gather(*halves, halves[0])
        assert (source == target).all()
        await pair.peer.write(local, remote, pages=[])

    asyncio.run(asyncio.wait_for(main(), PATIENCE))


def test_jobs_cancelled_at_random(engines):
    pair, chance, count = Pair(engines(2), engines(2)), random.Random(0), 2500
    source, target, slots = noise(count, 256), np.zeros((count, 256), np.uint8), np.arange(count)[::-1]
    local, remote = pair.regions(source, target)
    outcomes = []
    for turn in range(12):
        target[:], source[:] = 0, noise(count, 256, seed=turn)
        sent, length = source.copy(), count if turn % 3 else 1
        job = pair.peer.write(local, remote, pages=range(length), remote_pages=slots[:length], notify=bytes([turn]))
        for _ in range(chance.randrange(3)):
            job.done()
        if turn == 0:
            job.wait(PATIENCE)
        if job.cancel():
            with pytest.raises(transfer.CancelledError):
                job.wait(PATIENCE)
        else:
            job.wait(PATIENCE)
            assert pair.far.notification(0).data == bytes([turn])
            assert (target[slots[:length]] == sent[:length]).all()
        outcomes.append(job.cancel())
        # Nothing of it moves after its end: not even behind a later job on the same links.
        ended, source[:] = target.copy(), 0xFE
        pair.peer.read(*pair.regions(np.zeros(1 << 19, np.uint8), np.zeros(1 << 19, np.uint8))).wait(PATIENCE)
        assert (target == ended).all() and ((ended[slots] == sent) | (ended[slots] == 0)).all()
    assert True in outcomes and False in outcomes
    assert pair.near.stats()["failures"] == 0
    with pytest.raises(TimeoutError):
        pair.far.notification(0)


def test_unread_notifications_are_bounded(pair, monkeypatch):
    monkeypatch.setattr("pyverbs.transfer.engine.MAX_UNREAD", 3)
    local, remote = pair.regions(noise(8), np.zeros(8, np.uint8))
    for n in range(3):
        pair.peer.write(local, remote, notify=bytes([n])).wait(PATIENCE)
    with pytest.raises(pyverbs.QueueFullError, match="3 notifications are unread"):
        pair.peer.write(local, remote, notify=b"refused").wait(PATIENCE)
    assert pair.far.notification(0).data == b"\0"
    pair.peer.write(local, remote, notify=b"x" * 4096).wait(PATIENCE)
    assert [pair.far.notification(0).data for _ in range(3)] == [b"\1", b"\2", b"x" * 4096]


def test_a_job_holds_its_memory_until_it_ends_and_no_longer(pair):
    source, target = noise(2000, 8), np.zeros((2000, 8), np.uint8)
    expected, alive = source[::-1].copy(), weakref.ref(source)
    job = pair.peer.write(*pair.regions(source, target), remote_pages=range(1999, -1, -1))
    del source
    job.wait(PATIENCE)
    del job
    assert (target == expected).all()
    until(lambda: gc.collect() is not None and alive() is None)


def test_closing_an_engine_ends_its_threads_and_wakes_its_readers(engines):
    before = set(threading.enumerate())
    pair = Pair(engines(), engines())
    local, remote = pair.regions(noise(8), np.zeros(8, np.uint8))
    pair.peer.write(local, remote, notify=b"kept").wait(PATIENCE)
    with ThreadPoolExecutor(1) as pool:
        reader = pool.submit(pair.near.notification)
        pair.near.close()
        assert isinstance(reader.exception(PATIENCE), pyverbs.ClosedError)
    until(lambda: not pair.far.peers)
    pair.far.close()
    assert pair.far.notification(0).data == b"kept"
    assert pair.peer.closed and local.closed and pair.near.closed
    for call in (local.remote, lambda: pair.near.register(b"x"), lambda: pair.peer.write(local, remote)):
        with pytest.raises(pyverbs.ClosedError):
            call()
    until(lambda: set(threading.enumerate()) <= before)
