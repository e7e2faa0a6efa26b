"""Both ends of a connection in one process, and peers in processes of their own."""

import asyncio
import contextlib
import os
import random
import signal
import sys
import threading
import time
import traceback
from concurrent.futures import Future
from pathlib import Path

import pyverbs
from tests.support.pairs import PATIENCE

_NOISE = random.Random(5).randbytes(65521)  # a prime, so that no misplaced piece matches


def pattern(size, seed=0):
    start = seed * 257 % len(_NOISE)
    return (_NOISE * ((start + size) // len(_NOISE) + 1))[start : start + size]


def in_thread(function, *arguments, **options):
    """Returns a Future. Unlike a pool's, the thread cannot hang a test that has failed."""
    future = Future()

    def run():
        try:
            future.set_result(function(*arguments, **options))
        except BaseException as error:
            future.set_exception(error)

    future.thread = threading.Thread(target=run, daemon=True)
    future.thread.start()
    return future


def asleep(thread):
    """Returns once the thread sleeps in a call of a blocking connection."""
    task = os.getpid() if thread is threading.main_thread() else thread.native_id  # which a fork leaves stale
    while True:
        time.sleep(0.005)
        frame = sys._current_frames()[thread.ident]
        state = Path(f"/proc/self/task/{task}/stat").read_text().rpartition(")")[2].split()[0]
        if frame.f_globals["__name__"] == pyverbs.Connection.__module__ and state == "S":
            return


def join(listener, host=None, **options):
    client = in_thread(pyverbs.connect, host or listener.address[0], listener.address[1], PATIENCE, **options)
    server = listener.accept(PATIENCE)
    return client.result(PATIENCE), server


@contextlib.contextmanager
def connected(host, **listen_options):
    with pyverbs.listen(host, 0, **listen_options) as listener:
        client, server = join(listener)
    with client, server:
        yield client, server


@contextlib.asynccontextmanager
async def connected_aio(host, **listen_options):
    async with await pyverbs.aio.listen(host, 0, **listen_options) as listener:
        client, server = await asyncio.gather(
            pyverbs.aio.connect(*listener.address, PATIENCE), listener.accept(PATIENCE)
        )
    async with client, server:
        yield client, server


def deliver(sender, receiver, data):
    sent = in_thread(sender.send, data, PATIENCE)
    received = receiver.recv(PATIENCE)
    sent.result(PATIENCE)
    return received


@contextlib.contextmanager
def forked(function, *arguments):
    """Runs function(*arguments) in a child, and gives its pid. The child is killed at the end."""
    if not (pid := os.fork()):
        try:
            function(*arguments)
        except BaseException:
            traceback.print_exc()
        finally:
            os._exit(0)
    try:
        yield pid
    finally:
        os.kill(pid, signal.SIGKILL)
        os.waitpid(pid, 0)


def descriptors():
    return len(os.listdir("/proc/self/fd"))
