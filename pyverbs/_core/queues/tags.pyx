# Tag matching: the operations on an SRQ's list of tags.

@cython.trashcan(True)
cdef class OpsWr(Struct):
    """Adds a tag, deletes one, or synchronises. Posting an add sets `handle`, which deletes it.

    Attributes:
        wr_id: The 64-bit number in the completion of this operation. It cannot begin with the byte 0xa7 or 0xa8.
        opcode: IBV_WR_TAG_ADD, IBV_WR_TAG_DEL or IBV_WR_TAG_SYNC.
        flags: IBV_OPS_SIGNALED for a completion, and IBV_OPS_TM_SYNC if `unexpected_cnt` counts.
        unexpected_cnt: How many messages that matched no tag you have dealt with so far.
        handle: The device's number for a tag. Copy it from the add to the delete.
        recv_wr_id: The `wr_id` in the completion of the message that matches the tag.
        tag, mask: A message matches if its own tag, ANDed with `mask`, equals `tag`.
    """
    cdef OpsWr next
    cdef RecvWR buffers

    def __init__(self, wr_id=0, opcode=IBV_WR_TAG_ADD, flags=IBV_OPS_SIGNALED, next_wr=None, unexpected_cnt=0,
                 recv_wr_id=0, num_sge=None, tag=0, mask=0, sg_list=None):
        self.wr_id, self.opcode, self.flags, self.next_wr = wr_id, opcode, flags, next_wr
        self.unexpected_cnt, self.recv_wr_id, self.tag, self.mask = unexpected_cnt, recv_wr_id, tag, mask
        self.set_buffers(sg_list, num_sge)

    cdef int set_buffers(self, object sg_list, object num_sge) except -1:
        cdef RecvWR buffers = RecvWR()
        buffers.sg_list = sg_list
        if num_sge is not None:
            buffers.num_sge = num_sge
        self.buffers = buffers
        return 0

    @property
    def sg_list(self):
        """Copies of the SGEs. Assigning a list also sets num_sge."""
        return [] if self.buffers is None else self.buffers.sg_list

    @sg_list.setter
    def sg_list(self, value):
        self.set_buffers(value, None)

    @property
    def num_sge(self):
        """How many of the SGEs take a matching message."""
        return 0 if self.buffers is None else self.buffers.c.num_sge

    @num_sge.setter
    def num_sge(self, value):
        self.set_buffers(None if self.buffers is None else self.buffers.sg_list, as_u32(value, "num_sge"))

    @property
    def next_wr(self):
        """The OpsWr that is posted after this one, or None."""
        return self.next

    @next_wr.setter
    def next_wr(self, value):
        self.next = optional(value, OpsWr, "next_wr")

    wr_id = field(at(layout.ops.wr_id))
    opcode = field(at(layout.ops.opcode))
    flags = field(at(layout.ops.flags))
    unexpected_cnt = field(at(layout.ops.tm.unexpected_cnt))
    handle = field(at(layout.ops.tm.handle))
    recv_wr_id = field(at(layout.ops.tm.add.recv_wr_id))
    tag = field(at(layout.ops.tm.add.tag))
    mask = field(at(layout.ops.tm.add.mask))

    def close(self):
        """Does nothing: an operation owns nothing of the device's."""

    def __repr__(self):
        return f"OpsWr(wr_id={self.wr_id}, opcode={self.opcode}, tag={self.tag:#x}, mask={self.mask:#x})"

    __str__ = __repr__


cdef list tag_chain(OpsWr operation):
    cdef dict chain = {}
    while operation is not None:
        if id(operation) in chain:
            raise ArgumentError("this chain of operations loops; end it with next_wr=None")
        chain[id(operation)] = operation
        operation = operation.next
    return list(chain.values())


cdef int check_tag_operation(SRQResource srq, const ibv_ops_wr *op, set deleted) except -1:
    """libmlx5 indexes an array with a handle, and takes only the first of a tag's buffers."""
    if op.wr_id >> 56 in (0xa7, 0xa8) or op.tm.add.recv_wr_id >> 56 in (0xa7, 0xa8):
        raise RangeError("a tag operation's wr_id cannot begin with the byte 0xa7 or 0xa8; choose another")
    if op.opcode == IBV_WR_TAG_ADD and op.tm.add.num_sge > max(srq.max_tag_sge, 1):
        raise explain.failure("add a tag", c.EINVAL,
                              f"it has {op.tm.add.num_sge} SGEs, and the device takes {srq.max_tag_sge}")
    if op.opcode == enums.IBV_WR_TAG_DEL:
        if op.tm.handle not in srq.tags or op.tm.handle in deleted:
            raise explain.failure("delete a tag", c.EINVAL, f"this SRQ has none with the handle {op.tm.handle}; pass "
                                  "the `handle` of an add that was posted, once")
        deleted.add(op.tm.handle)
    return 0


cdef int post_tags(SRQ srq, OpsWr head, OpsWr bad_wr) except -1:
    cdef list chain = tag_chain(head), buffers = []
    cdef SRQResource res = <SRQResource>srq.live()
    cdef uint32_t count = len(chain), i
    cdef OpsWr operation
    cdef RecvWR parts
    cdef pv_post_status report
    cdef int outcome
    cdef set deleted = set()
    cdef ibv_ops_wr *ops = <ibv_ops_wr *>allocate(count, sizeof(ibv_ops_wr))
    try:
        for i, operation in enumerate(chain):
            parts = operation.buffers or RecvWR()  # never changed, but __init__ may replace it
            buffers.append(parts)
            ops[i] = operation.c.ops
            ops[i].next = &ops[i + 1] if i + 1 < count else NULL
            ops[i].tm.add.sg_list = parts.c.sges
            ops[i].tm.add.num_sge = parts.c.num_sge if parts.c.num_sge != 1 or parts.c.sges.length else 0
            check_tag_operation(res, &ops[i], deleted)
        res.tags -= deleted  # before another thread can delete them too
        with nogil:
            outcome = pv_post_tags(&res.receives.c, ops, count, &report)
        for i in range(report.posted):
            (<OpsWr>chain[i]).c.ops.tm.handle = ops[i].tm.handle
            if ops[i].opcode == IBV_WR_TAG_ADD:
                res.tags.add(ops[i].tm.handle)
        res.tags.update([ops[i].tm.handle for i in range(report.posted, count)
                         if ops[i].opcode == enums.IBV_WR_TAG_DEL])
    finally:
        free(ops)
    if not outcome:
        return 0
    res.check_open()
    if bad_wr is not None:
        operation = chain[min(report.posted, count - 1)]
        bad_wr.c, bad_wr.buffers, bad_wr.next = operation.c, operation.buffers, operation.next
    error = refused(res.context, "post SRQ ops", abs(report.error) if outcome == PV_PROVIDER else c.EINVAL,
                    "tag matching", "the SRQ must be of type IBV_SRQT_TM, with room, and each SGE must lie in an "
                    "open, writable MR of its PD")
    error.posted = report.posted
    raise error
