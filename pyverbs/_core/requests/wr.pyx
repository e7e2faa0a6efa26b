# Work requests as objects, as rdma-core's pyverbs has them.

cdef bytes read_registered(uint64_t address, uint64_t offset, uint64_t count):
    """Returns None unless one open MR reaches from `address` to the end of the bytes."""
    cdef PDResource pd
    for pd in list(open_domains):
        if not pv_state(&pd.handle) and pv_is_registered(pd.keys, address, offset + count):
            return PyBytes_FromStringAndSize(<char *><uintptr_t>address + offset, count)
    return None


cdef class SGE(PyverbsCM):
    """A range of local memory, named by address and key."""
    cdef ibv_sge c

    def __init__(self, addr, length, lkey):
        self.c = ibv_sge(as_u64(addr, "addr"), as_u32(length, "length"), as_u32(lkey, "lkey"))

    @property
    def addr(self):
        """The address of the first byte: `mr.buf` plus an offset."""
        return self.c.addr

    @addr.setter
    def addr(self, value):
        self.c.addr = as_u64(value, "addr")

    @property
    def length(self):
        """The size in bytes, below 4 GiB."""
        return self.c.length

    @length.setter
    def length(self, value):
        self.c.length = as_u32(value, "length")

    @property
    def lkey(self):
        """The `lkey` of an MR that holds the whole range."""
        return self.c.lkey

    @lkey.setter
    def lkey(self, value):
        self.c.lkey = as_u32(value, "lkey")

    def read(self, length, offset=0):
        """Returns a copy of `length` bytes, which must lie in an open MR."""
        cdef uint64_t count = as_u32(length, "length"), start = as_u32(offset, "offset")
        data = read_registered(self.c.addr, start, count)
        if data is None:
            raise BoundsError(f"no open MR holds {count} bytes at offset {start} of {self!r}")
        return data

    def __repr__(self):
        return f"SGE(addr={self.c.addr:#x}, length={self.c.length}, lkey={self.c.lkey:#x})"


@cython.internal
@cython.final
cdef class WRExtra:
    """What few requests have: a bind, a TSO header, or their own copy of inline data. Never changed once made."""
    cdef pv_wr_extra c
    cdef MW mw
    cdef MR mr
    cdef bytes header, data


@cython.trashcan(True)  # a long chain must not be freed by recursion
cdef class WorkRequest(PyverbsCM):
    """What SendWR and RecvWR share. The SGEs are copied when they are given."""
    cdef pv_request c
    cdef ibv_sge first
    cdef uint32_t held  # the SGEs at c.sges, of which c.num_sge are posted
    cdef WorkRequest next
    cdef AH ah
    cdef WRExtra extra

    def __dealloc__(self):
        if self.c.sges != &self.first:
            free(self.c.sges)

    cdef int reserve(self, uint32_t count) except -1:
        cdef ibv_sge *sges = &self.first if count <= 1 else <ibv_sge *>allocate(count, sizeof(ibv_sge))
        if self.c.sges != &self.first:
            free(self.c.sges)
        self.c.sges, self.held, self.c.num_sge = sges, count, min(self.c.num_sge, count)
        return 0

    cdef int set_sges(self, object sg) except -1:
        cdef list items
        if type(sg) is list:
            items = <list>sg
        elif sg is None:
            items = []
        elif isinstance(sg, (list, tuple)):
            items = list(sg)
        else:
            raise ArgumentTypeError(f"sg must be a list of SGE, not {type_name(sg)}")
        cdef Py_ssize_t i
        for item in items:
            expect(item, SGE, "each item of sg")
        self.reserve(len(items))
        for i in range(self.held):
            item = items[i]
            expect(item, SGE, "each item of sg")  # without a GIL, the list may have changed
            self.c.sges[i] = (<SGE>item).c
        return 0

    cdef int set_count(self, uint32_t count) except -1:
        if count > self.held:
            raise BoundsError(f"num_sge is {count}, but sg has {self.held} SGEs")
        self.c.num_sge = count
        return 0

    cdef int set_next(self, object request) except -1:
        if request is not None:
            expect(request, SendWR if isinstance(self, SendWR) else RecvWR, "next_wr")
        self.next = <WorkRequest>request
        return 0

    cdef inline int fill(self, object wr_id, object num_sge, object sg, object next_wr) except -1:
        cdef uint32_t count = as_u32(num_sge, "num_sge")
        self.c.wr_id = as_u64(wr_id, "wr_id")
        self.set_sges(sg)
        if self.held and not count:
            raise ArgumentError(f"num_sge is 0, so nothing in sg would be used; pass num_sge={self.held}")
        self.set_count(count)
        return self.set_next(next_wr)

    cdef int copy_from(self, WorkRequest source) except -1:
        if source is self:
            return 0
        self.reserve(source.held)
        cdef ibv_sge *sges = self.c.sges
        self.c = source.c
        self.c.sges = sges
        if self.held:
            memcpy(sges, source.c.sges, self.held * sizeof(ibv_sge))
        self.ah, self.extra, self.next = source.ah, source.extra, source.next
        return 0

    @property
    def wr_id(self):
        """Any 64-bit number, which comes back in the request's completion."""
        return self.c.wr_id

    @wr_id.setter
    def wr_id(self, value):
        self.c.wr_id = as_u64(value, "wr_id")

    @property
    def num_sge(self):
        """How many of the SGEs are posted. More than there are raises BoundsError."""
        return self.c.num_sge

    @num_sge.setter
    def num_sge(self, value):
        self.set_count(as_u32(value, "num_sge"))

    @property
    def next_wr(self):
        """The request that is posted after this one in the same call, or None."""
        return self.next

    @next_wr.setter
    def next_wr(self, value):
        self.set_next(value)

    @property
    def sg_list(self):
        """Copies of the SGEs. Assigning a list also sets num_sge."""
        cdef list copies = []
        cdef SGE sge
        while len(copies) < self.c.num_sge:
            sge = SGE.__new__(SGE)
            if len(copies) < self.held:  # an allocation may run any code
                sge.c = self.c.sges[len(copies)]
                copies.append(sge)
        return copies

    @sg_list.setter
    def sg_list(self, value):
        self.set_sges(value)
        self.c.num_sge = self.held

    cdef str describe(self):
        return ""

    def __repr__(self):
        chained = "" if self.next is None else f", next_wr=<wr_id {self.next.c.wr_id}>"
        return f"{type(self).__name__}(wr_id={self.c.wr_id}{self.describe()}, sg={self.sg_list}{chained})"


