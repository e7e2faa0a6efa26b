# A QP's attachment to a multicast group. It is a child of the QP, which cannot be destroyed while attached.

@cython.internal
@cython.final
@cython.no_gc
cdef class AttachmentResource(Resource):
    cdef ibv_gid gid
    cdef uint16_t lid

    cdef int destroy(self) noexcept nogil:
        cdef int error = self.verbs.ibv_detach_mcast(<ibv_qp *>self.handle.object, &self.gid, self.lid)
        return 0 if error == c.EINVAL else error  # another attachment to the group has already ended


cdef AHAttr group_path(object gid, object lid):
    return AHAttr(as_uint(lid, UINT16_MAX, "lid"), is_global=1, gr=GlobalRoute(as_gid(gid, "gid")))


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
        with nogil:
            error = pv_enter(&res.handle)
            if not error:
                error = res.verbs.ibv_attach_mcast(target, &res.gid, res.lid)
                res.handle.object = NULL if error else target
                error = pv_finish(&res.handle, error)
        if res.failed(error):
            raise refused(member.context, f"attach to {routes.show(gid_bytes(&res.gid))}", error, "multicast",
                          "a UD QP joins a multicast GID, with a LID from 0xc000 on InfiniBand")
        self.adopt(owner)
