# The commonest calls, without the cost of Cython's parsing of arguments.
#
# Each shortcut stands in the method table in place of its method. It takes the arguments as they come, and calls the
# method for any that it does not know at a glance, and for any at fault. So the methods alone say what is allowed.

# Called as this, a function that raises adds no second line to the traceback.
ctypedef PyObject *(*QuickPost)(PyObject *, PyObject **, Py_ssize_t, PyObject *, uint32_t, pv_method) noexcept

cdef pv_method general_send, general_write, general_read, general_post_send, general_poll, general_poll_into

cdef str WR_ID = "wr_id", WAIT = "wait", TIMEOUT = "timeout", SIGNALED = "signaled", IMM = "imm"  # all interned


@cython.nonecheck(False)
cdef inline bint quick_sge(PyObject *local, ibv_sge *sge) noexcept:
    if type(<object>local) is not MRSlice or (<MRSlice>local).resource is None:
        return False
    sge.addr = (<MRSlice>local).resource.base + (<MRSlice>local).offset
    sge.length = <uint32_t>(<MRSlice>local).length
    sge.lkey = (<MRSlice>local).resource.region.span.key
    return (<MRSlice>local).length - 1 < UINT32_MAX and not pv_state(&(<MRSlice>local).resource.handle)


cdef inline bint quick_options(PyObject **values, PyObject *keywords, pv_request *request, int64_t *span) noexcept:
    cdef double timeout = -1
    cdef uint64_t number
    cdef PyObject *name
    cdef PyObject *value
    cdef Py_ssize_t i
    for i in range(PyTuple_GET_SIZE(<object>keywords)):
        name, value = PyTuple_GET_ITEM(<object>keywords, i), values[i]
        if name == <PyObject *>WR_ID:
            if not pv_read_int(<object>value, UINT64_MAX, &request.wr_id):
                return False
        elif name == <PyObject *>WAIT and value == Py_True:
            span[0] = PV_FOREVER
        elif name == <PyObject *>SIGNALED and (value == Py_True or value == Py_False):
            request.flags = IBV_SEND_SIGNALED * (value == Py_True)
        elif name == <PyObject *>TIMEOUT and pv_read_int(<object>value, UINT32_MAX, &number):
            timeout = number
        elif name == <PyObject *>TIMEOUT and type(<object>value) is float:
            timeout = PyFloat_AS_DOUBLE(<object>value)
            if not 0 <= timeout <= UINT32_MAX:
                return False
        elif name == <PyObject *>IMM and request.opcode != IBV_WR_RDMA_READ and pv_read_int(
                <object>value, UINT32_MAX, &number):
            request.opcode = IBV_WR_SEND_WITH_IMM if request.opcode == IBV_WR_SEND else IBV_WR_RDMA_WRITE_WITH_IMM
            request.imm = htobe32(number)
        else:
            return False
    if span[0] == NO_WAIT:
        return timeout < 0
    if timeout >= 0:
        span[0] = <int64_t>(timeout * 1e9)
    return request.flags != 0


@cython.nonecheck(False)
cdef PyObject *quick_post(PyObject *self, PyObject **args, Py_ssize_t count, PyObject *keywords, uint32_t opcode,
                          pv_method general) except NULL:
    cdef int64_t span = NO_WAIT
    cdef pv_request request
    cdef pv_post_status report
    cdef ibv_sge sge
    cdef int outcome
    if count != 1 + (opcode != IBV_WR_SEND) or (<QP>self).sends is None or not quick_sge(args[0], &sge):
        return general(self, args, count, keywords)
    pv_request_init(&request, 0, &sge)
    request.opcode, request.flags, request.num_sge = opcode, IBV_SEND_SIGNALED, 1
    if count == 2:
        if type(<object>args[1]) is not RemoteBuffer or sge.length > (<RemoteBuffer>args[1]).length:
            return general(self, args, count, keywords)
        request.remote_addr, request.rkey = (<RemoteBuffer>args[1]).addr, (<RemoteBuffer>args[1]).rkey
    elif (<QP>self).datagram:
        return general(self, args, count, keywords)
    if keywords != NULL and not quick_options(args + count, keywords, &request, &span):
        return general(self, args, count, keywords)
    if span != NO_WAIT:
        post_and_wait(<QP>self, &request, PV_KNOWN_KEY, span)
        return pv_new_none()
    cdef pv_queue *queue = &(<QP>self).sends.c
    cdef void *thread = pv_release_gil(not (<QP>self).hold_gil)
    outcome = pv_post_one_send(queue, &request, PV_KNOWN_KEY, &report)
    pv_take_gil(thread)
    if outcome:
        post_again(<QP>self, queue, &request, 1, PV_KNOWN_KEY, outcome, &report)
    return pv_new_none()


