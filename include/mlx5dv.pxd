# The part of <infiniband/mlx5dv.h> that the binding uses.

from libc.stdint cimport uint32_t, uint64_t

cdef extern from "<infiniband/mlx5dv.h>" nogil:
    enum:
        MLX5DV_QP_INIT_ATTR_MASK_QP_CREATE_FLAGS, MLX5DV_QP_CREATE_DISABLE_SCATTER_TO_CQE

    struct mlx5dv_qp_init_attr:
        uint64_t comp_mask
        uint32_t create_flags
