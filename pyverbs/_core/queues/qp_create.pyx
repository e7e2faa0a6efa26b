# Creating a QP: through the plain verb where that will do, and naming the extension that a device refuses.

cdef enum:
    DEFAULT_INLINE = 64

cdef tuple QP_TYPES = (IBV_QPT_RC, IBV_QPT_UC, IBV_QPT_UD, IBV_QPT_RAW_PACKET, IBV_QPT_XRC_SEND, IBV_QPT_XRC_RECV,
                       IBV_QPT_DRIVER)


cdef QPInitAttrEx plan_qp(Handle creator, QPInitAttr attr):
    """Returns a checked copy of `attr`, with only what its mask and its type of QP use."""
    cdef QPInitAttrEx plan = extended_copy(attr)
    cdef ibv_qp_init_attr_ex *init = &plan.c.init
    cdef uint32_t mask = known_bits(init.comp_mask, IBV_QP_INIT_ATTR_SEND_OPS_FLAGS * 2 - 1, "comp_mask")
    if init.qp_type not in QP_TYPES:
        raise explain.bad_qp_type(plan.qp_type)
    if isinstance(creator, PD):
        plan.domain = <PD>creator
    plan.domain = needed(plan.domain, init.qp_type != IBV_QPT_XRC_RECV, "pd", "IBV_QP_INIT_ATTR_PD")
    plan.xrc_domain = needed(plan.xrc_domain, mask & IBV_QP_INIT_ATTR_XRCD or init.qp_type == IBV_QPT_XRC_RECV,
                             "xrcd", "IBV_QP_INIT_ATTR_XRCD")
    cdef bint spreads = mask & (IBV_QP_INIT_ATTR_IND_TABLE | IBV_QP_INIT_ATTR_RX_HASH) != 0
    plan.table = needed(plan.table, spreads, "ind_table", "a bit for RSS")
    plan.hashing = needed(plan.hashing, spreads, "the hash configuration", "a bit for RSS")
    init.create_flags = known_bits(init.create_flags if mask & IBV_QP_INIT_ATTR_CREATE_FLAGS else 0,
                                   enums.ibv_qp_create_flags, "create_flags")
    init.send_ops_flags = known_bits(init.send_ops_flags if mask & IBV_QP_INIT_ATTR_SEND_OPS_FLAGS else 0,
                                     enums.ibv_qp_create_send_ops_flags, "send_ops_flags")
    if not mask & IBV_QP_INIT_ATTR_MAX_TSO_HEADER:
        init.max_tso_header = 0
    if plan.xrc_domain is not None and init.qp_type != IBV_QPT_XRC_RECV:
        raise explain.failure("create QP", c.EINVAL, "only a QP of type IBV_QPT_XRC_RECV takes an XRCD")
    if spreads or init.qp_type == IBV_QPT_XRC_RECV:  # it has no queues
        plan.sends = plan.receives = plan.shared = None
        memset(&init.cap, 0, sizeof(init.cap))
    elif init.qp_type == IBV_QPT_XRC_SEND:
        plan.receives = plan.shared = None
    if plan.receives is None or plan.shared is not None:
        init.cap.max_recv_wr = init.cap.max_recv_sge = 0
    if not (spreads or init.qp_type == IBV_QPT_XRC_RECV) and (
            plan.sends is None or plan.receives is None and init.qp_type != IBV_QPT_XRC_SEND):
        raise explain.failure("create QP", c.EINVAL, "it lacks a CQ; give its attributes both scq= and rcq=")
    plan.imply_mask()
    return plan


cdef bint wants_every_operation(ContextResource context, QPInitAttrEx plan, bint exact) except -1:
    if "prefers_builder" not in context.quirks or plan.sends is None:
        return False
    return plan.c.init.send_ops_flags != 0 or (exact and not plan.c.init.create_flags
                                               and plan.c.init.qp_type in (IBV_QPT_RC, IBV_QPT_UC, IBV_QPT_UD))


