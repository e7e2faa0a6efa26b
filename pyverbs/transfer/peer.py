"""The handle of another engine, and the checks that come before a job."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, TypeAlias

from pyverbs import ArgumentError, ArgumentTypeError, ClosedError, RangeError
from pyverbs._support import buffers
from pyverbs._support.checks import instance, type_name
from pyverbs.pages import Pages
from pyverbs.transfer.job import Job
from pyverbs.transfer.region import Region
from pyverbs.transfer.remote import Keys, RemoteRegion
from pyverbs.transfer.session import MAX_NOTIFICATION, Session

if TYPE_CHECKING:
    from typing_extensions import Buffer

PageList: TypeAlias = "Sequence[int] | Any"  # or an array or a tensor of them

_WHOLE = (0,)  # all of an array is one page


class Peer:
    """Another engine: from engine.connect(), or a notification's. Either side may start jobs, from any thread."""

    def __init__(self, session: Session, empty: Region) -> None:
        self._session, self._scheduler = session, session.scheduler
        keys = [Keys(0, ())] * session.num_devices
        self._nothing = empty, RemoteRegion(session.engine_id, b"", empty.registration.geometry, keys, True, False)

    @property
    def name(self) -> str:
        """The host and port of its engine, as engine.stats() has them."""
        return self._session.name

    @property
    def closed(self) -> bool:
        """Whether it is closed or lost. Its jobs have then ended, and it reaches our memory no more."""
        return self._scheduler.error is not None or self._scheduler.loop.inherited

    def write(
        self,
        local: Region,
        remote: RemoteRegion,
        *,
        pages: PageList = None,
        remote_pages: PageList = None,
        notify: "Buffer | None" = None,
    ) -> Job:
        """Starts to copy `pages` of `local` to `remote_pages` of `remote`; with neither, all of it.

        Without `remote_pages`, pages keep their numbers; without `pages`, all local ones go, in order.
        The peer gets the bytes of `notify` once every byte is in place.
        """
        return self._start(False, local, remote, pages, remote_pages, notify)

    def read(
        self,
        local: Region,
        remote: RemoteRegion,
        *,
        pages: PageList = None,
        remote_pages: PageList = None,
        notify: "Buffer | None" = None,
    ) -> Job:
        """Starts to fill `pages` of `local` from `remote_pages` of `remote`. Otherwise as write()."""
        return self._start(True, local, remote, pages, remote_pages, notify)

    def notify(self, data: "Buffer") -> Job:
        """Starts a job that moves no pages, and only notifies. It does not wait for other jobs."""
        return self.write(*self._nothing, notify=_note(data))

    def _start(
        self, read: bool, local: Region, remote: RemoteRegion, pages: PageList, remote_pages: PageList, notify: Any
    ) -> Job:
        if not (isinstance(local, Region) and isinstance(remote, RemoteRegion)):
            instance(local, Region, "local, which comes from engine.register(),")
            instance(remote, RemoteRegion, "remote, which comes from RemoteRegion.from_bytes(),")
        own, session, scheduler = local.registration, self._session, self._scheduler
        if scheduler.loop.inherited:
            raise ClosedError("this peer belongs to the process that forked this one; make a new Engine here")
        if own.closed:
            raise ClosedError("the local region is closed; register its arrays again")
        if own.engine_id != session.own_id:
            raise ArgumentError("the local region belongs to another engine; register it with this peer's own")
        if remote.engine_id != session.engine_id or len(remote.keys) != session.num_devices:
            raise ArgumentError(f"the remote region is not one of {session.name}; use the peer that offered it")
        if not (remote.remote_read if read else remote.remote_write):
            access = "remote_read" if read else "remote_write"
            raise ArgumentError(f"the remote region was not offered for that; have the peer register it {access}=True")
        if read and not own.writable:
            raise ArgumentError("the local region is read-only, so nothing can be read into it; register a copy")
        ours, theirs = own.geometry, remote.geometry
        if pages is None and remote_pages is None:
            if ours.fingerprint != theirs.fingerprint:
                raise ours.mismatch(theirs, False)
            listed = Pages(ours.sizes, _WHOLE, _WHOLE, 1, 1)
        elif ours.page_fingerprint == theirs.page_fingerprint and ours.paged and theirs.paged:
            pages = range(ours.num_pages) if pages is None else pages
            remote_pages = pages if remote_pages is None else remote_pages
            listed = Pages(ours.page_sizes, pages, remote_pages, ours.num_pages, theirs.num_pages)
        else:
            raise ours.mismatch(theirs, True)
        return Job(scheduler, scheduler.submit(own, remote, listed, read, None if notify is None else _note(notify)))

    def close(self) -> None:
        """Ends its jobs, and closes both directions: no request of either side touches our memory after this."""
        if not self._scheduler.loop.inherited:
            self._session.close(ClosedError(f"the peer {self.name} was closed; connect again"))

    def __enter__(self) -> "Peer":
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def __repr__(self) -> str:
        return f"<Peer {self.name}, {'closed' if self.closed else f'{len(self._scheduler.paths)} links up'}>"


def _note(data: Any) -> bytes:
    try:
        view = buffers.view_of(data)
    except ArgumentTypeError:
        raise ArgumentTypeError(f"notify must be bytes, not {type_name(data)}; encode it") from None
    if view.nbytes > MAX_NOTIFICATION:
        raise RangeError(f"notify has {view.nbytes} bytes, and the limit is {MAX_NOTIFICATION}; write more as a region")
    return view.tobytes()
