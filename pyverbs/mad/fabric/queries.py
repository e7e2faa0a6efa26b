"""Questions to the fabric's standard agents: subnet management, performance management and the SA."""

import struct
import threading
import warnings
from collections.abc import Callable, Iterable, Sequence
from numbers import Integral
from typing import TypeVar

from pyverbs import ArgumentError, ArgumentTypeError, ClosedError, Context, Device, RangeError
from pyverbs._support.checks import integer
from pyverbs.mad.formats.constants import (
    GSI_Q_KEY,
    MAD_SIZE,
    MAX_HOPS,
    MAX_UNICAST_LID,
    PERMISSIVE_LID,
    SMP_CLASSES,
    STATUS_REDIRECT,
    Method,
    MgmtClass,
    QPType,
)
from pyverbs.mad.formats.errors import FormatError
from pyverbs.mad.formats.headers import SaHeader
from pyverbs.mad.formats.layout import Layout
from pyverbs.mad.protocol.address import Address, find_p_key
from pyverbs.mad.protocol.errors import MadError, TruncatedTableWarning
from pyverbs.mad.protocol.message import MAX_TIMEOUT_MS, MadStatusError, Message, Status
from pyverbs.mad.transport.kernel import KernelAgent, find_port, register, require_qp0
from pyverbs.mad.transport.libumad import LocalPort, port_for
from pyverbs.mad.transport.pipeline import Pipeline

L = TypeVar("L", bound=Layout)
Target = int | Sequence[int]
"""A LID, or a directed route: the ports to leave by, starting with our own. The empty route is the local node."""

# A sweep builds too many SMPs to go through the field table.
_SMP = struct.Struct(">BBBB3xB8xH2xIQHH93x63s64x")
_PERFORMANCE = struct.Struct(">BBBB12xH46x192s")
_SMP_DATA = _PERFORMANCE_DATA = 64
_PIPELINED = {QPType.SMI: SMP_CLASSES, QPType.GSI: [MgmtClass.PERFORMANCE]}
_DIRECTED = Address(0, 0, PERMISSIVE_LID)
_SA_NO_RECORDS = 0x0300
_SA_RMPP = {MgmtClass.SUBNET_ADMIN: (Method.GET_TABLE_RESP, Method.GET_MULTI, Method.GET_MULTI_RESP)}


def unpacked(result: Message | MadError, layout: type[L]) -> L | MadError:
    try:
        return result if isinstance(result, MadError) else result.unpack(layout)
    except FormatError as error:
        return MadError(f"the response is too short: {error}")


def required(result: L | MadError) -> L:
    if isinstance(result, MadError):
        raise result
    return result


