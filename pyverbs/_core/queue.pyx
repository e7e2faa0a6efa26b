# A QP's send or receive queue, and the objects that it keeps alive for requests in flight.

@cython.internal
@cython.final
@cython.no_gc
cdef class Queue:
    cdef pv_queue c
    cdef CQResource cq
    cdef list held  # a heap of (position, id, object); a position is a sequence number that never wraps
    cdef uint64_t position  # of c.tail, when last looked at

    def __cinit__(self):
        self.held = []
        self.c.max_message = UINT32_MAX
        pthread_mutex_init(&self.c.lock, NULL)

    def __dealloc__(self):
        free(self.c.slots)
        free(self.c.slot_keys)

    cdef int hold(self, object keep, uint32_t sequence) except -1:
        cdef uint32_t tail = self.c.tail
        if not pv_pending(&self.c, sequence):
            return 0
        self.position += <uint32_t>(tail - <uint32_t>self.position)
        heappush(self.held, (self.position + <uint32_t>(sequence - tail), id(keep), keep))
        self.cq.lingering.add(self)
        return self.let_go()  # another thread may have polled meanwhile

    cdef int let_go(self) except -1:
        """Drops what completed requests held."""
        while self.held and not pv_pending(&self.c, <uint32_t><uint64_t>self.held[0][0]):
            heappop(self.held)
        if not self.held:
            self.cq.lingering.discard(self)
        return 0

    cdef int let_go_of_all(self) except -1:
        self.cq.lingering.discard(self)
        self.held = []
        return 0
