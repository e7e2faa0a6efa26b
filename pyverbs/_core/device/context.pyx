# An open device, and its queries.

cdef set open_contexts = set()  # the roots of the resource trees
cdef object load_negotiator = None


def set_negotiator(load):
    """Negotiation is built on the core, so the package hands in a function that loads it."""
    global load_negotiator
    load_negotiator = load


@cython.internal
@cython.final
@cython.no_gc
cdef class ContextResource(Resource):
    cdef pv_device device
    cdef str name
    cdef DeviceAttr limits  # as they were at the opening
    cdef object quirks  # see providers/quirks.py
    cdef pv_vendor vendor
    cdef bint is_efa, is_mlx5  # its provider is that vendor's library
    cdef pv_efadv_device_attr efa
    cdef bint has_foreign_memory  # an MR of a dma-buf or of device memory has been made
    cdef ibv_cq *spacer  # see the quirk unusable_offset
    cdef list spare_channels  # see channel.pyx
    cdef dict queue_pairs  # by number

    def __dealloc__(self):
        free(self.device.srqs.queues)

    cdef int on_closing(self) except -1:
        pv_wake(&self.device, &self.device.event_state)
        return 0

    cdef int destroy(self) noexcept nogil:
        pv_free_sleepers(&self.device)
        if self.spacer != NULL:
            self.verbs.ibv_destroy_cq(self.spacer)
            self.spacer = NULL
        return self.verbs.ibv_close_device(self.device.context)

    cdef int release(self) except -1:
        open_contexts.discard(self)
        return 0

    cdef void read_async_events(self) noexcept:
        with nogil:
            if not pv_enter(&self.handle):
                pv_read_async_events(&self.device)
                pv_leave(&self.handle)


cdef Owner new_context(Backend backend):
    cdef ContextResource res = ContextResource.__new__(ContextResource)
    res.spare_channels, res.queue_pairs = [], {}
    res.verbs = res.device.verbs = &backend.verbs
    pthread_mutex_init(&res.device.lock, NULL)
    pthread_mutex_init(&res.device.srqs_lock, NULL)
    return res.link("Context", ())


cdef DeviceAttr query_device(ContextResource res):
    cdef DeviceAttr attr = DeviceAttr.__new__(DeviceAttr)
    cdef int error
    with nogil:
        error = pv_enter(&res.handle) or pv_finish(
            &res.handle, res.verbs.ibv_query_device(res.device.context, &attr.c.device))
    if res.failed(error):
        raise explain.failure(f"query device {res.name}", error)
    return attr


cdef int start_context(ContextResource res) except -1:
    res.device.context = <ibv_context *>res.handle.object
    res.name = os.fsdecode(<bytes>res.device.context.device.name)
    pv_never_block(res.device.context.async_fd)
    open_contexts.add(res)
    cdef bint iwarp = res.device.context.device.transport_type == IBV_TRANSPORT_IWARP
    res.limits = query_device(res)
    res.quirks = quirks.of_device(res.limits.vendor_id, iwarp, res.name)
    if "unusable_offset" in res.quirks:
        res.spacer = res.verbs.ibv_create_cq(res.device.context, 32768, NULL, NULL, 0)
    return open_vendor(res)


cdef Owner open_by_name(object name):
    if name is None:
        raise ArgumentError("Context needs name=; pyverbs.open_device() chooses a device by itself")
    if not isinstance(name, (str, bytes)):
        raise ArgumentTypeError(f"a device's name must be str, not {type_name(name)}")
    name = os.fsdecode(name)
    cdef DeviceList found = list_devices(name)
    known = found.names()
    if name not in known:
        raise discovery.no_device(name, known)
    cdef ibv_device *device = found.devices[<int>known.index(name)]
    cdef Owner owner = new_context(found.backend)
    cdef ContextResource res = <ContextResource>owner.resource
    cdef int error
    with nogil:
        error = pv_enter(&res.handle) or pv_created(&res.handle, res.verbs.ibv_open_device(device))
    if res.failed(error):
        raise discovery.cannot_open(name, os.fsdecode(<bytes>device.dev_name), error)
    start_context(res)
    return owner


