# Our own C headers, where each name is explained.

from cpython.object cimport PyObject
from libc.stdint cimport int64_t, uint8_t, uint16_t, uint32_t, uint64_t
from libibverbs cimport *

cdef extern from "<pthread.h>" nogil:
    ctypedef struct pthread_mutex_t:
        pass

    int pthread_mutex_init(pthread_mutex_t *lock, const void *attr)
    int pthread_mutex_lock(pthread_mutex_t *lock)
    int pthread_mutex_unlock(pthread_mutex_t *lock)

cdef extern from "<endian.h>" nogil:
    uint16_t be16toh(uint16_t value)
    uint32_t be32toh(uint32_t value)
    uint64_t be64toh(uint64_t value)
    uint32_t htobe32(uint32_t value)

cdef extern from "pv_handle.h" nogil:
    enum:
        PV_OK, PV_CLOSED, PV_FORKED, PV_PROVIDER, PV_NOT_READY, PV_FULL, PV_BAD_OPCODE, PV_TOO_MANY_SGES
        PV_TOO_LONG, PV_BAD_INLINE, PV_UNKNOWN_KEY, PV_OUT_OF_BOUNDS, PV_READ_ONLY, PV_BAD_ADDRESS
        PV_OVERRUN, PV_DEVICE_GONE, PV_TIMED_OUT, PV_OTHER_CQ, PV_BAD_BIND
        PV_SHORT_ATOMIC, PV_SCATTERED, PV_WEDGED

    struct pv_handle:
        pthread_mutex_t lock
        void *object
        const void *domain

    int pv_watch_forks()
    void pv_handle_init(pv_handle *handle)
    bint pv_inherited(const pv_handle *handle)
    int pv_state(const pv_handle *handle)
    int pv_enter(pv_handle *handle)
    void pv_leave(pv_handle *handle)
    int pv_finish(pv_handle *handle, long result)
    int pv_created(pv_handle *handle, void *object)
    void pv_shut(pv_handle *handle)
    void pv_drain(pv_handle *handle)
    int64_t pv_roughly_now()

cdef extern from "pv_lock.h" nogil:
    struct pv_lock:
        pass

    void pv_take(pv_lock *lock)
    void pv_give(pv_lock *lock)
    void pv_barrier(pv_lock *lock)

