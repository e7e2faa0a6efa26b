# What the extended verbs share: masks, refusals, and checks on the objects that they combine.

cdef str NO_SUCH_HANDLE = "the shared context has no such object; pass the `handle` of one that is open"


cdef uint64_t known_bits(object value, object known, str name) except? 0xbad:
    """`known` is a mask or an enum of flags. A bit that we do not know could need data that we do not pass."""
    cdef uint64_t bits = as_u64(value, name), unknown = bits
    for flag in [known] if isinstance(known, int) else known:
        unknown &= ~<uint64_t>flag
    if unknown:
        raise UnsupportedError(f"{name} has bits that this build of pyverbs does not know ({unknown:#x}); "
                               "leave them out")
    return bits


cdef object refused(ContextResource context, str action, int error, str feature, str cause=None):
    """The error for a verb that a device may lack."""
    cdef bint library_can = pv_state(&context.handle) != PV_OK or pv_has_extensions(context.device.context)
    return explain.extended(action, error, feature, library_can, cause)


cdef Resource same_context(Handle part, ContextResource context):
    cdef Resource res = part.live(), root = res
    while root.parents:
        root = root.parents[0]
    if root is not context:
        raise explain.failure(f"use this {res.kind}", c.EINVAL,
                              "the objects belong to different Contexts; make them all from the same one")
    return res


cdef object needed(object value, uint64_t wanted, str name, str bit):
    """Returns the member that a bit of a comp_mask stands for, or None if the bit is clear."""
    if wanted and value is None:
        raise explain.failure("use these attributes", c.EINVAL, f"comp_mask has {bit}, but {name} is None; set it")
    return value if wanted else None


cdef inline void *object_of(Handle part) noexcept:
    """For a parent that link() has just seen open."""
    return NULL if part is None else part.resource.handle.object


cdef int unimport(Handle part, bint imported) except -1:
    if not imported and not part.closed:
        raise ArgumentError(f"this {type(part).__name__} was not imported; close() it instead")
    part.close()
    return 0
