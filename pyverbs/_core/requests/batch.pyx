# Requests that are built once and posted many times.

cdef enum:
    MAX_CHAINED = 4096  # past this, a chain would take more memory than it saves time


cdef class Batch(PyverbsObject):
    """Room for `capacity` requests, of up to `max_sge` buffers each. It keeps their MRs from being collected.

    Attributes:
        capacity: The most requests that it holds; one more raises BoundsError. len() is how many it has.
        max_sge: The most buffers in one of them.
    """
    cdef pv_request *requests
    cdef ibv_sge *sges
    cdef readonly uint32_t capacity, max_sge
    cdef uint32_t count, posting
    cdef list regions  # without repeats
    cdef dict seen  # the same, by id
    cdef dict destinations  # by index, for the requests that have their own
    cdef Blocks blocks  # if it was filled from arrays, and nothing was added
    cdef pv_chain chain
    cdef bint changed  # since the chain was written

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
        free(self.chain.entries)
        free(self.chain.slots)

    cdef int add(self, StackWR *wr, list regions) except -1:
        """Returns the new request's index."""
        if self.count == self.capacity:
            raise BoundsError(f"this batch is full, with {self.capacity} requests; clear() it or make a larger one")
        if wr.request.num_sge > self.max_sge:
            raise BoundsError(f"this request has {wr.request.num_sge} buffers and the batch takes "
                              f"{self.max_sge}; make it with max_sge={wr.request.num_sge}")
        cdef pv_request *request = &self.requests[self.count]
        request[0] = wr.request
        request.sges = self.sges + <size_t>self.count * self.max_sge
        memcpy(request.sges, wr.sges, request.num_sge * sizeof(ibv_sge))
        self.count, self.blocks, self.changed = self.count + 1, None, True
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

    cdef inline bint has_chain(self) noexcept:
        """For the one thread that is posting."""
        if self.changed and self.chain.entries != NULL:
            pv_chain_build(&self.chain, self.requests, self.count)
            self.changed = False
        return self.chain.count

    cdef int replace(self, Blocks blocks, size_t count) except -1:
        regions = [] if blocks is None else [blocks.local.mr]
        fresh = regions, {id(mr): None for mr in regions}, {}, blocks
        _old = self.regions, self.destinations, self.blocks  # dropped last: that may run any code
        if self.posting:
            raise ArgumentError("another thread is posting this batch; give each thread its own")
        self.regions, self.seen, self.destinations, self.blocks = fresh
        self.count, self.changed = count, True
        if blocks is not None:
            blocks.write(self.requests, self.sges, self.max_sge, count)
        return 0

    cdef int fill(self, Blocks blocks) except -1:
        cdef size_t count = blocks.checked_count()
        if count > self.capacity:
            raise BoundsError(f"there are more blocks than the {self.capacity} of this batch; make a larger one")
        return self.replace(blocks, count)

    def clear(self):
        """Empties the batch. Requests already posted are not affected."""
        self.replace(None, 0)

    def reaim(self, *, local_offsets=None, remote_offsets=None, lengths=None, wr_ids=None, remote=None):
        """Fills the batch as the last fill_*() did, but for what is given. A refusal leaves it as it was."""
        cdef Blocks blocks = self.blocks
        if blocks is None:
            raise ArgumentError("only a batch that one of the fill_*() methods filled can be re-aimed")
        if blocks.remote is None and (remote is not None or remote_offsets is not None):
            raise ArgumentError("receives have no remote side; leave out remote and remote_offsets")
        self.fill(blocks.changed(remote, local_offsets, remote_offsets, lengths, wr_ids))

    def _requests(self):
        """Returns (wr_id, opcode, send flags, SGEs) for each request, as copies. A receive's opcode means nothing."""
        cdef pv_request request
        cdef uint32_t i, k
        cdef list listed = []
        for i in range(self.count):
            request = self.requests[i]
            sges = [SGE(request.sges[k].addr, request.sges[k].length, request.sges[k].lkey)
                    for k in range(request.num_sge)]
            listed.append((request.wr_id, request.opcode, request.flags, sges))
        return listed

    def __len__(self):
        return self.count

    def __repr__(self):
        return f"<{type(self).__name__} {self.count} of {self.capacity} requests>"


@cython.final
cdef class RecvBatch(Batch):
    """Receives for qp.post_recv()."""

    def fill_recvs(self, local, local_offsets, lengths, *, wr_ids=None):
        """Replaces the contents by one receive for each block of `local`. See SendBatch.fill_writes()."""
        self.fill(blocks_in(0, local, 0).changed(None, local_offsets, 0, lengths, wr_ids))

    def recv(self, local, *, wr_id=0):
        """Adds a receive into an MR, a slice or a list of those. Nothing is posted until qp.post_recv(batch)."""
        cdef StackWR wr
        cdef list regions = []
        init_wr(&wr, 0, wr_id, False, False)
        gather(&wr, local, regions)
        self.add(&wr, regions)


