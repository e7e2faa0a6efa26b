# cython: language_level=3, auto_pickle=False, binding=False, embedsignature=True, embedsignature.format=clinic
# cython: always_allow_keywords=True, nonecheck=True, autotestdict=False, freethreading_compatible=True
"""The verbs objects. One extension, so that they reach each other's C state directly; a file for each."""

cimport cython
from cpython.buffer cimport PyBUF_FORMAT, PyBUF_ND, PyBUF_STRIDES, PyBUF_WRITABLE, PyObject_CheckBuffer
from cpython.bytes cimport PyBytes_FromStringAndSize
from cpython.exc cimport PyErr_CheckSignals
from cpython.list cimport PyList_New, PyList_SET_ITEM
from cpython.long cimport PyLong_AsLongLongAndOverflow, PyLong_Check
from cpython.memoryview cimport PyMemoryView_GET_BUFFER
from cpython.object cimport PyObject, PyObject_TypeCheck, PyTypeObject
from cpython.pycapsule cimport PyCapsule_GetPointer, PyCapsule_IsValid, PyCapsule_New
from cpython.pylifecycle cimport Py_IsInitialized
from cpython.ref cimport Py_INCREF
from libc cimport errno as c
from libc.stdint cimport (
    INT32_MAX, INT64_MAX, UINT8_MAX, UINT16_MAX, UINT32_MAX, UINT64_MAX,
    int64_t, uint8_t, uint16_t, uint32_t, uint64_t, uintptr_t,
)
from libc.stdlib cimport calloc, free
from libc.string cimport memcpy, memmove, memset
from posix.dlfcn cimport RTLD_LOCAL, RTLD_NOW, dlclose, dlerror, dlopen
from posix.mman cimport MAP_ANONYMOUS, MAP_FAILED, MAP_HUGETLB, MAP_PRIVATE, PROT_READ, PROT_WRITE, mmap, munmap

from dlpack cimport *
from fastpath cimport *
from libibverbs cimport *
from librdmacm cimport *
from pyverbs.capi cimport *

import os
import struct
from _thread import get_ident
from heapq import heappop, heappush
from operator import index as to_index

from pyverbs import libibverbs_enums as enums
from pyverbs._core import buffers, discovery, explain, names, quirks, routes, statuses, transitions, unbound
from pyverbs._core.errors import (
    ArgumentError, ArgumentTypeError, BoundsError, ClosedError, CQOverrunError, PyverbsRDMAError,
    QueueFullError, RangeError, UnsupportedError, WaitTimeoutError,
)

cdef object big_lock = object()  # stands in for the GIL where there is none; see pv_python.h
pv_big_lock = <PyObject *>big_lock

include "arguments.pyx"
include "base.pyx"
include "resource.pyx"
include "fields.pyx"
include "loader.pyx"
include "extension.pyx"
include "device.pyx"
include "device_attr.pyx"
include "context.pyx"
include "async_event.pyx"
include "pd.pyx"
include "parent_domain.pyx"
include "memory.pyx"
include "mr.pyx"
include "mr_foreign.pyx"
include "dm.pyx"
include "mw.pyx"
include "remote.pyx"
include "addr.pyx"
include "ah.pyx"
include "channel.pyx"
include "wc.pyx"
include "cq.pyx"
include "cq_ex.pyx"
include "wr.pyx"
include "request.pyx"
include "blocks.pyx"
include "batch.pyx"
include "queue.pyx"
include "post.pyx"
include "post_error.pyx"
include "xrcd.pyx"
include "srq.pyx"
include "tags.pyx"
include "wq.pyx"
include "qp_attr.pyx"
include "qp_resource.pyx"
include "qp_create.pyx"
include "qp.pyx"
include "qp_ex.pyx"
include "flow.pyx"
include "multicast.pyx"
include "endpoint.pyx"
include "connect.pyx"
include "keepalive.pyx"
include "c_api.pyx"
include "cm_channel.pyx"
include "cm_id.pyx"

pv_watch_forks()
