"""Immediate data and both atomics, against another copy of this program or against uDAPL's C program dtestx.

python dat_extensions.py ADAPTER          # the server
python dat_extensions.py ADAPTER HOST     # the client
"""

import argparse
import socket
import struct
import sys
import time

import pyverbs
from pyverbs import dat
from pyverbs.dat import EventNumber, IBType, Privilege, Stream

# These, and the numbers below, are dtestx's.
TCP_PORT = 15828
CONN_QUAL = 31112
SIZE = 256
TRIPLET = struct.Struct(">QII")

PATIENCE = 30.0


def greeting(ia: dat.IA) -> bytes:
    """What the C programs tell each other over TCP: an IPv4 address as a number in host order, and the adapter."""
    if ia.address is None:
        sys.exit(f"{ia.name} has no IPv4 address; name an entry of dat.conf that gives its network interface")
    number = int.from_bytes(socket.inet_aton(ia.address), sys.byteorder)
    return f"0000:00000000:00000000:{number:08x}:{ia.name}".encode().ljust(128, b"\0")[:128]


def dial(host: str) -> socket.socket:
    deadline = time.monotonic() + PATIENCE
    while True:
        try:
            return socket.create_connection((host, TCP_PORT), PATIENCE)
        except ConnectionRefusedError:
            if time.monotonic() > deadline:
                raise
            time.sleep(0.1)


def connect(ep: dat.EP, host: str, conn_qual: int, private_data: bytes) -> dat.ConnectionEvent:
    """Tries again if nobody listens: the C servers begin to only after their greeting."""
    deadline = time.monotonic() + PATIENCE
    while True:
        ep.connect(host, conn_qual, private_data, PATIENCE)
        event: dat.ConnectionEvent = ep.connect_evd.wait()
        if event.event_number != EventNumber.CONNECTION_EVENT_NON_PEER_REJECTED or time.monotonic() > deadline:
            event.check()
            return event
        ep.reset()
        time.sleep(0.1)


def expect(what: str, found: object, wanted: int) -> None:
    if found != wanted:
        sys.exit(f"FAILED: {what} is {found}, not {wanted}")
    print(f"{what}: {wanted:#x}")


