# Work queues, and the table through which an RSS QP spreads packets over them.

cdef enum:
    MAX_LOG_TABLE_SIZE = 20


cdef class WQInitAttr(Struct):
    """What WQ() is made from.

    Attributes:
        wq_type: IBV_WQT_RQ, which is the only type.
        max_wr: The most receives posted at once. Creation writes back what the device gave.
        max_sge: The most buffers in one receive, which is written back too.
        comp_mask: IBV_WQ_INIT_ATTR_FLAGS, if `create_flags` counts.
        create_flags: Offloads, as IBV_WQ_FLAGS_* bits.
        wq_context: Any object of yours, which becomes the WQ's `wq_context`.
    """
    cdef PD domain
    cdef CQ completions
    cdef public object wq_context

    def __init__(self, wq_context=None, wq_pd=None, wq_cq=None, wq_type=IBV_WQT_RQ, max_wr=100, max_sge=1,
                 comp_mask=0, create_flags=0):
        self.wq_context, self.pd, self.cq, self.wq_type = wq_context, wq_pd, wq_cq, wq_type
        self.max_wr, self.max_sge, self.comp_mask, self.create_flags = max_wr, max_sge, comp_mask, create_flags

    @property
    def pd(self):
        """The PD that the MRs of its receives must be in."""
        return self.domain

    @pd.setter
    def pd(self, value):
        self.domain = optional(value, PD, "pd")

    @property
    def cq(self):
        """The CQ that its receives complete on."""
        return self.completions

    @cq.setter
    def cq(self, value):
        self.completions = optional(value, CQ, "cq")

    wq_type = field(at(layout.wq_init.wq_type))
    max_wr = field(at(layout.wq_init.max_wr))
    max_sge = field(at(layout.wq_init.max_sge))
    comp_mask = field(at(layout.wq_init.comp_mask))
    create_flags = field(at(layout.wq_init.create_flags))


cdef class WQAttr(Struct):
    """What wq.modify() changes.

    Attributes:
        attr_mask: IBV_WQ_ATTR_* bits, which say which of the others count.
        wq_state: The IBV_WQS_* to move to: from RESET to RDY, to ERR, and back to RESET.
        curr_wq_state: The state that the device should take the WQ to be in.
        flags, flags_mask: Each IBV_WQ_FLAGS_* bit of `flags_mask` gets the value that it has in `flags`.
    """

    def __init__(self, attr_mask=0, wq_state=0, curr_wq_state=0, flags=0, flags_mask=0):
        self.attr_mask, self.wq_state, self.curr_wq_state = attr_mask, wq_state, curr_wq_state
        self.flags, self.flags_mask = flags, flags_mask

    attr_mask = field(at(layout.wq.attr_mask))
    wq_state = field(at(layout.wq.wq_state))
    curr_wq_state = field(at(layout.wq.curr_wq_state))
    flags = field(at(layout.wq.flags))
    flags_mask = field(at(layout.wq.flags_mask))


@cython.internal
@cython.final
@cython.no_gc
cdef class WQResource(QueueResource):
    cdef int destroy(self) noexcept nogil:
        self.wait_for_posts()
        self.drain()
        cdef int error = ibv_destroy_wq(<ibv_wq *>self.handle.object)
        if not error:
            self.reset_queues(True)
        return error


