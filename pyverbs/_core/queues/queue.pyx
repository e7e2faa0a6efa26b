# A send or receive queue, and the objects that it keeps alive for requests in flight.

@cython.internal
@cython.final
@cython.no_gc
cdef class Queue:
    cdef pv_queue c
    cdef CQResource cq  # None for an SRQ, and for a queue that this type of QP lacks

    def __cinit__(self):
        self.c.max_message = self.c.max_send = UINT32_MAX
        self.c.no_data.lkey = PV_ANY_RKEY

    def __dealloc__(self):
        pv_queue_free(&self.c)

    cdef int hold_for_all(self, object keep) except -1:
        """Holds `keep` until all the requests now in flight are over."""
        cdef int held = pv_hold_for_all(&self.c, <void *>keep)
        if held < 0:
            raise MemoryError()
        if held:
            Py_INCREF(keep)
        return 0


cdef bint hold_while_used(pv_keys *keys, pv_handle *handle, object keep) except -1:
    """Has each queue hold `keep` for as long as its requests in flight use the object. Returns whether any does."""
    cdef size_t holders = pv_end_uses(keys, handle, <void *>keep)
    for _ in range(holders):
        Py_INCREF(keep)
    return holders != 0


cdef int release_held(pv_device *device) except -1:
    """Drops what completed requests held."""
    cdef void *keep
    with cython.critical_section(big_lock):
        keep = pv_next_released(device)
        while keep != NULL:
            Py_DECREF(<object>keep)
            keep = pv_next_released(device)
    return 0


@cython.internal
@cython.no_gc
cdef class QueueResource(Resource):
    """A QP, an SRQ or a WQ."""
    cdef ContextResource context
    cdef PDResource pd
    cdef Queue sends, receives
    cdef bint scatters

    def __cinit__(self):
        self.goes_first = True
        self.sends, self.receives = Queue.__new__(Queue), Queue.__new__(Queue)
        self.sends.c.handle = self.receives.c.handle = &self.handle
        self.receives.c.receives = True

    cdef Owner link(self, str kind, tuple parents):
        self.scatters = quirks.scatters(self.context.quirks) and not (
            self.context.has_foreign_memory and self.context.is_mlx5)
        self.sends.c.unordered = "overtakes_reads" in self.context.quirks
        self.sends.c.any_order = self.receives.c.any_order = self.context.is_efa and kind == "QP"
        self.sends.c.needs_sge = self.receives.c.needs_sge = "needs_sge" in self.context.quirks
        self.sends.c.wr_lists_broken = "wr_lists_broken" in self.context.quirks
        if kind == "QP" and "refuses_posts_when_broken" in self.context.quirks:
            self.sends.c.partner, self.receives.c.partner = &self.receives.c, &self.sends.c
        return Resource.link(self, kind, parents)

    cdef int open_queue(self, Queue queue, uint32_t depth, uint32_t max_sge) except -1:
        """Call with the queue's C object set, and with no Python run since the resource was seen open."""
        queue.c.depth, queue.c.max_sge, queue.c.keys = depth, max_sge, self.pd.keys
        queue.c.cq, queue.c.released = NULL if queue.cq is None else &queue.cq.c, &self.context.device.released
        queue.c.scatters, queue.c.cq_room = self.scatters, NULL if queue.cq is None else &queue.cq.c.room
        if not pv_queue_allocate(&queue.c) or not (
                pv_attach_srq(&self.context.device, &queue.c) if queue.c.srq != NULL else
                pv_attach(&queue.cq.c, &queue.c)):
            raise MemoryError()
        return 0

    cdef void wait_for_posts(self) noexcept nogil:
        pv_barrier(&self.sends.c.lock)
        pv_barrier(&self.receives.c.lock)

    cdef void drain(self) noexcept nogil:
        """Saves the completions that a reset or a destruction would make the provider drop."""
        if self.sends.c.cq != NULL:
            pv_drain_closing(self.sends.c.cq, &self.sends.c)
        if self.receives.c.cq != NULL:
            pv_drain_closing(self.receives.c.cq, &self.receives.c)

    cdef void reset_queues(self, bint detach) noexcept nogil:
        if self.sends.cq is not None:
            pv_reset_queue(&self.sends.cq.c, &self.sends.c, detach)
        if self.receives.cq is not None:
            pv_reset_queue(&self.receives.cq.c, &self.receives.c, detach)

    cdef int release(self) except -1:
        if self.context is None or pv_inherited(&self.handle):
            return 0
        pv_end_queue(&self.sends.c)
        pv_end_queue(&self.receives.c)
        return release_held(&self.context.device)
