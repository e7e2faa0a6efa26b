"""What rdma:// has that tcp:// has not: its frames, its read-ahead, and the ways in which RDMA fails."""

import asyncio
import os
import tracemalloc

import numpy as np
import pytest
from distributed.comm import CommClosedError, connect, listen
from distributed.comm.core import FatalCommClosedError
from distributed.protocol import to_serialize
from hypothesis import given
from hypothesis import strategies as st

import pyverbs
from pyverbs.integrations.dask import frames, stream
from tests.integrations.test_dask_comms import echo, in_loop, pair, until

LARGE = frames.MOST_COPIED + 1
SHARDS = st.lists(st.sampled_from([0, 1, 9, LARGE // 2 - 1, LARGE]), min_size=1, max_size=3)


@given(st.lists(SHARDS, max_size=5))
def test_frames_survive_packing(buffers):
    sent = []
    for sizes in buffers:
        rest = memoryview(os.urandom(sum(sizes)))
        for size in sizes:
            sent.append(rest[:size])
            rest = rest[size:]
    head, large = frames.pack(sent)
    received, targets = frames.unpack(head)
    assert [len(target) for target in targets] == [sum(sizes) for sizes in buffers if sum(sizes) >= LARGE]
    for target, run in zip(targets, large, strict=True):
        target[:] = b"".join(run)
    assert list(map(bytes, received)) == list(map(bytes, sent))


ONE_BYTE = b"D\1\0\0\0\1" + (1).to_bytes(8, "big")


def test_version_1_of_the_head():
    assert frames.pack([memoryview(b"x")]) == (ONE_BYTE + b"\0x", [])


@pytest.mark.parametrize(
    "head",
    [
        b"",
        b"hello, Dask",
        b"D\2\0\0\0\0",
        b"D\1\xff\xff\xff\xff",
        *(ONE_BYTE + end for end in (b"", b"\0", b"\0xy", b"\2", b"\3")),
    ],
)
def test_a_malformed_head_is_refused(head):
    with pytest.raises(pyverbs.ProtocolError, match="version 1 of Dask's rdma://"):
        frames.unpack(head)


@in_loop
async def test_a_large_array_is_not_copied_and_is_freed_alone():
    arrays = [np.arange(9 << 20), np.arange(1 << 20)]  # the first is more than one of Dask's shards
    async with pair("rdma") as (a, b):
        tracemalloc.start()
        try:
            await a.write(list(map(to_serialize, arrays)))
            first, second = await b.read()
            assert tracemalloc.get_traced_memory()[1] < first.nbytes + second.nbytes + (2 << 20)
            del first
            await until(lambda: tracemalloc.get_traced_memory()[0] < second.nbytes + (2 << 20))
        finally:
            tracemalloc.stop()
        assert np.array_equal(second, arrays[1])


@in_loop
async def test_a_comm_that_nobody_reads_holds_little():
    array = np.arange(1 << 17)
    async with pair("rdma") as (a, b):
        tracemalloc.start()
        try:
            for _ in range(20):
                await a.write([to_serialize(array)])
            await until(lambda: tracemalloc.get_traced_memory()[0] >= stream.READ_AHEAD)
            await asyncio.sleep(0.3)
            assert tracemalloc.get_traced_memory()[0] < stream.READ_AHEAD + 2 * array.nbytes
        finally:
            tracemalloc.stop()
        for _ in range(20):
            assert np.array_equal((await b.read())[0], array)


@in_loop
async def test_both_sides_close_with_much_unread():
    async with pair("rdma") as comms:
        for comm in comms * 4:
            await comm.write([to_serialize(np.zeros(1 << 20))])
        await asyncio.gather(*(comm.close() for comm in comms))
        assert all(comm.closed() for comm in comms)


@in_loop
async def test_abort_from_another_thread():
    async with pair("rdma") as (a, b):
        await asyncio.to_thread(a.abort)
        with pytest.raises(CommClosedError):
            await b.read()


@in_loop
async def test_a_listener_outlives_a_client_that_speaks_something_else():
    async with listen("rdma://127.0.0.1", echo) as listener:
        async with await pyverbs.aio.connect(*listener.get_host_port()) as stranger:
            await stranger.send(b"GET / HTTP/1.1")
            assert len([message async for message in stranger]) == 1  # Dask's greeting, and then the end
        comm = await connect(listener.contact_address)
        await comm.write("still here")
        assert await comm.read() == "still here"
        await comm.close()


@in_loop
async def test_a_server_that_speaks_something_else_is_named():
    async with await pyverbs.aio.listen("127.0.0.1", 0) as listener:
        connecting = asyncio.ensure_future(connect(f"rdma://127.0.0.1:{listener.address[1]}"))
        async with await listener.accept() as conn:
            await conn.send(b"hello")
            with pytest.raises(CommClosedError, match="does not speak version 1 of Dask's rdma://"):
                await connecting


@in_loop
async def test_connect_times_out_on_a_listener_that_never_accepts():
    async with await pyverbs.aio.listen("127.0.0.1", 0) as listener:
        with pytest.raises(OSError, match="Timed out trying to connect"):
            await connect(f"rdma://127.0.0.1:{listener.address[1]}", timeout=0.3)


@in_loop
async def test_no_device_is_not_retried(monkeypatch):
    monkeypatch.delenv("PYVERBS_BACKEND")
    with pytest.raises(FatalCommClosedError, match="PYVERBS_BACKEND=shm"):
        await connect("rdma://127.0.0.1:8786", timeout=3600)
