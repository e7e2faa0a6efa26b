"""The QP that `pyverbs bench` measures has the path that was asked for, and that the CM chose."""

import contextlib
from types import SimpleNamespace

import pytest

import pyverbs
from pyverbs import libibverbs_enums as e
from pyverbs.cli.bench import connect, server
from pyverbs.cli.bench.client import Budget, Client
from pyverbs.cli.bench.control import Control
from pyverbs.cli.bench.datapath import DataPath
from pyverbs.cmid import ConnOptions
from tests.connection.peers import in_thread


def path_of(qp):
    attr = qp.query(e.IBV_QP_AV | e.IBV_QP_PKEY_INDEX | e.IBV_QP_TIMEOUT | e.IBV_QP_RETRY_CNT)[0]
    return attr.timeout, attr.retry_cnt, attr.ah_attr.traffic_class, attr.ah_attr.sl, attr.pkey_index


@pytest.fixture
def new_qp(ctx):
    pd, cq = pyverbs.PD(ctx), pyverbs.CQ(ctx, 4)
    return lambda: pd.create_qp(cq)


@pytest.fixture
def sides(host, monkeypatch):
    """`with sides(options) as (client, qps)` gives both the options; `qps` has each side's two QPs."""
    qps, init = [], DataPath.__init__

    def record(self, control, *arguments, **keywords):
        init(self, control, *arguments, **keywords)
        qps.append((control.conn.qp, self.qp))

    monkeypatch.setattr(DataPath, "__init__", record)

    def serve(listener, options):
        with Control(listener.accept(60), "client", 60, options) as control:
            server.serve(control)

    @contextlib.contextmanager
    def open_sides(options):
        with pyverbs.listen(host, 0, **vars(options)) as listener:
            served = in_thread(serve, listener, options)
            with Control(pyverbs.connect(*listener.address, 60, **vars(options)), "server", 60, options) as control:
                client = Client(control, 8, 8, 0)
                client.latency("read", 8, Budget(1, 1))  # by now the server's QP is ready too
                yield client, qps
                client.finish()
            served.result(60)

    return open_sides


@pytest.mark.parametrize("ece", [False, True], ids=["by endpoint", "through the CM"])
def test_both_sides_keep_the_path(sides, need, ece):
    need("retries")
    with sides(ConnOptions(traffic_class=104, ack_timeout=20, retry_cnt=3, ece=ece)) as (_, qps):
        assert len(qps) == 2
        for control, measured in qps:
            assert path_of(measured) == path_of(control)
            assert path_of(measured)[:3] in [(20, 3, 104), (20, 3, None)]  # a path by LID has no traffic class


def test_ece_is_negotiated_for_the_measured_qp(sides, ctx, new_qp):
    if "ece" not in ctx.negotiate(["ece"]):
        pytest.skip(f"{ctx.name} has no ECE")
    own = new_qp().query_ece()
    fewer = own.options & (own.options - 1)
    with sides(ConnOptions(ece=pyverbs.ECE(own.vendor_id, fewer))) as (_, qps):
        assert [measured.query_ece().options for _, measured in qps] == [fewer, fewer]


def test_a_service_level_and_a_partition_are_kept(ctx, new_qp, need):
    need("endpoints")
    port = ctx.port_num
    pkeys = [index for index in range(ctx.query_port(port).pkey_tbl_len) if ctx.query_pkey(port, index)]
    chosen, measured = new_qp(), new_qp()
    chosen.connect(chosen.endpoint(pkey_index=pkeys[-1]), sl=5)
    control = SimpleNamespace(conn=SimpleNamespace(qp=chosen), ib_port=port)
    datapath = SimpleNamespace(qp=measured, post_receives=list)
    connect.to_endpoint(control, datapath, connect.own_endpoint(control, measured))
    assert path_of(measured) == path_of(chosen) and path_of(measured)[4] == pkeys[-1]


def test_sends_never_outrun_the_receives_of_a_qp_that_the_cm_connected(sides, monkeypatch):
    rounds, receive = [], DataPath.receive

    def count_round(self, count):
        rounds.append((count, self.ready_for))
        receive(self, count)

    monkeypatch.setattr("pyverbs.cli.bench.datapath._MOST_RECEIVES", 256)
    monkeypatch.setattr("pyverbs.cli.bench.client._ROUND_SECONDS", 1000)
    monkeypatch.setattr(DataPath, "receive", count_round)
    with sides(ConnOptions(ece=True)) as (client, _):
        assert client.throughput("send", 8, Budget(1, 640), 32).messages == 640
    assert max(rounds) == (224, 224)
