"""The errors that only connections raise."""

import errno

from pyverbs._support.errors import BoundsError, PyverbsRDMAError

OUT_OF_DESCRIPTORS = (errno.EMFILE, errno.ENFILE)


class ProtocolError(PyverbsRDMAError, ConnectionError):
    """The peer speaks something else, or broke the rules of the wire format. The connection is closed."""

    def __init__(self, msg: str) -> None:
        super().__init__(msg, errno.EPROTO)


class EndOfMessagesError(PyverbsRDMAError, EOFError):
    """The peer closed the connection, and all that it sent has been received."""


class PeerClosedError(PyverbsRDMAError, BrokenPipeError):
    """The peer closed the connection, so nothing more can go to it."""


class DescriptorError(PyverbsRDMAError, OSError):
    """The system refused a descriptor."""

    def __init__(self, action: str, error_code: int) -> None:
        cause = ": the process is out of descriptors; raise `ulimit -n`, or close some connections"
        super().__init__(f"Failed to {action}{cause * (error_code in OUT_OF_DESCRIPTORS)}", error_code)


class BufferTooShortError(BoundsError):
    """The next message, of `size` bytes, does not fit. It is still there to receive."""

    size: int = 0
