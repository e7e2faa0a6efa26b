# The one inline function of <infiniband/mlx5dv.h> that the binding uses. The rest is in _core/providers/vendors.h.

from libc.stdint cimport uint64_t

cdef extern from "<infiniband/mlx5dv.h>" nogil:
    struct mlx5dv_clock_info:
        pass

    uint64_t mlx5dv_ts_to_ns(mlx5dv_clock_info *clock_info, uint64_t device_timestamp)
