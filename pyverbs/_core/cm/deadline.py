"""One timeout, spread over several waits."""

import math
import time

from pyverbs._core.errors import ArgumentTypeError, RangeError

_A_YEAR = 365 * 86400.0


class Deadline:
    __slots__ = ("end", "timeout")

    def __init__(self, timeout: float | None) -> None:
        self.timeout, self.end = timeout, math.inf
        if timeout is None:
            return
        try:
            if not timeout >= 0:
                raise RangeError(f"timeout must be 0 or more seconds, or None, not {timeout}")
            if timeout < _A_YEAR:
                self.end = time.monotonic() + timeout
        except TypeError:
            kind = type(timeout).__name__
            raise ArgumentTypeError(f"timeout must be a number of seconds or None, not {kind}") from None

    def left(self) -> float | None:
        return None if self.end == math.inf else self.within(math.inf)

    def within(self, most: float) -> float:
        """The time that is left, or `most` if that is less."""
        return max(0.0, min(most, self.end - time.monotonic()))

    def passed(self) -> bool:
        return time.monotonic() >= self.end
