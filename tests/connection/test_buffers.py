"""What send() and the other calls take as memory."""

import array
import ctypes
import mmap
import time
import weakref

import numpy as np
import pytest

import pyverbs
from tests.connection.peers import connected, deliver, in_thread, pattern
from tests.support.pairs import PATIENCE
from tests.support.tensors import OldTensor, Tensor

KINDS = {
    "mmap": lambda size: mmap.mmap(-1, size),
    "array": lambda size: array.array("d", bytes(size)),
    "ctypes": lambda size: (ctypes.c_uint32 * (size // 4))(),
    "Fortran": lambda size: np.zeros((2, size // 8), np.float32, order="F"),
    "a field named O": lambda size: np.zeros(size // 8, [("O", "u8")]),
    "tensor": lambda size: Tensor(np.zeros((2, size // 4), np.int16).T),
    "old tensor": lambda size: OldTensor(np.zeros(size, np.uint8)),
}


@pytest.fixture(scope="module")
def pair():
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("PYVERBS_BACKEND", "shm")
        with connected("127.0.0.1") as ends:
            patch.undo()
            yield ends


@pytest.mark.parametrize("size", [16, 8000, 40_000])
@pytest.mark.parametrize("kind", KINDS)
def test_each_call_takes_each_kind_in_memory_order(pair, kind, size):
    (client, server), memory, data = pair, KINDS[kind](size), pattern(size)
    sent = in_thread(client.send, data, PATIENCE)
    assert server.recv_into(memory, PATIENCE) == size
    sent.result(PATIENCE)
    assert deliver(server, client, memory) == data
    remote = client.register(far := bytearray(size), remote_write=True, remote_read=True).remote()
    server.write(memory, remote, PATIENCE)
    assert far == data
    far.reverse()
    server.read(memory, remote, PATIENCE)
    assert deliver(server, client, memory) == far


@pytest.mark.parametrize(
    "empty",
    [bytearray(), np.zeros((0, 3)), Tensor(np.zeros(0)), [], [b"", b""]],
    ids=lambda value: type(value).__name__,
)
def test_nothing_is_a_message_too(pair, empty):
    client, server = pair
    assert deliver(client, server, empty) == b""
    if not isinstance(empty, list):
        client.send(b"")
        assert server.recv_into(empty, PATIENCE) == 0
        client.write(empty, server.register(bytearray(1), remote_write=True).remote(), PATIENCE)


@pytest.mark.parametrize(
    "sizes",
    [[1, 0, 2], [4095, 2, 4095], [0, 32768, 0], [8, 300_000, 0, 8], [70_000, 70_000], [30] * 3000],
    ids=lambda sizes: str(sizes[:4]),
)
def test_a_list_is_one_message(pair, sizes):
    parts = [pattern(size, number) for number, size in enumerate(sizes)]
    mixed = [bytearray(parts[0]), Tensor(np.frombuffer(parts[1], np.uint8)), *parts[2:]]
    assert deliver(*pair, mixed) == deliver(*pair, tuple(parts)) == b"".join(parts)
    mixed[0].clear()  # nothing holds it


@pytest.mark.parametrize(
    ("wrong", "problem"),
    [
        ([b"fine", "text"], "encode"),
        ([bytes(40_000), None], "a buffer is needed"),
        ([[b"nested"]], "not list"),
        (Tensor(np.arange(9)[::2]), "not contiguous"),
        (np.zeros(2, [("name", "O")]), "Python objects"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_wrong_part_sends_nothing(pair, wrong, problem):
    with pytest.raises(pyverbs.PyverbsUserError, match=problem):
        pair[0].send(wrong)
    assert deliver(*pair, b"next") == b"next"


def test_an_array_cannot_move_while_a_large_message_uses_it(pair):
    client, server = pair
    values = np.zeros(100_000, np.uint8)
    sent = in_thread(client.send, values, PATIENCE)
    while not (weakref.getweakrefcount(values) or sent.done()):  # the send has begun
        time.sleep(0.001)
    with pytest.raises(ValueError, match="resize"):
        values.resize(10, refcheck=False)
    assert server.recv(PATIENCE) == bytes(100_000)
    sent.result(PATIENCE)
    values.resize(10, refcheck=False)
