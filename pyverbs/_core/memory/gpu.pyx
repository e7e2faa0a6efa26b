# MRs of CUDA tensors. Requests name their bytes by the GPU's addresses, which the CPU must never follow.

cdef Memory gpu_memory(object source):
    cdef Tensor tensor = dense_tensor(source, True)
    if not tensor.size:
        raise ArgumentError(f"this {type_name(source)} is empty; an MR needs at least one byte")
    cdef Memory memory = bare_memory(0, tensor.size)
    memory.source, memory.guards, memory.writable = source, [tensor], not tensor.readonly
    return memory


cdef int register_on_gpu(MR mr, PD pd, Memory memory, uint32_t access) except -1:
    from pyverbs._support import cuda
    cdef Tensor tensor = <Tensor>memory.guards[0]
    cdef uint64_t address = <uintptr_t>tensor.address
    gpu = cuda.gpu(tensor.c.device_id)
    gpu.synchronize_copies(address)
    try:
        with gpu.dma_buf(address, memory.length) as (fd, offset):
            return register_gpu_range(mr, pd, memory, access, address, fd, offset)
    except PyverbsRDMAError as error:
        first = error.reason
    try:
        return register_gpu_range(mr, pd, memory, access, address, -1, 0)
    except PyverbsRDMAError as error:
        if error.error_code == c.ENOMEM:
            raise
        raise UnsupportedError(
            f"{pd.context.name} cannot reach this tensor on GPU {gpu.ordinal}. As a dma-buf: {first}. As peer memory: "
            f"{os.strerror(max(error.error_code, 0))}. For dma-buf use NVIDIA's open kernel modules, with CUDA 11.7 "
            "and Linux 5.12 or later; for peer memory run `modprobe nvidia-peermem`") from None


cdef int register_gpu_range(MR mr, PD pd, Memory memory, uint32_t access, uint64_t address, int fd,
                            uint64_t offset) except -1:
    cdef MRResource res = MRResource.__new__(MRResource)
    cdef Owner owner = res.prepare(pd, memory, access, ())
    cdef ibv_pd *domain = <ibv_pd *>res.pd.handle.object
    cdef uint64_t length = memory.length
    cdef int error
    res.base = address
    if fd >= 0:
        need_symbol(res.verbs.ibv_reg_dmabuf_mr, "ibv_reg_dmabuf_mr")
    elif pd.context.name == "shm0":  # which would take any address, and fail at the first request
        try:
            read_address(address, 1)
        except BoundsError:
            raise explain.cannot_register(pd.context, length, access, c.EFAULT) from None
    with nogil:
        error = pv_enter(&res.handle) or pv_created(
            &res.handle, res.register(domain, <char *><uintptr_t>address, length) if fd < 0 else
            res.verbs.ibv_reg_dmabuf_mr(domain, offset, length, address, fd, access))
    if res.failed(error):
        raise explain.cannot_register(pd.context, length, access, error) if fd < 0 else refused(
            res.pd.context, "register a dma-buf MR", error, "dma-buf MRs")
    return mr.finish(pd, owner)
