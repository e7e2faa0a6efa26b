# A connection's verbs objects, around the C that drives them.

cdef dict CAUSES = {
    FAILED_DISCONNECTED: "it died, or left without closing the connection",
    FAILED_STRAY_RECEIVE: "a receive was posted on conn.qp, whose receives belong to the messages; use conn.recv()",
    FAILED_STRAY_POLL: "the CQ of conn.qp was polled, and a message went with that; use conn.completion()",
    FAILED_NO_MEMORY: "there was no memory to keep what had arrived",
    FAILED_ABANDONED: "a recv_into() was interrupted before its reads had landed",
}


@cython.final
@cython.no_gc
cdef class RawConnection:
    """Its methods block."""
    cdef object __weakref__
    cdef c_conn c
    cdef readonly object cmid, pd, qp
    cdef readonly str peer
    cdef object cq, channel
    cdef uint64_t peer_limit
    cdef bint established, reads_are_writes
    cdef dict regions  # by address: each MR of our own, and a view that keeps its memory even if the PD is closed
    cdef object offers_out  # for each offer that is out, its MR or None
    # These three change under a critical section.
    cdef Monitor monitor
    cdef Incoming incoming  # what has come of a large message that no call is receiving
    cdef str cause

    def __cinit__(self, cmid, qp, cq, channel, str peer, uint64_t max_message_size, keepalive):
        self.cmid, self.pd, self.qp, self.cq, self.channel, self.peer = cmid, qp.pd, qp, cq, channel, peer
        self.regions, self.offers_out = {}, deque()
        self.c.sends, self.c.receives, self.c.cq = api.sends(qp), api.receives(qp), api.cq(cq)
        quirks = self.pd.context.quirks
        self.c.max_inline = min(qp.max_inline_data, MOST_INLINE)
        self.c.completes_when_sent = "completes_when_sent" in quirks
        self.reads_are_writes = "read_needs_remote_write" in quirks
        self.c.fds[CHANNEL_FD], self.c.keepalive = channel.fileno(), nanoseconds(keepalive, "keepalive")
        cdef pyverbs_buffer memory = self.allocate(
            sizeof(conn_memory), e.IBV_ACCESS_REMOTE_READ | e.IBV_ACCESS_REMOTE_WRITE * self.reads_are_writes)
        self.c.api, self.c.memory, self.c.key = api, <conn_memory *><uintptr_t>memory.addr, memory.key
        conn_init(&self.c, max_message_size)
        self.monitor = monitor_for(cmid.dev_name)
        self.monitor.add(self)

    def __dealloc__(self):
        if self.c.api != NULL:
            conn_destroy(&self.c)
        if self.monitor is not None and self.monitor.members is not None:
            self.monitor.members.pop(<uintptr_t><void *>self.cmid, None)

    cdef pyverbs_buffer allocate(self, size_t size, access) except *:
        cdef pyverbs_buffer memory
        mr = MR(self.pd, size, e.IBV_ACCESS_LOCAL_WRITE | access)
        api.buffer(mr, &memory)
        self.regions[memory.addr] = mr, export(mr)
        return memory

    cdef tuple own_region(self):
        """Hold the result while using `c.memory` outside the lock: another thread may close the connection."""
        region = self.regions.get(<uintptr_t>self.c.memory)
        if region is None:
            raise self.closed_error()
        return region

    cdef int add_staging(self) except -1:
        cdef pyverbs_buffer memory = self.allocate(CREDITS * SLOT_SIZE, 0)
        if not conn_add_staging(&self.c, &memory):
            self.regions.pop(memory.addr, None)
        return 0

    # The handshake

    def post_receives(self):
        """As many as any peer can use before it has heard from us."""
        cdef pyverbs_buffer memory = conn_buffer(&self.c, self.c.memory.receives, sizeof(self.c.memory.receives))
        conn_add_receives(&self.c, &memory, 0)

    def agree(self, uint64_t peer_limit, uint32_t revision):
        cdef pyverbs_buffer memory
        self.peer_limit, self.c.protocol.revision = peer_limit, min(revision, <uint32_t>C_REVISION)
        if not revision:
            memory = self.allocate((RECEIVES_0 - RECEIVES_1) * SLOT_SIZE, 0)
            conn_add_receives(&self.c, &memory, RECEIVES_1)
            self.add_staging()

    def establish(self, kind):
        """Takes the id from the handshake's channel. `kind` is that of its last event."""
        self.established = True
        self.cmid.migrate(self.monitor.channel)
        self.on_event(kind)

    # What happens between calls

    cdef Monitor get_monitor(self):
        with cython.critical_section(self):
            return self.monitor

    cdef int serve_monitor(self) except -1:
        cdef Monitor monitor = self.get_monitor()
        return 0 if monitor is None else monitor.serve()

    cdef int on_event(self, object kind) except -1:
        if kind == ce.RDMA_CM_EVENT_DISCONNECTED or kind == ce.RDMA_CM_EVENT_DEVICE_REMOVAL:
            conn_break(&self.c, FAILED_DISCONNECTED if kind == ce.RDMA_CM_EVENT_DISCONNECTED else FAILED_DEVICE_REMOVED)
            self.disconnect()
        return 0

    cdef int tick(self) except -1:
        cdef uint64_t unused_staging
        if conn_tick(&self.c, &unused_staging) and self.c.failure:
            self.disconnect()
        if unused_staging:
            self.regions.pop(unused_staging, None)
        return self.release_memory()

    cdef int disconnect(self) except -1:
        """After a failure: stops the device, tells the peer, and wakes whoever sleeps."""
        if not self.c.disconnected:
            try:
                self.cmid.disconnect()
            except PyverbsError:
                pass
            conn_disconnected(&self.c)
        return 0

    cdef Incoming swap_incoming(self, Incoming incoming):
        with cython.critical_section(self):
            self.incoming, incoming = incoming, self.incoming
        return incoming

    cdef int release_memory(self) except -1:
        """Frees the memory that the device and the peer are done with."""
        cdef first_message first
        cdef Incoming incoming
        if self.c.protocol.offers_taken or self.c.disconnected:
            for _ in range(len(self.offers_out) if self.c.disconnected else conn_count_taken(&self.c)):
                try:
                    mr = self.offers_out.popleft()
                except IndexError:  # another thread saw the failure too
                    break
                if mr is not None:
                    mr.close()
        if self.incoming is not None:
            with cython.critical_section(self):
                incoming = self.incoming
                if incoming is not None and not conn_delivers(&self.c, incoming.number, &first):
                    self.incoming = None
        return api.collect(self.cq)

    # Errors

    cdef bint inherited(self) noexcept:
        return api.state(self.c.sends) == PYVERBS_FORKED

    cdef bint check(self, conn_status status) except -1:
        """Raises if `status` is an error. Returns whether to try again without waiting."""
        if status <= CONN_WAIT_TURN:
            return False
        if status == CONN_BROKEN:
            self.disconnect()
            return True
        if status == CONN_PEER_CLOSED:
            raise PeerClosedError(f"The peer {self.peer} has closed the connection", c.EPIPE)
        if status == CONN_FULL_UNSIGNALED:
            raise QueueFullError("unsignaled requests on conn.qp have filled the send queue, which the messages need "
                                 "too; signal at least one in every 64", c.ENOMEM)
        if status == CONN_REENTERED:
            raise PyverbsUserError("a signal handler or a finalizer made this call in the middle of a large message "
                                   "that goes the same way; leave the call to the program's main flow")
        raise self.closed_error() if status == CONN_CLOSED else self.failure()

    cdef object closed_error(self):
        if self.inherited():
            return ClosedError("this connection belongs to the process that forked this one; make a new one")
        return ClosedError("this connection is closed; make a new one")

    cdef object failure(self):
        if self.c.failure == FAILED_PROTOCOL:
            return ProtocolError(f"the peer {self.peer} {self.c.protocol.fault.decode()}; the connection is closed")
        if self.c.failure == FAILED_VERB and self.c.failed_result == PYVERBS_CLOSED:
            return ClosedError("this connection's QP is closed, by conn.qp.close() or with its PD or CQ; close only "
                               "the connection itself")
        with cython.critical_section(self):
            cause = self.cause
        cause = cause or self.diagnose()
        with cython.critical_section(self):
            self.cause = cause
        return ResetError(f"The connection to {self.peer} was lost: {cause}", c.ECONNRESET)

    cdef str diagnose(self):
        context, removed = self.pd.context, self.c.failure == FAILED_DEVICE_REMOVED
        try:
            context.query_port(1)
        except PyverbsRDMAError:
            removed = True
        if removed:
            return f"this host's device {context.name} failed or was removed; see dmesg, and connect again"
        if self.c.failure in CAUSES:
            return self.cause_of(self.c.failure)
        if self.c.failure == FAILED_COMPLETION:
            return api.error(self.cq, &self.c.failed_wc).reason
        if self.c.failed_result == PYVERBS_NOT_READY:
            return "conn.qp was reset; leave its state to the connection"
        try:
            api.check(self.c.failed_result)
        except PyverbsError as error:
            return self.cause_of(FAILED_DISCONNECTED) if "refuses_posts_when_broken" in context.quirks else error.reason

    cdef str cause_of(self, int failure):
        if failure == FAILED_DISCONNECTED and self.c.completes_when_sent:  # iWARP's refusals look the same
            return f"{CAUSES[failure]}, or else one side reached for memory that it may not"
        return CAUSES[failure]

    # Blocking

    cdef int wait(self, Call call) except -1:
        cdef bint monitor_ready
        with nogil:
            monitor_ready = conn_wait(&self.c, &call.c)
        PyErr_CheckSignals()
        if monitor_ready:
            self.serve_monitor()
        return 0

    cdef object run(self, Call call, object timeout):
        call.begin(self, timeout)
        try:
            while not call.step():
                if call.c.late:
                    raise call.timeout_error()
                self.wait(call)
            return call.result
        except BaseException:
            call.failed, call.c.deadline = True, FOREVER
            while call.in_flight():
                self.wait(call)
            raise
        finally:
            call.end()

    def send(self, data, timeout, /):
        self.run(sending(data), timeout)

    def recv(self, timeout, /):
        return self.run(receiving(None, True), timeout)

    def recv_into(self, buffer, timeout, /):
        return self.run(receiving(buffer, False), timeout)

    def write(self, local, remote, timeout, /):
        self.run(transfer(self, PYVERBS_WRITE, local, remote), timeout)

    def read(self, local, remote, timeout, /):
        self.run(transfer(self, PYVERBS_READ, local, remote), timeout)

    def fetch_add(self, remote, add, timeout, /):
        return self.run(fetch_add(remote, add), timeout)

    def compare_swap(self, remote, compare, swap, timeout, /):
        return self.run(compare_swap(remote, compare, swap), timeout)

    def completion(self, timeout, /):
        return self.run(Completion.__new__(Completion), timeout)

    def close(self, timeout, /):
        nanoseconds(timeout, "timeout")
        if self.c.closing and not self.c.stopped:  # another call is at it
            return
        try:
            self.run(Close.__new__(Close), timeout)
        except PyverbsError:
            pass
        finally:
            self.abort()

    def abort(self):
        """The QP goes first and at once, so an interruption leaves no more than an id for the next abort()."""
        cdef Monitor monitor
        conn_stop(&self.c)
        try:
            self.disconnect()
        finally:
            with nogil:
                conn_release_descriptors(&self.c)
            self.pd.close()
            conn_disconnected(&self.c)
            self.channel.close()
            self.regions.clear()
            self.release_memory()
            with cython.critical_section(self):
                monitor, self.monitor = self.monitor, None
            if monitor is not None:
                monitor.members.pop(id(self.cmid), None)
            self.cmid.close()

    @property
    def closed(self):
        return self.c.closing or self.pd.closed

    def check_open(self):
        if self.c.closing or self.inherited():
            raise self.closed_error()

    def fileno(self):
        cdef int fd = conn_fileno(&self.c)
        if fd == -c.EBADF:
            raise self.closed_error()
        if fd < 0:
            raise DescriptorError("make the connection's descriptor", -fd)
        return fd

    def ready(self):
        cdef int monitor_ready
        if conn_ready(&self.c, &monitor_ready):
            return True
        if monitor_ready:
            self.serve_monitor()
        return monitor_ready != 0 and conn_ready(&self.c, &monitor_ready)
