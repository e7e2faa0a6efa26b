# The wr_* calls.
#
# In C they write straight into the queue, under a provider's spinlock that we must not hold while Python runs.
# So they build ordinary requests, which wr_complete() checks and gives to the provider's ibv_wr_*() in one call.

cdef enum:
    MAX_INLINE = 0xffff  # far above any device's


cdef class DataBuffer(PyverbsCM):
    """A range of memory for wr_set_inline_data_list().

    Attributes:
        addr: The address of its first byte. It need not be registered.
        length: Its size in bytes.
    """
    cdef readonly uint64_t addr, length

    def __init__(self, addr, length):
        self.addr, self.length = as_u64(addr, "addr"), as_u32(length, "length")

    def __repr__(self):
        return f"DataBuffer({self.addr:#x}, {self.length})"


cdef bytes copy_of(object source, uint64_t length):
    """The first `length` bytes of a buffer, or of what lies at an address."""
    if not PyLong_Check(source):
        return first_bytes(source, length).tobytes("A")[:length]
    cdef uint64_t address = as_u64(source, "addr")
    data = read_registered(address, 0, length)
    return read_address(address, length) if data is None else data


cdef list first_items(object items, object count, str name):
    if not isinstance(items, (list, tuple)):
        raise ArgumentTypeError(f"{name} must be a list, not {type_name(items)}")
    cdef uint32_t wanted = as_u32(count, f"the length of {name}")
    if wanted > len(items):
        raise BoundsError(f"{wanted} items are asked for, but {name} has {len(items)}")
    return list(items[:wanted])


