# The C headers of this folder, where each name is explained.

from cpython.object cimport PyObject
from libc.stdint cimport int64_t, uint8_t, uint16_t, uint32_t, uint64_t
from libibverbs cimport *
from pyverbs._core.providers.vendors cimport *

cdef extern from "<pthread.h>" nogil:
    ctypedef struct pthread_mutex_t:
        pass

    int pthread_mutex_init(pthread_mutex_t *lock, const void *attr)
    int pthread_mutex_lock(pthread_mutex_t *lock)
    int pthread_mutex_unlock(pthread_mutex_t *lock)

cdef extern from "<errno.h>":
    enum:
        ECANCELED

cdef extern from "<endian.h>" nogil:
    uint16_t be16toh(uint16_t value)
    uint32_t be32toh(uint32_t value)
    uint64_t be64toh(uint64_t value)
    uint32_t htobe32(uint32_t value)

cdef extern from "base/handle.h" nogil:
    enum:
        PV_OK, PV_CLOSED, PV_FORKED, PV_PROVIDER, PV_NOT_READY, PV_FULL, PV_BAD_OPCODE, PV_TOO_MANY_SGES
        PV_TOO_LONG, PV_BAD_INLINE, PV_UNKNOWN_KEY, PV_OUT_OF_BOUNDS, PV_READ_ONLY, PV_BAD_ADDRESS
        PV_OVERRUN, PV_DEVICE_GONE, PV_TIMED_OUT, PV_OTHER_CQ, PV_BAD_BIND
        PV_SHORT_ATOMIC, PV_SCATTERED, PV_FULL_UNSIGNALED, PV_NO_MEMORY, PV_BAD_FLAG, PV_CQ_FULL

    struct pv_handle:
        pthread_mutex_t lock
        void *object
        const void *domain
        void *uses

    int pv_watch_forks()
    void pv_handle_init(pv_handle *handle)
    bint pv_inherited(const pv_handle *handle)
    int pv_state(const pv_handle *handle)
    int pv_enter(pv_handle *handle)
    void pv_leave(pv_handle *handle)
    int pv_finish(pv_handle *handle, long result)
    int pv_created(pv_handle *handle, void *object)
    void pv_mark_closing(pv_handle *handle)
    void pv_wait_for_callers(pv_handle *handle)
    int64_t pv_now()
    int64_t pv_roughly_now()

cdef extern from "base/lock.h" nogil:
    struct pv_lock:
        pass

    void pv_spin_lock(pv_lock *lock)
    void pv_spin_unlock(pv_lock *lock)
    void pv_barrier(pv_lock *lock)

cdef extern from "base/newer.h" nogil:
    struct pv_dmah_init_attr:
        uint32_t comp_mask, cpu_id
        uint8_t ph, tph_mem_type

    struct pv_mr_init_attr:
        size_t length
        int access, fd
        uint64_t comp_mask, iova, fd_offset
        void *addr
        void *dmah
        void *buf

cdef extern from "base/loader.h" nogil:
    struct pv_verbs:
        ibv_device **(*ibv_get_device_list)(int *count) nogil
        void (*ibv_free_device_list)(ibv_device **devices) nogil
        uint64_t (*ibv_get_device_guid)(ibv_device *device) nogil
        int (*ibv_get_device_index)(ibv_device *device) nogil
        ibv_context *(*ibv_open_device)(ibv_device *device) nogil
        int (*ibv_close_device)(ibv_context *context) nogil
        int (*ibv_query_device)(ibv_context *context, ibv_device_attr *attr) nogil
        int (*ibv_query_gid)(ibv_context *context, uint8_t port, int index, ibv_gid *gid) nogil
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
        void *(*ibv_alloc_dmah)(ibv_context *context, pv_dmah_init_attr *attr) nogil
        int (*ibv_dealloc_dmah)(void *dmah) nogil
        ibv_mr *(*ibv_reg_mr_ex)(ibv_pd *pd, pv_mr_init_attr *attr) nogil
        void *(*ibv_alloc_buf)(ibv_pd *pd, size_t size, void **buf) nogil
        void (*ibv_free_buf)(void *buf) nogil
        ibv_mr *(*ibv_reg_buf_mr)(ibv_pd *pd, void *buf, void *address, size_t length, int access) nogil
        int (*ibv_export_buf_dmabuf_fd)(void *buf) nogil
        int (*ibv_dm_export_dmabuf_fd)(ibv_dm *dm) nogil
        int (*ibv_query_port_speed)(ibv_context *context, uint32_t port, uint64_t *speed) nogil

    const char *pv_bind_verbs(pv_verbs *table, void *library)
    int pv_query_port(const pv_verbs *verbs, ibv_context *context, uint8_t port, ibv_port_attr *attr, size_t size)
    int pv_query_device_ex(const pv_verbs *verbs, ibv_context *context, ibv_device_attr_ex *attr)
    ibv_qp *pv_create_qp_ex(ibv_context *context, ibv_qp_init_attr_ex *attr)
    ibv_srq *pv_create_srq_ex(ibv_context *context, ibv_srq_init_attr_ex *attr)
    bint pv_has_extensions(ibv_context *context)

cdef extern from "base/field.h" nogil:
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
        pv_dmah_init_attr dmah
        ibv_wq_init_attr wq_init
        ibv_wq_attr wq
        pv_efadv_device_attr efa_device
        pv_efadv_ah_attr efa_ah
        pv_efadv_mr_attr efa_mr
        pv_efadv_sq_depth_attr efa_sq
        pv_efadv_rq_depth_attr efa_rq
        pv_efadv_qp_init_attr efa_qp
        pv_efadv_cq_init_attr efa_cq
        pv_mlx5dv_context mlx5_device
        pv_mlx5dv_context_attr mlx5_open
        pv_mlx5dv_port mlx5_port
        pv_mlx5dv_cq_init_attr mlx5_cq
        pv_mlx5dv_qp_init_attr mlx5_qp

    pv_layouts layout "pv_layout"
    size_t at "PV_AT" (...)

cdef extern from "base/interpreter.h":
    bint pv_get_int64s(object source, Py_ssize_t most, Py_buffer *view)
    ctypedef PyObject *(*pv_method)(PyObject *self, PyObject **args, Py_ssize_t count, PyObject *keywords) noexcept

    const bint PV_HAS_GIL
    PyObject *pv_big_lock
    PyObject *Py_True
    PyObject *Py_False

    void without_big_lock "pv_without_big_lock" ()
    bint pv_claim(int *flag)
    void pv_unclaim(int *flag)
    void *pv_release_gil(bint release)
    void pv_take_gil(void *thread)
    PyObject *pv_new_none()
    PyObject *pv_new_int "PyLong_FromLong" (long value)
    pv_method pv_add_shortcut(object type, const char *name, void *shortcut)
    object pv_new_plain(object type, size_t size)
    bint pv_read_int(object value, uint64_t most, uint64_t *result)

cdef extern from "device/gids.h" nogil:
    int pv_query_gid_ex(const pv_verbs *verbs, ibv_context *context, uint32_t port, uint32_t index,
                        ibv_gid_entry *entry, uint32_t flags)
    ssize_t pv_query_gid_table(const pv_verbs *verbs, ibv_context *context, uint32_t ports, ibv_gid_entry *entries,
                               size_t room, uint32_t flags)