@cython.trashcan(True)  # wq_context can start a long chain
cdef class WQ(QueueHandle):
    """A receive queue for packets, without a QP. modify() brings it to IBV_WQS_RDY.

    Attributes:
        pd: The PD that the MRs of its receives must be in.
        cq: The CQ that its receives complete on.
        wq_context: Any object of yours; the package only keeps it.
        context: The device that it is on.
        wq_num: C's name for `wqn`.
    """
    cdef readonly PD pd
    cdef readonly CQ cq
    cdef public object wq_context

    context, wq_num = Alias("pd.context"), Alias("wqn")

    def __init__(self, ctx, attr, *, bint hold_gil=False):
        self.check_new()
        expect(ctx, Context, "ctx")
        expect(attr, WQInitAttr, "attr")
        expect(attr.pd, PD, "attr.pd")
        expect(attr.cq, CQ, "attr.cq")
        cdef ibv_wq_init_attr init = (<Struct>attr).c.wq_init
        cdef PD pd = attr.pd
        cdef CQ cq = attr.cq
        known_bits(init.comp_mask, IBV_WQ_INIT_ATTR_FLAGS, "comp_mask")
        init.create_flags = known_bits(init.create_flags * init.comp_mask, enums.ibv_wq_flags, "create_flags")
        cdef WQResource res = WQResource.__new__(WQResource)
        cdef int error
        res.context = (<Context>ctx).res()
        check_size(init.max_wr, res.context.limits.max_qp_wr, SAFE_DEPTH, "max_wr", "create WQ")
        check_size(init.max_sge, res.context.limits.max_sge, SAFE_SGES, "max_sge", "create WQ")
        res.pd, res.receives.cq = same_context(pd, res.context), same_context(cq, res.context)
        cdef Owner owner = res.link("WQ", (res.pd, res.receives.cq))
        init.pd, init.cq = <ibv_pd *>object_of(pd), <ibv_cq *>object_of(cq)
        with nogil:
            error = pv_enter(&res.handle) or pv_created(&res.handle, ibv_create_wq(res.context.device.context, &init))
        if res.failed(error):
            flags = f" with {explain.flag_names(enums.ibv_wq_flags, init.create_flags)}" if init.create_flags else ""
            raise refused(res.context, "create WQ", error, f"WQs{flags}",
                          "check wq_type, and max_wr and max_sge against query_device()")
        res.check_open()
        res.receives.c.wq = <ibv_wq *>res.handle.object
        res.open_queue(res.receives, init.max_wr, init.max_sge)
        self.adopt_queues(owner, hold_gil)
        self.pd, self.cq, self.wq_context = pd, cq, attr.wq_context
        attr.max_wr, attr.max_sge = init.max_wr, init.max_sge

    cdef str describe(self):
        return f"{self.wqn} on {self.pd.context.name!r}"

    @property
    def wqn(self):
        """The device's number for it, by which an AsyncEvent names it."""
        return (<ibv_wq *>self.live().handle.object).wq_num

    @property
    def state(self):
        """The state last set."""
        return (<ibv_wq *>self.live().handle.object).state

    def add_ref(self, obj):
        """Does nothing: what is made from a WQ is already closed with it."""
        self.live()

    def modify(self, wq_attr):
        """Changes the state or the flags, as a WQAttr says."""
        expect(wq_attr, WQAttr, "wq_attr")
        cdef ibv_wq_attr attr = (<Struct>wq_attr).c.wq
        known_bits(attr.attr_mask, enums.IBV_WQ_ATTR_RESERVED - 1, "attr_mask")
        cdef WQResource res = <WQResource>self.live()
        cdef bint reset = attr.attr_mask & IBV_WQ_ATTR_STATE and attr.wq_state == IBV_WQS_RESET
        cdef int error
        with nogil:
            error = pv_enter(&res.handle)
            if not error:
                pthread_mutex_lock(&res.handle.lock)
                if reset:
                    res.drain()
                error = ibv_modify_wq(res.receives.c.wq, &attr)
                if reset and not error:
                    res.reset_queues(False)
                pthread_mutex_unlock(&res.handle.lock)
                error = pv_finish(&res.handle, error)
        if res.failed(error):
            raise refused(res.context, "modify WQ", error, "this change of a WQ",
                          "a WQ goes from RESET to RDY, to ERR, and back to RESET")
        release_held(&res.context.device)


cdef class RwqIndTableInitAttr(PyverbsObject):
    """`wqs_list` has 2 ** log_ind_tbl_size WQs, which may repeat.

    Attributes:
        log_ind_tbl_size: How many low bits of a packet's hash choose its WQ.
        wqs_list: The WQs, as a tuple. One that is listed twice gets twice the share.
        comp_mask: Must be 0.
    """
    cdef readonly uint32_t log_ind_tbl_size, comp_mask
    cdef readonly tuple wqs_list

    def __init__(self, log_ind_tbl_size=5, wqs_list=None, comp_mask=0):
        self.log_ind_tbl_size = as_uint(log_ind_tbl_size, MAX_LOG_TABLE_SIZE, "log_ind_tbl_size")
        self.comp_mask = as_u32(comp_mask, "comp_mask")
        if not isinstance(wqs_list, (list, tuple, type(None))):
            raise ArgumentTypeError(f"wqs_list must be a list of WQ, not {type_name(wqs_list)}")
        members = tuple(wqs_list or ())
        for wq in members:
            expect(wq, WQ, "each item of wqs_list")
        self.wqs_list = members

    def __repr__(self):
        return f"RwqIndTableInitAttr({self.log_ind_tbl_size}, {self.wqs_list!r})"


