# libmlx5's own verbs on a device and on a CQ, which pyverbs.providers.mlx5.mlx5dv offers.

cdef enum:
    MLX5_EVERY_QUERY = (1 << 17) - 1
    MLX5_OPEN_FLAGS = 1
    MLX5_CQ_MASK = 7


cdef class Mlx5DVContext(Struct):
    """What Mlx5Context.query_mlx5_device() returns. Those whose names end in `caps` are mostly dicts, with C's keys.

    Attributes:
        version: Of this structure.
        flags: MLX5DV_CONTEXT_FLAGS_* bits.
        comp_mask: MLX5DV_CONTEXT_MASK_* bits, for the attributes that the library filled in.
        cqe_comp_caps: How completions can be compressed.
        sw_parsing_caps: Which offloads can use headers that software has parsed.
        striding_rq_caps: The limits of receives that take several packets each.
        tunnel_offload_caps: MLX5DV_RAW_PACKET_CAP_TUNNELED_OFFLOAD_* bits.
        max_dynamic_bfregs: The most BlueFlame registers that thread domains can have.
        max_clock_info_update_nsec: How old a timestamp may be for device_timestamp_to_ns().
        flow_action_flags: MLX5DV_FLOW_ACTION_FLAGS_* bits.
        dc_odp_caps: IBV_ODP_SUPPORT_* bits, for DC.
        crypto_caps: What the crypto engines can do.
        num_lag_ports: The ports in the device's bond, or 0.
        dci_streams_caps: The limits of Mlx5DCIStreamInitAttr.
        max_wr_memcpy_length: The most bytes that the device copies in one request.
        max_dc_rd_atom, max_dc_init_rd_atom: The most reads and atomics in flight at a DC target, and an initiator.
        ooo_recv_wrs_caps: The most receives that a QP of each type can have, if it takes them out of order.
    """
    version = reported(at(layout.mlx5_device.version))
    flags = reported(at(layout.mlx5_device.flags))
    comp_mask = field(at(layout.mlx5_device.comp_mask))
    cqe_comp_caps = FieldGroup(
        max_num=at(layout.mlx5_device.cqe_comp_caps.max_num),
        supported_format=at(layout.mlx5_device.cqe_comp_caps.supported_format))
    sw_parsing_caps = FieldGroup(
        sw_parsing_offloads=at(layout.mlx5_device.sw_parsing_caps.sw_parsing_offloads),
        supported_qpts=at(layout.mlx5_device.sw_parsing_caps.supported_qpts))
    striding_rq_caps = FieldGroup(
        min_single_stride_log_num_of_bytes=at(layout.mlx5_device.striding_rq_caps.min_single_stride_log_num_of_bytes),
        max_single_stride_log_num_of_bytes=at(layout.mlx5_device.striding_rq_caps.max_single_stride_log_num_of_bytes),
        min_single_wqe_log_num_of_strides=at(layout.mlx5_device.striding_rq_caps.min_single_wqe_log_num_of_strides),
        max_single_wqe_log_num_of_strides=at(layout.mlx5_device.striding_rq_caps.max_single_wqe_log_num_of_strides),
        supported_qpts=at(layout.mlx5_device.striding_rq_caps.supported_qpts))
    tunnel_offload_caps = reported(at(layout.mlx5_device.tunnel_offloads_caps))
    max_dynamic_bfregs = reported(at(layout.mlx5_device.max_dynamic_bfregs))
    max_clock_info_update_nsec = reported(at(layout.mlx5_device.max_clock_info_update_nsec))
    flow_action_flags = reported(at(layout.mlx5_device.flow_action_flags))
    dc_odp_caps = reported(at(layout.mlx5_device.dc_odp_caps))
    crypto_caps = FieldGroup(
        failed_selftests=at(layout.mlx5_device.crypto_caps.failed_selftests),
        crypto_engines=at(layout.mlx5_device.crypto_caps.crypto_engines),
        wrapped_import_method=at(layout.mlx5_device.crypto_caps.wrapped_import_method),
        log_max_num_deks=at(layout.mlx5_device.crypto_caps.log_max_num_deks),
        flags=at(layout.mlx5_device.crypto_caps.flags))
    num_lag_ports = reported(at(layout.mlx5_device.num_lag_ports))
    dci_streams_caps = FieldGroup(
        max_log_num_concurent=at(layout.mlx5_device.dci_streams_caps.max_log_num_concurent),
        max_log_num_errored=at(layout.mlx5_device.dci_streams_caps.max_log_num_errored))
    max_wr_memcpy_length = reported(at(layout.mlx5_device.max_wr_memcpy_length))
    max_dc_rd_atom = reported(at(layout.mlx5_device.max_dc_rd_atom))
    max_dc_init_rd_atom = reported(at(layout.mlx5_device.max_dc_init_rd_atom))
    ooo_recv_wrs_caps = FieldGroup(
        max_rc=at(layout.mlx5_device.ooo_recv_wrs_caps.max_rc),
        max_xrc=at(layout.mlx5_device.ooo_recv_wrs_caps.max_xrc),
        max_dct=at(layout.mlx5_device.ooo_recv_wrs_caps.max_dct),
        max_ud=at(layout.mlx5_device.ooo_recv_wrs_caps.max_ud),
        max_uc=at(layout.mlx5_device.ooo_recv_wrs_caps.max_uc))


