# Sending and receiving. A small message is copied in one step. For a large one the sender lends its buffer a piece at a
# time, and the receiver reads each piece into its own.
#
# A copy of one frame keeps the GIL: beside a busy thread, getting it back would take a thousand times as long.

@cython.internal
@cython.final
@cython.no_gc
cdef class Send(Call):
    cdef object data  # a buffer, or a tuple of them
    cdef object unsent  # of a large message: views of what has yet to be offered

    cdef link_status attempt(self) except *:
        cdef link_status status
        if self.unsent is not None:
            return self.lend()
        while True:
            status = self.send_parts() if type(self.data) is tuple else self.send_buffer()
            if status != LINK_NO_STAGING:
                return self.lend() if self.unsent is not None else status
            try:
                self.link.add_staging()
            except PyverbsRDMAError:
                self.c.cramped = True

    cdef link_status send_buffer(self) except *:
        cdef iovec part
        cdef View view
        if type(self.data) is bytes:
            part = iovec(PyBytes_AS_STRING(self.data), PyBytes_GET_SIZE(self.data))
        else:
            view = view_of(self.data, False)
            part = iovec(view.address, view.size)
        return self.send(&part, part.iov_len)

    cdef link_status send_parts(self) except *:
        cdef list views = [view_of(source, False) for source in <tuple>self.data]
        cdef iovec *parts = <iovec *>PyMem_Malloc(len(views) * sizeof(iovec))
        cdef size_t count = 0, size = 0
        cdef View view
        if parts == NULL:
            raise MemoryError()
        try:
            for view in views:
                parts[count] = iovec(view.address, view.size)
                count, size = count + 1, size + view.size
            return self.send(parts, size)
        finally:
            PyMem_Free(parts)

    cdef link_status send(self, const iovec *parts, uint64_t size) except *:
        cdef c_link *link = &self.link.c
        if size > self.link.peer_limit:
            self.link.check_open()
            raise BoundsError(f"this message has {size} bytes, and the max_message_size of {self.link.peer} is "
                              f"{self.link.peer_limit}; raise it there, or split the message")
        if size <= BODY_SIZE:
            return link_send(link, &self.c, parts, size)
        if size > (FEW_PARTS * BODY_SIZE if self.c.cramped else SMALL_LIMIT):
            return self.announce(size)
        with nogil:
            return link_send(link, &self.c, parts, size)

    cdef link_status announce(self, uint64_t size) except *:
        cdef link_status status = link_announce(&self.link.c, &self.c, size)
        cdef View view
        if status == LINK_DONE:
            transfers.add(<uintptr_t><void *>self)
            self.unsent = deque()
            for source in self.data if type(self.data) is tuple else (self.data,):
                view = view_of(source, False)
                size -= view.size
                if view.size:
                    self.unsent.append(view if type(source) is bytes else view.guarded(source))
            if size:
                raise ArgumentError("the buffer changed its size while it was being sent; leave it alone until then")
        return status

    cdef link_status lend(self) except *:
        cdef link_status status
        cdef uint32_t loans
        while self.unsent:
            status = link_may_offer(&self.link.c, &self.c, &loans)
            self.link.let_go()
            if status != LINK_DONE:
                return status
            if not self.offer(self.next_run(), loans):
                return LINK_WAIT
        return link_commit(&self.link.c, &self.c)

    cdef View next_run(self):
        """Short parts are joined, since each offer costs a registration and a round trip."""
        cdef list short = []
        cdef Py_ssize_t size = 0
        while self.unsent and size < LEAST_PIECE and (<View>self.unsent[0]).size < LEAST_PIECE:
            size += (<View>self.unsent[0]).size
            short.append(self.unsent.popleft())
        if short:
            self.unsent.appendleft(short[0] if len(short) == 1 else view_of(b"".join(short), False))
        return self.unsent[0]

    cdef bint offer(self, View run, uint32_t loans) except -1:
        cdef link_memory *memory = self.link.c.memory
        cdef piece offered
        mr = pin(self.link, run)
        if mr is not None:
            offered = piece(mr.buf, mr.length, mr.rkey)
        elif loans:  # the staging may be one of them
            return False
        else:
            own, _keeper = self.link.own_region()
            offered = piece(<uintptr_t>memory.staging, min(<size_t>run.size, sizeof(memory.staging)), own.rkey)
            memcpy(memory.staging, run.address, offered.length)
        self.link.loans.append(mr)
        link_offer(&self.link.c, &self.c, &offered)
        if offered.length == run.size:
            self.unsent.popleft()
        else:
            self.unsent[0] = view_at(run.address + offered.length, run.size - offered.length, True,
                                     run if run.exported else run.owner)
        return True

    cdef str shortfall(self):
        return "the message was not sent: the peer did not take it"

    cdef int end(self) except -1:
        if self.c.holds:
            transfers.discard(<uintptr_t><void *>self)
        self.data = self.unsent = None
        return Call.end(self)


