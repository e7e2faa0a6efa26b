"""Running an extension's code on a completion, so that nothing it returns or raises costs an event."""

import copy
import threading
import traceback
from collections.abc import Callable, Sequence
from typing import Any

from pyverbs import WC
from pyverbs.dat.events import DTOEvent, Event
from pyverbs.dat.requests import Request

ReceiveHook = Callable[[DTOEvent, WC], DTOEvent | None]

unread: dict[int, object] = {}
"""By id(), the extensions' requests from their post until their event is handed out. Posting one again would change
that event."""


class Hooks:
    def __init__(self, report: Callable[[object, str], None]) -> None:
        self._report = report
        self._interrupted: set[int] = set()
        self.on_receive: Sequence[ReceiveHook] = ()

    def received(self, request: Request, wc: WC) -> DTOEvent:
        request.transferred_length = wc.byte_len
        event: DTOEvent = request
        for hook in self.on_receive:
            try:
                if (other := hook(event, wc)) is not None and other is not event:
                    other = adopted(other, request, request.flags)
                    other.transferred_length = request.transferred_length
                    event = other
            except BaseException as error:
                self.contain(error, request, wc)
        return event

    def contain(self, error: BaseException, request: Request, wc: WC) -> None:
        """Reports a hook's error. What may be Ctrl-C goes to the program instead, once, and the hook is run again."""
        may_be_a_signal = not isinstance(error, Exception) and threading.current_thread() is threading.main_thread()
        if may_be_a_signal and wc.wr_id not in self._interrupted:
            self._interrupted.add(wc.wr_id)
            raise error
        self.report(error, request, "on the completion")

    def report(self, error: BaseException, request: Request, when: str) -> None:
        cause = "".join(traceback.format_exception_only(error)).strip()  # which survives a broken __str__
        self._report(getattr(request, "ep", None), f"an extension failed {when} of a {type(request).__name__}: {cause}")


def adopted(event: Any, request: Request, flags: int) -> DTOEvent:
    """Makes what a hook returned the event of `request`."""
    if not isinstance(event, Event):
        raise TypeError(f"a hook returns an event or None, not {type(event).__name__}")
    result: Any = copy.copy(event) if hasattr(event, "ep") or id(event) in unread else event  # it may be queued
    result.ep, result.cookie, result.flags = request.ep, request.cookie, flags
    if isinstance(result, Request):
        unread[id(result)] = result
    return result  # type: ignore[no-any-return]
