# The part of <rdma/rdma_cma.h> that the binding uses, as the table that pv_loader.h fills.

from libibverbs cimport ibv_context

cdef extern from "pv_loader.h" nogil:
    struct pv_cm:
        ibv_context **(*rdma_get_devices)(int *count) nogil
        void (*rdma_free_devices)(ibv_context **contexts) nogil

    const char *pv_bind_cm(pv_cm *table, void *library)
