# Opening the libraries, at the first call that needs one.

@cython.internal
@cython.final
cdef class Backend:
    """One implementation of the verbs ABI. It is never unloaded: resources point into its tables."""
    cdef str name
    cdef pv_verbs verbs
    cdef pv_cm cm
    cdef bint has_cm

    cdef int load(self, str soname, bint cm) except -1:
        cdef void *library
        cdef const char *missing
        cdef const char *path
        cdef list reasons = []
        for candidate in discovery.library_paths(self.name, soname):
            encoded = os.fsencode(candidate)
            path = encoded
            library = dlopen(path, RTLD_NOW | RTLD_LOCAL)
            if library == NULL:
                reasons.append(os.fsdecode(<bytes>dlerror()))
                continue
            missing = pv_bind_cm(&self.cm, library) if cm else pv_bind_verbs(&self.verbs, library)
            if missing == NULL:
                return 0
            dlclose(library)
            reasons.append(f"{candidate} lacks {missing.decode()}")
        raise discovery.no_library(soname, reasons)

    cdef const pv_cm *load_cm(self) except NULL:
        if not self.has_cm:
            self.load("librdmacm.so.1", True)
            self.has_cm = True
        return &self.cm


cdef dict backends = {}


cdef Backend backend_for(object device_name):
    cdef Backend backend
    name = discovery.backend_name(device_name)
    if name not in backends:
        backend = Backend.__new__(Backend)
        backend.name = name
        backend.load("libibverbs.so.1", False)
        backends.setdefault(name, backend)
    return backends[name]


cdef int need_symbol(void *function, str name) except -1:
    if function == NULL:
        raise UnsupportedError(f"this host's libibverbs lacks {name}; upgrade rdma-core", in_library=True)
    return 0


def fork_init():
    """Asks libibverbs to keep registered memory from a forked child. Kernels from 5.12 on need no such help."""
    cdef int error = backend_for(None).verbs.ibv_fork_init()
    if error:
        raise explain.failure("initialise fork support", error, "call fork_init() before registering any memory")


def is_fork_initialized():
    """Returns an ibv_fork_status."""
    cdef Backend backend = backend_for(None)
    need_symbol(backend.verbs.ibv_is_fork_initialized, "ibv_is_fork_initialized")
    return backend.verbs.ibv_is_fork_initialized()
