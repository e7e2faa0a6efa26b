# A QP's attachment to a multicast group. It is a child of the QP, which cannot be destroyed while attached.

@cython.internal
@cython.final
@cython.no_gc
cdef class AttachmentResource(Resource):
    cdef ibv_gid gid
    cdef uint16_t lid

    cdef int destroy(self) noexcept nogil:
        return self.verbs.ibv_detach_mcast(<ibv_qp *>self.handle.object, &self.gid, self.lid)


@cython.final
cdef class Attachment(Handle):
    """Has `qp` receive what is sent along `path`, the AHAttr of a group, until it is closed."""

    def __init__(self, qp, path):
        self.check_new()
        expect(qp, QP, "qp")
        expect(path, AHAttr, "path")
        cdef QPResource member = (<QP>qp).res()
        cdef AttachmentResource res = AttachmentResource.__new__(AttachmentResource)
        cdef Owner owner = res.link("multicast attachment", (member,))
        cdef ibv_qp *target = <ibv_qp *>member.handle.object
        cdef int error
        res.gid, res.lid = (<AHAttr>path).c.ah.grh.dgid, (<AHAttr>path).c.ah.dlid
        need_symbol(res.verbs.ibv_attach_mcast, "ibv_attach_mcast")
        with nogil:
            error = pv_enter(&res.handle)
            if not error:
                error = res.verbs.ibv_attach_mcast(target, &res.gid, res.lid)
                res.handle.object = NULL if error else target
                error = pv_finish(&res.handle, error)
        if res.failed(error):
            raise explain.failure("attach the QP to a multicast group", error)
        self.adopt(owner)
