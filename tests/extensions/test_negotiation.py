import copy
import errno
import json
import os
import pickle

import pytest

import pyverbs
from pyverbs import extensions
from pyverbs.cli import main
from pyverbs.extensions import NAMES, Extensions, Missing
from pyverbs.extensions.catalog import CATALOG
from pyverbs.extensions.channel import Command
from pyverbs.extensions.kernel import Report
from pyverbs.extensions.negotiation import diagnose

ALL = frozenset(Command)
RECENT = {"max_wq_type_rq": 0, "odp_general_caps": 0, "max_dm_size": 0}


@pytest.mark.parametrize(
    ("name", "report", "code", "lacking", "words"),
    [
        ("wq", Report(fields=RECENT, commands=ALL), errno.EOPNOTSUPP, "device", "kernel reports"),
        ("wq", Report(fields={"odp_general_caps": 0}), errno.EOPNOTSUPP, "kernel", "too old"),
        ("wq", Report(fields=RECENT | {"max_wq_type_rq": 8}, commands=ALL), errno.EOPNOTSUPP, "library", "provider"),
        ("mw_type_1", Report(fields={"device_cap_flags": 1 << 17}), errno.ENOSYS, "library", "provider"),
        ("mw_type_2", Report(fields={"device_cap_flags": 1 << 17}), errno.ENOSYS, "device", "kernel reports"),
        ("odp", Report(fields=RECENT | {"odp_general_caps": 1}), None, "library", "provider"),
        ("implicit_odp", Report(fields=RECENT | {"odp_general_caps": 1}), None, "device", "kernel reports"),
        ("flow_steering", Report(fields=RECENT), errno.EOPNOTSUPP, "device", "no command EX_CREATE_FLOW"),
        ("flow_steering", Report(), errno.ENOSYS, "kernel", "no command EX_CREATE_FLOW"),
        ("wq", Report(failure="no reason"), errno.EOPNOTSUPP, "unknown", "would not say why: no reason"),
        ("wq", Report(has_driver=False), errno.EOPNOTSUPP, "device", "device lacks"),
        ("raw_packet", Report(fields=RECENT, commands=ALL), errno.EPERM, "unknown", "CAP_NET_RAW"),
        ("xrc", Report(fields=RECENT, commands=ALL), errno.ENOMEM, "unknown", os.strerror(errno.ENOMEM)),
    ],
)
def test_who_is_at_fault(name, report, code, lacking, words):
    missing = diagnose(CATALOG[name], report, code and pyverbs.PyverbsRDMAError("refused", code))
    assert missing.lacking == lacking
    assert words in missing.reason


def test_the_set_is_an_immutable_value():
    found = Extensions({"srq"}, {"odp": Missing("kernel", "it is too old")})
    for twin in (pickle.loads(pickle.dumps(found)), copy.deepcopy(found)):
        assert (twin, twin.missing) == ({"srq"}, found.missing)
    with pytest.raises(TypeError):
        found.missing["xrc"] = found.missing["odp"]
    with pytest.raises(pyverbs.UnsupportedError, match=r"^cannot use odp: it is too old"):
        found.require("srq", "odp")


def test_a_library_without_extended_verbs(run_on_null):
    output = run_on_null("""
        import pyverbs
        missing = pyverbs.open_device().extensions.missing
        print({missing[name].lacking for name in ("qp_ex", "block_self_mcast_lb", "xrc", "dmabuf_mr")})
    """)
    assert output == "{'library'}\n"


def test_negotiation(ctx):
    found = ctx.extensions
    assert sorted([*found, *found.missing]) == sorted(NAMES)
    assert ctx.negotiate(iter(NAMES)) == found
    assert ctx.negotiate(found.missing) == set()
    with pytest.raises(pyverbs.ArgumentError, match="no extension 'opd'"):
        ctx.negotiate(["srq", "opd"])
    for wrong in ("odp", 2, [2]):
        with pytest.raises(pyverbs.ArgumentTypeError):
            ctx.negotiate(wrong)


@pytest.mark.kernel
def test_probing_disturbs_nothing_and_leaves_nothing(pair, ctx):
    a, b = pair
    for side, other in (pair, pair[::-1]):  # shm0 opens a link's descriptors late
        side.qp.write(side.mr[:1], other.remote)
        side.reap()
    b.qp.recv(b.mr[:8])
    a.data[:8] = b"in order"
    before = set(os.listdir("/proc/self/fd")), a.cq.cqe
    first = extensions.supported(ctx)
    assert len(os.listdir("/proc/self/fd")) <= len(before[0]) and a.cq.cqe == before[1]
    assert extensions.supported(ctx).missing == first.missing
    a.qp.send(a.mr[:8])
    a.reap(), b.reap()
    assert b.data[:8] == b"in order"


def test_devinfo_prints_them(ctx, capsys):
    assert main(["devinfo", "-d", ctx.name, "--json"]) == 0
    shown = json.loads(capsys.readouterr().out)[0]["extensions"]
    assert {name for name, entry in shown.items() if entry["supported"]} == ctx.extensions
    assert main(["devinfo", "-d", ctx.name]) == 0
    lines = {" ".join(line.split()) for line in capsys.readouterr().out.splitlines()}
    assert {f"{name}: yes" for name in ctx.extensions} <= lines
    for name, missing in ctx.extensions.missing.items():
        assert shown[name] == {"supported": False, "lacking": missing.lacking, "reason": missing.reason}
        assert f"{name}: no ({missing.lacking}): {missing.reason}" in lines


def test_the_software_device_keeps_what_it_has():
    """Tests skip where their extension is missing, so the loss of one would fail no other."""
    lacking = {"atomic_write", "cq_moderation", "cvlan_stripping", "packet_pacing", "pci_write_end_padding"}
    lacking |= {"flush", "scatter_fcs", "source_qpn", "tag_matching", "tso"}
    with pyverbs.open_device("shm0") as ctx:
        assert {name: why for name, why in ctx.extensions.missing.items() if name not in lacking} == {}
