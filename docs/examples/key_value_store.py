"""A key-value store. A put is a message to the server; a get reads the server's memory, and runs no code there.

python key_value_store.py serve HOST PORT
python key_value_store.py put HOST PORT KEY VALUE
python key_value_store.py get HOST PORT KEY
"""

import contextlib
import json
import struct
import sys
import threading
import zlib

import pyverbs

SLOTS, SLOT_SIZE = 1024, 256  # a key has one slot, and evicts what was there
# A read can overlap a put, so each entry has a checksum. An empty slot is all zeros, which is a valid one.
HEADER = struct.Struct(">IH")  # checksum, length


def place_of(key: str) -> int:
    return zlib.crc32(key.encode()) % SLOTS * SLOT_SIZE


def serve_client(conn: pyverbs.Connection, table: bytearray) -> None:
    with conn, contextlib.suppress(ConnectionError):
        mr = conn.register(table, remote_read=True)
        conn.send(mr.remote().to_bytes())
        for entry in conn:
            key, _ = json.loads(entry)
            mr.write(HEADER.pack(zlib.crc32(entry), len(entry)) + entry, offset=place_of(key))
            conn.send(b"stored")


def serve(host: str, port: int) -> None:
    table = bytearray(SLOTS * SLOT_SIZE)
    with pyverbs.listen(host, port, max_message_size=SLOT_SIZE - HEADER.size) as listener:
        print("listening on port", listener.address[1], flush=True)
        while True:
            threading.Thread(target=serve_client, args=(listener.accept(), table), daemon=True).start()


class Cache:
    def __init__(self, conn: pyverbs.Connection) -> None:
        self.conn, self.table = conn, pyverbs.RemoteBuffer.from_bytes(conn.recv())
        self.slot = conn.register(bytearray(SLOT_SIZE))

    def put(self, key: str, value: str) -> None:
        self.conn.send(json.dumps([key, value]).encode())
        self.conn.recv()

    def get(self, key: str) -> str | None:
        self.conn.read(self.slot, self.table[place_of(key) :])
        slot = self.slot.read(SLOT_SIZE)
        checksum, length = HEADER.unpack_from(slot)
        entry = slot[HEADER.size :][:length]
        if not entry or zlib.crc32(entry) != checksum:  # half-written counts as a miss
            return None
        found, value = json.loads(entry)
        return str(value) if found == key else None


if __name__ == "__main__":
    match sys.argv[1:]:
        case ["serve", host, port]:
            serve(host, int(port))
        case ["put", host, port, key, value]:
            with pyverbs.connect(host, port, timeout=30) as conn:
                Cache(conn).put(key, value)
        case ["get", host, port, key]:
            with pyverbs.connect(host, port, timeout=30) as conn:
                print(repr(Cache(conn).get(key)))
        case _:
            sys.exit(__doc__)
