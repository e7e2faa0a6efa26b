# A send or receive queue, and the objects that it keeps alive for requests in flight.

@cython.internal
@cython.final
@cython.no_gc
cdef class Queue:
    cdef pv_queue c
    cdef CQResource cq  # None for an SRQ, and for a queue that this type of QP lacks
    cdef set lingering  # where polls look for queues that hold something
    cdef list held  # a heap of (position, id, object); a position is a sequence number that never wraps
    cdef uint64_t position  # of c.tail, when last looked at
    cdef dict tagged  # by key, what the buffers of tags hold, which is until the SRQ is closed

    def __cinit__(self):
        self.held, self.lingering = [], set()
        self.c.max_message = UINT32_MAX

    def __dealloc__(self):
        free(self.c.slots)
        free(self.c.slot_keys)
        free(self.c.spare)

    cdef int find_uses(self, uint32_t key, const pv_handle *ah, list uses) except -1:
        """Adds a (queue, sequence) for the requests in flight that an MR or an AH must outlast."""
        cdef uint32_t last
        cdef uint32_t *found
        if self.c.srq == NULL:
            if pv_last_use(&self.c, key, ah, &last):
                uses.append((self, last))
        elif ah == NULL:
            found = <uint32_t *>allocate(self.c.mask + 1, sizeof(uint32_t))
            try:
                uses += [(self, found[i]) for i in range(pv_srq_uses(&self.c, key, found))]
            finally:
                free(found)
            if self.tagged and key in self.tagged:
                uses.append((self, self.tagged[key]))
        return 0

    cdef int hold(self, object keep, object place) except -1:
        if isinstance(place, list):
            place.append(keep)
            return 0
        cdef uint32_t tail = self.c.tail, sequence = place
        if not pv_pending(&self.c, sequence):
            return 0
        self.position += <uint32_t>(tail - <uint32_t>self.position)
        heappush(self.held, (self.position + <uint32_t>(sequence - tail), id(keep), keep))
        self.lingering.add(self)
        return 0 if self.c.srq != NULL else self.let_go()  # another thread may have polled meanwhile

    cdef int let_go(self) except -1:
        """Drops what completed requests held."""
        if self.c.srq != NULL:  # in no order
            _done = list(self.held)  # dropped last: that may run code which adds to `held`
            self.held = [entry for entry in self.held if pv_pending(&self.c, <uint32_t><uint64_t>entry[0])]
        while self.held and not pv_pending(&self.c, <uint32_t><uint64_t>self.held[0][0]):
            heappop(self.held)
        if not self.held:
            self.lingering.discard(self)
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
        self.scatters = quirks.scatters(self.context.quirks) and not (self.context.has_foreign_memory and load_mlx5())
        return Resource.link(self, kind, parents)

    cdef int open_queue(self, Queue queue, uint32_t depth, uint32_t max_sge) except -1:
        """Call with the queue's C object set, and with no Python run since the resource was seen open."""
        queue.c.depth, queue.c.max_sge, queue.c.keys = depth, max_sge, self.pd.keys
        if not pv_queue_allocate(&queue.c) or not (
                pv_attach_srq(&self.context.device, &queue.c) if queue.c.srq != NULL else
                pv_attach(&queue.cq.c, &queue.c)):
            raise MemoryError()
        queue.lingering = self.context.lingering if queue.c.srq != NULL else queue.cq.lingering
        self.pd.queues.add(queue)
        queue.c.scatters = self.scatters
        return 0

    cdef void wait_for_posts(self) noexcept nogil:
        pv_barrier(&self.sends.c.lock)
        pv_barrier(&self.receives.c.lock)

    cdef void reset_queues(self, bint detach) noexcept nogil:
        if self.sends.cq is not None:
            pv_reset_queue(&self.sends.cq.c, &self.sends.c, detach)
        if self.receives.cq is not None:
            pv_reset_queue(&self.receives.cq.c, &self.receives.c, detach)

    cdef int release(self) except -1:
        cdef Queue queue
        for queue in (self.sends, self.receives):
            if self.pd is not None:
                self.pd.queues.discard(queue)
            queue.lingering.discard(queue)
            queue.held, queue.tagged = [], None
        return 0
