"""The errors that only connections raise."""

import errno

from pyverbs import BoundsError, PyverbsRDMAError


class ProtocolError(PyverbsRDMAError, ConnectionError):
    """The peer speaks something else, or broke the rules of the wire format. The connection is closed."""

    def __init__(self, msg: str) -> None:
        super().__init__(msg, errno.EPROTO)


class EndOfMessagesError(PyverbsRDMAError, EOFError):
    """The peer closed the connection, and all that it sent has been received."""


class PeerClosedError(PyverbsRDMAError, BrokenPipeError):
    """The peer closed the connection, so nothing more can go to it."""


class BufferTooShortError(BoundsError):
    """The next message, of `size` bytes, does not fit. It is still there to receive."""

    size: int = 0
