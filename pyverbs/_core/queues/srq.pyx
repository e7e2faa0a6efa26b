# Shared receive queues.

cdef enum:
    MAX_RESIZED_DEPTH = 0xffff


cdef class SrqAttr(Struct):
    """An SRQ's sizes, and the level below which it gives an event.

    Attributes:
        max_wr: The most receives posted at once.
        max_sge: The most buffers in one receive. It cannot be changed later.
        srq_limit: Once srq.modify() has set it, fewer receives than this give one IBV_EVENT_SRQ_LIMIT_REACHED.
    """

    def __init__(self, max_wr=100, max_sge=1, srq_limit=0):
        self.max_wr, self.max_sge, self.srq_limit = max_wr, max_sge, srq_limit

    max_wr = field(at(layout.srq.attr.max_wr))
    max_sge = field(at(layout.srq.attr.max_sge))
    srq_limit = field(at(layout.srq.attr.srq_limit))


@cython.trashcan(True)  # srq_context can start a long chain
cdef class SrqInitAttr(Struct):
    """Creation writes back the sizes that the device gave.

    Attributes:
        max_wr, max_sge: As in SrqAttr.
        srq_limit: Only srq.modify() is sure to arm the limit.
        srq_context: Any object of yours, which becomes the SRQ's `srq_context`.
    """
    cdef public object srq_context

    def __init__(self, attr=None):
        self.c.srq.attr = (<Struct>(optional(attr, SrqAttr, "attr") or SrqAttr())).c.srq.attr

    max_wr = field(at(layout.srq.attr.max_wr))
    max_sge = field(at(layout.srq.attr.max_sge))
    srq_limit = field(at(layout.srq.attr.srq_limit))


cdef class SrqInitAttrEx(SrqInitAttr):
    """For XRC and tag matching. As in C, a member counts only if its bit is in `comp_mask`.

    Attributes:
        comp_mask: IBV_SRQ_INIT_ATTR_* bits. Those of the PD, CQ and XRCD that the type needs are implied.
        srq_type: IBV_SRQT_BASIC, IBV_SRQT_XRC or IBV_SRQT_TM.
        max_num_tags: For tag matching, the most tags in the list: from 1 to the device's `tm_caps.max_num_tags`.
        max_ops: For tag matching, the most OpsWrs in flight: from 1 to the device's `tm_caps.max_ops`.
    """
    cdef PD domain
    cdef XRCD xrc_domain
    cdef CQ completions

    def __init__(self, max_wr=100, max_sge=1, srq_limit=0):
        SrqInitAttr.__init__(self, SrqAttr(max_wr, max_sge, srq_limit))

    @property
    def pd(self):
        """The PD of the receives' MRs. Every type needs one."""
        return self.domain

    @pd.setter
    def pd(self, value):
        self.domain = optional(value, PD, "pd")

    @property
    def xrcd(self):
        """For XRC, the domain whose receive QPs deliver to the SRQ."""
        return self.xrc_domain

    @xrcd.setter
    def xrcd(self, value):
        self.xrc_domain = optional(value, XRCD, "xrcd")

    @property
    def cq(self):
        """For XRC and tag matching, the CQ that the receives complete on."""
        return self.completions

    @cq.setter
    def cq(self, value):
        self.completions = optional(value, CQ, "cq")

    comp_mask = field(at(layout.srq.comp_mask))
    srq_type = field(at(layout.srq.srq_type))
    max_num_tags = field(at(layout.srq.tm_cap.max_num_tags))
    max_ops = field(at(layout.srq.tm_cap.max_ops))


@cython.internal
@cython.final
@cython.no_gc
cdef class SRQResource(QueueResource):
    cdef CQResource cq  # for XRC and tag matching
    cdef set tags  # the handles that were added and not deleted
    cdef int max_tag_sge
    cdef ibv_srq_attr given  # for a provider that cannot be asked

    cdef int destroy(self) noexcept nogil:
        self.wait_for_posts()
        if self.cq is not None:
            pv_drain_closing(&self.cq.c, &self.receives.c)
        cdef int error = self.verbs.ibv_destroy_srq(<ibv_srq *>self.handle.object)
        if not error:
            pv_detach_srq(&self.context.device, &self.receives.c)
        return error


