# The direct path's arguments as a pv_request. QPs and batches share this.

cdef enum:
    MAX_PARTS = 64  # buffers in one request
    ATOMIC_SIZE = 8


cdef struct StackWR:
    pv_request request
    uint64_t total
    ibv_sge sges[MAX_PARTS]


cdef inline int init_wr(StackWR *wr, uint32_t opcode, object wr_id, bint signaled, bint fence) except -1:
    pv_request_init(&wr.request, as_u64(wr_id, "wr_id"), wr.sges)
    wr.request.opcode, wr.total = opcode, 0
    wr.request.flags = IBV_SEND_SIGNALED * signaled | IBV_SEND_FENCE * fence
    return 0


cdef inline int set_options(StackWR *wr, object imm, uint32_t imm_opcode, bint inline, bint solicited) except -1:
    wr.request.flags |= IBV_SEND_INLINE * inline | IBV_SEND_SOLICITED * solicited
    if imm is not None:
        wr.request.opcode, wr.request.imm = imm_opcode, htobe32(as_u32(imm, "imm"))
    return 0


cdef int refuse_sge(uint64_t length) except -1:
    if length > UINT32_MAX:
        raise RangeError(f"one buffer of a request is limited to 4 GiB, and this has {length} bytes; slice it")
    raise RangeError(f"one request takes at most {MAX_PARTS} buffers; post several")


cdef inline int add_sge(StackWR *wr, uint64_t address, uint64_t length, uint32_t key) except -1:
    if length > UINT32_MAX or wr.request.num_sge == MAX_PARTS:
        return refuse_sge(length)
    if length:  # some devices read a length of 0 as 2 GiB
        wr.sges[wr.request.num_sge] = ibv_sge(address, length, key)
        wr.request.num_sge += 1
        wr.total += length
    return 0


cdef inline int add_slice(StackWR *wr, MRSlice part) except -1:
    if part.resource is None:
        part.whole()
    part.resource.check_open()
    return add_sge(wr, part.resource.base + part.offset, part.length, part.resource.region.span.key)


cdef int add_part(StackWR *wr, object part, list regions) except -1:
    cdef MRResource whole
    if type(part) is MRSlice:
        add_slice(wr, <MRSlice>part)
        part = (<MRSlice>part).mr
    elif isinstance(part, MR):
        whole = (<MR>part).res()
        add_sge(wr, whole.base, whole.length, whole.region.span.key)
    else:
        hint = "; register it with pd.register(), or give it to qp.send() or qp.write() alone, with inline=True"
        raise ArgumentTypeError(f"local memory must be an MR, a slice of one, or a list of those, not "
                                f"{type_name(part)}{hint if PyObject_CheckBuffer(part) else ''}")
    if regions is not None:
        regions.append(part)
    return 0


cdef int add_parts(StackWR *wr, object local, list regions) except -1:
    if not isinstance(local, (list, tuple)):
        return add_part(wr, local, regions)
    for part in local:
        add_part(wr, part, regions)
    return 0


cdef inline int gather(StackWR *wr, object local, list regions) except -1:
    """Adds the SGEs for `local`, and its MRs to `regions` unless that is None."""
    if type(local) is MRSlice and regions is None:
        return add_slice(wr, <MRSlice>local)
    return add_parts(wr, local, regions)


cdef int refuse_remote(uint64_t total, object remote) except -1:
    expect(remote, RemoteBuffer, "remote")
    raise BoundsError(f"the local memory has {total} bytes and the remote buffer only {remote.length}; "
                      f"slice the local side, as in mr[:{remote.length}]")


cdef inline int set_remote(StackWR *wr, object remote) except -1:
    if type(remote) is not RemoteBuffer or wr.total > (<RemoteBuffer>remote).length:
        return refuse_remote(wr.total, remote)
    wr.request.remote_addr, wr.request.rkey = (<RemoteBuffer>remote).addr, (<RemoteBuffer>remote).rkey
    return 0


cdef uint64_t as_operand(object value, str name) except? 0xbad:
    """An atomic's operand is 64 bits, signed or not."""
    cdef uint64_t small
    if pv_read_int(value, INT64_MAX, &small):
        return small
    number = whole_number(value, name)
    if not -1 - INT64_MAX <= number <= UINT64_MAX:
        raise RangeError(f"{name} must fit in 64 bits, and {checks.shown(number)} does not")
    return number & UINT64_MAX


cdef int set_atomic_buffers(StackWR *wr, object local, object remote, list regions) except -1:
    gather(wr, local, regions)
    if wr.total != ATOMIC_SIZE or wr.request.num_sge != 1:
        raise ArgumentError(f"an atomic returns the old value into one run of 8 bytes, and the local memory has "
                            f"{wr.total} in {wr.request.num_sge}; slice it, as in mr[:8]")
    set_remote(wr, remote)
    if wr.request.remote_addr % ATOMIC_SIZE:
        raise ArgumentError(f"an atomic's remote address must be a multiple of 8, not {wr.request.remote_addr:#x}")
    return 0
