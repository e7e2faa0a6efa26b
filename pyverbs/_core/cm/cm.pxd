# The table of librdmacm's functions that base/loader.h fills, and cm.h.

from libc.stdint cimport uint8_t, uint32_t, uintptr_t
from libibverbs cimport ibv_context, ibv_qp_attr
from librdmacm cimport *
from pyverbs._core.base.base cimport pv_handle
from pyverbs._core.datapath.datapath cimport pv_wait

cdef extern from "<sys/eventfd.h>" nogil:
    enum:
        EFD_CLOEXEC

    int eventfd(unsigned int count, int flags)
    int eventfd_write(int fd, unsigned long value)
    int close_fd "close" (int fd)

cdef extern from "base/loader.h" nogil:
    struct pv_cm:
        ibv_context **(*rdma_get_devices)(int *count) nogil
        void (*rdma_free_devices)(ibv_context **contexts) nogil
        rdma_event_channel *(*rdma_create_event_channel)() nogil
        void (*rdma_destroy_event_channel)(rdma_event_channel *channel) nogil
        int (*rdma_create_id)(rdma_event_channel *channel, rdma_cm_id **id, void *context, int port_space) nogil
        int (*rdma_destroy_id)(rdma_cm_id *id) nogil
        int (*rdma_migrate_id)(rdma_cm_id *id, rdma_event_channel *channel) nogil
        int (*rdma_bind_addr)(rdma_cm_id *id, sockaddr *address) nogil
        int (*rdma_resolve_addr)(rdma_cm_id *id, sockaddr *source, sockaddr *destination, int timeout_ms) nogil
        int (*rdma_resolve_route)(rdma_cm_id *id, int timeout_ms) nogil
        int (*rdma_set_option)(rdma_cm_id *id, int level, int name, void *value, size_t size) nogil
        int (*rdma_init_qp_attr)(rdma_cm_id *id, ibv_qp_attr *attr, int *mask) nogil
        int (*rdma_listen)(rdma_cm_id *id, int backlog) nogil
        int (*rdma_connect)(rdma_cm_id *id, rdma_conn_param *param) nogil
        int (*rdma_accept)(rdma_cm_id *id, rdma_conn_param *param) nogil
        int (*rdma_reject)(rdma_cm_id *id, const void *data, uint8_t size) nogil
        int (*rdma_establish)(rdma_cm_id *id) nogil
        int (*rdma_notify)(rdma_cm_id *id, int event) nogil
        int (*rdma_disconnect)(rdma_cm_id *id) nogil
        int (*rdma_join_multicast_ex)(rdma_cm_id *id, rdma_cm_join_mc_attr_ex *attr, void *context) nogil
        int (*rdma_leave_multicast)(rdma_cm_id *id, sockaddr *address) nogil
        int (*rdma_set_local_ece)(rdma_cm_id *id, cm_ece *ece) nogil
        int (*rdma_get_remote_ece)(rdma_cm_id *id, cm_ece *ece) nogil
        int (*rdma_resolve_addrinfo)(rdma_cm_id *id, const char *node, const char *service,
                                     const rdma_addrinfo *hints) nogil
        int (*rdma_query_addrinfo)(rdma_cm_id *id, rdma_addrinfo **found) nogil
        void (*rdma_freeaddrinfo)(rdma_addrinfo *found) nogil

    const char *pv_bind_cm(pv_cm *table, void *library)

cdef extern from "cm/cm.h" nogil:
    struct pv_cm_event:
        uintptr_t token, group
        int kind, status
        rdma_conn_param conn
        rdma_ud_param ud
        uint8_t size
        char data[256]

    int pv_cm_read(const pv_cm *cm, pv_handle *channel, pv_handle *spare, uintptr_t token, pv_cm_event *copy)
    int pv_cm_sleep(pv_handle *channel, int waker, pv_wait *wait)
    int pv_cm_enter(pv_handle *id)
    int pv_cm_finish(pv_handle *id, int result)
