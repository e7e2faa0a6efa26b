"""Immediate data and atomics."""

import multiprocessing
import os
import sys

import pytest

import pyverbs
from pyverbs import dat
from pyverbs.dat import IBDTO, EventNumber, IBType, Privilege
from tests.dat.sides import Side
from tests.support.pairs import PATIENCE

WORKERS = 4
WINDOW = 16


@pytest.mark.need("immediate")
def test_a_write_with_immediate_data(pair):
    client, server = pair
    client.memory[:5] = b"hello"
    server.ep.post_recv([], "theirs")
    client.ep.post_rdma_write_immed(client.lmr[:5], server.lmr.remote(), 0xFF000001, "ours")
    facts = [
        (event.event_number, event.type, event.operation, event.cookie, event.immediate, event.transferred_length)
        for event in (client.done(), server.received())
    ]
    assert facts == [
        (EventNumber.IB_DTO_EVENT, IBType.RDMA_WRITE_IMMED, IBDTO.RDMA_WRITE_IMMED, "ours", 0xFF000001, 5),
        (EventNumber.IB_DTO_EVENT, IBType.RDMA_WRITE_IMMED_DATA, IBDTO.RECV_IMMED, "theirs", 0xFF000001, 5),
    ]
    assert server.memory[:5] == b"hello"


@pytest.mark.parametrize(("value", "flags"), [(0, 0), (0x1234, dat.Completion.SOLICITED_WAIT)])
@pytest.mark.need("immediate")
def test_a_send_with_immediate_data(pair, value, flags):
    client, server = pair
    client.memory[:2] = b"hi"
    server.ep.post_recv(server.lmr, "theirs")
    client.ep.post_send_immed(client.lmr[:2], value, "ours", flags)
    assert client.done().type is IBType.SEND_IMMED
    event = server.received()
    assert (event.type, event.operation) == (IBType.RECV_IMMED_DATA, IBDTO.RECV_MSG_IMMED)
    assert (event.cookie, event.immediate, event.ep, server.memory[:2]) == ("theirs", value, server.ep, b"hi")


def test_atomics_carry_the_original_value(needs_atomics, pair):
    client, server = pair
    word, remote, result = server.lmr[:8].view.cast("Q"), server.lmr.remote(), client.lmr[:8]
    word[0] = 40
    client.ep.post_fetch_and_add(2, result, remote, "add")
    added = client.done()
    client.ep.post_cmp_and_swap(41, 7, result, remote, "miss", dat.Completion.BARRIER_FENCE)
    missed = client.done()
    client.ep.post_cmp_and_swap(42, 2**64 - 1, result, remote, "hit")
    hit = client.done()
    client.ep.post_fetch_and_add(-1, result, remote, "subtract", dat.Completion.BARRIER_FENCE)
    assert [(event.cookie, event.type, event.original) for event in (added, missed, hit, client.done())] == [
        ("add", IBType.FETCH_AND_ADD, 40),
        ("miss", IBType.CMP_AND_SWAP, 42),
        ("hit", IBType.CMP_AND_SWAP, 42),
        ("subtract", IBType.FETCH_AND_ADD, 2**64 - 1),
    ]
    assert added.event_number is EventNumber.IB_DTO_EVENT
    assert word[0] == int.from_bytes(bytes(result), sys.byteorder) - 1


