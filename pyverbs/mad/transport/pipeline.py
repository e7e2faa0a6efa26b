"""Many small requests, sent and awaited in the caller's own thread.

Doing without RMPP, redirection and a Message for each takes a fraction of an agent's time.
"""

import os
import threading
from collections.abc import Callable, Iterable
from time import monotonic

from pyverbs import ClosedError
from pyverbs.mad.formats.constants import MAD_SIZE, RESPONSE
from pyverbs.mad.protocol.address import Address
from pyverbs.mad.transport.libumad import LocalPort, UmadFile

_TICK_MS = 100


class Pipeline:
    def __init__(self, port: LocalPort, classes: Iterable[int]) -> None:
        self._umad = UmadFile(port)
        self._lock = threading.RLock()
        self._closed, self._pid = False, os.getpid()
        self._next_id = int.from_bytes(os.urandom(4), "big")
        try:
            self._agents = {each: self._umad.register_client(each, 1, 0) for each in classes}
        except BaseException:
            self._umad.close()
            raise

    def close(self) -> None:
        self._closed = True
        if self._pid == os.getpid():
            with self._lock:
                self._umad.close()

    def exchange(
        self,
        requests: Iterable[tuple[bytes, Address]],
        window: int,
        timeout_ms: int,
        retries: int,
        progress: Callable[[int], object] | None,
    ) -> list[bytearray | None]:
        """Each request's response, or None if every try was lost."""
        if self._pid != os.getpid():
            raise ClosedError("this Fabric belongs to the parent of this forked process")
        umad, agents, waiting = self._umad, self._agents, iter(requests)
        responses: list[bytearray | None] = []
        outstanding: dict[bytes, tuple[int, bytes, Address, int, float]] = {}
        # The kernel reports each loss itself, so our own deadline only covers a simulator that does not.
        patience = timeout_ms * 0.00125 + 0.05

        def send(index: int, packet: bytes, address: Address, tries: int) -> None:
            self._next_id = self._next_id % 0xFFFFFFFF + 1
            transaction = self._next_id.to_bytes(4, "big")
            umad.send(agents[packet[1]], packet[:12] + transaction + packet[16:], address, timeout_ms)
            outstanding[transaction] = index, packet, address, tries, monotonic() + patience

        def retry(index: int, packet: bytes, address: Address, tries: int, _deadline: float) -> None:
            if tries <= retries:
                send(index, packet, address, tries + 1)

        with self._lock:
            report_at = monotonic() + _TICK_MS / 1000
            while not self._closed:
                while len(outstanding) < window and (request := next(waiting, None)):
                    send(len(responses), *request, 1)
                    responses.append(None)
                if not outstanding:
                    return responses
                if arrival := umad.receive(_TICK_MS):
                    lost, packet = arrival
                    if entry := outstanding.pop(bytes(packet[12:16]), None):
                        if lost or len(packet) != MAD_SIZE or not packet[3] & RESPONSE:
                            retry(*entry)
                        else:
                            responses[entry[0]] = packet
                else:
                    for overdue in [key for key, entry in outstanding.items() if entry[4] < monotonic()]:
                        retry(*outstanding.pop(overdue))
                if progress and monotonic() >= report_at:
                    report_at = monotonic() + _TICK_MS / 1000
                    progress(len(responses) - len(outstanding))
        raise ClosedError("this Fabric is closed")