cdef PyObject *quick_send(PyObject *self, PyObject **args, Py_ssize_t count, PyObject *keywords) noexcept:
    return (<QuickPost>quick_post)(self, args, count, keywords, IBV_WR_SEND, general_send)


cdef PyObject *quick_write(PyObject *self, PyObject **args, Py_ssize_t count, PyObject *keywords) noexcept:
    return (<QuickPost>quick_post)(self, args, count, keywords, IBV_WR_RDMA_WRITE, general_write)


cdef PyObject *quick_read(PyObject *self, PyObject **args, Py_ssize_t count, PyObject *keywords) noexcept:
    return (<QuickPost>quick_post)(self, args, count, keywords, IBV_WR_RDMA_READ, general_read)


@cython.nonecheck(False)
cdef PyObject *quick_post_send(PyObject *self, PyObject **args, Py_ssize_t count, PyObject *keywords) except NULL:
    if count != 1 or keywords != NULL or type(<object>args[0]) is not SendWR or (<QP>self).sends is None:
        return general_post_send(self, args, count, keywords)
    cdef PyObject *wr = args[0]
    if ((<SendWR>wr).next is not None or (<SendWR>wr).ah is not None or (<SendWR>wr).extra is not None
            or (<SendWR>wr).c.num_sge != 1 or not (<SendWR>wr).c.sges.length):
        return general_post_send(self, args, count, keywords)
    cdef pv_request request = (<SendWR>wr).c  # copies, as in post_chain()
    cdef ibv_sge sge = request.sges[0]
    cdef pv_queue *queue = &(<QP>self).sends.c
    cdef pv_post_status report
    request.sges = &sge
    cdef void *thread = pv_release_gil(not (<QP>self).hold_gil)
    cdef int outcome = pv_post_one_send(queue, &request, PV_ANY_KEY, &report)
    pv_take_gil(thread)
    if outcome:
        post_again(<QP>self, queue, &request, 1, PV_ANY_KEY, outcome, &report)
    return pv_new_none()


@cython.nonecheck(False)
cdef PyObject *quick_poll(PyObject *self, PyObject **args, Py_ssize_t count, PyObject *keywords) except NULL:
    """For one completion, which is the default."""
    cdef uint64_t wanted = 1
    cdef ibv_wc wc
    if (count > 1 or keywords != NULL or (<CQ>self).resource is None
            or count and not (pv_read_int(<object>args[0], 1, &wanted) and wanted)):
        return general_poll(self, args, count, keywords)
    cdef pv_cq *cq = &(<CQResource>(<CQ>self).resource).c
    pv_clear_wcs(&wc, 1)
    cdef void *thread = pv_release_gil(not (<CQ>self).hold_gil)
    cdef int found = pv_poll(cq, &wc, 1)
    pv_take_gil(thread)
    if found < 0:
        raise (<CQResource>(<CQ>self).resource).poll_error(found)
    result = (1, [wc_of(&wc)]) if found else (0, [])
    if pv_any_released(cq.device):
        release_held(cq.device)
    Py_INCREF(result)
    return <PyObject *>result


@cython.nonecheck(False)
cdef PyObject *quick_poll_into(PyObject *self, PyObject **args, Py_ssize_t count, PyObject *keywords) except NULL:
    if (count != 1 or keywords != NULL or type(<object>args[0]) is not Completions or (<CQ>self).resource is None
            or (<Completions>args[0]).source is not (<CQ>self).resource or not pv_claim(&(<Completions>args[0]).busy)):
        return general_poll_into(self, args, count, keywords)
    cdef PyObject *out = args[0]
    cdef pv_cq *cq = &(<CQResource>(<CQ>self).resource).c
    (<Completions>out).clear()
    cdef void *thread = pv_release_gil(not (<CQ>self).hold_gil)
    cdef int found = pv_poll(cq, (<Completions>out).wcs, (<Completions>out).capacity)
    pv_take_gil(thread)
    (<Completions>out).count = max(found, 0)
    pv_unclaim(&(<Completions>out).busy)
    if found < 0:
        raise (<CQResource>(<CQ>self).resource).poll_error(found)
    if pv_any_released(cq.device):
        release_held(cq.device)
    return pv_new_int(found)


general_send = pv_add_shortcut(QP, "send", <void *>quick_send)
general_write = pv_add_shortcut(QP, "write", <void *>quick_write)
general_read = pv_add_shortcut(QP, "read", <void *>quick_read)
general_poll_into = pv_add_shortcut(CQ, "poll_into", <void *>quick_poll_into)
if PV_HAS_GIL:  # else these two need the big lock
    general_post_send = pv_add_shortcut(QP, "post_send", <void *>quick_post_send)
    general_poll = pv_add_shortcut(CQ, "poll", <void *>quick_poll)
