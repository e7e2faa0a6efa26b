# libmlx5's own verbs on a QP, and the two ends of DC.

cdef enum:
    MLX5_QP_MASK = 15
    MLX5_QP_FLAGS = 255
    MLX5_QP_SIG_PIPELINING = 64
    MLX5_QP_OUT_OF_ORDER = 128
    MLX5_WITH_RAW_WQE = 8


cdef class Mlx5DCIStreamInitAttr(Struct):
    """The streams of a DC initiator, each of which keeps its own order and fails alone.

    Attributes:
        log_num_concurent: The base 2 logarithm of how many run at once.
        log_num_errored: The same for how many may fail before the QP does.
    """

    def __init__(self, log_num_concurent=0, log_num_errored=0):
        self.log_num_concurent, self.log_num_errored = log_num_concurent, log_num_errored

    log_num_concurent = field(at(layout.mlx5_qp.dc_init_attr.dci_streams.log_num_concurent))
    log_num_errored = field(at(layout.mlx5_qp.dc_init_attr.dci_streams.log_num_errored))


cdef class DCAttr(Struct):
    """What says which end of DC a QP is.

    Attributes:
        dc_type: MLX5DV_DCTYPE_DCI for an initiator, or MLX5DV_DCTYPE_DCT for a target.
        dct_access_key: What an initiator must know to reach this target.
    """
    dc_type = field(at(layout.mlx5_qp.dc_init_attr.dc_type))
    dct_access_key = field(at(layout.mlx5_qp.dc_init_attr.dct_access_key))

    @property
    def dci_streams(self):
        """An initiator's streams: set as an Mlx5DCIStreamInitAttr, read as a dict. They share bytes with the key."""
        return self.c.mlx5_qp.dc_init_attr.dci_streams

    @dci_streams.setter
    def dci_streams(self, value):
        if type(value) is dict and value.keys() == {"log_num_concurent", "log_num_errored"}:
            value = Mlx5DCIStreamInitAttr(**value)
        expect(value, Mlx5DCIStreamInitAttr, "dci_streams")
        self.c.mlx5_qp.dc_init_attr.dci_streams = (<Struct>value).c.mlx5_qp.dc_init_attr.dci_streams


cdef class Mlx5DVDCInitAttr(DCAttr):
    """The DC part of an Mlx5DVQPInitAttr."""

    def __init__(self, dc_type=MLX5_DCI, dct_access_key=0, dci_streams=None):
        self.dc_type, self.dct_access_key = dc_type, dct_access_key
        if dci_streams is not None:
            self.dci_streams = dci_streams


cdef class Mlx5DVQPInitAttr(DCAttr):
    """mlx5's part of what Mlx5QP() is made from.

    Attributes:
        comp_mask: MLX5DV_QP_INIT_ATTR_MASK_* bits, for those of the others that count.
        create_flags: MLX5DV_QP_CREATE_* bits.
        send_ops_flags: mlx5's own operations, which are all left out.
    """

    def __init__(self, comp_mask=0, create_flags=0, dc_init_attr=None, send_ops_flags=0):
        self.comp_mask, self.create_flags, self.send_ops_flags = comp_mask, create_flags, send_ops_flags
        if optional(dc_init_attr, Mlx5DVDCInitAttr, "dc_init_attr") is not None:
            self.c.mlx5_qp.dc_init_attr = (<Struct>dc_init_attr).c.mlx5_qp.dc_init_attr

    comp_mask = field(at(layout.mlx5_qp.comp_mask))
    create_flags = field(at(layout.mlx5_qp.create_flags))
    send_ops_flags = field(at(layout.mlx5_qp.send_ops_flags))


cdef int check_mlx5_qp(pv_mlx5dv_qp_init_attr *own) except -1:
    """Also clears what the mask leaves out."""
    known_bits(own.comp_mask, MLX5_QP_MASK, "comp_mask")
    own.create_flags = known_bits(own.create_flags if own.comp_mask & MLX5_QP_FLAGS_GIVEN else 0, MLX5_QP_FLAGS,
                                  "create_flags")
    if own.comp_mask & MLX5_QP_SEND_OPS_GIVEN and own.send_ops_flags:
        raise left_out.refusal(f"send_ops_flags={own.send_ops_flags:#x}",
                               left_out.RAW_WQES if own.send_ops_flags & MLX5_WITH_RAW_WQE else left_out.MKEYS)
    if own.create_flags & MLX5_QP_SIG_PIPELINING:
        raise left_out.refusal("MLX5DV_QP_CREATE_SIG_PIPELINING", left_out.MKEYS)
    if own.create_flags & MLX5_QP_OUT_OF_ORDER:
        raise left_out.refusal("MLX5DV_QP_CREATE_OOO_DP", left_out.OUT_OF_ORDER)
    own.comp_mask &= ~<uint64_t>MLX5_QP_SEND_OPS_GIVEN
    return 0


