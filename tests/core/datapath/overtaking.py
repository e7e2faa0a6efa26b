"""Random requests on a provider that, as siw does, completes writes ahead of reads unless they are fenced."""

import random
import weakref

from pyverbs import enums as e
from tests.support.null_device.scripted import ScriptedProvider

DEPTH = 6


class Buffer(bytearray):
    """Can be weakly referenced."""


def run(qp, remote, seed, steps=3000):
    """`qp` has DEPTH slots. Returns how many completions overtook a read."""
    provider, choose = ScriptedProvider(qp), random.Random(seed)
    buffers, running, expected, seen = {}, [], [], []  # running: (number, request), oldest first
    used = overtakes = 0  # used: the slots that a C program would count as taken
    unspoken = []  # finished and unsignaled, until a later completion speaks for them
    for number in range(steps):
        if used < DEPTH and choose.random() < 0.6:
            buffer = Buffer(8)
            buffers[number] = weakref.ref(buffer)
            signaled = used == DEPTH - 1 or choose.random() < 0.6
            choose.choice([qp.read, qp.write, qp.write])(
                qp.pd.register(buffer), remote, wr_id=number, signaled=signaled
            )
            del buffer
            running.append((number, provider.sends.pop()))
            used += 1
        elif running:
            writes = [entry for entry in running if entry[1].opcode != e.IBV_WR_RDMA_READ]
            may_overtake = writes and not writes[0][1].flags & e.IBV_SEND_FENCE
            finished, request = entry = writes[0] if may_overtake and choose.random() < 0.95 else running[0]
            overtakes += entry is not running[0]
            running.remove(entry)
            assert request.opcode != e.IBV_WR_RDMA_READ or not request.flags & e.IBV_SEND_FENCE
            if request.flags & e.IBV_SEND_SIGNALED:
                earlier = [other for other in running if other[0] < finished]
                assert all(other.flags & e.IBV_SEND_SIGNALED for _, other in earlier)
                provider.complete(request)
                expected.append(finished)
                barrier = max([other for other, _ in earlier], default=-1)
                spoken = [other for other in unspoken if barrier < other < finished]
                unspoken = [other for other in unspoken if other not in spoken]
                used -= 1 + len(spoken)
            else:
                unspoken.append(finished)
        seen += [wc.wr_id for wc in qp.send_cq.poll(4)[1]]
        assert seen == expected
        assert all(buffers[other]() is not None for other, _ in running)
        oldest = min([other for other, _ in running] + unspoken, default=number + 1)
        for other in [other for other in buffers if other < oldest]:
            assert buffers.pop(other)() is None
    return overtakes
