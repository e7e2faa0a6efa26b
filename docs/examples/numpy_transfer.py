"""Moves a NumPy array from one process's memory into another's, with no copy on either side.

python numpy_transfer.py receive HOST PORT
python numpy_transfer.py send HOST PORT
"""

import json
import sys

import numpy as np
from numpy.typing import NDArray

import pyverbs


def send_array(conn: pyverbs.Connection, array: NDArray[np.generic]) -> None:
    conn.send(json.dumps({"dtype": array.dtype.str, "shape": array.shape}).encode())
    conn.send(np.ascontiguousarray(array).data)


def receive_array(conn: pyverbs.Connection) -> NDArray[np.generic]:
    header = json.loads(conn.recv())
    array = np.empty(header["shape"], header["dtype"])
    if conn.recv_into(array.data) != array.nbytes:
        raise ValueError("the array is shorter than its header says")
    return array


def main(role: str, host: str, port: int) -> None:
    if role == "receive":
        with pyverbs.listen(host, port) as listener:
            print("listening on port", listener.address[1], flush=True)
            with listener.accept() as conn:
                array = receive_array(conn)
        print(f"received {array.dtype} {array.shape}, sum {array.sum():.0f}")
    else:
        array = np.arange(256 * 512, dtype=np.float64).reshape(256, 512)
        with pyverbs.connect(host, port, timeout=30) as conn:
            send_array(conn, array)
        print(f"sent {array.dtype} {array.shape}, sum {array.sum():.0f}")


if __name__ == "__main__":
    if len(sys.argv) != 4 or sys.argv[1] not in ("receive", "send"):
        sys.exit(__doc__)
    main(sys.argv[1], sys.argv[2], int(sys.argv[3]))
