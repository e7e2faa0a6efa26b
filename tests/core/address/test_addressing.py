"""How connect() chooses addresses, on the port types and GID tables that only the null device can show."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

import pyverbs
from pyverbs._core.address import routes
from tests.support.pairs import Side

SETUP = """
    from pyverbs import *

    def new_qp():
        ctx = open_device()
        return PD(ctx).create_qp(CQ(ctx, 4))

    def show_path():
        path = null.last_qp_attr("rtr")["ah_attr"]
        dgid = path["dgid"].ipv4_mapped or path["dgid"]
        print(path["dlid"], *([path["sgid_index"], dgid] if path["is_global"] else []))
"""
ROCE = "null.set_port(link_layer='ethernet'); null.set_gids({})"
LOCAL = {0: ("fe80::1", "v1"), 1: ("fe80::1", "v2")}
V4 = {4: ("::ffff:10.0.0.1", "v1"), 5: ("::ffff:10.0.0.1", "v2")}
SECOND = {6: ("::ffff:10.0.1.1", "v1"), 7: ("::ffff:10.0.1.1", "v2")}
V6 = {2: ("2001:db8::1", "v1"), 3: ("2001:db8::1", "v2")}


@pytest.mark.parametrize(
    ("table", "call", "path"),
    [
        (LOCAL | V6 | V4, "qp.connect(Endpoint(1, gid='10.0.0.2'))", "0 5 10.0.0.2"),
        (LOCAL | V6, "qp.connect(Endpoint(1, gid='10.0.0.2', alt_gid='2001:db8::2'))", "0 3 2001:db8::2"),
        (LOCAL | V6 | V4, "qp.endpoint(); qp.connect(Endpoint(1, gid='2001:db8::2'))", "0 3 2001:db8::2"),
        (LOCAL | V6 | V4, "qp.connect(Endpoint(1, gid='fe80::2'))", "0 1 fe80::2"),
        (LOCAL | V4, "qp.connect(Endpoint(1, gid='10.0.0.2'), gid_index=4)", "0 4 10.0.0.2"),
        (V4 | SECOND, "qp.connect(Endpoint(1, gid='10.0.1.9'))", "0 7 10.0.1.9"),
        (V4 | SECOND, "qp.connect(Endpoint(1, gid='10.0.0.200'))", "0 5 10.0.0.200"),
        (V4 | SECOND, "qp.endpoint(toward='10.0.1.9'); qp.connect(Endpoint(1, gid='10.0.1.9'))", "0 7 10.0.1.9"),
        (V4 | SECOND, "qp.endpoint(); qp.connect(Endpoint(1, gid='10.0.1.9'))", "0 5 10.0.1.9"),
        ({0: ("fe80::1", "v1")}, "qp.connect(Endpoint(1, gid='fe80::2'))", "0 0 fe80::2"),
        (
            V4,
            "qp.endpoint(); null.set_gids({9: ('::ffff:10.0.0.1', 'v2')}); qp.connect(Endpoint(1, gid='10.0.0.2'))",
            "0 9 10.0.0.2",
        ),
    ],
    ids=[
        "IPv4",
        "IPv6 only",
        "peer has IPv6 only",
        "link-local peer",
        "forced",
        "second subnet",
        "first subnet",
        "toward",
        "already announced",
        "RoCE v1 only",
        "table moves",
    ],
)
def test_roce(run_on_null, table, call, path):
    assert run_on_null(SETUP, ROCE.format(table), "qp = new_qp()", call, "show_path()").strip() == path


@pytest.mark.parametrize(
    ("change", "peer", "path"),
    [
        ("", "Endpoint(1, lid=7)", "7"),
        ("", "Endpoint(1, lid=7, gid='fe80::2')", "7"),
        ("", "Endpoint(1, lid=7, gid='fec0::2')", "7 0 fec0::2"),
        ("null.set_port(flags=1)", "Endpoint(1, lid=7, gid='fe80::2')", "7 0 fe80::2"),
    ],
    ids=["no GID", "same subnet", "other subnet", "GRH required"],
)
def test_infiniband(run_on_null, change, peer, path):
    table = "null.set_gids({0: ('fe80::1', 'ib')})"
    assert run_on_null(SETUP, table, change, f"new_qp().connect({peer}); show_path()").strip() == path


def test_both_ends_agree_on_numbers(run_on_null):
    program = """
        null.set_port(mtu=2048)
        qp = new_qp()
        qp.connect(Endpoint(33, psn=44, lid=7, mtu=512, max_rd_atomic=2))
        rtr, rts = null.last_qp_attr("rtr"), null.last_qp_attr("rts")
        print(rtr["dest_qp_num"], rtr["rq_psn"], 128 << rtr["path_mtu"], rts["max_rd_atomic"], rts["retry_cnt"])
        print(rts["sq_psn"] == qp.endpoint().psn, qp.endpoint().mtu)
    """
    assert run_on_null(SETUP, program).split() == ["33", "44", "512", "2", "6", "True", "2048"]


@pytest.mark.parametrize(
    ("change", "call", "message"),
    [
        (ROCE.format({}), "qp.endpoint()", "give its network interface an IP address"),
        (ROCE.format(V4), "qp.endpoint(gid_index=0)", "GID 0 of port 1 of null0 is empty; those in use: 4 (10.0.0.1"),
        (ROCE.format(V4), "qp.connect(Endpoint(1, gid='2001:db8::2'))", "different IP families"),
        (ROCE.format(V4), "qp.connect(Endpoint(1, lid=7))", "the peer's endpoint has no GID"),
        (ROCE.format(V4), "qp.endpoint(); qp.endpoint(gid_index=0)", "already given out an endpoint"),
        (ROCE.format(V4), "own = qp.endpoint(); null.set_gids({}); qp.connect(own)", "lost the address 10.0.0.1"),
        ("", "qp.connect(Endpoint(1, gid='10.0.0.2'))", "has no LID"),
        ("", "qp.connect(Endpoint(1, lid=7, qp_type=4))", "this QP is RC and the peer's is UD"),
        ("", "qp.endpoint(toward='storage-7')", "toward must be eight groups of hex digits or an IP address"),
        ("", "qp.connect(Endpoint(1, lid=7), ece=3)", "ece must be ECE"),
        ("", "qp.connect(Endpoint(1, lid=7), ece=ECE(1, 1))", "lacks ECE"),
        ("qp.connect(Endpoint(1, lid=7))", "qp.endpoint(pkey_index=1)", "past INIT, with another P_Key index"),
        ("null.set_port(state='init')", "qp.endpoint()", "subnet manager"),
    ],
)
def test_what_cannot_connect_says_why(run_on_null, change, call, message):
    program = f"try: {call}\nexcept PyverbsError as error: print(error)"
    assert message in run_on_null(SETUP, "qp = new_qp()", change, program)


def tables(host):
    addresses = [f"fe80::{host}", f"169.254.0.{host}", f"10.0.0.{host}", f"10.1.0.{host}", f"2001:db8::{host}"]
    return st.lists(st.sampled_from(addresses), min_size=1, unique=True).map(
        lambda chosen: [routes.Row(i, routes.parse_gid(text, "gid"), True) for i, text in enumerate(chosen)]
    )


@given(tables(1), tables(2))
def test_both_ends_choose_the_same_pair(ours, theirs):
    said_here, said_there = ([row.gid for row in routes.offer(table, None, [], "port")] for table in (ours, theirs))
    our_families, their_families = ({":" in routes.show(row.gid) for row in table} for table in (ours, theirs))
    if not our_families & their_families:
        for arguments in (ours, said_here, said_there), (theirs, said_there, said_here):
            with pytest.raises(pyverbs.PyverbsRDMAError, match="different IP families"):
                routes.pair(*arguments, None, True)
        return
    here, there_as_seen = routes.pair(ours, said_here, said_there, None, True)
    there, here_as_seen = routes.pair(theirs, said_there, said_here, None, True)
    assert (here.gid, there.gid) == (here_as_seen, there_as_seen)


def test_a_port_with_no_lids_is_addressed_by_gid(run_on_null):
    port = "null.set_port(link_layer='unspecified', lid=0); null.set_gids({0: ('fe80::1', 'ib')})"
    assert run_on_null(SETUP, port, "new_qp().connect(Endpoint(1, gid='fe80::2')); show_path()") == "0 0 fe80::2\n"


@pytest.mark.parametrize("offered", [False, True])
def test_atomics_are_allowed_only_where_the_device_has_them(run_on_null, offered):
    program = "new_qp().endpoint(); print(bool(null.last_qp_attr('init')['qp_access_flags'] & 8))"
    assert run_on_null(SETUP, f"null.set_atomics({offered})", program) == f"{offered}\n"


def test_toward_takes_any_form_of_an_address(run_on_null):
    program = """
        from ipaddress import ip_address
        for peer in ("10.0.1.9", ip_address("10.0.1.9"), GID("10.0.1.9"), Endpoint(1, gid="10.0.1.9"), "2001:db8::2"):
            print(new_qp().endpoint(toward=peer).gid.gid[-9:])
    """
    assert run_on_null(SETUP, ROCE.format(V4 | SECOND | V6), program).split() == ["0a00:0101"] * 4 + ["0000:0001"]


@pytest.mark.parametrize(
    "steps",
    [
        "attr = QPAttr(); attr.pkey_index = 2; qp.to_init(attr); qp.endpoint(); qp.connect(peer)",
        "qp.endpoint(pkey_index=2); qp.connect(peer)",
        "qp.endpoint(); qp.connect(peer, pkey_index=2)",
        "qp.recv([]); qp.connect(peer, pkey_index=2); qp.endpoint(pkey_index=2)",
        "qp = qp.pd.create_qp(qp.send_cq, qp_type=4); qp.connect(peer, pkey_index=2)",
    ],
)
def test_the_partition_stays(run_on_null, steps):
    show = "print(qp.query(16)[0].pkey_index, qp.qp_state)"
    assert run_on_null(SETUP, "qp, peer = new_qp(), Endpoint(1, lid=7)", steps, show) == "2 3\n"


@pytest.mark.need("ece", "endpoints")
def test_both_ends_take_the_options_of_ece(pd):
    a, b = Side(pd), Side(pd)
    offer = a.qp.query_ece()
    offer.options &= -offer.options
    b.qp.connect(a.qp.endpoint(), ece=offer)
    a.qp.connect(b.qp.endpoint(), ece=b.qp.query_ece())
    assert a.qp.query_ece().options == b.qp.query_ece().options == offer.options


@pytest.mark.need("endpoints")
def test_a_failed_completion_names_the_peer(pair):
    a, b = pair
    a.qp.write(a.mr[:8], b.pd.register(bytearray(8)).remote())
    error = a.failure()
    assert error.peer.startswith(f"QP {b.qp.qp_num} at ") and f"connected to {error.peer}," in str(error)
