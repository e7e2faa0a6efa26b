# Lifetimes. What the user holds (a Handle) is separate from what the device holds (a Resource).
#
# Resources form a tree that the garbage collector cannot see, so it can never free one out of order.
# A resource is destroyed by close(), on itself or on an ancestor, or else once it has no owner and no child.

@cython.internal
@cython.no_gc
cdef class Resource:
    cdef pv_handle handle
    cdef const pv_verbs *verbs
    cdef str kind
    cdef tuple parents
    cdef dict children
    cdef Py_ssize_t owners
    cdef bint finished
    cdef bint goes_first  # its requests may use its siblings

    def __cinit__(self):
        pv_handle_init(&self.handle)
        self.parents = ()
        self.children = {}

    cdef Owner link(self, str kind, tuple parents):
        """Call before the creating verb, which runs inside our own handle: a parent's close() then waits for it."""
        cdef Resource parent
        cdef Owner owner = own(self)
        self.kind = kind
        self.parents = parents
        for parent in parents:
            parent.check_open()
            parent.children[self] = None
            self.verbs = parent.verbs
        return owner

    cdef int add_parent(self, Resource parent) except -1:
        parents = self.parents + (parent,)
        self.check_open()
        parent.check_open()
        self.parents = parents
        parent.children[self] = None
        return 0

    cdef int drop_parent(self, Resource parent) except -1:
        cdef list parents = list(self.parents)
        parents.remove(parent)
        self.parents = tuple(parents)
        if parent not in parents:
            parent.children.pop(self, None)
        return parent.collect()

    cdef object refusal(self, int state):
        if state == PV_FORKED:
            return ClosedError(f"this {self.kind} belongs to the process that forked this one; "
                               "open the device again in the child")
        return ClosedError(f"this {self.kind} is closed, by its own close() or with an object that it was "
                           "made from; make a new one")

    cdef inline int check_open(self) except -1:
        """While the GIL is then held, the C object stays valid."""
        cdef int state = pv_state(&self.handle)
        return self.failed(state) if state else 0

    cdef int failed(self, int result) except -1:
        """Takes what a verb inside pv_enter() gave. Raises if the handle was closing; else returns the errno, or 0."""
        if result < 0:
            raise self.refusal(result)
        return result

    cdef int on_closing(self) except -1:
        """No new caller can get in. Sends away those that are inside."""
        return 0

    cdef int destroy(self) noexcept nogil:
        return 0

    cdef int release(self) except -1:
        """The C object is gone. Lets go of the Python objects that it needed."""
        return 0

    cdef bint still_in_use(self) except -1:
        """Nobody owns it. If requests in flight use it, makes their queues its owners."""
        return False

    cdef int close(self) except -1:
        cdef Resource child
        cdef int error = 0
        cdef bint ours = not pv_inherited(&self.handle)
        if self.finished:
            return 0
        pv_mark_closing(&self.handle)
        if ours:
            self.on_closing()
        children = list(self.children)
        for child in children:
            if child.goes_first:
                child.close()
        for child in children:
            child.close()
        if ours:
            with nogil:
                pv_wait_for_callers(&self.handle)
                pthread_mutex_lock(&self.handle.lock)
                if self.handle.object != NULL:
                    error = self.destroy()
                    if error == -1:
                        error = c.errno
                    if not error:
                        self.handle.object = NULL
                pthread_mutex_unlock(&self.handle.lock)
        if error:
            raise explain.failure(f"close this {self.kind}", abs(error))
        return self.finish()

    cdef int finish(self) except -1:
        cdef Resource parent
        if self.finished:
            return 0
        self.finished = True
        for parent in self.parents:
            parent.children.pop(self, None)
        self.release()
        for parent in self.parents:
            parent.collect()
        return 0

    cdef int collect(self) except -1:
        if self.owners or self.children or self.finished:
            return 0
        if pv_inherited(&self.handle) or not self.still_in_use():
            self.close()
        return 0


@cython.internal
@cython.final
@cython.no_gc
cdef class Owner:
    """Keeps a resource open for as long as it lives."""
    cdef Resource resource

    def __dealloc__(self):
        # At exit the kernel frees everything, and other threads may be frozen inside a verb.
        if self.resource is not None and Py_IsInitialized():
            self.resource.owners -= 1
            self.resource.collect()


cdef Owner own(Resource resource):
    cdef Owner owner = Owner.__new__(Owner)
    owner.resource = resource
    resource.owners += 1
    return owner


cdef class Handle(PyverbsCM):
    """An object that lives on a device."""
    cdef Resource resource
    cdef Owner owner

    cdef int check_new(self) except -1:
        if self.resource is not None:
            raise ArgumentError(f"this {type(self).__name__} is already initialised; make a new one")
        return 0

    cdef int adopt(self, Owner owner) except -1:
        self.check_new()
        owner.resource.check_open()
        self.resource = owner.resource
        self.owner = owner
        return 0

    cdef int never_initialised(self) except -1:
        raise ClosedError(f"this {type(self).__name__} was never initialised; a subclass must call super().__init__()")

    cdef inline Resource live(self):
        if self.resource is None:
            self.never_initialised()
        self.resource.check_open()
        return self.resource

    cdef str describe(self):
        return ""

    def close(self):
        """Destroys this object and those made from it. Safe at any time, from any thread, more than once."""
        if allocating and get_ident() in allocating:
            raise ArgumentError("an allocator runs in the middle of a verb, and cannot close anything")
        if self.resource is not None:
            self.resource.close()

    @property
    def closed(self):
        """Whether it can no longer be used: it or a parent was closed, or it was inherited through fork()."""
        return self.resource is None or pv_state(&self.resource.handle) != PV_OK

    def __repr__(self):
        try:
            self.live()
            return f"<{type(self).__name__} {self.describe()}>"
        except ClosedError:
            return f"<{type(self).__name__} closed>"