cdef extern from "pv_loader.h" nogil:
    struct pv_verbs:
        ibv_device **(*ibv_get_device_list)(int *count) nogil
        void (*ibv_free_device_list)(ibv_device **devices) nogil
        uint64_t (*ibv_get_device_guid)(ibv_device *device) nogil
        int (*ibv_get_device_index)(ibv_device *device) nogil
        ibv_context *(*ibv_open_device)(ibv_device *device) nogil
        int (*ibv_close_device)(ibv_context *context) nogil
        int (*ibv_query_device)(ibv_context *context, ibv_device_attr *attr) nogil
        int (*ibv_query_gid)(ibv_context *context, uint8_t port, int index, ibv_gid *gid) nogil
        int (*_ibv_query_gid_ex)(ibv_context *context, uint32_t port, uint32_t index, ibv_gid_entry *entry,
                                 uint32_t flags, size_t entry_size) nogil
        ssize_t (*_ibv_query_gid_table)(ibv_context *context, ibv_gid_entry *entries, size_t max_entries,
                                        uint32_t flags, size_t entry_size) nogil
        int (*ibv_query_pkey)(ibv_context *context, uint8_t port, int index, uint16_t *pkey) nogil
        int (*ibv_get_pkey_index)(ibv_context *context, uint8_t port, uint16_t pkey) nogil
        ibv_pd *(*ibv_alloc_pd)(ibv_context *context) nogil
        int (*ibv_dealloc_pd)(ibv_pd *pd) nogil
        ibv_mr *(*ibv_reg_mr)(ibv_pd *pd, void *address, size_t length, int access) nogil
        ibv_mr *(*ibv_reg_mr_iova2)(ibv_pd *pd, void *address, size_t length, uint64_t iova, unsigned int access) nogil
        int (*ibv_dereg_mr)(ibv_mr *mr) nogil
        ibv_comp_channel *(*ibv_create_comp_channel)(ibv_context *context) nogil
        int (*ibv_destroy_comp_channel)(ibv_comp_channel *channel) nogil
        ibv_cq *(*ibv_create_cq)(ibv_context *context, int cqe, void *cq_context, ibv_comp_channel *channel,
                                 int vector) nogil
        int (*ibv_resize_cq)(ibv_cq *cq, int cqe) nogil
        int (*ibv_destroy_cq)(ibv_cq *cq) nogil
        ibv_qp *(*ibv_create_qp)(ibv_pd *pd, ibv_qp_init_attr *attr) nogil
        int (*ibv_modify_qp)(ibv_qp *qp, ibv_qp_attr *attr, int mask) nogil
        int (*ibv_query_qp)(ibv_qp *qp, ibv_qp_attr *attr, int mask, ibv_qp_init_attr *init_attr) nogil
        int (*ibv_destroy_qp)(ibv_qp *qp) nogil
        ibv_ah *(*ibv_create_ah)(ibv_pd *pd, ibv_ah_attr *attr) nogil
        ibv_ah *(*ibv_create_ah_from_wc)(ibv_pd *pd, ibv_wc *wc, ibv_grh *grh, uint8_t port) nogil
        int (*ibv_destroy_ah)(ibv_ah *ah) nogil
        ibv_srq *(*ibv_create_srq)(ibv_pd *pd, ibv_srq_init_attr *attr) nogil
        int (*ibv_modify_srq)(ibv_srq *srq, ibv_srq_attr *attr, int mask) nogil
        int (*ibv_query_srq)(ibv_srq *srq, ibv_srq_attr *attr) nogil
        int (*ibv_destroy_srq)(ibv_srq *srq) nogil
        int (*ibv_attach_mcast)(ibv_qp *qp, const ibv_gid *gid, uint16_t lid) nogil
        int (*ibv_detach_mcast)(ibv_qp *qp, const ibv_gid *gid, uint16_t lid) nogil
        int (*ibv_rereg_mr)(ibv_mr *mr, int flags, ibv_pd *pd, void *address, size_t length, int access) nogil
        ibv_mr *(*ibv_reg_dmabuf_mr)(ibv_pd *pd, uint64_t offset, size_t length, uint64_t iova, int fd,
                                     int access) nogil
        int (*ibv_fork_init)() nogil
        int (*ibv_is_fork_initialized)() nogil
        ibv_qp_ex *(*ibv_qp_to_qp_ex)(ibv_qp *qp) nogil
        int (*ibv_set_ece)(ibv_qp *qp, ibv_ece *ece) nogil
        int (*ibv_query_ece)(ibv_qp *qp, ibv_ece *ece) nogil
        int (*ibv_query_qp_data_in_order)(ibv_qp *qp, int opcode, uint32_t flags) nogil
        ibv_context *(*ibv_import_device)(int cmd_fd) nogil
        ibv_pd *(*ibv_import_pd)(ibv_context *context, uint32_t handle) nogil
        ibv_mr *(*ibv_import_mr)(ibv_pd *pd, uint32_t handle) nogil
        ibv_dm *(*ibv_import_dm)(ibv_context *context, uint32_t handle) nogil
        void (*ibv_unimport_pd)(ibv_pd *pd) nogil
        void (*ibv_unimport_mr)(ibv_mr *mr) nogil
        void (*ibv_unimport_dm)(ibv_dm *dm) nogil

    const char *pv_bind_verbs(pv_verbs *table, void *library)
    int pv_query_port(const pv_verbs *verbs, ibv_context *context, uint8_t port, ibv_port_attr *attr, size_t size)
    int pv_query_device_ex(const pv_verbs *verbs, ibv_context *context, ibv_device_attr_ex *attr)
    ibv_qp *pv_create_qp_ex(ibv_context *context, ibv_qp_init_attr_ex *attr)
    ibv_srq *pv_create_srq_ex(ibv_context *context, ibv_srq_init_attr_ex *attr)
    bint pv_has_extensions(ibv_context *context)

