# What the queries of a Context return.

cdef class DeviceAttr(Struct):
    """A device's limits. The two GUIDs are in network byte order, as in C.

    Attributes:
        node_guid: The adapter's own GUID.
        sys_image_guid: A GUID that the devices of one card or chassis share.
        max_mr_size: The most bytes in one MR.
        page_size_cap: The sizes of page that the device can map: bit n stands for 2 ** n bytes.
        vendor_id: The maker's IEEE or PCI number, such as 0x2c9 for Mellanox.
        vendor_part_id: The maker's number for the model.
        hw_ver: The maker's number for the model's revision.
        max_qp, max_cq, max_mr, max_pd, max_mw, max_ah, max_srq: How many such objects the device can hold, for all
            processes together. 0 means that it has none.
        max_qp_wr: The most requests in flight on one queue of a QP.
        device_cap_flags: What the device can do, as IBV_DEVICE_* bits.
        max_sge: The most buffers in one request. Some types of QP take fewer.
        max_sge_rd: The most buffers in one read; on iWARP it is usually 1.
        max_cqe: The most completions in one CQ.
        max_qp_rd_atom: The most reads and atomics that a QP serves at once: the limit of `max_dest_rd_atomic`.
        max_res_rd_atom: The most reads and atomics that all QPs together serve at once.
        max_qp_init_rd_atom: The most reads and atomics that a QP has in flight: the limit of `max_rd_atomic`.
        atomic_caps: IBV_ATOMIC_NONE; IBV_ATOMIC_HCA, if atomics exclude only this device's other atomics; or
            IBV_ATOMIC_GLOB, if they exclude the CPU's too.
        max_ee, max_rdd, max_ee_rd_atom, max_ee_init_rd_atom: A limit of reliable datagrams (RD), which libibverbs does
            not offer.
        max_raw_ipv6_qps, max_raw_ethy_qp: A limit of InfiniBand's raw datagram QPs, which libibverbs does not offer. It
            says nothing of raw packet QPs.
        max_mcast_grp: The most multicast groups.
        max_mcast_qp_attach: The most QPs in one multicast group.
        max_total_mcast_qp_attach: The most attachments to all multicast groups together.
        max_fmr, max_map_per_fmr: A limit of fast memory regions, which only the kernel ever had.
        max_srq_wr: The most receives posted on one SRQ.
        max_srq_sge: The most buffers in one receive of an SRQ.
        max_pkeys: The most partitions that a port can belong to.
        local_ca_ack_delay: The device may take 4.096 microseconds * 2 ** this to acknowledge a packet.
        phys_port_cnt: How many ports it has. They are numbered from 1.
        fw_ver: C's name for `fw_version`.
        atomic_cap: C's name for `atomic_caps`.
        max_raw_ipv6_qp: C's name for `max_raw_ipv6_qps`.
    """

    fw_ver, atomic_cap, max_raw_ipv6_qp = Alias("fw_version"), Alias("atomic_caps"), Alias("max_raw_ipv6_qps")

    @property
    def fw_version(self):
        """The firmware's version, as its vendor writes it."""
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
    """The argument of ctx.query_device_ex(); no bit of its mask is defined.

    Attributes:
        comp_mask: Must be 0.
    """
    cdef readonly uint32_t comp_mask

    def __init__(self, comp_mask):
        self.comp_mask = as_u32(comp_mask, "comp_mask")

    def __repr__(self):
        return f"QueryDeviceExInput({self.comp_mask})"


cdef class ODPCaps(Struct):
    """Which operations work on on-demand MRs.

    Attributes:
        general_caps: IBV_ODP_SUPPORT, and IBV_ODP_SUPPORT_IMPLICIT if one MR can cover the whole address space.
        rc_odp_caps, uc_odp_caps, ud_odp_caps, xrc_odp_caps: The operations that this type of QP can do on them, as bits
            such as IBV_ODP_SUPPORT_WRITE.
        per_transport_caps: This same object, since C nests the members for RC, UC and UD under that name.
    """
    per_transport_caps = Alias()
    general_caps = reported(at(layout.device_ex.odp_caps.general_caps))
    rc_odp_caps = reported(at(layout.device_ex.odp_caps.per_transport_caps.rc_odp_caps))
    uc_odp_caps = reported(at(layout.device_ex.odp_caps.per_transport_caps.uc_odp_caps))
    ud_odp_caps = reported(at(layout.device_ex.odp_caps.per_transport_caps.ud_odp_caps))
    xrc_odp_caps = field(at(layout.device_ex.xrc_odp_caps))


