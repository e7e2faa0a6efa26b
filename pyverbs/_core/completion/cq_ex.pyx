# Extended CQs.

@cython.trashcan(True)  # cq_context can start a long chain
cdef class CqInitAttrEx(Struct):
    """What CQEX() is made from.

    Attributes:
        cqe: The least number of completions that the CQ must hold.
        comp_vector: The interrupt that its events use, below ctx.num_comp_vectors.
        wc_flags: The fields that read_byte_len() and the like may ask for, as IBV_WC_EX_WITH_* bits.
        comp_mask: IBV_CQ_INIT_ATTR_MASK_* bits, which say whether `flags` and `parent_domain` count.
        flags: IBV_CREATE_CQ_ATTR_* bits.
        cq_context: Any object of yours, which becomes the CQ's `cq_context`.
    """
    cdef CompChannel channel
    cdef PD domain
    cdef public object cq_context

    def __init__(self, cqe=100, channel=None, comp_vector=0, wc_flags=0, comp_mask=0, flags=0, parent_domain=None):
        self.cqe, self.comp_channel, self.comp_vector, self.wc_flags = cqe, channel, comp_vector, wc_flags
        self.comp_mask, self.flags, self.parent_domain = comp_mask, flags, parent_domain

    @property
    def comp_channel(self):
        """The CompChannel for the CQ's events, or None."""
        return self.channel

    @comp_channel.setter
    def comp_channel(self, value):
        self.channel = optional(value, CompChannel, "comp_channel")

    @property
    def parent_domain(self):
        """The ParentDomain whose allocator gives the CQ its memory, or None."""
        return self.domain

    @parent_domain.setter
    def parent_domain(self, value):
        self.domain = optional(value, PD, "parent_domain")

    cqe = field(at(layout.cq.cqe))
    comp_vector = field(at(layout.cq.comp_vector))
    wc_flags = field(at(layout.cq.wc_flags))
    comp_mask = field(at(layout.cq.comp_mask))
    flags = field(at(layout.cq.flags))


cdef class PollCqAttr(Struct):
    """The argument of CQEX.start_poll(); no bit of its mask is defined.

    Attributes:
        comp_mask: Must be 0.
    """
    comp_mask = field(at(layout.poll.comp_mask))


cdef class WcTmInfo(Struct):
    """The tag of a matched receive.

    Attributes:
        tag: The 64 bits that the sender put in its header.
        priv: The 32 bits of that header that are the sender's own, and take no part in matching.
    """
    tag = field(at(layout.tm.tag))
    priv = field(at(layout.tm.priv))


cdef str cq_extensions(const ibv_cq_init_attr_ex *attr):
    asked = [(enums.ibv_create_cq_wc_flags, attr.wc_flags & ~<uint64_t>IBV_WC_STANDARD_FLAGS),
             (enums.ibv_create_cq_attr_flags, attr.flags),
             (enums.ibv_cq_init_attr_mask, attr.comp_mask & IBV_CQ_INIT_ATTR_MASK_PD)]
    return "|".join([explain.flag_names(kind, bits) for kind, bits in asked if bits])


cdef int start_extended(CQResource res, uint64_t wc_flags) except -1:
    res.c.ex, res.c.wc_flags = <ibv_cq_ex *>res.c.cq, wc_flags & pv_readable(<ibv_cq_ex *>res.c.cq)
    if ignored := wc_flags & ~res.c.wc_flags & ~<uint64_t>IBV_WC_STANDARD_FLAGS:
        raise refused(res.context, "create an extended CQ", c.EOPNOTSUPP,
                      explain.flag_names(enums.ibv_create_cq_wc_flags, ignored))
    return 0


