# A call is a series of steps that never wait. RawConnection.run() sleeps between them, and LoopConnection.run() awaits.

@cython.internal
@cython.no_gc
@cython.freelist(8)
cdef class Call:
    cdef c_call c
    cdef RawConnection conn
    cdef object timeout, result
    cdef bint failed

    cdef int begin(self, RawConnection conn, object timeout) except -1:
        self.c.timeout = nanoseconds(timeout, "timeout")
        self.conn, self.timeout = conn, timeout
        return 0

    cdef conn_status attempt(self) except *:
        raise NotImplementedError

    cdef str shortfall(self):
        """What did not happen in time."""
        raise NotImplementedError

    cdef bint step(self) except -1:
        """Returns whether the call is done."""
        cdef conn_status status
        while True:
            status = self.attempt()
            if status == CONN_DONE:
                return True
            if not self.conn.check(status):
                return False

    cdef bint in_flight(self) except -1:
        """Whether a call that has failed must wait on, because the device may still write to the caller's buffer."""
        return False

    cdef int end(self) except -1:
        if self.c.holds or self.failed:
            conn_leave(&self.conn.c, &self.c)
        return self.conn.release_memory()

    cdef object timeout_error(self):
        return WaitTimeoutError(f"{self.shortfall()} within {self.timeout} s", c.ETIMEDOUT)


@cython.internal
@cython.final
@cython.no_gc
cdef class Request(Call):
    cdef pyverbs_request request
    cdef object local, remote

    cdef conn_status attempt(self) except *:
        cdef uint64_t value = 0
        cdef conn_status status = conn_request(&self.conn.c, &self.c, &self.request, &value)
        cdef bint atomic = self.request.opcode >= PYVERBS_COMPARE_SWAP
        if status == CONN_DONE and atomic:
            self.result = value
        elif status == CONN_REFUSED:
            if atomic and not self.conn.pd.context.query_device().atomic_caps:
                raise UnsupportedError(f"the device {self.conn.pd.context.name} has no atomics; send a message instead")
            api.check(self.c.result)
        elif status == CONN_FAILED and self.broke_the_link():
            error = api.error(self.conn.cq, &self.conn.c.failed_wc)
            if not isinstance(error, ConnectionError) and error.error_code != errno.ECANCELED:
                raise error
        return status

    cdef bint broke_the_link(self) noexcept:
        return (self.c.request != 0 and self.conn.c.failure == FAILED_COMPLETION
                and self.conn.c.failed_wc.wr_id == wr_id_of(WR_REQUEST, 0, self.c.request - 1))

    cdef str shortfall(self):
        return "the request, which may still take effect, did not complete"

    cdef int end(self) except -1:
        self.local = None  # the core keeps a dropped MR until its request is over
        return Call.end(self)


cdef Request request_to(object remote, uint32_t opcode):
    cdef Request call = Request.__new__(Request)
    if type(remote) is not RemoteBuffer:
        raise ArgumentTypeError(f"remote must be RemoteBuffer, not {checks.type_name(remote)}")
    api.buffer(remote, &call.request.remote)
    call.request.opcode, call.remote = opcode, remote
    return call


cdef Request transfer(RawConnection conn, uint32_t opcode, object local, object remote):
    cdef Request call = request_to(remote, opcode)
    cdef View view
    if conn.c.closing or api.state(conn.c.sends):
        return call  # whose first step says so, before a closed PD can
    if type(local) is not MR and not isinstance(local, (MRSlice, MR)):
        view = view_of(local, opcode == PYVERBS_READ)
        if not view.size:
            return call
        local = conn.pd.register(view.guarded(local), remote_write=conn.reads_are_writes and opcode == PYVERBS_READ)
    api.buffer(local, &call.request.local)
    if call.request.local.length > call.request.remote.length:
        raise BoundsError(f"the local memory has {call.request.local.length} bytes and the remote buffer only "
                          f"{remote.length}; slice the local side, as in mr[:{remote.length}]")
    call.local = local
    return call


cdef Request atomic_at(object remote, uint32_t opcode):
    cdef Request call = request_to(remote, opcode)
    if call.request.remote.length < 8:
        raise BoundsError(f"an atomic needs 8 bytes, and the remote buffer has only {remote.length}")
    if call.request.remote.addr % 8:
        raise ArgumentError(f"an atomic's remote address must be a multiple of 8, not {remote.addr:#x}")
    return call


cdef uint64_t operand(object value, str name) except? 0xbad:
    """64 bits, signed or not."""
    if type(value) is not int or not 0 <= value <= UINT64_MAX:
        value = checks.number(value, name, UINT64_MAX, INT64_MIN) & UINT64_MAX
    return value


cdef Request fetch_add(object remote, object add):
    cdef Request call = atomic_at(remote, PYVERBS_FETCH_ADD)
    call.request.operand = operand(add, "add")
    return call


cdef Request compare_swap(object remote, object compare, object swap):
    cdef Request call = atomic_at(remote, PYVERBS_COMPARE_SWAP)
    call.request.operand, call.request.swap = operand(compare, "compare"), operand(swap, "swap")
    return call


@cython.internal
@cython.final
@cython.no_gc
cdef class Completion(Call):
    cdef conn_status attempt(self) except *:
        cdef pyverbs_wc wc
        cdef conn_status status = conn_completion(&self.conn.c, &self.c, &wc)
        if status == CONN_DONE:
            self.result = WC(wc.wr_id, wc.status, wc.opcode, wc.vendor_err, wc.byte_len, wc.qp_num, wc.src_qp,
                             wc.imm_data, wc.wc_flags, wc.pkey_index, wc.slid, wc.sl, wc.dlid_path_bits)
        return status

    cdef str shortfall(self):
        return "no request posted on conn.qp completed"


@cython.internal
@cython.final
@cython.no_gc
cdef class Close(Call):
    cdef conn_status attempt(self) except *:
        return conn_close(&self.conn.c, &self.c)

    cdef str shortfall(self):
        return "the peer did not take the last messages"
