"""What the library, the kernel and the device support together: `ctx.extensions` and `ctx.negotiate`."""

from pyverbs.extensions.negotiation import NAMES, Extensions, Missing, negotiate, supported

__all__ = ["NAMES", "Extensions", "Missing", "negotiate", "supported"]
