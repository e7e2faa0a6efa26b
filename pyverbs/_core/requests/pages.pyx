# Lists of pages, and moving them while the caller does something else.

cdef void *allocate_unset(size_t size) except NULL:
    """Clearing would cost a page as much as building its request."""
    cdef void *memory = malloc(size or 1)
    if memory == NULL:
        raise MemoryError()
    return memory


cdef Column page_numbers(object source, str name):
    cdef Column column
    cdef Py_buffer view
    if pv_get_int64s(source, MAX_ITEMS, &view):  # what indices mostly are; a negative one reads as out of range
        try:
            column = Column.__new__(Column)
            column.count, column.values = view.shape[0], <uint64_t *>allocate_unset(view.len)
            memcpy(column.values, view.buf, view.len)
            return column
        finally:
            PyBuffer_Release(&view)
    if is_tensor(source):
        source = integers_in(source, name)
    if isinstance(source, (list, tuple, range)):
        is_mask = source and isinstance(source[0], bool)
    elif PyObject_CheckBuffer(source) and (found := buffers.integers_of(source, name)) is not None:
        is_mask = found.format[-1] == "?"
    else:
        raise ArgumentTypeError(f"{name} must be a list, an array or a tensor of page numbers, not {type_name(source)}")
    if is_mask:
        raise ArgumentTypeError(f"{name} must be page numbers, not a mask of booleans; use its nonzero()")
    column = column_of(source, name)
    if column.count > MAX_ITEMS:
        raise RangeError(f"{name} has more than {MAX_ITEMS} pages; split the list")
    return column


cdef object outside(str name, uint64_t row, uint64_t page, uint64_t count):
    if page > INT64_MAX:
        return RangeError(f"{name}[{row}] is negative")
    return BoundsError(f"{name}[{row}] is {page}, and that side has {count} pages, numbered from 0")


@cython.final
cdef class Pages:
    """Which pages go with which, in each of several arrays: checked, copied, and merged where they are neighbours.

    `sizes` is a tuple of each array's bytes a page. The arrays have `count` pages here and `remote_count` at the peer.
    len() is the number of runs in an array.

    Attributes:
        nbytes: The bytes of the listed pages, in all the arrays together.
    """
    cdef pv_run *runs
    cdef uint64_t *sizes
    cdef size_t num_runs, num_arrays
    cdef uint64_t listed, count, remote_count
    cdef readonly uint64_t nbytes

    def __cinit__(self, sizes, pages, remote_pages, count, remote_count):
        expect(sizes, tuple, "sizes")
        cdef Column here = page_numbers(pages, "pages"), there = page_numbers(remote_pages, "remote_pages")
        cdef uint64_t most
        cdef size_t i
        if here.count != there.count:
            raise ArgumentError(f"pages has {here.count} numbers and remote_pages {there.count}; give one of each for "
                                "every page")
        self.count = as_uint(count, INT64_MAX, "count")
        self.remote_count = as_uint(remote_count, INT64_MAX, "remote_count")
        self.listed, self.num_arrays = here.count, PyTuple_GET_SIZE(sizes)
        self.sizes = <uint64_t *>allocate_unset(self.num_arrays * sizeof(uint64_t))
        self.runs = <pv_run *>allocate_unset(self.listed * sizeof(pv_run))
        most = <uint64_t>INT64_MAX // (max(self.listed, self.count, self.remote_count) or 1) // (self.num_arrays or 1)
        for i in range(self.num_arrays):
            self.sizes[i] = as_uint(<object>PyTuple_GET_ITEM(sizes, i), most, "a page's size")
            self.nbytes += self.sizes[i] * self.listed
        cdef int64_t used = pv_merge_pages(here.values, there.values, self.listed, self.count, self.remote_count,
                                           self.runs)
        if used < 0:
            i = -1 - used
            if here.values[i] >= self.count:
                raise outside("pages", i, here.values[i], self.count)
            raise outside("remote_pages", i, there.values[i], self.remote_count)
        self.num_runs = used

    def __dealloc__(self):
        free(self.runs)
        free(self.sizes)

    def __len__(self):
        return self.num_runs


