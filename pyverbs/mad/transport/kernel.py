"""Agents on QP0 and QP1, which belong to the kernel."""

import errno
import os
from collections.abc import Iterable
from time import monotonic
from typing import Any

from pyverbs import ArgumentError, Context, Device, PyverbsError, PyverbsRDMAError, UnsupportedError
from pyverbs._support.checks import integer
from pyverbs.mad.formats.constants import (
    GSI_Q_KEY,
    OUI_CLASSES,
    RESPONSE,
    RMPP_DATA_OFFSETS,
    SMP_CLASSES,
    Method,
    MgmtClass,
    QPType,
    name_of,
    response_method,
)
from pyverbs.mad.protocol.address import Address, Route, find_p_key
from pyverbs.mad.protocol.declarations import RmppDeclaration, rmpp_pairs, served_methods
from pyverbs.mad.protocol.errors import MethodInUseError
from pyverbs.mad.protocol.message import Status
from pyverbs.mad.protocol.rmpp import Limits
from pyverbs.mad.protocol.sends import Send
from pyverbs.mad.transport.agent import Agent, Handler, check_options, log
from pyverbs.mad.transport.libumad import LocalPort, UmadFile, local_port, port_for

# A simulator's descriptor cannot be polled along with another, so the thread looks up this often instead.
_TICK = 0.025


class _UmadTransport:
    tracks_requests = True
    confirms_sends = False

    def __init__(self, port: LocalPort) -> None:
        self.port = port
        self.umad = UmadFile(port)
        self._agents: dict[int, int] = {}  # the kernel's, by class

    def serve(self, mgmt_class: int, version: int, oui: int, methods: frozenset[int]) -> None:
        agent = self.umad.register(mgmt_class, version, oui, methods)
        if agent >= 0:
            self._agents[mgmt_class] = agent
            return

        def is_free(*wanted: int) -> bool:
            probe = self.umad.register(mgmt_class, version, oui, wanted)
            if probe >= 0:
                self.umad.unregister(probe)
            return probe >= 0

        what = f"class {name_of(MgmtClass, mgmt_class)}, version {version}, on {self.port}"
        # The kernel gives one errno for everything, and the other agent may be in any process: try each method.
        taken = tuple(method for method in sorted(methods) if not is_free(method)) if is_free() else ()
        if not taken:
            raise PyverbsRDMAError(f"the kernel refuses an agent for {what}", -agent)
        names = ", ".join(name_of(Method, method) for method in taken)
        error = MethodInUseError(f"another agent already receives method {names} of {what}", errno.EADDRINUSE)
        error.methods = taken
        raise error

    def transmit(self, packet: bytes, address: Address, response_ms: int, send: Send | None) -> None:
        mgmt_class = packet[1]
        if mgmt_class not in self._agents:
            oui = int.from_bytes(packet[37:40], "big") if mgmt_class in OUI_CLASSES else 0
            self._agents[mgmt_class] = self.umad.register_client(mgmt_class, packet[2], oui)
        self.umad.send(self._agents[mgmt_class], packet, address, response_ms)

    def pkey_index(self, p_key: int) -> int | None:
        return find_p_key(local_port(self.port.device, self.port.port).p_keys, p_key)


class KernelAgent(Agent):
    """What mad.register() returns. Its own thread receives, and calls the handlers."""

    def __init__(self, transport: _UmadTransport, qp_type: QPType, *options: Any) -> None:
        super().__init__(transport, *options)
        self.qp_type, self._transport = qp_type, transport
        self._start()

    @property
    def device(self) -> str:
        return self._transport.port.device

    @property
    def qp(self) -> QPType:
        """The number of its QP, 0 or 1. The QP itself is the kernel's."""
        return self.qp_type

    @property
    def port(self) -> LocalPort:
        """The port as it is now, with its LID and its subnet manager's."""
        return local_port(self._transport.port.device, self._transport.port.port)

    @property
    def address(self) -> Address:
        port = self.port
        return Address(self.qp_type, GSI_Q_KEY, port.lid, route=Route(port.gid) if port.is_ethernet else None)

    def _check_send(self, send: Send) -> None:
        if (send.mad[1] in SMP_CLASSES) != (self.qp_type is QPType.SMI):
            raise _wrong_qp(send.mad[1])
        if self._transport.port.is_ethernet and not send.address.route:
            raise ArgumentError(f"{self._transport.port} is RoCE, where a Message needs a global_route")

    def _run(self) -> None:
        engine, umad, lock = self._engine, self._transport.umad, self._lock
        try:
            now = monotonic()
            while not self._closed:
                arrival = umad.receive(int(min(engine.wake_at - now, _TICK) * 1000) + 1)
                with lock:
                    now = monotonic()
                    if arrival and not self._closed:
                        status, packet = arrival
                        if status:
                            engine.lost(packet, now)
                        else:
                            engine.receive(packet, umad.source(), now)
                    engine.advance(now)
                self._dispatch()
        except Exception as error:
            log.error(
                "the MAD agent on %s stops: %s",
                self._transport.port,
                error,
                exc_info=not isinstance(error, PyverbsError),
            )
            self._shut(Status.FAILED, str(error))
        finally:
            with lock:
                umad.close()


