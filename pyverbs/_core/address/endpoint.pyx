# A QP's address, as a value that can be sent to another process.

cdef enum:
    MAX_24_BITS = 0xffffff
    DEFAULT_QKEY = 0x11111111
    TAKES_PROBES = 1  # the QP allows remote writes, so one of no bytes does it no harm
    ROCE_V1 = 2

# b"E", version, qp_type, flags, qp_num, psn, qkey, lid, mtu, max_rd_atomic, gid, alt_gid. Zeros stand for None.
cdef object ENDPOINT_FORMAT = struct.Struct(">cBBBIIIHHB16s16s")
cdef bytes NO_GID = bytes(16)


cdef uint16_t as_mtu(object value) except 0:
    mtu = whole_number(value, "mtu")
    if mtu not in (256, 512, 1024, 2048, 4096):
        raise RangeError(f"mtu must be 256, 512, 1024, 2048 or 4096 bytes, not {checks.shown(mtu)}")
    return mtu


@cython.final
cdef class Endpoint(PyverbsObject):
    """All that a peer needs to reach a QP. qp.endpoint() gives one; make one by hand for a peer in C.

    `mtu` is in bytes, `max_rd_atomic` is how many reads and atomics the QP serves at once, and `alt_gid` is the
    port's address in the other IP family.
    """
    cdef readonly uint32_t qp_num, psn, qkey
    cdef readonly uint16_t lid
    cdef readonly uint8_t max_rd_atomic, flags
    cdef uint8_t type_code
    cdef uint16_t mtu_bytes
    cdef bytes first, second, packed

    SIZE = ENDPOINT_FORMAT.size

    def __cinit__(self, qp_num, psn=0, lid=0, gid=None, mtu=None, *, qp_type=None, qkey=DEFAULT_QKEY,
                  max_rd_atomic=1, alt_gid=None, flags=0):
        self.qp_num, self.psn = as_uint(qp_num, MAX_24_BITS, "qp_num"), as_uint(psn, MAX_24_BITS, "psn")
        self.lid, self.qkey = as_uint(lid, UINT16_MAX, "lid"), as_u32(qkey, "qkey")
        self.first = NO_GID if gid is None else as_gid(gid, "gid")
        self.second = NO_GID if alt_gid is None else as_gid(alt_gid, "alt_gid")
        self.mtu_bytes = 0 if mtu is None else as_mtu(mtu)
        self.type_code = 0 if qp_type is None else as_range(qp_type, IBV_QPT_RC, IBV_QPT_XRC_RECV, "qp_type")
        self.max_rd_atomic = as_uint(max_rd_atomic, UINT8_MAX, "max_rd_atomic")
        self.flags = as_uint(flags, UINT8_MAX, "flags")
        self.packed = ENDPOINT_FORMAT.pack(b"E", 1, self.type_code, self.flags, self.qp_num, self.psn, self.qkey,
                                           self.lid, self.mtu_bytes, self.max_rd_atomic, self.first, self.second)

    def __init__(self, qp_num, psn=0, lid=0, gid=None, mtu=None, *, qp_type=None, qkey=DEFAULT_QKEY,
                 max_rd_atomic=1, alt_gid=None, flags=0):
        pass  # immutable, so all is done in __cinit__

    @property
    def gid(self):
        return None if self.first == NO_GID else GID(self.first)

    @property
    def alt_gid(self):
        return None if self.second == NO_GID else GID(self.second)

    @property
    def mtu(self):
        return self.mtu_bytes or None

    @property
    def qp_type(self):
        return self.type_code or None

    cdef list gids(self):
        return [raw for raw in (self.first, self.second) if raw != NO_GID]

    def to_bytes(self):
        """Returns SIZE bytes, with a version, for from_bytes() in any process."""
        return self.packed

    @classmethod
    def from_bytes(cls, data):
        qp_type, flags, qp_num, psn, qkey, lid, mtu, max_rd_atomic, gid, alt_gid = unpack_value(
            data, ENDPOINT_FORMAT, b"E", "an Endpoint")
        return cls(qp_num, psn, lid, gid, mtu or None, qp_type=qp_type or None, qkey=qkey,
                   max_rd_atomic=max_rd_atomic, alt_gid=alt_gid, flags=flags)

    def __reduce__(self):
        return Endpoint.from_bytes, (self.packed,)

    def __eq__(self, other):
        return self.packed == (<Endpoint>other).packed if isinstance(other, Endpoint) else NotImplemented

    def __hash__(self):
        return hash(self.packed)

    def __repr__(self):
        gid = None if self.first == NO_GID else routes.show(self.first)
        return f"Endpoint(qp_num={self.qp_num}, psn={self.psn}, lid={self.lid}, gid={gid!r}, mtu={self.mtu})"


publish(Endpoint, "pyverbs.Endpoint")
