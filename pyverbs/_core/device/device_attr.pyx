# What the queries of a Context return.

cdef class DeviceAttr(Struct):
    """A device's limits. The two GUIDs are in network byte order, as in C."""

    fw_ver, atomic_cap, max_raw_ipv6_qp = Alias("fw_version"), Alias("atomic_caps"), Alias("max_raw_ipv6_qps")

    @property
    def fw_version(self):
        return self.c.device.fw_ver[:sizeof(self.c.device.fw_ver)].partition(b"\0")[0].decode(errors="replace")

    node_guid = reported(at(layout.device.node_guid))
    sys_image_guid = reported(at(layout.device.sys_image_guid))
    max_mr_size = reported(at(layout.device.max_mr_size))
    page_size_cap = reported(at(layout.device.page_size_cap))
    vendor_id = reported(at(layout.device.vendor_id))
    vendor_part_id = reported(at(layout.device.vendor_part_id))
    hw_ver = reported(at(layout.device.hw_ver))
    max_qp = reported_int(at(layout.device.max_qp))
    max_qp_wr = reported_int(at(layout.device.max_qp_wr))
    device_cap_flags = reported(at(layout.device.device_cap_flags))
    max_sge = reported_int(at(layout.device.max_sge))
    max_sge_rd = reported_int(at(layout.device.max_sge_rd))
    max_cq = reported_int(at(layout.device.max_cq))
    max_cqe = reported_int(at(layout.device.max_cqe))
    max_mr = reported_int(at(layout.device.max_mr))
    max_pd = reported_int(at(layout.device.max_pd))
    max_qp_rd_atom = reported_int(at(layout.device.max_qp_rd_atom))
    max_ee_rd_atom = reported_int(at(layout.device.max_ee_rd_atom))
    max_res_rd_atom = reported_int(at(layout.device.max_res_rd_atom))
    max_qp_init_rd_atom = reported_int(at(layout.device.max_qp_init_rd_atom))
    max_ee_init_rd_atom = reported_int(at(layout.device.max_ee_init_rd_atom))
    atomic_caps = reported(at(layout.device.atomic_cap))
    max_ee = reported_int(at(layout.device.max_ee))
    max_rdd = reported_int(at(layout.device.max_rdd))
    max_mw = reported_int(at(layout.device.max_mw))
    max_raw_ipv6_qps = reported_int(at(layout.device.max_raw_ipv6_qp))
    max_raw_ethy_qp = reported_int(at(layout.device.max_raw_ethy_qp))
    max_mcast_grp = reported_int(at(layout.device.max_mcast_grp))
    max_mcast_qp_attach = reported_int(at(layout.device.max_mcast_qp_attach))
    max_total_mcast_qp_attach = reported_int(at(layout.device.max_total_mcast_qp_attach))
    max_ah = reported_int(at(layout.device.max_ah))
    max_fmr = reported_int(at(layout.device.max_fmr))
    max_map_per_fmr = reported_int(at(layout.device.max_map_per_fmr))
    max_srq = reported_int(at(layout.device.max_srq))
    max_srq_wr = reported_int(at(layout.device.max_srq_wr))
    max_srq_sge = reported_int(at(layout.device.max_srq_sge))
    max_pkeys = reported(at(layout.device.max_pkeys))
    local_ca_ack_delay = reported(at(layout.device.local_ca_ack_delay))
    phys_port_cnt = reported(at(layout.device.phys_port_cnt))


cdef class QueryDeviceExInput(PyverbsObject):
    """The argument of ctx.query_device_ex(); no bit of its mask is defined."""
    cdef readonly uint32_t comp_mask

    def __init__(self, comp_mask):
        self.comp_mask = as_u32(comp_mask, "comp_mask")

    def __repr__(self):
        return f"QueryDeviceExInput({self.comp_mask})"


cdef class ODPCaps(Struct):
    """Which operations work on on-demand MRs."""
    per_transport_caps = Alias()
    general_caps = reported(at(layout.device_ex.odp_caps.general_caps))
    rc_odp_caps = reported(at(layout.device_ex.odp_caps.per_transport_caps.rc_odp_caps))
    uc_odp_caps = reported(at(layout.device_ex.odp_caps.per_transport_caps.uc_odp_caps))
    ud_odp_caps = reported(at(layout.device_ex.odp_caps.per_transport_caps.ud_odp_caps))
    xrc_odp_caps = field(at(layout.device_ex.xrc_odp_caps))


cdef class PCIAtomicCaps(Struct):
    """The sizes of the atomics that the device does over PCI."""
    fetch_add = reported(at(layout.device_ex.pci_atomic_caps.fetch_add))
    swap = reported(at(layout.device_ex.pci_atomic_caps.swap))
    compare_swap = reported(at(layout.device_ex.pci_atomic_caps.compare_swap))


cdef class TSOCaps(Struct):
    """The limits of TCP segmentation offload."""
    max_tso = reported(at(layout.device_ex.tso_caps.max_tso))
    supported_qpts = reported(at(layout.device_ex.tso_caps.supported_qpts))


cdef class RSSCaps(Struct):
    """The limits of receive-side scaling."""
    supported_qpts = reported(at(layout.device_ex.rss_caps.supported_qpts))
    max_rwq_indirection_tables = reported(at(layout.device_ex.rss_caps.max_rwq_indirection_tables))
    max_rwq_indirection_table_size = reported(at(layout.device_ex.rss_caps.max_rwq_indirection_table_size))
    rx_hash_fields_mask = reported(at(layout.device_ex.rss_caps.rx_hash_fields_mask))
    rx_hash_function = reported(at(layout.device_ex.rss_caps.rx_hash_function))


