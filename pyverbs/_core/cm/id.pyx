# librdmacm's ids. Each call returns its errno at once; cm/ words the errors and does the waiting.
#
# librdmacm is never given a QP, a PD or a CQ, only a QP's number. So it holds no pointer to an object that Python
# can close, and the contexts that it opens for itself, which a forked child would share, are never used.

cdef uintptr_t last_token = 0


@cython.internal
@cython.final
@cython.no_gc
cdef class CMIdResource(Resource):
    cdef const pv_cm *cm
    cdef uintptr_t token
    cdef bint migrating

    cdef inline rdma_cm_id *id(self) noexcept nogil:
        return <rdma_cm_id *>self.handle.object

    cdef int destroy(self) noexcept nogil:
        return self.cm.rdma_destroy_id(self.id())


cdef CMIdResource new_id_resource(CMChannelResource channel):
    global last_token
    cdef CMIdResource res = CMIdResource.__new__(CMIdResource)
    last_token += 1
    res.cm, res.token = channel.cm, last_token
    return res


cdef sockaddr *as_sockaddr(bytes address, sockaddr_storage *room) except NULL:
    memset(room, 0, sizeof(room[0]))
    memcpy(room, <char *>address, min(<size_t>len(address), sizeof(room[0])))
    return <sockaddr *>room


cdef int need_cm_symbol(void *function, str name) except -1:
    if function == NULL:
        raise UnsupportedError(f"this host's librdmacm lacks {name}; upgrade rdma-core", in_library=True)
    return 0


