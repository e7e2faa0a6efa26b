"""Prints the microseconds of a small message's round trip, and of a large array's trip, over tcp:// and rdma://."""

import asyncio
import json
import statistics
import sys
import time

import numpy as np
from distributed.comm import CommClosedError, connect, listen
from distributed.protocol import to_serialize

SCHEMES = "tcp", "rdma"
ARRAY_BYTES = 64 << 20


async def answer(comm):
    try:
        while True:
            message = await comm.read()
            await comm.write({"last": int(message["data"][-1])} if "data" in message else message)
            del message
    except CommClosedError:
        pass


async def serve():
    listeners = [await listen(f"{scheme}://127.0.0.1", answer) for scheme in SCHEMES]
    print(*(listener.contact_address for listener in listeners), flush=True)
    await asyncio.to_thread(sys.stdin.read)


async def round_trips(comm, message, expected, count):
    times = []
    for _ in range(count):
        start = time.perf_counter()
        await comm.write(message)
        assert await comm.read() == expected
        times.append(time.perf_counter() - start)
    return statistics.median(times) * 1e6


async def race(rounds):
    pipe = asyncio.subprocess.PIPE
    server = await asyncio.create_subprocess_exec(sys.executable, __file__, "serve", stdin=pipe, stdout=pipe)
    comms = [await connect(address) for address in (await server.stdout.readline()).decode().split()]
    small, array = {"op": "ping", "key": "x-123"}, np.arange(ARRAY_BYTES // 8)
    work = {"small": (small, small, 300), "large": ({"data": to_serialize(array)}, {"last": len(array) - 1}, 3)}
    figures = {name: {scheme: [] for scheme in SCHEMES} for name in work}
    for _ in range(rounds):
        for name, arguments in work.items():
            for scheme, comm in zip(SCHEMES, comms, strict=True):
                figures[name][scheme].append(await round_trips(comm, *arguments))
    for comm in comms:
        await comm.close()
    server.stdin.close()
    await server.wait()
    print(json.dumps(figures))


if __name__ == "__main__":
    asyncio.run(serve() if sys.argv[1] == "serve" else race(int(sys.argv[1])))
