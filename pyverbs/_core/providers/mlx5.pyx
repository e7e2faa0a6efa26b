# libmlx5's own verbs. libibverbs has loaded it if there is such a device.

cdef extern from "<dlfcn.h>":
    enum:
        RTLD_NOLOAD

ctypedef ibv_qp *(*mlx5dv_create_qp_verb)(ibv_context *, ibv_qp_init_attr_ex *, mlx5dv_qp_init_attr *) noexcept nogil

cdef mlx5dv_create_qp_verb mlx5dv_create_qp = NULL


cdef bint load_mlx5() noexcept:
    global mlx5dv_create_qp
    cdef void *library
    if mlx5dv_create_qp == NULL:
        library = dlopen("libmlx5.so.1", RTLD_NOW | RTLD_NOLOAD)
        if library != NULL:
            mlx5dv_create_qp = <mlx5dv_create_qp_verb>dlsym(library, "mlx5dv_create_qp")
    return mlx5dv_create_qp != NULL


cdef ibv_qp *create_qp_without_scatter(ibv_context *context, ibv_qp_init_attr_ex *init) noexcept nogil:
    cdef mlx5dv_qp_init_attr vendor
    memset(&vendor, 0, sizeof(vendor))
    vendor.comp_mask = MLX5DV_QP_INIT_ATTR_MASK_QP_CREATE_FLAGS
    vendor.create_flags = MLX5DV_QP_CREATE_DISABLE_SCATTER_TO_CQE
    return mlx5dv_create_qp(context, init, &vendor)
