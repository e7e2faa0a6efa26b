# Addresses: GIDs, and the attributes of a path.

cdef inline bytes gid_bytes(const ibv_gid *gid):
    return (<const char *>gid.raw)[:16]


cdef str gid_text(bytes raw):
    return raw.hex(":", 2)


cdef bytes as_gid(object value, str name):
    if isinstance(value, GID):
        return gid_bytes(&(<GID>value).c)
    if isinstance(value, str):
        return routes.parse_gid(value, name)
    if not isinstance(value, (bytes, bytearray)):
        raise ArgumentTypeError(f"{name} must be a GID, its text or its 16 bytes, not {type_name(value)}")
    cdef bytes raw = memoryview(value).tobytes()
    if len(raw) != 16:
        raise ArgumentError(f"{name} must have 16 bytes, not {len(raw)}")
    return raw


cdef class GID(PyverbsObject):
    """A port's 128-bit address. Made from its text, an IPv4 or IPv6 address, or 16 bytes.

    Attributes:
        global_: The GID itself, so that C's `gid.global.subnet_prefix` ports as `gid.global_.subnet_prefix`.
    """
    cdef ibv_gid c

    def __init__(self, val=None):
        if val is not None:
            self.gid = val

    @property
    def gid(self):
        """Eight groups of four hex digits."""
        return gid_text(gid_bytes(&self.c))

    @gid.setter
    def gid(self, val):
        cdef bytes raw = as_gid(val, "a GID")
        memcpy(self.c.raw, <char *>raw, 16)

    @property
    def raw(self):
        """The 16 bytes."""
        return gid_bytes(&self.c)

    @raw.setter
    def raw(self, val):
        self.gid = val

    @property
    def subnet_prefix(self):
        """The first half, in network byte order as in C."""
        return self.c.halves.subnet_prefix

    @property
    def interface_id(self):
        """The second half, in network byte order as in C."""
        return self.c.halves.interface_id

    global_ = Alias()

    def __bytes__(self):
        return gid_bytes(&self.c)

    def __reduce__(self):
        return GID, (self.gid,)

    def __eq__(self, other):
        return bytes(self) == bytes(other) if isinstance(other, GID) else NotImplemented

    def __hash__(self):
        return hash(bytes(self))

    def __str__(self):
        return self.gid

    def __repr__(self):
        return f"GID({self.gid!r})"


publish(GID, "pyverbs.GID")


@cython.internal
cdef class GIDField(Field):
    """A member that reads as text, and takes whatever GID() takes."""

    cdef object read(self, object instance, char *address):
        return gid_text(address[:16])

    cdef bytes encode(self, object instance, object value):
        return as_gid(value, self.name(instance))


cdef Field gid_field(size_t place):
    return field(place, True, False, GIDField)


@cython.internal
cdef class IfGlobal:
    """A member of an AHAttr's route, which reads as None unless is_global is set."""
    cdef Field inner

    def __get__(self, instance, kind):
        if instance is None:
            return self
        return self.inner.__get__(instance, kind) if instance.is_global else None

    def __set__(self, instance, value):
        self.inner.__set__(instance, value)


cdef IfGlobal if_global(Field inner, str name):
    cdef IfGlobal result = IfGlobal.__new__(IfGlobal)
    inner.label, result.inner = f"AHAttr.{name}", inner
    return result


cdef class GRH(Struct):
    """The 40-byte header in front of a received datagram. Its numbers are raw, as in C.

    Attributes:
        sgid: The sender's GID. It reads as text, and takes whatever GID() takes.
        dgid: The GID that it was sent to: our port's, or a multicast group's.
        version_tclass_flow: The IP version (4 bits), traffic class (8) and flow label (20), in network byte order.
        paylen: The bytes that follow this header in the packet, in network byte order.
        next_hdr: The kind of header that follows; InfiniBand's transport header is 0x1b.
        hop_limit: How many more routers the packet could have crossed.
    """

    def __init__(self, sgid=None, dgid=None, version_tclass_flow=0, paylen=0, next_hdr=0, hop_limit=1):
        if sgid is not None:
            self.sgid = sgid
        if dgid is not None:
            self.dgid = dgid
        self.version_tclass_flow, self.paylen = version_tclass_flow, paylen
        self.next_hdr, self.hop_limit = next_hdr, hop_limit

    sgid = gid_field(at(layout.grh.sgid))
    dgid = gid_field(at(layout.grh.dgid))
    version_tclass_flow = field(at(layout.grh.version_tclass_flow))
    paylen = field(at(layout.grh.paylen))
    next_hdr = field(at(layout.grh.next_hdr))
    hop_limit = field(at(layout.grh.hop_limit))