cdef class PCIAtomicCaps(Struct):
    """The sizes of the atomics that the device does over PCI.

    Attributes:
        fetch_add, swap, compare_swap: The sizes of its operand, as bits such as
            IBV_PCI_ATOMIC_OPERATION_8_BYTE_SIZE_SUP.
    """
    fetch_add = reported(at(layout.device_ex.pci_atomic_caps.fetch_add))
    swap = reported(at(layout.device_ex.pci_atomic_caps.swap))
    compare_swap = reported(at(layout.device_ex.pci_atomic_caps.compare_swap))


cdef class TSOCaps(Struct):
    """The limits of TCP segmentation offload.

    Attributes:
        max_tso: The most bytes that one request may have cut into packets; 0 without the feature.
        supported_qpts: The types of QP that have it: each is the bit 1 << IBV_QPT_*.
    """
    max_tso = reported(at(layout.device_ex.tso_caps.max_tso))
    supported_qpts = reported(at(layout.device_ex.tso_caps.supported_qpts))


cdef class RSSCaps(Struct):
    """The limits of receive-side scaling.

    Attributes:
        supported_qpts: The types of QP that have it: each is the bit 1 << IBV_QPT_*.
        max_rwq_indirection_tables: How many RwqIndTables the device can hold.
        max_rwq_indirection_table_size: The most WQs in one of them.
        rx_hash_fields_mask: The fields of a packet that can be hashed, as IBV_RX_HASH_* bits.
        rx_hash_function: The hashes that it has, as bits such as IBV_RX_HASH_FUNC_TOEPLITZ.
    """
    supported_qpts = reported(at(layout.device_ex.rss_caps.supported_qpts))
    max_rwq_indirection_tables = reported(at(layout.device_ex.rss_caps.max_rwq_indirection_tables))
    max_rwq_indirection_table_size = reported(at(layout.device_ex.rss_caps.max_rwq_indirection_table_size))
    rx_hash_fields_mask = reported(at(layout.device_ex.rss_caps.rx_hash_fields_mask))
    rx_hash_function = reported(at(layout.device_ex.rss_caps.rx_hash_function))


cdef class PacketPacingCaps(Struct):
    """The rates and QP types that qp.modify_rate_limit() takes.

    Attributes:
        qp_rate_limit_min: The lowest rate, in kbit/s.
        qp_rate_limit_max: The highest rate, in kbit/s; 0 without the feature.
        supported_qpts: The types of QP that can be limited: each is the bit 1 << IBV_QPT_*.
    """
    qp_rate_limit_min = reported(at(layout.device_ex.packet_pacing_caps.qp_rate_limit_min))
    qp_rate_limit_max = reported(at(layout.device_ex.packet_pacing_caps.qp_rate_limit_max))
    supported_qpts = reported(at(layout.device_ex.packet_pacing_caps.supported_qpts))


cdef class TMCaps(Struct):
    """The limits of tag matching.

    Attributes:
        max_rndv_hdr_size: The most bytes in the request for a rendezvous; 0 if the device does none by itself.
        max_num_tags: The most tags in one SRQ's list; 0 without the feature.
        flags: IBV_TM_CAP_RC, if RC QPs can match tags.
        max_ops: The most OpsWrs in flight on one SRQ.
        max_sge: The most buffers of one tag.
    """
    max_rndv_hdr_size = reported(at(layout.device_ex.tm_caps.max_rndv_hdr_size))
    max_num_tags = reported(at(layout.device_ex.tm_caps.max_num_tags))
    flags = reported(at(layout.device_ex.tm_caps.flags))
    max_ops = reported(at(layout.device_ex.tm_caps.max_ops))
    max_sge = reported(at(layout.device_ex.tm_caps.max_sge))


cdef class CQModerationCaps(Struct):
    """The limits of cq.moderate().

    Attributes:
        max_cq_count: The most completions that an event can be held back for.
        max_cq_period: The longest that it can be held back, in microseconds.
    """
    max_cq_count = reported(at(layout.device_ex.cq_mod_caps.max_cq_count))
    max_cq_period = reported(at(layout.device_ex.cq_mod_caps.max_cq_period))


