"""The transport-neutral names, and their old spellings."""

import ctypes
import re
import shutil
import warnings
from pathlib import Path

import pytest

import pyverbs
from pyverbs import enums, rdmav
from pyverbs.rdmav import deprecate
from tests.support.pairs import loop_back

# Verbs that the package does not bind, as docs/guide/verbs.md lists them; and the header's own plumbing.
UNBOUND = "counters|flow_action|_td$|null_mr|open_qp|reg_mr_iova|init_ah_from_wc|resolve_eth|static_providers"
NEWER = "flush|dmah|_mr_ex|port_speed|export_dmabuf|comp_cntr|_buf$|buf_mr|mult_to"


def test_every_function_of_the_header_is_there():
    header = re.sub(r"/\*.*?\*/", "", Path("/usr/include/infiniband/verbs.h").read_text(), flags=re.DOTALL)
    declared = set(re.findall(r"\bibv_(\w+)\(", header))
    assert len(declared) > 150
    assert not [
        name for name in declared if not hasattr(rdmav, f"rdmav_{name}") and not re.search(f"{UNBOUND}|{NEWER}", name)
    ]


def test_every_constant_follows_the_rule():
    names = [name for name in dir(enums) if name.startswith("IBV_")]
    assert len(names) > 400
    assert all(getattr(rdmav, f"RDMAV_{name[4:]}") == getattr(enums, name) for name in names)
    assert rdmav.rdmav_qp_type is enums.ibv_qp_type


def test_the_data_path_is_the_compiled_one():
    assert (rdmav.rdmav_post_send, rdmav.rdmav_poll_cq) == (pyverbs.QP.post_send, pyverbs.CQ.poll)


def test_the_rdma_cm_keeps_its_names():
    with pytest.raises(AttributeError, match="the RDMA CM's, and the verb is rdmav_create_qp"):
        _ = rdmav.rdma_create_qp


def test_rates_are_those_of_libibverbs():
    library = ctypes.CDLL("libibverbs.so.1")
    for rate in range(max(enums.ibv_rate) + 1):
        assert rdmav.rdmav_rate_to_mbps(rate) == library.ibv_rate_to_mbps(rate)
        assert rdmav.rdmav_rate_to_mult(rate) == library.ibv_rate_to_mult(rate)


@pytest.mark.need("rc")
def test_a_program_in_the_shape_of_c(device):
    context = rdmav.rdmav_open_device(device)
    pd, cq = rdmav.rdmav_alloc_pd(context), rdmav.rdmav_create_cq(context, 4)
    data = bytearray(b"neutral!" + bytes(16))
    mr = rdmav.rdmav_reg_mr(pd, data, 16, rdmav.RDMAV_ACCESS_LOCAL_WRITE | rdmav.RDMAV_ACCESS_REMOTE_WRITE)
    attr = rdmav.rdmav_qp_init_attr(rdmav.RDMAV_QPT_RC, scq=cq, rcq=cq, cap=rdmav.rdmav_qp_cap())
    qp = rdmav.rdmav_create_qp(pd, attr)
    _ids = loop_back(qp)
    request = rdmav.rdmav_send_wr(7, rdmav.RDMAV_WR_RDMA_WRITE, 1, sg=[rdmav.rdmav_sge(mr.buf, 8, mr.lkey)])
    request.set_wr_rdma(mr.rkey, mr.buf + 8)
    rdmav.rdmav_post_send(qp, request)
    while not (found := rdmav.rdmav_poll_cq(cq, 1)[1]):
        pass
    assert (found[0].wr_id, rdmav.rdmav_wc_status_str(found[0].status)) == (7, "success")
    assert (mr.length, data[8:16]) == (16, b"neutral!")
    with pytest.raises(pyverbs.RangeError, match="length"):
        rdmav.rdmav_reg_mr(pd, data, 25, 0)
    rdmav.rdmav_destroy_qp(qp)
    rdmav.rdmav_close_device(context)
    assert mr.closed


def test_the_old_spellings_warn_only_on_request():
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        assert (deprecate.ibv_post_send, deprecate.IBV_QPT_RC) == (rdmav.rdmav_post_send, rdmav.RDMAV_QPT_RC)
    deprecate.warn()
    try:
        with pytest.warns(DeprecationWarning, match="ibv_post_send is now pyverbs.rdmav.rdmav_post_send"):
            assert deprecate.ibv_post_send is rdmav.rdmav_post_send
    finally:
        deprecate.warn(False)


def test_the_old_spellings_can_be_removed(tmp_path, run_python):
    package = Path(pyverbs.__file__).parent
    shutil.copytree(package, tmp_path / "pyverbs", ignore=shutil.ignore_patterns("deprecate.*", "shm/lib", "*.c"))
    result = run_python(f"""
        import sys
        sys.path.insert(0, {str(tmp_path)!r})
        from pyverbs import rdmav
        print(rdmav.__file__, all(hasattr(rdmav, name) for name in rdmav.__all__))
    """)
    assert result.stdout == f"{tmp_path}/pyverbs/rdmav/__init__.py True\n", result.stderr
