# Calls in an asyncio event loop.

cdef enum:
    MOST_STREAK = 16  # steps that a connection takes before other tasks get a turn
    MOST_BACKOFF = 255


cdef int wake(object future) except -1:
    if not future.done() and not future.get_loop().is_closed():
        future.set_result(None)
    return 0


def wake_late(future):
    wake(future)


@cython.internal
@cython.final
cdef class Turns:
    """Lets a few tasks through at a time, in the order of their coming. Each wakes only the next."""
    cdef int free
    cdef object waiting  # their futures; one that is no longer here has been let through

    def __cinit__(self, int free):
        self.free, self.waiting = free, OrderedDict()

    cdef int leave(self, object future) except -1:
        if future is not None and future in self.waiting:
            del self.waiting[future]
        elif self.waiting:
            wake(self.waiting.popitem(False)[0])
        else:
            self.free += 1
        return 0


@cython.internal
@cython.final
cdef class MonitorReader:
    """Serves one monitor in one loop, while any of its connections is there."""
    cdef object __weakref__
    cdef object loop
    cdef Monitor monitor
    cdef set members
    cdef tuple descriptors

    def __cinit__(self, loop, Monitor monitor):
        self.loop, self.monitor, self.members = loop, monitor, set()
        self.descriptors = monitor.channel.fileno(), monitor.timer.fd

    cdef int add(self, LoopConnection member) except -1:
        for descriptor in () if self.members else self.descriptors:
            self.loop.add_reader(descriptor, self.serve)
        self.members.add(member)
        return 0

    cdef int remove(self, LoopConnection member) except -1:
        self.members.discard(member)
        for descriptor in () if self.members else self.descriptors:
            self.loop.remove_reader(descriptor)
        return 0

    def serve(self):
        cdef LoopConnection member
        self.monitor.serve()
        for member in list(self.members):
            if member.conn.c.failure:  # a closed QP gives no event
                member.wake_all()


