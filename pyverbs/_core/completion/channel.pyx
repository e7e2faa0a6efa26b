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

    cdef int destroy(self) noexcept nogil:
        return self.verbs.ibv_destroy_comp_channel(<ibv_comp_channel *>self.handle.object)

    cdef int on_closing(self) except -1:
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
    """Tells, through a file descriptor, that a CQ has a completion. cq.wait() needs none."""
    cdef readonly Context context

    def __init__(self, context):
        self.check_new()
        expect(context, Context, "context")
        self.adopt(create_channel((<Context>context).res()))
        self.context = context

    cdef str describe(self):
        return f"fd={self.fd} on {self.context.name!r}"

    @property
    def fd(self):
        """A non-blocking descriptor that is readable when an event waits."""
        return (<ibv_comp_channel *>self.live().handle.object).fd

    def fileno(self):
        return self.fd

    def get_cq_event(self, expected_cq, timeout=None):
        """Waits for the event that expected_cq.req_notify() asked for, and acknowledges it.

        If another CQ's event comes first this raises, and keeps that event for a call that expects it.
        """
        expect(expected_cq, CQ, "expected_cq")
        cdef pv_wait wait = pv_wait(as_nanoseconds(timeout, "timeout"), 0, 0, 0)
        cdef int result = 0
        self.live()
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
            raise WaitTimeoutError(f"no CQ event came within {timeout} s; one comes only for a completion that "
                                   "follows cq.req_notify()", c.ETIMEDOUT)
        if result < 0:
            raise cq.poll_error(result)
