# Completions: one as an object, and many in a reusable array.

cdef enum:
    MAX_ITEMS = 1 << 22  # of a Completions or a batch: the deepest queue of any device

cdef dict STATUSES = {int(status): status for status in enums.ibv_wc_status}
cdef dict OPCODES = {int(opcode): opcode for opcode in enums.ibv_wc_opcode}
cdef object SUCCESS = STATUSES[IBV_WC_SUCCESS]


cdef class WC(PyverbsObject):
    """A work completion. A failed one still has its wr_id, opcode and qp_num.

    Attributes:
        invalidated_rkey: C's name for `imm_data`, when `wc_flags` has IBV_WC_WITH_INV.
    """
    cdef ibv_wc c

    invalidated_rkey = Alias("imm_data")

    def __init__(self, wr_id=0, status=0, opcode=0, vendor_err=0, byte_len=0, qp_num=0, src_qp=0, imm_data=0,
                 wc_flags=0, pkey_index=0, slid=0, sl=0, dlid_path_bits=0):
        self.wr_id, self.status, self.opcode, self.vendor_err = wr_id, status, opcode, vendor_err
        self.byte_len, self.qp_num, self.src_qp, self.imm_data = byte_len, qp_num, src_qp, imm_data
        self.wc_flags, self.pkey_index, self.slid, self.sl = wc_flags, pkey_index, slid, sl
        self.dlid_path_bits = dlid_path_bits

    @property
    def status(self):
        """IBV_WC_SUCCESS, which is 0, or the IBV_WC_* that says how the request failed."""
        return SUCCESS if self.c.status == IBV_WC_SUCCESS else STATUSES.get(self.c.status, self.c.status)

    @status.setter
    def status(self, value):
        self.c.status = as_u32(value, "status")

    @property
    def opcode(self):
        """What has completed, such as IBV_WC_RDMA_WRITE. Every kind of receive has the bit IBV_WC_RECV."""
        return OPCODES.get(self.c.opcode, self.c.opcode)

    @opcode.setter
    def opcode(self, value):
        self.c.opcode = as_u32(value, "opcode")

    @property
    def imm(self):
        """The number that the peer gave as imm=, or None. `imm_data` has it in network byte order."""
        cdef bint received = self.c.opcode & IBV_WC_RECV  # some providers flag the sender's completion too
        return be32toh(self.c.imm_data) if received and self.c.wc_flags & IBV_WC_WITH_IMM else None

    @property
    def wr_id(self):
        """The number that the request was given when it was posted."""
        return self.c.wr_id

    @wr_id.setter
    def wr_id(self, value):
        self.c.wr_id = as_u64(value, "wr_id")

    @property
    def vendor_err(self):
        """The device's own code for a failure, which its vendor's manual explains."""
        return self.c.vendor_err

    @vendor_err.setter
    def vendor_err(self, value):
        self.c.vendor_err = as_u32(value, "vendor_err")

    @property
    def byte_len(self):
        """How many bytes were received or read. On UD it counts the 40 in front of the message."""
        return self.c.byte_len

    @byte_len.setter
    def byte_len(self, value):
        self.c.byte_len = as_u32(value, "byte_len")

    @property
    def imm_data(self):
        """The peer's 32 bits in network byte order, or the rkey that it invalidated; `wc_flags` says which."""
        return self.c.imm_data

    @imm_data.setter
    def imm_data(self, value):
        self.c.imm_data = as_u32(value, "imm_data")

    @property
    def qp_num(self):
        """The number of our QP that the request was on."""
        return self.c.qp_num

    @qp_num.setter
    def qp_num(self, value):
        self.c.qp_num = as_u32(value, "qp_num")

    @property
    def src_qp(self):
        """The number of the QP that sent a datagram, to answer it."""
        return self.c.src_qp

    @src_qp.setter
    def src_qp(self, value):
        self.c.src_qp = as_u32(value, "src_qp")

    @property
    def wc_flags(self):
        """Bits such as IBV_WC_WITH_IMM and IBV_WC_GRH, which say what else came with a receive."""
        return self.c.wc_flags

    @wc_flags.setter
    def wc_flags(self, value):
        self.c.wc_flags = as_u32(value, "wc_flags")

    @property
    def pkey_index(self):
        """The row of the P_Key table that a datagram matched. Only QP1 reports it."""
        return self.c.pkey_index

    @pkey_index.setter
    def pkey_index(self, value):
        self.c.pkey_index = as_uint(value, UINT16_MAX, "pkey_index")

    @property
    def slid(self):
        """The LID that a datagram came from, on InfiniBand."""
        return self.c.slid

    @slid.setter
    def slid(self, value):
        self.c.slid = as_uint(value, UINT16_MAX, "slid")

    @property
    def sl(self):
        """The service level that a datagram came on."""
        return self.c.sl

    @sl.setter
    def sl(self, value):
        self.c.sl = as_uint(value, UINT8_MAX, "sl")

    @property
    def dlid_path_bits(self):
        """Which of our port's 2 ** lmc LIDs a datagram was sent to."""
        return self.c.dlid_path_bits

    @dlid_path_bits.setter
    def dlid_path_bits(self, value):
        self.c.dlid_path_bits = as_uint(value, UINT8_MAX, "dlid_path_bits")

    def __repr__(self):
        imm = "" if self.imm is None else f", imm={self.imm}"
        return (f"WC(wr_id={self.wr_id}, status={self.status!s}, opcode={self.opcode!s}, "
                f"byte_len={self.byte_len}, qp_num={self.qp_num}{imm})")


