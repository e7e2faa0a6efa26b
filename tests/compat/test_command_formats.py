"""`ping` and `bench` against a peer that sends, and expects, the bytes of the release."""

import contextlib
import hashlib
import json
import struct
import subprocess
import sys
import zlib

import pytest

import pyverbs
from tests.compat import old_connection

PING, BENCH = b"pyverbs ping\x01", b"pyverbs bench\x01"
NAME = b"old0".ljust(64, b"\0")


@contextlib.contextmanager
def command(*arguments):
    line = [sys.executable, "-m", "pyverbs", *map(str, arguments), "--timeout", "30", "--json"]
    with subprocess.Popen(line, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True) as process:
        try:
            yield process
        finally:
            process.kill()


@pytest.fixture(autouse=True)
def on_shm(monkeypatch):
    monkeypatch.setenv("PYVERBS_BACKEND", "shm")


@contextlib.contextmanager
def served(name):
    with command(name, "--listen", "127.0.0.1", "--port", 0) as server:
        port = int(server.stderr.readline().rpartition(":")[2])
        with old_connection.connect("127.0.0.1", port) as old:
            yield old, server


@contextlib.contextmanager
def with_new_server(name, report):
    with served(name) as (old, server):
        yield old
        finish(old, server, report)


@contextlib.contextmanager
def with_new_client(name, report, *options):
    with (
        old_connection.listener("127.0.0.1") as listening,
        command(name, "127.0.0.1", "--port", listening.local_address[1], *options) as client,
        old_connection.accept(listening) as old,
    ):
        yield old
        finish(old, client, report)


def finish(old, process, report):
    old.get(old_connection.CLOSE)
    old.cmid.disconnect()
    output, errors = process.communicate()
    assert process.returncode == 0, errors
    report.update(json.loads(output))


def fields(old, head, layout=""):
    message = old.recv()
    assert message.startswith(head)
    return struct.unpack(layout, message[len(head) :])


def test_an_old_ping_client():
    seed = bytes(range(16))
    pool = hashlib.shake_128(seed).digest(100 + 251)
    with with_new_server("ping", report := {}) as old:
        old.send(PING + bytes.fromhex("01 00000002 00000064 01") + seed)  # HELLO: twice, 100 bytes, atomics
        atomics, name, buffer = fields(old, PING + b"\x02", ">?64s22s")
        remote = pyverbs.RemoteBuffer.from_bytes(buffer)
        assert (atomics, name.rstrip(b"\0"), remote.length) == (True, b"shm0", 108)
        for number in range(2):
            old.send(pool[number : number + 100])
            assert old.recv() == pool[number : number + 100]
        old.post(old.qp.fetch_add, bytearray(8), remote[:8], 4)
        old.post(old.qp.write, bytearray(pool[2:102]), remote[8:])
        old.send(PING + bytes.fromhex("03 0000000c"))  # PROGRESS
        old.send(PING + b"\x04")
        fields(old, PING + b"\x04")
    assert report.items() >= {"device": "shm0", "ib_port": 1, "count": 2, "size": 100}.items() and "peer" in report


def test_an_old_ping_server():
    with with_new_client("ping", report := {}, "--count", 2, "--size", 100) as old:
        (seed,) = fields(old, PING + bytes.fromhex("01 00000002 00000064 01"), "16s")
        mr = old.pd.register(target := bytearray(108), remote_write=True, remote_read=True, atomic=True)
        old.send(PING + b"\x02\x01" + NAME + mr.remote().to_bytes())
        for _ in range(2):
            old.send(old.recv())
        progress = 0
        while (message := old.recv()) != PING + b"\x04":
            previous, progress = progress, int.from_bytes(message.removeprefix(PING + b"\x03"), "big")
            assert previous < progress <= 12
        assert target == struct.pack("Q", 4) + hashlib.shake_128(seed).digest(102)[2:]
        old.send(PING + b"\x04")
    assert report["peer_device"] == "old0"