cdef class PacketPacingCaps(Struct):
    """The rates and QP types that qp.modify_rate_limit() takes."""
    qp_rate_limit_min = reported(at(layout.device_ex.packet_pacing_caps.qp_rate_limit_min))
    qp_rate_limit_max = reported(at(layout.device_ex.packet_pacing_caps.qp_rate_limit_max))
    supported_qpts = reported(at(layout.device_ex.packet_pacing_caps.supported_qpts))


cdef class TMCaps(Struct):
    """The limits of tag matching."""
    max_rndv_hdr_size = reported(at(layout.device_ex.tm_caps.max_rndv_hdr_size))
    max_num_tags = reported(at(layout.device_ex.tm_caps.max_num_tags))
    flags = reported(at(layout.device_ex.tm_caps.flags))
    max_ops = reported(at(layout.device_ex.tm_caps.max_ops))
    max_sge = reported(at(layout.device_ex.tm_caps.max_sge))


cdef class CQModerationCaps(Struct):
    """The limits of cq.moderate()."""
    max_cq_count = reported(at(layout.device_ex.cq_mod_caps.max_cq_count))
    max_cq_period = reported(at(layout.device_ex.cq_mod_caps.max_cq_period))


cdef class DeviceAttrEx(Struct):
    """A device's extended capabilities."""
    orig_attr = property(lambda self: same_bytes(DeviceAttr, self))
    odp_caps = property(lambda self: same_bytes(ODPCaps, self))
    pci_atomic_caps = property(lambda self: same_bytes(PCIAtomicCaps, self))
    tso_caps = property(lambda self: same_bytes(TSOCaps, self))
    rss_caps = property(lambda self: same_bytes(RSSCaps, self))
    packet_pacing_caps = property(lambda self: same_bytes(PacketPacingCaps, self))
    tm_caps = property(lambda self: same_bytes(TMCaps, self))
    cq_mod_caps = property(lambda self: same_bytes(CQModerationCaps, self))
    comp_mask = field(at(layout.device_ex.comp_mask))
    completion_timestamp_mask = reported(at(layout.device_ex.completion_timestamp_mask))
    hca_core_clock = reported(at(layout.device_ex.hca_core_clock))
    device_cap_flags_ex = reported(at(layout.device_ex.device_cap_flags_ex))
    max_wq_type_rq = reported(at(layout.device_ex.max_wq_type_rq))
    raw_packet_caps = reported(at(layout.device_ex.raw_packet_caps))
    max_dm_size = reported(at(layout.device_ex.max_dm_size))
    xrc_odp_caps = reported(at(layout.device_ex.xrc_odp_caps))
    phys_port_cnt_ex = reported(at(layout.device_ex.phys_port_cnt_ex))


cdef class PortAttr(Struct):
    """A port's state and limits."""
    state = reported(at(layout.port.state))
    max_mtu = reported(at(layout.port.max_mtu))
    active_mtu = reported(at(layout.port.active_mtu))
    gid_tbl_len = reported_int(at(layout.port.gid_tbl_len))
    port_cap_flags = reported(at(layout.port.port_cap_flags))
    max_msg_sz = reported(at(layout.port.max_msg_sz))
    bad_pkey_cntr = reported(at(layout.port.bad_pkey_cntr))
    qkey_viol_cntr = reported(at(layout.port.qkey_viol_cntr))
    pkey_tbl_len = reported(at(layout.port.pkey_tbl_len))
    lid = reported(at(layout.port.lid))
    sm_lid = reported(at(layout.port.sm_lid))
    lmc = reported(at(layout.port.lmc))
    max_vl_num = reported(at(layout.port.max_vl_num))
    sm_sl = reported(at(layout.port.sm_sl))
    subnet_timeout = reported(at(layout.port.subnet_timeout))
    init_type_reply = reported(at(layout.port.init_type_reply))
    active_width = reported(at(layout.port.active_width))
    active_speed = reported(at(layout.port.active_speed))
    phys_state = reported(at(layout.port.phys_state))
    link_layer = reported(at(layout.port.link_layer))
    flags = reported(at(layout.port.flags))
    port_cap_flags2 = reported(at(layout.port.port_cap_flags2))
    active_speed_ex = reported(at(layout.newer_port.active_speed_ex))


cdef class GIDEntry(Struct):
    """A row of a GID table. The two halves of the GID are in network byte order, as in C."""

    def __init__(self, subnet_prefix=0, interface_id=0, gid_index=0, port_num=0, gid_type=0, ndev_ifindex=0):
        self.c.gid.gid.halves.subnet_prefix = as_u64(subnet_prefix, "subnet_prefix")
        self.c.gid.gid.halves.interface_id = as_u64(interface_id, "interface_id")
        self.c.gid.gid_index = as_u32(gid_index, "gid_index")
        self.c.gid.port_num = as_u32(port_num, "port_num")
        self.c.gid.gid_type = as_u32(gid_type, "gid_type")
        self.c.gid.ndev_ifindex = as_u32(ndev_ifindex, "ndev_ifindex")

    gid_subnet_prefix = reported(at(layout.gid.gid.halves.subnet_prefix))
    gid_interface_id = reported(at(layout.gid.gid.halves.interface_id))
    gid_index = reported(at(layout.gid.gid_index))
    port_num = reported(at(layout.gid.port_num))
    gid_type = reported(at(layout.gid.gid_type))
    ndev_ifindex = reported(at(layout.gid.ndev_ifindex))

    gid = Alias("_gid")
    _gid = property(lambda self: GID(self.gid_str()))

    def gid_str(self):
        return gid_text(gid_bytes(&self.c.gid.gid))
