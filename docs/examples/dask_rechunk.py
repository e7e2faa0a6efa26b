"""Four Dask workers turn an array's chunks from rows into columns, so each sends to all the others, by RDMA.

python dask_rechunk.py HOST [SIDE]      HOST is an address of an RDMA device here; 127.0.0.1 needs PYVERBS_BACKEND=shm
"""

# Dask has few annotations.
# mypy: allow-untyped-calls

import sys

import dask.array as da
import numpy as np
from distributed import Client, LocalCluster

WORKERS = 4


def main(host: str, side: int = 2048) -> None:
    cluster = LocalCluster(n_workers=WORKERS, threads_per_worker=1, protocol="rdma", host=host, dashboard_address=None)
    with cluster, Client(cluster) as client:
        values = np.arange(side * side).reshape(side, side)
        blocks = np.array_split(values, WORKERS)
        futures = client.scatter(blocks)
        rows = [
            da.from_delayed(future, block.shape, block.dtype) for future, block in zip(futures, blocks, strict=True)
        ]
        columns = da.concatenate(rows).rechunk((-1, len(blocks[0])))
        np.testing.assert_array_equal(columns.compute(), values)
        print(f"rechunked {values.nbytes >> 10} KiB from {rows[0].shape} to {columns.chunksize} on:")
        print(*client.nthreads(), sep="\n")


if __name__ == "__main__":
    if len(sys.argv) not in (2, 3):
        sys.exit(__doc__)
    main(sys.argv[1], *map(int, sys.argv[2:]))
