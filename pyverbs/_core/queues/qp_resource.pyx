# The device's side of a QP: modifying and destroying it, in step with its queues.

@cython.internal
@cython.final
@cython.no_gc
cdef class QPResource(QueueResource):
    cdef pv_event_state event_state
    cdef uint32_t number
    cdef int transport  # see transport_of()
    cdef uint64_t dc_key  # a DC target's
    cdef dict peers  # the Owners of the AHs that set_default_peer() has made, by path
    cdef Owner no_data
    cdef bint exact  # its depths are those asked for, not what the device rounded them to
    cdef bint can_probe
    cdef str peer  # for messages
    cdef bint stopped  # modify() has moved it to the error state
    cdef int64_t probe_interval, probe_due  # see keepalive.pyx
    cdef Queue shared  # its SRQ's

    cdef int register_no_data(self, PD pd) except -1:
        """quirk: one_valid_sge"""
        cdef MR mr = MR(pd, 1, IBV_ACCESS_LOCAL_WRITE)
        self.sends.c.no_data = self.receives.c.no_data = ibv_sge(mr.buf, 0, mr.lkey)
        self.no_data = mr.owner
        return 0

    cdef int start(self, const ibv_qp_init_attr_ex *init, const pv_layouts *own, bint sends, bint receives) except -1:
        """Sets up the queues of a QP that was just created."""
        cdef ibv_qp *qp = <ibv_qp *>self.handle.object
        cdef pv_queue *queue = &self.sends.c
        cdef uint32_t most_read = self.context.limits.c.device.max_sge_rd
        queue.qp = self.receives.c.qp = qp
        queue.datagram, queue.xrc = init.qp_type == IBV_QPT_UD, init.qp_type == IBV_QPT_XRC_SEND
        if init.comp_mask & IBV_QP_INIT_ATTR_SEND_OPS_FLAGS and self.verbs.ibv_qp_to_qp_ex != NULL:
            queue.qp_ex = self.verbs.ibv_qp_to_qp_ex(qp)
        if self.transport == PV_QPT_DCI and queue.qp_ex != NULL:
            queue.dci = self.context.vendor.mlx5dv_qp_ex_from_ibv_qp_ex(queue.qp_ex)
        if self.transport == PV_QPT_SRD and queue.qp_ex != NULL and own.efa_qp.wr_flags:
            queue.efa_qp = self.context.vendor.efadv_qp_from_ibv_qp_ex(queue.qp_ex)
        if self.transport == PV_QPT_DCT:
            self.dc_key = own.mlx5_qp.dc_init_attr.dct_access_key
        self.receives.c.raw_qp_num = qp.qp_num if init.qp_type == enums.IBV_QPT_RAW_PACKET else 0
        queue.signals_all = init.sq_sig_all
        queue.max_inline = init.cap.max_inline_data
        queue.opcodes = pv_opcodes(self.transport, init.send_ops_flags if queue.qp_ex else 0, init.max_tso_header)
        if sends:
            self.open_queue(self.sends, init.cap.max_send_wr, init.cap.max_send_sge)
            queue.max_read_sge = min(queue.max_sge, most_read or queue.max_sge)
            pv_choose_paths(queue, init.send_ops_flags,
                            not self.context.is_efa or own.efa_qp.flags & EFA_QP_INLINE_WRITE)
        if receives:
            self.open_queue(self.receives, init.cap.max_recv_wr, init.cap.max_recv_sge)
        return 0 if self.transport == PV_QPT_DCT else self.take_number()

    cdef int take_number(self) except -1:
        """A DC target has none before RTR."""
        self.number = self.sends.c.qp.qp_num
        self.context.queue_pairs[self.number] = self
        return 0

    cdef void drain(self) noexcept nogil:
        QueueResource.drain(self)
        if self.shared is not None:
            pv_drain_closing(&self.receives.cq.c, &self.shared.c)

    cdef void stop_receiving(self) noexcept nogil:
        """A message that came between drain() and the reset would take one of the SRQ's receives for good.

        The error state stops those. It is not entered with sends in flight, whose flush could overrun the CQ.
        """
        self.drain()
        if self.sends.c.any_order and (pv_in_flight(&self.sends.c) or pv_in_flight(&self.receives.c)):
            pv_discard_flushes(&self.sends.c)  # quirk: leaves_completions
            pv_discard_flushes(&self.receives.c)
            self.flush()
            pv_await_flush(&self.sends.c)
            pv_await_flush(&self.receives.c)
        elif (self.shared is not None and self.sends.c.qp != NULL and self.sends.c.qp.state >= IBV_QPS_RTR
                and not pv_in_flight(&self.sends.c)):
            self.flush()
            self.drain()

    cdef void flush(self) noexcept nogil:
        cdef ibv_qp_attr attr
        memset(&attr, 0, sizeof(attr))
        attr.qp_state = IBV_QPS_ERR
        self.verbs.ibv_modify_qp(self.sends.c.qp, &attr, IBV_QP_STATE)

    cdef void forget_failures(self) noexcept nogil:
        if self.shared is not None:  # whose failed receives must be posted again
            return
        if self.sends.c.cq != NULL:
            pv_forget_failures(self.sends.c.cq, self.number)
        if self.receives.c.cq != NULL:
            pv_forget_failures(self.receives.c.cq, self.number)

    cdef int destroy(self) noexcept nogil:
        self.wait_for_posts()
        self.stop_receiving()
        cdef int error = self.verbs.ibv_destroy_qp(<ibv_qp *>self.handle.object)
        if not error:
            self.drain()
            self.reset_queues(True)
        return error

    cdef int unwatch(self) except -1:
        if self.receives.cq is not None:
            self.receives.cq.watched.discard(self)
        return 0

    cdef int release(self) except -1:
        self.unwatch()
        if self.context is not None and self.context.queue_pairs.get(self.number) is self:
            del self.context.queue_pairs[self.number]
        if self.sends.cq is not None:
            self.sends.cq.probing.discard(self.sends)
        QueueResource.release(self)
        self.peers, self.no_data = {}, None
        return 0

    cdef int modify(self, ibv_qp_attr attr, int mask) except -1:
        """Returns the errno."""
        cdef bint reset = mask & IBV_QP_STATE and attr.qp_state == IBV_QPS_RESET
        cdef int error
        with nogil:
            error = pv_enter(&self.handle)
            if not error:
                pthread_mutex_lock(&self.handle.lock)
                if reset and mask == IBV_QP_STATE:
                    self.stop_receiving()
                elif reset:
                    self.drain()
                error = self.verbs.ibv_modify_qp(<ibv_qp *>self.handle.object, &attr, mask)
                if reset and not error:
                    self.drain()
                    self.reset_queues(False)
                    self.forget_failures()
                    self.event_state.fault = 0
                pthread_mutex_unlock(&self.handle.lock)
                error = pv_finish(&self.handle, error)
        if reset and not error:
            pv_set_peer(&self.sends.c, NULL, 0, 0)
            self.peers = {}
            self.unwatch()
            release_held(&self.context.device)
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
                    pv_drain(&queue.cq.c, &queue.c)
        self.context.read_async_events()
        causes = [status for status in (self.sends.c.first_error, self.receives.c.first_error)
                  if status not in (IBV_WC_SUCCESS, IBV_WC_WR_FLUSH_ERR)]
        return causes[0] if causes else None, self.event_state.fault - 1 if self.event_state.fault else None