cdef class GlobalRoute(Struct):
    """The part of a path that RoCE, and InfiniBand between subnets, needs.

    Attributes:
        dgid: The peer's GID, or a multicast group's. It reads as text, and takes whatever GID() takes.
        flow_label: 20 bits by which routers keep a flow on one path. RoCE v2 derives its UDP source port from them.
        sgid_index: The row of our port's GID table to send from. On RoCE it also chooses the version and the VLAN.
        hop_limit: How many routers a packet may cross: IP's time to live. Raise it from 1 to leave the subnet.
        traffic_class: The packet's priority; on RoCE v2, DSCP * 4 + ECN.
    """

    def __init__(self, dgid=None, flow_label=0, sgid_index=0, hop_limit=1, traffic_class=0):
        if dgid is not None:
            self.dgid = dgid
        self.flow_label, self.sgid_index = flow_label, sgid_index
        self.hop_limit, self.traffic_class = hop_limit, traffic_class

    dgid = gid_field(at(layout.route.dgid))
    flow_label = field(at(layout.route.flow_label))
    sgid_index = field(at(layout.route.sgid_index))
    hop_limit = field(at(layout.route.hop_limit))
    traffic_class = field(at(layout.route.traffic_class))


cdef class AHAttr(Struct):
    """A path to another port.

    Attributes:
        port_num: Our port that packets leave by, counted from 1.
        dlid: The peer's LID. Only InfiniBand uses it.
        sl: The service level, 0 to 15; on RoCE, the VLAN priority.
        src_path_bits: Which of our port's 2 ** lmc LIDs to send from.
        static_rate: An IBV_RATE_* that holds the sender below a slower link's rate, or 0 for the port's own.
        is_global: Whether packets carry a GRH, which RoCE and multicast need.
        dgid, flow_label, sgid_index, hop_limit, traffic_class: As in GlobalRoute. It reads as None unless `is_global`
            is set.
    """

    def __init__(self, dlid=0, sl=0, src_path_bits=0, static_rate=0, is_global=0, port_num=1, gr=None):
        self.dlid, self.sl, self.src_path_bits, self.static_rate = dlid, sl, src_path_bits, static_rate
        self.is_global, self.port_num = is_global, port_num
        if gr is not None:
            expect(gr, GlobalRoute, "gr")
            self.c.ah.grh = (<GlobalRoute>gr).c.route
        elif self.c.ah.is_global:
            raise ArgumentError("a global AHAttr needs a route; pass gr=GlobalRoute(dgid=..., sgid_index=...)")

    port_num = field(at(layout.ah.port_num))
    dlid = field(at(layout.ah.dlid))
    sl = field(at(layout.ah.sl))
    src_path_bits = field(at(layout.ah.src_path_bits))
    static_rate = field(at(layout.ah.static_rate))
    is_global = field(at(layout.ah.is_global))
    dgid = if_global(gid_field(at(layout.ah.grh.dgid)), "dgid")
    flow_label = if_global(field(at(layout.ah.grh.flow_label)), "flow_label")
    sgid_index = if_global(field(at(layout.ah.grh.sgid_index)), "sgid_index")
    hop_limit = if_global(field(at(layout.ah.grh.hop_limit)), "hop_limit")
    traffic_class = if_global(field(at(layout.ah.grh.traffic_class)), "traffic_class")


cdef AHAttr ah_attr_of(const ibv_ah_attr *source):
    cdef AHAttr attr = AHAttr.__new__(AHAttr)
    attr.c.ah = source[0]
    return attr
