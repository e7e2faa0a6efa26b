# The part of <rdma/rdma_cma.h> that the binding uses. Exported functions are in _core/cm/cm.pxd.

from libc.stdint cimport uint8_t, uint32_t
from libibverbs cimport ibv_ah_attr, ibv_context

cdef extern from "<rdma/rdma_cma.h>" nogil:
    struct sockaddr:
        pass

    struct sockaddr_storage:
        pass

    struct cm_ece "ibv_ece":
        uint32_t vendor_id, options, comp_mask

    struct rdma_event_channel:
        int fd

    struct rdma_addr:
        sockaddr_storage src_storage, dst_storage

    struct rdma_route:
        rdma_addr addr

    struct rdma_cm_id:
        ibv_context *verbs
        rdma_route route
        uint8_t port_num

    struct rdma_conn_param:
        const void *private_data
        uint8_t private_data_len, responder_resources, initiator_depth, flow_control, retry_count, rnr_retry_count, srq
        uint32_t qp_num

    struct rdma_ud_param:
        ibv_ah_attr ah_attr
        uint32_t qp_num, qkey

    struct rdma_cm_join_mc_attr_ex:
        uint32_t comp_mask, join_flags
        sockaddr *addr

    struct rdma_addrinfo:
        int ai_flags, ai_port_space
        uint32_t ai_src_len, ai_dst_len
        sockaddr *ai_src_addr
        sockaddr *ai_dst_addr
        rdma_addrinfo *ai_next