cdef class RecvWR(WorkRequest):
    """A receive request."""

    def __init__(self, wr_id=0, num_sge=0, sg=None, next_wr=None):
        self.fill(wr_id, num_sge, sg, next_wr)


cdef class SendWR(WorkRequest):
    """A send, write, read or atomic request. `imm_data` goes on the wire as it lies in memory."""

    def __init__(self, wr_id=0, opcode=IBV_WR_SEND, num_sge=0, imm_data=0, sg=None, send_flags=IBV_SEND_SIGNALED,
                 next_wr=None):
        self.c.opcode = as_u32(opcode, "opcode")
        self.c.imm = as_u32(imm_data, "imm_data")
        self.c.flags = as_u32(send_flags, "send_flags")
        self.fill(wr_id, num_sge, sg, next_wr)

    cdef str describe(self):
        return (f", opcode={explain.name_of(enums.ibv_wr_opcode, self.c.opcode)}, "
                f"send_flags={explain.flag_names(enums.ibv_send_flags, self.c.flags)}")

    @property
    def opcode(self):
        """What to do, as an IBV_WR_*. Most need a target too, from set_wr_rdma() or the like."""
        return self.c.opcode

    @opcode.setter
    def opcode(self, value):
        self.c.opcode = as_u32(value, "opcode")

    @property
    def imm_data(self):
        """32 bits for the peer, in network byte order: use socket.htonl(). For an invalidation, the rkey."""
        return self.c.imm

    @imm_data.setter
    def imm_data(self, value):
        self.c.imm = as_u32(value, "imm_data")

    @property
    def send_flags(self):
        """IBV_SEND_* bits. Without IBV_SEND_SIGNALED or the QP's `sq_sig_all`, only a failure gives a completion."""
        return self.c.flags

    @send_flags.setter
    def send_flags(self, value):
        self.c.flags = as_u32(value, "send_flags")

    @property
    def rdma_remote_addr(self):
        """The peer's address that set_wr_rdma() or set_wr_atomic() was given."""
        return self.c.remote_addr

    @property
    def rdma_rkey(self):
        """The peer's key that set_wr_rdma() or set_wr_atomic() was given."""
        return self.c.rkey

    def set_wr_ud(self, ah, rqpn, rqkey):
        """Names a datagram's destination."""
        expect(ah, AH, "ah")
        self.c.remote_qpn, self.c.remote_qkey = as_u32(rqpn, "rqpn"), as_u32(rqkey, "rqkey")
        (<AH>ah).live()
        self.ah = <AH>ah

    def set_wr_rdma(self, rkey, addr):
        """Names the remote memory of a write or read."""
        self.c.rkey, self.c.remote_addr = as_u32(rkey, "rkey"), as_u64(addr, "addr")

    def set_wr_atomic(self, rkey, addr, compare_add, swap=0):
        """Names an atomic's 8 remote bytes, and its operands."""
        self.c.rkey, self.c.remote_addr, self.c.compare_add, self.c.swap = (
            as_u32(rkey, "rkey"), as_u64(addr, "addr"), as_u64(compare_add, "compare_add"), as_u64(swap, "swap"))

    def set_bind_wr(self, mw, bind_info):
        """Sets up the bind of a type 2 window, under its next key, which `rkey` then gives."""
        self.extra = bind_of(mw, bind_info, IBV_MW_TYPE_2)
        self.c.rkey = ibv_inc_rkey(mw.rkey)

    @property
    def rkey(self):
        """After set_bind_wr(), the key that the window will have: send it to the peer."""
        return self.c.rkey

    def set_qp_type_xrc(self, remote_srqn):
        """Names the peer's SRQ that an XRC request goes to."""
        self.c.remote_srqn = as_u32(remote_srqn, "remote_srqn")
