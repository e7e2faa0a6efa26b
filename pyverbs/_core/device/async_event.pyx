# A device's asynchronous events.

cdef class AsyncEvent(PyverbsObject):
    """Something that happened outside any request.

    Attributes:
        event_type: What happened, as an IBV_EVENT_*.
        element: What it happened to: a port_num, a qp_num, a wqn, or the address that cq.cq or srq.srq gives.
    """
    cdef readonly object event_type
    cdef readonly uint64_t element

    def __init__(self, event_type=0):
        number = as_u32(event_type, "event_type")
        self.event_type = next((known for known in enums.ibv_event_type if known == number), number)

    def ack(self):
        """Does nothing: events are acknowledged as they are read."""

    def __repr__(self):
        return f"<AsyncEvent {explain.name_of(enums.ibv_event_type, self.event_type)} of {self.element}>"


cdef AsyncEvent next_async_event(ContextResource context, int64_t span, object timeout):
    cdef pv_wait wait = pv_wait(span, 0, 0, 0)
    cdef pv_event found
    cdef int result = 0
    while not result:
        PyErr_CheckSignals()
        with nogil:
            result = pv_wait_async_event(&context.handle, &context.device, &found, &wait)
    if result == PV_TIMED_OUT:
        raise WaitTimeoutError(f"no asynchronous event came within {timeout} s", c.ETIMEDOUT)
    if result == PV_DEVICE_GONE:
        raise explain.failure("get an asynchronous event", c.EIO)
    context.failed(result)
    cdef AsyncEvent event = AsyncEvent(found.type)
    event.element = found.element
    return event
