"""Agents on UD QPs, with a thread that polls for them as a program would."""

import contextlib
import threading

import pytest

import pyverbs
from pyverbs import enums, mad
from tests.mad.protocol.network import request
from tests.support.features import need_qp_type, why_not

PATIENT = {"timeout_ms": 20_000, "retries": 5}  # an emulated guest can stall for seconds


def to(agent, data=b"", method=mad.Method.SET, **options):
    """A vendor's request for this agent."""
    return request(data, method, **PATIENT | agent.address.message_options() | options)


@contextlib.contextmanager
def redirected(pd, depth=128, **options):
    need_qp_type(pd.context, enums.IBV_QPT_UD)
    if reason := why_not(pd.context.name, ["grh"]):
        pytest.skip(reason)
    stop = threading.Event()

    def poll():
        out = pyverbs.Completions(64)
        while not stop.is_set():
            with contextlib.suppress(TimeoutError):
                for index in range(cq.wait(out, timeout=0.02)):
                    assert agent.process_wc(out[index])

    with (
        pyverbs.CQ(pd.context, 2 * depth) as cq,
        pd.create_qp(cq, qp_type=enums.IBV_QPT_UD, max_send_wr=depth, max_recv_wr=depth) as qp,
        mad.redirect(qp, **options) as agent,
    ):
        thread = threading.Thread(target=poll)
        thread.start()
        try:
            yield agent
        finally:
            stop.set()
            thread.join()
