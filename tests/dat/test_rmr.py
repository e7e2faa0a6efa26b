"""Remote memory regions."""

import pytest

from pyverbs import dat
from pyverbs.dat import DTOStatus, EventNumber, Privilege
from tests.support.pairs import PATIENCE


@pytest.fixture
def rmr(pair):
    _, server = pair
    if not server.ia.query().max_rmrs:
        pytest.skip(f"{server.ia.name} has no memory windows")
    return dat.RMR(server.pz)


@pytest.fixture
def private(server):
    """Memory that peers cannot reach but through an RMR."""
    return dat.LMR(server.pz, bytearray(b"0123456789abcdef"))


def write(side, remote):
    side.memory[:4] = b"WXYZ"
    side.ep.post_rdma_write(side.lmr[:4], remote)
    return side.requests.wait(PATIENCE).status


def test_a_bind_opens_a_part_and_another_moves_it(pair, rmr, private):
    client, server = pair
    first = rmr.bind(server.ep, private[4:8], Privilege.REMOTE_WRITE, "bind")
    event = server.done()
    assert (event.event_number, event.rmr, event.cookie) == (EventNumber.RMR_BIND_COMPLETION_EVENT, rmr, "bind")
    assert write(client, first) is DTOStatus.SUCCESS

    second = rmr.bind(server.ep, private[2:10], Privilege.REMOTE_READ)
    server.done()
    client.ep.post_rdma_read(client.lmr[:8], second)
    client.done()
    assert client.memory[:8] == b"23WXYZ89"
    assert write(client, first) is DTOStatus.ERR_REMOTE_ACCESS


@pytest.mark.parametrize("how", ["unbind", "close", "overreach"])
def test_what_a_window_does_not_allow(pair, rmr, private, how):
    client, server = pair
    if how == "overreach" and client.ia.name.startswith("rxe"):
        pytest.skip("soft-RoCE checks the bounds of a window's region, and not the window's own")
    remote = rmr.bind(server.ep, private[4:8], Privilege.REMOTE_WRITE)
    server.done()
    if how == "unbind":
        rmr.unbind(server.ep)
        server.done()
        private.close(dat.Close.GRACEFUL)
    elif how == "close":
        rmr.close()
    else:
        remote = type(remote)(remote.addr + 2, 4, remote.rkey)
    assert write(client, remote) is DTOStatus.ERR_REMOTE_ACCESS


def test_a_bound_region_is_in_use(pair, rmr, private):
    _, server = pair
    rmr.bind(server.ep, private, Privilege.REMOTE_READ)
    server.done()
    with pytest.raises(dat.InvalidStateError, match="in use by RMR"):
        private.close(dat.Close.GRACEFUL)
    private.close()
    assert rmr.closed


def test_bad_binds(pair, rmr, private):
    _, server = pair
    ep, constant, zone = server.ep, dat.LMR(server.pz, b"constant"), dat.PZ(server.ia)
    plain_ep = dat.EP(server.pz, server.receives, server.receives, server.connections)
    for kind, words, call in [
        (dat.PrivilegesViolationError, "LOCAL_WRITE", lambda: rmr.bind(ep, constant, Privilege.REMOTE_WRITE)),
        (dat.ProtectionViolationError, "zone", lambda: rmr.bind(ep, dat.LMR(zone, b"x"), Privilege.REMOTE_READ)),
        (dat.ProtectionViolationError, "zone", lambda: dat.RMR(zone).bind(ep, private, Privilege.REMOTE_READ)),
        (dat.InvalidParameterError, "read-only", lambda: rmr.bind(ep, constant, Privilege.REMOTE_READ)),
        (dat.InvalidParameterError, "REMOTE_", lambda: rmr.bind(ep, private, Privilege.LOCAL_READ)),
        (dat.InvalidStateError, "UNCONNECTED", lambda: rmr.bind(server.new_ep(), private, Privilege.REMOTE_READ)),
        (dat.InvalidHandleError, "RMR_BIND", lambda: rmr.unbind(plain_ep)),
    ]:
        with pytest.raises(kind, match=words):
            call()
    private.close(dat.Close.GRACEFUL)
    assert ep.request_idle