cdef extern from "pv_field.h" nogil:
    struct pv_newer_port_attr:
        uint32_t active_speed_ex

    union pv_layouts:
        ibv_device_attr device
        ibv_device_attr_ex device_ex
        ibv_port_attr port
        pv_newer_port_attr newer_port
        ibv_gid_entry gid
        ibv_global_route route
        ibv_grh grh
        ibv_ah_attr ah
        ibv_qp_init_attr_ex init
        ibv_qp_attr qp
        ibv_ece ece
        ibv_qp_rate_limit_attr rate
        ibv_cq_init_attr_ex cq
        ibv_wc_tm_info tm
        ibv_poll_cq_attr poll
        ibv_srq_init_attr_ex srq
        ibv_ops_wr ops
        ibv_xrcd_init_attr xrcd
        ibv_alloc_dm_attr dm
        ibv_wq_init_attr wq_init
        ibv_wq_attr wq

    pv_layouts layout "pv_layout"
    size_t at "PV_AT" (...)

cdef extern from "pv_keys.h" nogil:
    struct pv_span:
        uint64_t base, length
        uint32_t key
        bint writable, mapped, foreign

    struct pv_region:
        pv_span span
        bint used

    struct pv_keys:
        pv_region **buckets

    bint pv_keys_init(pv_keys *keys)
    void pv_keys_add(pv_keys *keys, pv_region *region)
    void pv_keys_remove(pv_keys *keys, pv_region *region)
    bint pv_keys_find(pv_keys *keys, uint32_t key, pv_span *span)
    bint pv_keys_search(pv_keys *keys, uint64_t address, uint64_t length, pv_span *span)
    bint pv_covers(const pv_span *span, uint64_t address, uint64_t length)

cdef extern from "pv_queue.h" nogil:
    struct pv_queue:
        const pv_handle *handle
        ibv_qp *qp
        ibv_srq *srq
        ibv_wq *wq
        ibv_qp_ex *qp_ex
        uint32_t *spare
        pv_keys *keys
        void *slots
        uint32_t *slot_keys
        uint32_t depth, max_sge, max_inline, max_message, opcodes, plain_opcodes, tail, mask, srqn
        bint receives, datagram, xrc, signals_all, scatters
        pv_lock lock
        uint8_t first_error
        uint32_t resets
        ibv_wc hidden_failure

    bint pv_queue_allocate(pv_queue *queue)
    uint32_t pv_in_flight(const pv_queue *queue)
    bint pv_probing(const pv_queue *queue)
    bint pv_pending(const pv_queue *queue, uint32_t sequence)
    bint pv_last_use(pv_queue *queue, uint32_t key, const pv_handle *ah, uint32_t *sequence)
    bint pv_take_heard(pv_queue *queue)

cdef extern from "pv_shared.h" nogil:
    uint32_t pv_shared_uses(pv_queue *queue, uint32_t key, uint32_t *sequences)

cdef extern from "pv_post.h" nogil:
    enum:
        PV_WR_ATOMIC_WRITE, PV_WR_BIND_TYPE_1, PV_EX_WITH_ATOMIC_WRITE

    struct pv_rare:
        const pv_handle *mw
        const pv_handle *mr
        uint64_t address, length
        uint32_t access
        void *header
        uint16_t header_size, mss

    enum pv_trust:
        PV_ANY_KEY, PV_KNOWN_KEY, PV_HELD_BUFFER, PV_OWN_INLINE

    struct pv_request:
        uint64_t wr_id, remote_addr, compare_add, swap
        ibv_sge *sges
        const pv_handle *ah
        const pv_rare *rare
        uint32_t num_sge, opcode, flags, imm, rkey, remote_qpn, remote_qkey, remote_srqn

    struct pv_report:
        uint32_t posted, sge
        int error

    uint32_t pv_opcodes(int qp_type, uint64_t send_ops, bint tso)
    void pv_request_init(pv_request *request, uint64_t wr_id, ibv_sge *sges)
    uint32_t pv_plain_opcodes(const pv_queue *queue)
    int pv_post(pv_queue *queue, const pv_request *requests, uint32_t count, pv_trust trust, pv_report *report)
    int pv_post_whole(pv_queue *queue, const pv_request *requests, uint32_t count, pv_trust trust, pv_report *report,
                      uint32_t *fault)
    bint pv_post_probe(pv_queue *queue)

