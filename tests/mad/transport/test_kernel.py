"""Agents on the kernel's QP1."""

import contextlib
import os
import queue
import random
import runpy
from concurrent.futures import ThreadPoolExecutor

import pytest

import pyverbs
from pyverbs import mad
from pyverbs.mad import Method
from tests.mad.protocol.network import OUI, VENDOR
from tests.mad.simulator import ROOT
from tests.mad.transport.datagrams import redirected, to
from tests.mad.transport.kernel_rmpp import KernelRmpp

SERVICE = {"mgmt_class": VENDOR, "class_version": 1, "oui": OUI}
RMPP = {VENDOR: [Method.SET, Method.GET_RESP]}
MEGABYTE = random.Random(0).randbytes(1 << 20)


@pytest.fixture
def register(device, need):
    need("ud")
    if not os.path.isdir(f"/sys/class/infiniband/{device}"):
        pytest.skip(f"{device} has no QP1")
    with contextlib.ExitStack() as stack:
        yield lambda **options: stack.enter_context(mad.register(device, 1, mad.QPType.GSI, **options))


def serve(register, method, answer, **options):
    return register(**SERVICE, methods=[method], recv_handler=lambda a, m: a.reply(m, answer(m.data)), **options)


def test_agents_share_a_class_and_exchange_requests(register):
    one, other = serve(register, Method.GET, bytes.upper), serve(register, Method.SET, bytes.title)
    assert one.request(to(other, b"ab", Method.SET)).data[:2] == b"Ab"
    assert other.request(to(one, b"ab", Method.GET)).data[:2] == b"AB"
    results = register().request_many([to(one, b"a%d" % n, Method.GET) for n in range(20)])
    assert [each.data.rstrip(b"\0") for each in results] == [b"A%d" % n for n in range(20)]


def test_an_agent_shows_what_it_was_made_with(register, device):
    made = register(send_handler=print, recv_handler=max, context=7)
    assert (made.device, made.qp, made.send_handler, made.recv_handler, made.context) == (device, 1, print, max, 7)


def test_an_overlap_names_the_method_and_closing_frees_it(register):
    first = register(**SERVICE, methods=[Method.SET])
    with pytest.raises(mad.MethodInUseError, match=r"receives method SET \(0x02\) of class 0x33"):
        register(**SERVICE, methods=[Method.GET, Method.SET])
    first.close()
    assert register().request(to(serve(register, Method.SET, bytes.upper), b"x")).data[:1] == b"X"


def test_timeouts_retries_and_close(register):
    asked, ended = queue.Queue(), []
    deaf = register(**SERVICE, methods=[Method.SET], recv_handler=lambda _, message: asked.put(message))
    client = register(send_handler=lambda _, sent: ended.append(sent.status))
    with pytest.raises(mad.MadTimeoutError, match="3 tries of 100 ms"):
        client.request(to(deaf, timeout_ms=100, retries=2))
    assert len({asked.get(timeout=30).header.transaction_id for _ in range(3)}) == 1
    client.post_send(to(deaf))
    client.close()
    assert ended == [mad.Status.CANCELLED]


def test_our_client_sends_the_kernels_rmpp_a_megabyte_and_gets_one(register, device):
    client = register(rmpp=RMPP)
    with contextlib.closing(KernelRmpp(device, [Method.GET, Method.SET])) as kernel, ThreadPoolExecutor() as pool:
        response = pool.submit(client.request, to(client, MEGABYTE))
        received, data = kernel.receive()
        assert data == MEGABYTE
        kernel.reply(received, MEGABYTE[::-1])
        assert response.result().data == MEGABYTE[::-1]


def test_our_service_answers_a_client_of_the_kernels_rmpp(register, device):
    server = register(
        **SERVICE, methods=[Method.GET, Method.SET], rmpp=RMPP, recv_handler=lambda a, m: a.reply(m, m.data[::-1])
    )
    with contextlib.closing(KernelRmpp(device)) as kernel:
        kernel.request(server.address, Method.SET, MEGABYTE[:30_001])
        assert kernel.receive()[1] == MEGABYTE[:30_001][::-1]


def test_a_segmented_request_may_get_a_plain_response(register):
    rmpp = {VENDOR: [Method.SET]}
    server = serve(register, Method.SET, lambda data: b"%d" % len(data), rmpp=rmpp)
    assert register(rmpp=rmpp).request(to(server, bytes(5000))).data[:5] == b"5000\0"


def test_a_service_redirects_a_client_from_qp1_to_its_own_qp(register, pd):
    rmpp, ended = {VENDOR: [Method.GET_RESP]}, queue.Queue()
    handlers = {"recv_handler": lambda a, m: a.reply(m, MEGABYTE[:20_000]), "send_handler": lambda _, m: ended.put(m)}
    with redirected(pd, rmpp=rmpp, **handlers) as worker:
        front = register(**SERVICE, methods=[Method.GET], recv_handler=lambda a, m: a.reply_redirect(m, worker))
        client = register(rmpp=rmpp)
        response = client.request(to(front, method=Method.GET))
        assert (response.data, response.remote_qp) == (MEGABYTE[:20_000], worker.qp.qp_num)
        assert (client.stats.redirects, ended.get(timeout=30).status) == (1, mad.Status.DONE)


def test_the_example_service(register, device, capsys):
    runpy.run_path(ROOT / "docs/examples/mad_service.py")["main"](device)
    assert capsys.readouterr().out == "1000 squares, up to 998001\n"


def test_roce_has_no_subnet_to_query(register, device, cli):
    if not register().port.is_ethernet:
        pytest.skip(f"{device} is not RoCE")
    done = cli("mad", "discover", "-d", device)
    assert done.returncode == 1 and "is RoCE, which has no QP0" in done.stderr
    with pytest.raises(ValueError, match="needs a global_route"):
        register().post_send(to(register(), global_route=None))


@pytest.mark.parametrize(
    ("options", "error"),
    [
        ({"methods": [1]}, "give mgmt_class and class_version"),
        ({"mgmt_class": VENDOR, "class_version": 1, "methods": [1]}, "need an oui"),
        ({"mgmt_class": 0x81}, "qp_type=QPType.SMI"),
        (SERVICE | {"methods": [0x81]}, "between 0 and 127"),
        (SERVICE | {"methods": [2], "rmpp": [0x81]}, "add that to methods"),
        ({"rmpp": {0x09: [2]}}, "use a vendor class"),
        ({"recv_handler": 1}, "must be callable"),
        ({"device": "shm0"}, "cannot find a port of 'shm0'"),
    ],
)
def test_a_bad_registration_is_explained(options, error):
    with pytest.raises(pyverbs.PyverbsError, match=error):
        mad.register(**options)