cdef int check_tag_sizes(Context context, const ibv_tm_cap *asked) except -1:
    """libmlx5 sizes a list and a QP by these, and masks by one less than the second."""
    caps = context.query_device_ex().tm_caps
    if not caps.max_num_tags:  # on RoCE, libmlx5 would fail with a bare EINVAL
        raise refused(context.res(), "create SRQ", c.EOPNOTSUPP, "SRQs of type IBV_SRQT_TM")
    for name, value in (("max_num_tags", asked.max_num_tags), ("max_ops", asked.max_ops)):
        if not 1 <= value <= getattr(caps, name):
            raise explain.failure("create SRQ", c.EINVAL,
                                  f"{name} is {value}; the device takes 1 to {getattr(caps, name)}")
    return 0


@cython.trashcan(True)  # srq_context can start a long chain
cdef class SRQ(QueueHandle):
    """A receive queue that QPs share: SRQ(pd, SrqInitAttr) or SRQ(ctx, SrqInitAttrEx); or pd.create_srq().

    Attributes:
        pd: The PD that the MRs of its receives must be in.
        cq: For XRC and tag matching, where its receives complete. Otherwise None: they go to each QP's `recv_cq`.
        srq_context: Any object of yours; the package only keeps it.
        context: The device that it is on.
    """
    cdef readonly PD pd
    cdef readonly CQ cq
    cdef public object srq_context

    context = Alias("pd.context")

    def __init__(self, creator, attr, *, bint hold_gil=False):
        self.check_new()
        expect(attr, SrqInitAttr, "attr")
        cdef ibv_srq_init_attr_ex init = (<Struct>attr).c.srq
        cdef XRCD xrcd = None
        cdef CQ cq = None
        cdef PD pd
        if isinstance(attr, SrqInitAttrEx):
            expect(creator, Context, "creator")
            known_bits(init.comp_mask, IBV_SRQ_INIT_ATTR_TM * 2 - 1, "comp_mask")
            init.srq_type = init.srq_type if init.comp_mask & IBV_SRQ_INIT_ATTR_TYPE else IBV_SRQT_BASIC
            init.comp_mask |= (IBV_SRQ_INIT_ATTR_CQ * (init.srq_type != IBV_SRQT_BASIC)
                               | IBV_SRQ_INIT_ATTR_XRCD * (init.srq_type == IBV_SRQT_XRC) | IBV_SRQ_INIT_ATTR_PD)
            pd = needed(attr.pd, True, "pd", "IBV_SRQ_INIT_ATTR_PD")
            xrcd = needed(attr.xrcd, init.comp_mask & IBV_SRQ_INIT_ATTR_XRCD, "xrcd", "IBV_SRQ_INIT_ATTR_XRCD")
            cq = needed(attr.cq, init.comp_mask & IBV_SRQ_INIT_ATTR_CQ, "cq", "IBV_SRQ_INIT_ATTR_CQ")
        else:
            expect(creator, PD, "creator")
            pd, init.comp_mask, init.srq_type = creator, IBV_SRQ_INIT_ATTR_PD, IBV_SRQT_BASIC
            creator = pd.live() and pd.context
        cdef bint plain = not init.comp_mask & ~(IBV_SRQ_INIT_ATTR_PD | IBV_SRQ_INIT_ATTR_TYPE)
        limits = creator.query_device()
        check_size(init.attr.max_wr, limits.max_srq_wr, SAFE_DEPTH, "max_wr", "create SRQ")
        check_size(init.attr.max_sge, limits.max_srq_sge, SAFE_SGES, "max_sge", "create SRQ")
        cdef bint matches_tags = init.srq_type == IBV_SRQT_TM
        if matches_tags:
            check_tag_sizes(creator, &init.tm_cap)
        # Slots cannot be added later, so an SRQ that the device can resize gets them now.
        cdef uint32_t spare = min(limits.max_srq_wr, MAX_RESIZED_DEPTH) * bool(
            limits.device_cap_flags & enums.IBV_DEVICE_SRQ_RESIZE)
        cdef SRQResource res = SRQResource.__new__(SRQResource)
        cdef int error
        res.context = (<Context>creator).res()
        parents = [same_context(part, res.context) for part in (pd, xrcd, cq) if part is not None]
        res.pd, res.cq = pd.res(), None if cq is None else cq.res()
        res.tags, res.max_tag_sge = set(), creator.query_device_ex().tm_caps.max_sge if matches_tags else 0
        if res.max_tag_sge and res.cq.c.ex == NULL:
            raise explain.failure("create SRQ", c.EINVAL, "tags are reported only to an extended CQ; give it a CQEX "
                                  "with IBV_WC_EX_WITH_TM_INFO in wc_flags")
        cdef Owner owner = res.link("SRQ", tuple(parents))
        init.pd, init.xrcd, init.cq = <ibv_pd *>object_of(pd), <ibv_xrcd *>object_of(xrcd), <ibv_cq *>object_of(cq)
        with nogil:
            error = pv_enter(&res.handle) or pv_created(
                &res.handle, res.verbs.ibv_create_srq(init.pd, <ibv_srq_init_attr *>&init) if plain else
                pv_create_srq_ex(res.context.device.context, &init))
        if res.failed(error):
            raise refused(res.context, "create SRQ", error,
                          f"SRQs of type {explain.name_of(enums.ibv_srq_type, init.srq_type)}",
                          f"the device takes max_wr up to {limits.max_srq_wr} and max_sge up to {limits.max_srq_sge}"
                          if error == c.EINVAL else explain.exhausted(creator, "max_srq", error))
        res.check_open()
        if matches_tags:
            res.cq.c.has_tags = True
        res.receives.c.srq = <ibv_srq *>res.handle.object
        res.open_queue(res.receives, max(init.attr.max_wr, spare), init.attr.max_sge)
        self.adopt_queues(owner, hold_gil)
        self.pd, self.cq, (<Struct>attr).c.srq.attr, res.given = pd, cq, init.attr, init.attr
        self.srq_context = attr.srq_context

    cdef str describe(self):
        return f"{pv_in_flight(&self.receives.c)} receives posted on {self.pd.context.name!r}"

    @property
    def srq(self):
        """The address of the ibv_srq."""
        return <uintptr_t>self.live().handle.object

    def get_srq_num(self):
        """Returns the number by which an XRC sender names this SRQ."""
        cdef SRQResource res = <SRQResource>self.live()
        cdef uint32_t number = 0
        cdef int error
        with nogil:
            error = pv_enter(&res.handle) or pv_finish(&res.handle, ibv_get_srq_num(res.receives.c.srq, &number))
        if res.failed(error):
            raise refused(res.context, "get SRQ number", error, "a number for an SRQ of this type; XRC ones have it")
        return number

    def query(self):
        """Returns the sizes and the limit, as an SrqAttr."""
        cdef SRQResource res = <SRQResource>self.live()
        cdef SrqAttr attr = SrqAttr()
        cdef int error
        with nogil:
            error = pv_enter(&res.handle) or pv_finish(
                &res.handle, res.verbs.ibv_query_srq(res.receives.c.srq, &attr.c.srq.attr))
        if res.failed(error) == c.EOPNOTSUPP and "no_query_srq" in res.context.quirks:
            attr.c.srq.attr = res.given
        elif error:
            raise refused(res.context, "query SRQ", error, "queries of SRQs")
        return attr

    def modify(self, attr, comp_mask):
        """Resizes it, or arms IBV_EVENT_SRQ_LIMIT_REACHED for when fewer than srq_limit receives are left."""
        expect(attr, SrqAttr, "attr")
        cdef int mask = known_bits(comp_mask, enums.ibv_srq_attr_mask, "comp_mask"), error = c.EINVAL
        cdef ibv_srq_attr wanted = (<Struct>attr).c.srq.attr
        cdef SRQResource res = <SRQResource>self.live()
        if not mask & IBV_SRQ_MAX_WR or wanted.max_wr <= res.receives.c.depth:
            with nogil:
                error = pv_enter(&res.handle) or pv_finish(
                    &res.handle, res.verbs.ibv_modify_srq(res.receives.c.srq, &wanted, mask))
        if res.failed(error):
            raise refused(res.context, "modify SRQ", error, "this change of an SRQ",
                          f"srq_limit cannot exceed max_wr, nor max_wr {res.receives.c.depth}")
        if mask & IBV_SRQ_MAX_WR:
            res.given.max_wr = wanted.max_wr
        if mask & enums.IBV_SRQ_LIMIT:
            res.given.srq_limit = wanted.srq_limit

    def post_srq_ops(self, wr, bad_wr=None):
        """Posts an OpsWr and those chained to it. A tag's MRs stay registered until the SRQ is closed."""
        expect(wr, OpsWr, "wr")
        post_tags(self, wr, optional(bad_wr, OpsWr, "bad_wr"))