class MeasuredQP:
    """The second QP of `bench`, and its buffer."""

    def __init__(self, old, size):
        self.old, self.memory = old, bytearray(size)
        self.mr = old.pd.register(self.memory, remote_write=True, remote_read=True, atomic=True)
        self.received = pyverbs.CQ(old.pd.context, 512)
        self.qp = old.pd.create_qp(old.sent, self.received, max_recv_wr=512)

    def connect(self, endpoint):
        self.qp.connect(pyverbs.Endpoint.from_bytes(endpoint))
        for _ in range(512):
            self.qp.recv(self.mr)

    def send(self, size):
        self.qp.send(self.mr[:size])
        self.old.reap(self.old.sent)

    def receive(self):
        return self.old.reap(self.received).byte_len


def test_an_old_bench_client():
    with with_new_server("bench", report := {}) as old:
        ours = MeasuredQP(old, 512)
        old.send(BENCH + bytes.fromhex("01 00000008 00000200 000003e8") + ours.qp.endpoint().to_bytes())
        atomics, name, endpoint, buffer = fields(old, BENCH + b"\x02", ">?64s53s22s")
        remote = pyverbs.RemoteBuffer.from_bytes(buffer)
        assert (atomics, name.rstrip(b"\0"), remote.length) == (True, b"shm0", 512)
        ours.connect(endpoint)

        def ask(message, answer=b"\x05", layout=""):
            old.send(BENCH + message)
            return fields(old, BENCH + answer, layout)

        ask(bytes.fromhex("03 00000200") + bytes(range(251)))  # FILL
        ask(bytes.fromhex("04 00 00000200 00000001"))  # a ROUND in which it idles
        assert old.post(ours.qp.read, bytearray(512), remote) == (bytes(range(251)) * 3)[:512]
        ask(bytes.fromhex("04 01 00000040 00000001"))  # one in which it echoes
        ours.send(64)
        assert ours.receive() == 64
        ask(bytes.fromhex("04 02 00000200 00000001"))  # one in which it receives
        ours.send(512)
        assert ask(bytes.fromhex("06 00000200"), b"\x07", ">I") == (zlib.crc32(ours.memory),)
        old.send(BENCH + b"\x08")
    assert report.items() >= {"device": "shm0", "ib_port": 1}.items() and "peer" in report


def test_an_old_bench_server():
    with with_new_client("bench", report := {}, "--sizes", 512, "--count", 2, "--batch", 2) as old:
        (endpoint,) = fields(old, BENCH + bytes.fromhex("01 00000200 00000200 000003e8"), "53s")
        ours = MeasuredQP(old, 512)
        ours.connect(endpoint)
        old.send(BENCH + b"\x02\x01" + NAME + ours.qp.endpoint().to_bytes() + ours.mr.remote().to_bytes())
        while (message := old.recv().removeprefix(BENCH)) != b"\x08":
            if message[0] == 3:
                size, pattern = struct.unpack(">xI251s", message)
                ours.memory[:size] = (pattern * 3)[:size]
                old.send(BENCH + b"\x05")
            elif message[0] == 6:
                (size,) = struct.unpack(">xI", message)
                old.send(BENCH + struct.pack(">BI", 7, zlib.crc32(ours.memory[:size])))
            else:
                kind, role, size, count = struct.unpack(">BBII", message)
                assert kind == 4 and role in (0, 1, 2)
                old.send(BENCH + b"\x05")
                for _ in range(count if role else 0):
                    assert ours.receive() == size
                    if role == 1:
                        ours.send(size)
    operations = [result["operation"] for result in report["results"]]
    assert operations == ["send", "write", "read", "fetch_add", "compare_swap"]


@pytest.mark.parametrize(("name", "head"), [("ping", PING), ("bench", BENCH)])
def test_the_reason_of_an_old_peer_is_shown(name, head):
    with served(name) as (old, server):
        old.send(head + b"\x00the disk is on fire")
        with contextlib.suppress(pyverbs.PyverbsRDMAError):  # the server may have left already
            old.say_goodbye()
        assert "the disk is on fire" in server.communicate()[1] and server.returncode == 1
