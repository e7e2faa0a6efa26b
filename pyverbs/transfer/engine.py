"""The engine: its devices, its regions, its peers and their notifications."""

import asyncio
import atexit
import collections
import errno
import os
import queue
import threading
from collections.abc import Sequence
from typing import Any, NamedTuple

from pyverbs import ClosedError, QueueFullError, RangeError, WaitTimeoutError
from pyverbs._support.checks import instance, integer, seconds
from pyverbs._support.deadline import Deadline
from pyverbs.transfer import adapters, stats, tcp
from pyverbs.transfer.control import Control
from pyverbs.transfer.handshake import SECRET_SIZE, Address
from pyverbs.transfer.loop import Loop
from pyverbs.transfer.peer import Peer
from pyverbs.transfer.region import Region, Registration, Registry
from pyverbs.transfer.session import Greeting, Host, Session
from pyverbs.transfer.work import Progress

MAX_UNREAD = 65536

_PAST_PEERS = 256  # that stats() still names
_JOIN_SECONDS = 2.0  # a signal handler may hold a lock that the threads need


class Notification(NamedTuple):
    """What a job's notify= said, and the peer whose job it was."""

    data: bytes
    peer: Peer


class Engine:
    """Listens on `host` for peers, and moves pages to and from them. It runs until close(), or the process's exit.

    `devices` are names such as "mlx5_0" or "mlx5_0:2"; by default it uses every active port. A peer that stays silent
    or out of reach for `peer_timeout` seconds is lost.
    """

    def __init__(
        self, host: str, port: int = 0, *, peer_timeout: float | None = 30, devices: Sequence[str] | None = None
    ) -> None:
        if not (timeout := seconds(peer_timeout, "peer_timeout")):
            raise RangeError("peer_timeout must be more than 0 seconds, or None for never")
        listener = tcp.bind(instance(host, str, "host").strip(), integer(port, "port", 65535))
        try:
            domains, ports = adapters.open_ports(devices)
        except BaseException:
            listener.close()
            raise
        self._address = Address(listener.getsockname()[0], listener.getsockname()[1], os.urandom(SECRET_SIZE))
        self._registry, self._loop = Registry(domains), Loop()
        progress = [Progress(pd.context.name) for pd in domains]
        self._host = Host(repr(self._address), self._loop, ports, progress, self._registry, timeout)
        self._peers: dict[Session, Peer] = {}
        self._notes: queue.SimpleQueue[tuple[Notification, threading.Lock] | None] = queue.SimpleQueue()
        self._past: collections.deque[stats.Ledger] = collections.deque()
        self._forgotten, self._stats_lock = stats.Ledger("", (port.name for port in ports)), threading.RLock()
        self._closed = False
        self._threads = [self._loop.thread, *(each.thread for each in progress)]
        self._loop.spawn(tcp.serve(self._host, listener, self._address.secret, self._admit))
        for thread in self._threads:
            thread.start()
        atexit.register(self.close)

    @property
    def address(self) -> str:
        """What a peer passes to connect(). It holds a secret: whoever has it is trusted with every region."""
        return self._address.reveal()

    @property
    def peers(self) -> list[Peer]:
        """Those that are connected now, whichever side called."""
        return [peer for peer in self._peers.copy().values() if not peer.closed]

    @property
    def closed(self) -> bool:
        """Whether it is closed, or belongs to the process that forked this one."""
        return self._closed or self._loop.closed

    def _check_open(self) -> None:
        if self.closed:
            raise ClosedError("this engine is closed, or belongs to the process that forked this one; make a new one")

    def register(self, arrays: Any, *, remote_write: bool = False, remote_read: bool = False) -> Region:
        """Registers an array, a CPU or CUDA tensor or a buffer, or a list of those, in place and for all peers.

        Peers get only the access that is asked for. Our own jobs need none.
        """
        self._check_open()
        listed = arrays if isinstance(arrays, list | tuple) else [arrays]
        return Region(self._registry, Registration(self._registry, listed, bool(remote_write), bool(remote_read)))

    def connect(self, address: str, timeout: float | None = 30) -> Peer:
        """Meets the engine that has this address, and opens links to it. The other side need make no call."""
        target, deadline = Address.parse(address), Deadline(timeout)
        self._check_open()
        return self._loop.run(self._connect(target, tcp.resolve(target), deadline))

    async def _connect(self, address: Address, ip: str, deadline: Deadline) -> Peer:
        try:
            session = self._admit(*await asyncio.wait_for(tcp.call(self._host, address, ip), deadline.left()))
        except asyncio.TimeoutError:
            message = f"{address} did not answer within {deadline.timeout} s; check its host, and any firewall"
            raise WaitTimeoutError(message, errno.ETIMEDOUT) from None
        peer, ready = self._peers[session], self._loop.spawn(session.initiator.ready())
        try:
            session.open_links()
            patience = deadline.within(self._host.peer_timeout)
            await asyncio.wait([ready, session.task], timeout=min(patience, 1e6), return_when="FIRST_COMPLETED")
            if session.scheduler.error:
                raise session.scheduler.error
            if not session.scheduler.paths:
                cause = session.initiator.error.reason if session.initiator.error else "it had no answer yet"
                message = f"{address} answers over TCP, but no RDMA link to it came up in {patience:.3g} s: {cause}"
                raise WaitTimeoutError(message, errno.ETIMEDOUT)
            return peer
        except BaseException:
            peer.close()
            raise
        finally:
            ready.cancel()

    def _admit(self, control: Control, greeting: Greeting) -> Session:
        def deliver(data: bytes) -> None:
            if self._notes.qsize() >= MAX_UNREAD:
                message = f"the bytes are in place, but {MAX_UNREAD} notifications are unread; call notification()"
                raise QueueFullError(message)
            # A reader that exits at once must not get ahead of the answer, or the peer's job would fail.
            (answered := threading.Lock()).acquire()
            asyncio.get_running_loop().call_soon(answered.release)
            self._notes.put((Notification(data, peer), answered))

        session = Session(self._host, control, greeting, deliver)
        peer = self._peers[session] = Peer(
            session, Region(self._registry, Registration(self._registry, [], False, False))
        )
        session.task.add_done_callback(lambda _: self._forget(session))
        if self._closed:
            peer.close()
        return session

    def _forget(self, session: Session) -> None:
        session.close(ClosedError("the engine was closed; make a new one"))
        with self._stats_lock:
            del self._peers[session]
            self._past.append(session.scheduler.ledger)
            if len(self._past) > _PAST_PEERS:
                self._forgotten.add(self._past.popleft())

    def notification(self, timeout: float | None = None) -> Notification:
        """Returns the next notification, or raises TimeoutError. Every byte of its job is in place."""
        deadline = Deadline(timeout)
        if self._loop.inherited:
            self._check_open()
        try:
            while (item := self._notes.get(timeout=deadline.left())) is None:
                self._notes.put(None)  # for the next caller
                self._check_open()
        except queue.Empty:
            message = f"no notification came within {timeout} s; one comes for each job of a peer that has notify="
            raise WaitTimeoutError(message, errno.ETIMEDOUT) from None
        item[1].acquire(timeout=_JOIN_SECONDS)
        return item[0]

    def stats(self) -> dict[str, Any]:
        """Returns the bytes, requests, jobs, retries and failures of our own jobs: in all, by peer and by device."""
        with self._stats_lock:
            ledgers = [*self._past, *(session.scheduler.ledger for session in self._peers.copy())]
            return stats.summary(ledgers, self._forgotten)

    def close(self) -> None:
        """Closes its peers and its regions, which ends their jobs. Notifications that have come can still be read."""
        if self._loop.inherited:
            return
        self._closed = True
        self._notes.put(None)
        for session in self._peers.copy():
            session.close(ClosedError("the engine was closed; make a new one"))
        self._loop.close()
        for progress in self._host.progress:
            progress.close()
        for thread in self._threads:
            if thread is not threading.current_thread():
                thread.join(_JOIN_SECONDS)
        for pd in self._registry.domains:
            pd.context.close()
        self._registry.offered.clear()
        atexit.unregister(self.close)

    def __enter__(self) -> "Engine":
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def __repr__(self) -> str:
        devices = ", ".join(dict.fromkeys(port.name for port in self._host.ports))
        return f"<Engine {self._host.name} on {devices}, {'closed' if self.closed else f'{len(self.peers)} peers'}>"
