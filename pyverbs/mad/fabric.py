"""Questions to the fabric's standard agents: subnet management, performance management and the SA."""

import struct
import threading
import warnings
from collections.abc import Callable, Iterable, Sequence
from typing import TypeVar

from pyverbs import ArgumentError, ArgumentTypeError, ClosedError, Context, Device
from pyverbs.mad.address import find_p_key
from pyverbs.mad.constants import MAD_SIZE, MAX_HOPS, MAX_UNICAST_LID, PERMISSIVE_LID, Method, MgmtClass, QPType
from pyverbs.mad.errors import FormatError, MadError, MadStatusError, TruncatedTableWarning, checked
from pyverbs.mad.formats.headers import SaHeader
from pyverbs.mad.kernel import KernelAgent, find_port, register
from pyverbs.mad.layout import Layout
from pyverbs.mad.libumad import LocalPort
from pyverbs.mad.message import MAX_TIMEOUT_MS, Message

L = TypeVar("L", bound=Layout)
Target = int | Sequence[int]
"""A LID, or a directed route: the ports to leave by, starting with our own. The empty route is the local node."""

# The first 36 bytes of an SMP. A sweep builds too many to go through the field table.
_SMP = struct.Struct(">BBBB3xB8xH2xIQHH")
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
        self.timeout_ms = checked(timeout_ms, MAX_TIMEOUT_MS, "timeout_ms", low=1)
        self.retries = checked(retries, 1000, "retries")
        self.window = checked(window, 4096, "window", low=1)
        self.m_key = checked(m_key, (1 << 64) - 1, "m_key")
        self._port = find_port(device, port)
        self._pkey_index = find_p_key(self._port.p_keys, 0xFFFF) or 0
        self._agents: dict[QPType, KernelAgent] | None = {}
        self._lock = threading.Lock()

    @property
    def port(self) -> LocalPort:
        return find_port(self._port.device, self._port.port)

    def agent(self, qp_type: QPType) -> KernelAgent:
        with self._lock:
            if self._agents is None:
                raise ClosedError("this Fabric is closed")
            if qp_type not in self._agents:
                rmpp = _SA_RMPP if qp_type == QPType.GSI else None
                self._agents[qp_type] = register(self._port.device, self._port.port, qp_type, rmpp=rmpp)
            return self._agents[qp_type]

    def close(self) -> None:
        with self._lock:
            agents, self._agents = self._agents or {}, None
        for agent in agents.values():
            agent.close()

    def __enter__(self) -> "Fabric":
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def smp(self, attribute: Layout | type[Layout], target: Target = (), modifier: int = 0) -> Message:
        """The SMP that gets an attribute, given its format; or that sets it, given a value."""
        if isinstance(target, int):
            mgmt_class, lid, path, edge = 0x01, checked(target, MAX_UNICAST_LID, "a LID", low=1), b"", 0
        else:
            mgmt_class, lid, edge = 0x81, PERMISSIVE_LID, PERMISSIVE_LID
            try:
                path = bytes(target)
            except (TypeError, ValueError):
                raise ArgumentError("a target is a LID, or a sequence of port numbers up to 255") from None
            checked(len(path), MAX_HOPS, "the number of hops")
        buf, setting = bytearray(MAD_SIZE), isinstance(attribute, Layout)
        fields = len(path), attribute.ATTRIBUTE_ID, checked(modifier, 0xFFFFFFFF, "modifier"), self.m_key, edge, edge
        _SMP.pack_into(buf, 0, 1, mgmt_class, 1, Method.SET if setting else Method.GET, *fields)
        buf[129 : 129 + len(path)] = path
        if isinstance(attribute, Layout):
            buf[64 : 64 + checked(attribute.SIZE, 64, "the size of an SMP's attribute")] = bytes(attribute)
        return Message(buf, timeout_ms=self.timeout_ms, retries=self.retries, remote_qp=0, remote_lid=lid)

    def get(self, layout: type[L], target: Target = (), modifier: int = 0) -> L:
        """One attribute of subnet management: `fabric.get(PortInfo, lid, port)`."""
        return required(self.get_many(layout, [(target, modifier)])[0])

    def get_many(
        self, layout: type[L], where: Iterable[tuple[Target, int]], progress: Callable[[int], object] | None = None
    ) -> list[L | MadError]:
        """The attribute, or an error, for each target and modifier."""
        if not (isinstance(layout, type) and issubclass(layout, Layout)):
            raise ArgumentTypeError("get takes a format, such as mad.PortInfo, not a value of one")
        requests = [self.smp(layout, target, modifier) for target, modifier in where]
        results = self.agent(QPType.SMI).request_many(requests, self.window, progress)
        return [unpacked(result, layout) for result in results]

    def gmp(self, mgmt_class: int, method: int, attribute: Layout | type[Layout], lid: int) -> Message:
        """A request for QP1 at `lid`, in the default partition."""
        return Message.build(
            mgmt_class,
            method,
            attribute,
            remote_lid=checked(lid, MAX_UNICAST_LID, "a LID", low=1),
            pkey_index=self._pkey_index,
            timeout_ms=self.timeout_ms,
            retries=self.retries,
        )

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
