"""Posting and polling. Nearly all are the compiled methods themselves, so a call costs nothing more."""

import pyverbs as _v

rdmav_post_send = _v.QP.post_send
rdmav_post_recv = _v.QP.post_recv
rdmav_post_srq_recv = _v.SRQ.post_recv
rdmav_post_srq_ops = _v.SRQ.post_srq_ops
rdmav_post_wq_recv = _v.WQ.post_recv
rdmav_bind_mw = _v.QP.bind_mw
rdmav_poll_cq = _v.CQ.poll
rdmav_req_notify_cq = _v.CQ.req_notify

rdmav_wr_start = _v.QPEx.wr_start
rdmav_wr_complete = _v.QPEx.wr_complete
rdmav_wr_abort = _v.QPEx.wr_abort
rdmav_wr_send = _v.QPEx.wr_send
rdmav_wr_send_imm = _v.QPEx.wr_send_imm
rdmav_wr_send_inv = _v.QPEx.wr_send_inv
rdmav_wr_send_tso = _v.QPEx.wr_send_tso
rdmav_wr_local_inv = _v.QPEx.wr_local_inv
rdmav_wr_bind_mw = _v.QPEx.wr_bind_mw
rdmav_wr_rdma_read = _v.QPEx.wr_rdma_read
rdmav_wr_rdma_write = _v.QPEx.wr_rdma_write
rdmav_wr_rdma_write_imm = _v.QPEx.wr_rdma_write_imm
rdmav_wr_atomic_cmp_swp = _v.QPEx.wr_atomic_cmp_swp
rdmav_wr_atomic_fetch_add = _v.QPEx.wr_atomic_fetch_add
rdmav_wr_atomic_write = _v.QPEx.wr_atomic_write
rdmav_wr_set_ud_addr = _v.QPEx.wr_set_ud_addr
rdmav_wr_set_xrc_srqn = _v.QPEx.wr_set_xrc_srqn
rdmav_wr_set_sge_list = _v.QPEx.wr_set_sge_list
rdmav_wr_set_inline_data = _v.QPEx.wr_set_inline_data
rdmav_wr_set_inline_data_list = _v.QPEx.wr_set_inline_data_list

rdmav_start_poll = _v.CQEX.start_poll
rdmav_next_poll = _v.CQEX.poll_next
rdmav_end_poll = _v.CQEX.end_poll
rdmav_wc_read_opcode = _v.CQEX.read_opcode
rdmav_wc_read_vendor_err = _v.CQEX.read_vendor_err
rdmav_wc_read_byte_len = _v.CQEX.read_byte_len
rdmav_wc_read_imm_data = _v.CQEX.read_imm_data
rdmav_wc_read_qp_num = _v.CQEX.read_qp_num
rdmav_wc_read_src_qp = _v.CQEX.read_src_qp
rdmav_wc_read_wc_flags = _v.CQEX.read_wc_flags
rdmav_wc_read_slid = _v.CQEX.read_slid
rdmav_wc_read_sl = _v.CQEX.read_sl
rdmav_wc_read_dlid_path_bits = _v.CQEX.read_dlid_path_bits
rdmav_wc_read_completion_wallclock_ns = _v.CQEX.read_completion_wallclock_ns
rdmav_wc_read_cvlan = _v.CQEX.read_cvlan
rdmav_wc_read_flow_tag = _v.CQEX.read_flow_tag
rdmav_wc_read_tm_info = _v.CQEX.read_tm_info
rdmav_wc_read_completion_ts = _v.CQEX.read_timestamp
rdmav_wc_read_invalidated_rkey = _v.CQEX.read_imm_data  # a union in C


def rdmav_wr_set_sge(qp: _v.QPEx, /, sge: _v.SGE | int, addr: int | None = None, length: int | None = None) -> None:
    """Takes C's (qp, lkey, addr, length), or (qp, sge)."""
    _v.QPEx.wr_set_sge(qp, sge if addr is None and length is None else _v.SGE(addr, length, sge))  # type: ignore[arg-type]
