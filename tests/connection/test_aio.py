"""What is particular to asyncio. test_model.py covers cancellation."""

import asyncio
import gc
import threading

import pytest

import pyverbs
from pyverbs.connection.link import Link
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


def test_more_one_sided_requests_than_the_queue_holds(host):
    async def main():
        async with connected_aio(host) as (client, server):
            remote = server.register(bytearray(16), remote_write=True, remote_read=True, atomic=True).remote()
            assert sorted(await asyncio.gather(*(client.fetch_add(remote) for _ in range(150)))) == list(range(150))
            assert await client.compare_swap(remote, 150, 0) == 150
            await client.write(b"written", remote[8:])
            await client.read(copy := bytearray(16), remote)
            assert copy == bytes(8) + b"written\0"

    asyncio.run(main())


def test_an_idle_wait_neither_polls_nor_starts_a_thread(host, monkeypatch):
    polls, poll = [], Link.poll
    monkeypatch.setattr(Link, "poll", lambda *arguments: polls.append(1) or poll(*arguments))
    monkeypatch.setattr("pyverbs.connection.base.TICK", PATIENCE)

    async def main():
        threads = set(threading.enumerate())
        async with connected_aio(host) as (client, _):
            with pytest.raises(TimeoutError):
                await client.recv(0.3)
            assert len(polls) <= 4 and set(threading.enumerate()) <= threads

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