@cython.final
cdef class LoopConnection:
    """A connection in a loop. It does not refer to the public object, so one that is dropped can be collected."""
    cdef RawConnection conn
    cdef object loop, asyncio
    cdef MonitorReader reader
    cdef dict sleepers  # their futures
    cdef Turns senders, receivers, requests, completions
    cdef int streak, backoff, rest

    def __cinit__(self, RawConnection conn not None):
        import asyncio
        cdef Monitor monitor = conn.monitor
        self.conn, self.asyncio, self.loop, self.sleepers = conn, asyncio, asyncio.get_running_loop(), {}
        self.senders, self.receivers, self.completions = Turns(1), Turns(1), Turns(1)
        self.requests = Turns(C_MOST_REQUESTS)
        self.reader = monitor.readers.setdefault(id(self.loop), MonitorReader(self.loop, monitor))
        self.reader.add(self)
        self.loop.add_reader(conn.c.fds[CHANNEL_FD], self.take_event)

    def take_event(self):
        conn_take_event(&self.conn.c)
        self.wake_all()

    cdef int wake_all(self) except -1:
        for future in list(self.sleepers):
            self.end_sleep(future)
            wake(future)
        return 0

    cdef int end_sleep(self, object future) except -1:
        if self.sleepers.pop(future, False):
            conn_end_sleep(&self.conn.c)
        return 0

    async def until(self, future, Call call):
        timer = None
        try:
            if call.c.deadline != FOREVER:
                timer = self.loop.call_later((call.c.deadline - conn_now()) / 1e9, wake_late, future)
            await future
        finally:
            self.end_sleep(future)
            if timer is not None:
                timer.cancel()

    cdef object sleep(self, Call call):
        """Returns the future to await, or None if the call may go on."""
        future = self.loop.create_future()
        if not conn_begin_sleep(&self.conn.c, &call.c):
            return None
        self.sleepers[future], self.streak = True, 0
        return future

    cdef bint spin(self, Call call) noexcept:
        """A trip through the loop costs more than a quick peer's answer. Each spin in vain makes the next rarer."""
        cdef c_conn *conn = &self.conn.c
        cdef bint over
        if self.rest:
            self.rest -= 1
            return False
        with nogil:
            over = conn_spin(conn, &call.c)
        self.rest = self.backoff = 0 if over else min(2 * self.backoff + 1, <int>MOST_BACKOFF)
        return over

    async def run(self, Call call, Turns turns, timeout):
        """Nothing is awaited after the last step, so a cancellation cannot lose its result."""
        call.begin(self.conn, timeout)
        cdef int64_t now = 0 if timeout is None else conn_now()
        call.c.deadline = FOREVER if call.c.timeout > FOREVER - now else now + call.c.timeout
        ticket = None
        if turns.free:
            turns.free -= 1
        else:
            ticket = self.loop.create_future()
            turns.waiting[ticket] = None
        try:
            if ticket is not None:
                await self.until(ticket, call)
                if ticket in turns.waiting:
                    raise call.timeout_error()
            while True:
                self.streak += 1
                if self.streak > MOST_STREAK:
                    self.streak = 0
                    await self.asyncio.sleep(0)
                if call.step():
                    return call.result
                if call.c.late:
                    raise call.timeout_error()
                if (not call.c.timeout or not self.spin(call)) and (future := self.sleep(call)) is not None:
                    await self.until(future, call)
                call.c.late = timeout is not None and conn_now() >= call.c.deadline
        except (Exception, self.asyncio.CancelledError):
            call.failed, call.c.deadline = True, FOREVER
            while call.in_flight():
                if (future := self.sleep(call)) is not None:
                    try:
                        await self.until(future, call)
                    except self.asyncio.CancelledError as again:
                        call.result = again
            if isinstance(call.result, self.asyncio.CancelledError):
                raise self.asyncio.CancelledError(*call.result.args) from None
            raise
        finally:
            try:
                call.end()
            finally:
                turns.leave(ticket)

    def send(self, data, timeout, /):
        return self.run(sending(data), self.senders, timeout)

    def recv(self, timeout, /):
        return self.run(receiving(None, True), self.receivers, timeout)

    def recv_into(self, buffer, timeout, /):
        return self.run(receiving(buffer, False), self.receivers, timeout)

    def write(self, local, remote, timeout, /):
        return self.run(transfer(self.conn, PYVERBS_WRITE, local, remote), self.requests, timeout)

    def read(self, local, remote, timeout, /):
        return self.run(transfer(self.conn, PYVERBS_READ, local, remote), self.requests, timeout)

    def fetch_add(self, remote, add, timeout, /):
        return self.run(fetch_add(remote, add), self.requests, timeout)

    def compare_swap(self, remote, compare, swap, timeout, /):
        return self.run(compare_swap(remote, compare, swap), self.requests, timeout)

    def completion(self, timeout, /):
        return self.run(Completion.__new__(Completion), self.completions, timeout)

    async def close(self, timeout, /):
        nanoseconds(timeout, "timeout")
        if self.conn.c.closing and not self.conn.c.stopped:  # another task is at it
            return
        try:
            self.streak = 0
            self.wake_all()
            await self.run(Close.__new__(Close), Turns(1), timeout)
        except PyverbsError:
            pass
        finally:
            self.abort()

    def abort(self):
        try:
            self.stop()
        finally:
            self.conn.abort()

    def stop(self):
        """Takes the descriptors out of the loop, unless that is the parent's of a forked child."""
        cdef MonitorReader reader = self.reader
        conn_stop(&self.conn.c)
        if reader is not None and not self.conn.inherited():
            self.wake_all()
            self.loop.remove_reader(self.conn.c.fds[CHANNEL_FD])
            reader.remove(self)
            self.reader = None

    def stop_soon(self):
        """From any thread."""
        if self.loop.is_closed():
            self.stop()
        elif not self.conn.inherited():
            self.loop.call_soon_threadsafe(self.stop)
