"""counted.py STYLE COUNT: the writes of counted.c, on the direct path."""

import sys

import pyverbs

BATCH = 64


def run(style: str, count: int) -> None:
    ctx = pyverbs.open_device()
    pd, cq, out = pyverbs.PD(ctx), pyverbs.CQ(ctx, 256), pyverbs.Completions(BATCH)
    qp, mr, batch = pd.create_qp(cq), pd.register(data := bytearray(64), remote_write=True), pyverbs.SendBatch(BATCH)
    qp.connect(qp.endpoint())
    data[:8], local, remote = b"8 bytes!", mr[:8], mr.remote()[8:]
    for _ in range(BATCH):
        batch.write(local, remote)
    if style == "wait":
        for _ in range(count):
            qp.write(local, remote, wait=True)
    elif style == "poll":
        for _ in range(count):
            qp.write(local, remote)
            cq.poll_into(out)
    else:
        for _ in range(count // BATCH):
            qp.post_send(batch)
            cq.poll_into(out)
    assert data[8:16] == b"8 bytes!" and not any(wc.status for wc in out)


run(sys.argv[1], int(sys.argv[2]))
