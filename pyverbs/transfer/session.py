"""Everything that an engine keeps for one peer, from the greeting to its loss."""

import asyncio
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from pyverbs import PyverbsError
from pyverbs.transfer.adapters import Port
from pyverbs.transfer.control import Control, Handler
from pyverbs.transfer.errors import ProtocolError, peer_lost
from pyverbs.transfer.links import Initiator, RemotePort, Target
from pyverbs.transfer.loop import Loop
from pyverbs.transfer.region import Registry
from pyverbs.transfer.remote import MAX_DEVICES
from pyverbs.transfer.scheduler import Scheduler
from pyverbs.transfer.stats import Ledger
from pyverbs.transfer.work import Progress, Work

MAX_NOTIFICATION = 4096

_MALFORMED = TypeError, ValueError, LookupError, AttributeError  # from a message with the wrong values


class Host(NamedTuple):
    """What the sessions of an engine share."""

    name: str
    loop: Loop
    ports: Sequence[Port]
    progress: Sequence[Progress]
    registry: Registry
    peer_timeout: float


class Greeting(NamedTuple):
    name: str
    engine_id: bytes
    ports: list[RemotePort]


def greeting_of(host: Host) -> list[Any]:
    return [host.name, host.registry.id.hex(), [(port.device, port.fabric) for port in host.ports]]


def read_greeting(kind: str, values: list[Any]) -> Greeting:
    try:
        name, engine_id, rows = values
        ports = [RemotePort(at, range(MAX_DEVICES).index(row[0]), row[1][:20] + "") for at, row in enumerate(rows)]
        if kind == "hello" and name.isprintable() and len(name) < 100 and 0 < len(ports) <= MAX_DEVICES:
            return Greeting(name, bytes.fromhex(engine_id), ports)
    except _MALFORMED:
        pass
    raise ProtocolError("the peer's greeting is malformed; install the same pyverbs-ng on both sides")


class Session:
    """Made and run on the event loop. Any thread may use `scheduler`, and call close()."""

    def __init__(self, host: Host, control: Control, greeting: Greeting, deliver: Callable[[bytes], None]) -> None:
        self._host, self._control, self._greeting, self._deliver = host, control, greeting, deliver
        self.name, self.engine_id, self.own_id = greeting.name, greeting.engine_id, host.registry.id
        self.num_devices = 1 + max(port.device for port in greeting.ports)
        ledger = Ledger(self.name, (port.name for port in host.ports))
        self.scheduler = Scheduler(ledger, host.peer_timeout, host.loop, self._finish, self.open_links)
        self.initiator = Initiator(host.loop, control, self.scheduler, host.progress, host.peer_timeout)
        self._target = Target(host.ports, host.registry, control.local_host)
        self.task = host.loop.spawn(self._serve())
        self._watchdog = host.loop.spawn(self._watch())

    async def _serve(self) -> None:
        target = self._target
        handlers: dict[str, Handler] = {"open": target.open, "close": target.close_path, "revoked": target.revoked}
        try:
            await self._control.serve({**handlers, "notify": self._notified})
        except ProtocolError as error:
            self.close(error)
        except _MALFORMED:
            self.close(ProtocolError(f"{self.name} sent a malformed call; install the same pyverbs-ng on both sides"))
        except (EOFError, ConnectionResetError, BrokenPipeError):
            self._lose("its process has ended, or has closed the connection")
        except OSError:
            self._lose(f"its host has not answered for {self._host.peer_timeout:g} s (peer_timeout)")

    def _lose(self, cause: str) -> None:
        self.close(peer_lost(self.name, f"{cause}; connect again once it is back"))

    async def _watch(self) -> None:
        timeout, down = self._host.peer_timeout, 0.0
        while True:
            await asyncio.sleep(period := min(timeout / 8, 1.0))
            self.initiator.check_stalls()
            down = down + period if self.scheduler.waiting else 0.0  # not by the clock: it may be we who were stopped
            if self._control.silence() > timeout:
                self._lose(f"it has not answered for {timeout:g} s (peer_timeout)")
            elif down > timeout:
                cause = self.initiator.error and self.initiator.error.reason
                self._lose(f"no link to it has been up for {timeout:g} s (peer_timeout). The last said: {cause}")

    def open_links(self) -> None:
        """The side that accepted has none until its first job."""
        if self.initiator.tasks or self.scheduler.error:
            self.initiator.hurry()
            return
        try:
            self.initiator.start(self._host.ports, self._greeting.ports)
        except PyverbsError as error:
            self.close(error)
        for task in self.initiator.tasks:
            task.add_done_callback(self._link_ended)

    def _link_ended(self, task: "asyncio.Task[None]") -> None:
        if not task.cancelled():
            self.close(ProtocolError(f"{self.name} gave an answer that cannot be used: {task.exception()!a}"))

    def _finish(self, work: Work) -> None:
        """Every byte is in place, on every link. Only now may the peer hear of it."""

        def answered(answer: "asyncio.Future[list[Any]]") -> None:
            if not answer.cancelled():
                error = answer.exception()
                with self.scheduler.lock:
                    self.scheduler.end(work, error if isinstance(error, PyverbsError) else None)

        with self.scheduler.lock:
            if work.ended or work.finishing or work.error:
                return
            work.finishing = True
            try:
                if work.read:
                    work.local.flush()
            except PyverbsError as error:
                self.scheduler.end(work, error)
                return
            if work.notify is None:
                self.scheduler.end(work, None)
                return
        written = "" if work.read else work.remote.id.hex()
        self._control.call("notify", work.notify.hex(), written).add_done_callback(answered)

    def _notified(self, data: str, written: str) -> list[Any]:
        if len(data) > 2 * MAX_NOTIFICATION:
            raise ValueError
        if region := self._host.registry.offered.get(bytes.fromhex(written)):
            region.flush()
        self._deliver(bytes.fromhex(data))
        return []

    def close(self, error: PyverbsError) -> None:
        """Neither side's requests touch our memory once this returns."""
        self._host.loop.soon(self._disconnect, error)  # first: it also completes what Ctrl-C cuts short
        self._target.close()
        self.scheduler.fail(error)

    def _disconnect(self, error: PyverbsError) -> None:
        self._target.close()
        self.scheduler.fail(error)
        self._control.close()
        for task in (self.task, self._watchdog, *self.initiator.tasks):
            task.cancel()