cdef Owner import_context(int cmd_fd):
    cdef ContextResource res
    cdef int error
    names_by_fd = {res.device.context.cmd_fd: res.name for res in list(open_contexts) if not pv_state(&res.handle)}
    if cmd_fd in names_by_fd:
        raise ArgumentError("cmd_fd belongs to an open Context, and both would close it; pass os.dup(ctx.cmd_fd)")
    twins = [name for fd, name in names_by_fd.items() if discovery.is_duplicate(cmd_fd, fd)]
    cdef Owner owner = new_context(backend_for(twins[0] if twins else None))
    res = <ContextResource>owner.resource
    need_symbol(res.verbs.ibv_import_device, "ibv_import_device")
    with nogil:
        error = pv_enter(&res.handle) or pv_created(&res.handle, res.verbs.ibv_import_device(cmd_fd))
    if res.failed(error):
        raise explain.extended("import a device", error, "shared contexts", True,
                               "cmd_fd is no open device's; pass os.dup(ctx.cmd_fd)")
    start_context(res)
    return owner


cdef class Context(Handle):
    """An open device: Context(name="mlx5_0"). open_device() also finds one.

    Context(cmd_fd=...) shares another context's objects, through a duplicate of its cmd_fd that it takes over.
    """
    cdef uint8_t port
    cdef object known_extensions

    def __init__(self, *, name=None, cmd_fd=None, **kwargs):
        self.check_new()
        no_more_keywords({key: value for key, value in kwargs.items() if value is not None}, "Context()")
        self.adopt(open_by_name(name) if cmd_fd is None else import_context(as_uint(cmd_fd, INT32_MAX, "cmd_fd")))

    cdef inline ContextResource res(self):
        return <ContextResource>self.live()

    cdef str describe(self):
        return repr(self.name)

    @property
    def name(self):
        """The device's name as a str, such as "mlx5_0"."""
        return self.res().name

    @property
    def context(self):
        """The address of the ibv_context."""
        return <uintptr_t>self.res().device.context

    @property
    def device(self):
        """The Device that is open."""
        cdef ContextResource res = self.res()
        return describe_device(res.verbs, res.device.context.device)

    @property
    def cmd_fd(self):
        """The descriptor for commands to the kernel, which the context owns. Context(cmd_fd=...) takes a duplicate."""
        return self.res().device.context.cmd_fd

    @property
    def num_comp_vectors(self):
        """How many interrupts the device has for completions. A CQ's `comp_vector` must be below it."""
        return self.res().device.context.num_comp_vectors

    @property
    def port_num(self):
        """The port that qp.endpoint() and qp.connect() use by default."""
        self.live()
        if not self.port:
            self.port = self.active_port(None)
        return self.port or 1

    @property
    def extensions(self):
        """The set of extensions that the library, the kernel and the device all support."""
        self.live()
        if self.known_extensions is None:
            self.known_extensions = load_negotiator().supported(self)
        return self.known_extensions

    @property
    def quirks(self):
        """How this device's provider departs from the verbs manual, and what is done about it: a reason by name."""
        return self.res().quirks

    def negotiate(self, wanted):
        """Returns the part of `wanted` that is in `extensions`."""
        return load_negotiator().negotiate(self, wanted)

    def get_async_event(self, timeout=None):
        """Waits for the next AsyncEvent, which is already acknowledged. The last 256 are kept for this call."""
        cdef int64_t span = as_nanoseconds(timeout, "timeout")
        return next_async_event(self.res(), span, timeout)

    def query_rt_values_ex(self, comp_mask=IBV_VALUES_MASK_RAW_CLOCK):
        """Returns the device's clock, as (seconds, nanoseconds)."""
        cdef ibv_values_ex values
        cdef int error
        memset(&values, 0, sizeof(values))
        values.comp_mask = known_bits(comp_mask, IBV_VALUES_MASK_RAW_CLOCK, "comp_mask")
        cdef ContextResource res = self.res()
        with nogil:
            error = pv_enter(&res.handle) or pv_finish(
                &res.handle, ibv_query_rt_values_ex(res.device.context, &values))
        if res.failed(error):
            raise refused(res, "query real time values", error, "a clock that can be read")
        return values.raw_clock.tv_sec, values.raw_clock.tv_nsec

    cdef uint8_t active_port(self, object wanted) except? 0:
        for port in range(1, self.res().limits.phys_port_cnt + 1):
            if wanted in (None, port) and self.query_port(port).state == IBV_PORT_ACTIVE:
                return port
        return 0

    def query_device(self):
        """Returns the device's identity and limits, as a DeviceAttr."""
        return query_device(self.res())

    def query_device_ex(self, ex_input=None):
        """Returns those and the extended capabilities, as a DeviceAttrEx."""
        cdef DeviceAttrEx attr = DeviceAttrEx.__new__(DeviceAttrEx)
        cdef ContextResource res = self.res()
        cdef int error
        if ex_input is not None:
            expect(ex_input, QueryDeviceExInput, "ex_input")
            known_bits(ex_input.comp_mask, 0, "comp_mask")
        with nogil:
            error = pv_enter(&res.handle) or pv_finish(
                &res.handle, pv_query_device_ex(res.verbs, res.device.context, &attr.c.device_ex))
        if res.failed(error):
            raise explain.failure(f"query EX device {res.name}", error)
        return attr

    def query_port(self, port_num):
        """Returns a PortAttr. Ports count from 1."""
        cdef uint32_t port = as_u32(port_num, "port_num")
        cdef PortAttr attr = PortAttr.__new__(PortAttr)
        cdef ContextResource res = self.res()
        cdef int error = c.EINVAL
        if port <= UINT8_MAX:
            with nogil:
                error = pv_enter(&res.handle) or pv_finish(
                    &res.handle, pv_query_port(res.verbs, res.device.context, port, &attr.c.port, sizeof(attr.c)))
        if res.failed(error):
            raise explain.failure(f"query port {port}", error, explain.port_fault(self, port))
        return attr

    def query_port_speed(self, port_num):
        """Returns the port's effective bandwidth, in units of 100 Mb/s."""
        cdef uint32_t port = as_u32(port_num, "port_num")
        cdef uint64_t speed = 0
        cdef ContextResource res = self.res()
        cdef int error
        need_symbol(res.verbs.ibv_query_port_speed, "ibv_query_port_speed")
        with nogil:
            error = pv_enter(&res.handle) or pv_finish(
                &res.handle, res.verbs.ibv_query_port_speed(res.device.context, port, &speed))
        if res.failed(error):
            raise refused(res, f"query the speed of port {port}", error, "that query", explain.port_fault(self, port))
        return speed

    def query_pkey(self, port_num, index):
        """Returns the P_Key at `index`, in network byte order, as in C."""
        cdef uint32_t port = as_u32(port_num, "port_num")
        cdef int row = as_int(index, "index"), error = c.EINVAL
        cdef uint16_t pkey = 0
        cdef ContextResource res = self.res()
        if port <= UINT8_MAX and row >= 0:
            with nogil:
                error = pv_enter(&res.handle) or pv_finish(
                    &res.handle, res.verbs.ibv_query_pkey(res.device.context, port, row, &pkey))
        if res.failed(error):
            raise explain.failure(f"query pkey {row} of port {port}", error, explain.pkey_fault(self, port, row))
        return pkey

    def get_pkey_index(self, port_num, pkey):
        """Returns the index of a P_Key that is given in network byte order."""
        cdef uint8_t port = as_uint(port_num, UINT8_MAX, "port_num")
        cdef uint16_t key = as_uint(pkey, UINT16_MAX, "pkey")
        cdef ContextResource res = self.res()
        cdef int error, row = -1
        need_symbol(res.verbs.ibv_get_pkey_index, "ibv_get_pkey_index")
        with nogil:
            error = pv_enter(&res.handle)
            if not error:
                row = res.verbs.ibv_get_pkey_index(res.device.context, port, key)
                error = pv_finish(&res.handle, min(row, 0))
        if res.failed(error):
            raise explain.failure(f"get the index of pkey {key:#06x}", error,
                                  explain.port_fault(self, port) or f"the table of port {port} does not hold it")
        return row

    def query_gid(self, port_num, index):
        """Returns the GID at `index`: all zeros for an empty row."""
        cdef uint32_t port = as_u32(port_num, "port_num")
        cdef int row = as_int(index, "index"), error = c.EINVAL
        cdef GID gid = GID.__new__(GID)
        cdef ContextResource res = self.res()
        if port <= UINT8_MAX and row >= 0:
            with nogil:
                error = pv_enter(&res.handle) or pv_finish(
                    &res.handle, res.verbs.ibv_query_gid(res.device.context, port, row, &gid.c))
        if res.failed(error):
            raise explain.failure(f"query gid {row} of port {port}", error, explain.gid_fault(self, port, row))
        return gid

    def query_gid_ex(self, port_num, gid_index, flags=0):
        """Returns a row of the GID table. An empty one raises, with ENODATA."""
        cdef uint32_t port = as_u32(port_num, "port_num"), row = as_u32(gid_index, "gid_index")
        cdef uint32_t bits = as_u32(flags, "flags")
        cdef GIDEntry entry = GIDEntry.__new__(GIDEntry)
        cdef ContextResource res = self.res()
        cdef int error
        with nogil:
            error = pv_enter(&res.handle) or pv_finish(
                &res.handle, pv_query_gid_ex(res.verbs, res.device.context, port, row, &entry.c.gid, bits))
        if res.failed(error):
            raise explain.failure(f"query gid {row} of port {port}", error,
                                  "flags must be 0" if bits else explain.gid_fault(self, port, row))
        return entry

    def query_gid_type(self, port_num, index):
        """Returns an ibv_gid_type_sysfs: 1 for RoCE v2, and 0 for anything else."""
        try:
            return int(self.query_gid_ex(port_num, index).gid_type == IBV_GID_TYPE_ROCE_V2)
        except PyverbsRDMAError as error:
            if error.error_code != c.ENODATA:
                raise
            return 0

    def query_gid_table(self, max_entries=None, flags=0):
        """Returns the rows in use, of all ports. Raises if there are more than `max_entries`."""
        cdef uint32_t bits = as_u32(flags, "flags"), ports = self.res().limits.phys_port_cnt
        cdef size_t room = sum([self.query_port(port + 1).gid_tbl_len for port in range(ports)])
        room = min(room, MOST_ARRAY_BYTES // sizeof(ibv_gid_entry))
        if max_entries is not None:
            room = min(room, as_u64(max_entries, "max_entries"))
        cdef ContextResource res = self.res()
        cdef ssize_t count = 0
        cdef int error
        cdef GIDEntry entry
        cdef list table = []
        cdef ibv_gid_entry *rows = <ibv_gid_entry *>allocate(room, sizeof(ibv_gid_entry))
        try:
            with nogil:
                error = pv_enter(&res.handle)
                if not error:
                    count = pv_query_gid_table(res.verbs, res.device.context, ports, rows, room, bits)
                    error = pv_finish(&res.handle, min(count, 0))
            if res.failed(error):
                cause = "flags must be 0" if bits else f"it may hold more than {room} rows; leave out max_entries"
                raise explain.negated(  # as the C function returns it
                    explain.failure("query gid tables of the device", error, cause if error == c.EINVAL else None))
            for i in range(count):
                entry = GIDEntry.__new__(GIDEntry)
                entry.c.gid = rows[i]
                table.append(entry)
        finally:
            free(rows)
        return table
