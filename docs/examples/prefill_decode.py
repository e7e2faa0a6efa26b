"""A prefill process hands the pages of a KV cache to a decode process, which names the slots that they go to.

python prefill_decode.py prefill HOST              prints its address
python prefill_decode.py decode HOST ADDRESS PROMPT...
"""

import json
import sys

import numpy as np
from numpy.typing import NDArray

from pyverbs import transfer

LAYERS, PAGES, TOKENS_A_PAGE, HEADS, HEAD_SIZE = 4, 64, 16, 2, 32


def new_cache() -> list[NDArray[np.float16]]:
    """An array for each layer. A page holds the keys and the values of 16 tokens."""
    return [np.zeros((PAGES, 2, TOKENS_A_PAGE, HEADS, HEAD_SIZE), np.float16) for _ in range(LAYERS)]


def places(tokens: bytes, pages: list[int]) -> list[tuple[int, int]]:
    """The page and the row of each token."""
    return [(pages[at // TOKENS_A_PAGE], at % TOKENS_A_PAGE) for at in range(len(tokens))]


def prefill(engine: transfer.Engine) -> None:
    cache = new_cache()
    pool = engine.register(cache)
    print(engine.address, flush=True)
    while True:
        note = engine.notification()
        request = json.loads(note.data)
        theirs, slots = transfer.RemoteRegion.from_bytes(bytes.fromhex(request["pool"])), request["slots"]
        pages = np.random.default_rng().permutation(PAGES)[: len(slots)].tolist()
        tokens = request["prompt"].encode()
        for number, layer in enumerate(cache):  # a model would compute these
            for token, (page, row) in zip(tokens, places(tokens, pages), strict=True):
                layer[page, :, row] = token + number
        job = note.peer.write(pool, theirs, pages=pages, remote_pages=slots, notify=request["id"].encode())
        try:
            job.wait()  # after which the pages are free for the next request
        except (ConnectionError, transfer.RevokedError) as error:
            print(error, file=sys.stderr)


def decode(engine: transfer.Engine, address: str, *prompts: str) -> None:
    cache = new_cache()
    pool = engine.register(cache, remote_write=True)
    peer = engine.connect(address)
    free, waiting = np.random.default_rng().permutation(PAGES).tolist(), {}
    for number, prompt in enumerate(prompts):
        slots = [free.pop() for _ in range(0, len(prompt.encode()), TOKENS_A_PAGE)]
        waiting[number] = prompt.encode(), slots
        request = {"id": str(number), "prompt": prompt, "slots": slots, "pool": pool.remote().to_bytes().hex()}
        peer.notify(json.dumps(request).encode())
    while waiting:
        number = int(engine.notification(timeout=60).data)
        tokens, slots = waiting.pop(number)
        seen = [int(cache[-1][page, 1, row, -1, -1]) - (LAYERS - 1) for page, row in places(tokens, slots)]
        print(f"request {number}, {len(slots)} pages a layer: {bytes(seen).decode()}")


if __name__ == "__main__":
    if len(sys.argv) < 3 or sys.argv[1] not in ("prefill", "decode"):
        sys.exit(__doc__)
    with transfer.Engine(sys.argv[2]) as engine:
        if sys.argv[1] == "prefill":
            prefill(engine)
        else:
            decode(engine, *sys.argv[3:])
