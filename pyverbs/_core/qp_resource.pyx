# The device's side of a QP: modifying and destroying it, in step with its queues.

cdef struct Group:
    ibv_gid gid
    uint16_t lid


@cython.internal
@cython.final
@cython.no_gc
cdef class QPResource(QueueResource):
    cdef pv_notices notices
    cdef uint32_t number
    cdef bint exact  # its depths are those asked for, not what the device rounded them to
    cdef bint can_probe  # the send queue has a slot beyond its depth
    cdef int64_t probe_interval, probe_due  # see keepalive.pyx
    cdef Queue shared  # its SRQ's
    cdef Group *groups  # the multicast groups that it is attached to; under the handle's lock
    cdef size_t num_groups

    def __dealloc__(self):
        free(self.groups)

    cdef int start(self, const ibv_qp_init_attr_ex *init, bint sends, bint receives) except -1:
        """Sets up the queues of a QP that was just created."""
        cdef ibv_qp *qp = <ibv_qp *>self.handle.object
        cdef pv_queue *queue = &self.sends.c
        self.number, queue.qp, self.receives.c.qp = qp.qp_num, qp, qp
        queue.datagram, queue.xrc = init.qp_type == IBV_QPT_UD, init.qp_type == IBV_QPT_XRC_SEND
        if init.comp_mask & IBV_QP_INIT_ATTR_SEND_OPS_FLAGS and self.verbs.ibv_qp_to_qp_ex != NULL:
            queue.qp_ex = self.verbs.ibv_qp_to_qp_ex(qp)
        queue.max_inline = init.cap.max_inline_data
        queue.opcodes = pv_opcodes(init.qp_type, init.send_ops_flags if queue.qp_ex else 0, init.max_tso_header)
        if sends:
            self.open_queue(self.sends, init.cap.max_send_wr, init.cap.max_send_sge)
        if receives:
            self.open_queue(self.receives, init.cap.max_recv_wr, init.cap.max_recv_sge)
        return 0

    cdef int destroy(self) noexcept nogil:
        self.wait_for_posts()
        while self.num_groups:  # the kernel keeps a QP that is attached
            self.num_groups -= 1
            self.verbs.ibv_detach_mcast(<ibv_qp *>self.handle.object, &self.groups[self.num_groups].gid,
                                        self.groups[self.num_groups].lid)
        if self.shared is not None:
            pv_salvage(&self.receives.cq.c, &self.shared.c)
        cdef int error = self.verbs.ibv_destroy_qp(<ibv_qp *>self.handle.object)
        if not error:
            self.abandon(True)
            if self.shared is not None:
                pv_salvage(&self.receives.cq.c, &self.shared.c)
        return error

    cdef int unwatch(self) except -1:
        if self.receives.cq is not None:
            self.receives.cq.watched.discard(self)
        return 0

    cdef int release(self) except -1:
        self.unwatch()
        return QueueResource.release(self)

    cdef int change_group(self, Group group, bint attach) noexcept nogil:
        """Returns an errno. Call inside the gate, with the handle's lock."""
        cdef size_t i = 0
        cdef Group *larger
        cdef int error
        while i < self.num_groups and (memcmp(&self.groups[i].gid, &group.gid, 16) or self.groups[i].lid != group.lid):
            i += 1
        if not attach:
            error = self.verbs.ibv_detach_mcast(<ibv_qp *>self.handle.object, &group.gid, group.lid)
            if not error and i < self.num_groups:
                self.num_groups -= 1
                self.groups[i] = self.groups[self.num_groups]
            return error
        larger = <Group *>realloc(self.groups, (self.num_groups + 1) * sizeof(Group))
        if larger == NULL:
            return c.ENOMEM
        self.groups = larger
        error = self.verbs.ibv_attach_mcast(<ibv_qp *>self.handle.object, &group.gid, group.lid)
        if not error and i == self.num_groups:
            self.groups[i] = group
            self.num_groups += 1
        return error

    cdef int modify(self, ibv_qp_attr attr, int mask) except -1:
        """Returns the errno."""
        cdef bint reset = mask & IBV_QP_STATE and attr.qp_state == IBV_QPS_RESET
        cdef int error
        with nogil:
            error = pv_enter(&self.handle)
            if not error:
                pthread_mutex_lock(&self.handle.lock)
                error = self.verbs.ibv_modify_qp(<ibv_qp *>self.handle.object, &attr, mask)
                if reset and not error:
                    self.abandon(False)
                    self.notices.fault = 0
                pthread_mutex_unlock(&self.handle.lock)
                error = pv_finish(&self.handle, error)
        if reset and not error:
            self.unwatch()
            self.sends.let_go()
            self.receives.let_go()
        return self.failed(error)

    cdef int query(self, ibv_qp_attr *attr, int mask, ibv_qp_init_attr_ex *init) except -1:
        cdef int error
        with nogil:
            error = pv_enter(&self.handle) or pv_finish(
                &self.handle,
                self.verbs.ibv_query_qp(<ibv_qp *>self.handle.object, attr, mask, <ibv_qp_init_attr *>init))
        if self.failed(error):
            raise explain.failure("query QP", error)
        if self.exact:
            attr.cap.max_send_wr = init.cap.max_send_wr = self.sends.c.depth
            attr.cap.max_recv_wr = init.cap.max_recv_wr = self.receives.c.depth
        return 0

    cdef tuple diagnose(self):
        """Returns the status and the asynchronous event that broke this QP, each None if there was none."""
        cdef Queue queue
        for queue in (self.sends, self.receives):
            if queue.cq is not None:
                with nogil:
                    pv_stash(&queue.cq.c, &queue.c)
        self.context.read_async_events()
        causes = [status for status in (self.sends.c.first_error, self.receives.c.first_error)
                  if status not in (IBV_WC_SUCCESS, IBV_WC_WR_FLUSH_ERR)]
        return causes[0] if causes else None, self.notices.fault - 1 if self.notices.fault else None
