"""wait=True: a request posted and waited for in one call."""

import select
import signal
import threading
import weakref

import pytest

import pyverbs as v
from pyverbs import enums as e
from tests.support.pairs import PATIENCE, Side, connect

pytestmark = pytest.mark.isolated

# A slice takes the shortcut, and a list the general method.
SHAPES = pytest.mark.parametrize("shape", [lambda part: part, lambda part: [part]], ids=["slice", "list"])


class Buffer(bytearray):
    """Can be weakly referenced."""


def polled(side):
    return side.cq.poll(64)[1]


@SHAPES
@pytest.mark.parametrize("hold_gil", [False, True])
def test_the_bytes_have_moved_and_nothing_shows_in_the_cq(pd, shape, hold_gil):
    a, b = connect(Side(pd, hold_gil=hold_gil), Side(pd))
    a.data[:8] = b"8 bytes!"
    b.qp.recv(b.mr[100:108], wr_id=5)
    assert a.qp.write(shape(a.mr[:8]), b.remote, wait=True) is None
    assert a.qp.send(shape(a.mr[:8]), wait=True, timeout=PATIENCE) is None
    assert a.qp.read(shape(a.mr[8:16]), b.remote, wait=True, timeout=float(PATIENCE), wr_id=1) is None
    assert [wc.wr_id for wc in b.reap()] == [5]
    assert a.data[8:16] == b.data[:8] == b.data[100:108] == b"8 bytes!"
    assert polled(a) == []


def test_atomics_return_the_old_value(pair, need):
    need("atomics")
    a, b = pair
    assert a.qp.fetch_add(a.mr[8:16], b.remote, -1, wait=True) == 0
    assert a.qp.compare_swap([a.mr[:0], a.mr[16:24]], b.remote, -1, 7, wait=True) == 2**64 - 1
    assert a.qp.fetch_add(a.pd.register(bytearray(8)), b.remote, wait=True, timeout=PATIENCE) == 7
    assert a.qp.fetch_add(a.mr[:8], b.remote) is None
    assert len(a.reap()) == 1


@pytest.mark.need("order")
def test_other_completions_stay_in_order(pair):
    a, b = pair
    for number in range(100):
        a.qp.write(a.mr[:8], b.remote, wr_id=number, signaled=number % 3 != 1)
        if number % 40 == 39:
            a.qp.write(a.mr[:8], b.remote, wr_id=1000, wait=True)
    a.qp.write(a.mr[:8], b.remote, wait=True)
    found = a.cq.poll(10)[1] + a.reap(20) + polled(a)
    assert [wc.wr_id for wc in found] == [number for number in range(100) if number % 3 != 1]
    assert {(wc.status, wc.opcode, wc.qp_num) for wc in found} == {(0, e.IBV_WC_RDMA_WRITE, a.qp.qp_num)}


def test_it_frees_its_slot_and_those_of_unsignaled_requests(pd):
    a, b = connect(Side(pd, cqe=2, max_send_wr=2), Side(pd))
    for number in range(50):
        a.data[0] = number
        a.qp.write(a.mr[:1], b.remote, signaled=False)
        a.qp.read(a.mr[1:2], b.remote, wait=True)
        assert (a.data[1] if a.qp.ordered else b.data[0]) == number  # on EFA the read may overtake the write


@SHAPES
def test_a_failure_is_raised_and_not_left_in_the_cq(pair, shape):
    a, b = pair
    forbidden = b.pd.register(bytearray(8)).remote()
    with pytest.raises(v.CompletionError) as caught:
        a.qp.read(shape(a.mr[:8]), forbidden, wr_id=2**64 - 1, wait=True, timeout=PATIENCE)
    error = caught.value
    assert (error.wr_id, error.opcode, error.qp_num) == (2**64 - 1, e.IBV_WC_RDMA_READ, a.qp.qp_num)
    assert error.status != e.IBV_WC_SUCCESS
    assert polled(a) == []


@SHAPES
@pytest.mark.parametrize(
    ("options", "cure"),
    [
        ({"wait": True, "signaled": False}, "signaled=False"),
        ({"timeout": 1}, "wait=True"),
        ({"timeout": 0.5, "wait": False}, "wait=True"),
        ({"wait": True, "timeout": -1.0}, "0 or more"),
        ({"wait": True, "timeout": float("nan")}, "0 or more"),
        ({"wait": True, "wr_id": -1}, "between 0 and"),
    ],
)
def test_options_that_make_no_sense_post_nothing(pair, shape, options, cure):
    a, b = pair
    a.data[:8] = b"not sent"
    for call in (a.qp.write, a.qp.read, a.qp.fetch_add, lambda local, _, **more: a.qp.send(local, **more)):
        with pytest.raises(v.ArgumentError, match=cure):
            call(shape(a.mr[:8]), b.remote, **options)
    a.qp.read(a.mr[8:16], b.remote, wait=True)
    assert a.data[:16] == b"not sent" + bytes(8)
    assert polled(a) == []


def test_a_refused_post_raises_as_without_a_wait(pd):
    side = Side(pd, max_send_wr=1)
    with pytest.raises(v.PyverbsRDMAError, match=r"connect"):
        side.qp.write(side.mr[:8], side.remote, wait=True)
    connect(side, peer := Side(pd))
    side.qp.write(side.mr[:8], peer.remote, wr_id=1)
    with pytest.raises(v.QueueFullError):
        side.qp.write(side.mr[:8], peer.remote, wait=True)
    assert [wc.wr_id for wc in side.reap()] == [1]


