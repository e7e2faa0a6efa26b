"""What everything on one open device shares."""

import functools
from collections.abc import Callable

import pyverbs
from pyverbs.dat._engine import naming
from pyverbs.dat._engine.hooks import Hooks
from pyverbs.dat._engine.interrupts import Lock
from pyverbs.dat._engine.memory import LocalRange
from pyverbs.dat._engine.progress import Progress
from pyverbs.dat._engine.read_sinks import ReadSinks
from pyverbs.dat.constants import EventNumber
from pyverbs.dat.events import AsyncErrorEvent, Event


class Adapter:
    on_error: Callable[[Event], object]

    def __init__(self, owner: object, context: pyverbs.Context, bound_to: str | None) -> None:
        self.context = context
        self.bound_to = bound_to  # the one address that an entry of dat.conf ties it to
        self.address = bound_to or naming.address_of(context)
        self.limits = context.query_device()
        self.lock = Lock()  # over every change of state; taken before any event queue's
        self.progress = Progress(context.name, self.lock, functools.partial(self._report_fault, owner))
        self.hooks = Hooks(self._report_fault)
        self.regions: dict[int, LocalRange] = {}  # by lkey
        self.read_sinks = ReadSinks() if "read_needs_remote_write" in context.quirks else None

    def report(self, number: EventNumber, owner: object, reason: str) -> None:
        self.on_error(AsyncErrorEvent(number, owner, reason))

    def _report_fault(self, owner: object, reason: str) -> None:
        self.report(EventNumber.ASYNC_ERROR_PROVIDER_INTERNAL_ERROR, owner, reason)

    def close(self) -> None:
        self.progress.stop()
        self.context.close()
