# Requests that are built once and posted many times.

cdef class Batch(PyverbsObject):
    """Room for `capacity` requests, of up to `max_sge` buffers each. It keeps their MRs from being collected."""
    cdef pv_request *requests
    cdef ibv_sge *sges
    cdef readonly uint32_t capacity, max_sge
    cdef uint32_t count, posting
    cdef list regions  # without repeats
    cdef dict seen  # the same, by id
    cdef dict destinations  # by index, for the datagrams that have their own

    def __cinit__(self, capacity=64, max_sge=1):
        self.capacity = as_range(capacity, 1, MAX_ITEMS, "capacity")
        self.max_sge = as_range(max_sge, 1, MAX_PARTS, "max_sge")
        self.regions, self.seen, self.destinations = [], {}, {}
        self.requests = <pv_request *>allocate(self.capacity, sizeof(pv_request))
        self.sges = <ibv_sge *>allocate(<size_t>self.capacity * self.max_sge, sizeof(ibv_sge))

    def __init__(self, capacity=64, max_sge=1):
        pass  # all is done in __cinit__, so a second call cannot move the arrays

    def __dealloc__(self):
        free(self.requests)
        free(self.sges)

    cdef int add(self, Draft *draft, list regions) except -1:
        """Returns the new request's index."""
        if self.count == self.capacity:
            raise BoundsError(f"this batch is full, with {self.capacity} requests; clear() it or make a larger one")
        if draft.request.num_sge > self.max_sge:
            raise BoundsError(f"this request has {draft.request.num_sge} buffers and the batch takes "
                              f"{self.max_sge}; make it with max_sge={draft.request.num_sge}")
        cdef pv_request *request = &self.requests[self.count]
        request[0] = draft.request
        request.sges = self.sges + <size_t>self.count * self.max_sge
        memcpy(request.sges, draft.sges, request.num_sge * sizeof(ibv_sge))
        self.count += 1
        for mr in regions:
            if <uintptr_t><void *>mr not in self.seen:
                self.seen[<uintptr_t><void *>mr] = None
                self.regions.append(mr)
        return request - self.requests

    cdef inline int check_regions(self) except -1:
        # The key of a closed MR may have gone to another.
        for mr in self.regions:
            (<MR>mr).live()
        return 0

    def clear(self):
        """Empties the batch. Requests already posted are not affected."""
        if self.posting:
            raise ArgumentError("another thread is posting this batch; give each thread its own")
        self.count = 0
        self.regions, self.seen, self.destinations = [], {}, {}

    def __len__(self):
        return self.count

    def __repr__(self):
        return f"<{type(self).__name__} {self.count} of {self.capacity} requests>"


@cython.final
cdef class RecvBatch(Batch):
    """Receives for qp.post_recv()."""

    def recv(self, local, *, wr_id=0):
        cdef Draft draft
        cdef list regions = []
        begin(&draft, 0, wr_id, False, False)
        gather(&draft, local, regions)
        self.add(&draft, regions)


@cython.final
cdef class SendBatch(Batch):
    """Requests for qp.post_send(). Each method adds what the QP's method of that name would post."""

    def send(self, local, *, wr_id=0, imm=None, bint signaled=True, bint inline=False, bint solicited=False,
             bint fence=False, to=None):
        cdef Draft draft
        cdef list regions = []
        if to is not None:
            expect(to, Endpoint, "to")
        begin(&draft, IBV_WR_SEND, wr_id, signaled, fence)
        set_options(&draft, imm, IBV_WR_SEND_WITH_IMM, inline, solicited)
        gather(&draft, local, regions)
        position = self.add(&draft, regions)
        if to is not None:
            self.destinations[position] = to

    def write(self, local, remote, *, wr_id=0, imm=None, bint signaled=True, bint inline=False,
              bint solicited=False, bint fence=False):
        cdef Draft draft
        cdef list regions = []
        begin(&draft, IBV_WR_RDMA_WRITE, wr_id, signaled, fence)
        set_options(&draft, imm, IBV_WR_RDMA_WRITE_WITH_IMM, inline, solicited)
        gather(&draft, local, regions)
        aim(&draft, remote)
        self.add(&draft, regions)

    def read(self, local, remote, *, wr_id=0, bint signaled=True, bint fence=False):
        cdef Draft draft
        cdef list regions = []
        begin(&draft, IBV_WR_RDMA_READ, wr_id, signaled, fence)
        gather(&draft, local, regions)
        aim(&draft, remote)
        self.add(&draft, regions)

    def fetch_add(self, local, remote, add=1, *, wr_id=0, bint signaled=True, bint fence=False):
        cdef Draft draft
        cdef list regions = []
        begin(&draft, IBV_WR_ATOMIC_FETCH_AND_ADD, wr_id, signaled, fence)
        draft.request.compare_add = as_operand(add, "add")
        aim_atomic(&draft, local, remote, regions)
        self.add(&draft, regions)

    def compare_swap(self, local, remote, compare, swap, *, wr_id=0, bint signaled=True, bint fence=False):
        cdef Draft draft
        cdef list regions = []
        begin(&draft, IBV_WR_ATOMIC_CMP_AND_SWP, wr_id, signaled, fence)
        draft.request.compare_add, draft.request.swap = as_operand(compare, "compare"), as_operand(swap, "swap")
        aim_atomic(&draft, local, remote, regions)
        self.add(&draft, regions)
