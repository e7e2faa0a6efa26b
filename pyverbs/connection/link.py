"""A connection's verbs objects: they carry the protocol's frames and one-sided requests. Nothing here sleeps."""

import contextlib
import errno
import itertools
import mmap
from collections import deque
from collections.abc import Callable

from pyverbs import (
    CQ,
    MR,
    PD,
    QP,
    WC,
    CompChannel,
    CompletionError,
    Completions,
    Context,
    PyverbsError,
    PyverbsRDMAError,
    QueueFullError,
    WaitTimeoutError,
)
from pyverbs import libibverbs_enums as e
from pyverbs.cmid import CMID, CMEvent, ResetError, format_address
from pyverbs.connection.errors import ProtocolError
from pyverbs.connection.protocol import Protocol
from pyverbs.connection.wire import FRAME_SIZE, RECEIVES

MOST_REQUESTS = 32  # one-sided, in flight
OWN_REQUESTS = 64  # room for what the user posts on conn.qp

_SEND_SLOTS = 20
_CONTROL_SLOTS = 4  # of those, never used for messages
_SIGNAL_EVERY = 8
_STRIDE = -(-FRAME_SIZE // 64) * 64
_DEPTH = _SEND_SLOTS + MOST_REQUESTS + OWN_REQUESTS
# Ranges of wr_id. Those below are the user's.
_REQUEST, _FRAME, _RECEIVE = 1 << 62, 2 << 62, 3 << 62
_TOO_LONG = e.IBV_WC_LOC_LEN_ERR, e.IBV_WC_LOC_QP_OP_ERR  # the second is soft-RoCE's word for it


def _create_qp(pd: PD, cq: CQ) -> QP:
    def create(inline: int | None) -> QP:
        return pd.create_qp(
            cq, max_send_wr=_DEPTH, max_recv_wr=RECEIVES, max_recv_sge=1, max_inline_data=inline, hold_gil=True
        )

    try:
        return create(128)
    except PyverbsRDMAError:  # no query tells a device's inline limit
        return create(None)


class Link:
    def __init__(self, cmid: CMID, max_message_size: int, keepalive: float | None) -> None:
        """Gives `cmid`, which has a device, a QP. Its PD is its own, so no other peer can use its keys."""
        context = cmid.context
        assert isinstance(context, Context)
        self.cmid, self.peer = cmid, format_address(cmid.peer_address)
        self.protocol: Protocol[MR | None] = Protocol(max_message_size, f"the peer {self.peer}")
        self.error: Callable[[], PyverbsError] | None = None
        self.requests: dict[int, Callable[[CompletionError | None], None]] = {}
        self.foreign: deque[WC] = deque()
        self.room = _SEND_SLOTS - _CONTROL_SLOTS  # frames that messages may take now; negative in the reserve
        self._tags = itertools.count(_REQUEST)
        self._posted = self._acknowledged = self._arrived = 0
        self._armed = False
        self._completions = Completions(RECEIVES)
        with contextlib.ExitStack() as undo:
            self.pd = undo.enter_context(PD(context))
            self.channel = undo.enter_context(CompChannel(context))
            self._cq = CQ(context, _DEPTH + RECEIVES, channel=self.channel, hold_gil=True)
            self.qp = _create_qp(self.pd, self._cq)
            self._inline = self.qp.max_inline_data
            self._memory = mmap.mmap(-1, (RECEIVES + _SEND_SLOTS) * _STRIDE, mmap.MAP_PRIVATE)
            self._mr = self.pd.register(self._memory)
            self._slots = [self._mr[n * _STRIDE : n * _STRIDE + FRAME_SIZE] for n in range(RECEIVES)]
            self._attach(keepalive)
            for slot in self._slots:
                self.qp.recv(slot, wr_id=_RECEIVE)
            undo.pop_all()

    def _attach(self, keepalive: float | None) -> None:
        try:
            self.cmid.attach_qp(self.qp, keepalive=keepalive)
        except PyverbsRDMAError as error:
            if error.error_code == errno.EINVAL:  # all that the kernel says of a request that was taken back
                raise ResetError(f"The peer {self.peer} gave up connecting", errno.ECONNRESET) from error
            raise

    def flush(self) -> None:
        """Posts the protocol's frames, as far as there is room."""
        outbox = self.protocol.outbox
        while outbox and self.room > -_CONTROL_SLOTS and not self.error:
            frame, number = outbox[0], self._posted + 1
            signaled = not number % _SIGNAL_EVERY or self.protocol.closed
            try:
                if len(frame) <= self._inline:
                    self.qp.send(frame, wr_id=_FRAME + number, signaled=signaled, inline=True)
                else:
                    start = (RECEIVES + number % _SEND_SLOTS) * _STRIDE
                    end = start + len(frame)
                    self._memory[start:end] = frame
                    self.qp.send(self._mr[start:end], wr_id=_FRAME + number, signaled=signaled)
            except QueueFullError:  # of the user's own requests
                return
            self._posted = number
            self.room -= 1
            outbox.popleft()

    def all_acknowledged(self) -> bool:
        return self._acknowledged == self._posted and not self.protocol.outbox

    def post(self, verb: Callable[..., None], done: Callable[[CompletionError | None], None], *args: object) -> None:
        """Posts verb(*args). done() is called when it completes, unless the link fails first."""
        tag = next(self._tags)
        verb(*args, wr_id=tag)
        self.requests[tag] = done

    def poll(self, spin: float | None = None) -> bool:
        """Handles a batch of completions, and returns whether there was any. A spin, even of 0, probes the peer."""
        if spin is None:
            if not self._cq.poll_into(self._completions):
                return False
        else:
            try:
                self._cq.wait(self._completions, spin, spin=spin)
            except WaitTimeoutError:
                return False
        protocol = self.protocol
        try:
            for wc in self._completions:
                if wc.wr_id != _RECEIVE or wc.status:
                    self._complete(wc)
                    continue
                slot = self._arrived
                self._arrived = (slot + 1) % RECEIVES
                start = slot * _STRIDE
                frame = self._memory[start : start + wc.byte_len]
                if wc.wc_flags and wc.imm is not None:  # a write with immediate data leaves an old frame here
                    raise ProtocolError(f"the peer {self.peer} sent immediate data; the connection is closed")
                protocol.receive(frame)
                if not self.error:
                    self.qp.recv(self._slots[slot], wr_id=_RECEIVE)
        except ProtocolError as error:
            text = str(error).partition(". Errno")[0]
            self.fail(lambda: ProtocolError(text))
            self._discard_completions()
        while protocol.returned:
            if loan := protocol.returned.pop():
                loan.close()
        if protocol.outbox:
            self.flush()
        return True

    def _discard_completions(self) -> None:
        while self._cq.poll_into(self._completions):
            pass

    def _complete(self, wc: WC) -> None:
        tag = wc.wr_id
        if tag < _REQUEST:
            self.foreign.append(wc)
        if wc.status:
            self._blame(wc, self.requests.pop(tag, None))
        elif tag >= _FRAME:
            self.room += tag - _FRAME - self._acknowledged
            self._acknowledged = tag - _FRAME
        elif done := self.requests.pop(tag, None):
            done(None)

    def _blame(self, wc: WC, done: Callable[[CompletionError | None], None] | None) -> None:
        if self.error:
            return
        if wc.wr_id == _RECEIVE and wc.status in _TOO_LONG:
            text = f"the peer {self.peer} sent a frame of over {FRAME_SIZE} bytes; the connection is closed"
            self.fail(lambda: ProtocolError(text))
            return
        try:
            self._completions.check()
        except CompletionError as error:
            self.reset(str(error).partition(". Errno")[0])
            if done and not isinstance(error, ConnectionError) and error.error_code != errno.ECANCELED:
                done(error)

    def arm(self) -> None:
        """Has the next completion make the channel readable. Poll after this, and only then sleep."""
        if not self._armed:
            self._armed = True
            self._cq.req_notify()

    def take_notice(self) -> None:
        """Call when the channel is readable."""
        self._armed = False
        with contextlib.suppress(WaitTimeoutError):
            self.channel.get_cq_event(self._cq, 0)

    def take_events(self) -> None:
        """Call when the id's descriptor is readable."""
        channel = self.cmid.event_channel
        while channel and (event := channel.poll()):
            self.hear(event)

    def hear(self, event: CMEvent) -> None:
        try:
            event.check()
        except PyverbsError:
            while self.poll():  # the last messages, and any better account of what happened
                pass
            self.reset("it died, or left without closing the connection")
            while self.poll():
                pass

    def reset(self, cause: str) -> None:
        text = f"The connection to {self.peer} was lost: {cause}"
        self.fail(lambda: ResetError(text, errno.ECONNRESET))

    def fail(self, error: Callable[[], PyverbsError]) -> None:
        """Disconnects, so that the device touches no more memory. Each later call raises a new error()."""
        if self.error:
            return
        self.error = error
        with contextlib.suppress(PyverbsError):
            self.cmid.disconnect()
        self.requests.clear()
        self.protocol.returned += self.protocol.loans
        self.protocol.loans.clear()

    def close(self) -> None:
        """Leaves the id's event channel open: during the handshake it is the listener's."""
        for owned in (self.cmid, self.pd, self.channel):
            owned.close()
        with contextlib.suppress(BufferError):  # in a forked child, the MR may still hold it
            self._memory.close()
