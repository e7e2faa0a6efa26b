"""What iWARP adapters do and soft-iWARP does not, on a null device that behaves as they do."""

import textwrap

SETUP = """
    null.set_provider(0x1425, iwarp=True)
    null.behave("read_needs_remote_write")
    import pyverbs
    from pyverbs import dat, enums
    from pyverbs.dat import Privilege
    from pyverbs.dat._engine import naming

    naming.address_of = lambda context: None  # the null device has no RDMA CM
    ia = dat.IA("null0")
    pz, evd = dat.PZ(ia), dat.EVD(ia, 16)
    ep = dat.EP(pz, evd, evd, evd)
    ep.qp.to_init(pyverbs.QPAttr())  # these are its steps
    ep.qp.modify(pyverbs.QPAttr(enums.IBV_QPS_RTS), 0)
    ep.resource.state = dat.EPState.CONNECTED
    remote = pyverbs.RemoteBuffer(4096, 64, 7)
"""


def test_a_read_needs_only_local_write_and_opens_nothing_to_peers(run_on_null):
    source = """
        class Fetch(dat.ExtensionEvent, dat.Request):
            def start(self, qp, local, remote, wr_id, flags):
                qp.read(local, remote, wr_id=wr_id)

        memory = bytearray(64)
        lmr = dat.LMR(pz, memory, Privilege.LOCAL_WRITE | Privilege.REMOTE_READ)
        ep.post_rdma_read(lmr[8:16], remote)
        ep.post(Fetch(), [lmr[:8]], remote)
        print(evd.wait(30).status.name, evd.wait(30).status.name, lmr.mr.access & enums.IBV_ACCESS_REMOTE_WRITE)
        lmr.close()
        del lmr
        memory.clear()  # which a region that was left registered would forbid
    """
    assert run_on_null(textwrap.dedent(SETUP) + textwrap.dedent(source)) == "SUCCESS SUCCESS 0\n"
