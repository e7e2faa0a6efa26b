"""Moving tensors and KV-cache pages between processes and hosts: register once, start jobs, and be notified."""

from pyverbs.transfer.engine import Engine, Notification
from pyverbs.transfer.errors import AuthenticationError, CancelledError, LayoutError, ProtocolError, RevokedError
from pyverbs.transfer.job import Job
from pyverbs.transfer.layout import Layout
from pyverbs.transfer.peer import Peer
from pyverbs.transfer.region import Region
from pyverbs.transfer.remote import RemoteRegion

__all__ = [
    "AuthenticationError",
    "CancelledError",
    "Engine",
    "Job",
    "Layout",
    "LayoutError",
    "Notification",
    "Peer",
    "ProtocolError",
    "Region",
    "RemoteRegion",
    "RevokedError",
]
