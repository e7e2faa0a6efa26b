"""Completions that a provider repeats, or gives late."""

SETUP = """
    from pyverbs import *
    from pyverbs import enums as e
    from tests.support.null_device.scripted import ScriptedProvider

    ctx = open_device()
    pd, cq = PD(ctx), CQ(ctx, 64)
    qp, mr, remote = pd.create_qp(cq), pd.register(bytearray(64)), RemoteBuffer(4096, 64, 7)
    qp.connect(qp.endpoint())
    provider = ScriptedProvider(qp)
    polled = lambda: [wc.wr_id for wc in cq.poll(8)[1]]
"""


def test_one_that_is_reported_twice_shows_once(run_on_null):
    source = """
        for number in (1, 2):
            qp.write(mr[:8], remote, wr_id=number)
        for index in (0, 0, 1, 0, 1):
            provider.complete(provider.sends[index])
        print(polled())
    """
    assert run_on_null(SETUP, source) == "[1, 2]\n"


def test_one_from_before_a_reset_is_not_taken_for_a_new_requests(run_on_null):
    source = """
        qp.write(mr[:8], remote, wr_id=1)
        qp.modify(QPAttr(qp_state=e.IBV_QPS_RESET), e.IBV_QP_STATE)
        qp.connect(qp.endpoint())
        qp.write(mr[:8], remote, wr_id=2)
        provider.complete(provider.sends[0])
        print(polled())
        provider.complete(provider.sends[1])
        print(polled())
    """
    assert run_on_null(SETUP, source) == "[]\n[2]\n"
