"""Agents on QP0 and QP1, which belong to the kernel."""

import errno
import os
from collections.abc import Iterable
from time import monotonic
from typing import Any

from pyverbs import ArgumentError, Context, Device, PyverbsError, PyverbsRDMAError, UnsupportedError
from pyverbs.mad.address import Address, Route, find_p_key
from pyverbs.mad.agent import Agent, Handler, check_options, log
from pyverbs.mad.constants import (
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
from pyverbs.mad.declarations import RmppDeclaration, rmpp_pairs, served_methods
from pyverbs.mad.errors import MethodInUseError, checked
from pyverbs.mad.libumad import Channel, LocalPort, local_port
from pyverbs.mad.message import Status
from pyverbs.mad.rmpp import Limits
from pyverbs.mad.sends import Send

# A simulator's descriptor cannot be polled along with another, so the thread looks up this often instead.
_TICK = 0.025


class _KernelWire:
    tracks_requests = True
    confirms_sends = False

    def __init__(self, port: LocalPort) -> None:
        self.port = port
        self.channel = Channel(port)
        self._agents: dict[int, int] = {}  # the kernel's, by class

    def serve(self, mgmt_class: int, version: int, oui: int, methods: frozenset[int]) -> None:
        agent = self.channel.register(mgmt_class, version, oui, methods)
        if agent >= 0:
            self._agents[mgmt_class] = agent
            return

        def is_free(*wanted: int) -> bool:
            probe = self.channel.register(mgmt_class, version, oui, wanted)
            if probe >= 0:
                self.channel.unregister(probe)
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

    def transmit(self, packet: bytes, address: Address, hold_ms: int, send: Send | None) -> None:
        mgmt_class = packet[1]
        if mgmt_class not in self._agents:
            oui = int.from_bytes(packet[37:40], "big") if mgmt_class in OUI_CLASSES else 0
            self._agents[mgmt_class] = self.channel.register_client(mgmt_class, packet[2], oui)
        self.channel.send(self._agents[mgmt_class], packet, address, hold_ms)

    def pkey_index(self, p_key: int) -> int | None:
        return find_p_key(local_port(self.port.device, self.port.port).p_keys, p_key)


class KernelAgent(Agent):
    """What mad.register() returns. Its own thread receives, and calls the handlers."""

    def __init__(self, wire: _KernelWire, qp_type: QPType, *options: Any) -> None:
        super().__init__(wire, *options)
        self.qp_type, self._wire = qp_type, wire
        self._start()

    @property
    def port(self) -> LocalPort:
        """The port as it is now, with its LID and its subnet manager's."""
        return local_port(self._wire.port.device, self._wire.port.port)

    @property
    def address(self) -> Address:
        port = self.port
        return Address(self.qp_type, GSI_Q_KEY, port.lid, route=Route(port.gid) if port.is_ethernet else None)

    def _check_send(self, send: Send) -> None:
        if (send.mad[1] in SMP_CLASSES) != (self.qp_type is QPType.SMI):
            raise _wrong_qp(send.mad[1])
        if self._wire.port.is_ethernet and not send.address.route:
            raise ArgumentError(f"{self._wire.port} is RoCE, where a Message needs a global_route")

    def _run(self) -> None:
        engine, channel, lock = self._engine, self._wire.channel, self._lock
        try:
            now = monotonic()
            while not self._closed:
                arrival = channel.receive(int(min(engine.wake_at - now, _TICK) * 1000) + 1)
                with lock:
                    now = monotonic()
                    if arrival and not self._closed:
                        status, packet = arrival
                        if status:
                            engine.lost(packet, now)
                        else:
                            engine.receive(packet, channel.source(), now)
                    engine.advance(now)
                self._dispatch()
        except Exception as error:
            log.error(
                "the MAD agent on %s stops: %s", self._wire.port, error, exc_info=not isinstance(error, PyverbsError)
            )
            self._shut(Status.FAILED, str(error))
        finally:
            with lock:
                channel.close()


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
    qp_type = QPType(checked(qp_type, 1, "qp_type (QPType.SMI or QPType.GSI)"))
    limits = check_options(limits, send_handler, recv_handler)
    served = served_methods(methods)
    if served and (mgmt_class is None or class_version is None):
        raise ArgumentError("to receive methods, give mgmt_class and class_version too")
    if mgmt_class is not None:
        mgmt_class = checked(mgmt_class, 0xFF, "mgmt_class", low=1)
        if (mgmt_class in SMP_CLASSES) != (qp_type is QPType.SMI):
            raise _wrong_qp(mgmt_class)
    if (mgmt_class not in OUI_CLASSES) if oui is not None else (served and mgmt_class in OUI_CLASSES):
        raise ArgumentError("the vendor classes 0x30 to 0x4f need an oui, and no other class takes one")
    oui = 0 if oui is None else checked(oui, 0xFFFFFF, "oui", low=1)
    version = checked(class_version or 0, 0xFF, "class_version")
    pairs = rmpp_pairs(rmpp, mgmt_class)
    _check_rmpp(pairs, mgmt_class, served)

    found = find_port(device, port)
    if qp_type is QPType.SMI:
        require_qp0(found)
    wire = _KernelWire(found)
    try:
        if served and mgmt_class is not None:
            wire.serve(mgmt_class, version, oui, served)
        return KernelAgent(wire, qp_type, pairs, limits, send_handler, recv_handler, context)
    except Exception:
        wire.channel.close()
        raise


def require_qp0(port: LocalPort) -> None:
    if port.is_ethernet:
        raise UnsupportedError(f"{port} is RoCE, which has no QP0 and no subnet management")


def find_port(device: str | bytes | Device | Context | None, port: int | None) -> LocalPort:
    if isinstance(device, Context) and port is None:
        port = device.port_num
    name = device.name if isinstance(device, Device | Context) else device
    number = None if port is None else checked(port, 255, "port")
    return local_port(os.fsdecode(name) if isinstance(name, bytes) else name, number)
