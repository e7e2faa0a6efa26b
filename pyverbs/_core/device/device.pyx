# Listing devices and choosing one.

class Device(PyverbsObject):
    """A device of this host, not opened. `name` is bytes, as in rdma-core's pyverbs.

    Attributes:
        name: The kernel's name for it, such as b"mlx5_0".
        guid: Its node GUID, as a plain number.
        node_type: An IBV_NODE_*: IBV_NODE_CA for InfiniBand and RoCE, and IBV_NODE_RNIC for iWARP.
        transport_type: An IBV_TRANSPORT_*. RoCE counts as IBV_TRANSPORT_IB; a port's `link_layer` tells them apart.
        index: The kernel's number for it, which survives a renaming; -1 if the library or the kernel cannot say.
    """

    _values = (b"", 0, 0, 0, -1)

    def __init__(self, name, guid, node_type, transport_type, index):
        self._values = (name, guid, node_type, transport_type, index)

    name = property(lambda self: self._values[0])
    guid = property(lambda self: self._values[1])
    node_type = property(lambda self: self._values[2])
    transport_type = property(lambda self: self._values[3])
    index = property(lambda self: self._values[4])

    def __repr__(self):
        return f"Device{self._values!r}"

    def __str__(self):
        return (f"Device {os.fsdecode(self.name)}, node type {names.translate_node_type(self.node_type)}, "
                f"transport type {names.translate_transport_type(self.transport_type)}, "
                f"guid {names.guid_to_hex(self.guid)}, index {self.index}")


cdef object describe_device(const pv_verbs *verbs, ibv_device *device):
    cdef uint64_t guid
    cdef int index = -1
    with nogil:
        guid = be64toh(verbs.ibv_get_device_guid(device))
        if verbs.ibv_get_device_index != NULL:
            index = verbs.ibv_get_device_index(device)
    return Device(<bytes>device.name, guid, device.node_type, device.transport_type, index)


@cython.internal
@cython.final
cdef class DeviceList:
    cdef Backend backend
    cdef ibv_device **devices
    cdef int count

    def __dealloc__(self):
        if self.devices != NULL:
            self.backend.verbs.ibv_free_device_list(self.devices)

    cdef list names(self):
        return [os.fsdecode(<bytes>self.devices[i].name) for i in range(self.count)]


cdef DeviceList list_devices(object device_name):
    cdef DeviceList found = DeviceList.__new__(DeviceList)
    cdef int error
    found.backend = backend_for(device_name)
    cdef const pv_verbs *verbs = &found.backend.verbs
    with nogil:
        found.devices = verbs.ibv_get_device_list(&found.count)
        error = c.errno
    if found.devices == NULL:
        found.count = 0
        if error != c.ENOSYS:  # which says that the kernel has no RDMA support loaded
            raise discovery.cannot_list(error)
    return found


def get_device_list():
    """Returns this host's RDMA devices: an empty list if there are none."""
    cdef DeviceList found = list_devices(None)
    return [describe_device(&found.backend.verbs, found.devices[i]) for i in range(found.count)]


def rdma_get_devices():
    """Returns the devices that librdmacm can use."""
    cdef Backend backend = backend_for(None)
    cdef const pv_cm *cm = backend.load_cm()
    cdef ibv_context **contexts
    cdef int count = 0, error
    with nogil:
        contexts = cm.rdma_get_devices(&count)
        error = c.errno
    if contexts == NULL:
        if error in (c.ENODEV, c.ENOSYS):
            return []
        raise discovery.cannot_list(error)
    try:
        return [describe_device(&backend.verbs, contexts[i].device) for i in range(count)]
    finally:
        cm.rdma_free_devices(contexts)


def open_device(name=None, port=None):
    """Opens the named device, or else the first one with an active port.

    The context's `port_num`, which QPs use unless told otherwise, is `port` or the first active one.
    """
    cdef Context context
    cdef list reasons = []
    if port is not None:
        port = as_range(port, 1, UINT8_MAX, "port")
    if name is not None:
        context = Context(name=name)
        if port is not None:
            context.query_port(port)
            context.port = port
        return context
    denied = None
    for name in list_devices(None).names():
        try:
            context = Context(name=name)
            context.port = context.active_port(port)
        except PyverbsRDMAError as error:
            denied = denied or error
            continue
        if context.port:
            return context
        context.close()
        reasons.append(name)
    raise denied or discovery.no_active_port(reasons, port)


cdef class FdArr(PyverbsObject):
    """The first `count` descriptors of `arr`, for a vendor's way to open a device. It does not own them."""
    cdef tuple fds

    def __cinit__(self):
        self.fds = ()

    def __init__(self, arr=(), count=0):
        self.fds = tuple([as_uint(fd, INT32_MAX, "each item of arr") for fd in first_items(arr, count, "arr")])

    def close(self):
        """Forgets the descriptors, and leaves them open."""
        self.fds = ()

    @property
    def arr(self):
        """The descriptors, as a new list."""
        return list(self.fds)

    @property
    def count(self):
        """The number of descriptors."""
        return len(self.fds)

    def __repr__(self):
        return f"FdArr({self.arr}, {self.count})"