cdef Send sending(object data):
    cdef Send call = Send.__new__(Send)
    call.data = data if type(data) is bytes or not isinstance(data, (list, tuple)) else tuple(data)
    return call


@cython.internal
@cython.final
@cython.no_gc
cdef class Arrival:
    """What has come of a large message. It is in `store`, or else in the buffer of the call that receives it."""
    cdef uint64_t number
    cdef View target
    cdef bytes store
    cdef list reads  # for each that has yet to be dealt with: its MR (None for the bounce buffer) and its place

    cdef int make_store(self, uint64_t size, uint64_t arrived) except -1:
        """Its pages come as they fill, and it becomes the message with no copy."""
        cdef bytes store = PyBytes_FromStringAndSize(NULL, size)
        cdef View target = view_at(PyBytes_AS_STRING(store), size, False, store)
        if arrived:
            with nogil:
                memcpy(target.address, self.target.address, arrived)
        self.store, self.target = store, target
        return 0

    cdef int land(self, Link link, uint32_t in_flight) except -1:
        cdef View place
        while len(self.reads) > in_flight:
            mr, place = self.reads[0]
            if mr is None:
                _keeper = link.own_region()
                memcpy(place.address, link.c.memory.bounce, place.size)
            else:
                mr.close()
            del self.reads[0]
        return 0