class Peer:
    def __init__(self, ia: dat.IA) -> None:
        self.ia, pz = ia, dat.PZ(ia)
        self.receives, self.requests = dat.EVD(ia, 8, Stream.DTO), dat.EVD(ia, 8, Stream.DTO)
        self.ep = dat.EP(pz, self.receives, self.requests, dat.EVD(ia, 8, Stream.CONNECTION))
        self.outbox, self.inbox = dat.LMR(pz, bytearray(SIZE)), dat.LMR(pz, bytearray(SIZE))
        self.result = dat.LMR(pz, bytearray(8))
        self.target = dat.LMR(pz, bytearray(SIZE), Privilege.ALL | Privilege.REMOTE_ATOMIC)
        self.word = self.target.view.cast("Q")

    def serve(self) -> None:
        arrivals = dat.EVD(self.ia, 1, Stream.CR)
        hello = greeting(self.ia)
        with dat.PSP(self.ia, CONN_QUAL, arrivals), socket.create_server((self.ia.address, TCP_PORT)) as listener:
            print(f"listening at {self.ia.address}", flush=True)
            with listener.accept()[0] as tcp:
                tcp.settimeout(PATIENCE)
                tcp.sendall(hello)
                tcp.makefile("rb").read(128)
            arrivals.wait(PATIENCE).cr.accept(self.ep, bytes(4))
        self.ep.connect_evd.wait(PATIENCE).check()

    def call(self, host: str) -> None:
        with dial(host) as tcp:
            tcp.makefile("rb").read(128)
            tcp.sendall(greeting(self.ia))
        connect(self.ep, host, CONN_QUAL, bytes(4))

    def swap_triplets(self) -> None:
        self.ep.post_recv(self.inbox, "triplet")
        self.ep.post_recv(self.inbox, "immediate data")
        ours = self.target.remote()
        TRIPLET.pack_into(self.outbox.view, 0, ours.addr, ours.length, ours.rkey)
        self.ep.post_send(self.outbox[: TRIPLET.size])
        self.requests.wait(PATIENCE).check()
        self.receives.wait(PATIENCE).check()
        self.remote = pyverbs.RemoteBuffer(*TRIPLET.unpack_from(self.inbox.view))

    def write_immediate(self, ours: int, theirs: int, then_hold: int) -> None:
        self.outbox.view[:] = b"written by Python".ljust(SIZE, b"\0")
        self.ep.post_rdma_write_immed(self.outbox, self.remote, ours)
        event = self.receives.wait(PATIENCE)
        event.check()
        self.word[0] = then_hold  # at once: dtestx allows a second for this
        expect("the event's type", event.type, IBType.RDMA_WRITE_IMMED_DATA)
        expect("immediate data", event.immediate, theirs)
        self.requests.wait(PATIENCE).check()

    def original(self) -> int | None:
        event: dat.atomics.Atomic = self.requests.wait(PATIENCE)
        event.check()
        return event.original

    def cmp_and_swap(self, compare: int, swap: int, found: int) -> None:
        self.until(self.remote, found)
        self.ep.post_cmp_and_swap(compare, swap, self.result, self.remote)
        expect("compare and swap found", self.original(), found)

    def add_twice(self, add: int, found: int) -> None:
        for turn in range(2):
            self.ep.post_fetch_and_add(add, self.result, self.remote)
            expect("fetch and add found", self.original(), found + turn * add)

    def until(self, remote: pyverbs.RemoteBuffer | None, wanted: int) -> None:
        """Waits for the peer's word, or with None for ours. dtestx keeps in step by sleeping; we watch it instead."""
        deadline = time.monotonic() + PATIENCE
        while (found := self.word[0] if remote is None else self.read_word(remote)) != wanted:
            if time.monotonic() > deadline:
                sys.exit(f"FAILED: the word stays {found:#x}, and should become {wanted:#x}")
            time.sleep(0.01)

    def read_word(self, remote: pyverbs.RemoteBuffer) -> int:
        self.ep.post_rdma_read(self.result, remote)
        self.requests.wait(PATIENCE).check()
        return self.result.view.cast("Q")[0]

    def leave(self) -> None:
        time.sleep(0.2)  # for the answer to the peer's last atomic to reach it
        self.ep.disconnect(dat.Close.GRACEFUL)
        self.ep.connect_evd.wait(PATIENCE).check()


def server(peer: Peer) -> None:
    peer.serve()
    peer.swap_triplets()
    peer.write_immediate(0x1111, 0x7777, then_hold=0x12345)
    peer.cmp_and_swap(0x654321, 0x6789A, found=0x54321)  # which differs, so nothing is swapped
    peer.until(None, 0x98765)
    peer.word[0] = 0x10
    peer.until(peer.remote, 0x100)
    peer.add_twice(0x100, found=0x100)
    peer.until(None, 0x30)


def client(peer: Peer, host: str) -> None:
    peer.call(host)
    peer.swap_triplets()
    peer.write_immediate(0x7777, 0x1111, then_hold=0x54321)
    peer.cmp_and_swap(0x12345, 0x98765, found=0x12345)
    peer.until(peer.remote, 0x10)
    expect("our word, after the server's failed swap", peer.word[0], 0x54321)
    peer.word[0] = 0x100
    peer.add_twice(0x10, found=0x10)
    peer.until(None, 0x300)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("adapter", help="a device, or an entry of dat.conf")
    parser.add_argument("host", nargs="?", help="the server's address; leave it out to be the server")
    options = parser.parse_args()
    try:
        with dat.IA(options.adapter, require={"atomics": (1, 0), "immediate": (1, 0)}) as ia:
            peer = Peer(ia)
            if options.host is None:
                server(peer)
            else:
                client(peer, options.host)
            peer.leave()
    except (dat.DATError, OSError) as error:
        sys.exit(f"FAILED: {error}")
    print("PASSED")


if __name__ == "__main__":
    main()
