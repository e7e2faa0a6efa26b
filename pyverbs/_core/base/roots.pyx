# The roots of the class tree.

cdef class PyverbsObject:
    """The base of every class here. Each is a context manager; one that owns nothing does nothing on exit."""
    cdef object __weakref__

    def __init__(self):
        pass

    def __enter__(self):
        return self

    def __exit__(self, exc_type, exc_value, traceback):
        pass

    @property
    def logger(self):
        """The `logging` logger that is named after the object's class."""
        import logging  # late: it costs more than the rest of the import
        return logging.getLogger(type(self).__name__)

    def set_log_level(self, val):
        """Sets the level of `logger`, which is for subclasses: the package itself logs nothing."""
        self.logger.setLevel(val)


cdef class PyverbsCM(PyverbsObject):
    """An object that is closed at the end of a `with` block."""

    def __exit__(self, exc_type, exc_value, traceback):
        self.close()

    def close(self):
        """Does nothing here. A class that owns something frees it in its own close()."""


def PyverbsRDMAErrno(msg):
    """Returns a PyverbsRDMAError for this thread's current errno."""
    cdef int error = c.errno
    return PyverbsRDMAError(msg, error)


cdef void publish(type kind, const char *name) noexcept:
    """Makes pickles name a class by its public path, so that they outlive a move of the private one."""
    (<PyTypeObject *>kind).tp_name = name
