"""The server's side: it echoes sends, then lends its buffer to the client and checks what is left there."""

import sys

from pyverbs.cli.ping.control import Control, Hello, Kind, Welcome
from pyverbs.cli.ping.data import COUNTER_SIZE, Messages, verify_counter
from pyverbs.cli.ping.direct import open_path

_ONE_SIDED_ROUNDS = 6  # write, read, the two atomics, streamed writes and streamed reads


def _await_done(control: Control, count: int) -> None:
    """Progress must rise and has a ceiling, so that no client keeps us for ever."""
    done = 0
    while (message := control.receive(Kind.PROGRESS, Kind.DONE))[0] is Kind.PROGRESS:
        previous, done = done, int.from_bytes(message[1], "big")
        if not previous < done <= _ONE_SIDED_ROUNDS * count:
            raise control.peer_error("reported impossible progress")


def serve(control: Control) -> Hello:
    """Serves one client, and returns what it asked for."""
    hello = control.receive_hello()
    atomics = hello.atomics and control.has_atomics
    path, receive, lacking = open_path(control, hello.size)
    messages, target = Messages(hello.seed, hello.size), bytearray(COUNTER_SIZE + hello.size)
    if "write" in lacking:  # the client finds what it would have written last
        target[COUNTER_SIZE:] = messages.pool[messages.span(hello.count)]
    access = {f"remote_{operation}": operation not in lacking for operation in ("write", "read")}
    target_mr = control.conn.pd.register(target, atomic=atomics, **access)
    control.send(Kind.WELCOME, Welcome(atomics, control.device, target_mr.remote()).to_bytes())
    with control.peer_failure_first():
        for _ in range(0 if "send" in lacking else hello.count):
            path.send(receive(), control.timeout)

    _await_done(control, hello.count)
    messages.verify(target[COUNTER_SIZE:], hello.count, "the server's buffer")
    counter = int.from_bytes(target[:COUNTER_SIZE], sys.byteorder)
    verify_counter(counter, 2 * hello.count if atomics else 0, "the server's buffer")
    control.send(Kind.DONE)
    return hello
