"""What every part of a CMID needs: its handle, its device, and the waiting of a synchronous id."""

import errno
from collections.abc import Callable

from pyverbs import librdmacm_enums as ce
from pyverbs._core.cm import address, devices
from pyverbs._core.cm.address import Address
from pyverbs._core.cm.events import CMEvent, CMEventChannel
from pyverbs._core.verbs import PD, QP, Context, PyverbsCM, RawId
from pyverbs._support.deadline import Deadline
from pyverbs._support.errors import ArgumentError, ClosedError, WaitTimeoutError


class IdBase(PyverbsCM):
    _raw = RawId.__new__(RawId)  # which refuses every call, should __init__ not run
    _channel = CMEventChannel.__new__(CMEventChannel)
    _synchronous = False
    _port_space: int = ce.RDMA_PS_TCP
    _pd: PD | None = None
    _qp: QP | None = None
    _peer_name = address.format_address(None)
    _disconnected = False

    @property
    def closed(self) -> bool:
        return self._raw.closed

    @property
    def event_channel(self) -> CMEventChannel | None:
        """None for a synchronous id."""
        return None if self._synchronous else self._channel

    def fileno(self) -> int:
        """The descriptor of the id's channel. A synchronous id has one of its own."""
        return self._channel.fileno()

    @property
    def port_space(self) -> int:
        return self._port_space

    @property
    def dev_name(self) -> str | None:
        """None until an address ties the id to a device."""
        device = self._raw.device
        return device[0] if device else None

    @property
    def port_num(self) -> int:
        """The device's port."""
        device = self._raw.device
        return device[1] if device else 0

    @property
    def context(self) -> Context | None:
        """The id's device: one Context for all ids on it, which stays open."""
        name = self.dev_name
        return None if name is None else devices.context_of(name)

    @property
    def pd(self) -> PD | None:
        """The PD that the id was given, or its QP's, or else one that the device's ids share."""
        name = self.dev_name
        return self._pd or (None if name is None else devices.domain_of(name))

    @property
    def qp(self) -> QP | None:
        return self._qp

    @property
    def qpn(self) -> int | None:
        return None if self._qp is None else self._qp.qp_num

    @property
    def local_address(self) -> Address | None:
        """(host, port), with the port that was chosen for 0."""
        return address.unpack(self._raw.addresses[0])

    @property
    def peer_address(self) -> Address | None:
        return address.unpack(self._raw.addresses[1])

    @property
    def _datagram(self) -> bool:
        return self._port_space in (ce.RDMA_PS_UDP, ce.RDMA_PS_IPOIB)

    def _need_pd(self) -> PD:
        pd = self.pd
        if pd is None:
            raise ArgumentError("this CMID has no device yet; bind or resolve an address first")
        return pd

    def _need_qp(self) -> QP:
        if self.closed:
            raise ClosedError("this CMID is closed, or belongs to the process that forked this one; make a new one")
        if self._qp is None:
            raise ArgumentError("this CMID has no QP; call create_qp() or attach_qp() first")
        return self._qp

    def _wait(self, wanted: Callable[[CMEvent], bool], deadline: Deadline, what: str) -> CMEvent:
        """Reads a synchronous id's events until one is wanted, or is bad news."""
        while True:
            event = CMEvent.__new__(CMEvent)
            if not event._read(self._channel, deadline):
                raise WaitTimeoutError(f"{what} did not come within {deadline.timeout} s", errno.ETIMEDOUT)
            if wanted(event):
                return event
            event.check()

    def _complete(self, deadline: Deadline, what: str, *kinds: int) -> None:
        if self._synchronous:
            self._wait(lambda event: event.event_type in kinds, deadline, what)