def interrupted_send(side, how, buffer):
    """The peer has no receive, so the send stays in flight."""
    if how == "timeout":
        with pytest.raises(v.WaitTimeoutError, match="request 9 "):
            side.qp.send(side.pd.register(buffer), wr_id=9, wait=True, timeout=0.01)
    else:
        signal.signal(signal.SIGALRM, signal.default_int_handler)
        with pytest.raises(KeyboardInterrupt):
            local = side.pd.register(buffer)[:]
            signal.setitimer(signal.ITIMER_REAL, 0.2)
            side.qp.send(local, wr_id=9, wait=True)


@pytest.mark.parametrize("how", ["timeout", "ctrl-c"])
def test_an_abandoned_request_goes_on_and_holds_its_buffer(pair, need, how):
    need("rnr")
    a, b = pair
    buffer = Buffer(b"still arrives")
    alive = weakref.ref(buffer)
    interrupted_send(a, how, buffer)
    del buffer
    assert alive() is not None
    b.qp.recv(b.mr)
    b.reap()
    assert b.data[:13] == b"still arrives"
    a.qp.write(a.mr[:1], b.remote, wait=True)
    assert alive() is None
    assert polled(a) == []


@pytest.mark.parametrize("how", ["timeout", "ctrl-c"])
def test_the_failure_of_an_abandoned_request_shows_in_the_cq(pair, need, how):
    need("rnr")
    a, b = pair
    interrupted_send(a, how, bytearray(16))
    b.qp.recv(b.mr[:1])
    assert a.failure().wr_id == 9


@pytest.mark.parametrize("end", ["close", "reset", "close the CQ"])
def test_a_wait_ends_with_its_qp(pair, need, end):
    need("rnr")
    a, _ = pair

    def finish(*_):
        if end == "reset":
            a.qp.modify(v.QPAttr(qp_state=e.IBV_QPS_RESET), e.IBV_QP_STATE)
        else:
            (a.qp if end == "close" else a.cq).close()

    signal.signal(signal.SIGALRM, finish)
    signal.setitimer(signal.ITIMER_REAL, 0.2)
    with pytest.raises(v.PyverbsError, match="was reset" if end == "reset" else "is closed"):
        a.qp.send(a.mr[:8], wait=True, timeout=PATIENCE)


def test_threads_that_share_a_qp_each_get_their_own_answer(pair):
    a, b = pair
    rounds, wrong, seen = 100, [], []
    b.data[:] = bytes(range(256)) * 16

    def read(index):
        for number in range(rounds):
            a.qp.read(a.mr[index : index + 1], b.remote[number + 1 :], wait=True, timeout=PATIENCE)
            if a.data[index] != number + 1:
                wrong.append((index, number))

    threads = [threading.Thread(target=read, args=(index,)) for index in range(3)]
    for thread in threads:
        thread.start()
    for number in range(rounds):
        a.qp.write(a.mr[100:101], b.remote[4000:], wr_id=number)
        seen += a.reap()
    for thread in threads:
        thread.join()
    assert wrong == []
    assert [wc.wr_id for wc in seen] == list(range(rounds))


def test_a_datagram_can_be_waited_for(pd, need):
    need("ud")
    side = Side(pd, qp_type=e.IBV_QPT_UD)
    own = side.qp.endpoint()
    side.qp.recv(side.mr[100:200], wr_id=3)
    side.data[:8] = b"datagram"
    side.qp.send(side.mr[:8], to=own, wait=True)
    assert [wc.wr_id for wc in side.reap()] == [3]
    assert side.data[140:148] == b"datagram"


@pytest.mark.need("channels")
def test_the_users_channel_keeps_its_event(ctx, pd, need):
    need("rnr")
    channel, peer = v.CompChannel(ctx), Side(pd)
    cq = v.CQ(ctx, 16, channel=channel)
    qp = pd.create_qp(cq)
    ours, theirs = qp.endpoint(), peer.qp.endpoint()
    qp.connect(theirs)
    peer.qp.connect(ours)
    qp.recv(peer.mr[:8], wr_id=5)
    cq.req_notify()
    threading.Timer(0.05, lambda: (peer.qp.send(peer.mr[8:16], wait=True), peer.qp.recv(peer.mr[16:24]))).start()
    qp.send(peer.mr[24:32], wait=True, timeout=PATIENCE)
    assert select.select([channel], [], [], 0)[0]
    assert [wc.wr_id for wc in cq.poll(4)[1]] == [5]


def test_threads_that_exit_ends_leave_nothing_in_the_ring(run_python):
    result = run_python("""
        import threading, time, pyverbs

        ctx = pyverbs.open_device("shm0")
        pd, cq = pyverbs.PD(ctx), pyverbs.CQ(ctx, 64)
        qp, mr = pd.create_qp(cq), pd.register(bytearray(8))
        qp.connect(qp.endpoint())
        for _ in range(12):  # more stacks than glibc keeps
            threading.Thread(target=qp.send, args=[mr[:]], kwargs={"wait": True}, daemon=True).start()
        time.sleep(0.2)

        class Late:
            def __del__(self, sleep=time.sleep, close=qp.close, say=print):
                sleep(0.5)
                close()
                say("closed")

        late = Late()
    """)
    assert (result.returncode, result.stdout) == (0, "closed\n")
