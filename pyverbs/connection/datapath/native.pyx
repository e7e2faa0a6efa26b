# cython: language_level=3, auto_pickle=False, binding=False, autotestdict=False, freethreading_compatible=True
"""A connection's calls. They are compiled so that no signal handler can run between two of their statements."""

cimport cython
from cpython.buffer cimport (
    PyBUF_FULL_RO, PyBuffer_FillInfo, PyBuffer_IsContiguous, PyBuffer_Release, PyObject_CheckBuffer, PyObject_GetBuffer,
)
from cpython.bytes cimport PyBytes_AS_STRING, PyBytes_FromStringAndSize, PyBytes_GET_SIZE
from cpython.exc cimport PyErr_CheckSignals
from cpython.mem cimport PyMem_Free, PyMem_Malloc
from cpython.object cimport PyObject
from libc cimport errno as c
from libc.stdint cimport INT64_MIN, UINT64_MAX, int64_t, uint32_t, uint64_t, uintptr_t
from libc.string cimport memcpy, strchr
from posix.time cimport CLOCK_MONOTONIC, itimerspec, timespec
from posix.uio cimport iovec
from posix.unistd cimport close, read

from pyverbs.capi cimport *
from pyverbs.connection.datapath.declarations cimport *

import errno
import resource
import weakref
from collections import OrderedDict, deque

from pyverbs import libibverbs_enums as e
from pyverbs import librdmacm_enums as ce
from pyverbs._support import buffers, checks
from pyverbs._support.errors import (
    ArgumentError, ArgumentTypeError, BoundsError, ClosedError, PyverbsError, PyverbsRDMAError, PyverbsUserError,
    QueueFullError, UnsupportedError, WaitTimeoutError,
)
from pyverbs.cmid import CMEventChannel, ResetError
from pyverbs.connection.errors import (
    BufferTooShortError, DescriptorError, EndOfMessagesError, PeerClosedError, ProtocolError,
)
from pyverbs.cq import WC
from pyverbs.mr import MR, MRSlice, RemoteBuffer

cdef extern from "Python.h":
    PyObject **PySequence_Fast_ITEMS(object sequence)

cdef const pyverbs_api *api = pyverbs_import()

REVISION = C_REVISION
SEND_DEPTH = C_SEND_DEPTH
RECV_DEPTH = RECEIVES_0
MOST_INLINE = C_MOST_INLINE


cdef int64_t nanoseconds(object seconds, str name) except -1:
    if seconds is None:
        return FOREVER
    cdef double span = seconds if type(seconds) is float or type(seconds) is int and 0 <= seconds < 1000000000 else -1
    if not span >= 0:
        span = checks.seconds(seconds, name)
    return FOREVER if span > 9e9 else <int64_t>(span * 1e9)


def identities(list objects not None):
    """Bytes that are equal for two lists of the same objects, made without touching any of those."""
    with cython.critical_section(objects):
        return PyBytes_FromStringAndSize(<char *>PySequence_Fast_ITEMS(objects), len(objects) * sizeof(PyObject *))


include "views.pyx"
include "monitor.pyx"
include "connection.pyx"
include "calls.pyx"
include "messages.pyx"
include "loop.pyx"
