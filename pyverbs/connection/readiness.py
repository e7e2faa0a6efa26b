"""Waiting for any of many connections and listeners."""

import contextlib
import os
import select
import threading
import weakref
from collections.abc import Iterable
from typing import TypeVar

from pyverbs._support.checks import type_name
from pyverbs._support.deadline import Deadline
from pyverbs._support.errors import ArgumentTypeError, ClosedError
from pyverbs.connection import base
from pyverbs.connection.base import BaseConnection, BaseListener
from pyverbs.connection.datapath.native import identities
from pyverbs.connection.handshake import descriptor_errors

Waitable = BaseConnection | BaseListener
W = TypeVar("W", bound=Waitable)

_SLICE = 0.1  # seconds: how soon a wait notices a close() by another thread

_threads = threading.local()


class _Selection:
    """The objects of a thread's last wait(). It is kept, so that waiting for the same ones again costs no walk."""

    def __init__(self) -> None:
        with descriptor_errors("wait"):
            self._epoll = select.epoll()
        self._members: dict[int, weakref.ref[Waitable]] = {}
        self._key: tuple[bytes, int] | None = None
        self.pid = os.getpid()

    def update(self, objects: list[W]) -> list[W]:
        """Returns those that are closed."""
        key = identities(objects), base.closings
        if key == self._key:
            return []
        closed, members = [], {}
        for each in objects:
            if not isinstance(each, Waitable):
                raise ArgumentTypeError(f"wait() takes connections and listeners, not {type_name(each)}")
            try:
                members[each.fileno()] = each
            except ClosedError:
                closed.append(each)
        for descriptor, member in list(self._members.items()):
            if member() is None or members.get(descriptor) is not member():
                del self._members[descriptor]
                with contextlib.suppress(OSError):  # it was closed
                    self._epoll.unregister(descriptor)
        for descriptor in members.keys() - self._members.keys():
            self._epoll.register(descriptor, select.EPOLLIN)
            # The address of one that is dropped may go to another.
            self._members[descriptor] = weakref.ref(members[descriptor], lambda _: base.note_closing())
        self._key = None if closed else key
        return closed

    def poll(self, seconds: float) -> list[Waitable]:
        readable = (self._members.get(descriptor) for descriptor, _ in self._epoll.poll(seconds))
        return [each for member in readable if member and (each := member()) and each.ready()]


def wait(connections_and_listeners: Iterable[W], timeout: float | None = None) -> list[W]:
    """Returns those whose recv() or accept() has something to return or raise, or [] after `timeout` seconds."""
    deadline, objects = Deadline(timeout), connections_and_listeners
    if type(objects) is not list:
        if not isinstance(objects, Iterable) or isinstance(objects, Waitable):  # iterating over one would receive
            raise ArgumentTypeError(f"wait() takes a list of connections and listeners, not {type_name(objects)}")
        objects = list(objects)
    # Taken out while it is in use: a signal handler gets another, and an exception drops this one.
    selection = vars(_threads).pop("selection", None)
    if selection is None or selection.pid != os.getpid():
        selection = _Selection()
    while True:
        ready: list[W] = selection.update(objects)
        ready += selection.poll(0 if ready else deadline.within(_SLICE))
        if ready or deadline.passed():
            _threads.selection = selection
            return ready