cdef class Mlx5DVPortAttr(Struct):
    """What Mlx5Context.query_mlx5_port() returns: the port's place in the adapter's embedded switch.

    Attributes:
        flags: MLX5DV_QUERY_PORT_* bits, for the attributes that are known.
        vport, vport_vhca_id: The port's number in the switch, and that of its function.
        esw_owner_vhca_id: The function that manages the switch.
        vport_steering_icm_rx, vport_steering_icm_tx: Where steering sends packets to the port, and from it.
        reg_c0_value, reg_c0_mask: The metadata that marks the port's packets.
    """
    flags = reported(at(layout.mlx5_port.flags))
    vport = reported(at(layout.mlx5_port.vport))
    vport_vhca_id = reported(at(layout.mlx5_port.vport_vhca_id))
    esw_owner_vhca_id = reported(at(layout.mlx5_port.esw_owner_vhca_id))
    vport_steering_icm_rx = reported(at(layout.mlx5_port.vport_steering_icm_rx))
    vport_steering_icm_tx = reported(at(layout.mlx5_port.vport_steering_icm_tx))
    reg_c0_value = reported(at(layout.mlx5_port.reg_c0.value))
    reg_c0_mask = reported(at(layout.mlx5_port.reg_c0.mask))


cdef class Mlx5DVContextAttr(Struct):
    """What Mlx5Context() is opened with. `fds`, which are for DevX, must be None.

    Attributes:
        flags: With MLX5DV_CONTEXT_FLAGS_DEVX, the open fails unless the kernel lets libmlx5 itself use DevX.
        comp_mask: Must be 0.
    """

    def __init__(self, flags=0, comp_mask=0, fds=None):
        self.flags, self.comp_mask = flags, comp_mask
        if fds is not None:
            raise left_out.refusal("fds=", left_out.DEVX)

    flags = field(at(layout.mlx5_open.flags))
    comp_mask = field(at(layout.mlx5_open.comp_mask))


cdef Mlx5DVContext query_mlx5(ContextResource res, uint64_t mask):
    cdef Mlx5DVContext attr = Mlx5DVContext.__new__(Mlx5DVContext)
    cdef int error
    attr.c.mlx5_device.comp_mask = mask
    need_vendor(res, res.vendor.mlx5dv_query_device, "mlx5dv_query_device")
    with nogil:
        error = pv_enter(&res.handle) or pv_finish(
            &res.handle, res.vendor.mlx5dv_query_device(res.device.context, &attr.c.mlx5_device))
    if res.failed(error):
        raise explain.failure(f"query device {res.name}", error)
    return attr


