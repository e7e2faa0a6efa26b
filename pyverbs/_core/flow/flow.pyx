# Flow rules. specs.py describes them.

@cython.internal
@cython.final
@cython.no_gc
cdef class FlowResource(Resource):
    cdef int destroy(self) noexcept nogil:
        return ibv_destroy_flow(<ibv_flow *>self.handle.object)


cdef class Flow(Handle):
    """Steers the packets that match a FlowAttr to a QP, until it is closed. qp.steer() is the short way."""
    cdef uint32_t qp_num

    def __init__(self, qp, flow_attr):
        from pyverbs._core import flow as specs  # late, as most programs steer nothing
        self.check_new()
        expect(qp, QP, "qp")
        cdef bytes packed = specs.pack(flow_attr)
        cdef ibv_flow_attr *attr = <ibv_flow_attr *><char *>packed
        cdef QPResource target = (<QP>qp).res()
        cdef FlowResource res = FlowResource.__new__(FlowResource)
        cdef Owner owner = res.link("Flow", (target,))
        cdef int error
        with nogil:
            error = pv_enter(&res.handle) or pv_created(&res.handle, ibv_create_flow(target.sends.c.qp, attr))
        if res.failed(error):
            raise refused(target.context, "create Flow", error, "flow steering with these specs",
                          "flow rules need CAP_NET_RAW; run as root" if error == c.EPERM else
                          "the QP must be a raw packet or UD one, on the rule's port")
        self.adopt(owner)
        self.qp_num = target.number

    cdef str describe(self):
        return f"to QP {self.qp_num}"
