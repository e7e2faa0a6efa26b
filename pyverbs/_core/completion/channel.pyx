# Completion channels.

# cq.wait() sleeps on a channel, so a CQ made without one borrows a spare. They are shared past this number,
# so that a thousand CQs do not cost a thousand descriptors.
cdef enum:
    MAX_SPARE_CHANNELS = 16


@cython.internal
@cython.final
@cython.no_gc
cdef class ChannelResource(Resource):
    cdef ContextResource context
    cdef pv_event_state event_state
    cdef uint32_t accounted  # how many of its events are known to have been claimed

    cdef int destroy(self) noexcept nogil:
        return self.verbs.ibv_destroy_comp_channel(<ibv_comp_channel *>self.handle.object)

    cdef int on_closing(self) except -1:
        pv_wake(&self.context.device, &self.event_state)
        if self in self.context.spare_channels:
            self.context.spare_channels.remove(self)
        return 0


cdef Owner create_channel(ContextResource context):
    cdef ChannelResource res = ChannelResource.__new__(ChannelResource)
    res.context = context
    cdef Owner owner = res.link("CompChannel", (context,))
    cdef int error
    with nogil:
        error = pv_enter(&res.handle) or pv_created(
            &res.handle, res.verbs.ibv_create_comp_channel(context.device.context))
    if res.failed(error):
        raise explain.failure("create a completion channel", error)
    res.check_open()
    pv_never_block((<ibv_comp_channel *>res.handle.object).fd)
    return owner


cdef Owner spare_channel(ContextResource context):
    """Returns None if the device has no channel to give; cq.wait() then sleeps in short naps."""
    cdef Owner owner
    cdef list spares = context.spare_channels
    if len(spares) >= MAX_SPARE_CHANNELS:
        spares.append(spares.pop(0))
        return own(spares[-1])
    try:
        owner = create_channel(context)
    except PyverbsRDMAError:
        return None
    spares.append(owner.resource)
    return owner


cdef class CompChannel(Handle):
    """Tells, through a file descriptor, that a CQ has a completion. cq.wait() needs none.

    Attributes:
        context: The device whose CQs may report to it.
    """
    cdef readonly Context context
    cdef object cqs  # weakly, by the address of their event_state

    def __init__(self, context):
        self.check_new()
        expect(context, Context, "context")
        import weakref
        self.cqs = weakref.WeakValueDictionary()
        self.adopt(create_channel((<Context>context).res()))
        self.context = context

    cdef str describe(self):
        return f"fd={self.fd} on {self.context.name!r}"

    @property
    def fd(self):
        """A non-blocking descriptor that is readable when an event waits."""
        return (<ibv_comp_channel *>self.live().handle.object).fd

    def fileno(self):
        """Returns `fd`, so that `selectors` takes the channel itself."""
        return self.fd

    cdef bint claim(self, CQ cq) noexcept:
        cdef CQResource res = None if cq is None else <CQResource>cq.resource
        return res is not None and not pv_state(&res.handle) and pv_claim_event(res.c.device, &res.c.event_state)

    cdef CQ next_to_fire(self, pv_wait *wait):
        """Returns None when the time is up."""
        cdef ChannelResource res = <ChannelResource>self.live()
        cdef const pv_event_state *event
        cdef uint32_t seen
        cdef int result = 0
        while result != PV_TIMED_OUT:
            PyErr_CheckSignals()
            seen = res.event_state.events
            if seen != res.accounted:  # another call has read an event, and may have left it
                for cq in list(self.cqs.values()):
                    if self.claim(cq):
                        return cq
                res.accounted = seen
            with nogil:
                result = pv_wait_any_event(&res.handle, &res.context.device, &res.event_state, seen, wait, &event)
            if event != NULL and self.claim(cq := self.cqs.get(<uintptr_t>event)):
                res.accounted += 1
                return cq
            if result == PV_DEVICE_GONE:
                raise explain.failure("get a CQ event", c.EIO)
            if result < 0 and result != PV_TIMED_OUT:
                raise res.refusal(result)
        return None

    def get_cq_event(self, expected_cq=None, timeout=None):
        """Waits for an event that cq.req_notify() asked for, acknowledges it, and returns that CQ.

        With `expected_cq`, if another CQ's event comes first this raises, and keeps that event for a later call.
        """
        optional(expected_cq, CQ, "expected_cq")
        cdef pv_wait wait = pv_wait(as_nanoseconds(timeout, "timeout"), 0, 0, 0)
        cdef int result = 0
        self.live()
        if expected_cq is None:
            if (fired := self.next_to_fire(&wait)) is None:
                raise no_cq_event(timeout)
            return fired
        cdef CQResource cq = (<CQ>expected_cq).res()
        if (<CQ>expected_cq).comp_channel is not self:
            raise ArgumentError("this CQ does not report to this channel; create it with channel=")
        while not result:
            with nogil:
                result = pv_wait_event(&cq.c, &wait)
            PyErr_CheckSignals()
        if result == PV_OTHER_CQ:
            raise PyverbsRDMAError("Received event on an unexpected CQ; call get_cq_event() for the other CQs "
                                   "of this channel too, or give each its own channel")
        if result == PV_TIMED_OUT:
            raise no_cq_event(timeout)
        if result < 0:
            raise cq.poll_error(result)
        return expected_cq


cdef object no_cq_event(object timeout):
    return WaitTimeoutError(f"no CQ event came within {timeout} s; one comes only for a completion that follows "
                            "cq.req_notify()", c.ETIMEDOUT)