cdef class QPEx(QP):
    """A QP that also takes requests piecewise: wr_start(), then for each request an operation and its setters,
    then wr_complete(). Each operation takes the `wr_id` and `wr_flags` that are set when it is called.

    Attributes:
        qp_base: This same object: in C, the plain QP inside the extended one.
    """
    cdef uint64_t next_id
    cdef uint32_t next_flags
    cdef uint64_t mask
    cdef bint staging
    cdef WorkRequest first, last

    qp_base = Alias()

    @property
    def wr_id(self):
        """The 64-bit number that the next operations get, and their completions give back."""
        self.live()
        return self.next_id

    @wr_id.setter
    def wr_id(self, value):
        self.next_id = as_u64(value, "wr_id")

    @property
    def wr_flags(self):
        """The IBV_SEND_* bits of the next operations. IBV_SEND_INLINE is ignored: the setter of the data decides."""
        self.live()
        return self.next_flags

    @wr_flags.setter
    def wr_flags(self, value):
        self.next_flags = as_u32(value, "wr_flags")

    @property
    def comp_mask(self):
        """Always 0: no bit is defined."""
        self.live()
        return self.mask

    @comp_mask.setter
    def comp_mask(self, value):
        self.mask = known_bits(value, 0, "comp_mask")

    def wr_start(self):
        """Begins a batch."""
        self.live()
        if self.staging:
            raise ArgumentError("wr_start() was already called; end that batch with wr_complete() or wr_abort()")
        self.staging = True

    def wr_abort(self):
        """Drops the batch; none of it is posted."""
        self.staging, self.first, self.last = False, None, None
        self.live()

    def wr_complete(self):
        """Posts all the requests since wr_start(), or none if one is at fault."""
        self.check_staging()
        cdef WorkRequest first = self.first
        self.staging, self.first, self.last = False, None, None
        if first is not None:
            post_chain(self, False, first, None, True)

    cdef int check_staging(self) except -1:
        self.live()
        if not self.staging:
            raise ArgumentError("no batch is open; call wr_start() first")
        return 0

    cdef SendWR stage(self, uint32_t opcode, uint32_t rkey=0, uint64_t address=0, uint32_t imm=0):
        cdef SendWR request = SendWR.__new__(SendWR)
        request.c.wr_id, request.c.flags = self.next_id, self.next_flags & ~IBV_SEND_INLINE
        request.c.opcode, request.c.rkey, request.c.remote_addr, request.c.imm = opcode, rkey, address, imm
        self.check_staging()
        if self.last is None:
            self.first = request
        else:
            self.last.next = request
        self.last = request
        return request

    cdef SendWR current(self):
        self.check_staging()
        if self.last is None:
            raise ArgumentError("a setter follows an operation, such as wr_send()")
        return <SendWR>self.last

    def wr_send(self):
        """Adds a send, which uses up one of the peer's receives. wr_set_sge() or the like then gives its data."""
        self.stage(IBV_WR_SEND)

    def wr_send_imm(self, data):
        """`data` is a plain number, and goes on the wire in network byte order."""
        self.stage(IBV_WR_SEND_WITH_IMM, 0, 0, htobe32(as_u32(data, "data")))

    def wr_send_inv(self, invalidate_rkey):
        """Adds a send that also revokes a key of the peer's, such as that of a type 2 window."""
        self.stage(IBV_WR_SEND_WITH_INV, 0, 0, as_u32(invalidate_rkey, "invalidate_rkey"))

    def wr_flush(self, rkey, remote_addr, length, ptype, level):
        """Makes earlier writes to that range visible or persistent (`ptype`), or those to its whole MR (`level`)."""
        cdef uint64_t kind = as_range(ptype, 1, enums.IBV_FLUSH_GLOBAL | enums.IBV_FLUSH_PERSISTENT, "ptype")
        self.stage_atomic(PV_WR_FLUSH, rkey, remote_addr, as_u32(length, "length"),
                          kind | as_uint(level, enums.IBV_FLUSH_MR, "level") << 8)

    def wr_local_inv(self, invalidate_rkey):
        """Adds a request that revokes one of our own keys, such as that of a type 2 window. It takes no data."""
        self.stage(IBV_WR_LOCAL_INV, 0, 0, as_u32(invalidate_rkey, "invalidate_rkey"))

    def wr_rdma_read(self, rkey, remote_addr):
        """Adds a read of the peer's memory, into the buffers that wr_set_sge() or wr_set_sge_list() then gives."""
        self.stage(IBV_WR_RDMA_READ, as_u32(rkey, "rkey"), as_u64(remote_addr, "remote_addr"))

    def wr_rdma_write(self, rkey, remote_addr):
        """Adds a write to the peer's memory, of the data that a setter then gives. The peer is not told."""
        self.stage(IBV_WR_RDMA_WRITE, as_u32(rkey, "rkey"), as_u64(remote_addr, "remote_addr"))

    def wr_rdma_write_imm(self, rkey, remote_addr, data):
        """Adds a write that uses up a receive of the peer's, and gives it the plain 32-bit number `data`."""
        self.stage(IBV_WR_RDMA_WRITE_WITH_IMM, as_u32(rkey, "rkey"), as_u64(remote_addr, "remote_addr"),
                   htobe32(as_u32(data, "data")))

    cdef int stage_atomic(self, uint32_t opcode, object rkey, object address, uint64_t first,
                          uint64_t second) except -1:
        cdef SendWR request = self.stage(opcode, as_u32(rkey, "rkey"), as_u64(address, "remote_addr"))
        request.c.compare_add, request.c.swap = first, second
        return 0

    def wr_atomic_cmp_swp(self, rkey, remote_addr, compare, swap):
        """Adds a request that sets 8 aligned bytes of the peer's to `swap` if they equal `compare`.

        Their old value goes to the 8 bytes that wr_set_sge() then gives.
        """
        self.stage_atomic(IBV_WR_ATOMIC_CMP_AND_SWP, rkey, remote_addr, as_operand(compare, "compare"),
                          as_operand(swap, "swap"))

    def wr_atomic_fetch_add(self, rkey, remote_addr, add):
        """Adds a request that raises 8 aligned bytes of the peer's by `add`.

        Their old value goes to the 8 bytes that wr_set_sge() then gives.
        """
        self.stage_atomic(IBV_WR_ATOMIC_FETCH_AND_ADD, rkey, remote_addr, as_operand(add, "add"), 0)

    def wr_atomic_write(self, rkey, remote_addr, atomic_wr):
        """Writes the first 8 bytes of `atomic_wr` so that no reader sees a part of them."""
        self.stage_atomic(PV_WR_ATOMIC_WRITE, rkey, remote_addr,
                          int.from_bytes(copy_of(atomic_wr, ATOMIC_SIZE), BYTE_ORDER), 0)

    def wr_bind_mw(self, mw, rkey, bind_info):
        """Adds the bind of a type 2 window to an MWBindInfo's range. `rkey` is its new key: inc_rkey(mw.rkey)."""
        self.check_staging()
        cdef WRExtra extra = bind_of(mw, bind_info, IBV_MW_TYPE_2)
        self.stage(IBV_WR_BIND_MW, as_u32(rkey, "rkey")).extra = extra

    def wr_send_tso(self, hdr, hdr_sz, mss):
        """Adds a send that the device cuts into TCP segments of `mss` bytes.

        Each gets the first `hdr_sz` bytes of `hdr`, a buffer or an address, which are copied now.
        """
        cdef WRExtra extra = WRExtra.__new__(WRExtra)
        extra.c.header_size, extra.c.mss = as_uint(hdr_sz, UINT16_MAX, "hdr_sz"), as_uint(mss, UINT16_MAX, "mss")
        extra.header = copy_of(hdr, extra.c.header_size)
        extra.c.header = <char *>extra.header
        self.stage(IBV_WR_TSO).extra = extra

    def wr_set_ud_addr(self, ah, remote_qpn, remote_rkey):
        """Names where the last operation's datagram goes. `remote_rkey` is the peer's Q_Key, despite its name."""
        self.current().set_wr_ud(ah, remote_qpn, remote_rkey)

    def wr_set_xrc_srqn(self, remote_srqn):
        """Names the peer's SRQ that the last operation goes to, by what its get_srq_num() returns."""
        self.current().set_qp_type_xrc(remote_srqn)

    def wr_set_sge(self, sge):
        """Gives the last operation one buffer. The SGE is copied; leave its memory alone until the completion."""
        expect(sge, SGE, "sge")
        cdef SendWR request = self.current()
        request.reserve(1)
        request.c.sges[0], request.c.num_sge = (<SGE>sge).c, 1
        request.c.flags &= ~IBV_SEND_INLINE

    def wr_set_sge_list(self, num_sge, sg_list):
        """As wr_set_sge(), for the first `num_sge` of a list."""
        sges = first_items(sg_list, num_sge, "sg_list")
        cdef SendWR request = self.current()
        request.c.flags &= ~IBV_SEND_INLINE
        request.sg_list = sges

    def wr_set_inline_data(self, addr, length):
        """Copies the data now, from an address or a buffer."""
        self.set_inline(copy_of(addr, as_uint(length, MAX_INLINE, "length")))

    def wr_set_inline_data_list(self, num_buf, buf_list):
        """Copies the data now, from the first `num_buf` DataBuffers, as one message."""
        parts = first_items(buf_list, num_buf, "buf_list")
        for part in parts:
            expect(part, DataBuffer, "each item of buf_list")
        as_uint(sum([part.length for part in parts]), MAX_INLINE, "the length of inline data")
        self.set_inline(b"".join([copy_of(part.addr, part.length) for part in parts]))

    cdef int set_inline(self, bytes data) except -1:
        cdef WRExtra extra = WRExtra.__new__(WRExtra)
        cdef SendWR request = self.current()
        if request.extra is not None:
            raise ArgumentError("this request cannot take inline data, or already has some")
        request.reserve(1)
        extra.data, request.extra = data, extra
        request.c.sges[0], request.c.num_sge = ibv_sge(<uintptr_t><char *>data, len(data), 0), 1
        request.c.flags |= IBV_SEND_INLINE
        return 0
