"""Random sizes, directions, timeouts, cancellations and closes, against a model.

The model of each direction is a list: the messages whose send() returned. The receiver must get that list and nothing
else, or a prefix of it if it closed early. A call that has ended must never touch its buffer again.
"""

import asyncio
import contextlib
import itertools
import os

from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

import pyverbs
from tests.connection.peers import connected, connected_aio, in_thread, pattern
from tests.support.pairs import PATIENCE

MOST = 120_000
ENDED = (pyverbs.ClosedError, EOFError, BrokenPipeError)

sides = st.integers(0, 1)
sizes = st.sampled_from([0, 1, 4096, 4097, 32768, 32769, MOST]) | st.integers(0, 5000) | st.integers(30_000, MOST)
timeouts = st.sampled_from([0, 0.0002, 0.002, 0.01])
sends = st.tuples(st.just("send"), sides, sizes, st.none() | timeouts)
receives = st.tuples(st.just("recv"), sides, st.booleans(), st.none() | timeouts)
# Starts a send and its receive, lets the loop turn, and cancels one of the two.
races = st.tuples(st.just("race"), sides, st.integers(33_000, MOST), st.booleans(), st.integers(0, 30), sides)
cancels = st.tuples(st.just("cancel"), st.integers(0, 50))
pauses = st.tuples(st.just("pause"), st.integers(1, 20))


def examples(device):
    """MODEL_EXAMPLES=5000 makes a soak test of it."""
    count = int(os.environ.get("MODEL_EXAMPLES", 100 if device == "shm0" else 4))
    return settings(max_examples=count, suppress_health_check=list(HealthCheck))


class Model:
    def __init__(self):
        self.sent, self.received = ([], []), ([], [])  # both by the sender's side
        self.closed, self.spent, self.seeds = set(), [], itertools.count()

    @contextlib.contextmanager
    def lend(self, side, buffer, timeout):
        """Around one call: allows only the failures that it has reason for, and then spoils its buffer."""
        try:
            yield buffer
        except TimeoutError:
            assert timeout is not None
        except (*ENDED, ConnectionResetError) as error:
            assert self.closed and (side in self.closed or not isinstance(error, pyverbs.ClosedError))
        finally:
            buffer[:] = b"\xee" * len(buffer)
            self.spent.append(buffer)

    def message(self, size):
        return bytearray(pattern(size, next(self.seeds)))

    def check(self):
        for side in (0, 1):
            sent, received = self.sent[side], self.received[side]
            expected = sent[: len(received)] if 1 - side in self.closed else sent
            assert list(map(len, received)) == list(map(len, expected))
            assert received == expected
        assert all(buffer.count(0xEE) == len(buffer) for buffer in self.spent)


class Tasks(Model):
    def __init__(self, ends):
        super().__init__()
        self.ends, self.tasks = ends, []

    async def send(self, side, size, timeout):
        with self.lend(side, self.message(size), timeout) as buffer:
            await self.ends[side].send(bytes(buffer) if size % 2 else buffer, timeout)
            self.sent[side].append(bytes(buffer))

    async def recv(self, side, into, timeout):
        end = self.ends[side]
        with self.lend(side, bytearray(MOST * into), timeout) as buffer:
            message = buffer[: await end.recv_into(buffer, timeout)] if into else await end.recv(timeout)
            self.received[1 - side].append(message)

    def start(self, call):
        self.tasks.append(asyncio.create_task(call))
        return self.tasks[-1]

    async def step(self, action, *arguments):
        if action in ("send", "recv"):
            self.start(getattr(self, action)(*arguments))
        elif action == "race":
            side, size, into, turns, loser = arguments
            racers = self.start(self.send(side, size, None)), self.start(self.recv(1 - side, into, None))
            await self.step("pause", turns)
            racers[loser].cancel()
        elif action == "cancel" and (live := [task for task in self.tasks if not task.done()]):
            live[arguments[0] % len(live)].cancel()
        elif action == "pause":
            for _ in range(arguments[0]):
                await asyncio.sleep(0)
        await asyncio.sleep(0)

    async def finish(self, closer):
        if closer is not None:
            self.closed.add(closer)
            await self.ends[closer].close(PATIENCE)
        for task in self.tasks:
            task.cancel()
        for outcome in await asyncio.gather(*self.tasks, return_exceptions=True):
            if isinstance(outcome, Exception):
                raise outcome
        if closer is None:  # whatever happened, both directions still work
            for side in (0, 1):
                last = self.start(self.send(side, MOST - 1, None))
                while not last.done() or len(self.received[side]) < len(self.sent[side]):
                    self.received[side].append(await self.ends[1 - side].recv(PATIENCE))
                await last
        else:
            self.received[closer].extend([message async for message in self.ends[1 - closer]])


def test_tasks(host, device, small_pieces):
    @examples(device)
    @given(st.lists(sends | receives | races | cancels | pauses, min_size=8, max_size=30), st.none() | sides)
    def check(script, closer):
        async def main():
            async with connected_aio(host) as ends:
                model = Tasks(ends)
                for step in script:
                    await model.step(*step)
                await model.finish(closer)
            model.check()

        asyncio.run(main())

    check()


def test_threads(host, device, small_pieces):
    def send(model, end, side, plan):
        for size, timeout in plan:
            with model.lend(side, model.message(size), timeout) as buffer:
                end.send(bytes(buffer) if size % 2 else buffer, timeout)
                model.sent[side].append(bytes(buffer))

    def receive(model, end, side, plan):
        """Follows its plan, and then waits for the end."""
        for into, timeout in plan:
            with model.lend(side, bytearray(MOST * into), timeout) as buffer:
                message = buffer[: end.recv_into(buffer, timeout)] if into else end.recv(timeout)
                model.received[1 - side].append(message)
        with contextlib.suppress(pyverbs.ClosedError):
            for message in end:
                model.received[1 - side].append(message)

    send_plans = st.lists(st.tuples(sizes, st.none() | timeouts), min_size=3, max_size=10)
    receive_plans = st.lists(st.tuples(st.booleans(), timeouts), max_size=20)

    @examples(device)
    @given(st.tuples(send_plans, send_plans), st.tuples(receive_plans, receive_plans), sides)
    def check(sending, receiving, closer):
        model = Model()
        with connected(host) as ends:
            senders = [in_thread(send, model, ends[side], side, sending[side]) for side in (0, 1)]
            receivers = [in_thread(receive, model, ends[side], side, receiving[side]) for side in (0, 1)]
            senders[closer].result(PATIENCE)
            model.closed.add(closer)
            ends[closer].close(PATIENCE)
            for thread in senders + receivers:
                thread.result(PATIENCE)
        model.check()

    check()