cdef Owner reopen_mlx5(ContextResource plain, pv_mlx5dv_context_attr attr):
    """libmlx5 is found through a context that it drives, so the first was opened plainly."""
    cdef Owner owner = new_context(backend_for(plain.name))
    cdef ContextResource res = <ContextResource>owner.resource
    cdef ibv_device *device = plain.device.context.device
    cdef int error
    with nogil:
        error = pv_enter(&res.handle) or pv_created(&res.handle, plain.vendor.mlx5dv_open_device(device, &attr))
    if res.failed(error):
        raise explain.failure(f"open {plain.name} with MLX5DV_CONTEXT_FLAGS_DEVX", error,
                              "the kernel or the firmware does not allow it; leave out the flag")
    start_context(res)
    return owner


cdef ContextResource device_of(object ctx):
    expect(ctx, Context, "ctx")
    return (<Context>ctx).res()


cdef class Mlx5Context(Context):
    """An open mlx5 device, with its own queries. The static ones take any Context of such a device."""

    def __init__(self, attr, name=""):
        self.check_new()
        cdef Struct own = own_attributes(attr, Mlx5DVContextAttr, "attr")
        known_bits(own.c.mlx5_open.flags, MLX5_OPEN_FLAGS, "flags")
        known_bits(own.c.mlx5_open.comp_mask, 0, "comp_mask")
        cdef Owner owner = open_by_name(name)
        cdef ContextResource res = <ContextResource>owner.resource
        if not res.is_mlx5:
            raise ArgumentError(f"{res.name} is not an mlx5 device; open it with Context() or open_device()")
        self.adopt(reopen_mlx5(res, own.c.mlx5_open) if own.c.mlx5_open.flags else owner)

    def query_mlx5_device(self, comp_mask=-1):
        """Returns an Mlx5DVContext, with the attributes that MLX5DV_CONTEXT_MASK_* bits ask for: by default all."""
        cdef uint64_t mask = MLX5_EVERY_QUERY
        if whole_number(comp_mask, "comp_mask") != -1:
            mask = known_bits(comp_mask, MLX5_EVERY_QUERY, "comp_mask")
        return query_mlx5(self.res(), mask)

    @staticmethod
    def query_mlx5_port(ctx, port_num):
        """Returns an Mlx5DVPortAttr."""
        cdef uint32_t port = as_u32(port_num, "port_num")
        cdef Mlx5DVPortAttr attr = Mlx5DVPortAttr.__new__(Mlx5DVPortAttr)
        cdef ContextResource res = device_of(ctx)
        cdef int error = c.EINVAL
        need_vendor(res, res.vendor._mlx5dv_query_port, "mlx5dv_query_port")
        if has_port(res, port):
            with nogil:
                error = pv_enter(&res.handle) or pv_finish(&res.handle, res.vendor._mlx5dv_query_port(
                    res.device.context, port, &attr.c.mlx5_port, sizeof(attr.c.mlx5_port)))
        if res.failed(error):
            raise refused(res, f"query port {port}", error, "mlx5dv_query_port()", explain.port_fault(ctx, port))
        return attr

    @staticmethod
    def device_timestamp_to_ns(ctx, device_timestamp):
        """Returns a recent CQEX.read_timestamp() as nanoseconds since the epoch, by the device's clock."""
        cdef uint64_t ticks = as_u64(device_timestamp, "device_timestamp")
        cdef ContextResource res = device_of(ctx)
        cdef mlx5dv_clock_info clock
        cdef int error
        need_vendor(res, res.vendor.mlx5dv_get_clock_info, "mlx5dv_get_clock_info")
        with nogil:
            error = pv_enter(&res.handle) or pv_finish(
                &res.handle, res.vendor.mlx5dv_get_clock_info(res.device.context, &clock))
        if res.failed(error):
            raise refused(res, "read the device's clock", c.EOPNOTSUPP if error == c.EINVAL else error, "such a clock")
        return mlx5dv_ts_to_ns(&clock, ticks)

    @staticmethod
    def reserved_qpn_alloc(ctx):
        """Returns a QP number that no QP will have, as for an RDMA CM connection that DC carries."""
        cdef ContextResource res = device_of(ctx)
        cdef uint32_t number = 0
        cdef int error
        need_vendor(res, res.vendor.mlx5dv_reserved_qpn_alloc, "mlx5dv_reserved_qpn_alloc")
        with nogil:
            error = pv_enter(&res.handle) or pv_finish(
                &res.handle, res.vendor.mlx5dv_reserved_qpn_alloc(res.device.context, &number))
        if res.failed(error):
            raise refused(res, "reserve a QP number", error, "reserved QP numbers")
        return number

    @staticmethod
    def reserved_qpn_dealloc(ctx, qpn):
        """Gives back what reserved_qpn_alloc() returned."""
        cdef uint32_t number = as_u32(qpn, "qpn")
        cdef ContextResource res = device_of(ctx)
        cdef int error
        need_vendor(res, res.vendor.mlx5dv_reserved_qpn_dealloc, "mlx5dv_reserved_qpn_dealloc")
        with nogil:
            error = pv_enter(&res.handle) or pv_finish(
                &res.handle, res.vendor.mlx5dv_reserved_qpn_dealloc(res.device.context, number))
        if res.failed(error):
            raise refused(res, f"give back QP number {number}", error, "reserved QP numbers",
                          "this context has not reserved it")

    def get_data_direct_sysfs_path(self, length=512):
        """Returns the path in sysfs, of up to `length` bytes, of the adapter's direct link to a GPU."""
        cdef bytearray path = bytearray(as_range(length, 1, UINT16_MAX, "length") + 1)
        cdef char *start = path
        cdef size_t size = len(path) - 1
        cdef ContextResource res = self.res()
        cdef int error
        need_vendor(res, res.vendor.mlx5dv_get_data_direct_sysfs_path, "mlx5dv_get_data_direct_sysfs_path")
        with nogil:
            error = pv_enter(&res.handle) or pv_finish(
                &res.handle, res.vendor.mlx5dv_get_data_direct_sysfs_path(res.device.context, start, size))
        if res.failed(error):
            raise refused(res, "find the direct data path", error, "such a link",
                          "raise length" if error == c.ENOSPC else "the adapter has none")
        return os.fsdecode(<bytes>start)

    devx_general_cmd = left_out.method("devx_general_cmd", left_out.DEVX)
    devx_query_eqn = left_out.method("devx_query_eqn", left_out.DEVX)
    crypto_login = left_out.method("crypto_login", left_out.CRYPTO)
    crypto_logout = left_out.method("crypto_logout", left_out.CRYPTO)
    query_login_state = left_out.method("query_login_state", left_out.CRYPTO)