cdef Owner try_qp(ContextResource context, QPInitAttrEx plan, bint exact, bint spare_slot, int *failure,
                  bint builder=True):
    """Returns None, with the errno in `failure`, if the device refuses. Writes the sizes given back to `plan`."""
    cdef QPResource res = QPResource.__new__(QPResource)
    cdef ibv_qp_init_attr_ex init = plan.c.init
    cdef Struct own = own_attributes(plan.vendor, Struct, "the vendor's attributes")
    cdef bytes key = plan.hashing.key or b"" if plan.hashing is not None else None
    cdef int error
    parents = tuple([same_context(part, context) for part in (
        plan.domain, plan.xrc_domain, plan.sends, plan.receives, plan.shared, plan.table) if part is not None])
    res.context, res.exact, res.sends.c.probe_slot = context, exact, spare_slot
    res.can_probe, res.transport, res.peers = exact and init.qp_type == IBV_QPT_RC, plan.transport, {}
    res.sends.c.addressed = context.is_efa or plan.transport == PV_QPT_DCI
    res.pd = None if plan.domain is None else plan.domain.res()
    res.sends.cq = None if plan.sends is None else plan.sends.res()
    res.receives.cq = None if plan.receives is None else plan.receives.res()
    res.shared = None if plan.shared is None else plan.shared.receives
    memset(&init.rx_hash_conf, 0, sizeof(init.rx_hash_conf))
    if key is not None:
        init.rx_hash_conf = plan.hashing.c.init.rx_hash_conf
        init.rx_hash_conf.rx_hash_key = <uint8_t *><char *>key
        if init.rx_hash_conf.rx_hash_key_len > len(key):
            raise BoundsError(f"rx_hash_key_len is {init.rx_hash_conf.rx_hash_key_len}, but the key has {len(key)}")
    cdef Owner owner = res.link("QP", parents)
    init.qp_context, init.pd, init.xrcd = &res.event_state, <ibv_pd *>object_of(plan.domain), <ibv_xrcd *>object_of(
        plan.xrc_domain)
    init.send_cq, init.recv_cq = <ibv_cq *>object_of(plan.sends), <ibv_cq *>object_of(plan.receives)
    init.srq, init.rwq_ind_tbl = <ibv_srq *>object_of(plan.shared), <ibv_rwq_ind_table *>object_of(plan.table)
    init.cap.max_send_wr += spare_slot
    cdef bint unasked = not init.send_ops_flags
    if res.sends.c.addressed or builder and wants_every_operation(context, plan, exact):
        init.comp_mask |= IBV_QP_INIT_ATTR_SEND_OPS_FLAGS
        init.send_ops_flags |= every_operation(context, plan.transport)
    if "no_empty_queues" in context.quirks:
        init.cap.max_send_wr, init.cap.max_recv_wr = max(init.cap.max_send_wr, 1), max(init.cap.max_recv_wr, 1)
        init.cap.max_recv_sge = max(init.cap.max_recv_sge, <uint32_t>context.is_efa)
    if context.is_mlx5 and plan.table is None and quirks.scatters(context.quirks):
        settle_scatter(res, &own.c.mlx5_qp)
    if context.is_efa:
        res.register_no_data(plan.domain)
    with nogil:
        error = pv_enter(&res.handle) or pv_created(&res.handle, create_any_qp(res, &init, &own.c))
    failure[0] = res.failed(error)
    if error == c.EOPNOTSUPP and unasked and init.send_ops_flags and not res.sends.c.addressed:  # an older provider
        return try_qp(context, plan, exact, spare_slot, failure, False)
    if error:
        return None
    if exact:
        init.cap.max_send_wr, init.cap.max_recv_wr = plan.c.init.cap.max_send_wr, plan.c.init.cap.max_recv_wr
    res.check_open()
    res.start(&init, &own.c, plan.sends is not None and plan.transport != PV_QPT_DCT,
              plan.receives is not None and plan.shared is None and plan.transport != PV_QPT_DCI)
    if (not unasked or res.sends.c.addressed) and res.sends.c.qp_ex == NULL:  # the provider ignored them
        failure[0] = c.EOPNOTSUPP
        return None
    plan.c.init.cap = init.cap
    return owner


cdef bint accepts(ContextResource context, QPInitAttrEx plan, uint32_t flags, uint64_t send_ops,
                  uint16_t tso) except -1:
    cdef QPInitAttrEx trial = extended_copy(plan)
    cdef int error
    trial.c.init.create_flags, trial.c.init.send_ops_flags, trial.c.init.max_tso_header = flags, send_ops, tso
    trial.imply_mask()
    return try_qp(context, trial, False, False, &error) is not None


cdef str refused_extensions(ContextResource context, QPInitAttrEx plan):
    """Finds by trial which of the optional extensions the device refuses. None if the fault is elsewhere."""
    cdef ibv_qp_init_attr_ex *init = &plan.c.init
    cdef dict trials = {"max_tso_header (TSO)": (0, 0, init.max_tso_header)} if init.max_tso_header else {}
    for i in range(32):
        if init.create_flags >> i & 1:
            trials[explain.name_of(enums.ibv_qp_create_flags, 1 << i)] = (1 << i, 0, 0)
        if init.send_ops_flags >> i & 1:
            trials[explain.name_of(enums.ibv_qp_create_send_ops_flags, 1 << i)] = (0, 1 << i, 0)
    if not trials or not accepts(context, plan, 0, 0, 0):
        return None
    alone = [name for name, (flags, ops, tso) in trials.items() if not accepts(context, plan, flags, ops, tso)]
    return ", ".join(alone) or f"{', '.join(trials)} together"


