# The layout of a DLPack capsule (ABI 1.x, and the unversioned one before it).

from libc.stdint cimport int32_t, int64_t, uint8_t, uint16_t, uint32_t, uint64_t

cdef struct DLTensor:
    void *data
    int32_t device_type, device_id, ndim
    uint8_t code, bits
    uint16_t lanes
    int64_t *shape
    int64_t *strides
    uint64_t byte_offset

cdef struct DLManagedTensorVersioned:
    uint32_t major, minor
    void *manager_ctx
    void *deleter
    uint64_t flags
    DLTensor dl_tensor

cdef enum:
    DL_READ_ONLY = 1
    DL_IS_COPIED = 2
    DL_INT = 0
    DL_UINT = 1
    DL_BOOL = 6
    DL_CPU = 1
    DL_CUDA = 2
    DL_CUDA_HOST = 3
    DL_ROCM_HOST = 11