cdef class Mlx5DVCQInitAttr(Struct):
    """mlx5's part of what Mlx5CQ() is made from.

    Attributes:
        comp_mask: MLX5DV_CQ_INIT_ATTR_MASK_* bits, for those of the others that count.
        cqe_comp_res_format: An MLX5DV_CQE_RES_FORMAT_*: what a compressed completion keeps.
        flags: MLX5DV_CQ_INIT_ATTR_FLAGS_* bits.
        cqe_size: 64 or 128 bytes.
    """

    def __init__(self, comp_mask=0, cqe_comp_res_format=0, flags=0, cqe_size=0):
        self.comp_mask, self.cqe_comp_res_format = comp_mask, cqe_comp_res_format
        self.flags, self.cqe_size = flags, cqe_size

    comp_mask = field(at(layout.mlx5_cq.comp_mask))
    cqe_comp_res_format = field(at(layout.mlx5_cq.cqe_comp_res_format))
    flags = field(at(layout.mlx5_cq.flags))
    cqe_size = field(at(layout.mlx5_cq.cqe_size))


cdef class Mlx5CQ(CQEX):
    """An extended CQ, from a CqInitAttrEx and an Mlx5DVCQInitAttr."""

    def __init__(self, context, init_attr, dv_init_attr):
        self.check_new()
        expect(context, Context, "context")
        cdef Struct own = own_attributes(dv_init_attr, Mlx5DVCQInitAttr, "dv_init_attr")
        known_bits(own.c.mlx5_cq.comp_mask, MLX5_CQ_MASK, "comp_mask")
        cdef ContextResource res = (<Context>context).res()
        need_vendor(res, res.vendor.mlx5dv_create_cq, "mlx5dv_create_cq")
        self.create_extended(context, init_attr, False, own)