@cython.internal
@cython.final
@cython.no_gc
cdef class Receive(Call):
    cdef object buffer
    cdef bint fresh  # it returns bytes, and has no buffer
    cdef Arrival arrival

    cdef link_status attempt(self) except *:
        cdef link_status status = LINK_LARGE
        cdef first_message first
        cdef View into = None
        while status == LINK_LARGE:
            if self.fresh:
                status = self.take_bytes(&first)
            else:
                into = view_of(self.buffer, True)
                status = self.take(into.address, into.size, &first)
                if status == LINK_DONE:
                    self.result = first.size
                elif status == LINK_TOO_SHORT:
                    raise too_short(first.size, into.size)
            if status == LINK_LARGE:
                status = self.fetch(&first, into)
        if status == LINK_PEER_CLOSED:
            raise EndOfMessagesError(f"The peer {self.link.peer} has closed the connection")
        return status

    cdef link_status take(self, char *to, uint64_t room, first_message *first) noexcept:
        cdef c_link *link = &self.link.c
        if room <= BODY_SIZE:
            return link_receive(link, &self.c, to, room, self.fresh, first)
        with nogil:
            return link_receive(link, &self.c, to, room, self.fresh, first)

    cdef link_status take_bytes(self, first_message *first) except *:
        cdef link_status status = self.take(NULL, 0, first)
        while status == LINK_TOO_SHORT:  # more than once if another thread took that message
            self.result = PyBytes_FromStringAndSize(NULL, first.size)
            status = self.take(PyBytes_AS_STRING(self.result), first.size, first)
        return status

    cdef Arrival arrival_of(self, const first_message *first, View into):
        """Returns None if the message has been withdrawn since `first` saw it, and another thread has cleared up."""
        cdef first_message now
        cdef Arrival arrival = self.arrival or self.link.swap_arrival(None)
        if arrival is not None and arrival.number == first.number:
            return arrival
        if first.started:
            if link_delivers(&self.link.c, first.number, &now):
                raise self.link.failure()  # see keep_arrival()
            return None
        transfers.add(<uintptr_t><void *>self)
        arrival = Arrival.__new__(Arrival)
        arrival.number, arrival.reads = first.number, []
        if into is None:
            arrival.make_store(first.size, 0)
        else:
            arrival.target = into.guarded(self.buffer)
        return arrival

    cdef link_status fetch(self, const first_message *first, View into) except *:
        """Returns LINK_LARGE if there may be more to do at once."""
        cdef Arrival arrival = self.arrival_of(first, into)
        cdef pyverbs_buffer local
        cdef link_status status
        if arrival is None:
            return LINK_LARGE
        self.arrival = arrival
        arrival.land(self.link, first.fetches)
        if first.committed:
            if into is not None and arrival.store is not None:
                with nogil:
                    memcpy(into.address, arrival.target.address, first.size)
            self.result = arrival.store if into is None else first.size
            self.arrival = None
            return link_take_large(&self.link.c, &self.c)
        if not first.offered:
            return LINK_WAIT
        mr = pin(self.link, arrival.target.part(first.started, first.offered))
        if mr is not None:
            api.buffer(mr, &local)
        elif first.fetches:  # the bounce buffer may be in use
            return LINK_WAIT
        else:
            local = link_buffer(&self.link.c, self.link.c.memory.bounce,
                                min(<size_t>first.offered, sizeof(self.link.c.memory.bounce)))
        arrival.reads.append((mr, arrival.target.part(first.started, local.length)))
        status = link_fetch(&self.link.c, &self.c, first.number, &local)
        if status == LINK_DONE:
            return LINK_LARGE
        del arrival.reads[-1]
        return status

    cdef str shortfall(self):
        return "no whole message came"

    cdef bint in_flight(self) except -1:
        """A read cannot be recalled."""
        cdef link_status status = LINK_BROKEN
        if self.arrival is None or self.arrival.store is not None:
            return False
        while status == LINK_BROKEN:
            status = link_fetching(&self.link.c, &self.c)
            self.link.check(status)
        return status != LINK_DONE

    cdef int keep_arrival(self) except -1:
        """Leaves what has come for the next call, and lets go of the caller's buffer."""
        cdef Arrival arrival = self.arrival
        cdef first_message first
        if arrival.store is None and link_fetching(&self.link.c, &self.c) != LINK_DONE:
            link_break(&self.link.c, FAILED_ABANDONED)
            self.link.disconnect()
        if not link_delivers(&self.link.c, arrival.number, &first):
            for mr, _place in arrival.reads if arrival.store is None else ():
                if mr is not None:
                    mr.close()
        elif arrival.store is not None:
            self.link.swap_arrival(arrival)
        elif first.started:
            try:
                arrival.land(self.link, 0)
                arrival.make_store(first.size, first.started)
                self.link.swap_arrival(arrival)
            except BaseException:
                link_break(&self.link.c, FAILED_NO_MEMORY)
                raise
        return 0

    cdef int end(self) except -1:
        try:
            if self.c.holds:
                transfers.discard(<uintptr_t><void *>self)
            if self.arrival is not None:
                self.keep_arrival()
        finally:
            self.arrival = self.buffer = None
            Call.end(self)
        return 0


cdef Receive receiving(object buffer, bint fresh):
    cdef Receive call = Receive.__new__(Receive)
    call.buffer, call.fresh = buffer, fresh
    return call


cdef object too_short(uint64_t size, uint64_t room):
    error = BufferTooShortError(f"the next message has {size} bytes and the buffer {room}; use a larger one, or recv()")
    error.size = size
    return error
