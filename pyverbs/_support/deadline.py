"""One timeout, spread over several waits."""

import math
import time

from pyverbs._support.checks import Error, seconds

_A_YEAR = 365 * 86400.0  # longer is for ever: the system's waits overflow


class Deadline:
    """The moment `timeout` seconds from now, on the monotonic clock. None, or a year or more, is never."""

    __slots__ = ("end", "timeout")

    def __init__(self, timeout: float | None, error: Error | None = None) -> None:
        span = seconds(timeout, "timeout", error)
        self.timeout = timeout
        self.end = time.monotonic() + span if span < _A_YEAR else math.inf

    def left(self) -> float | None:
        """The seconds that remain, down to 0, or None if there is no end: a `timeout` for the next wait."""
        return None if self.end == math.inf else self.within(math.inf)

    def within(self, most: float) -> float:
        """The time that is left, or `most` if that is less."""
        return max(0.0, min(most, self.end - time.monotonic()))

    def passed(self) -> bool:
        """Whether the time is up, which with a timeout of 0 it is at once."""
        return time.monotonic() >= self.end
