"""Connecting the QP that is measured: to the peer's endpoint, or through RDMA CM."""

import pyverbs
from pyverbs import libibverbs_enums as e
from pyverbs import librdmacm_enums as ce
from pyverbs.cli.bench.control import Control, Kind
from pyverbs.cli.bench.datapath import DataPath
from pyverbs.cli.common.control import SHORTEST_RNR_TIMER
from pyverbs.cli.common.tcp import TcpConnection
from pyverbs.cmid import CMID, AddrInfo

_PATH = e.IBV_QP_AV | e.IBV_QP_PKEY_INDEX | e.IBV_QP_TIMEOUT | e.IBV_QP_RETRY_CNT


def needs_cm(control: Control) -> bool:
    """iWARP has no other way, and the CM is what negotiates ECE."""
    return control.is_iwarp or bool(control.options.ece)


def over_tcp(control: Control, datapath: DataPath) -> None:
    datapath.abilities = control.join(datapath.qp, Kind.JOIN)
    datapath.post_receives()


def _chosen_path(control: Control) -> pyverbs.QPAttr:
    if isinstance(control.conn, TcpConnection):
        raise control.peer_error("sent a HELLO, which is not for TCP")
    return control.conn.qp.query(_PATH)[0]


def own_endpoint(control: Control, qp: pyverbs.QP) -> bytes:
    """With the GID and the partition that the CM chose, which are known to reach the peer."""
    chosen = _chosen_path(control)
    gid_index = chosen.ah_attr.sgid_index if chosen.ah_attr.is_global else None
    return qp.endpoint(port=control.ib_port, gid_index=gid_index, pkey_index=chosen.pkey_index).to_bytes()


def to_endpoint(control: Control, datapath: DataPath, endpoint: bytes) -> None:
    """Over the path that the CM chose for the control connection."""
    try:
        peer = pyverbs.Endpoint.from_bytes(endpoint)
    except ValueError as error:
        raise control.peer_error(f"sent a malformed endpoint: {error}") from None
    chosen = _chosen_path(control)
    datapath.qp.connect(
        peer,
        sl=chosen.ah_attr.sl,
        traffic_class=chosen.ah_attr.traffic_class or 0,
        timeout=chosen.timeout,
        retry_cnt=chosen.retry_cnt,
        min_rnr_timer=SHORTEST_RNR_TIMER,
    )
    datapath.post_receives()


def _known(address: tuple[str, int] | None) -> tuple[str, int]:
    assert address is not None  # it is bound, or connected
    return address


def listen(control: Control) -> tuple[CMID, int]:
    """On a free port of the control connection's address."""
    place = AddrInfo(src=_known(control.conn.local_address)[0], src_service=0, flags=ce.RAI_PASSIVE)
    listener = control.resources.enter_context(CMID(place, options=control.options))
    listener.listen(1)
    return listener, _known(listener.local_address)[1]


def accept(control: Control, datapath: DataPath, listener: CMID) -> None:
    with control.peer_failure_first(), listener:
        cmid = control.resources.enter_context(listener.get_request(control.timeout))
        cmid.attach_qp(datapath.qp)
        datapath.post_receives()
        cmid.accept(timeout=control.timeout)


def to_listener(control: Control, datapath: DataPath, port: int) -> None:
    (source, _), (destination, _) = _known(control.conn.local_address), _known(control.conn.peer_address)
    place = AddrInfo(src=source, dst=destination, dst_service=port)
    with control.peer_failure_first():
        cmid = control.resources.enter_context(CMID(place, timeout=control.timeout, options=control.options))
        cmid.attach_qp(datapath.qp)
        datapath.post_receives()
        cmid.connect(timeout=control.timeout)
