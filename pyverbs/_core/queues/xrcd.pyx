# XRC domains.

cdef class XRCDInitAttr(Struct):
    """`fd` is a file whose inode names the domain among processes, or -1 for a private one.

    Attributes:
        comp_mask: IBV_XRCD_INIT_ATTR_FD | IBV_XRCD_INIT_ATTR_OFLAGS; both are needed.
        oflags: os.O_CREAT makes the domain if the file has none, and with os.O_EXCL fails if it has one.
    """

    def __init__(self, comp_mask, oflags, fd):
        self.comp_mask, self.oflags, self.fd = comp_mask, oflags, fd

    comp_mask = field(at(layout.xrcd.comp_mask))
    oflags = field(at(layout.xrcd.oflags))

    @property
    def fd(self):
        """The descriptor of that file. It stays yours to close."""
        return self.c.xrcd.fd

    @fd.setter
    def fd(self, value):
        self.c.xrcd.fd = as_int(value, "fd")


@cython.internal
@cython.final
@cython.no_gc
cdef class XRCDResource(Resource):
    cdef int destroy(self) noexcept nogil:
        return ibv_close_xrcd(<ibv_xrcd *>self.handle.object)


cdef class XRCD(Handle):
    """The SRQs that an XRC receive QP may deliver to.

    Attributes:
        context: The device that it is on.
    """
    cdef readonly Context context

    def __init__(self, context, init_attr):
        self.check_new()
        expect(context, Context, "context")
        expect(init_attr, XRCDInitAttr, "init_attr")
        cdef ibv_xrcd_init_attr attr = (<Struct>init_attr).c.xrcd
        known_bits(attr.comp_mask, IBV_XRCD_INIT_ATTR_FD | IBV_XRCD_INIT_ATTR_OFLAGS, "comp_mask")
        cdef ContextResource device = (<Context>context).res()
        cdef XRCDResource res = XRCDResource.__new__(XRCDResource)
        cdef Owner owner = res.link("XRCD", (device,))
        cdef int error
        with nogil:
            error = pv_enter(&res.handle) or pv_created(&res.handle, ibv_open_xrcd(device.device.context, &attr))
        if res.failed(error):
            raise refused(device, "allocate XRCD", error, "XRC",
                          "set both bits of comp_mask, give an open file or -1, and os.O_CREAT for a new domain")
        self.adopt(owner)
        self.context = context

    cdef str describe(self):
        return f"on {self.context.name!r}"
