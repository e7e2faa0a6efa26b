"""Our RC side against rdma-core's C program `ibv_rc_pingpong`.

That program receives into the buffer that it sends from, so each of its messages echoes our last. With `--chk`, its
client zeroes the first byte of every page, and its server complains if that byte is anything else.
"""

import contextlib
import mmap
import random
import socket
import subprocess
import time

import pytest

import pyverbs
from tests.shm.programs import ON_SHM

pytestmark = pytest.mark.need("endpoints", "rc")

SIZE = 2 * mmap.PAGESIZE + 100
ROUNDS = 5
MTU = 1024
TIMEOUT = 60
ADDRESS_SIZE = len("0000:000000:000000:") + 32 + 1


def page_starts_zeroed(data):
    data = bytearray(data)
    data[:: mmap.PAGESIZE] = bytes(len(data[:: mmap.PAGESIZE]))
    return bytes(data)


def message(number):
    return page_starts_zeroed(random.Random(number).randbytes(SIZE))


class Side:
    def __init__(self, ctx, pd):
        self.ctx = ctx
        self.cq = pyverbs.CQ(ctx, 8)
        self.qp = pd.create_qp(self.cq)
        self.endpoint = self.qp.endpoint()
        self.gid = str(self.endpoint.gid or "0" * 32).replace(":", "")
        self.outbox, self.inbox = bytearray(SIZE), bytearray(SIZE)
        self.outbox_mr, self.inbox_mr = pd.register(self.outbox), pd.register(self.inbox)

    @contextlib.contextmanager
    def c_program(self, tcp_port, *host):
        ctx = self.ctx
        command = ["ibv_rc_pingpong", "--chk", "--events", "-d", ctx.name, "-i", ctx.port_num, "-p", tcp_port]
        command = [*ON_SHM, *command] if ctx.name == "shm0" else command
        command += ["-s", SIZE, "-n", ROUNDS, "-m", MTU]
        table = ctx.query_gid_table()
        same = [g for g in table if g.port_num == ctx.port_num and g.gid_str().replace(":", "") == self.gid]
        if same:  # RoCE v1 and v2 share an address, and we prefer v2
            command += ["-g", max(same, key=lambda g: g.gid_type).gid_index]
        with subprocess.Popen(
            [*map(str, command), *host], stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True
        ) as process:
            try:
                yield process
            finally:
                process.kill()

    def address(self):
        return f"{self.endpoint.lid:04x}:{self.endpoint.qp_num:06x}:{self.endpoint.psn:06x}:{self.gid}\0".encode()

    def connect(self, address):
        lid, qp_num, psn, gid = address.rstrip(b"\0").decode().split(":")
        gid = bytes.fromhex(gid) if int(gid, 16) else None
        self.qp.connect(pyverbs.Endpoint(int(qp_num, 16), psn=int(psn, 16), lid=int(lid, 16), gid=gid, mtu=MTU))

    def expect(self):
        self.inbox[:] = b"\xee" * SIZE
        self.qp.recv(self.inbox_mr)

    def send(self, data):
        self.outbox[:] = data
        self.qp.send(self.outbox_mr)

    def reap(self, count):
        out = pyverbs.Completions(1)
        for _ in range(count):
            self.cq.wait(out, TIMEOUT)
            out.check()


def connect_when_listening(port, process):
    deadline = time.monotonic() + TIMEOUT
    while process.poll() is None and time.monotonic() < deadline:
        with contextlib.suppress(ConnectionRefusedError):
            return socket.create_connection(("127.0.0.1", port), TIMEOUT)
        time.sleep(0.05)
    process.kill()
    pytest.fail(f"ibv_rc_pingpong did not listen: {process.communicate()[0]}")


def finish(process):
    output = process.communicate(timeout=TIMEOUT)[0]
    assert process.returncode == 0, output
    assert f"{2 * SIZE * ROUNDS} bytes in" in output
    return output


@pytest.mark.parametrize("spoil", [False, True], ids=["intact", "its check notices a wrong byte"])
def test_we_are_the_client(ctx, pd, spoil):
    side = Side(ctx, pd)
    with socket.create_server(("127.0.0.1", 0)) as placeholder:
        port = placeholder.getsockname()[1]
    with side.c_program(port) as process:
        with connect_when_listening(port, process) as connection, connection.makefile("rb") as reader:
            connection.sendall(side.address())
            side.connect(reader.read(ADDRESS_SIZE))
            connection.sendall(b"done\0")
        for number in range(ROUNDS):
            data = bytearray(message(number))
            data[mmap.PAGESIZE] = spoil
            side.expect()
            side.send(data)
            side.reap(2)
            assert side.inbox == data
        complaints = [line for line in finish(process).splitlines() if "invalid data" in line]
    assert complaints == (["invalid data in page 1"] if spoil else [])


def test_we_are_the_server(ctx, pd):
    side = Side(ctx, pd)
    with (
        socket.create_server(("127.0.0.1", 0)) as listener,
        side.c_program(listener.getsockname()[1], "127.0.0.1") as process,
    ):
        listener.settimeout(TIMEOUT)
        with listener.accept()[0] as connection, connection.makefile("rb") as reader:
            connection.settimeout(TIMEOUT)
            side.connect(reader.read(ADDRESS_SIZE))
            side.expect()
            connection.sendall(side.address())
            assert reader.read(5) == b"done\0"
        side.reap(1)
        assert side.inbox == page_starts_zeroed(b"\x7b" * SIZE)
        for number in range(ROUNDS - 1):
            side.expect()
            side.send(message(number))
            side.reap(2)
            assert side.inbox == message(number)
        side.send(message(ROUNDS))
        side.reap(1)
        finish(process)
