"""Our side of uDAPL's C program `dtest -b SIZE -B WRITES`: writes, reads, and then messages back and forth."""

import runpy
import socket
import time
from pathlib import Path

import pyverbs
from pyverbs.dat import Completion
from tests.support.pairs import PATIENCE

EXAMPLE = Path(__file__).parents[2] / "docs/examples/dat_extensions.py"
shared = runpy.run_path(str(EXAMPLE))

CONN_QUAL = 45248
QUESTION, ANSWER = bytes(range(1, 49)), bytes(range(2, 50))
SIZE, WRITES, MESSAGES = 1024, 10, 100


def serve(side, start_client):
    with side.listen(CONN_QUAL), socket.create_server((side.ia.address, shared["TCP_PORT"])) as listener:
        listener.settimeout(PATIENCE)
        start_client()
        with listener.accept()[0] as tcp:
            tcp.sendall(shared["greeting"](side.ia))
        assert side.accept(private_data=ANSWER).private_data.rstrip(b"\0") == QUESTION
    side.expect("ESTABLISHED")


def call(side):
    with shared["dial"](side.ia.address) as tcp:
        assert len(tcp.recv(128, socket.MSG_WAITALL)) == 128
    assert shared["connect"](side.ep, side.ia.address, CONN_QUAL, QUESTION).private_data.rstrip(b"\0") == ANSWER


def converse(side, *, server):
    ep, triplet, them = side.ep, shared["TRIPLET"], b"client" if server else b"server"
    target, data, inbox, note = (side.lmr[SIZE * n : SIZE * (n + 1)] for n in range(4))
    ours = target.remote()
    triplet.pack_into(note.view, 0, ours.addr, ours.length, ours.rkey)

    def tell():
        ep.post_send(note[: triplet.size], flags=Completion.SUPPRESS)

    def hear():
        ep.post_recv(inbox)
        assert side.received().transferred_length == triplet.size
        return pyverbs.RemoteBuffer(*triplet.unpack_from(inbox.view))

    tell()
    remote = hear()

    data.view[:17] = b"written by Python"
    for number in range(WRITES):
        ep.post_rdma_write(data, remote, number)
        assert side.done().cookie == number
    for step in (hear, tell) if server else (tell, hear):
        step()
    assert bytes(target).startswith(them + b" RDMA write data...\0")

    for _ in range(100 * PATIENCE):  # until dtest has got as far as putting this there
        ep.post_rdma_read(data, remote)
        assert side.done().transferred_length == SIZE
        if bytes(data).startswith(them + b" RDMA read data...\0"):
            break
        time.sleep(0.01)
    else:
        raise AssertionError(bytes(data))
    tell()
    hear()

    for number in range(MESSAGES):
        ep.post_recv(inbox, number)
        if not server:
            ep.post_send(data, flags=Completion.SUPPRESS)
        event = side.received()
        assert (event.cookie, event.transferred_length, inbox.view[0]) == (number, SIZE, 0x55 if server else 0xAA)
        if server:
            ep.post_send(data, flags=Completion.SUPPRESS)
    if not server:
        ep.disconnect()
    side.expect("DISCONNECTED")
