# What connections share so as to need few descriptors: a channel for the CM's events, and a timer for probes.

cdef extern from "sys/timerfd.h" nogil:
    enum:
        TFD_CLOEXEC, TFD_NONBLOCK
    int timerfd_create(int clock, int flags)
    int timerfd_settime(int fd, int flags, const itimerspec *new, itimerspec *old)

cdef extern from "sys/eventfd.h" nogil:
    enum:
        EFD_CLOEXEC
    int eventfd(unsigned int count, int flags)

# The news of one member wakes the selectors of all. And Linux lets a descriptor wake at most 100 or 500 nested ones.
cdef enum:
    MOST_MEMBERS = 64

cdef object monitors = weakref.WeakSet()
cdef dict latest_monitors = {}  # by device; one stays open, as the device does


@cython.final
cdef class Timer:
    """A descriptor that becomes readable at a set time."""
    cdef int fd

    def __cinit__(self):
        cdef int code
        self.fd = timerfd_create(CLOCK_MONOTONIC, TFD_CLOEXEC | TFD_NONBLOCK)
        if self.fd < 0:
            code = c.errno
            raise DescriptorError("make a timer", code)

    def __dealloc__(self):
        if self.fd >= 0:
            close(self.fd)

    def fileno(self):
        return self.fd

    def close(self):
        cdef int fd = self.fd
        self.fd = -1
        if fd >= 0:
            close(fd)

    cpdef set(self, object seconds, bint repeats=False):
        """It is unreadable until then; with None, for good."""
        cdef int64_t span = 0 if seconds is None else max(nanoseconds(seconds, "seconds"), 1)
        cdef itimerspec when
        when.it_value = timespec(span // 1000000000, span % 1000000000)
        when.it_interval = when.it_value if repeats else timespec(0, 0)
        timerfd_settime(self.fd, 0, &when, NULL)

    cdef bint expired(self) noexcept:
        cdef uint64_t count
        return read(self.fd, &count, sizeof(count)) > 0


@cython.internal
@cython.final
cdef class Monitor:
    """It has no thread: whoever waits for a member watches its descriptors too, and serves them for all."""
    cdef object __weakref__
    cdef str device
    cdef object channel
    cdef Timer timer
    cdef double period
    cdef int always_ready  # what a member's epoll descriptor listens to while it has a message
    cdef dict members  # weak references to connections, by the id() of their CMID
    cdef object readers  # see loop.pyx

    def __cinit__(self, str device):
        cdef int code
        self.always_ready = eventfd(1, EFD_CLOEXEC)
        if self.always_ready < 0:
            code = c.errno
            raise DescriptorError("make an event descriptor", code)
        self.device, self.members, self.readers = device, {}, weakref.WeakValueDictionary()
        self.channel, self.timer = CMEventChannel(device=device), Timer()

    def __dealloc__(self):
        if self.always_ready >= 0:
            close(self.always_ready)

    cdef bint has_room(self) except -1:
        return len(self.members) < MOST_MEMBERS and not self.channel.closed  # closed: inherited through a fork

    cdef int add(self, RawConnection conn) except -1:
        cdef double period = min(max(conn.c.keepalive / 1e9, 0.1), 1.0)
        conn.c.fds[CM_FD], conn.c.fds[TIMER_FD] = self.channel.fileno(), self.timer.fd
        conn.c.fds[READY_FD] = self.always_ready
        if not self.members or period < self.period:
            self.period = period
            self.timer.set(period, True)
        self.members[id(conn.cmid)] = weakref.ref(conn)
        return 0

    cdef list connections(self):
        cdef RawConnection conn
        everyone = [member() for member in self.members.copy().values()]
        return [conn for conn in everyone if conn is not None and conn.established]

    cdef int serve(self) except -1:
        cdef RawConnection conn
        if self.channel.closed:
            return 0
        try:
            while (event := self.channel.poll()) is not None:
                member = self.members.get(id(event.id))
                if member is not None and (conn := member()) is not None:
                    conn.on_event(event.event_type)
        except BaseException:
            for conn in self.connections():
                conn_force_probe(&conn.c)
            raise
        if self.timer.expired():
            for conn in self.connections():
                conn.tick()
        return 0


cdef Monitor monitor_for(str device):
    cdef Monitor monitor = latest_monitors.get(device)
    if monitor is not None and monitor.has_room():
        return monitor
    for monitor in list(monitors):
        if monitor.device == device and monitor.has_room():
            break
    else:
        monitor = Monitor(device)
        monitors.add(monitor)
        weakref.finalize(monitor, monitor.channel.close).atexit = False  # closed ids still refer to it
    latest_monitors[device] = monitor
    return monitor