@cython.final
cdef class SendBatch(Batch):
    """Requests for qp.post_send(). Each method adds what the QP's method of that name would post."""

    def __cinit__(self, capacity=64, max_sge=1):
        if self.capacity <= MAX_CHAINED:
            self.chain.slots = <pv_slot *>allocate(self.capacity, sizeof(pv_slot))
            self.chain.entries = <pv_chain_entry *>allocate(self.capacity, sizeof(pv_chain_entry))

    cdef int add_to(self, StackWR *wr, list regions, object to) except -1:
        optional(to, Endpoint, "to")
        position = self.add(wr, regions)
        if to is not None:
            self.destinations[position] = to
        return 0

    def fill_writes(self, local, remote, local_offsets, remote_offsets, lengths, *, wr_ids=None, signaled=True):
        """Replaces the contents by one write for each block. A refusal leaves the batch as it was.

        The last five are arrays of integers, or one number for all blocks. Offsets and lengths count bytes, and
        `wr_ids` count from 0 by default.
        """
        expect(remote, RemoteBuffer, "remote")
        self.fill(blocks_in(IBV_WR_RDMA_WRITE, local, signaled).changed(
            remote, local_offsets, remote_offsets, lengths, wr_ids))

    def fill_reads(self, local, remote, local_offsets, remote_offsets, lengths, *, wr_ids=None, signaled=True):
        """As fill_writes(), for reads."""
        expect(remote, RemoteBuffer, "remote")
        self.fill(blocks_in(IBV_WR_RDMA_READ, local, signaled).changed(
            remote, local_offsets, remote_offsets, lengths, wr_ids))

    def send(self, local, *, wr_id=0, imm=None, bint signaled=True, bint inline=False, bint solicited=False,
             bint fence=False, to=None):
        """Adds a message, as qp.send() would post it. Its bytes are read when the batch is posted, and not now."""
        cdef StackWR wr
        cdef list regions = []
        init_wr(&wr, IBV_WR_SEND, wr_id, signaled, fence)
        set_options(&wr, imm, IBV_WR_SEND_WITH_IMM, inline, solicited)
        gather(&wr, local, regions)
        self.add_to(&wr, regions, to)

    def write(self, local, remote, *, wr_id=0, imm=None, bint signaled=True, bint inline=False,
              bint solicited=False, bint fence=False, to=None):
        """Adds a write of `local` to the RemoteBuffer `remote`, with the options of qp.write()."""
        cdef StackWR wr
        cdef list regions = []
        init_wr(&wr, IBV_WR_RDMA_WRITE, wr_id, signaled, fence)
        set_options(&wr, imm, IBV_WR_RDMA_WRITE_WITH_IMM, inline, solicited)
        gather(&wr, local, regions)
        set_remote(&wr, remote)
        self.add_to(&wr, regions, to)

    def read(self, local, remote, *, wr_id=0, bint signaled=True, bint fence=False, to=None):
        """Adds a read of the RemoteBuffer `remote` into `local`, with the options of qp.read()."""
        cdef StackWR wr
        cdef list regions = []
        init_wr(&wr, IBV_WR_RDMA_READ, wr_id, signaled, fence)
        gather(&wr, local, regions)
        set_remote(&wr, remote)
        self.add_to(&wr, regions, to)

    def fetch_add(self, local, remote, add=1, *, wr_id=0, bint signaled=True, bint fence=False, to=None):
        """Adds an atomic addition to the 8 bytes of `remote`. Their old value goes to `local`."""
        cdef StackWR wr
        cdef list regions = []
        init_wr(&wr, IBV_WR_ATOMIC_FETCH_AND_ADD, wr_id, signaled, fence)
        wr.request.compare_add = as_operand(add, "add")
        set_atomic_buffers(&wr, local, remote, regions)
        self.add_to(&wr, regions, to)

    def compare_swap(self, local, remote, compare, swap, *, wr_id=0, bint signaled=True, bint fence=False, to=None):
        """Adds an atomic that sets `remote` to `swap` if it equals `compare`. Its old value goes to `local`."""
        cdef StackWR wr
        cdef list regions = []
        init_wr(&wr, IBV_WR_ATOMIC_CMP_AND_SWP, wr_id, signaled, fence)
        wr.request.compare_add, wr.request.swap = as_operand(compare, "compare"), as_operand(swap, "swap")
        set_atomic_buffers(&wr, local, remote, regions)
        self.add_to(&wr, regions, to)
