"""A trainer pushes its state_dict to several workers, into their models' own tensors.

python push_weights.py worker HOST                 prints an offer
python push_weights.py trainer HOST OFFER...

The state_dict here has NumPy arrays; that of a torch.nn.Module works as it is.
"""

import asyncio
import sys
from typing import Any

import numpy as np
from numpy.typing import NDArray

from pyverbs import transfer

STEPS = 3


def new_state_dict() -> dict[str, NDArray[Any]]:
    return {
        "embedding.weight": np.zeros((1000, 64), np.float16),
        "head.weight": np.zeros((10, 64), np.float32),
        "head.bias": np.zeros(10, np.float32),
        "norm.num_batches_tracked": np.zeros((), np.int64),
    }


def worker(engine: transfer.Engine) -> None:
    state = new_state_dict()
    weights = engine.register(list(state.values()), remote_write=True)
    print(f"{engine.address},{weights.remote().to_bytes().hex()}", flush=True)
    for _ in range(STEPS):
        note = engine.notification(timeout=60)
        print(note.data.decode(), "sums to", sum(int(value.sum(dtype=float)) for value in state.values()), flush=True)
        # Nothing stops a push in the middle of our work, so the trainer waits for this.
        note.peer.notify(b"ready").wait()


async def push(weights: transfer.Region, workers: list[tuple[transfer.Peer, transfer.RemoteRegion]], step: int) -> None:
    await asyncio.gather(*(peer.write(weights, theirs, notify=b"step %d" % step) for peer, theirs in workers))


def trainer(engine: transfer.Engine, *offers: str) -> None:
    state, workers = new_state_dict(), []
    weights = engine.register(list(state.values()))
    for address, region in (offer.split(",") for offer in offers):
        workers.append((engine.connect(address), transfer.RemoteRegion.from_bytes(bytes.fromhex(region))))
    for step in range(1, STEPS + 1):
        for value in state.values():
            value += 1  # in place, as an optimizer does
        asyncio.run(push(weights, workers, step))
        for _ in workers:
            engine.notification(timeout=60)
    print(f"pushed {engine.stats()['bytes']} bytes to {len(workers)} workers")


if __name__ == "__main__":
    if len(sys.argv) < 3 or sys.argv[1] not in ("worker", "trainer"):
        sys.exit(__doc__)
    with transfer.Engine(sys.argv[2]) as engine:
        if sys.argv[1] == "worker":
            worker(engine)
        else:
            trainer(engine, *sys.argv[3:])
