"""One set of tests for Dask's own tcp:// and for rdma://. What passes on the first says what Dask may rely on."""

import asyncio
import contextlib
import errno
import functools
import gc
import os
import time

import numpy as np
import pytest
from distributed.comm import (
    CommClosedError,
    connect,
    get_address_host,
    get_address_host_port,
    get_local_address_for,
    listen,
    resolve_address,
)
from distributed.protocol import Serialized, deserialize, to_serialize

pytestmark = pytest.mark.parametrize("scheme", ["tcp", "rdma"])


def in_loop(test):
    """Also fails a test that leaves a task behind, or an error that nobody saw."""

    async def run(*args, **kwargs):
        unseen = []
        asyncio.get_running_loop().set_exception_handler(lambda loop, context: unseen.append(context))
        await asyncio.wait_for(test(*args, **kwargs), 60)
        await until(lambda: len(asyncio.all_tasks()) == 1)
        gc.collect(1)
        assert not unseen

    return functools.wraps(test)(lambda *args, **kwargs: asyncio.run(run(*args, **kwargs)))


async def until(condition):
    deadline = time.monotonic() + 20
    while not condition():
        assert time.monotonic() < deadline
        await asyncio.sleep(0.005)


@contextlib.asynccontextmanager
async def pair(scheme, host="127.0.0.1", **options):
    """The client's comm and the server's."""
    accepted = asyncio.Queue()
    async with listen(f"{scheme}://{host}", accepted.put, **options) as listener:
        comms = [await connect(listener.contact_address, **options), await accepted.get()]
    try:
        yield comms
    finally:
        for comm in comms:
            comm.abort()


async def echo(comm):
    with contextlib.suppress(CommClosedError):
        while True:
            await comm.write(await comm.read())


@pytest.fixture(params=["client", "server"])
def order(request):
    """Puts the side that acts first."""
    return list if request.param == "client" else reversed


@in_loop
async def test_messages_of_every_size_keep_their_order(scheme):
    sizes = [0, 1, 4000, 4097, 16_300, 16_385, 32_769, 128 << 10, (128 << 10) + 1, 5 << 20, *range(100)]
    messages = [{"bytes": os.urandom(size), "frame": to_serialize(os.urandom(size))} for size in sizes]
    async with pair(scheme) as (a, b):
        counts = await asyncio.gather(*map(a.write, messages[-100:]))
        counts += [await a.write(message) for message in messages[:-100]]
        for message, count in zip(messages[-100:] + messages[:-100], counts, strict=True):
            assert await b.read() == {"bytes": message["bytes"], "frame": message["frame"].data}
            assert 0 < count - 2 * len(message["bytes"]) < 1000


@in_loop
async def test_arrays_arrive_writable(scheme):
    square = np.arange(1 << 18).reshape(512, 512)
    arrays = [square, square.T, square[::2], square[:3], np.zeros(0), np.arange(50_000).astype("M8[s]")]
    async with pair(scheme) as (a, b):
        await a.write(list(map(to_serialize, arrays)))
        for got, sent in zip(await b.read(), arrays, strict=True):
            np.testing.assert_array_equal(got, sent, strict=True)
            assert got.flags.writeable


@in_loop
async def test_large_messages_are_written_both_ways_before_anyone_reads(scheme):
    array = np.arange(9 << 20)  # more than one of Dask's shards
    async with pair(scheme) as comms:
        for comm in comms:
            for message in to_serialize(array), to_serialize(array[1:]), "last":
                await comm.write([message])
        for comm in comms:
            assert np.array_equal((await comm.read())[0], array)
            assert np.array_equal((await comm.read())[0], array[1:])
            assert await comm.read() == ("last",)


@in_loop
async def test_deserialize_false_gives_frames_that_can_be_passed_on(scheme):
    array = np.arange(100_000)
    async with pair(scheme, deserialize=False) as (a, b):
        await a.write({"plain": 1, "array": to_serialize(array), "small": to_serialize(123)})
        await b.write(await b.read())
        message = await a.read()
    assert message.pop("plain") == 1 and {type(value) for value in message.values()} == {Serialized}
    assert np.array_equal(deserialize(message["array"].header, message["array"].frames), array)
    assert deserialize(message["small"].header, message["small"].frames) == 123


@in_loop
async def test_a_message_that_cannot_be_serialized_leaves_the_comm_open(scheme):
    async with pair(scheme) as (a, b):
        with pytest.raises(TypeError):
            await a.write([to_serialize(x for x in "")], on_error="raise")
        await a.write("next")
        assert await b.read() == "next"


@pytest.mark.parametrize("ending", ["close", "abort"])
@in_loop
async def test_the_peer_reads_the_last_messages_and_then_the_end(scheme, order, ending):
    count = 100 if ending == "close" else 1
    async with pair(scheme) as comms:
        a, b = order(comms)
        for number in range(count):
            await a.write(number)
        a.abort() if ending == "abort" else await a.close()
        assert a.closed()
        await asyncio.sleep(0.05)
        assert [await b.read() for _ in range(count)] == list(range(count))
        for call in b.read, a.read, functools.partial(a.write, 1), functools.partial(b.write, 1):
            with pytest.raises(CommClosedError):
                await call()
        assert b.closed()
        await asyncio.gather(a.close(), a.close(), b.close())


@in_loop
async def test_close_delivers_what_is_large(scheme, order):
    array = np.arange(2 << 20)
    async with pair(scheme) as comms:
        a, b = order(comms)
        for _ in range(3):
            await a.write([to_serialize(array)])
        closing = asyncio.ensure_future(a.close())
        for _ in range(3):
            assert np.array_equal((await b.read())[0], array)
        await closing