cdef class DeviceAttrEx(Struct):
    """A device's extended capabilities.

    Attributes:
        orig_attr: The DeviceAttr that ctx.query_device() gives.
        odp_caps: An ODPCaps: what works on MRs that are not pinned.
        pci_atomic_caps: A PCIAtomicCaps: the atomics that the device does on the bus.
        tso_caps: A TSOCaps: how the device cuts TCP data into packets.
        rss_caps: An RSSCaps: how it spreads packets over WQs.
        packet_pacing_caps: A PacketPacingCaps: the rates that a QP can be held to.
        tm_caps: A TMCaps: how it matches messages to receives by their tags.
        cq_mod_caps: A CQModerationCaps: how far it can hold a CQ's events back.
        comp_mask: No bit is defined.
        completion_timestamp_mask: The bits of a completion's timestamp that count; 0 if it has none.
        hca_core_clock: How fast those timestamps tick, in kHz; 0 if unknown.
        device_cap_flags_ex: `device_cap_flags`, with the later bits above its 32.
        max_wq_type_rq: How many WQs the device can hold.
        raw_packet_caps: The offloads of raw packet QPs and WQs, as IBV_RAW_PACKET_CAP_* bits.
        max_dm_size: The most bytes of a DM; 0 if the device has no memory to give.
        xrc_odp_caps: The same as `odp_caps.xrc_odp_caps`.
        phys_port_cnt_ex: How many ports it has, where `phys_port_cnt` stops at 255.
    """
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
    """A port's state and limits.

    Attributes:
        state: An IBV_PORT_*. Data moves only in IBV_PORT_ACTIVE; IBV_PORT_INIT waits for a subnet manager.
        max_mtu: The largest `active_mtu` that the port can have.
        active_mtu: The largest payload of a packet, as an IBV_MTU_*, which stands for 128 << mtu bytes.
        gid_tbl_len, pkey_tbl_len: The rows of that table, counting those that are empty.
        port_cap_flags, port_cap_flags2: What the port offers to management, as IBV_PORT_* bits.
        max_msg_sz: The most bytes in one message.
        bad_pkey_cntr: How many packets were dropped for a wrong P_Key.
        qkey_viol_cntr: How many datagrams were dropped for a wrong Q_Key.
        lid: The port's first LID. It is 0 on Ethernet, and until a subnet manager has given one.
        sm_lid: The LID of the subnet manager.
        sm_sl: The service level on which the subnet manager is reached.
        lmc: The port answers to 2 ** lmc LIDs, from `lid` up.
        max_vl_num: The virtual lanes for data, coded: 1 to 5 stand for 1, 2, 4, 8 and 15.
        subnet_timeout: A packet may take 4.096 microseconds * 2 ** this to cross the subnet.
        init_type_reply: Bits in which the subnet manager says what it kept of the port's earlier settings.
        active_width: The link's lanes, coded: 1, 2, 4, 8 and 16 stand for 1, 4, 8, 12 and 2.
        active_speed: The rate of one lane, coded; pyverbs.device.speed_to_str() reads it.
        phys_state: The state of the link itself: 5 is up, 2 is looking for the other end, and 3 is disabled.
        link_layer: IBV_LINK_LAYER_ETHERNET for RoCE and iWARP, or IBV_LINK_LAYER_INFINIBAND.
        flags: IBV_QPF_GRH_REQUIRED, if every AHAttr of this port must be global.
        active_speed_ex: `active_speed` with room for XDR and later rates; 0 where that is all that the library has.
    """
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
    """A row of a GID table. The two halves of the GID are in network byte order, as in C.

    Attributes:
        gid_subnet_prefix: The GID's first 8 bytes.
        gid_interface_id: The GID's last 8 bytes.
        gid_index: The row's number, which a route takes as `sgid_index`.
        port_num: The port whose table it is in.
        gid_type: An IBV_GID_TYPE_*. A RoCE port often has each address twice, for versions 1 and 2.
        ndev_ifindex: The index of the network interface that has this address, or 0.
        gid: The whole address, as a GID.
    """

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
        """Returns the GID as eight groups of four hex digits."""
        return gid_text(gid_bytes(&self.c.gid.gid))