cdef QPResource queue_pair_of(object qp):
    expect(qp, QP, "qp")
    return (<QP>qp).res()


cdef int change_qp(QPResource res, int (*verb)(ibv_qp *, uint16_t) noexcept nogil, uint16_t value, str action,
                   str feature, str cause) except -1:
    cdef int error
    with nogil:
        error = pv_enter(&res.handle) or pv_finish(&res.handle, verb(<ibv_qp *>res.handle.object, value))
    if res.failed(error):
        raise refused(res.context, action, error, feature, cause)
    return 0


cdef class Mlx5QP(QPEx):
    """A QP from a QPInitAttrEx and an Mlx5DVQPInitAttr. create_dci() and create_dct() are the short way to DC.

    The static methods take any QP, or AH, of an mlx5 device.
    """

    def __init__(self, context, init_attr, dv_init_attr):
        self.check_new()
        expect(context, Context, "context")
        expect(init_attr, QPInitAttrEx, "init_attr")
        self.create_own(context, init_attr, dv_init_attr, False, False, False)

    cdef int create_own(self, Context context, QPInitAttrEx attr, object dv_attr, bint hold_gil, bint exact,
                        bint wants_inline) except -1:
        cdef Struct own = own_attributes(dv_attr, Mlx5DVQPInitAttr, "dv_init_attr")
        check_mlx5_qp(&own.c.mlx5_qp)
        cdef ContextResource res = context.res()
        need_vendor(res, res.vendor.mlx5dv_create_qp, "mlx5dv_create_qp")
        return self.create(context, attr, hold_gil, exact, wants_inline, own)

    def wr_set_dc_addr(self, ah, remote_dctn, remote_dc_key):
        """Names the DC target of the current request: its port, its QP number and its key."""
        self.set_target(ah, remote_dctn, remote_dc_key, 0)

    def wr_set_dc_addr_stream(self, ah, remote_dctn, remote_dc_key, stream_id):
        """As wr_set_dc_addr(), and puts the request in a stream."""
        self.set_target(ah, remote_dctn, remote_dc_key, as_uint(stream_id, UINT16_MAX, "stream_id"))

    cdef int set_target(self, object ah, object number, object key, uint16_t stream) except -1:
        expect(ah, AH, "ah")
        cdef uint32_t dctn = as_uint(number, MAX_24_BITS, "remote_dctn")
        cdef uint64_t dc_key = as_u64(key, "remote_dc_key")
        cdef SendWR request = self.current()
        cdef QPResource res = self.res()
        if res.transport != PV_QPT_DCI:
            raise ArgumentError(f"only a DC initiator names a target, and this QP is {transport_name(res.transport)}")
        if stream:  # the two came with the same release
            need_vendor(res.context, res.context.vendor.mlx5dv_dci_stream_id_reset, "mlx5dv_wr_set_dc_addr_stream")
        (<AH>ah).live()
        request.c.remote_qpn, request.c.dc_key, request.c.stream = dctn, dc_key, stream
        request.ah = <AH>ah
        return 0

    @staticmethod
    def modify_dci_stream_channel_id(qp, stream_id):
        """Lets a DC initiator's stream that has failed take requests again."""
        cdef uint16_t stream = as_uint(stream_id, UINT16_MAX, "stream_id")
        cdef QPResource res = queue_pair_of(qp)
        need_vendor(res.context, res.context.vendor.mlx5dv_dci_stream_id_reset, "mlx5dv_dci_stream_id_reset")
        change_qp(res, res.context.vendor.mlx5dv_dci_stream_id_reset, stream, f"reset stream {stream}", "DCI streams",
                  "the QP must be a DC initiator in RTS, and the stream one that has failed")

    @staticmethod
    def modify_udp_sport(qp, udp_sport):
        """Sets the UDP source port of a connected QP on RoCE v2, by which switches choose its path."""
        cdef uint16_t port = as_uint(udp_sport, UINT16_MAX, "udp_sport")
        cdef QPResource res = queue_pair_of(qp)
        need_vendor(res.context, res.context.vendor.mlx5dv_modify_qp_udp_sport, "mlx5dv_modify_qp_udp_sport")
        change_qp(res, res.context.vendor.mlx5dv_modify_qp_udp_sport, port, "set the UDP source port",
                  "a choice of UDP source port for this QP", "the QP must be RC or UC, in RTS, and on RoCE v2")

    @staticmethod
    def query_lag_port(qp):
        """Returns the port of the bond that the QP was given, and the one that it uses now."""
        cdef QPResource res = queue_pair_of(qp)
        cdef uint8_t given = 0, active = 0
        cdef int error
        need_vendor(res.context, res.context.vendor.mlx5dv_query_qp_lag_port, "mlx5dv_query_qp_lag_port")
        with nogil:
            error = pv_enter(&res.handle) or pv_finish(&res.handle, res.context.vendor.mlx5dv_query_qp_lag_port(
                <ibv_qp *>res.handle.object, &given, &active))
        if res.failed(error):
            raise refused(res.context, "query the QP's LAG port", error, "a bond with a choice of port for each QP")
        return given, active

    @staticmethod
    def modify_lag_port(qp, port_num):
        """Makes a QP in RTS send through this port of the bond."""
        cdef uint8_t port = as_uint(port_num, UINT8_MAX, "port_num")
        cdef QPResource res = queue_pair_of(qp)
        cdef int error
        need_vendor(res.context, res.context.vendor.mlx5dv_modify_qp_lag_port, "mlx5dv_modify_qp_lag_port")
        with nogil:
            error = pv_enter(&res.handle) or pv_finish(&res.handle, res.context.vendor.mlx5dv_modify_qp_lag_port(
                <ibv_qp *>res.handle.object, port))
        if res.failed(error):
            raise refused(res.context, "set the QP's LAG port", error, "a bond with a choice of port for each QP",
                          "the QP must be in RTS, and port_num from 1 to num_lag_ports")

    @staticmethod
    def map_ah_to_qp(ah, qp_num):
        """Gives what is sent through an AH the congestion control that ECE chose for that QP."""
        expect(ah, AH, "ah")
        cdef uint32_t number = as_uint(qp_num, MAX_24_BITS, "qp_num")
        cdef AHResource res = <AHResource>(<AH>ah).live()
        cdef ContextResource context = res.pd.context
        cdef int error
        need_vendor(context, context.vendor.mlx5dv_map_ah_to_qp, "mlx5dv_map_ah_to_qp")
        with nogil:
            error = pv_enter(&res.handle) or pv_finish(
                &res.handle, context.vendor.mlx5dv_map_ah_to_qp(<ibv_ah *>res.handle.object, number))
        if res.failed(error):
            raise refused(context, f"map the AH to QP {number}", error, "such a mapping")

    modify_qp_sched_elem = left_out.method("modify_qp_sched_elem", left_out.DEVX)
    wr_raw_wqe = left_out.method("wr_raw_wqe", left_out.RAW_WQES)
    wr_set_mkey_crypto = left_out.method("wr_set_mkey_crypto", left_out.CRYPTO)
    cancel_posted_send_wrs = left_out.method("cancel_posted_send_wrs", left_out.MKEYS)
    wr_memcpy = left_out.method("wr_memcpy", left_out.MKEYS)
    wr_mkey_configure = left_out.method("wr_mkey_configure", left_out.MKEYS)
    wr_mr_interleaved = left_out.method("wr_mr_interleaved", left_out.MKEYS)
    wr_mr_list = left_out.method("wr_mr_list", left_out.MKEYS)
    wr_set_mkey_access_flags = left_out.method("wr_set_mkey_access_flags", left_out.MKEYS)
    wr_set_mkey_layout_interleaved = left_out.method("wr_set_mkey_layout_interleaved", left_out.MKEYS)
    wr_set_mkey_layout_list = left_out.method("wr_set_mkey_layout_list", left_out.MKEYS)
    wr_set_mkey_sig_block = left_out.method("wr_set_mkey_sig_block", left_out.MKEYS)


