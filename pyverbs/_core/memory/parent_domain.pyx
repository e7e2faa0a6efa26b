# Parent domains: a PD whose queues take their memory from the caller's allocator.

cdef list allocating = []  # the threads that are inside an allocator


cdef class ParentDomainContext(PyverbsObject):
    """An allocator: alloc_func(pd, context, size, alignment, resource_type) returns an address, which nothing
    can check, and free_func(pd, context, address, resource_type) takes it back. `context` is this object.

    Attributes:
        pd: The PD that both functions get as their first argument.
        alloc_func: Called when the provider needs memory for a queue. None, 0 or an exception counts as a failure.
        free_func: Called when the provider is done with such memory.
        user_data: Any object of yours, for the two functions to share.
    """
    cdef readonly PD pd
    cdef readonly object alloc_func, free_func
    cdef public object user_data

    def __init__(self, pd, alloc_func, free_func, user_data=None):
        expect(pd, PD, "pd")
        if not callable(alloc_func) or not callable(free_func):
            raise ArgumentTypeError("alloc_func and free_func must be functions")
        self.pd, self.alloc_func, self.free_func, self.user_data = pd, alloc_func, free_func, user_data

    def __repr__(self):
        return f"ParentDomainContext({self.pd!r}, {self.alloc_func!r}, {self.free_func!r})"


cdef class ParentDomainInitAttr(PyverbsObject):
    """What ParentDomain() is made from.

    Attributes:
        pd: The PD that the parent domain stands for.
        pd_context: The ParentDomainContext that allocates, or None to leave that to the provider.
        comp_mask: IBV_PARENT_DOMAIN_INIT_ATTR_* bits. Those for an allocator are set when `pd_context` is given.
    """
    cdef readonly PD pd
    cdef readonly ParentDomainContext pd_context
    cdef readonly uint32_t comp_mask

    def __init__(self, pd, pd_context=None, comp_mask=0):
        expect(pd, PD, "pd")
        self.comp_mask = as_u32(comp_mask, "comp_mask")
        self.pd, self.pd_context = pd, optional(pd_context, ParentDomainContext, "pd_context")
        if pd_context is not None:
            self.comp_mask |= ALLOCATOR_MASK

    def __repr__(self):
        return f"ParentDomainInitAttr({self.pd!r}, {self.pd_context!r})"


cdef uint32_t ALLOCATOR_MASK = IBV_PARENT_DOMAIN_INIT_ATTR_ALLOCATORS | IBV_PARENT_DOMAIN_INIT_ATTR_PD_CONTEXT


@cython.internal
@cython.final
@cython.no_gc
cdef class ParentDomainResource(PDResource):
    cdef ParentDomainContext allocator

    cdef int release(self) except -1:
        self.allocator = None
        return 0


cdef object call_allocator(object function, ParentDomainContext allocator, tuple arguments):
    thread = get_ident()
    allocating.append(thread)
    try:
        return function(allocator.pd, allocator, *arguments)
    finally:
        allocating.remove(thread)


# An exception in either is printed, and for an allocation counts as failure.
cdef void *allocate_for(ibv_pd *pd, void *allocator, size_t size, size_t alignment, uint64_t kind) noexcept with gil:
    cdef ParentDomainContext context = <ParentDomainContext>allocator
    address = call_allocator(context.alloc_func, context, (size, alignment, kind))
    return <void *><uintptr_t>as_u64(0 if address is None else address, "the result of alloc_func")


cdef void free_for(ibv_pd *pd, void *allocator, void *address, uint64_t kind) noexcept with gil:
    cdef ParentDomainContext context = <ParentDomainContext>allocator
    call_allocator(context.free_func, context, (<uintptr_t>address, kind))


cdef class ParentDomain(PD):
    """Stands wherever its PD does, and shares that PD's MRs."""

    def __init__(self, context, attr):
        self.check_new()
        expect(context, Context, "context")
        expect(attr, ParentDomainInitAttr, "attr")
        expect(attr.pd, PD, "attr.pd")
        cdef uint32_t mask = known_bits(attr.comp_mask, (0 if attr.pd_context is None else ALLOCATOR_MASK)
                                        | enums.IBV_PARENT_DOMAIN_INIT_ATTR_ALLOW_CC_UNPROTECTED_ALLOC, "comp_mask")
        cdef ParentDomainResource res = ParentDomainResource.__new__(ParentDomainResource)
        cdef ibv_parent_domain_init_attr init
        cdef int error
        res.context, res.allocator, res.goes_first = (<Context>context).res(), attr.pd_context, True
        cdef PDResource base = <PDResource>same_context(attr.pd, res.context)
        res.keys = base.keys
        cdef Owner owner = res.link("ParentDomain", (base,))
        memset(&init, 0, sizeof(init))
        init.pd, init.comp_mask = <ibv_pd *>base.handle.object, mask
        if res.allocator is not None:
            init.pd_context, init.alloc, init.free = <void *>res.allocator, allocate_for, free_for
        with nogil:
            error = pv_enter(&res.handle) or pv_created(
                &res.handle, ibv_alloc_parent_domain(res.context.device.context, &init))
        if res.failed(error):
            unprotected = mask & ~ALLOCATOR_MASK and error in (c.EINVAL, c.EOPNOTSUPP)
            raise refused(res.context, "allocate a parent domain", c.EOPNOTSUPP if unprotected else error,
                          "unprotected memory for confidential guests" if unprotected else
                          "parent domains" if res.allocator is None else "parent domains with an allocator")
        self.adopt(owner)
        self.context = context