cdef class CQEX(CQ):
    """A CQ whose completions can have more fields, read one completion at a time after start_poll().

    Each is copied as it is taken, so no lock is held between calls. All that a CQ does works too.
    """
    cdef ibv_wc current
    cdef pv_extras extras
    cdef uint64_t readable
    cdef bint has_current

    def __init__(self, context, init_attr, *, bint hold_gil=False):
        self.check_new()
        expect(context, Context, "context")
        self.create_extended(context, init_attr, hold_gil, None)

    cdef int create_extended(self, Context context, object init_attr, bint hold_gil, Struct vendor) except -1:
        expect(init_attr, CqInitAttrEx, "init_attr")
        cdef CqInitAttrEx given = <CqInitAttrEx>init_attr
        cdef ibv_cq_init_attr_ex attr = given.c.cq
        known_bits(attr.comp_mask, IBV_CQ_INIT_ATTR_MASK_FLAGS | IBV_CQ_INIT_ATTR_MASK_PD, "comp_mask")
        known_bits(attr.wc_flags, enums.ibv_create_cq_wc_flags, "wc_flags")
        attr.flags = known_bits(attr.flags * (attr.comp_mask & IBV_CQ_INIT_ATTR_MASK_FLAGS != 0),
                                enums.ibv_create_cq_attr_flags, "flags")
        domain = needed(given.domain, attr.comp_mask & IBV_CQ_INIT_ATTR_MASK_PD, "parent_domain",
                        "IBV_CQ_INIT_ATTR_MASK_PD")
        cdef bint plain = not cq_extensions(&attr)
        cdef uint64_t wanted = attr.wc_flags
        attr.wc_flags |= IBV_WC_STANDARD_FLAGS  # what we reap ahead of the caller may go to poll() too
        self.create(context, min(attr.cqe, <uint32_t>INT32_MAX), given.channel,
                    min(attr.comp_vector, <uint32_t>INT32_MAX), NULL if plain and vendor is None else &attr, domain,
                    hold_gil, vendor)
        self.readable, self.cq_context = IBV_WC_STANDARD_FLAGS if plain else wanted, given.cq_context
        return 0

    cdef int take(self) except -1:
        cdef CQResource res = self.res()
        cdef ibv_wc wc
        cdef pv_extras extras
        cdef int count
        if self.hold_gil:
            count = pv_poll_extended(&res.c, &wc, &extras)
        else:
            with nogil:
                count = pv_poll_extended(&res.c, &wc, &extras)
        if count < 0:
            raise res.poll_error(count)
        self.has_current = count
        if count:
            self.current, self.extras = wc, extras
        res.after_poll()
        return 0 if count else c.ENOENT

    def start_poll(self, attr=None):
        """Takes a completion and returns 0, or returns ENOENT if there is none."""
        if optional(attr, PollCqAttr, "attr") is not None and (<Struct>attr).c.poll.comp_mask:
            known_bits(attr.comp_mask, 0, "comp_mask")
        return self.take()

    def poll_next(self):
        """As start_poll()."""
        return self.take()

    def end_poll(self):
        """Does nothing: no lock is held between calls."""
        self.live()

    cdef int require(self, uint64_t flag) except -1:
        self.live()
        if flag & ~self.readable:
            raise ArgumentError("this CQ does not record that; create it with "
                                f"{explain.name_of(enums.ibv_create_cq_wc_flags, flag)} in wc_flags")
        if not self.has_current:
            raise ArgumentError("there is no completion to read; do so after start_poll() or poll_next() returned 0")
        return 0

    @property
    def status(self):
        """The IBV_WC_* outcome of the current completion, which start_poll() or poll_next() took."""
        self.live()
        return STATUSES.get(self.current.status, self.current.status)

    @status.setter
    def status(self, value):
        self.current.status = as_u32(value, "status")

    @property
    def wr_id(self):
        """The number that was given to the request of the current completion."""
        self.live()
        return self.current.wr_id

    @wr_id.setter
    def wr_id(self, value):
        self.current.wr_id = as_u64(value, "wr_id")

    def read_opcode(self):
        """Returns what the current completion is of, as an IBV_WC_* opcode."""
        self.require(0)
        return OPCODES.get(self.current.opcode, self.current.opcode)

    def read_vendor_err(self):
        """Returns the device's own code for a failure."""
        self.require(0)
        return self.current.vendor_err

    def read_wc_flags(self):
        """Returns IBV_WC_* bits, such as IBV_WC_WITH_IMM, that say what else the completion has."""
        self.require(0)
        return self.current.wc_flags

    def read_byte_len(self):
        """Returns how many bytes were received or read. The CQ needs IBV_WC_EX_WITH_BYTE_LEN."""
        self.require(IBV_WC_EX_WITH_BYTE_LEN)
        return self.current.byte_len

    def read_imm_data(self):
        """Returns the peer's 32 bits, in network byte order. The CQ needs IBV_WC_EX_WITH_IMM."""
        self.require(IBV_WC_EX_WITH_IMM)
        return self.current.imm_data

    def read_qp_num(self):
        """Returns the number of our QP that the request was on. The CQ needs IBV_WC_EX_WITH_QP_NUM."""
        self.require(IBV_WC_EX_WITH_QP_NUM)
        return self.current.qp_num

    def read_src_qp(self):
        """Returns the number of the QP that sent a datagram. The CQ needs IBV_WC_EX_WITH_SRC_QP."""
        self.require(IBV_WC_EX_WITH_SRC_QP)
        return self.current.src_qp

    def read_slid(self):
        """Returns the LID that a datagram came from. The CQ needs IBV_WC_EX_WITH_SLID."""
        self.require(IBV_WC_EX_WITH_SLID)
        return self.current.slid

    def read_sl(self):
        """Returns the service level that a datagram came on. The CQ needs IBV_WC_EX_WITH_SL."""
        self.require(IBV_WC_EX_WITH_SL)
        return self.current.sl

    def read_dlid_path_bits(self):
        """Returns which of our port's LIDs a datagram came to. The CQ needs IBV_WC_EX_WITH_DLID_PATH_BITS."""
        self.require(IBV_WC_EX_WITH_DLID_PATH_BITS)
        return self.current.dlid_path_bits

    def read_timestamp(self):
        """Returns when the request completed, in ticks of the device's clock."""
        self.require(IBV_WC_EX_WITH_COMPLETION_TIMESTAMP)
        return self.extras.timestamp

    def read_completion_wallclock_ns(self):
        """Returns when the request completed, in nanoseconds since 1970.

        The CQ needs IBV_WC_EX_WITH_COMPLETION_TIMESTAMP_WALLCLOCK.
        """
        self.require(IBV_WC_EX_WITH_COMPLETION_TIMESTAMP_WALLCLOCK)
        return self.extras.wallclock

    def read_cvlan(self):
        """Returns the VLAN tag that the device stripped from a packet. The CQ needs IBV_WC_EX_WITH_CVLAN."""
        self.require(IBV_WC_EX_WITH_CVLAN)
        return self.extras.cvlan

    def read_flow_tag(self):
        """Returns the tag of the flow rule that took a packet. The CQ needs IBV_WC_EX_WITH_FLOW_TAG."""
        self.require(IBV_WC_EX_WITH_FLOW_TAG)
        return self.extras.flow_tag

    def read_tm_info(self):
        """Returns the WcTmInfo of a tagged message. The CQ needs IBV_WC_EX_WITH_TM_INFO."""
        self.require(IBV_WC_EX_WITH_TM_INFO)
        cdef WcTmInfo info = WcTmInfo()
        info.c.tm = self.extras.tm
        return info
