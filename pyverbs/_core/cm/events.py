"""Event channels and their events."""

import errno
import weakref
from typing import TYPE_CHECKING

from pyverbs import librdmacm_enums as ce
from pyverbs._core.cm import errors
from pyverbs._core.cm.params import ConnParam
from pyverbs._core.verbs import AHAttr, PyverbsCM, PyverbsObject, RawChannel
from pyverbs._support.deadline import Deadline
from pyverbs._support.errors import ArgumentTypeError, WaitTimeoutError

if TYPE_CHECKING:
    from pyverbs._core.cm.cmid import CMID

# By token: each id, or the request that an id has yet to be made from.
owners: "weakref.WeakValueDictionary[int, CMID | CMEvent]" = weakref.WeakValueDictionary()

_KINDS = {int(kind): kind for kind in ce.rdma_cm_event_type}


class CMEventChannel(PyverbsCM):
    """Where the events of asynchronous ids arrive. Closing it closes them."""

    _raw = RawChannel.__new__(RawChannel)  # which refuses every call, should __init__ not run

    def __init__(self, *, device: str | None = None) -> None:
        """With device="shm0", its ids use the software device whatever PYVERBS_BACKEND says."""
        if not isinstance(device, str | None):
            raise ArgumentTypeError(f"device must be str, not {type(device).__name__}")
        self._raw = RawChannel(device)

    def fileno(self) -> int:
        """A non-blocking descriptor that is readable when an event waits."""
        return self._raw.fileno()

    def get_event(self, timeout: float | None = None) -> "CMEvent":
        """Waits for the next event, or raises TimeoutError."""
        return CMEvent(self, timeout)

    def poll(self) -> "CMEvent | None":
        """Returns the next event, or None if there is none. Never blocks."""
        event = CMEvent.__new__(CMEvent)
        return event if event._read(self, Deadline(0)) else None

    def close(self) -> None:
        self._raw.close()

    @property
    def closed(self) -> bool:
        return self._raw.closed

    def __repr__(self) -> str:
        return "<CMEventChannel closed>" if self.closed else f"<CMEventChannel fd={self.fileno()}>"


class CMEvent(PyverbsObject):
    """Waits for the next event of `channel`. It is a copy, already acknowledged, and stays whole for ever."""

    event_type: int = -1
    status: int = 0
    """0, a negative errno, or the transport's reason for a rejection."""
    listen_id: "CMID | None" = None
    """For a connection request, the listener."""
    context: object = None
    """For a multicast event, what join_multicast() was given."""
    _id: "CMID | None" = None

    def __init__(self, channel: CMEventChannel, timeout: float | None = None) -> None:
        if not isinstance(channel, CMEventChannel):
            raise ArgumentTypeError(f"channel must be CMEventChannel, not {type(channel).__name__}")
        if not self._read(channel, Deadline(timeout)):
            raise WaitTimeoutError(f"no RDMA CM event came within {timeout} s", errno.ETIMEDOUT)

    def _read(self, channel: CMEventChannel, deadline: Deadline) -> bool:
        while raw := channel._raw.read(deadline.left()):
            owner = owners.get(raw.token)
            if owner is None:  # closed meanwhile
                continue
            cmid = owner.id if isinstance(owner, CMEvent) else owner
            self._raw, self._channel, self._peer = raw, channel, cmid._peer_name
            self.event_type, self.status = _KINDS.get(raw.kind, raw.kind), raw.status
            if raw.request is None:
                self._id = cmid
                cmid._hear(self)
            else:
                self.listen_id, owners[raw.request.token] = cmid, self
            return True
        return False

    @property
    def id(self) -> "CMID":
        """The id that this is about. For a connection request it is a new one, to accept or reject."""
        from pyverbs._core.cm.cmid import CMID

        return CMID(self) if self._id is None else self._id

    @property
    def private_data(self) -> bytes:
        """What the peer sent. InfiniBand and RoCE pad it with zeros."""
        return self._raw.private_data

    @property
    def conn_param(self) -> ConnParam:
        """What the peer offered in a request or a response, with `resources` and `depth` seen from our side."""
        return ConnParam(*self._raw.conn, private_data=self.private_data)

    def check(self) -> None:
        """Raises the error that this event stands for, if any: ConnectionRefusedError for a rejection, and so on."""
        error = errors.event_failure(self.event_type, self.status, self.private_data, self._peer)
        if error is not None:
            raise error

    def event_str(self) -> str:
        return _KINDS[self.event_type].name if self.event_type in _KINDS else "UNKNOWN EVENT"

    def ack_cm_event(self) -> None:
        """Does nothing: events are acknowledged as they are read."""

    def close(self) -> None:
        """Does nothing. A request whose id was never taken is rejected when the event is collected."""

    def __repr__(self) -> str:
        return f"<CMEvent {self.event_str()} status={self.status}>"


class UDParam(PyverbsObject):
    """Where to send datagrams, from an ESTABLISHED or a MULTICAST_JOIN event."""

    def __init__(self, cm_event: CMEvent) -> None:
        if not isinstance(cm_event, CMEvent):
            raise ArgumentTypeError(f"cm_event must be CMEvent, not {type(cm_event).__name__}")
        self._raw = cm_event._raw

    @property
    def ah_attr(self) -> AHAttr:
        return self._raw.ud[0]

    @property
    def qp_num(self) -> int:
        return self._raw.ud[1]

    @property
    def qkey(self) -> int:
        return self._raw.ud[2]
