"""The agent: an engine, a lock around it, a thread for its timers, and the calls into the program's handlers."""

import atexit
import logging
import os
import threading
from collections.abc import Callable, Iterable
from time import monotonic
from typing import Any, TypeVar

from pyverbs import ArgumentError, ArgumentTypeError, ClosedError, PyverbsUserError
from pyverbs._support.checks import instance, integer, type_name
from pyverbs.mad.formats.constants import STATUS_REDIRECT
from pyverbs.mad.formats.general import ClassPortInfo
from pyverbs.mad.formats.headers import MadHeader
from pyverbs.mad.protocol.address import Address
from pyverbs.mad.protocol.engine import Engine
from pyverbs.mad.protocol.errors import MadError
from pyverbs.mad.protocol.message import Message, Status
from pyverbs.mad.protocol.replies import reply_to
from pyverbs.mad.protocol.rmpp import Limits
from pyverbs.mad.protocol.sends import Completion, Send, Statistics, Transport

A = TypeVar("A", bound="Agent")
Handler = Callable[[Any, Message], object]

log = logging.getLogger("pyverbs.mad")
_open_agents: set["Agent"] = set()


@atexit.register
def _close_all() -> None:
    for agent in list(_open_agents):
        agent.close()


class Agent:
    """Sends and receives MADs; mad.register() and mad.redirect() make one. Any thread may use it.

    Handlers are called as `handler(agent, message)`, one at a time and in order, with no lock held. They are the
    attributes `send_handler` and `recv_handler`; `context` is the program's own.
    """

    def __init__(
        self,
        transport: Transport,
        rmpp: frozenset[tuple[int, int]],
        limits: Limits,
        send_handler: Handler | None,
        recv_handler: Handler | None,
        context: Any,
    ) -> None:
        self.context = context
        self._rmpp, self._limits = rmpp, limits
        self.send_handler, self.recv_handler = send_handler, recv_handler
        self._engine = Engine(transport, rmpp, limits)
        self._lock = threading.Lock()
        self._dispatching = threading.Lock()
        self._dispatcher: int | None = None
        self._closed = False
        self._pid = os.getpid()
        self._thread = threading.Thread(target=self._run, name="pyverbs.mad", daemon=True)

    def _start(self) -> None:
        _open_agents.add(self)
        self._thread.start()

    def _run(self) -> None:
        """The agent's thread, until it is closed."""
        raise NotImplementedError

    def _wake(self) -> None:
        """Called under the lock when a timer may have been set, or the agent closed."""

    def _check_send(self, send: Send) -> None:
        """Raises if the transport cannot carry this."""

    @property
    def address(self) -> Address:
        """Where others reach this agent."""
        raise NotImplementedError

    @property
    def device(self) -> str:
        """The name of its device."""
        raise NotImplementedError

    @property
    def stats(self) -> Statistics:
        """Its counts so far."""
        return self._engine.stats

    @property
    def closed(self) -> bool:
        """True after close() or a failure of its QP, and in a forked child."""
        return self._closed or self._pid != os.getpid()

    def close(self) -> None:
        """Cancels what is pending, calls its handlers and deregisters."""
        if self._pid != os.getpid():
            return
        self._shut(Status.CANCELLED, "the agent was closed")
        if self._dispatcher != threading.get_ident() and self._thread is not threading.current_thread():
            self._thread.join()
            with self._dispatching:  # another thread may still be in a handler
                pass
            self._dispatch()

    def _shut(self, status: Status, reason: str) -> None:
        with self._lock:
            if not self._closed:
                self._closed = True
                self._engine.shut(monotonic(), status, reason)
                self._wake()
        _open_agents.discard(self)
        self._dispatch()

    def __enter__(self: A) -> A:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def _dispatch(self) -> None:
        events = self._engine.events
        # Whoever holds the lock also delivers what the others add meanwhile.
        while events and self._dispatching.acquire(blocking=False):
            self._dispatcher = threading.get_ident()
            try:
                while events:
                    send, received = events.popleft()
                    if send and send.completion:
                        self._call(send.completion, send.message, received)
                        continue
                    try:
                        if received and self.recv_handler:
                            self._call(self.recv_handler, self, received)
                        elif not send:
                            self.stats.unmatched += 1
                    finally:
                        if send and self.send_handler:
                            self._call(self.send_handler, self, send.message)
            finally:
                self._dispatcher = None
                self._dispatching.release()

    def _call(self, handler: Callable[[Any, Any], object], first: object, second: object) -> None:
        try:
            handler(first, second)
        except BaseException as error:
            if not isinstance(error, Exception) and self._thread is not threading.current_thread():
                raise  # Ctrl-C or an exit belongs to the program's own thread
            self.stats.handler_errors += 1
            log.exception("a MAD handler raised; the agent goes on")

    def _prepare(self, messages: Iterable[Message], completion: Completion | None = None) -> list[Send]:
        if self._pid != os.getpid():
            raise ClosedError("this agent belongs to the parent of this forked process")
        if not isinstance(messages, Iterable):
            raise ArgumentTypeError(f"expected a Message or several, not {type(messages).__name__}")
        sends = [Send(message, self._rmpp, self._limits, completion) for message in messages]
        if len(sends) > 1 and len({id(send.message) for send in sends}) < len(sends):
            raise ArgumentError("the same Message is given twice; make one for each send")
        for send in sends:
            self._check_send(send)
        return sends

    def _post(self, sends: Iterable[Send]) -> None:
        with self._lock:
            if self._closed:
                raise ClosedError("this agent is closed")
            now = monotonic()
            for send in sends:
                self._engine.post(send, now)
            self._wake()
        self._dispatch()

    def _cancel(self, sends: Iterable[Send]) -> None:
        with self._lock:
            for send in sends:
                self._engine.cancel(send, monotonic())
            self._wake()
        self._dispatch()

    def post_send(self, msg: Message | Iterable[Message]) -> None:
        """Starts to send. If it raises, nothing was sent; if not, the send handler is called once for each."""
        self._post(self._prepare([msg] if isinstance(msg, Message) else msg))

    def cancel(self, msg: Message) -> None:
        """Ends a send as CANCELLED, unless it is over."""
        with self._lock:
            sends = [send for send in self._engine.sends.values() if send.message is msg]
        self._cancel(sends)

    def request(self, msg: Message) -> Message:
        """Returns the response, or raises a MadError. The agent's handlers get neither."""
        (result,) = self.request_many([msg])
        if isinstance(result, MadError):
            raise result
        return result

    async def request_async(self, msg: Message) -> Message:
        """request(), awaited. Cancelling the task cancels the send."""
        import asyncio  # slow to import, and loaded by whoever awaits this
        from concurrent.futures import Future

        future: Future[Message] = Future()
        future.set_running_or_notify_cancel()
        sends = self._prepare([msg], lambda request, response: future.set_result(response or request))
        self._post(sends)
        try:
            return (await asyncio.wrap_future(future)).check()
        finally:
            self._cancel(sends)

    def request_many(
        self, messages: Iterable[Message], window: int = 16, progress: Callable[[int], object] | None = None
    ) -> list[Message | MadError]:
        """Keeps `window` requests in flight. Returns each one's response or error, in the order given.

        `progress` is called in this thread, about ten times a second, with the number that have ended.
        """
        window = integer(window, "window", 4096, least=1)
        if self._dispatcher == threading.get_ident():
            raise PyverbsUserError("a handler cannot wait for a response, which it would hold up; use post_send")
        results: dict[int, Message | MadError] = {}
        finished = threading.Event()

        def complete(request: Message, response: Message | None) -> None:
            ended = response or request
            results[id(request)] = ended.error() or ended
            # The next one goes from here, which saves two thread switches a MAD.
            with self._lock:
                if queued:
                    self._engine.post(queued.pop(), monotonic())
                    self._wake()
            if len(results) == len(sends):
                finished.set()

        sends = self._prepare(messages, complete)
        queued = sends[: window - 1 : -1]
        try:
            self._post(sends[:window])
            while sends and not finished.wait(0.1 if progress else None):
                if progress:
                    progress(len(results))
        except BaseException:
            with self._lock:
                queued.clear()
            self._cancel(sends)
            raise
        return [results[id(send.message)] for send in sends]

    def reply(self, request: Message, data: object = b"", *, status: int = 0, **options: Any) -> Message:
        """Sends the response to a received request, and returns it; it ends in the send handler.

        `data` is bytes, a wire format, or a list of SA records. `options` are `method`, `attribute_id`, `context`,
        `timeout_ms` and `retries`.
        """
        response = reply_to(request, data, self._rmpp, status=status, **options)
        self.post_send(response)
        return response

    def reply_redirect(self, request: Message, to: "Agent | Address | ClassPortInfo") -> Message:
        """Tells the client to send its request again, to another agent: one of this process, or any by its address."""
        where = to.address if isinstance(to, Agent) else to
        version = MadHeader.from_bytes(instance(request, Message, "request").buf).class_version
        info = where.class_port_info(version) if isinstance(where, Address) else where
        if not isinstance(info, ClassPortInfo):
            cure = "; read bytes with mad.Address.from_bytes()" if isinstance(to, bytes | bytearray) else ""
            raise ArgumentTypeError(f"to must be an Agent, an Address or a ClassPortInfo, not {type_name(to)}{cure}")
        return self.reply(request, info, status=STATUS_REDIRECT, attribute_id=ClassPortInfo.ATTRIBUTE_ID)


def check_options(limits: Limits | None, *handlers: Handler | None) -> Limits:
    if not all(handler is None or callable(handler) for handler in handlers):
        raise ArgumentTypeError("a handler must be callable, as handler(agent, message)")
    if not isinstance(limits, Limits | None):
        raise ArgumentTypeError(f"limits must be a mad.Limits, not {type(limits).__name__}")
    return limits or Limits()
