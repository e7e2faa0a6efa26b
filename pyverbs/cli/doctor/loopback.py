"""The last check: data moved between two QPs of one port."""

import os

import pyverbs
from pyverbs.cli.common.output import CommandError, describe
from pyverbs.cli.doctor.finding import Finding

_SIZE = 8192  # more than one packet at any MTU
_TIMEOUT = 10


def _transfer(device: str, port: int) -> None:
    with pyverbs.open_device(device, port) as ctx:
        pd, cq, out = pyverbs.PD(ctx), pyverbs.CQ(ctx, 4), pyverbs.Completions(1)
        near, far = (pd.create_qp(cq, max_send_wr=4, max_recv_wr=4) for _ in range(2))
        near.connect(far.endpoint())
        far.connect(near.endpoint())
        source, target = (pd.register(bytearray(_SIZE), remote_write=True, remote_read=True) for _ in range(2))

        def finish(operation: str, completions: int) -> None:
            for _ in range(completions):
                cq.wait(out, _TIMEOUT)
                out.check()
            if target.read(_SIZE) != source.read(_SIZE):
                raise CommandError(f"a {operation} completed, but its data did not arrive intact")
            source.write(os.urandom(_SIZE))

        source.write(os.urandom(_SIZE))
        near.write(source, target.remote())
        finish("write", 1)
        far.read(target, source.remote())
        finish("read", 1)
        far.recv(target)
        near.send(source)
        finish("send", 2)


def check_loopback(device: str, port: int) -> Finding:
    try:
        _transfer(device, port)
    except pyverbs.UnsupportedError as error:  # as on iWARP, or a device with no RC
        advice = "Try a connection through RDMA CM:"
        return Finding("warning", "loopback", f"no loopback transfer: {describe(error)}", advice, ("pyverbs ping",))
    except TimeoutError:
        return Finding("error", "loopback", f"a loopback transfer did not complete within {_TIMEOUT} s")
    except (pyverbs.PyverbsError, CommandError) as error:
        return Finding("error", "loopback", f"a loopback transfer failed: {describe(error)}")
    return Finding("ok", "loopback", "a loopback write, read and send arrived intact")
