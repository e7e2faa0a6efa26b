"""Jobs of scattered pages. Each role prints its figures as JSON.

pages.py race CONTENDER SECONDS     microseconds a job, between two processes
pages.py memory JOBS                resident KiB after a tenth of the jobs, and after all
"""

import json
import multiprocessing
import os
import statistics
import sys
import time

import numpy as np

from pyverbs import transfer

POOL = 128 << 20
WORK = [(1, 64), (1024, 16 << 10), (1024, 64 << 10)]  # pages a job, bytes a page


def swap(pipe, value):
    pipe.send(value)
    return pipe.recv()


def engine(pipe, memory):
    own = transfer.Engine("127.0.0.1", devices=["shm0"])
    pools = {size: own.register(memory.reshape(-1, size), remote_write=True) for _, size in WORK}
    address, theirs = swap(pipe, (own.address, {size: pool.remote() for size, pool in pools.items()}))
    peer = own.connect(address)
    return lambda pages, slots, size: peer.write(pools[size], theirs[size], pages=pages, remote_pages=slots).wait()


def nixl(pipe, memory):
    from nixl_cu12._api import nixl_agent, nixl_agent_config

    agent = nixl_agent(f"agent{os.getpid()}", nixl_agent_config(backends=["UCX"]))  # no listener, telemetry or etcd
    agent.register_memory([(memory.ctypes.data, POOL, 0, "")], "DRAM")
    metadata, base = swap(pipe, (agent.get_agent_metadata(), memory.ctypes.data))
    peer = agent.add_remote_agent(metadata)

    def describe(start, pages, size):
        rows = np.zeros((len(pages), 3), np.uint64)
        rows[:, 0], rows[:, 1] = pages * size + start, size
        return agent.get_xfer_descs(rows, "DRAM")

    def move(pages, slots, size):
        ours, theirs = describe(memory.ctypes.data, pages, size), describe(base, slots, size)
        state = agent.transfer(job := agent.initialize_xfer("WRITE", ours, theirs, peer))
        while state == "PROC":
            state = agent.check_xfer_state(job)
        assert state == "DONE"
        job.release()

    return move


def target(contender, pipe):
    memory = np.zeros(POOL, np.uint8)
    _alive = contender(pipe, memory)
    pipe.send(None)
    for _, size in WORK:
        pipe.send(memory.reshape(-1, size)[pipe.recv()])
    os._exit(0)  # NIXL crashes as it is torn down


def race(name, seconds):
    contender, (pipe, far) = {"engine": engine, "nixl": nixl}[name], multiprocessing.Pipe()
    multiprocessing.get_context("fork").Process(target=target, args=(contender, far), daemon=True).start()
    far.close()
    random, medians = np.random.default_rng(0), []
    memory = np.frombuffer(bytearray(random.bytes(POOL)), np.uint8)
    move = contender(pipe, memory)
    pipe.recv()
    for count, size in WORK:
        pages, slots = (random.permutation(POOL // size)[:count] for _ in range(2))
        times, end = [], time.monotonic() + float(seconds)
        while not times or time.monotonic() < end:
            start = time.perf_counter()
            move(pages, slots, size)
            times.append(time.perf_counter() - start)
        assert (swap(pipe, slots) == memory.reshape(-1, size)[pages]).all()
        medians.append(statistics.median(times) * 1e6)
    print(json.dumps(medians), flush=True)
    os._exit(0)


def memory(jobs):
    """Of every ten jobs, one has a notification and one is dropped with no wait."""
    own = transfer.Engine("127.0.0.1", devices=["shm0"])
    local, remote = own.register(np.ones((16, 8))), own.register(np.zeros((16, 8)), remote_write=True).remote()
    peer = own.connect(own.address)
    sizes, rounds = [], int(jobs) // 10
    for turn in range(1, rounds + 1):
        peer.write(local, remote, pages=[1], notify=b"one")
        peer.write(local, remote, pages=[2])
        for _ in range(8):
            peer.write(local, remote, pages=[3]).wait()
        own.notification(60)
        if turn in (rounds // 10, rounds):
            with open("/proc/self/statm") as file:
                sizes.append(int(file.read().split()[1]) * os.sysconf("SC_PAGESIZE") // 1024)
    print(json.dumps(sizes))


if __name__ == "__main__":
    {"race": race, "memory": memory}[sys.argv[1]](*sys.argv[2:])
