"""A service in two processes: the front sends each client on to the worker. Usage: mad_redirect.py [DEVICE]"""

import multiprocessing
import os
import sys
from collections.abc import Callable
from contextlib import suppress
from multiprocessing.connection import Connection

import pyverbs
from pyverbs import enums, mad

VENDOR, OUI, WHO_ARE_YOU = 0x33, 0x123456, 0x10


def datagram_qp(pd: pyverbs.PD, cq: pyverbs.CQ) -> pyverbs.QP:
    qp = pd.create_qp(cq, qp_type=enums.IBV_QPT_UD, max_send_wr=64, max_recv_wr=64)
    qp.endpoint()  # with a Q_Key that needs no privilege
    return qp


def poll(cq: pyverbs.CQ, agents: list[mad.RedirectedAgent], until: Callable[[], object]) -> None:
    found = pyverbs.Completions(64)
    while not until():
        with suppress(TimeoutError):
            cq.wait(found, timeout=0.1)
            for wc in found:
                any(agent.process_wc(wc) for agent in agents)


def work(device: str | None, front: Connection) -> None:
    def answer(agent: mad.Agent, request: mad.Message) -> None:
        agent.reply(request, os.getpid().to_bytes(4, "big"))

    ctx = pyverbs.open_device(device)
    pd, cq = pyverbs.PD(ctx), pyverbs.CQ(ctx, 256)
    with mad.redirect(datagram_qp(pd, cq), recv_handler=answer) as worker:
        front.send_bytes(worker.address.to_bytes())
        poll(cq, [worker], until=front.poll)  # the front closes the pipe when it is done


def main(device: str | None = None) -> None:
    pipe, theirs = multiprocessing.Pipe()
    process = multiprocessing.get_context("spawn").Process(target=work, args=(device, theirs))
    process.start()
    theirs.close()
    with pipe:
        worker = mad.Address.from_bytes(pipe.recv_bytes())
        ctx = pyverbs.open_device(device)
        pd, cq = pyverbs.PD(ctx), pyverbs.CQ(ctx, 256)
        responses: list[mad.Message] = []
        with (
            mad.redirect(datagram_qp(pd, cq), recv_handler=lambda a, got: a.reply_redirect(got, worker)) as front,
            mad.redirect(datagram_qp(pd, cq), recv_handler=lambda _, got: responses.append(got)) as client,
        ):
            where = front.address.message_options()
            request = mad.Message.build(VENDOR, mad.Method.GET, WHO_ARE_YOU, oui=OUI, timeout_ms=5000, **where)
            client.post_send(request)
            poll(cq, [front, client], until=lambda: request.status is not mad.Status.PENDING)
            request.check()
    process.join()
    pid = int.from_bytes(responses[0].data[:4], "big")
    print(f"asked process {os.getpid()}, answered by process {pid}; the worker was {process.pid}")


if __name__ == "__main__":
    main(*sys.argv[1:2])
