# Tensors, through DLPack.

cdef dict INTEGER_FORMATS = {
    (DL_INT, 8): "b", (DL_INT, 16): "h", (DL_INT, 32): "i", (DL_INT, 64): "q",
    (DL_UINT, 8): "B", (DL_UINT, 16): "H", (DL_UINT, 32): "I", (DL_UINT, 64): "Q", (DL_BOOL, 8): "?",
}


@cython.internal
@cython.final
cdef class Tensor:
    """A tensor of any type. As a buffer, one in CPU memory is its bytes, in the order in which they lie."""
    cdef object capsule  # left unconsumed, so its own destructor frees the tensor
    cdef DLTensor *c
    cdef char *address
    cdef bint readonly
    cdef Py_ssize_t size

    def __getbuffer__(self, Py_buffer *view, int flags):
        PyBuffer_FillInfo(view, self, self.address, self.size, self.readonly, flags)

    cdef tuple layout(self):
        shape = [self.c.shape[i] for i in range(self.c.ndim)]
        strides = None if self.c.strides == NULL else [self.c.strides[i] for i in range(self.c.ndim)]
        return self.c.code, self.c.bits * self.c.lanes, shape, strides


cdef inline bint is_tensor(object source) except -1:
    return not PyObject_CheckBuffer(source) and hasattr(source, "__dlpack__")


cdef Tensor tensor_of(object source, bint or_cuda=False):
    cdef Tensor tensor = Tensor.__new__(Tensor)
    cdef DLManagedTensorVersioned *managed
    capsule = tensor.capsule = buffers.capsule_of(source)
    if PyCapsule_IsValid(capsule, "dltensor_versioned"):
        managed = <DLManagedTensorVersioned *>PyCapsule_GetPointer(capsule, "dltensor_versioned")
        if managed.major != 1:
            raise ArgumentError(f"the tensor uses DLPack {managed.major}; only version 1 is understood")
        if managed.flags & DL_IS_COPIED:
            raise ArgumentError("the tensor exported a copy of itself, which transfers would not share with it")
        tensor.c, tensor.readonly = &managed.dl_tensor, managed.flags & DL_READ_ONLY != 0
    elif PyCapsule_IsValid(capsule, "dltensor"):
        tensor.c = <DLTensor *>PyCapsule_GetPointer(capsule, "dltensor")
    else:
        raise ArgumentTypeError(f"__dlpack__() gave {type_name(capsule)}, not an unused DLPack capsule")
    if tensor.c.device_type not in (DL_CPU, DL_CUDA_HOST, DL_ROCM_HOST) and not (
            or_cuda and tensor.c.device_type == DL_CUDA):
        raise ArgumentError("the tensor is not in CPU memory; move it there, as with tensor.cpu(). "
                            + explain.GPU_CURES)
    tensor.address = <char *>b"" if tensor.c.data == NULL else <char *>tensor.c.data + tensor.c.byte_offset
    return tensor


cdef object view_of(object source):
    """A memoryview of a buffer or a tensor that is one run of plain bytes."""
    return memoryview(dense_tensor(source, False)) if is_tensor(source) else buffers.view_of(source)


def tensor_layout(tensor):
    """Returns (DLPack type code, bits an element, shape, strides in elements or None) of a CPU or CUDA tensor."""
    if not hasattr(tensor, "__dlpack__"):
        raise ArgumentTypeError(f"tensor must have __dlpack__(), and {type_name(tensor)} has not")
    return tensor_of(tensor, True).layout()


cdef Tensor dense_tensor(object source, bint or_cuda):
    cdef Tensor tensor = tensor_of(source, or_cuda)
    _, bits, shape, strides = tensor.layout()
    tensor.size = buffers.dense_size(shape, strides, bits)
    if tensor.size and tensor.c.data == NULL:
        raise ArgumentError("the tensor has a shape but no memory; pass one that holds its values")
    return tensor


cdef object integers_in(object source, str name):
    """A copy of a flat tensor of integers, which may have gaps, as a buffer; or the one number of a scalar."""
    cdef Tensor tensor = tensor_of(source)
    form = INTEGER_FORMATS.get((tensor.c.code, tensor.c.bits))
    if form is None or tensor.c.ndim > 1 or tensor.c.lanes != 1:
        raise ArgumentTypeError(f"{name} must be a flat tensor of integers; use tensor.long().flatten()")
    cdef Py_ssize_t size = tensor.c.bits // 8, row
    cdef Py_ssize_t count = min(tensor.c.shape[0], MAX_ITEMS + 1) if tensor.c.ndim else 1
    cdef Py_ssize_t step = size * (tensor.c.strides[0] if tensor.c.ndim and tensor.c.strides != NULL else 1)
    if count and tensor.c.data == NULL:
        raise ArgumentError(f"{name} has a shape but no memory; pass a tensor that holds its values")
    cdef bytearray copy = bytearray(count * size)
    cdef char *target = copy
    for row in range(count):
        memcpy(target + row * size, tensor.address + row * step, size)
    numbers = memoryview(copy).cast(form)
    return numbers if tensor.c.ndim else numbers[0]
