"""The structures that are simply the classes of the rest of the package."""

import pyverbs as _v
from pyverbs import flow as _flow
from pyverbs import spec as _spec

rdmav_device = _v.Device
rdmav_context = _v.Context
rdmav_device_attr = _v.DeviceAttr
rdmav_device_attr_ex = _v.DeviceAttrEx
rdmav_odp_caps = _v.ODPCaps
rdmav_tso_caps = _v.TSOCaps
rdmav_rss_caps = _v.RSSCaps
rdmav_packet_pacing_caps = _v.PacketPacingCaps
rdmav_tm_caps = _v.TMCaps
rdmav_cq_moderation_caps = _v.CQModerationCaps
rdmav_pci_atomic_caps = _v.PCIAtomicCaps
rdmav_port_attr = _v.PortAttr
rdmav_gid = _v.GID
rdmav_gid_entry = _v.GIDEntry
rdmav_async_event = _v.AsyncEvent

rdmav_pd = _v.PD
rdmav_parent_domain_init_attr = _v.ParentDomainInitAttr
rdmav_mr = _v.MR
rdmav_mw = _v.MW
rdmav_dm = _v.DM
rdmav_xrcd = _v.XRCD

rdmav_ah = _v.AH
rdmav_grh = _v.GRH

rdmav_comp_channel = _v.CompChannel
rdmav_cq = _v.CQ
rdmav_cq_ex = _v.CQEX
rdmav_poll_cq_attr = _v.PollCqAttr
rdmav_wc = _v.WC
rdmav_wc_tm_info = _v.WcTmInfo

rdmav_qp = _v.QP
rdmav_qp_ex = _v.QPEx
rdmav_qp_rate_limit_attr = _v.QPRateLimitAttr
rdmav_ece = _v.ECE
rdmav_srq = _v.SRQ
rdmav_wq = _v.WQ
rdmav_wq_attr = _v.WQAttr
rdmav_rwq_ind_table = _v.RwqIndTable
rdmav_rx_hash_conf = _v.RxHashConf


rdmav_flow = _v.Flow
rdmav_flow_attr = _flow.FlowAttr
rdmav_flow_action = _flow.FlowAction
rdmav_flow_spec = _spec.Spec
rdmav_flow_spec_eth = _spec.EthSpec
rdmav_flow_spec_ipv4_ext = _spec.Ipv4ExtSpec
rdmav_flow_spec_ipv6 = _spec.Ipv6Spec
rdmav_flow_spec_tcp_udp = _spec.TcpUdpSpec