def _wrong_qp(mgmt_class: int) -> ArgumentError:
    right = "QPType.SMI" if mgmt_class in SMP_CLASSES else "QPType.GSI"
    return ArgumentError(f"class {name_of(MgmtClass, mgmt_class)} needs an agent with qp_type={right}")


def _check_rmpp(pairs: frozenset[tuple[int, int]], mgmt_class: int | None, methods: frozenset[int]) -> None:
    for each, method in sorted(pairs):
        if each not in RMPP_DATA_OFFSETS:
            raise UnsupportedError(
                f"the kernel drops the RMPP acknowledgements of class {each:#04x}; use a vendor class from 0x30 to "
                "0x4f, or mad.redirect()"
            )
        if each == mgmt_class and method in map(response_method, methods) and method ^ RESPONSE not in methods:
            raise ArgumentError(
                f"a segmented {name_of(Method, method)} is acknowledged with method "
                f"{name_of(Method, method ^ RESPONSE)}; add that to methods"
            )


def register(
    device: str | bytes | Device | Context | None = None,
    port: int | None = None,
    qp_type: int = QPType.GSI,
    *,
    mgmt_class: int | None = None,
    class_version: int | None = None,
    methods: Iterable[int] = (),
    oui: int | None = None,
    rmpp: RmppDeclaration = None,
    send_handler: Handler | None = None,
    recv_handler: Handler | None = None,
    context: Any = None,
    limits: Limits | None = None,
) -> KernelAgent:
    """An agent on QP0 or QP1. Class, version and methods (and a vendor's `oui`) say which requests it receives.

    `rmpp` lists the methods that are segmented, requests and responses alike: `{mgmt_class: methods}`, or just the
    methods if they are of `mgmt_class`.
    """
    qp_type = QPType(integer(qp_type, "qp_type (QPType.SMI or QPType.GSI)", 1))
    limits = check_options(limits, send_handler, recv_handler)
    served = served_methods(methods)
    if served and (mgmt_class is None or class_version is None):
        raise ArgumentError("to receive methods, give mgmt_class and class_version too")
    if mgmt_class is not None:
        mgmt_class = integer(mgmt_class, "mgmt_class", 0xFF, least=1)
        if (mgmt_class in SMP_CLASSES) != (qp_type is QPType.SMI):
            raise _wrong_qp(mgmt_class)
    if (mgmt_class not in OUI_CLASSES) if oui is not None else (served and mgmt_class in OUI_CLASSES):
        raise ArgumentError("the vendor classes 0x30 to 0x4f need an oui, and no other class takes one")
    oui = 0 if oui is None else integer(oui, "oui", 0xFFFFFF, least=1)
    version = integer(class_version or 0, "class_version", 0xFF)
    pairs = rmpp_pairs(rmpp, mgmt_class)
    _check_rmpp(pairs, mgmt_class, served)

    found = port_for(qp_type, find_port(device, port))
    if qp_type is QPType.SMI:
        require_qp0(found)
    transport = _UmadTransport(found)
    try:
        if served and mgmt_class is not None:
            transport.serve(mgmt_class, version, oui, served)
        return KernelAgent(transport, qp_type, pairs, limits, send_handler, recv_handler, context)
    except Exception:
        transport.umad.close()
        raise


def require_qp0(port: LocalPort) -> None:
    if port.is_ethernet:
        raise UnsupportedError(f"{port} is RoCE, which has no QP0 and no subnet management")


def find_port(device: str | bytes | Device | Context | None, port: int | None) -> LocalPort:
    if isinstance(device, Context) and port is None:
        port = device.port_num
    name = device.name if isinstance(device, Device | Context) else device
    number = None if port is None else integer(port, "port", 255)
    return local_port(os.fsdecode(name) if isinstance(name, bytes) else name, number)