@cython.internal
@cython.final
@cython.no_gc
cdef class TableResource(Resource):
    cdef int destroy(self) noexcept nogil:
        return ibv_destroy_rwq_ind_table(<ibv_rwq_ind_table *>self.handle.object)


cdef class RwqIndTable(Handle):
    """The WQs that an RSS QP chooses from, by a packet's hash."""
    cdef tuple members

    def __init__(self, ctx, attr):
        self.check_new()
        expect(ctx, Context, "ctx")
        expect(attr, RwqIndTableInitAttr, "attr")
        cdef ibv_rwq_ind_table_init_attr init
        init.log_ind_tbl_size = (<RwqIndTableInitAttr>attr).log_ind_tbl_size
        init.comp_mask = known_bits(attr.comp_mask, 0, "comp_mask")
        cdef tuple members = (<RwqIndTableInitAttr>attr).wqs_list or ()
        if len(members) != 1 << init.log_ind_tbl_size:
            raise ArgumentError(f"log_ind_tbl_size is {init.log_ind_tbl_size}, so wqs_list needs "
                                f"{1 << init.log_ind_tbl_size} WQs, not {len(members)}")
        check_size(init.log_ind_tbl_size, MOST_LOG_TABLE_SIZE, 0, "log_ind_tbl_size", "create RwqIndTable")
        cdef ContextResource device = (<Context>ctx).res()
        cdef TableResource res = TableResource.__new__(TableResource)
        cdef Owner owner = res.link("RwqIndTable", tuple([same_context(wq, device) for wq in members]))
        cdef int error
        init.ind_tbl = <ibv_wq **>allocate(len(members), sizeof(ibv_wq *))
        for i in range(len(members)):
            init.ind_tbl[i] = <ibv_wq *>object_of(members[i])
        with nogil:
            error = pv_enter(&res.handle) or pv_created(
                &res.handle, ibv_create_rwq_ind_table(device.device.context, &init))
        free(init.ind_tbl)
        if res.failed(error):
            raise refused(device, "create RwqIndTable", error, "RSS", "see query_device_ex().rss_caps for the limits")
        self.adopt(owner)
        self.members = members

    cdef str describe(self):
        return f"of {len(self.members)} WQs"

    @property
    def wqs(self):
        """Its WQs, as a new list. Closing any of them closes the table."""
        self.live()
        return list(self.members)

    def add_ref(self, obj):
        """Does nothing: what is made from a table is already closed with it."""
        self.live()


cdef class RxHashConf(Struct):
    """How an RSS QP hashes a packet. The key is bytes, or a list of them.

    Attributes:
        rx_hash_function: IBV_RX_HASH_FUNC_TOEPLITZ, which is the only one.
        rx_hash_key_len: The bytes of the key that count. The constructor's default is all of them.
        rx_hash_fields_mask: The addresses and ports that are hashed, as IBV_RX_HASH_* bits.
    """
    cdef bytes key

    def __init__(self, rx_hash_function=0, rx_hash_key_len=0, rx_hash_key=None, rx_hash_fields_mask=0):
        self.rx_hash_function, self.rx_hash_fields_mask = rx_hash_function, rx_hash_fields_mask
        self.rx_hash_key = rx_hash_key
        self.rx_hash_key_len = as_u32(rx_hash_key_len, "rx_hash_key_len") or len(self.key)

    @property
    def rx_hash_key(self):
        """The hash's key, as a new list of numbers. mlx5 takes 40 bytes."""
        return list(self.key or b"")

    @rx_hash_key.setter
    def rx_hash_key(self, value):
        if isinstance(value, (list, tuple)):
            self.key = bytes([as_uint(byte, UINT8_MAX, "each item of rx_hash_key") for byte in value])
        else:
            self.key = b"" if value is None else buffers.view_of(value).tobytes()

    rx_hash_function = field(at(layout.init.rx_hash_conf.rx_hash_function))
    rx_hash_key_len = field(at(layout.init.rx_hash_conf.rx_hash_key_len))
    rx_hash_fields_mask = field(at(layout.init.rx_hash_conf.rx_hash_fields_mask))
