"""What dispatchers hand out."""

from dataclasses import dataclass
from typing import Any

from pyverbs.dat.constants import DTOStatus, EventNumber
from pyverbs.dat.errors import AbortError

CAUSES = {
    DTOStatus.ERR_FLUSHED: "the connection ended first; its event on the connect EVD says why",
    DTOStatus.ERR_LOCAL_LENGTH: "the message is longer than the receive; post larger ones",
    DTOStatus.ERR_LOCAL_EP: "the endpoint cannot do this request; check its size against the endpoint's limits",
    DTOStatus.ERR_LOCAL_PROTECTION: "the local memory is not registered for this; keep its LMR open until the event",
    DTOStatus.ERR_BAD_RESPONSE: "the peer's answer made no sense; see dmesg on both hosts",
    DTOStatus.ERR_REMOTE_ACCESS: "the peer's memory does not allow this; check its privileges, the key and the range",
    DTOStatus.ERR_REMOTE_RESPONDER: "the peer refused it; its receive may be too short, so look at its own events",
    DTOStatus.ERR_TRANSPORT: "the peer does not answer; check that it runs, and the network",
    DTOStatus.ERR_RECEIVER_NOT_READY: "the peer had no receive posted; post it earlier",
    DTOStatus.RMR_OPERATION_FAILED: "the device refused the bind; keep the LMR and the RMR open until the event",
}


class Event:
    """What an EVD hands out. `event_number` tells its kind."""

    event_number: EventNumber
    flags = 0
    """The completion flags of the request that this ends."""

    def check(self) -> None:
        """Raises AbortError, with the cause, if this is bad news."""


class DTOEvent(Event):
    """The end of a data transfer on the EP `ep`. `transferred_length` is 0 unless it succeeded."""

    event_number = EventNumber.DTO_COMPLETION_EVENT
    status = DTOStatus.SUCCESS
    operation: int
    ep: Any
    cookie: Any
    transferred_length: int

    def check(self) -> None:
        if self.status:
            raise AbortError(f"{type(self).__name__} ended with {self.status.name}: {CAUSES[self.status]}")

    def __repr__(self) -> str:
        return f"<{type(self).__name__} {self.status.name} cookie={self.cookie!r} length={self.transferred_length}>"


class ExtensionEvent(DTOEvent):
    """The end of an extension's transfer. `type` is a number of that extension's choosing."""

    event_number = EventNumber.EXTENSION_EVENT
    type: int


@dataclass(eq=False)
class CREvent(Event):
    """The CR `cr` has come to the PSP `psp`."""

    psp: Any
    cr: Any
    event_number = EventNumber.CONNECTION_REQUEST_EVENT


@dataclass(eq=False)
class ConnectionEvent(Event):
    """The EP `ep` has connected, failed to, or lost its connection.

    `private_data` comes with the peer's acceptance or rejection. `reason` is empty unless something went wrong.
    """

    event_number: EventNumber
    ep: Any
    private_data: bytes = b""
    reason: str = ""

    def check(self) -> None:
        if self.reason:
            raise AbortError(f"{self.event_number.name}: {self.reason}")


@dataclass(eq=False)
class AsyncErrorEvent(Event):
    """On ia.async_evd: something went wrong with `handle`, outside any call."""

    event_number: EventNumber
    handle: Any
    reason: str

    def check(self) -> None:
        raise AbortError(f"{self.event_number.name}: {self.reason}")


@dataclass(eq=False)
class SoftwareEvent(Event):
    """From evd.post_software_event()."""

    cookie: Any
    event_number = EventNumber.SOFTWARE_EVENT
