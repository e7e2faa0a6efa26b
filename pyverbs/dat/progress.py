"""An adapter's thread, which keeps connections moving whatever the program is waiting for."""

from __future__ import annotations

import math
import threading
import time
from collections.abc import Callable, Iterable
from typing import TYPE_CHECKING

from pyverbs.cmid import CMID, CMEvent, CMEventChannel
from pyverbs.dat.bell import Bell
from pyverbs.dat.constants import EventNumber
from pyverbs.dat.dispatcher import EVD
from pyverbs.dat.errors import DATError

if TYPE_CHECKING:
    from pyverbs.dat.adapter import IA
    from pyverbs.dat.link import Link

_SWEEP_EVERY = 0.25

Listener = Callable[[CMEvent], None]


class Progress:
    """It starts with the first connection or service point, so an adapter that has none needs no librdmacm."""

    def __init__(self, ia: IA) -> None:
        self._ia = ia
        self._channel: CMEventChannel | None = None
        self._listeners: dict[CMID, Listener] = {}
        self._due: set[Link] = set()
        self._faulty: set[EVD] = set()

    def new_id(self) -> CMID:
        if self._channel is None:
            channel = CMEventChannel(device=self._ia.context.name)
            self._bell, self._channel = Bell(channel.fileno()), channel
            threading.Thread(target=self._run, args=(channel,), name="pyverbs.dat", daemon=True).start()
        return CMID(self._channel)

    def listen_to(self, cmid: CMID, listener: Listener) -> None:
        self._listeners[cmid] = listener

    def forget(self, cmid: CMID) -> None:
        self._listeners.pop(cmid, None)
        cmid.close()

    def attend(self, link: Link) -> None:
        """Has link.step() called soon. Needs no lock."""
        self._due.add(link)
        self._bell.ring()

    def stop(self) -> None:
        if self._channel is not None:
            self._bell.ring()
            self._channel.close()

    def _run(self, channel: CMEventChannel) -> None:
        ia, next_sweep = self._ia, 0.0
        while True:
            with ia._lock:
                if channel.closed:
                    return
                try:
                    while (event := channel.poll()) is not None:
                        if listener := self._listeners.get(event.listen_id or event.id):
                            listener(event)
                    if time.monotonic() >= next_sweep:
                        next_sweep = time.monotonic() + _SWEEP_EVERY
                        self._sweep()
                    wake_at = min(self._step(), next_sweep)
                except Exception as error:  # the other connections still need this thread
                    ia._report(EventNumber.ASYNC_ERROR_PROVIDER_INTERNAL_ERROR, ia, repr(error))
                    wake_at = None
            if wake_at is None:
                time.sleep(_SWEEP_EVERY)
            else:
                self._bell.sleep(wake_at)

    def _step(self) -> float:
        soonest = math.inf
        for link in list(self._due):
            self._due.discard(link)
            if link.ep._link is link and (again := link.step()) < math.inf:
                self._due.add(link)
                soonest = min(soonest, again)
        return soonest

    def _sweep(self) -> None:
        """Finds failures and overflows that nobody is polling for, and has silent peers probed."""
        for evd in list(self._ia._dependents):
            if isinstance(evd, EVD) and evd not in self._faulty:
                try:
                    evd._collect(probe=True)
                except DATError as error:
                    self._faulty.add(evd)
                    self._ia._report(EventNumber.ASYNC_ERROR_IA_CATASTROPHIC, evd, str(error))

    def part_from(self, handles: Iterable[object]) -> None:
        """Ends the connections among `handles`, which are about to be closed, all at once."""
        with self._ia._lock:
            links: list[Link] = [link for handle in handles if (link := getattr(handle, "_link", None))]
            for link in links:
                link.leave(abrupt=True)
        while links:
            with self._ia._lock:
                links = [link for link in links if link.ep._link is link]
                again = min((link.step() for link in links), default=0.0)
            time.sleep(max(0.0, again - time.monotonic()))
