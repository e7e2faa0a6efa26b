# The direct path's arguments as a pv_request. QPs and batches share this.

cdef enum:
    MAX_PARTS = 64  # buffers in one request
    ATOMIC_SIZE = 8


cdef struct Draft:
    pv_request request
    uint64_t total
    ibv_sge sges[MAX_PARTS]


cdef inline int begin(Draft *draft, uint32_t opcode, object wr_id, bint signaled, bint fence) except -1:
    pv_request_init(&draft.request, as_u64(wr_id, "wr_id"), draft.sges)
    draft.request.opcode, draft.total = opcode, 0
    draft.request.flags = IBV_SEND_SIGNALED * signaled | IBV_SEND_FENCE * fence
    return 0


cdef inline int set_options(Draft *draft, object imm, uint32_t imm_opcode, bint inline, bint solicited) except -1:
    draft.request.flags |= IBV_SEND_INLINE * inline | IBV_SEND_SOLICITED * solicited
    if imm is not None:
        draft.request.opcode, draft.request.imm = imm_opcode, htobe32(as_u32(imm, "imm"))
    return 0


cdef int refuse_sge(uint64_t length) except -1:
    if length > UINT32_MAX:
        raise RangeError(f"one buffer of a request is limited to 4 GiB, and this has {length} bytes; slice it")
    raise RangeError(f"one request takes at most {MAX_PARTS} buffers; post several")


cdef inline int add_sge(Draft *draft, uint64_t address, uint64_t length, uint32_t key) except -1:
    if length > UINT32_MAX or draft.request.num_sge == MAX_PARTS:
        return refuse_sge(length)
    if length:  # some devices read a length of 0 as 2 GiB
        draft.sges[draft.request.num_sge] = ibv_sge(address, length, key)
        draft.request.num_sge += 1
        draft.total += length
    return 0


cdef inline int add_slice(Draft *draft, MRSlice part) except -1:
    if part.resource is None:
        part.whole()
    part.resource.check_open()
    return add_sge(draft, part.resource.base + part.offset, part.length, part.resource.region.span.key)


cdef int add_part(Draft *draft, object part, list regions) except -1:
    cdef MRResource whole
    if type(part) is MRSlice:
        add_slice(draft, <MRSlice>part)
        part = (<MRSlice>part).mr
    elif isinstance(part, MR):
        whole = (<MR>part).res()
        add_sge(draft, whole.base, whole.length, whole.region.span.key)
    else:
        hint = "; register it with pd.register(), or give it to qp.send() or qp.write() alone, with inline=True"
        raise ArgumentTypeError(f"local memory must be an MR, a slice of one, or a list of those, not "
                                f"{type_name(part)}{hint if PyObject_CheckBuffer(part) else ''}")
    if regions is not None:
        regions.append(part)
    return 0


cdef int add_parts(Draft *draft, object local, list regions) except -1:
    if not isinstance(local, (list, tuple)):
        return add_part(draft, local, regions)
    for part in local:
        add_part(draft, part, regions)
    return 0


cdef inline int gather(Draft *draft, object local, list regions) except -1:
    """Adds the SGEs for `local`, and its MRs to `regions` unless that is None."""
    if type(local) is MRSlice and regions is None:
        return add_slice(draft, <MRSlice>local)
    return add_parts(draft, local, regions)


cdef int refuse_remote(uint64_t total, object remote) except -1:
    expect(remote, RemoteBuffer, "remote")
    raise BoundsError(f"the local memory has {total} bytes and the remote buffer only {remote.length}; "
                      f"slice the local side, as in mr[:{remote.length}]")


cdef inline int aim(Draft *draft, object remote) except -1:
    if type(remote) is not RemoteBuffer or draft.total > (<RemoteBuffer>remote).length:
        return refuse_remote(draft.total, remote)
    draft.request.remote_addr, draft.request.rkey = (<RemoteBuffer>remote).addr, (<RemoteBuffer>remote).rkey
    return 0


cdef uint64_t as_operand(object value, str name) except? 0xbad:
    """An atomic's operand is 64 bits, signed or not."""
    cdef uint64_t small
    if pv_read_int(value, INT64_MAX, &small):
        return small
    number = whole_number(value, name)
    if not -1 - INT64_MAX <= number <= UINT64_MAX:
        raise RangeError(f"{name} must fit in 64 bits, and {show_number(number)} does not")
    return number & UINT64_MAX


cdef int aim_atomic(Draft *draft, object local, object remote, list regions) except -1:
    gather(draft, local, regions)
    if draft.total != ATOMIC_SIZE or draft.request.num_sge != 1:
        raise ArgumentError(f"an atomic returns the old value into one run of 8 bytes, and the local memory has "
                            f"{draft.total} in {draft.request.num_sge}; slice it, as in mr[:8]")
    aim(draft, remote)
    if draft.request.remote_addr % ATOMIC_SIZE:
        raise ArgumentError(f"an atomic's remote address must be a multiple of 8, not {draft.request.remote_addr:#x}")
    return 0
