"""What is particular to asyncio. test_model.py covers cancellation."""

import asyncio
import contextlib
import gc
import itertools
import math
import selectors
import threading
import time
import types

import pytest

import pyverbs
from tests.connection.peers import connected_aio, descriptors, in_thread, pattern
from tests.support.pairs import PATIENCE


def test_it_talks_to_a_blocking_peer(host):
    def echo():
        with listener.accept(PATIENCE) as conn:
            for message in conn:
                conn.send(message)

    async def main():
        async with await pyverbs.aio.connect(*listener.address, PATIENCE) as conn:
            for message in (b"", pattern(5000), pattern(100_000)):
                await conn.send(message)
                assert await conn.recv(PATIENCE) == message

    with pyverbs.listen(host, 0) as listener:
        served = in_thread(echo)
        asyncio.run(main())
        served.result(PATIENCE)


def test_sends_of_many_tasks_keep_their_order(host):
    messages = [pattern(size, number) for number, size in enumerate([50_000, 3, 9000, 1] * 6)]

    async def talk(conn):
        await asyncio.gather(*map(conn.send, messages))
        await conn.close()

    async def main():
        async with connected_aio(host) as (client, server):
            talker = asyncio.create_task(talk(client))
            assert [message async for message in server] == messages
            await talker

    asyncio.run(main())


def test_more_one_sided_requests_than_the_queue_holds(host, need):
    need("atomics")

    async def main():
        async with connected_aio(host) as (client, server):
            remote = server.register(bytearray(16), remote_write=True, remote_read=True, atomic=True).remote()
            assert sorted(await asyncio.gather(*(client.fetch_add(remote) for _ in range(150)))) == list(range(150))
            assert await client.compare_swap(remote, 150, 0) == 150
            await client.write(b"written", remote[8:])
            await client.read(copy := bytearray(16), remote)
            assert copy == bytes(8) + b"written\0"

    asyncio.run(main())


def test_an_idle_wait_neither_polls_nor_starts_a_thread(host):
    class Selector(selectors.DefaultSelector):
        def select(self, timeout=None):
            turns.append(timeout)
            return super().select(timeout)

    async def main():
        threads = set(threading.enumerate())
        async with connected_aio(host) as (client, _):
            turns.clear()
            start = time.monotonic()
            with pytest.raises(TimeoutError):
                await client.recv(0.3)
            ticks = math.ceil(time.monotonic() - start)  # each may probe, which wakes the task for nothing
            assert len(turns) <= 4 + 3 * ticks and set(threading.enumerate()) <= threads

    turns = []
    with contextlib.closing(asyncio.SelectorEventLoop(Selector())) as loop:
        loop.run_until_complete(main())


def test_a_busy_connection_lets_other_tasks_run(host):
    async def main():
        async with connected_aio(host) as (client, server):

            async def chatter():
                for trips[0] in range(200):
                    await client.send(b"never has to wait")
                    while not server.ready():
                        pass
                    await server.recv()

            trips, seen, task = [0], [0], asyncio.create_task(chatter())
            while not task.done():
                await asyncio.sleep(0)
                seen.append(trips[0])
            assert seen[-1] == 199 and max(b - a for a, b in itertools.pairwise(seen)) <= 17

    asyncio.run(main())


def test_each_of_many_waiting_senders_is_woken_about_once(host):
    def counted(coroutine):
        steps = coroutine.__await__()
        with contextlib.suppress(StopIteration):
            while True:
                resumptions.append(1)
                yield next(steps)

    async def send(conn):
        await types.coroutine(counted)(conn.send(b"x"))

    async def main():
        async with connected_aio(host) as (client, server):
            senders = asyncio.gather(*(send(client) for _ in range(200)))
            assert [await server.recv(PATIENCE) for _ in range(200)] == [b"x"] * 200
            await senders

    resumptions = []
    asyncio.run(main())
    assert 200 < len(resumptions) < 800


def test_a_task_that_times_out_in_the_queue_leaves_it(host):
    async def main():
        async with connected_aio(host) as (client, server):
            first, hasty, last = (asyncio.create_task(server.recv(timeout)) for timeout in (PATIENCE, 0.01, PATIENCE))
            with pytest.raises(TimeoutError):
                await hasty
            await client.send(b"one")
            await client.send(b"two")
            assert (await first, await last) == (b"one", b"two")

    asyncio.run(main())


def test_abort_is_not_awaited(host):
    async def main():
        async with connected_aio(host) as (client, server):
            waiting = asyncio.create_task(client.recv())
            await asyncio.sleep(0)
            assert client.abort() is None and client.closed and client.pd.closed
            with pytest.raises(pyverbs.ClosedError):
                await waiting
            with pytest.raises(ConnectionResetError):
                await server.recv(PATIENCE)

    asyncio.run(main())


def test_a_close_ends_the_waits_of_other_tasks(host):
    async def main():
        async with connected_aio(host) as (client, _), await pyverbs.aio.listen(host, 0) as listener:
            waits = asyncio.gather(client.recv(), client.send(bytes(50_000)), listener.accept(), return_exceptions=True)
            await asyncio.sleep(0.01)
            await client.close()
        assert [type(error) for error in await waits] == [pyverbs.ClosedError] * 3
        with pytest.raises(ConnectionRefusedError):
            await pyverbs.aio.connect(*listener.address)

    asyncio.run(main())


def test_a_dropped_connection_is_freed_and_resets_its_peer(host):
    async def main():
        async with await pyverbs.aio.listen(host, 0) as listener:
            counts = []
            for _ in range(2):
                accepting = asyncio.create_task(listener.accept(PATIENCE))
                await pyverbs.aio.connect(*listener.address, PATIENCE)
                async with await accepting as server:
                    with pytest.raises(ConnectionResetError):
                        await server.recv(PATIENCE)
                counts.append(descriptors())
            assert counts[1] <= counts[0]

    gc.disable()
    try:
        asyncio.run(main())
    finally:
        gc.enable()
