"""Making and connecting the two QPs of a path: by their endpoints, or on iWARP through RDMA CM.

A path carries one side's jobs. That side is the initiator, and the other the target.
"""

import contextlib
import errno
import fcntl
import hmac
import os
import socket
import struct
import threading
from collections.abc import Iterator
from typing import Any

import pyverbs
from pyverbs import librdmacm_enums as ce
from pyverbs._support.deadline import Deadline
from pyverbs.cmid import CMID, AddrInfo, ConnParam
from pyverbs.transfer.adapters import Port

DEPTH = 1024
SETUP_SECONDS = 10.0

_SIOCGIFADDR = 0x8915
_AS_MANY_READS_AS_POSSIBLE = 255
_NOWHERE = pyverbs.RemoteBuffer(0, 0, 1)


class QueuePair:
    """With a CQ of its own, so that one peer's failure cannot overrun another's."""

    def __init__(self, port: Port, depth: int) -> None:
        context, self._port = port.pd.context, port
        depth = min(depth, context.query_device().max_qp_wr // 2)
        self._cq = pyverbs.CQ(context, depth + 1)
        self.qp = port.pd.create_qp(
            self._cq, max_send_wr=depth, max_recv_wr=1, max_send_sge=1, max_recv_sge=1, max_inline_data=0
        )
        self._ids: list[CMID] = []

    def close(self) -> None:
        """No request of its own or of the peer's touches memory once this returns."""
        for cmid in self._ids:
            cmid.close()
        self._cq.close()

    def _own(self, cmid: CMID) -> CMID:
        self._ids.append(cmid)
        if self.qp.closed:  # by another thread, meanwhile
            cmid.close()
        return cmid

    def request(self, peer_host: str) -> str | None:
        """The initiator's first step."""
        if self._port.fabric == "iWARP":
            return None
        return self.qp.endpoint(port=self._port.number, toward=peer_host.partition("%")[0]).to_bytes().hex()

    def answer(self, request: str, local_host: str) -> Any:
        """The target's one step."""
        if self._port.fabric != "iWARP":
            self.qp.connect(_endpoint(request), port=self._port.number, keepalive=None)
            if self._port.fabric == "EFA":
                self.qp.recv([])
            return self.qp.endpoint().to_bytes().hex()
        listener, token = self._own(_bound(self._port, local_host)), os.urandom(16)
        listener.listen(16)
        address = listener.local_address
        threading.Thread(target=self._accept, args=(listener, token), daemon=True).start()
        return address, token.hex()

    def _accept(self, listener: CMID, token: bytes) -> None:
        """Anyone can reach a CM listener. The token went only to a peer that has proved the secret."""
        deadline = Deadline(SETUP_SECONDS)
        with contextlib.suppress(pyverbs.PyverbsError), listener:  # the initiator sees a failure, and reports it
            while not hmac.compare_digest((cmid := listener.get_request(deadline.left())).private_data[:16], token):
                with contextlib.suppress(pyverbs.PyverbsError), cmid:
                    cmid.reject()
            self._own(cmid).attach_qp(self.qp, keepalive=None)
            cmid.accept(timeout=SETUP_SECONDS)

    def connect(self, answer: Any, local_host: str) -> None:
        """The initiator's last step, which blocks. Connecting by endpoints sends nothing, so it tries the path."""
        if self._port.fabric != "iWARP":
            self.qp.connect(_endpoint(answer), keepalive=None)
            if self._port.fabric == "EFA":  # where even an empty write needs a valid key, and some have no writes
                self.qp.send([], wait=True, timeout=SETUP_SECONDS)
            else:
                self.qp.write([], _NOWHERE, wait=True, timeout=SETUP_SECONDS)
            return
        (host, port), token = answer
        with _bound(self._port, local_host) as bound:
            place = AddrInfo(src=(bound.local_address or [None])[0], dst=host, dst_service=port)
        cmid = self._own(CMID(place, timeout=SETUP_SECONDS))
        cmid.attach_qp(self.qp, keepalive=None)
        reads = _AS_MANY_READS_AS_POSSIBLE
        cmid.connect(ConnParam(reads, reads, private_data=bytes.fromhex(token)), timeout=SETUP_SECONDS)


def _endpoint(text: str) -> pyverbs.Endpoint:
    return pyverbs.Endpoint.from_bytes(bytes.fromhex(text))


def _interface_addresses() -> Iterator[str]:
    with socket.socket(socket.AF_INET, socket.SOCK_DGRAM) as probe:
        for _, name in socket.if_nameindex():
            with contextlib.suppress(OSError):  # it has no IPv4 address
                yield socket.inet_ntoa(fcntl.ioctl(probe, _SIOCGIFADDR, struct.pack("40s", os.fsencode(name)))[20:24])


def _bound(port: Port, preferred: str) -> CMID:
    """An id on a free port of one of this port's addresses."""
    for host in (preferred, *_interface_addresses()):
        with contextlib.suppress(pyverbs.PyverbsRDMAError):  # no RDMA device has the address
            cmid = CMID(AddrInfo(src=host, src_service=0, flags=ce.RAI_PASSIVE))
            if (cmid.dev_name, cmid.port_num) == (port.name, port.number):
                return cmid
            cmid.close()
    message = f"RDMA CM finds no IP address on {port.name}; give its network interface one, and install librdmacm"
    raise pyverbs.PyverbsRDMAError(message, errno.EADDRNOTAVAIL)