@pytest.mark.parametrize("ending", ["close", "abort"])
@in_loop
async def test_the_end_wakes_readers_on_both_sides(scheme, order, ending):
    async with pair(scheme) as comms:
        a, b = order(comms)
        reads = asyncio.gather(a.read(), b.read(), return_exceptions=True)
        await asyncio.sleep(0.01)
        a.abort() if ending == "abort" else await a.close()
        assert [type(error) for error in await reads] == [CommClosedError] * 2


@in_loop
async def test_an_idle_comm_learns_that_its_peer_has_closed(scheme, order):
    """Dask's pool of connections would hand it out otherwise."""
    async with pair(scheme) as comms:
        a, b = order(comms)
        await a.close()
        await until(b.closed)


@in_loop
async def test_close_ends_when_a_peer_that_does_not_read_aborts(scheme):
    async with pair(scheme) as (a, b):
        for _ in range(3):
            await a.write([to_serialize(np.zeros(2 << 20))])
        closing = asyncio.ensure_future(a.close())
        await asyncio.sleep(0.2)
        assert not closing.done()
        b.abort()
        await closing


@in_loop
async def test_a_cancelled_read_closes_the_comm(scheme):
    async with pair(scheme) as (a, b):
        with pytest.raises(asyncio.TimeoutError):
            await asyncio.wait_for(a.read(), 0.01)
        assert a.closed()
        with pytest.raises(CommClosedError):
            await b.read()


@in_loop
async def test_a_dropped_comm_is_closed(scheme):
    async with pair(scheme) as comms:
        del comms[0]
        gc.collect()
        with pytest.raises(CommClosedError):
            await comms[0].read()


@in_loop
async def test_many_clients_leave_no_descriptor(scheme):
    async def client(address, number):
        comm = await connect(address)
        for step in range(3):
            await comm.write((number, step))
            assert await comm.read() == (number, step)
        await comm.close()

    async def crowd(count):
        async with listen(f"{scheme}://127.0.0.1", echo) as listener:
            await asyncio.gather(*(client(listener.contact_address, number) for number in range(count)))
        await until(lambda: len(asyncio.all_tasks()) <= 2)
        gc.collect()
        return len(os.listdir("/proc/self/fd"))

    before = await crowd(1)
    assert await crowd(100) <= before


@pytest.mark.parametrize(
    ("given", "bound", "contact"),
    [
        ("127.0.0.1", "127.0.0.1", "127.0.0.1"),
        ("127.0.0.1:0", "127.0.0.1", "127.0.0.1"),
        ("", "0.0.0.0", "127.0.0.1"),
        ("0.0.0.0", "0.0.0.0", "127.0.0.1"),
        ("[::1]", "[::1]", "[::1]"),
    ],
)
@in_loop
async def test_addresses(scheme, given, bound, contact):
    accepted = asyncio.Queue()
    async with listen(f"{scheme}://{given}", accepted.put) as listener:
        port = listener.get_host_port()[1]
        assert port and listener.prefix == f"{scheme}://"
        assert listener.listen_address == f"{scheme}://{bound}:{port}"
        assert listener.contact_address == f"{scheme}://{contact}:{port}"
        client, server = await connect(listener.contact_address), await accepted.get()
    assert client.peer_address == server.local_address == f"{scheme}://{contact}:{port}"
    assert client.local_address == server.peer_address != client.peer_address
    assert client.same_host and client.remote_info["address"] == client.peer_address in repr(client)
    await asyncio.gather(client.close(), server.close())


def test_address_functions(scheme):
    assert get_address_host(f"{scheme}://[::1]:80") == "::1"
    assert get_address_host_port(f"{scheme}://127.0.0.1:80") == ("127.0.0.1", 80)
    assert resolve_address(f"{scheme}://localhost:80") == f"{scheme}://127.0.0.1:80"
    assert get_local_address_for(f"{scheme}://127.0.0.1:80") == f"{scheme}://127.0.0.1"


@pytest.mark.parametrize("location", ["127.0.0.1", "127.0.0.1:http", "::1:80"])
@in_loop
async def test_a_malformed_address_is_refused(scheme, location):
    with pytest.raises(ValueError):
        await connect(f"{scheme}://{location}")


@in_loop
async def test_a_port_in_use_says_so_and_is_free_once_stopped(scheme):
    """A worker goes through its range of ports by that errno."""
    async with listen(f"{scheme}://127.0.0.1", echo) as listener:
        address = listener.contact_address
        with pytest.raises(OSError) as caught:
            await listen(address, echo)
        assert caught.value.errno == errno.EADDRINUSE
    async with listen(address, echo) as again:
        assert again.contact_address == address


@in_loop
async def test_connect_times_out_or_finds_a_late_listener(scheme):
    async with listen(f"{scheme}://127.0.0.1", echo) as listener:
        address = listener.contact_address
    with pytest.raises(OSError, match="Timed out trying to connect") as caught:
        await connect(address, timeout=0.3)
    assert isinstance(caught.value.__cause__, CommClosedError | asyncio.TimeoutError)

    connecting = asyncio.ensure_future(connect(address, timeout=30))
    await asyncio.sleep(0.05)
    async with listen(address, echo):
        await (await connecting).close()


@in_loop
async def test_required_encryption_is_refused(scheme):
    with pytest.raises(RuntimeError, match="encryption required"):
        listen(f"{scheme}://127.0.0.1", echo, require_encryption=True)
    with pytest.raises(RuntimeError, match="encryption required"):
        await connect(f"{scheme}://127.0.0.1:1", require_encryption=True)