cdef extern from "pv_tags.h" nogil:
    int pv_post_tags(pv_queue *queue, ibv_ops_wr *ops, uint32_t count, pv_report *report)

cdef extern from "pv_events.h" nogil:
    struct pv_notices:
        uint32_t fault

    struct pv_table:
        pv_queue **queues

    struct pv_event:
        uint64_t element
        uint32_t type

    struct pv_device:
        const pv_verbs *verbs
        ibv_context *context
        pthread_mutex_t lock, shared_lock
        pv_notices notices
        pv_table shared

    void pv_never_block(int fd)
    void pv_wake(pv_device *device, const pv_notices *subject)
    void pv_free_sleepers(pv_device *device)
    void pv_read_async_events(pv_device *device)
    void pv_ask_event(pv_device *device, pv_notices *notices)

cdef extern from "pv_poll.h" nogil:
    struct pv_extras:
        uint64_t timestamp, wallclock
        ibv_wc_tm_info tm
        uint32_t flow_tag
        uint16_t cvlan

    struct pv_cq:
        ibv_cq_ex *ex
        uint64_t wc_flags
        pv_handle *handle
        pv_device *device
        ibv_cq *cq
        pv_notices notices
        pv_lock lock
        pv_table table
        ibv_wc *backlog

    bint pv_attach(pv_cq *cq, pv_queue *queue)
    int pv_poll(pv_cq *cq, ibv_wc *wcs, int max)
    int pv_poll_with(pv_cq *cq, ibv_wc *wcs, int max, pv_extras *extras)
    uint64_t pv_readable(const ibv_cq_ex *cq)
    bint pv_attach_shared(pv_device *device, pv_queue *queue)
    void pv_detach_shared(pv_device *device, pv_queue *queue)
    void pv_salvage(pv_cq *cq, pv_queue *queue)
    void pv_stash(pv_cq *cq, pv_queue *queue)
    void pv_abandon(pv_cq *cq, pv_queue *queue, bint detach)

cdef extern from "pv_wait.h" nogil:
    const int64_t PV_FOREVER

    struct pv_wait:
        int64_t timeout, spin, started, slept_until

    int pv_wait_completions(pv_cq *cq, ibv_wc *wcs, int max, pv_wait *wait)
    int pv_wait_event(pv_cq *cq, pv_wait *wait)
    int pv_wait_async_event(pv_handle *handle, pv_device *device, pv_event *event, pv_wait *wait)

cdef extern from "pv_script.h" nogil:
    struct pv_line:
        pass

    struct pv_script:
        pv_line *lines
        uint32_t count

    void pv_script_write(pv_script *script, const pv_request *requests, uint32_t count)
    int pv_post_script(pv_queue *queue, pv_script *script, const pv_request *requests, pv_report *report)

cdef extern from "pv_transfer.h" nogil:
    struct pv_transfer:
        const pv_request *requests
        uint32_t count, posted, last, fault, resets

    void pv_leave_transfer(pv_queue *queue, pv_cq *cq, const pv_transfer *transfer)
    int pv_run_transfer(pv_queue *queue, pv_cq *cq, pv_transfer *transfer, pv_wait *wait, pv_report *report)

cdef extern from "pv_python.h":
    PyObject *pv_big_lock

    bint pv_claim(int *flag)
    void pv_unclaim(int *flag)
    bint pv_any(PyObject *set, PyObject *other)
    object pv_new_plain(object type, size_t size)
    bint pv_read_int(object value, uint64_t most, uint64_t *result)
