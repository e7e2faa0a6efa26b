"""For callgrind: `counted_pages.py EACH TOTAL` writes TOTAL scattered pages of 4 KiB, in jobs of EACH."""

import random
import sys
from array import array

from pyverbs import transfer

POOL, SIZE = 2048, 4096

each, total = map(int, sys.argv[1:])
with transfer.Engine("127.0.0.1") as engine:
    source, target = (memoryview(bytearray(POOL * SIZE)).cast("B", (POOL, SIZE)) for _ in range(2))
    local, remote = engine.register(source), engine.register(target, remote_write=True).remote()
    pages, slots = (array("q", random.Random(seed).sample(range(POOL), each)) for seed in range(2))
    peer = engine.connect(engine.address, None)
    for _ in range(total // each):
        peer.write(local, remote, pages=pages, remote_pages=slots).wait()
    assert engine.stats()["requests"] == total
