# Completion queues.

cdef enum:
    POLL_STEP = 64
    DEFAULT_SPIN_NS = 50000
    MOST_SPIN_NS = 800000
    LEAST_SPARE = 16


cdef inline int spare_for(int size) noexcept nogil:
    return min(max(size // 4, <int>LEAST_SPARE), INT32_MAX - size)


cdef int64_t next_spin(int64_t spin, int64_t waited) noexcept nogil:
    """Where waking takes longer than the spin, as in a VM, two peers would put each other to sleep for ever."""
    return min(2 * spin, <int64_t>MOST_SPIN_NS) if waited < MOST_SPIN_NS else DEFAULT_SPIN_NS


cdef int as_entries(object cqe) except? 0xbad:
    """Programs for rdma-core's pyverbs pass max_cqe / 2, and it drops the half."""
    return as_int(int(cqe) if isinstance(cqe, float) and 1 <= cqe <= INT32_MAX else cqe, "cqe")


@cython.internal
@cython.final
@cython.no_gc
cdef class CQResource(Resource):
    cdef pv_cq c
    cdef ContextResource context
    cdef set watched  # see keepalive.pyx
    cdef set probing  # the send queues whose probe may still take one of the spare entries
    cdef int spare  # entries beyond the user's, so that a probe never overruns the CQ
    cdef dict to_probe  # by send CQ and by whether they have sends in flight, the QPs that are in line for a probe
    cdef int64_t next_check, next_probes
    cdef int64_t spin  # of a wait that names none
    cdef int64_t spun_in_vain  # when the last cq.spin() began, if it found nothing
    cdef bint has_allocator

    def __cinit__(self):
        self.watched, self.probing, self.to_probe = set(), set(), {}
        self.c.handle, self.spin = &self.handle, DEFAULT_SPIN_NS

    def __dealloc__(self):
        free(self.c.table.queues)
        free(self.c.backlog.entries)
        pv_clear_resets(&self.c)

    cdef int on_closing(self) except -1:
        pv_wake(self.c.device, &self.c.event_state)
        return 0

    cdef int destroy(self) noexcept nogil:
        pv_barrier(&self.c.lock)
        return self.verbs.ibv_destroy_cq(<ibv_cq *>self.handle.object)

    cdef ibv_cq *create(self, int size, ibv_comp_channel *wakes, int vector,
                        ibv_cq_init_attr_ex *extended, pv_layouts *own) noexcept nogil:
        cdef ibv_cq *cq
        self.spare = spare_for(size) + EFA_SPARE_ENTRIES * self.context.is_efa
        self.c.room, self.c.has_strays = self.spare, self.context.is_efa
        while True:
            if extended == NULL:
                cq = self.verbs.ibv_create_cq(self.c.device.context, size + self.spare, &self.c.event_state, wakes,
                                              vector)
            else:
                extended.cqe, extended.channel, extended.cq_context = size + self.spare, wakes, &self.c.event_state
                cq = <ibv_cq *>create_extended_cq(self.context, extended, own)
            if cq != NULL or c.errno not in (0, c.EINVAL) or not self.spare:
                return cq
            self.spare = 0  # at the device's limit

    cdef int resize(self, int size) noexcept nogil:
        """The first call gets the device's verdict on the user's size."""
        cdef int error = self.verbs.ibv_resize_cq(self.c.cq, size)
        if not error:
            self.spare = 0 if self.verbs.ibv_resize_cq(self.c.cq, size + spare_for(size)) else spare_for(size)
            pv_read_async_events(self.c.device)  # a poll looks for an overrun only in a CQ that was full
        return error

    cdef int poll(self, ibv_wc *wcs, int most, bint hold_gil) noexcept:
        cdef void *thread = pv_release_gil(not hold_gil)
        cdef int count = pv_poll(&self.c, wcs, most)
        pv_take_gil(thread)
        return count

    cdef inline void adapt_spin(self, const pv_wait *wait, int count) noexcept:
        if wait.slept_until:
            self.spin = next_spin(self.spin, wait.slept_until - wait.started)
        elif count == PV_TIMED_OUT:
            self.spin = DEFAULT_SPIN_NS

    cdef inline int after_poll(self) except -1:
        return release_held(self.c.device) if pv_any_released(self.c.device) else 0

    cdef int release(self) except -1:
        self.to_probe.clear()
        return 0

    cdef object poll_error(self, int outcome):
        if outcome == PV_OVERRUN:
            return CQOverrunError(
                "this CQ overran, and completions were lost; make a new one with room for every request that its "
                "QPs can have in flight: after a failure, unsignaled ones complete too", c.EOVERFLOW)
        if outcome == PV_DEVICE_GONE:
            return PyverbsRDMAError(f"the device {self.context.name} failed or was removed; see dmesg, and open it "
                                    "again once it is back", c.EIO)
        if outcome == PV_NO_MEMORY:
            return MemoryError("no memory is left for the completions that wait in this CQ; poll it")
        if outcome == PV_PROVIDER:
            return PyverbsRDMAError("Failed to poll CQ: the provider gave no reason; see dmesg", c.EIO)
        return self.refusal(outcome)

    cdef object completion_error(self, WC wc):
        cdef QPResource qp = self.context.queue_pairs.get(wc.c.qp_num)
        if qp is not None and pv_state(&qp.handle) == PV_OK:
            return failure_on(qp, wc)
        return statuses.error_for(wc, statuses.Origin(self.context.quirks))


@cython.trashcan(True)  # cq_context can start a long chain
cdef class CQ(Handle):
    """A queue with room for at least `cqe` completions.

    With hold_gil=True, poll() and poll_into() keep the GIL, which is faster beside a busy Python thread.

    Attributes:
        context: The device whose QPs may report to it.
        comp_channel: The CompChannel that it was made with, or None.
        cq_context: Any object of yours; the package only keeps it.
        hold_gil: Whether polls keep the GIL, which is faster beside a busy Python thread.
        channel: C's name for `comp_channel`.
    """
    cdef readonly Context context
    cdef readonly CompChannel comp_channel
    cdef readonly object cq_context
    cdef readonly bint hold_gil

    channel = Alias("comp_channel")

    def __init__(self, context, cqe, cq_context=None, channel=None, comp_vector=0, *, bint hold_gil=False):
        self.check_new()
        expect(context, Context, "context")
        self.create(context, as_entries(cqe), channel, as_int(comp_vector, "comp_vector"), NULL, None, hold_gil)
        self.cq_context = cq_context

    cdef int create(self, Context context, int size, object channel, int vector, ibv_cq_init_attr_ex *extended,
                    PD domain, bint hold_gil, Struct vendor=None) except -1:
        cdef CQResource res = CQResource.__new__(CQResource)
        cdef pv_layouts *own_attr = NULL if vendor is None else &vendor.c
        cdef Owner events
        cdef int error = c.EINVAL
        res.context = context.res()
        res.c.device = &res.context.device
        parents = [res.context] if domain is None else [res.context, same_context(domain, res.context)]
        if channel is None:
            events = spare_channel(res.context)
        else:
            expect(channel, CompChannel, "channel")
            events = own(same_context(channel, res.context))
            res.c.event_state.channel = &(<ChannelResource>events.resource).event_state
            (<CompChannel>channel).cqs[<uintptr_t>&res.c.event_state] = self
        cdef Owner owner = res.link("CQ", tuple(parents if events is None else [*parents, events.resource]))
        cdef ibv_comp_channel *wakes = NULL if events is None else <ibv_comp_channel *>events.resource.handle.object
        if extended != NULL:
            extended.parent_domain = <ibv_pd *>object_of(domain)
        if 0 < size <= max(res.context.limits.max_cqe, SAFE_DEPTH) and 0 <= vector < context.num_comp_vectors:
            with nogil:
                error = pv_enter(&res.handle) or pv_created(
                    &res.handle, res.create(size, wakes, vector, extended, own_attr))
                if error == c.EOPNOTSUPP and channel is None and wakes != NULL:  # quirk: no_completion_channel
                    error = pv_enter(&res.handle) or pv_created(
                        &res.handle, res.create(size, NULL, vector, extended, own_attr))
        if res.failed(error):
            cause = explain.cq_fault(context, size, vector, error)
            if cause is None and vendor is not None and error in (c.EINVAL, c.EOPNOTSUPP):
                cause = "the device or its library does not take the vendor's attributes, or not with the others"
            if channel is not None and error == c.EOPNOTSUPP and res.context.is_efa and extended == NULL:
                cause = "the device has no completion channels; leave it out, and use cq.wait()"
            raise explain.failure("create a CQ", error, cause) if cause or extended == NULL else refused(
                res.context, "create an extended CQ", c.EOPNOTSUPP if error == c.EINVAL else error,
                cq_extensions(extended))
        res.check_open()
        res.c.cq = <ibv_cq *>res.handle.object
        if extended != NULL:
            start_extended(res, extended.wc_flags)
        if vendor is not None and res.context.is_efa:
            res.c.efa_cq = res.context.vendor.efadv_cq_from_ibv_cq_ex(res.c.ex)
            res.c.efa_flags = vendor.c.efa_cq.wc_flags
        self.adopt(owner)
        self.context, self.comp_channel, self.hold_gil = context, channel, hold_gil
        res.has_allocator = domain is not None
        return 0

    cdef inline CQResource res(self):
        return <CQResource>self.live()

    cdef str describe(self):
        return f"{self.cqe} entries on {self.context.name!r}"

    @property
    def cqe(self):
        """How many completions it holds, which may be more than was asked for. One more overruns it."""
        cdef CQResource res = self.res()
        return res.c.cq.cqe - res.spare

    @property
    def cq(self):
        """The address of the ibv_cq."""
        return <uintptr_t>self.res().c.cq

    def resize(self, cqe):
        """Makes room for at least `cqe` completions, and keeps those that it holds."""
        cdef int size = as_entries(cqe), error = c.EINVAL
        cdef CQResource res = self.res()
        if res.has_allocator:  # it would run Python under the lock that polls take
            raise UnsupportedError("a CQ in a parent domain cannot be resized; make a larger one")
        if 0 < size <= max(res.context.limits.max_cqe, SAFE_DEPTH):
            with nogil:
                error = pv_enter(&res.handle)
                if not error:
                    pv_spin_lock(&res.c.lock)
                    error = pv_finish(&res.handle, res.resize(size))
                    pv_spin_unlock(&res.c.lock)
        if res.failed(error):
            cause = explain.cq_fault(self.context, size, 0, error)
            if cause is None and error == c.EINVAL:
                cause = f"it may hold more than {size} completions now; poll them first"
            raise explain.failure("resize CQ", error, cause)

    def moderate(self, cq_count, cq_period):
        """Holds an event back until `cq_count` completions have come, or `cq_period` microseconds have passed."""
        cdef ibv_modify_cq_attr attr = ibv_modify_cq_attr(IBV_CQ_ATTR_MODERATE, ibv_moderate_cq(
            as_uint(cq_count, UINT16_MAX, "cq_count"), as_uint(cq_period, UINT16_MAX, "cq_period")))
        cdef CQResource res = self.res()
        cdef int error
        with nogil:
            error = pv_enter(&res.handle) or pv_finish(&res.handle, ibv_modify_cq(res.c.cq, &attr))
        if res.failed(error):
            raise refused(res.context, "modify CQ", error, "CQ moderation", "see query_device_ex().cq_mod_caps")

    def poll(self, num_entries=1):
        """Returns (count, list of WC) for up to `num_entries` completions. Never blocks."""
        cdef int wanted = as_uint(num_entries, INT32_MAX, "num_entries"), step, count
        cdef CQResource res = self.res()
        cdef ibv_wc wcs[POLL_STEP]
        cdef list found = None
        while True:
            step = min(wanted, <int>POLL_STEP)
            pv_clear_wcs(wcs, step)
            count = res.poll(wcs, step, self.hold_gil)
            if found is not None:
                found += list_of(wcs, max(count, 0))
            elif count < 0:
                raise res.poll_error(count)
            else:
                found = list_of(wcs, count)
            wanted -= step
            if count < step or not wanted:
                break
        res.after_poll()
        return len(found), found

    def poll_into(self, out):
        """Fills `out`, a Completions, and returns how many it now holds. Never blocks, never allocates."""
        without_big_lock()
        expect(out, Completions, "out")
        cdef Completions into = <Completions>out
        cdef CQResource res = self.res()
        into.claim(res)
        cdef int count = res.poll(into.wcs, into.capacity, self.hold_gil)
        into.count = max(count, 0)
        pv_unclaim(&into.busy)
        if count < 0:
            raise res.poll_error(count)
        res.after_poll()
        return count

    def wait(self, out, timeout=None, *, spin=None):
        """Like poll_into(), but waits for at least one completion, or raises TimeoutError after `timeout` seconds.

        It polls for `spin` seconds and then sleeps, all without the GIL. By default that is 50 microseconds, and
        up to 800 while completions keep coming just after it has fallen asleep.
        """
        without_big_lock()
        expect(out, Completions, "out")
        cdef Completions into = <Completions>out
        cdef pv_wait wait = pv_wait(as_nanoseconds(timeout, "timeout"),
                                    0 if spin is None else as_nanoseconds(spin, "spin"), 0, 0)
        cdef CQResource res = self.res()
        cdef int count = 0
        if spin is None:
            wait.spin = res.spin
        into.claim(res)
        try:
            while True:
                if res.watched or res.c.probes_waiting:
                    check_peers(res)
                with nogil:
                    count = pv_wait_completions(&res.c, into.wcs, into.capacity, &wait)
                if count:
                    break
                res.after_poll()
                PyErr_CheckSignals()
        finally:
            into.count = max(count, 0)
            pv_unclaim(&into.busy)
        res.adapt_spin(&wait, count)
        if count == PV_TIMED_OUT:
            overrun = ", unless more than cq.cqe were waiting: EFA then loses them" if res.context.is_efa else ""
            raise WaitTimeoutError(f"no completion came within {timeout} s; one comes for each signaled request, and "
                                   f"for each receive once the peer has sent{overrun}", c.ETIMEDOUT)
        if count < 0:
            raise res.poll_error(count)
        res.after_poll()
        return count

    def spin(self, out, timeout=None):
        """The first half of wait(), for a caller that sleeps elsewhere, and calls this again when it wakes.

        It polls for as long as wait() would, or for `timeout` seconds if that is less, and returns 0 if nothing came.
        """
        without_big_lock()
        expect(out, Completions, "out")
        cdef Completions into = <Completions>out
        cdef int64_t most = as_nanoseconds(timeout, "timeout")
        cdef CQResource res = self.res()
        cdef pv_wait wait = pv_wait(min(most, res.spin), res.spin, 0, 0)
        cdef int count = 0
        into.claim(res)
        try:
            if res.watched or res.c.probes_waiting:
                check_peers(res)
            with nogil:
                count = pv_wait_completions(&res.c, into.wcs, into.capacity, &wait)
        finally:
            into.count = max(count, 0)
            pv_unclaim(&into.busy)
        if most and (res.spun_in_vain or count == PV_TIMED_OUT):
            wait.started, res.spun_in_vain = res.spun_in_vain, wait.started if count == PV_TIMED_OUT else 0
            wait.slept_until = pv_now() if count > 0 else 0
            if wait.started:
                res.adapt_spin(&wait, count)
        if count < 0 and count != PV_TIMED_OUT:
            raise res.poll_error(count)
        res.after_poll()
        return max(count, 0)

    def req_notify(self, bint solicited_only=False):
        """Asks for one event on the CQ's channel, at the next completion."""
        cdef CQResource res = self.res()
        cdef int error
        if self.comp_channel is None:
            return
        with nogil:
            error = pv_enter(&res.handle)
            if not error:
                pv_request_event(res.c.device, &res.c.event_state)
                error = pv_finish(&res.handle, ibv_req_notify_cq(res.c.cq, solicited_only))
        if res.failed(error):
            raise explain.failure("request notification", error)

    def ack_events(self, num_events):
        """Does nothing more than check its argument: events are acknowledged as they are read."""
        as_u32(num_events, "num_events")
        self.live()