@cython.final
@cython.no_gc_clear  # `c` points into what it holds
cdef class PageTransfer:
    """Writes Pages through a connected QP, or reads them. It moves while some thread is in advance() or wait().

    `mrs` and `remotes` are tuples of an MR and a RemoteBuffer for each array (None for one without bytes). `start` and
    `stop` count the bytes of all the pages, array after array. Its completions never show in the CQ.
    If it fails, requests may be left in flight: close the QP before using the memory again.

    Attributes:
        start: How many bytes of the pages come before the first that this transfer moves.
    """
    cdef pv_page_transfer c
    cdef pv_paged_array *arrays
    cdef QP qp
    cdef Queue queue
    cdef tuple held
    cdef readonly uint64_t start

    def __cinit__(self, qp, pages, mrs, remotes, bint read=False, start=0, stop=None):
        expect(qp, QP, "qp")
        expect(pages, Pages, "pages")
        expect(mrs, tuple, "mrs")
        expect(remotes, tuple, "remotes")
        cdef Pages listed = <Pages>pages
        cdef QPResource res = (<QP>qp).res()
        cdef size_t i
        self.qp, self.queue = <QP>qp, res.sends
        pv_init_pages(&self.c, &self.queue.c, IBV_WR_RDMA_READ if read else IBV_WR_RDMA_WRITE)
        self.c.reads_behind = not read and self.queue.c.unordered and "completes_when_sent" in res.context.quirks
        if self.queue.c.cq == NULL or self.qp.datagram or self.queue.c.xrc or self.queue.c.depth < 2:
            raise ArgumentError("pages move through an RC, UC, SRD or DCI QP whose max_send_wr is 2 or more")
        if not <size_t>PyTuple_GET_SIZE(mrs) == <size_t>PyTuple_GET_SIZE(remotes) == listed.num_arrays:
            raise ArgumentError(f"mrs and remotes must each have one item for each of the {listed.num_arrays} arrays")
        self.c.stop = listed.nbytes if stop is None else as_uint(stop, listed.nbytes, "stop")
        self.start = self.c.posted = self.c.completed = as_uint(start, self.c.stop, "start")
        self.arrays = <pv_paged_array *>allocate(listed.num_arrays, sizeof(pv_paged_array))
        self.c.array, self.c.runs, self.c.end = self.arrays, listed.runs, listed.runs + listed.num_runs
        resources = [describe_array(&self.arrays[i], listed, i, <object>PyTuple_GET_ITEM(mrs, i),
                                    <object>PyTuple_GET_ITEM(remotes, i), res)
                     for i in range(listed.num_arrays) if listed.sizes[i] and listed.listed]
        self.held = pages, mrs, resources
        if self.c.posted < self.c.stop:
            pv_seek_page(&self.c, listed.listed)
        else:
            self.c.result = PV_DRAINED

    def __dealloc__(self):
        free(self.arrays)

    @property
    def stop(self):
        """The position at which it is complete."""
        return self.c.stop

    @property
    def position(self):
        """All bytes from `start` up to here are in place, on iWARP too."""
        return self.c.completed

    @property
    def requests(self):
        """How many work requests it has made."""
        return self.c.requests

    @property
    def ended(self):
        """Whether it has drained or failed."""
        return self.c.result != 0

    @property
    def drained(self):
        """Whether it is complete or cancelled, with nothing in flight."""
        return self.c.result == PV_DRAINED

    @property
    def has_waiter(self):
        """Whether a thread is in its wait()."""
        return self.c.waiters != 0

    @property
    def at_fault(self):
        """Whether it failed by a request of its own, and not by the failure of another's on the same QP."""
        if self.c.result == PV_FAILED:
            return self.queue.c.hidden_failure.wr_id == <uintptr_t>&self.c
        return self.c.result < 0 and self.c.result not in (PV_CLOSED, PV_FORKED, PV_OVERRUN, PV_DEVICE_GONE)

    def advance(self):
        """Reaps what has completed and posts what fits. Returns whether it has posted all, and has not failed."""
        cdef int result
        with nogil:
            result = pv_step_pages(&self.c)
        self.queue.cq.after_poll()
        return result == PV_DRAINED or not result and self.c.posted == self.c.stop

    def wait(self, timeout=None):
        """Advances it, without the GIL, until it has ended or `timeout` seconds have passed. Returns `ended`."""
        cdef pv_page_transfer *only = &self.c
        cdef int64_t span = as_nanoseconds(timeout, "timeout")
        self.c.waiters += 1
        try:
            run_pages(&only, 1, span, NULL)
        finally:
            self.c.waiters -= 1
        self.queue.cq.after_poll()
        return self.c.result != 0

    def cancel(self):
        """Posts no more. It ends when what was posted has completed."""
        with nogil:
            pv_cancel_pages(&self.c)

    def check(self):
        """Raises the error that it failed with, if it has."""
        cdef int result = self.c.result
        if result == PV_FAILED and self.queue.c.hidden_failure.status:
            raise self.queue.cq.completion_error(wc_of(&self.queue.c.hidden_failure))
        if result in (PV_OVERRUN, PV_DEVICE_GONE):
            raise self.queue.cq.poll_error(result)
        if result < 0 or result == PV_FAILED:
            raise post_error(self.qp, &self.queue.c, PV_NOT_READY if result > 0 else result, &self.c.request,
                             &self.c.report, 1)