cdef Mlx5QP create_dc(object pd, object cq, object srq, QPCap cap, Mlx5DVDCInitAttr end, bint hold_gil,
                      bint wants_inline):
    expect(pd, PD, "pd")
    expect(cq, CQ, "cq")
    (<PD>pd).live()
    cdef Mlx5QP qp = Mlx5QP.__new__(Mlx5QP)
    qp.create_own((<PD>pd).context, QPInitAttrEx(IBV_QPT_DRIVER, None, cq, cq, srq, cap, 0, IBV_QP_INIT_ATTR_PD, pd),
                  Mlx5DVQPInitAttr(MLX5_QP_DC, 0, end), hold_gil, True, wants_inline)
    return qp


def create_dci(pd, cq, *, max_send_wr=128, max_send_sge=None, max_inline_data=None, bint hold_gil=False):
    """Returns a DC initiator: a QP that reaches any DC target, named by `to=` or else by its last connect()."""
    cap = QPCap(max_send_wr, 0, DEFAULT_SGES if max_send_sge is None else max_send_sge, 0,
                0 if max_inline_data is None else max_inline_data)
    return create_dc(pd, cq, None, cap, Mlx5DVDCInitAttr(MLX5_DCI), hold_gil, max_inline_data is None)


def create_dct(pd, cq, srq, *, key=None):
    """Returns a DC target, which serves every initiator that has its endpoint(). Messages go to `srq` and `cq`.

    The endpoint carries the `key` of 64 bits, which is random by default.
    """
    expect(srq, SRQ, "srq")
    key = int.from_bytes(os.urandom(8), "big") if key is None else as_u64(key, "key")
    return create_dc(pd, cq, srq, QPCap(0, 0, 0, 0), Mlx5DVDCInitAttr(MLX5_DCT, key), False, False)