cdef str refused_vendor_options(ContextResource context, QPInitAttrEx plan):
    """The same for the optional part of a vendor's attributes."""
    cdef QPInitAttrEx trial = extended_copy(plan)
    cdef int error
    if plan.vendor is None:
        return None
    trial.vendor = None if context.is_efa else same_bytes(Struct, plan.vendor)
    if context.is_mlx5:
        trial.vendor.c.mlx5_qp.comp_mask &= MLX5_QP_DC
        trial.vendor.c.mlx5_qp.create_flags = 0
    if try_qp(context, trial, False, False, &error) is None:
        return None
    return "these flags, sl or wr_flags" if context.is_efa else "these create_flags or dci_streams"


cdef bint accepts_sizes(ContextResource context, QPInitAttrEx plan, dict sizes) except -1:
    cdef QPInitAttrEx trial = extended_copy(plan)
    cdef int error
    for name, value in sizes.items():
        setattr(trial, name, value)
    return try_qp(context, trial, False, False, &error) is not None


cdef str refused_size(ContextResource context, QPInitAttrEx plan):
    """Finds by trial a size that the device refuses, and the most that it takes. None if the fault is elsewhere."""
    cdef dict asked = {name: getattr(plan, name) for name in explain.QP_SIZES}
    cdef dict sizes = {name: min(value, int(name != "max_inline_data")) for name, value in asked.items()}
    if sizes == asked or not accepts_sizes(context, plan, sizes):
        return None
    for name, value in asked.items():
        if accepts_sizes(context, plan, {**sizes, name: value}):
            sizes[name] = value
            continue
        fits, too_much = sizes[name], value
        while too_much - fits > 1:
            sizes[name] = middle = (fits + too_much) // 2
            fits, too_much = (middle, too_much) if accepts_sizes(context, plan, sizes) else (fits, middle)
        return explain.size_fault(name, asked, fits)
    return None


cdef Owner create_planned_qp(Context context, QPInitAttrEx plan, bint exact, bint wants_inline):
    """A probe's slot, and inline data that was not asked for, are left out where they do not fit."""
    cdef ContextResource device = context.res()
    cdef int error = 0
    cdef Owner owner
    cdef uint32_t most_inline = min(device.efa.inline_buf_size, DEFAULT_INLINE) if device.is_efa else DEFAULT_INLINE
    plan.transport = transport_of(device, plan)
    if plan.transport == PV_QPT_DCI:
        plan.c.init.cap.max_recv_wr = plan.c.init.cap.max_recv_sge = 0
    check_qp_sizes(device, &plan.c.init.cap)
    wants_inline = wants_inline and plan.sends is not None and "ignores_inline" not in device.quirks
    for inline_size in [most_inline, 0] if wants_inline else [plan.max_inline_data]:  # no query tells the limit
        plan.max_inline_data = inline_size
        for spare_slot in [True, False] if exact and plan.c.init.qp_type == IBV_QPT_RC else [False]:
            owner = try_qp(device, plan, exact, spare_slot, &error)
            if owner is not None:
                return owner
    kind = f"{transport_name(plan.transport)} QPs"
    if error in (c.EINVAL, c.EOPNOTSUPP, c.ENOSYS) and (culprits := refused_extensions(device, plan)):
        raise refused(device, "create QP", c.EOPNOTSUPP, f"{culprits} on {kind}")
    if error in (c.EINVAL, c.EOPNOTSUPP) and (culprits := refused_vendor_options(device, plan)):
        raise explain.failure("create QP", error, f"the device or its library does not take {culprits} on {kind}")
    cause = explain.qp_fault(context, plan, error)
    if cause is None and error in (c.EINVAL, c.ENOMEM):
        cause = refused_size(device, plan) or explain.smallest_qp_fault(context, kind, error)
    raise refused(device, "create QP", error, "RSS with this hash" if plan.table is not None else kind, cause)


def create_qp_expanded(pd, init_attr, ext_mask=None, *, bint hold_gil=False):
    """Creates a QP with exactly the extensions in `ext_mask`: IBV_QP_INIT_ATTR_* bits, by default init_attr's own.

    With none, it takes the plain verb. One that is unknown or not supported raises UnsupportedError.
    """
    expect(pd, PD, "pd")
    expect(init_attr, QPInitAttr, "init_attr")
    cdef QPInitAttrEx attr = extended_copy(init_attr)
    if ext_mask is not None:
        attr.comp_mask = ext_mask
    cdef bint extended = attr.c.init.comp_mask & (IBV_QP_INIT_ATTR_SEND_OPS_FLAGS | IBV_QP_INIT_ATTR_IND_TABLE) != 0
    qp = (QPEx if extended else QP)(pd, attr, hold_gil=hold_gil)
    (<QPInitAttr>init_attr).c.init.cap = attr.c.init.cap
    return qp
