# A peer's memory, as a value that can be sent to another process.

cdef object REMOTE_FORMAT = struct.Struct(">cBQQI")  # b"R", version, address, length, key


cdef tuple unpack_value(object data, object form, bytes tag, str kind, int newest=1):
    """Reads the byte form of a RemoteBuffer or an Endpoint, and returns its version and what follows."""
    cdef bytes raw
    with buffers.view_of(data) as view:
        if view.nbytes > 1024:
            raise ArgumentError(f"the bytes of {kind} are {form.size} long, not {view.nbytes}")
        raw = view.tobytes()
    if raw and raw[:1] != tag:
        raise ArgumentError(f"these are not the bytes of {kind}; pass what its to_bytes() returned")
    if len(raw) > 1 and not 1 <= raw[1] <= newest:
        raise ArgumentError(f"this is version {raw[1]} of {kind}, and the newest known is {newest}; upgrade pyverbs-ng")
    if len(raw) != form.size:
        raise ArgumentError(f"the bytes of {kind} are {form.size} long, not {len(raw)}")
    return form.unpack(raw)[1:]


@cython.final
cdef class RemoteBuffer(PyverbsObject):
    """A range of a peer's registered memory, from its mr.remote(). It slices by bytes.

    Attributes:
        SIZE: The length of what to_bytes() returns.
        addr: The address of its first byte, as the peer's device knows it.
        length: Its size in bytes. A request that is longer is refused before it is posted.
        rkey: The key, which opens the peer's whole MR and not only this range.
    """
    cdef readonly uint64_t addr, length
    cdef readonly uint32_t rkey
    cdef object origin  # the MR, in the process that has it

    SIZE = REMOTE_FORMAT.size

    def __cinit__(self, addr, length, rkey):
        self.addr = as_u64(addr, "addr")
        self.length = as_uint(length, UINT64_MAX - self.addr, "length")
        self.rkey = as_u32(rkey, "rkey")

    def __init__(self, addr, length, rkey):
        pass  # immutable, so all is done in __cinit__

    def __len__(self):
        return as_len(self.length)

    def __bool__(self):
        return self.length != 0

    def __getitem__(self, key):
        cdef uint64_t start, length
        slice_bounds(key, self.length, "this RemoteBuffer", &start, &length)
        return remote_of(self.origin, self.addr + start, length, self.rkey)

    def to_bytes(self):
        """Returns SIZE bytes, with a version, for from_bytes() in any process."""
        return REMOTE_FORMAT.pack(b"R", 1, self.addr, self.length, self.rkey)

    @classmethod
    def from_bytes(cls, data):
        """Reads what to_bytes() gave. Any other bytes, or a later version, raise ArgumentError."""
        return cls(*unpack_value(data, REMOTE_FORMAT, b"R", "a RemoteBuffer")[1:])

    def __reduce__(self):
        return RemoteBuffer, (self.addr, self.length, self.rkey)

    def __eq__(self, other):
        return self.to_bytes() == other.to_bytes() if isinstance(other, RemoteBuffer) else NotImplemented

    def __hash__(self):
        return hash(self.to_bytes())

    def __repr__(self):
        return f"RemoteBuffer(addr={self.addr:#x}, length={self.length}, rkey={self.rkey:#x})"


publish(RemoteBuffer, "pyverbs.RemoteBuffer")


cdef RemoteBuffer remote_of(object origin, object addr, object length, object rkey):
    cdef RemoteBuffer remote = RemoteBuffer.__new__(RemoteBuffer, addr, length, rkey)
    remote.origin = origin
    return remote
