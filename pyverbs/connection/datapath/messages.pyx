# Sending and receiving. A small message is copied in one step. For a large one the sender offers its buffer a piece at
# a time, and the receiver reads each piece into its own.
#
# A copy of a few frames keeps the GIL: beside a busy thread, getting it back would take a thousand times as long.

@cython.internal
@cython.final
@cython.no_gc
cdef class Send(Call):
    cdef object data  # a buffer, or a tuple of them
    cdef object unsent  # of a large message: views of what has yet to be offered

    cdef conn_status attempt(self) except *:
        cdef conn_status status
        if self.unsent is not None:
            return self.offer_all()
        while True:
            status = self.send_parts() if type(self.data) is tuple else self.send_buffer()
            if status != CONN_NO_STAGING:
                return self.offer_all() if self.unsent is not None else status
            try:
                self.conn.add_staging()
            except PyverbsRDMAError:
                self.c.staging_refused = True

    cdef conn_status send_buffer(self) except *:
        cdef iovec part
        cdef View view
        if type(self.data) is bytes:
            part = iovec(PyBytes_AS_STRING(self.data), PyBytes_GET_SIZE(self.data))
        else:
            view = view_of(self.data, False)
            part = iovec(view.address, view.size)
        return self.send(&part, part.iov_len)

    cdef conn_status send_parts(self) except *:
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

    cdef conn_status send(self, const iovec *parts, uint64_t size) except *:
        cdef c_conn *conn = &self.conn.c
        if size > self.conn.peer_limit:
            self.conn.check_open()
            raise BoundsError(f"this message has {size} bytes, and the max_message_size of {self.conn.peer} is "
                              f"{self.conn.peer_limit}; raise it there, or split the message")
        if size <= FEW_PARTS * BODY_SIZE:
            return conn_send(conn, &self.c, parts, size)
        if size > (FEW_PARTS * BODY_SIZE if self.c.staging_refused else SMALL_LIMIT):
            return self.announce(size)
        with nogil:
            return conn_send(conn, &self.c, parts, size)

    cdef conn_status announce(self, uint64_t size) except *:
        cdef conn_status status = conn_announce(&self.conn.c, &self.c, size)
        cdef View view
        if status == CONN_DONE:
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

    cdef conn_status offer_all(self) except *:
        cdef conn_status status
        cdef uint32_t offers_out
        while self.unsent:
            status = conn_may_offer(&self.conn.c, &self.c, &offers_out)
            self.conn.release_memory()
            if status != CONN_DONE:
                return status
            if not self.offer(self.next_run(), offers_out):
                return CONN_WAIT
        return conn_commit(&self.conn.c, &self.c)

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

    cdef bint offer(self, View run, uint32_t offers_out) except -1:
        cdef conn_memory *memory = self.conn.c.memory
        cdef piece offered
        mr = pin(self.conn, run)
        if mr is not None:
            offered = piece(mr.buf, mr.length, mr.rkey)
        elif offers_out:  # the staging may be one of them
            return False
        else:
            own, _keeper = self.conn.own_region()
            offered = piece(<uintptr_t>memory.staging, min(<size_t>run.size, sizeof(memory.staging)), own.rkey)
            memcpy(memory.staging, run.address, offered.length)
        self.conn.offers_out.append(mr)
        conn_offer(&self.conn.c, &self.c, &offered)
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
cdef class Incoming:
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

    cdef int finish_reads(self, RawConnection conn, uint32_t in_flight) except -1:
        cdef View place
        while len(self.reads) > in_flight:
            mr, place = self.reads[0]
            if mr is None:
                _keeper = conn.own_region()
                memcpy(place.address, conn.c.memory.bounce, place.size)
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
    cdef Incoming incoming

    cdef conn_status attempt(self) except *:
        cdef conn_status status = CONN_LARGE
        cdef first_message first
        cdef View into = None
        while status == CONN_LARGE:
            if self.fresh:
                status = self.take_bytes(&first)
            else:
                into = view_of(self.buffer, True)
                status = self.take(into.address, into.size, &first)
                if status == CONN_DONE:
                    self.result = first.size
                elif status == CONN_TOO_SHORT:
                    raise too_short(first.size, into.size)
            if status == CONN_LARGE:
                status = self.fetch(&first, into)
        if status == CONN_PEER_CLOSED:
            raise EndOfMessagesError(f"The peer {self.conn.peer} has closed the connection")
        return status

    cdef conn_status take(self, char *to, uint64_t room, first_message *first) noexcept:
        cdef c_conn *conn = &self.conn.c
        if room <= FEW_PARTS * BODY_SIZE:
            return conn_receive(conn, &self.c, to, room, self.fresh, first)
        with nogil:
            return conn_receive(conn, &self.c, to, room, self.fresh, first)

    cdef conn_status take_bytes(self, first_message *first) except *:
        cdef conn_status status = self.take(NULL, 0, first)
        while status == CONN_TOO_SHORT:  # more than once if another thread took that message
            self.result = PyBytes_FromStringAndSize(NULL, first.size)
            status = self.take(PyBytes_AS_STRING(self.result), first.size, first)
        return status

    cdef Incoming incoming_for(self, const first_message *first, View into):
        """Returns None if the message has been withdrawn since `first` saw it, and another thread has cleared up."""
        cdef first_message now
        cdef Incoming incoming = self.incoming or self.conn.swap_incoming(None)
        if incoming is not None and incoming.number == first.number:
            return incoming
        if first.started:
            if conn_delivers(&self.conn.c, first.number, &now):
                raise self.conn.failure()  # see keep_incoming()
            return None
        transfers.add(<uintptr_t><void *>self)
        incoming = Incoming.__new__(Incoming)
        incoming.number, incoming.reads = first.number, []
        if into is None:
            incoming.make_store(first.size, 0)
        else:
            incoming.target = into.guarded(self.buffer)
        return incoming

    cdef conn_status fetch(self, const first_message *first, View into) except *:
        """Returns CONN_LARGE if there may be more to do at once."""
        cdef Incoming incoming = self.incoming_for(first, into)
        cdef pyverbs_buffer local
        cdef conn_status status
        if incoming is None:
            return CONN_LARGE
        self.incoming = incoming
        incoming.finish_reads(self.conn, first.fetches)
        if first.committed:
            if into is not None and incoming.store is not None:
                with nogil:
                    memcpy(into.address, incoming.target.address, first.size)
            self.result = incoming.store if into is None else first.size
            self.incoming = None
            return conn_take_large(&self.conn.c, &self.c)
        if not first.offered:
            return CONN_WAIT
        mr = pin(self.conn, incoming.target.part(first.started, first.offered))
        if mr is not None:
            api.buffer(mr, &local)
        elif first.fetches:  # the bounce buffer may be in use
            return CONN_WAIT
        else:
            local = conn_buffer(&self.conn.c, self.conn.c.memory.bounce,
                                min(<size_t>first.offered, sizeof(self.conn.c.memory.bounce)))
        incoming.reads.append((mr, incoming.target.part(first.started, local.length)))
        status = conn_fetch(&self.conn.c, &self.c, first.number, &local)
        if status == CONN_DONE:
            return CONN_LARGE
        del incoming.reads[-1]
        return status

    cdef str shortfall(self):
        return "no whole message came"

    cdef bint in_flight(self) except -1:
        """A read cannot be recalled."""
        cdef conn_status status = CONN_BROKEN
        if self.incoming is None or self.incoming.store is not None:
            return False
        while status == CONN_BROKEN:
            status = conn_fetching(&self.conn.c, &self.c)
            self.conn.check(status)
        return status != CONN_DONE

    cdef int keep_incoming(self) except -1:
        """Leaves what has come for the next call, and lets go of the caller's buffer."""
        cdef Incoming incoming = self.incoming
        cdef first_message first
        if incoming.store is None and conn_fetching(&self.conn.c, &self.c) != CONN_DONE:
            conn_break(&self.conn.c, FAILED_ABANDONED)
            self.conn.disconnect()
        if not conn_delivers(&self.conn.c, incoming.number, &first):
            for mr, _place in incoming.reads if incoming.store is None else ():
                if mr is not None:
                    mr.close()
        elif incoming.store is not None:
            self.conn.swap_incoming(incoming)
        elif first.started:
            try:
                incoming.finish_reads(self.conn, 0)
                incoming.make_store(first.size, first.started)
                self.conn.swap_incoming(incoming)
            except BaseException:
                conn_break(&self.conn.c, FAILED_NO_MEMORY)
                raise
        return 0

    cdef int end(self) except -1:
        try:
            if self.c.holds:
                transfers.discard(<uintptr_t><void *>self)
            if self.incoming is not None:
                self.keep_incoming()
        finally:
            self.incoming = self.buffer = None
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
