"""The server's side: it echoes sends, then lends its buffer to the client and checks what is left there."""

import sys

import pyverbs
from pyverbs.cli.ping.control import Control, Hello, Kind, Welcome
from pyverbs.cli.ping.link import COUNTER_SIZE, Link, Messages, verify_counter

_ONE_SIDED_ROUNDS = 6  # write, read, the two atomics, streamed writes and streamed reads


def _await_done(control: Control, count: int) -> None:
    """Progress must rise and has a ceiling, so that no client keeps us for ever."""
    done = 0
    while (message := control.receive(Kind.PROGRESS, Kind.DONE))[0] is Kind.PROGRESS:
        previous, done = done, int.from_bytes(message[1], "big")
        if not previous < done <= _ONE_SIDED_ROUNDS * count:
            raise control.blame("reported impossible progress")


def serve(ctx: pyverbs.Context, control: Control, gid_index: int | None) -> Hello:
    """Serves one client, and returns what it asked for."""
    hello = control.receive_hello()
    link = Link(ctx, control, gid_index)
    atomics = hello.atomics and link.has_atomics
    target = bytearray(COUNTER_SIZE + hello.size)
    target_mr = link.pd.register(target, remote_write=True, remote_read=True, atomic=atomics)
    # Two, so that the next receive is posted before the echo that provokes it.
    inboxes = [link.pd.register(bytearray(hello.size)) for _ in range(2)]

    link.connect(hello.endpoint)
    link.qp.recv(inboxes[0])
    control.send(Kind.WELCOME, Welcome(atomics, ctx.name, link.endpoint, target_mr.remote()).to_bytes())

    link.reap_all(1)
    for number in range(hello.count):
        more = number + 1 < hello.count
        if more:
            link.qp.recv(inboxes[(number + 1) % 2])
        link.qp.send(inboxes[number % 2])
        link.reap_all(1 + more)

    _await_done(control, hello.count)
    Messages(hello.seed, hello.size).verify(target[COUNTER_SIZE:], hello.count, "the server's buffer")
    counter = int.from_bytes(target[:COUNTER_SIZE], sys.byteorder)
    verify_counter(counter, 2 * hello.count if atomics else 0, "the server's buffer")
    control.send(Kind.DONE)
    return hello
