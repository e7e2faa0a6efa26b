# Posting and polling from Cython, inside `nogil`. include/pyverbs_api.h explains each name.

from libc.stdint cimport int64_t, uint8_t, uint16_t, uint32_t, uint64_t

cdef extern from "pyverbs_api.h":
    const char *PYVERBS_API_NAME
    enum:
        PYVERBS_API_VERSION
        PYVERBS_WRITE, PYVERBS_WRITE_WITH_IMM, PYVERBS_SEND, PYVERBS_SEND_WITH_IMM, PYVERBS_READ
        PYVERBS_COMPARE_SWAP, PYVERBS_FETCH_ADD
        PYVERBS_FENCE, PYVERBS_SIGNALED, PYVERBS_SOLICITED, PYVERBS_INLINE

    ctypedef struct pyverbs_queue
    ctypedef struct pyverbs_cq

    ctypedef struct pyverbs_buffer:
        uint64_t addr, length
        uint32_t key

    ctypedef struct pyverbs_request:
        uint64_t wr_id
        pyverbs_buffer local, remote
        uint64_t operand, swap
        uint32_t opcode, flags, imm

    ctypedef struct pyverbs_wc:
        uint64_t wr_id
        uint32_t status, opcode, vendor_err, byte_len, imm_data, qp_num, src_qp, wc_flags
        uint16_t pkey_index, slid
        uint8_t sl, dlid_path_bits

    ctypedef struct pyverbs_api:
        int version
        pyverbs_queue *(*sends)(object qp) except NULL
        pyverbs_queue *(*receives)(object target) except NULL
        pyverbs_cq *(*cq)(object cq) except NULL
        int (*buffer)(object memory, pyverbs_buffer *result) except -1
        int (*check)(int result) except -1
        int (*post)(pyverbs_queue *queue, const pyverbs_request *requests, uint32_t count,
                    uint32_t *posted) noexcept nogil
        int (*poll)(pyverbs_cq *cq, pyverbs_wc *wcs, int most) noexcept nogil
        int (*wait)(pyverbs_cq *cq, pyverbs_wc *wcs, int most, int64_t timeout_ns) noexcept nogil

    const pyverbs_api *pyverbs_import() except NULL
