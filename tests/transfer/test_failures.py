"""Regions that close, peers that die or fall silent, paths that break, and Ctrl-C."""

import contextlib
import itertools
import os
import random
import signal
import sys
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import pyverbs
from pyverbs import libibverbs_enums as e
from pyverbs import transfer
from pyverbs.transfer import links
from tests.transfer.sides import PATIENCE, Pair, noise, offer, until

BACKWARDS = range(2999, -1, -1)


def break_path(peer, which=0):
    """As a link does when it fails: the QP goes to the error state."""
    peer._scheduler.paths[which].qp.modify(pyverbs.QPAttr(e.IBV_QPS_ERR), e.IBV_QP_STATE)


@pytest.mark.parametrize("call", ["write", "read"])
def test_a_revoked_region_fails_only_its_own_jobs(pair, call):
    source, target, private = noise(3000, 32), np.zeros((3000, 32), np.uint8), np.zeros((3000, 32), np.uint8)
    local, remote = pair.regions(source, target)
    region, revoked = offer(pair.far, private)
    region.close()
    before = pair.peer.write(local, remote, pages=range(0, 3000, 2), notify=b"before")
    doomed = getattr(pair.peer, call)(local, revoked, pages=[1], notify=b"never")
    after = pair.peer.write(local, remote, pages=range(1, 3000, 2), notify=b"after")
    with pytest.raises(transfer.RevokedError, match="has closed the region"):
        doomed.wait(PATIENCE)
    before.wait(PATIENCE)
    after.wait(PATIENCE)
    assert (target == noise(3000, 32)).all() and not private.any()
    assert {pair.far.notification(0).data for _ in range(2)} == {b"before", b"after"}
    with pytest.raises(TimeoutError):
        pair.far.notification(0)
    assert (pair.near.stats()["jobs"], pair.near.stats()["failures"]) == (3, 1)


def test_closing_the_local_region_fails_only_its_own_jobs(pair):
    source, target = noise(3000, 32), np.zeros((3000, 32), np.uint8)
    doomed_regions, regions = pair.regions(noise(3000, 32), np.zeros_like(target)), pair.regions(source, target)
    with pair.peer._scheduler.lock:  # keeps the progress thread from finishing it first
        doomed = pair.peer.write(*doomed_regions, remote_pages=BACKWARDS)
        other = pair.peer.write(*regions, remote_pages=BACKWARDS)
        doomed_regions[0].close()
    with pytest.raises(pyverbs.ClosedError, match="local region was closed"):
        doomed.wait(PATIENCE)
    other.wait(PATIENCE)
    assert (target[::-1] == source).all()
    with pytest.raises(pyverbs.ClosedError, match="local region is closed"):
        pair.peer.write(*doomed_regions)


@pytest.mark.need("remote_errors")
def test_a_job_that_breaks_each_path_fails_alone(pair):
    source, target = noise(8), np.zeros(8, np.uint8)
    local, remote = pair.regions(source, target)
    (keys,) = remote.keys
    keys = keys._replace(buffers=(pyverbs.RemoteBuffer(keys.buffers[0].addr + 4096, 8, keys.buffers[0].rkey),))
    wrong = transfer.RemoteRegion(remote.engine_id, remote.id, remote.geometry, [keys], True, True)
    doomed, other = pair.peer.write(local, wrong), pair.peer.write(local, remote)
    with pytest.raises(pyverbs.CompletionError) as raised:
        doomed.wait(PATIENCE)
    other.wait(PATIENCE)
    assert raised.value.status == e.IBV_WC_REM_ACCESS_ERR and (source == target).all()


def test_a_share_goes_again_only_after_the_target_has_closed_the_old_path(engines, monkeypatch):
    source, target, seen = noise(3000, 256), np.zeros((3000, 256), np.uint8), []
    close_path = links.Target.close_path

    def slowly(self, serial):
        seen.append((job.done(), pair.near.stats()["retries"]))
        return close_path(self, serial)

    monkeypatch.setattr(links.Target, "close_path", slowly)
    pair = Pair(engines(2), engines(2))
    with pair.peer._scheduler.lock:
        job = pair.peer.write(*pair.regions(source, target), remote_pages=BACKWARDS, notify=b"whole")
        break_path(pair.peer)
    assert pair.far.notification(PATIENCE).data == b"whole"
    assert (target[::-1] == source).all() and seen == [(False, 0)]
    job.wait(PATIENCE)
    stats = pair.near.stats()
    assert (stats["bytes"], stats["retries"], stats["failures"]) == (source.nbytes, 1, 0)
    assert [device["failures"] for device in stats["peers"][pair.peer.name]["devices"].values()] == [1]
    until(lambda: "2 links up" in repr(pair.peer))


