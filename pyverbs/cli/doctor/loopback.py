"""The last check: data moved between two QPs of one port."""

import os

import pyverbs
from pyverbs.cli.common.abilities import Abilities
from pyverbs.cli.common.output import CommandError, describe
from pyverbs.cli.doctor.finding import Finding
from pyverbs.cmid import has_cm

_SIZE = 8192  # more than one packet at any MTU
_TIMEOUT = 10
_SECURITY_GROUP = "An EFA's security group must allow all traffic from and to itself."


def _transfer(device: str, port: int) -> list[str]:
    """Returns the operations that the device has, all of which have worked."""
    with pyverbs.open_device(device, port) as ctx:
        pd, cq, out = pyverbs.PD(ctx), pyverbs.CQ(ctx, 4), pyverbs.Completions(1)
        near, far = (pd.create_qp(cq, max_send_wr=4, max_recv_wr=4) for _ in range(2))
        near.connect(far.endpoint())
        far.connect(near.endpoint())
        able, done = Abilities.of(near, port), []
        size, access = min(_SIZE, able.send), {"remote_write": bool(able.write), "remote_read": bool(able.read)}
        source, target = (pd.register(bytearray(size), **access) for _ in range(2))

        def finish(operation: str, completions: int) -> None:
            for _ in range(completions):
                cq.wait(out, _TIMEOUT)
                out.check()
            if target.read(size) != source.read(size):
                raise CommandError(f"a {operation} completed, but its data did not arrive intact")
            source.write(os.urandom(size))
            done.append(operation)

        source.write(os.urandom(size))
        if able.write:
            near.write(source, target.remote())
            finish("write", 1)
        if able.read:
            far.read(target, source.remote())
            finish("read", 1)
        far.recv(target)
        near.send(source)
        finish("send", 2)
        return done


def check_loopback(device: str, port: int) -> Finding:
    cure = None if has_cm(device) else _SECURITY_GROUP
    try:
        *first, last = done = _transfer(device, port)
    except pyverbs.UnsupportedError as error:  # as on iWARP
        advice = "Try a connection through RDMA CM:"
        return Finding("warning", "loopback", f"no loopback transfer: {describe(error)}", advice, ("pyverbs ping",))
    except TimeoutError:
        return Finding("error", "loopback", f"a loopback transfer did not complete within {_TIMEOUT} s", cure)
    except (pyverbs.PyverbsError, CommandError) as error:
        return Finding("error", "loopback", f"a loopback transfer failed: {describe(error)}", cure)
    message = f"a loopback {', '.join(first)}{' and ' * bool(first)}{last} arrived intact"
    if lacking := [operation for operation in ("write", "read") if operation not in done]:
        advice = "An EFA has those from some generation on, and libefa has write from rdma-core 46 on."
        return Finding("warning", "loopback", f"{message}, but there is no RDMA {' or '.join(lacking)}", advice)
    return Finding("ok", "loopback", message)