@pytest.mark.need("immediate")
def test_alignment_length_and_privileges_are_checked_before_posting(needs_atomics, pair):
    client, server = pair
    ep, result, remote = client.ep, client.lmr[:8], server.lmr.remote()
    source = dat.LMR(client.pz, bytearray(8), Privilege.LOCAL_READ)
    for kind, words, call in [
        (dat.InvalidParameterError, "multiple of 8", lambda: ep.post_fetch_and_add(1, result, remote[4:])),
        (dat.LengthError, "8 bytes, not 4", lambda: ep.post_fetch_and_add(1, result[:4], remote)),
        (dat.LengthError, "8 bytes, not 4096", lambda: ep.post_cmp_and_swap(0, 1, client.lmr, remote)),
        (dat.LengthError, "only 4", lambda: ep.post_cmp_and_swap(0, 1, result, remote[:4])),
        (dat.LengthError, "only 4", lambda: ep.post_rdma_write_immed(result, remote[:4], 1)),
        (dat.PrivilegesViolationError, "LOCAL_WRITE", lambda: ep.post_fetch_and_add(1, source, remote)),
        (dat.InvalidParameterError, "64 bits", lambda: ep.post_cmp_and_swap(2**64, 1, result, remote)),
        (dat.InvalidParameterError, "between 0 and 4294967295", lambda: ep.post_send_immed(result, 2**32)),
        (dat.InvalidParameterError, "an integer", lambda: ep.post_rdma_write_immed(result, remote, None)),
    ]:
        with pytest.raises(kind, match=words):
            call()
    assert ep.request_idle
    ep.post_fetch_and_add(1, result, remote)
    assert client.done().original == 0


def test_the_peer_refuses_an_atomic_on_memory_without_that_privilege(needs_atomics, pair):
    client, server = pair
    plain = dat.LMR(server.pz, bytearray(8), Privilege.ALL)
    client.ep.post_fetch_and_add(1, client.lmr[:8], plain.remote(), "refused")
    event = client.requests.wait(PATIENCE)
    assert (event.type, event.cookie, event.original) == (IBType.FETCH_AND_ADD, "refused", None)
    assert event.status is dat.DTOStatus.ERR_REMOTE_ACCESS


def contend(device, address, conn_qual, adds, turns, together, results):
    """The peer's three words are a counter, a lock, and a number that only the lock guards."""
    side = Side(device)
    ep, me = side.ep, os.getpid()
    ep.connect(address, conn_qual)
    words = pyverbs.RemoteBuffer.from_bytes(side.expect("ESTABLISHED").private_data[: pyverbs.RemoteBuffer.SIZE])
    counter, lock, guarded = words[:8], words[8:16], words[16:24]
    slots, originals = [side.lmr[8 * n : 8 * n + 8] for n in range(WINDOW)], []
    together.wait(4 * PATIENCE)
    for number in range(adds + WINDOW):
        if number >= WINDOW:
            originals.append(side.done().original)
        if number < adds:
            ep.post_fetch_and_add(1, slots[number % WINDOW], counter)

    def swap(compare, value):
        ep.post_cmp_and_swap(compare, value, slots[0], lock)
        return side.done().original

    together.wait(4 * PATIENCE)
    for _ in range(turns):
        while swap(0, me) != 0:
            os.sched_yield()
        ep.post_rdma_read(slots[1], guarded)
        side.done()
        slots[1].view.cast("Q")[0] += 1
        ep.post_rdma_write(slots[1], guarded)
        side.done()
        assert swap(me, 0) == me
    side.ia.close()
    results.put(originals)


def test_four_processes_share_a_counter_and_a_lock(needs_atomics, server, fork, device, device_address):
    adds, turns = (1_000, 10) if device.startswith("rxe") else (10_000, 100)
    context = multiprocessing.get_context("fork")
    together, results = context.Barrier(WORKERS), context.Queue()
    conn_qual = server.listen().conn_qual
    for _ in range(WORKERS):
        fork(contend, device, device_address, conn_qual, adds, turns, together, results)
    for _ in range(WORKERS):
        server.accept(server.new_ep(), server.lmr[:24].remote().to_bytes())
    originals = [value for _ in range(WORKERS) for value in results.get(timeout=4 * PATIENCE)]
    assert sorted(originals) == list(range(WORKERS * adds))
    assert server.lmr[:24].view.cast("Q").tolist() == [WORKERS * adds, 0, WORKERS * turns]
