# cython: language_level=3, auto_pickle=False, binding=False, embedsignature=True, embedsignature.format=clinic
# cython: always_allow_keywords=True, nonecheck=True, autotestdict=False, freethreading_compatible=True
"""The verbs objects. One extension, so that they reach each other's C state directly; a file for each."""

cimport cython
from cpython.buffer cimport (
    PyBUF_FORMAT, PyBUF_ND, PyBUF_STRIDES, PyBUF_WRITABLE, PyBuffer_FillInfo, PyBuffer_Release, PyObject_CheckBuffer,
)
from cpython.bytes cimport PyBytes_FromStringAndSize
from cpython.exc cimport PyErr_CheckSignals
from cpython.float cimport PyFloat_AS_DOUBLE
from cpython.list cimport PyList_New, PyList_SET_ITEM
from cpython.long cimport PyLong_AsLongLongAndOverflow, PyLong_Check
from cpython.memoryview cimport PyMemoryView_GET_BUFFER
from cpython.object cimport PyObject, PyObject_TypeCheck, PyTypeObject
from cpython.pycapsule cimport PyCapsule_GetPointer, PyCapsule_IsValid, PyCapsule_New
from cpython.pylifecycle cimport Py_IsInitialized
from cpython.ref cimport Py_DECREF, Py_INCREF
from cpython.tuple cimport PyTuple_GET_ITEM, PyTuple_GET_SIZE
from libc cimport errno as c
from libc.stdint cimport (
    INT32_MAX, INT64_MAX, UINT8_MAX, UINT16_MAX, UINT32_MAX, UINT64_MAX,
    int64_t, uint8_t, uint16_t, uint32_t, uint64_t, uintptr_t,
)
from libc.stdlib cimport calloc, free, malloc
from libc.string cimport memcpy, memmove, memset
from posix.dlfcn cimport RTLD_LOCAL, RTLD_NOW, dlclose, dlerror, dlopen
from posix.mman cimport MAP_ANONYMOUS, MAP_FAILED, MAP_HUGETLB, MAP_PRIVATE, PROT_READ, PROT_WRITE, mmap, munmap

from dlpack cimport *
from libibverbs cimport *
from librdmacm cimport *
from mlx5dv cimport *
from pyverbs._core.base.base cimport *
from pyverbs._core.cm.cm cimport *
from pyverbs._core.datapath.datapath cimport *
from pyverbs._core.providers.vendors cimport *
from pyverbs.capi cimport *

import os
import struct
from _thread import get_ident
from collections import OrderedDict

from pyverbs import libibverbs_enums as enums
from pyverbs._core.address import routes
from pyverbs._core.base import discovery, names
from pyverbs._core.diagnostics import explain, statuses
from pyverbs._core.providers import left_out, quirks
from pyverbs._core.queues import transitions
from pyverbs._support import buffers, checks
from pyverbs._support.errors import (
    ArgumentError, ArgumentTypeError, BoundsError, ClosedError, CQOverrunError, PyverbsRDMAError,
    QueueFullError, RangeError, UnsupportedError, WaitTimeoutError,
)

cdef object big_lock = object()  # stands in for the GIL where there is none; see base/interpreter.h
pv_big_lock = <PyObject *>big_lock

# What every object stands on
include "base/arguments.pyx"
include "base/roots.pyx"
include "base/resource.pyx"
include "base/fields.pyx"
include "base/loader.pyx"
include "base/extension.pyx"

# Devices
include "device/device.pyx"
include "device/device_attr.pyx"
include "device/context.pyx"
include "device/async_event.pyx"

# How providers differ
include "providers/limits.pyx"
include "providers/transports.pyx"

# Protection domains and memory
include "memory/pd.pyx"
include "memory/parent_domain.pyx"
include "memory/tensors.pyx"
include "memory/backing.pyx"
include "memory/mr.pyx"
include "memory/mr_foreign.pyx"
include "memory/buf.pyx"
include "memory/mr_ex.pyx"
include "memory/gpu.pyx"
include "memory/dm.pyx"
include "memory/mw.pyx"
include "memory/remote.pyx"

# Addresses and paths
include "address/addr.pyx"
include "address/ah.pyx"
include "address/endpoint.pyx"
include "address/connect.pyx"
include "address/peers.pyx"

# Completions
include "completion/channel.pyx"
include "completion/wc.pyx"
include "completion/cq.pyx"
include "completion/cq_ex.pyx"

# Work requests, and posting them
include "requests/wr.pyx"
include "requests/request.pyx"
include "requests/blocks.pyx"
include "requests/batch.pyx"
include "requests/post.pyx"
include "requests/awaited.pyx"
include "requests/pages.pyx"
include "requests/post_error.pyx"

# Queues
include "queues/queue.pyx"
include "queues/xrcd.pyx"
include "queues/srq.pyx"
include "queues/tags.pyx"
include "queues/wq.pyx"
include "queues/qp_attr.pyx"
include "queues/qp_resource.pyx"
include "queues/qp_create.pyx"
include "queues/qp_state.pyx"
include "queues/qp.pyx"
include "queues/qp_ex.pyx"
include "queues/multicast.pyx"
include "queues/keepalive.pyx"

# The vendors' own verbs
include "providers/efa.pyx"
include "providers/mlx5.pyx"
include "providers/mlx5_qp.pyx"

# Flow steering
include "flow/flow.pyx"

# RDMA CM
include "cm/channel.pyx"
include "cm/id.pyx"

# For other extensions
include "c_api.pyx"

# Last, since it changes the methods of classes above
include "requests/shortcuts.pyx"

pv_watch_forks()
