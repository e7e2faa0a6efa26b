"""An RPC server that serves many clients in one thread.

python asyncio_rpc.py serve HOST PORT
python asyncio_rpc.py call HOST PORT CLIENTS
"""

import asyncio
import contextlib
import json
import math
import sys
from collections.abc import Callable
from typing import Any

import pyverbs.aio

METHODS: dict[str, Callable[..., object]] = {"gcd": math.gcd, "sqrt": math.sqrt}


def answer(request: bytes) -> dict[str, object]:
    try:
        method, *arguments = json.loads(request)
        return {"result": METHODS[method](*arguments)}
    except (ValueError, TypeError, KeyError, OverflowError) as error:
        return {"error": repr(error)}


async def serve_client(conn: pyverbs.aio.Connection) -> None:
    async with conn:
        with contextlib.suppress(ConnectionError):
            async for request in conn:
                await conn.send(json.dumps(answer(request)).encode())


async def serve(host: str, port: str) -> None:
    clients = set()  # the loop keeps only weak references to its tasks
    async with await pyverbs.aio.listen(host, port, max_message_size=4096) as listener:
        print("listening on port", listener.address[1], flush=True)
        while True:
            task = asyncio.create_task(serve_client(await listener.accept()))
            clients.add(task)
            task.add_done_callback(clients.discard)


async def call(conn: pyverbs.aio.Connection, method: str, *arguments: object) -> Any:
    await conn.send(json.dumps([method, *arguments]).encode())
    reply = json.loads(await conn.recv(timeout=30))
    if "error" in reply:
        raise RuntimeError(reply["error"])
    return reply["result"]


async def client(host: str, port: str, number: int) -> Any:
    async with await pyverbs.aio.connect(host, port, timeout=30) as conn:
        return await call(conn, "gcd", number, 12)


async def crowd(host: str, port: str, count: int) -> None:
    print(*await asyncio.gather(*(client(host, port, number) for number in range(1, count + 1))))


if __name__ == "__main__":
    match sys.argv[1:]:
        case ["serve", host, port]:
            asyncio.run(serve(host, port))
        case ["call", host, port, count]:
            asyncio.run(crowd(host, port, int(count)))
        case _:
            sys.exit(__doc__)