cdef inline WC wc_of(const ibv_wc *source):
    cdef WC wc = <WC>pv_new_plain(WC, sizeof(WC))
    wc.c = source[0]
    return wc


cdef inline list list_of(const ibv_wc *wcs, int count):
    cdef list found = PyList_New(count)
    cdef int i
    for i in range(count):
        wc = wc_of(&wcs[i])
        Py_INCREF(wc)
        PyList_SET_ITEM(found, i, wc)
    return found


cdef const char *WC_FORMAT = (b"T{=Q:wr_id:I:status:I:opcode:I:vendor_err:I:byte_len:>I:imm:=I:qp_num:I:src_qp:"
                              b"I:wc_flags:H:pkey_index:H:slid:B:sl:B:dlid_path_bits:xx}")


@cython.final
cdef class Completions(PyverbsObject):
    """Room for `capacity` completions, which each cq.poll_into() or cq.wait() overwrites.

    It is a sequence of the WCs last received. numpy.asarray() shows them as a structured array, without a copy.

    Attributes:
        capacity: The most completions that one poll gives; len() is how many the last one gave.
    """
    cdef ibv_wc *wcs
    cdef int count
    cdef readonly int capacity
    cdef int busy
    cdef CQResource source

    def __cinit__(self, capacity=64):
        self.capacity = as_range(capacity, 1, MAX_ITEMS, "capacity")
        self.wcs = <ibv_wc *>allocate(self.capacity, sizeof(ibv_wc))

    def __init__(self, capacity=64):
        pass  # all is done in __cinit__, so a second call cannot move the array

    def __dealloc__(self):
        free(self.wcs)

    cdef int refuse_claim(self) except -1:
        raise ArgumentError("another call is filling this Completions; give each thread its own")

    cdef void set_source(self, CQResource source) noexcept:
        with cython.critical_section(big_lock):
            self.source = source

    cdef inline void clear(self) noexcept:
        """Keeps the array clear beyond `count`, which a poll needs."""
        if self.count == 1:
            pv_clear_wcs(self.wcs, 1)
        else:
            pv_clear_wcs(self.wcs, self.count)
        self.count = 0

    cdef inline int claim(self, CQResource source) except -1:
        if not pv_claim(&self.busy):
            return self.refuse_claim()
        self.clear()
        if self.source is not source:
            self.set_source(source)
        return 0

    def __len__(self):
        without_big_lock()
        return self.count

    def __getitem__(self, key):
        without_big_lock()
        if isinstance(key, slice):
            return list(self)[key]
        position = key if PyLong_Check(key) else whole_number(key, "an index")
        cdef int overflow
        cdef long long i = PyLong_AsLongLongAndOverflow(position, &overflow)
        cdef int count = self.count  # once: another thread may be polling
        if overflow or not -count <= i < count:
            raise BoundsError(f"there is no completion {checks.shown(position)}: the last poll gave {count}")
        return wc_of(&self.wcs[i + count if i < 0 else i])

    def __iter__(self):
        return iter(list_of(self.wcs, self.count))

    def check(self):
        """Raises CompletionError, with the cause and the cure, for the first completion that failed."""
        cdef int i
        for i in range(self.count):
            if self.wcs[i].status != IBV_WC_SUCCESS:
                raise self.source.completion_error(wc_of(&self.wcs[i]))

    def __getbuffer__(self, Py_buffer *view, int flags):
        if flags & PyBUF_WRITABLE:
            raise BufferError("completions are read-only")
        cdef Py_ssize_t *shape = <Py_ssize_t *>allocate(1, sizeof(Py_ssize_t))
        shape[0] = self.count
        view.buf, view.obj, view.internal = self.wcs, self, shape
        view.len, view.itemsize, view.ndim, view.readonly = shape[0] * sizeof(ibv_wc), sizeof(ibv_wc), 1, True
        view.format = <char *>WC_FORMAT if flags & PyBUF_FORMAT else NULL
        view.shape = shape if flags & PyBUF_ND else NULL
        view.strides = &view.itemsize if flags & PyBUF_STRIDES == PyBUF_STRIDES else NULL
        view.suboffsets = NULL

    def __releasebuffer__(self, Py_buffer *view):
        free(view.internal)

    def __repr__(self):
        shown = [repr(wc_of(&self.wcs[i])) for i in range(min(self.count, 3))] + ["..."] * (self.count > 3)
        return f"<Completions {self.count} of {self.capacity}: [{', '.join(shown)}]>"
