# librdmacm's event channels and events. The classes of pyverbs.cmid, in cm/, are built on these.

@cython.internal
@cython.final
@cython.no_gc
cdef class CMChannelResource(Resource):
    cdef const pv_cm *cm
    cdef int waker  # an eventfd, from the first time that a thread sleeps here

    def __cinit__(self):
        self.waker = -1

    cdef int on_closing(self) except -1:
        if self.waker >= 0:
            eventfd_write(self.waker, 1)
        return 0

    cdef int destroy(self) noexcept nogil:
        self.cm.rdma_destroy_event_channel(<rdma_event_channel *>self.handle.object)
        return 0

    cdef int release(self) except -1:
        if self.waker >= 0 and not pv_inherited(&self.handle):
            close_fd(self.waker)
        self.waker = -1
        return 0


@cython.final
cdef class RawEvent:
    """A copy of an event, which has been acknowledged. `request` is the new id of a connection request."""
    cdef pv_cm_event c
    cdef readonly RawId request

    @property
    def token(self):
        return self.c.token

    @property
    def kind(self):
        return self.c.kind

    @property
    def status(self):
        return self.c.status

    @property
    def group(self):
        return self.c.group

    @property
    def private_data(self):
        return PyBytes_FromStringAndSize(self.c.data, self.c.size)

    @property
    def conn(self):
        cdef rdma_conn_param *conn = &self.c.conn
        return (conn.responder_resources, conn.initiator_depth, conn.flow_control, conn.retry_count,
                conn.rnr_retry_count, conn.srq, conn.qp_num)

    @property
    def ud(self):
        return ah_attr_of(&self.c.ud.ah_attr), self.c.ud.qp_num, self.c.ud.qkey


@cython.final
cdef class RawChannel(Handle):
    """An rdma_event_channel, of the backend that has `device`, or else that PYVERBS_BACKEND names."""

    def __init__(self, str device=None):
        self.check_new()
        cdef CMChannelResource res = CMChannelResource.__new__(CMChannelResource)
        res.cm = backend_for(device).load_cm()
        cdef Owner owner = res.link("CMEventChannel", ())
        cdef int error
        with nogil:
            error = pv_enter(&res.handle) or pv_created(&res.handle, res.cm.rdma_create_event_channel())
        if res.failed(error):
            raise explain.failure("create an RDMA CM event channel", error, (
                "this host has no RDMA device or no /dev/infiniband/rdma_cm; try `modprobe rdma_ucm`, or set "
                "PYVERBS_BACKEND=shm for the software device") if error in (c.ENODEV, c.ENOENT, c.ENOSYS) else None)
        pv_never_block((<rdma_event_channel *>res.handle.object).fd)
        self.adopt(owner)

    def fileno(self):
        return (<rdma_event_channel *>self.live().handle.object).fd

    def read(self, timeout):
        """Returns the next RawEvent, or None after `timeout` seconds."""
        cdef pv_wait wait = pv_wait(as_nanoseconds(timeout, "timeout"), 0, 0, 0)
        cdef CMChannelResource res = <CMChannelResource>self.live()
        cdef RawEvent event = RawEvent.__new__(RawEvent)
        cdef CMIdResource spare = new_id_resource(res)
        cdef Owner owner = spare.link("CMID", (res,))
        cdef int error
        while True:
            with nogil:
                error = pv_cm_read(res.cm, &res.handle, &spare.handle, spare.token, &event.c)
            if not res.failed(error):
                break
            if error not in (c.EAGAIN, c.EINTR):
                raise explain.failure("get an RDMA CM event", error)
            res.check_open()
            if wait.timeout and res.waker < 0:
                res.waker = eventfd(0, EFD_CLOEXEC)  # without one, close() waits for the end of the slice
            with nogil:
                error = pv_cm_sleep(&res.handle, res.waker, &wait)
            if error == PV_TIMED_OUT:
                return None
            PyErr_CheckSignals()
        if spare.handle.object != NULL:
            event.request = RawId.__new__(RawId)
            event.request.adopt(owner)
        return event
