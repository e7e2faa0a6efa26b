# A QP's address, as a value that can be sent to another process.

cdef enum:
    MAX_24_BITS = 0xffffff
    DEFAULT_QKEY = 0x11111111
    TAKES_PROBES = 1  # the QP allows remote writes, so one of no bytes does it no harm
    ROCE_V1 = 2

# b"E", version, qp_type, flags, qp_num, psn, qkey, lid, mtu, max_rd_atomic, gid, alt_gid. Zeros stand for None.
# Version 2 is for SRD and DC: qp_type is one of TRANSPORTS, and DC has its key in place of psn and qkey.
cdef object ENDPOINT_FORMAT = struct.Struct(">cBBBIIIHHB16s16s")
cdef dict TRANSPORTS = {1: "SRD", 2: "DC"}
cdef bytes NO_GID = bytes(16)


cdef uint16_t as_mtu(object value) except 0:
    mtu = whole_number(value, "mtu")
    if mtu not in (256, 512, 1024, 2048, 4096):
        raise RangeError(f"mtu must be 256, 512, 1024, 2048 or 4096 bytes, not {checks.shown(mtu)}")
    return mtu


@cython.final
cdef class Endpoint(PyverbsObject):
    """All that a peer needs to reach a QP. qp.endpoint() gives one; make one by hand for a peer in C.

    Attributes:
        SIZE: The length of what to_bytes() returns.
        qp_num: The QP's number on its own device.
        psn: The sequence number of the first packet that the QP will send.
        qkey: What a datagram must carry for the QP to take it.
        lid: Its port's address on InfiniBand; 0 elsewhere.
        max_rd_atomic: How many reads and atomics the QP serves at once.
        flags: Bit 0 says that it may be probed with empty writes, and bit 1 that it uses RoCE v1.
        transport: "SRD" or "DC" for those two, which are both of type IBV_QPT_DRIVER; otherwise None.
        dc_key: What a request must carry to reach a DC target, which has neither a PSN nor a Q_Key.
    """
    cdef readonly uint32_t qp_num, psn, qkey
    cdef readonly uint16_t lid
    cdef readonly uint8_t max_rd_atomic, flags
    cdef readonly uint64_t dc_key
    cdef readonly str transport
    cdef int kind  # as transport_of() gives it, or 0
    cdef uint16_t mtu_bytes
    cdef bytes first, second, packed

    SIZE = ENDPOINT_FORMAT.size

    def __cinit__(self, qp_num, psn=0, lid=0, gid=None, mtu=None, *, qp_type=None, qkey=DEFAULT_QKEY,
                  max_rd_atomic=1, alt_gid=None, flags=0, transport=None, dc_key=0):
        self.qp_num, self.psn = as_uint(qp_num, MAX_24_BITS, "qp_num"), as_uint(psn, MAX_24_BITS, "psn")
        self.lid, self.qkey = as_uint(lid, UINT16_MAX, "lid"), as_u32(qkey, "qkey")
        self.first = NO_GID if gid is None else as_gid(gid, "gid")
        self.second = NO_GID if alt_gid is None else as_gid(alt_gid, "alt_gid")
        self.mtu_bytes = 0 if mtu is None else as_mtu(mtu)
        self.max_rd_atomic = as_uint(max_rd_atomic, UINT8_MAX, "max_rd_atomic")
        self.flags = as_uint(flags, UINT8_MAX, "flags")
        self.dc_key = as_u64(dc_key, "dc_key")
        if transport is None:
            self.kind = 0 if qp_type is None else as_range(qp_type, IBV_QPT_RC, IBV_QPT_XRC_RECV, "qp_type")
        elif type(transport) is not str or transport not in TRANSPORTS.values():
            raise ArgumentError("transport must be 'SRD' or 'DC'; leave it out for the other types of QP")
        elif qp_type is not None and as_u32(qp_type, "qp_type") != IBV_QPT_DRIVER:
            raise ArgumentError(f"{transport} is of type IBV_QPT_DRIVER; leave out qp_type")
        else:
            self.transport, self.kind = transport, PV_QPT_SRD if transport == "SRD" else PV_QPT_DCT
        version, code, words = 1, self.kind, (self.psn, self.qkey)
        if self.kind == PV_QPT_DCT:
            version, code, words = 2, 2, divmod(self.dc_key, 1 << 32)
            self.psn = self.qkey = 0
        elif self.dc_key:
            raise ArgumentError("only a DC target has a dc_key; pass transport='DC' too")
        elif self.kind == PV_QPT_SRD:
            version, code = 2, 1
        self.packed = ENDPOINT_FORMAT.pack(b"E", version, code, self.flags, self.qp_num, *words, self.lid,
                                           self.mtu_bytes, self.max_rd_atomic, self.first, self.second)

    def __init__(self, qp_num, psn=0, lid=0, gid=None, mtu=None, *, qp_type=None, qkey=DEFAULT_QKEY,
                 max_rd_atomic=1, alt_gid=None, flags=0, transport=None, dc_key=0):
        pass  # immutable, so all is done in __cinit__

    @property
    def gid(self):
        """Its port's GID, or None. RoCE and EFA need one."""
        return None if self.first == NO_GID else GID(self.first)

    @property
    def alt_gid(self):
        """The port's address in the other IP family, or None."""
        return None if self.second == NO_GID else GID(self.second)

    @property
    def mtu(self):
        """The largest payload of a packet that its port takes, in bytes, or None if that is unknown."""
        return self.mtu_bytes or None

    @property
    def qp_type(self):
        """Its IBV_QPT_*, which connect() checks against its own, or None if that is unknown."""
        return IBV_QPT_DRIVER if self.transport else self.kind or None

    cdef list gids(self):
        return [raw for raw in (self.first, self.second) if raw != NO_GID]

    def to_bytes(self):
        """Returns SIZE bytes, with a version, for from_bytes() in any process."""
        return self.packed

    @classmethod
    def from_bytes(cls, data):
        """Reads what to_bytes() gave. Any other bytes, or a later version, raise ArgumentError."""
        version, code, flags, qp_num, psn, qkey, lid, mtu, max_rd_atomic, gid, alt_gid = unpack_value(
            data, ENDPOINT_FORMAT, b"E", "an Endpoint", 2)
        if version == 2 and code not in TRANSPORTS:
            raise ArgumentError(f"version 2 of an Endpoint has no transport {code} here; upgrade pyverbs-ng")
        kind = {"qp_type": code or None} if version == 1 else {"transport": TRANSPORTS[code]}
        if kind.get("transport") == "DC":
            psn, kind["dc_key"] = 0, psn << 32 | qkey
        return cls(qp_num, psn, lid, gid, mtu or None, qkey=qkey, max_rd_atomic=max_rd_atomic, alt_gid=alt_gid,
                   flags=flags, **kind)

    def __reduce__(self):
        return Endpoint.from_bytes, (self.packed,)

    def __eq__(self, other):
        return self.packed == (<Endpoint>other).packed if isinstance(other, Endpoint) else NotImplemented

    def __hash__(self):
        return hash(self.packed)

    def __repr__(self):
        gid = None if self.first == NO_GID else routes.show(self.first)
        kind = f", transport={self.transport!r}" if self.transport else ""
        return f"Endpoint(qp_num={self.qp_num}, psn={self.psn}, lid={self.lid}, gid={gid!r}, mtu={self.mtu}{kind})"


publish(Endpoint, "pyverbs.Endpoint")