def test_threads_among_broken_paths_revocations_and_cancellations(engines, pytestconfig):
    pair, turns = Pair(engines(2), engines(2)), 500 if pytestconfig.getoption("--soak") else 10

    def work(seed):
        chance, notified = random.Random(seed), []
        source, target = np.zeros((700, 800), np.uint8), np.zeros((700, 800), np.uint8)
        local = pair.near.register(source)
        for turn in range(turns):
            region, remote = offer(pair.far, target)
            slots, read = np.array(chance.sample(range(700), chance.choice([1, 70, 700]))), chance.random() < 0.3
            sent, came = (target, source) if read else (source, target)
            sent[:], came[:], name = noise(700, 800, seed=turn), 0, b"%d %d" % (seed, turn)
            job = (pair.peer.read if read else pair.peer.write)(local, remote, pages=slots, notify=name)
            fate = chance.choice(["none", "cancel", "revoke", "break"])
            with contextlib.suppress(IndexError, pyverbs.ClosedError):  # another thread has broken it
                {"none": int, "cancel": job.cancel, "revoke": region.close, "break": lambda: break_path(pair.peer)}[
                    fate
                ]()
            allowed = {"cancel": transfer.CancelledError, "revoke": transfer.RevokedError}.get(fate, ())
            with contextlib.suppress(allowed):
                job.wait(PATIENCE)
                assert (came[slots] == sent[slots]).all() and np.count_nonzero(came) == 800 * len(slots)
                notified.append(name)
            region.close()
        return notified

    with ThreadPoolExecutor(3) as pool:
        expected = [name for names in pool.map(work, range(3)) for name in names]
    assert sorted(pair.far.notification(0).data for _ in expected) == sorted(expected)
    assert len(expected) > turns and pair.near.stats()["retries"]
    with pytest.raises(TimeoutError):
        pair.far.notification(0)


def test_a_killed_peer_fails_its_own_jobs_and_no_others(pair, children):
    source, target, chance = noise(3000, 64), np.zeros((3000, 64), np.uint8), random.Random(0)
    local, remote = pair.regions(source, target)
    for child in [children(3000, 64) for _ in range(2)]:
        peer, back = pair.near.connect(child.address, PATIENCE), np.zeros_like(source)
        peer.write(local, child.region, remote_pages=BACKWARDS).wait(PATIENCE)
        peer.read(pair.near.register(back), child.region).wait(PATIENCE)
        assert (back[::-1] == source).all()
        target[:], jobs = 0, []
        other = pair.peer.write(local, remote, remote_pages=BACKWARDS)
        with pytest.raises(pyverbs.PeerLostError, match="its process has ended"):
            for turn in itertools.count(-chance.randrange(3)):
                jobs.append(peer.write(local, child.region, remote_pages=BACKWARDS, notify=b""))
                if turn == 0:
                    child.process.kill()
                elif turn > 0:
                    jobs[-1].wait(10)
        until(lambda jobs=jobs: all(job.done() for job in jobs))
        other.wait(PATIENCE)
        assert peer.closed and (target[::-1] == source).all()
    assert pair.near.peers == [pair.peer]
    assert pair.near.stats()["peers"][pair.peer.name]["failures"] == 0


def test_a_forked_child_does_not_hide_the_death_of_its_parent(engines, children):
    engine, child = engines(peer_timeout=None), children(1, 8, forks=True)
    peer = engine.connect(child.address, PATIENCE)
    peer.write(engine.register(noise(1, 8)), child.region, notify=b"fork").wait(PATIENCE)
    assert child.process.stdout.readline() == "forked\n"
    child.process.kill()
    until(lambda: peer.closed)


def test_a_silent_peer_is_lost_after_the_timeout_and_not_before(engines, children):
    patient, hasty, child = engines(), engines(peer_timeout=3), children(1, 8)
    peers = [engine.connect(child.address, PATIENCE) for engine in (patient, hasty)]
    os.kill(child.process.pid, signal.SIGSTOP)
    os.waitpid(child.process.pid, os.WUNTRACED)
    started = time.monotonic()
    kept, lost = (
        peer.write(engine.register(noise(1, 8)), child.region, notify=b"")
        for engine, peer in zip((patient, hasty), peers, strict=True)
    )
    with pytest.raises(TimeoutError, match="It goes on"):
        kept.wait(0.01)
    with pytest.raises(pyverbs.PeerLostError, match=r"not answered for 3 s \(peer_timeout\)"):
        lost.wait(PATIENCE)
    assert time.monotonic() - started >= 3 and not kept.done()
    os.kill(child.process.pid, signal.SIGCONT)
    kept.wait(PATIENCE)


def test_closing_a_peer_stops_its_writes(pair):
    source, target = noise(3000, 64), np.zeros((3000, 64), np.uint8)
    local, remote = pair.regions(source, target)
    until(lambda: pair.far.peers)
    with pair.peer._scheduler.lock:
        job = pair.peer.write(local, remote, remote_pages=BACKWARDS)
        pair.far.peers[0].close()
        target[:] = 0
    with pytest.raises(pyverbs.PeerLostError):
        job.wait(PATIENCE)
    assert not target.any()
    pair.near.connect(pair.far.address, PATIENCE).write(local, remote).wait(PATIENCE)
    assert (target == source).all()


def interrupt(call, at):
    """Raises KeyboardInterrupt at the nth call or return in the package, where Python runs signal handlers."""
    counter = itertools.count()

    def profile(frame, event, arg):
        if event != "c_call" and "pyverbs/transfer" in frame.f_code.co_filename and next(counter) == at:
            raise KeyboardInterrupt

    sys.setprofile(profile)
    try:
        call()
    except KeyboardInterrupt:
        return True
    finally:
        sys.setprofile(None)
    return False


def test_ctrl_c_anywhere_loses_no_job(pair):
    source, target = noise(4, 8), np.zeros((4, 8), np.uint8)
    local, remote = pair.regions(source, target)
    for at in itertools.count():
        target[:], jobs = 0, []

        def run(at=at, jobs=jobs):
            jobs.append(pair.peer.write(local, remote, pages=[0, 2], notify=b"%d" % at))
            jobs[0].wait(PATIENCE)

        interrupted = interrupt(run, at)
        if jobs:
            while pair.far.notification(PATIENCE).data != b"%d" % at:
                pass
            jobs[0].wait(PATIENCE)
            assert (target[::2] == source[::2]).all()
        until(lambda: not pair.peer._scheduler.works)
        if not interrupted:
            break
    assert at > 20