cdef MRResource describe_array(pv_paged_array *array, Pages pages, size_t index, object mr, object remote,
                               QPResource qp):
    expect(mr, MR, "each of mrs")
    expect(remote, RemoteBuffer, "each of remotes")
    cdef MRResource res = (<MR>mr).res()
    cdef RemoteBuffer theirs = <RemoteBuffer>remote
    cdef uint64_t size = pages.sizes[index]
    if res.pd.keys != qp.pd.keys:
        raise ArgumentError("an MR belongs to another PD; register the memory with the QP's own PD")
    if size * pages.count > res.length or size * pages.remote_count > theirs.length:
        raise BoundsError(f"array {index} has {res.length} bytes here and {theirs.length} at the peer, too few for "
                          f"{pages.count} and {pages.remote_count} pages of {size}")
    array[0] = pv_paged_array(res.base, theirs.addr, size, res.region.span.key, theirs.rkey, &res.handle)
    return res


cdef int run_pages(pv_page_transfer **transfers, size_t count, int64_t span, const char *leave) except -1:
    cdef pv_wait wait = pv_wait(span, 0, 0, 0)
    cdef int result
    while True:
        with nogil:
            result = pv_run_pages(transfers, count, &wait, leave)
        if result:
            return 0
        PyErr_CheckSignals()


def advance_all(transfers, leave, timeout=None):
    """For a thread in the background: advances a tuple of PageTransfers, without the GIL, until one has ended.

    It passes over those that have a waiter. It also returns once all have, after `timeout` seconds, or when another
    thread sets the first byte of the bytearray `leave`.
    """
    expect(transfers, tuple, "transfers")
    cdef int64_t span = as_nanoseconds(timeout, "timeout")
    cdef size_t i, count = PyTuple_GET_SIZE(transfers)
    flag = buffers.view_of(leave)
    if not flag.nbytes:
        raise ArgumentError("leave must have a byte to set, as bytearray(1) does")
    cdef const char *byte = <const char *>PyMemoryView_GET_BUFFER(flag).buf
    cdef pv_page_transfer **each = <pv_page_transfer **>allocate(count, sizeof(pv_page_transfer *))
    try:
        for i in range(count):
            expect(<object>PyTuple_GET_ITEM(transfers, i), PageTransfer, "each of transfers")
            each[i] = &(<PageTransfer>PyTuple_GET_ITEM(transfers, i)).c
        run_pages(each, count, span, byte)
    finally:
        free(each)
    for i in range(count):
        (<PageTransfer>PyTuple_GET_ITEM(transfers, i)).queue.cq.after_poll()
