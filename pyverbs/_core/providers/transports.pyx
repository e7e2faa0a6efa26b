# Which QPs and CQs a vendor's own verb creates, and with what.

cdef enum:
    EFA_SPARE_ENTRIES = 1024  # in each CQ, for the completions of unsignaled requests


cdef int need_vendor(ContextResource context, void *function, str name) except -1:
    cdef bint efa = name.startswith("efadv")
    if function != NULL:
        return 0
    if context.is_efa if efa else context.is_mlx5:
        raise UnsupportedError(f"this host's {'libefa' if efa else 'libmlx5'} lacks {name}(); upgrade rdma-core",
                               in_library=True)
    raise UnsupportedError(f"{name}() is for {'EFA' if efa else 'mlx5'} devices, and {context.name} is not one")


cdef int open_vendor(ContextResource context) except -1:
    pv_bind_vendor(&context.vendor, context.device.context)
    context.is_mlx5 = context.vendor.mlx5dv_create_qp != NULL
    context.is_efa = context.vendor.efadv_query_device != NULL and context.vendor.efadv_create_qp_ex != NULL
    cdef int error = context.is_efa and context.vendor.efadv_query_device(context.device.context, &context.efa,
                                                                          sizeof(context.efa))
    if error:
        raise explain.failure(f"query device {context.name}", error)
    return 0


cdef int transport_of(ContextResource context, QPInitAttrEx plan) except -1:
    """The QP's type; for IBV_QPT_DRIVER, which of the vendor's it is."""
    cdef int qp_type = plan.c.init.qp_type
    if context.is_efa and qp_type not in (IBV_QPT_UD, IBV_QPT_DRIVER):
        raise explain.failure("create QP", c.EOPNOTSUPP, f"EFA has no {names.qp_type_to_str(qp_type)} QPs, only SRD "
                              "and UD; pd.create_qp(cq) with no qp_type gives SRD")
    cdef bint is_dc = context.is_mlx5 and plan.vendor is not None and plan.vendor.c.mlx5_qp.comp_mask & MLX5_QP_DC
    if is_dc and qp_type != IBV_QPT_DRIVER:
        raise explain.failure("create QP", c.EINVAL, "a DC QP needs qp_type=IBV_QPT_DRIVER")
    if qp_type != IBV_QPT_DRIVER:
        return qp_type
    if not is_dc and not context.is_efa:
        raise explain.bad_qp_type(qp_type)
    if context.is_efa:
        return PV_QPT_SRD
    cdef uint32_t dc_type = plan.vendor.c.mlx5_qp.dc_init_attr.dc_type
    if dc_type not in (MLX5_DCT, MLX5_DCI):
        raise explain.failure("create QP", c.EINVAL, f"dc_type is {dc_type}; give MLX5DV_DCTYPE_DCI or _DCT")
    if dc_type == MLX5_DCT and plan.shared is None:
        raise explain.failure("create QP", c.EINVAL, "a DC target receives through an SRQ; give it srq=")
    return PV_QPT_DCT if dc_type == MLX5_DCT else PV_QPT_DCI


cdef uint64_t every_operation(ContextResource context, int transport) noexcept:
    cdef uint64_t operations = pv_every_send_op(transport, context.limits.c.device.atomic_cap)
    if context.is_efa and not context.efa.device_caps & EFA_HAS_READ:
        operations &= ~(1 << IBV_WR_RDMA_READ)
    if context.is_efa and not context.efa.device_caps & EFA_HAS_WRITE:
        operations &= ~(1 << IBV_WR_RDMA_WRITE | 1 << IBV_WR_RDMA_WRITE_WITH_IMM)
    return operations


cdef ibv_qp *create_any_qp(QPResource res, ibv_qp_init_attr_ex *init, pv_layouts *own) noexcept nogil:
    """`own` has the vendor's attributes, or zeros."""
    cdef ibv_context *context = res.context.device.context
    if res.transport == PV_QPT_SRD:  # the shorter form where it will do, for an older library
        return res.context.vendor.efadv_create_qp_ex(
            context, init, &own.efa_qp, sizeof(own.efa_qp) - (0 if own.efa_qp.wr_flags else sizeof(uint64_t)))
    if res.context.is_mlx5 and own.mlx5_qp.comp_mask:
        return res.context.vendor.mlx5dv_create_qp(context, init, &own.mlx5_qp)
    if init.comp_mask == IBV_QP_INIT_ATTR_PD:
        return res.verbs.ibv_create_qp(init.pd, <ibv_qp_init_attr *>init)
    return pv_create_qp_ex(context, init)


cdef void settle_scatter(QPResource res, pv_mlx5dv_qp_init_attr *own) noexcept:
    """quirk: scatter_to_cqe"""
    if own.create_flags & MLX5_QP_SCATTER:
        res.scatters = True
    elif own.create_flags & MLX5_QP_NO_SCATTER or not res.scatters:
        res.scatters = False
        own.comp_mask |= MLX5_QP_FLAGS_GIVEN
        own.create_flags |= MLX5_QP_NO_SCATTER


cdef ibv_cq_ex *create_extended_cq(ContextResource context, ibv_cq_init_attr_ex *attr, pv_layouts *own) noexcept nogil:
    if own == NULL:
        return ibv_create_cq_ex(context.device.context, attr)
    if context.is_efa:
        return context.vendor.efadv_create_cq(context.device.context, attr, &own.efa_cq, sizeof(own.efa_cq))
    return context.vendor.mlx5dv_create_cq(context.device.context, attr, &own.mlx5_cq)