@cython.final
cdef class RawId(Handle):
    """An rdma_cm_id. Addresses are the bytes of a sockaddr."""

    def __init__(self, channel, port_space):
        self.check_new()
        expect(channel, RawChannel, "channel")
        cdef int space = as_uint(port_space, UINT16_MAX, "port_space"), error
        cdef CMChannelResource events = <CMChannelResource>(<RawChannel>channel).live()
        cdef CMIdResource res = new_id_resource(events)
        cdef Owner owner = res.link("CMID", (events,))
        cdef rdma_cm_id *made = NULL
        with nogil:
            error = pv_enter(&res.handle)
            if not error:
                error = res.cm.rdma_create_id(<rdma_event_channel *>events.handle.object, &made, <void *>res.token,
                                              space)
                error = pv_created(&res.handle, NULL if error else made)
        if res.failed(error):
            raise explain.failure("create an RDMA CM id", error,
                                  "port_space must be one of the RDMA_PS_ constants" if error == c.EINVAL else None)
        self.adopt(owner)

    cdef inline CMIdResource res(self):
        return <CMIdResource>self.live()

    cdef CMIdResource on_device(self):
        """librdmacm follows an id's device pointer without looking."""
        cdef CMIdResource res = self.res()
        if res.id().verbs == NULL:
            raise PyverbsRDMAError("this CMID has no device yet; call resolve_addr() and read its event, or "
                                   "bind_addr() with an address of the device", c.EINVAL)
        return res

    @property
    def token(self):
        return self.res().token

    @property
    def device(self):
        """The device's name, the port, and whether it is iWARP; or None."""
        cdef rdma_cm_id *id = self.res().id()
        if id.verbs == NULL:
            return None
        cdef bint iwarp = id.verbs.device.transport_type == IBV_TRANSPORT_IWARP
        cdef uint8_t port = id.port_num
        return os.fsdecode(<bytes>id.verbs.device.name), port, iwarp

    @property
    def addresses(self):
        cdef rdma_addr both = self.res().id().route.addr
        return ((<char *>&both.src_storage)[:sizeof(sockaddr_storage)],
                (<char *>&both.dst_storage)[:sizeof(sockaddr_storage)])

    def migrate(self, channel):
        expect(channel, RawChannel, "channel")
        cdef CMIdResource res = self.res()
        cdef CMChannelResource old = res.parents[0], new = <CMChannelResource>(<RawChannel>channel).live()
        cdef int error
        if new is old:
            return 0
        if new.cm != res.cm or res.migrating:
            return c.EINVAL
        # A child of both for now, so that a close() of either waits for the call.
        res.add_parent(new)
        res.migrating = True
        with nogil:
            error = pv_cm_enter(&res.handle) or pv_cm_finish(
                &res.handle, res.cm.rdma_migrate_id(res.id(), <rdma_event_channel *>new.handle.object))
        res.migrating = False
        res.drop_parent(new if error else old)
        return res.failed(error)

    def bind(self, bytes address not None):
        cdef sockaddr_storage room
        cdef sockaddr *local = as_sockaddr(address, &room)
        cdef CMIdResource res = self.res()
        cdef int error
        with nogil:
            error = pv_cm_enter(&res.handle) or pv_cm_finish(&res.handle, res.cm.rdma_bind_addr(res.id(), local))
        return res.failed(error)

    def resolve_addr(self, bytes source, bytes destination not None, timeout_ms):
        cdef sockaddr_storage rooms[2]
        cdef sockaddr *local = NULL if source is None else as_sockaddr(source, &rooms[0])
        cdef sockaddr *peer = as_sockaddr(destination, &rooms[1])
        cdef int limit = as_uint(timeout_ms, INT32_MAX, "timeout_ms"), error
        cdef CMIdResource res = self.res()
        with nogil:
            error = pv_cm_enter(&res.handle) or pv_cm_finish(
                &res.handle, res.cm.rdma_resolve_addr(res.id(), local, peer, limit))
        return res.failed(error)

    def resolve_route(self, timeout_ms):
        cdef int limit = as_uint(timeout_ms, INT32_MAX, "timeout_ms"), error
        cdef CMIdResource res = self.on_device()
        with nogil:
            error = pv_cm_enter(&res.handle) or pv_cm_finish(&res.handle, res.cm.rdma_resolve_route(res.id(), limit))
        return res.failed(error)

    def listen(self, backlog):
        cdef int most = as_int(backlog, "backlog"), error
        cdef CMIdResource res = self.res()
        with nogil:
            error = pv_cm_enter(&res.handle) or pv_cm_finish(&res.handle, res.cm.rdma_listen(res.id(), most))
        return res.failed(error)

    def offer(self, bint accept, tuple numbers not None, bytes data not None):
        """Connects or accepts. `numbers` are in the order of RawEvent.conn."""
        cdef rdma_conn_param param
        memset(&param, 0, sizeof(param))
        (param.responder_resources, param.initiator_depth, param.flow_control, param.retry_count,
         param.rnr_retry_count, param.srq, param.qp_num) = numbers
        param.private_data, param.private_data_len = <char *>data, as_uint(len(data), UINT8_MAX, "the data's size")
        cdef CMIdResource res = self.on_device()
        cdef int error
        with nogil:
            error = pv_cm_enter(&res.handle) or pv_cm_finish(
                &res.handle, res.cm.rdma_accept(res.id(), &param) if accept else res.cm.rdma_connect(res.id(), &param))
        return res.failed(error)

    def reject(self, bytes data not None):
        cdef const char *reason = data
        cdef uint8_t size = as_uint(len(data), UINT8_MAX, "the data's size")
        cdef CMIdResource res = self.on_device()
        cdef int error
        with nogil:
            error = pv_cm_enter(&res.handle) or pv_cm_finish(&res.handle, res.cm.rdma_reject(res.id(), reason, size))
        return res.failed(error)

    def establish(self):
        cdef CMIdResource res = self.on_device()
        cdef int error
        with nogil:
            error = pv_cm_enter(&res.handle) or pv_cm_finish(&res.handle, res.cm.rdma_establish(res.id()))
        return res.failed(error)

    def notify(self, event):
        cdef int kind = as_int(event, "event"), error
        cdef CMIdResource res = self.on_device()
        with nogil:
            error = pv_cm_enter(&res.handle) or pv_cm_finish(&res.handle, res.cm.rdma_notify(res.id(), kind))
        return res.failed(error)

    def disconnect(self):
        cdef CMIdResource res = self.on_device()
        cdef int error
        with nogil:
            error = pv_cm_enter(&res.handle) or pv_cm_finish(&res.handle, res.cm.rdma_disconnect(res.id()))
        return res.failed(error)

    def set_option(self, level, name, bytes value not None):
        cdef int group = as_int(level, "level"), option = as_int(name, "optname"), error
        cdef char *data = value
        cdef size_t size = len(value)
        cdef CMIdResource res = self.res()
        with nogil:
            error = pv_cm_enter(&res.handle) or pv_cm_finish(
                &res.handle, res.cm.rdma_set_option(res.id(), group, option, data, size))
        return res.failed(error)

    def init_qp_attr(self, state):
        """Returns (errno, QPAttr, mask)."""
        cdef QPAttr attr = QPAttr.__new__(QPAttr)
        cdef int wanted = as_int(state, "qp_state"), mask = 0, error
        cdef CMIdResource res = self.on_device()
        attr.c.qp.qp_state = wanted
        with nogil:
            error = pv_cm_enter(&res.handle) or pv_cm_finish(
                &res.handle, res.cm.rdma_init_qp_attr(res.id(), &attr.c.qp, &mask))
        return res.failed(error), attr, mask

    def join(self, bytes address not None, comp_mask, flags, group):
        cdef sockaddr_storage room
        cdef rdma_cm_join_mc_attr_ex attr = rdma_cm_join_mc_attr_ex(
            as_u32(comp_mask, "comp_mask"), as_u32(flags, "join_flags"), as_sockaddr(address, &room))
        cdef uintptr_t context = as_u32(group, "group")
        cdef CMIdResource res = self.on_device()
        cdef int error
        with nogil:
            error = pv_cm_enter(&res.handle) or pv_cm_finish(
                &res.handle, res.cm.rdma_join_multicast_ex(res.id(), &attr, <void *>context))
        return res.failed(error)

    def leave(self, bytes address not None):
        cdef sockaddr_storage room
        cdef sockaddr *group = as_sockaddr(address, &room)
        cdef CMIdResource res = self.res()
        cdef int error
        with nogil:
            error = pv_cm_enter(&res.handle) or pv_cm_finish(&res.handle, res.cm.rdma_leave_multicast(res.id(), group))
        return res.failed(error)

    def set_local_ece(self, vendor_id, options, comp_mask):
        cdef cm_ece ece = cm_ece(as_u32(vendor_id, "vendor_id"), as_u32(options, "options"),
                                 as_u32(comp_mask, "comp_mask"))
        cdef CMIdResource res = self.res()
        cdef int error
        need_cm_symbol(res.cm.rdma_set_local_ece, "rdma_set_local_ece")
        with nogil:
            error = pv_cm_enter(&res.handle) or pv_cm_finish(&res.handle, res.cm.rdma_set_local_ece(res.id(), &ece))
        return res.failed(error)

    def get_remote_ece(self):
        """Returns (errno, vendor_id, options, comp_mask)."""
        cdef cm_ece ece = cm_ece(0, 0, 0)
        cdef CMIdResource res = self.res()
        cdef int error
        need_cm_symbol(res.cm.rdma_get_remote_ece, "rdma_get_remote_ece")
        with nogil:
            error = pv_cm_enter(&res.handle) or pv_cm_finish(&res.handle, res.cm.rdma_get_remote_ece(res.id(), &ece))
        return res.failed(error), ece.vendor_id, ece.options, ece.comp_mask

    def resolve_addrinfo(self, bytes node, bytes service, port_space, flags):
        cdef char *host = NULL if node is None else <char *>node
        cdef char *port = NULL if service is None else <char *>service
        cdef rdma_addrinfo hints
        memset(&hints, 0, sizeof(hints))
        hints.ai_port_space, hints.ai_flags = as_int(port_space, "port_space"), as_int(flags, "flags")
        cdef CMIdResource res = self.res()
        cdef int error
        need_cm_symbol(res.cm.rdma_resolve_addrinfo, "rdma_resolve_addrinfo")
        with nogil:
            error = pv_cm_enter(&res.handle) or pv_cm_finish(
                &res.handle, res.cm.rdma_resolve_addrinfo(res.id(), host, port, &hints))
        return res.failed(error)

    def query_addrinfo(self):
        """Returns the errno, and a list of (source, destination, port_space, flags)."""
        cdef CMIdResource res = self.res()
        cdef rdma_addrinfo *found = NULL
        cdef int error
        cdef list rows = []
        need_cm_symbol(res.cm.rdma_query_addrinfo, "rdma_query_addrinfo")
        with nogil:
            error = pv_cm_enter(&res.handle) or pv_cm_finish(&res.handle, res.cm.rdma_query_addrinfo(res.id(), &found))
        if res.failed(error):
            return error, rows
        cdef rdma_addrinfo *row = found
        try:
            while row != NULL:
                rows.append(((<char *>row.ai_src_addr)[:row.ai_src_len], (<char *>row.ai_dst_addr)[:row.ai_dst_len],
                             row.ai_port_space, row.ai_flags))
                row = row.ai_next
        finally:
            res.cm.rdma_freeaddrinfo(found)
        return 0, rows


def watch_peer(qp, interval, str name):
    """Has cq.wait() probe the peer of a QP that the CM connected, and errors name it, as qp.connect() does."""
    expect(qp, QP, "qp")
    cdef int64_t span = as_nanoseconds(interval, "keepalive")
    (<QP>qp).res().peer = name
    watch((<QP>qp).res(), span, 0)
