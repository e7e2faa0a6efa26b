"""pyverbs.cmid against rdma-core's rping, in both roles.

In each round the client names a buffer for the server to read, and then one for it to write the same text to. The
server answers each with a message of the same size, whose contents do not matter.
"""

import contextlib
import os
import struct
import subprocess
import time

import pytest

from pyverbs import cm_enums as ce
from pyverbs import enums as e
from pyverbs import shm
from pyverbs.cmid import CMID, AddrInfo
from tests.core.cm.handshake import qp_init
from tests.support.pairs import PATIENCE

BUFFER = struct.Struct(">QII")  # address, key, length
ROUNDS, SIZE = 5, 64


@pytest.fixture
def rping(host, device):
    @contextlib.contextmanager
    def start(port, *options):
        env = {**os.environ, "LD_LIBRARY_PATH": shm.FOLDER} if device == shm.DEVICE else None
        command = ["rping", "-a", host, "-p", str(port), "-C", str(ROUNDS), "-S", str(SIZE), "-v", *options]
        with subprocess.Popen(command, env=env, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True) as process:
            try:
                yield process
            finally:
                process.kill()

    return start


def listener_on(host):
    return CMID(AddrInfo(src=host, src_service=0, flags=ce.RAI_PASSIVE), qp_init())


def succeed(wc):
    assert wc.status == e.IBV_WC_SUCCESS


def connect_once_it_listens(host, port):
    deadline = time.monotonic() + PATIENCE
    while True:
        cmid = CMID(AddrInfo(dst=host, dst_service=port), qp_init(), timeout=PATIENCE)
        try:
            cmid.connect(timeout=PATIENCE)
            return cmid
        except ConnectionRefusedError:
            cmid.close()
            assert time.monotonic() < deadline
            time.sleep(0.05)


def test_our_client(host, rping):
    with listener_on(host) as placeholder:
        port = placeholder.local_address[1]
    texts = [f"round {number} from Python" for number in range(ROUNDS)]
    with rping(port, "-s") as server, connect_once_it_listens(host, port) as client:
        outbox, inbox = client.reg_msgs(BUFFER.size), client.reg_msgs(BUFFER.size)
        source, sink = client.reg_read(SIZE), client.reg_write(SIZE)
        for text in texts:
            source.write(text)
            for offered in (source, sink):
                outbox.write(BUFFER.pack(offered.buf, offered.rkey, SIZE))
                client.post_recv(inbox)
                client.post_send(outbox)
                succeed(client.get_send_comp(PATIENCE))
                succeed(client.get_recv_comp(PATIENCE))
                time.sleep(0.02)  # rping's two threads share a state variable with no lock
            assert sink.read(SIZE).rstrip(b"\0") == text.encode()
        client.disconnect(timeout=PATIENCE)
        output = server.communicate(timeout=PATIENCE)[0]
    assert [line.partition("data: ")[2] for line in output.splitlines() if "ping data" in line] == texts


def test_our_server(host, rping):
    with listener_on(host) as listener:
        listener.listen()
        with rping(listener.local_address[1], "-c", "-V") as client, listener.get_request(PATIENCE) as server:
            outbox, inbox, text = server.reg_msgs(BUFFER.size), server.reg_msgs(BUFFER.size), server.reg_msgs(SIZE)
            server.post_recv(inbox)
            server.accept(timeout=PATIENCE)
            for transfer in [server.post_read, server.post_write] * ROUNDS:
                succeed(server.get_recv_comp(PATIENCE))
                address, key, length = BUFFER.unpack(inbox.read(BUFFER.size))
                server.post_recv(inbox)
                transfer(text, length, address, key, e.IBV_SEND_SIGNALED)
                succeed(server.get_send_comp(PATIENCE))
                server.post_send(outbox)
                server.get_send_comp(PATIENCE)  # the client may be gone before it acknowledges the last
            output = client.communicate(timeout=PATIENCE)[0]
            assert text.read(SIZE).startswith(b"rdma-ping-%d: " % (ROUNDS - 1))
    assert (client.returncode, output.count("ping data: rdma-ping-")) == (0, ROUNDS), output