class Fabric:
    """The subnet as seen from one local port. Its agents are registered when first needed.

    `window` is small because switches drop the SMPs that they have no room for.
    """

    def __init__(
        self,
        device: str | bytes | Device | Context | None = None,
        port: int | None = None,
        *,
        timeout_ms: int = 500,
        retries: int = 3,
        window: int = 4,
        m_key: int = 0,
    ) -> None:
        self.timeout_ms = integer(timeout_ms, "timeout_ms", MAX_TIMEOUT_MS, least=1)
        self.retries = integer(retries, "retries", 1000)
        self.window = integer(window, "window", 4096, least=1)
        self.m_key = integer(m_key, "m_key", (1 << 64) - 1)
        self._chosen = find_port(device, port)
        self._port = port_for(QPType.GSI, self._chosen)
        self._pkey_index = find_p_key(self._port.p_keys, 0xFFFF) or 0
        self._agents: dict[QPType, KernelAgent] | None = {}
        self._pipelines: dict[QPType, Pipeline] = {}
        self._lock = threading.Lock()

    @property
    def port(self) -> LocalPort:
        """The local port as it is now."""
        return find_port(self._port.device, self._port.port)

    def agent(self, qp_type: QPType) -> KernelAgent:
        """Its agent on QP0 or QP1."""
        with self._lock:
            if self._agents is None:
                raise ClosedError("this Fabric is closed")
            if qp_type not in self._agents:
                rmpp = _SA_RMPP if qp_type == QPType.GSI else None
                self._agents[qp_type] = register(self._chosen.device, self._chosen.port, qp_type, rmpp=rmpp)
            return self._agents[qp_type]

    def _pipeline(self, qp_type: QPType) -> Pipeline:
        with self._lock:
            if self._agents is None:
                raise ClosedError("this Fabric is closed")
            if qp_type not in self._pipelines:
                require_qp0(self._port)
                self._pipelines[qp_type] = Pipeline(port_for(qp_type, self._chosen), _PIPELINED[qp_type])
            return self._pipelines[qp_type]

    def close(self) -> None:
        """Closes its agents, and ends what other threads are asking."""
        with self._lock:
            agents, self._agents = self._agents or {}, None
        for agent in agents.values():
            agent.close()
        for pipeline in self._pipelines.values():
            pipeline.close()

    def __enter__(self) -> "Fabric":
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def _smp(self, method: int, attribute_id: int, target: Target, modifier: int) -> tuple[bytes, Address]:
        if not isinstance(target, tuple) and isinstance(target, int | Integral):  # the second test is slow
            mgmt_class, path, edge = 0x01, b"", 0
            address = Address(0, 0, integer(target, "a LID", MAX_UNICAST_LID, least=1))
        else:
            mgmt_class, address, edge = 0x81, _DIRECTED, PERMISSIVE_LID
            try:
                path = bytes(iter(target))  # item by item: an array's own bytes are not its port numbers
            except (TypeError, ValueError):
                raise ArgumentError("a target is a LID, or a sequence of port numbers up to 255") from None
            if len(path) > MAX_HOPS:
                raise RangeError(f"a directed route has at most {MAX_HOPS} hops, not {len(path)}")
        modifier = integer(modifier, "modifier", 0xFFFFFFFF)
        packet = _SMP.pack(1, mgmt_class, 1, method, len(path), attribute_id, modifier, self.m_key, edge, edge, path)
        return packet, address

    def smp(self, attribute: Layout | type[Layout], target: Target = (), modifier: int = 0) -> Message:
        """The SMP that gets an attribute, given its format; or that sets it, given a value."""
        data = bytes(attribute) if isinstance(attribute, Layout) else b""
        packet, address = self._smp(Method.SET if data else Method.GET, attribute.ATTRIBUTE_ID, target, modifier)
        message = Message.at(bytearray(packet), address)
        message.buf[_SMP_DATA : _SMP_DATA + integer(len(data), "the size of an SMP's attribute", 64)] = data
        message.timeout_ms, message.retries = self.timeout_ms, self.retries
        return message

    def get(self, layout: type[L], target: Target = (), modifier: int = 0) -> L:
        """One attribute of subnet management: `fabric.get(PortInfo, lid, port)`."""
        return required(self.get_many(layout, [(target, modifier)])[0])

    def get_many(
        self, layout: type[L], where: Iterable[tuple[Target, int]], progress: Callable[[int], object] | None = None
    ) -> list[L | MadError]:
        """The attribute, or an error, for each target and modifier."""
        if not (isinstance(layout, type) and issubclass(layout, Layout)):
            raise ArgumentTypeError("get takes a format, such as mad.PortInfo, not a value of one")
        integer(layout.SIZE, "the size of an SMP's attribute", 64)
        where, get = list(where), int(Method.GET)
        if agent := (self._agents or {}).get(QPType.SMI):  # a simulator answers only a process's newest agent
            results = agent.request_many([self.smp(layout, *asked) for asked in where], self.window, progress)
            return [unpacked(result, layout) for result in results]
        requests = (self._smp(get, layout.ATTRIBUTE_ID, target, modifier) for target, modifier in where)
        responses = self._pipeline(QPType.SMI).exchange(requests, self.window, self.timeout_ms, self.retries, progress)
        return [
            # The status, less the direction bit.
            layout.from_bytes(response, _SMP_DATA)
            if response and not (response[4] & 0x7F or response[5])
            else self._failure(self.smp(layout, *asked), response)
            for response, asked in zip(responses, where, strict=True)
        ]

    def _failure(self, request: Message, response: bytearray | None) -> MadError:
        request.status = Status.TIMED_OUT
        request.reason = f"no response to {self.retries + 1} tries of {self.timeout_ms} ms"
        error = (Message.at(response, request.address) if response else request).error()
        assert error is not None
        return error

    def gmp(self, mgmt_class: int, method: int, attribute: Layout | type[Layout], lid: int) -> Message:
        """A request for QP1 at `lid`, in the default partition."""
        return Message.build(
            mgmt_class,
            method,
            attribute,
            remote_lid=integer(lid, "a LID", MAX_UNICAST_LID, least=1),
            pkey_index=self._pkey_index,
            timeout_ms=self.timeout_ms,
            retries=self.retries,
        )

    def performance(
        self,
        method: int,
        layout: type[L],
        requests: Sequence[tuple[int, bytes]],
        progress: Callable[[int], object] | None = None,
    ) -> list[L | MadError]:
        """Sends each LID's performance agent the bytes of a `layout`. Returns each response or error."""

        def message(lid: int, data: bytes) -> Message:
            return self.gmp(MgmtClass.PERFORMANCE, method, layout.from_bytes(data), lid)

        results: dict[int, L | MadError] = {}
        if not (self._port.is_ethernet or QPType.GSI in (self._agents or {})):
            addresses = {
                lid: Address(1, GSI_Q_KEY, integer(lid, "a LID", MAX_UNICAST_LID, least=1), self._pkey_index)
                for lid in {lid for lid, _ in requests}
            }
            packets = {
                data: _PERFORMANCE.pack(1, MgmtClass.PERFORMANCE, 1, method, layout.ATTRIBUTE_ID, data)
                for data in {data for _, data in requests}
            }
            responses = self._pipeline(QPType.GSI).exchange(
                ((packets[data], addresses[lid]) for lid, data in requests),
                self.window,
                self.timeout_ms,
                self.retries,
                progress,
            )
            for index, response in enumerate(responses):
                if response and not (response[4] or response[5]):
                    results[index] = layout.from_bytes(response, _PERFORMANCE_DATA)
                elif not (response and response[5] & STATUS_REDIRECT):
                    results[index] = self._failure(message(*requests[index]), response)
        # Only an agent follows a redirect.
        if rest := [index for index in range(len(requests)) if index not in results]:
            ended = self.agent(QPType.GSI).request_many([message(*requests[i]) for i in rest], self.window, progress)
            results.update(zip(rest, (unpacked(each, layout) for each in ended), strict=True))
        return [results[index] for index in range(len(requests))]

    def sa_request(self, method: int, layout: type[Layout], /, sm_key: int = 0, **fields: object) -> Message:
        """Sends the SA a record with these fields and their component mask, and returns the response."""
        agent, port = self.agent(QPType.GSI), self.port
        if not port.sm_lid:
            raise MadError(f"{port} knows no subnet manager, so there is no SA to ask")
        request = self.gmp(MgmtClass.SUBNET_ADMIN, method, layout(**fields), port.sm_lid)
        request.service_level = port.sm_sl
        SaHeader.sm_key.write(request.buf, sm_key)
        SaHeader.components.write(request.buf, layout.component_mask(**fields))
        return agent.request(request)

    def records(self, layout: type[L], /, sm_key: int = 0, **fields: object) -> list[L]:
        """The SA's records that have these values: `fabric.records(PathRecord, slid=1, dlid=5)`."""
        try:
            return unpack_table(self.sa_request(Method.GET_TABLE, layout, sm_key, **fields), layout)
        except MadStatusError as error:
            if error.status == _SA_NO_RECORDS:
                return []
            raise


def unpack_table(response: Message, layout: type[L]) -> list[L]:
    """The records of an SA response."""
    header, data = SaHeader.from_bytes(response.buf), response.data
    stride = header.attribute_offset * 8
    if not stride or not data:
        return []
    if stride < layout.SIZE:
        raise FormatError(f"the SA's records are {stride} bytes apart, and a {layout.__name__} has {layout.SIZE}")
    # Reassembly clears the RMPP header, so this one never went through it.
    if header.active and response.length == MAD_SIZE:
        warnings.warn(
            "the SA's table came cut to one MAD, as it does in a simulator; records may be missing",
            TruncatedTableWarning,
            stacklevel=3,
        )
    return [layout.from_bytes(data, start) for start in range(0, len(data) - layout.SIZE + 1, stride)]
