# Queue pairs.

@cython.trashcan(True)  # qp_context can start a long chain
cdef class QP(QueueHandle):
    """A queue pair: QP(pd, QPInitAttr) or QP(ctx, QPInitAttrEx). pd.create_qp() is the short way to make one.

    Given `qp_attr`, a UD, SRD or raw packet QP is brought to RTS, and any other to INIT.
    With hold_gil=True, posts keep the GIL, which is faster beside a busy Python thread.

    Attributes:
        context: The device that it is on.
        pd: The PD whose MRs it may use. An XRC receive QP has None.
        send_cq, recv_cq: The CQ that this queue's completions go to, or None if the QP has no such queue.
        srq: The SRQ that it takes its receives from, or None if it has its own.
        ind_table: The RwqIndTable of an RSS QP, or else None.
        qp_context: Any object of yours; the package only keeps it.
        state: C's name for `qp_state`.
    """
    cdef readonly Context context
    cdef readonly PD pd
    cdef readonly CQ send_cq, recv_cq
    cdef readonly SRQ srq
    cdef readonly RwqIndTable ind_table
    cdef public object qp_context
    cdef PathState path_state
    cdef list rules  # the Flows of steer(), which last until they or the QP are closed
    cdef dict groups  # likewise, the Attachments by GID and LID

    state = Alias("qp_state")

    def __init__(self, creator, init_attr, qp_attr=None, *, bint hold_gil=False):
        self.check_new()
        expect(init_attr, QPInitAttr, "init_attr")
        optional(qp_attr, QPAttr, "qp_attr")
        if not isinstance(init_attr, QPInitAttrEx) or not isinstance(creator, Context):
            expect(creator, PD, "creator, unless init_attr is a QPInitAttrEx,")
        self.create(creator, init_attr, hold_gil, False, False)
        if qp_attr is not None:
            try:
                unconnected = self.res().transport in (IBV_QPT_UD, IBV_QPT_RAW_PACKET, PV_QPT_SRD)
                self.advance(qp_attr, IBV_QPS_RTS if unconnected else IBV_QPS_INIT)
            except BaseException:
                self.resource.close()
                raise

    cdef int create(self, Handle creator, QPInitAttr attr, bint hold_gil, bint exact, bint wants_inline,
                    Struct vendor=None) except -1:
        cdef QPInitAttrEx plan = plan_qp(creator, attr)
        plan.vendor = vendor
        creator.live()
        cdef Context context = (<PD>creator).context if isinstance(creator, PD) else <Context>creator
        cdef Owner owner = create_planned_qp(context, plan, exact, wants_inline)
        self.path_state, self.groups = PathState.__new__(PathState), {}
        self.adopt_queues(owner, hold_gil)
        self.context, self.pd, self.send_cq, self.recv_cq = context, plan.domain, plan.sends, plan.receives
        self.srq, self.ind_table, self.datagram = plan.shared, plan.table, plan.c.init.qp_type == IBV_QPT_UD
        attr.c.init.cap, self.qp_context = plan.c.init.cap, attr.qp_context
        return 0

    def _checked_by(self, checker):
        """Returns another handle on this QP, which leaves each post to the method of `checker` with the same name."""
        self.live()
        cdef QP other = QP.__new__(QP)
        other.adopt(self.owner)
        other.context, other.pd, other.send_cq, other.recv_cq = self.context, self.pd, self.send_cq, self.recv_cq
        other.srq, other.ind_table, other.qp_context = self.srq, self.ind_table, self.qp_context
        other.path_state, other.groups, other.hold_gil = self.path_state, self.groups, self.hold_gil
        other.checker = checker
        return other

    cdef inline QPResource res(self):
        return <QPResource>self.live()

    cdef str describe(self):
        peer = "" if self.path_state.peer is None else f" to QP {self.path_state.peer.qp_num}"
        return (f"{self.qp_num} {self.transport} {transitions.state_name(self.qp_state)}{peer} "
                f"on {self.context.name!r}")

    @property
    def qp_num(self):
        """The number by which a peer addresses it, and completions name it."""
        return self.res().number

    @property
    def qp_type(self):
        """Its IBV_QPT_*, such as IBV_QPT_RC."""
        return self.res().sends.c.qp.qp_type

    @property
    def transport(self):
        """The name of the QP's type, as in "RC"; for IBV_QPT_DRIVER it is "SRD", "DCI" or "DCT"."""
        return transport_name(self.res().transport)

    @property
    def ordered(self):
        """False on EFA, where requests are carried out, and complete, in any order."""
        return not self.res().sends.c.any_order

    @property
    def send_ops(self):
        """The operations that this QP can post, as IBV_QP_EX_WITH_* bits. On EFA they depend on the adapter."""
        cdef QPResource res = self.res()
        return pv_send_ops(res.sends.c.opcodes, res.context.limits.c.device.atomic_cap)

    @property
    def max_rdma_size(self):
        """The most bytes in one read or write, once the QP has a port. A send's limit is the port's max_msg_sz."""
        cdef QPResource res = self.res()
        return res.transport == PV_QPT_SRD and res.context.efa.max_rdma_size or res.sends.c.max_message

    @property
    def qp_state(self):
        """The state last set or queried. A device that moves the QP to ERR does not update it; query() does."""
        return self.res().sends.c.qp.state

    @property
    def qp(self):
        """The address of the ibv_qp."""
        return <uintptr_t>self.live().handle.object

    @property
    def max_inline_data(self):
        """The most bytes that a send or a write can carry inline, which may be more than was asked for."""
        return self.res().sends.c.max_inline

    def query(self, attr_mask):
        """Returns (QPAttr, QPInitAttr), with at least the attributes in `attr_mask`."""
        cdef int mask = as_u32(attr_mask, "attr_mask")
        cdef QPAttr attr = QPAttr.__new__(QPAttr)
        cdef QPInitAttr init = QPInitAttr.__new__(QPInitAttr)
        query_qp(self, &attr.c.qp, mask, &init.c.init)
        init.sends, init.receives, init.shared = self.send_cq, self.recv_cq, self.srq
        return attr, init

    def modify(self, qp_attr, comp_mask):
        """Sets the attributes in `comp_mask`. A refusal says which are missing, not allowed or wrong."""
        expect(qp_attr, QPAttr, "qp_attr")
        modify_qp(self, <QPAttr>qp_attr, as_u32(comp_mask, "comp_mask"))

    cdef int advance(self, object attr, int state) except -1:
        expect(attr, QPAttr, "qp_attr")
        if state != IBV_QPS_INIT and self.qp_state != state - 1:
            self.advance(attr, state - 1)
        (<QPAttr>attr).c.qp.qp_state = state
        cdef QPResource res = self.res()
        return modify_qp(self, <QPAttr>attr, transitions.required(res.transport, state - 1, state)
                         | optional_attributes(res, <QPAttr>attr, state))

    def to_init(self, qp_attr):
        """Moves from RESET to INIT, where receives can be posted."""
        self.advance(qp_attr, IBV_QPS_INIT)

    def to_rtr(self, qp_attr):
        """Moves to RTR, through INIT if need be."""
        self.advance(qp_attr, IBV_QPS_RTR)

    def to_rts(self, qp_attr):
        """Moves to RTS, through INIT and RTR if need be."""
        self.advance(qp_attr, IBV_QPS_RTS)

    def endpoint(self, *, port=None, gid_index=None, qkey=None, pkey_index=None, toward=None):
        """Returns what the peer passes to its connect(). A UD QP or a DC target is ready for use after this.

        On a RoCE port with several addresses, `toward` is the peer's (text, a GID or its Endpoint), and chooses ours.
        """
        if self.res().transport == PV_QPT_DCI:
            raise ArgumentError("nothing can be sent to a DC initiator; use a target, from create_dct()")
        return own_endpoint(self, port, gid_index, qkey, pkey_index, gids_of(toward))

    def connect(self, endpoint, *, port=None, gid_index=None, mtu=None, sl=0, traffic_class=0, hop_limit=64,
                timeout=16, retry_cnt=6, rnr_retry=7, min_rnr_timer=12, keepalive=1.0, grace=5.0, pkey_index=None,
                ece=None):
        """Connects to the QP whose endpoint() this is. For UD, SRD and DC, sets where requests go without to=.

        `mtu` is in bytes; `timeout`, `retry_cnt`, `rnr_retry` and `min_rnr_timer` are coded as in C. While cq.wait()
        waits for a receive, an RC peer that has been silent for `keepalive` seconds is probed (None: never);
        one that has not been heard from yet first gets `grace` seconds to connect.
        `ece` is the peer's qp.query_ece(), or True if its adapter is like ours; give it at both ends.
        """
        expect(endpoint, Endpoint, "endpoint")
        if ece is not None and not isinstance(ece, bool):
            expect(ece, ECE, "ece")
        attr = retry_options(timeout, retry_cnt, rnr_retry, min_rnr_timer)
        attr.ah_attr = AHAttr(sl=as_uint(sl, 15, "sl"),
                              gr=GlobalRoute(hop_limit=hop_limit, traffic_class=traffic_class))
        cdef int64_t interval = as_nanoseconds(keepalive, "keepalive"), delay = as_nanoseconds(grace, "grace")
        connect_to(self, <Endpoint>endpoint, attr, port, gid_index, pkey_index,
                   None if mtu is None else as_mtu(mtu), ece)
        if (<Endpoint>endpoint).flags & TAKES_PROBES:
            watch(self.res(), interval, delay)

    def post_send(self, wr, bad_wr=None):
        """Posts a SendWR and those chained to it, or a SendBatch.

        If one is refused, those before it stay posted: the error's `posted` counts them, and `bad_wr` becomes a
        copy of the refused SendWR.
        """
        if self.checker is not None:
            return self.checker.post_send(wr, bad_wr)
        if type(wr) is SendBatch:
            post_batch(self, False, <Batch>wr)
            return
        expect(wr, SendWR, "wr, unless it is a SendBatch,")
        if bad_wr is not None:
            expect(bad_wr, SendWR, "bad_wr")
        post_request(self, False, <WorkRequest>wr, bad_wr)

    def transfer(self, batch, timeout=None):
        """Runs a SendBatch of any length through the send queue, and returns when all of it has completed.

        Its completions never show in the CQ, and others' are kept there. One that fails raises CompletionError.
        """
        if self.checker is not None:
            return self.checker.transfer(batch, timeout)
        expect(batch, SendBatch, "batch")
        run_transfer(self, <Batch>batch, as_nanoseconds(timeout, "timeout"))

    def bind_mw(self, mw, mw_bind):
        """Posts the bind of a type 1 window, which gets a new rkey."""
        expect(mw_bind, MWBind, "mw_bind")
        if self.checker is not None:
            return self.checker.bind_mw(mw, mw_bind)
        cdef WorkRequest request = SendWR(mw_bind.wr_id, send_flags=mw_bind.send_flags)
        request.c.opcode, request.extra = PV_WR_BIND_TYPE_1, bind_of(mw, mw_bind.info, IBV_MW_TYPE_1)
        post_chain(self, False, request, None)

    def steer(self, **match):
        """Steers the packets that match to this QP, as in dst_ip="10.0.0.0/24", and returns the Flow."""
        from pyverbs._core import flow as specs
        port = self.ind_table is None and self.query(IBV_QP_PORT)[0].port_num or self.context.port_num
        flow = Flow(self, specs.rule(match.pop("port", port), **match))
        self.rules = [*[rule for rule in self.rules or () if not rule.closed], flow]
        return flow

    def attach_mcast(self, gid, lid=0):
        """Makes this UD QP receive a multicast group's datagrams, until detach_mcast() or close()."""
        path = group_path(gid, lid)
        self.live()
        if (path.dgid, path.dlid) not in self.groups:
            self.groups.setdefault((path.dgid, path.dlid), Attachment(self, path))

    def detach_mcast(self, gid, lid=0):
        """Undoes attach_mcast()."""
        path = group_path(gid, lid)
        self.live()
        attachment = self.groups.pop((path.dgid, path.dlid), None)
        if attachment is None:
            raise explain.failure(f"detach from {path.dgid}", c.EINVAL, "the QP is not attached to that GID and LID")
        attachment.close()

    def set_ece(self, ece):
        """Sets ECE options; `ece` then holds those that the device accepted."""
        expect(ece, ECE, "ece")
        self.exchange_ece(<ECE>ece, True)

    def query_ece(self):
        """Returns the QP's options for enhanced connection establishment, as an ECE."""
        return self.exchange_ece(ECE(), False)

    cdef ECE exchange_ece(self, ECE ece, bint setting):
        cdef QPResource res = self.res()
        cdef ibv_qp *qp = res.sends.c.qp
        cdef int error
        known_bits(ece.comp_mask, 0, "comp_mask")
        need_symbol(res.verbs.ibv_set_ece, "ECE (ibv_set_ece)")
        with nogil:
            error = pv_enter(&res.handle) or pv_finish(
                &res.handle, res.verbs.ibv_set_ece(qp, &ece.c.ece) if setting else
                res.verbs.ibv_query_ece(qp, &ece.c.ece))
        if res.failed(error):
            raise refused(res.context, "set ECE" if setting else "query ECE", error, "ECE")
        return ece

    def modify_rate_limit(self, attr):
        """Paces the QP's packets, as a QPRateLimitAttr says."""
        expect(attr, QPRateLimitAttr, "attr")
        known_bits(attr.comp_mask, 0, "comp_mask")
        cdef ibv_qp_rate_limit_attr limit = (<Struct>attr).c.rate
        cdef QPResource res = self.res()
        cdef int error
        with nogil:
            error = pv_enter(&res.handle) or pv_finish(&res.handle, ibv_modify_qp_rate_limit(res.sends.c.qp, &limit))
        if res.failed(error):
            raise refused(res.context, "modify the QP's rate limit", error, "packet pacing",
                          "see query_device_ex().packet_pacing_caps for the rates and QP types")

    def query_data_in_order(self, op, flags=0):
        """Returns 1 if the data of such a request is written in order, so that its last byte can be polled."""
        cdef int opcode = as_u32(op, "op"), state, answer = 0
        cdef uint32_t bits = as_u32(flags, "flags")
        cdef QPResource res = self.res()
        need_symbol(res.verbs.ibv_query_qp_data_in_order, "ibv_query_qp_data_in_order")
        with nogil:
            state = pv_enter(&res.handle)
            if not state:
                answer = res.verbs.ibv_query_qp_data_in_order(res.sends.c.qp, opcode, bits)
                pv_leave(&res.handle)
        res.failed(state)
        return answer

    @property
    def remote_srqn(self):
        """For XRC: the number of the peer's SRQ, for the requests that name none."""
        return self.res().sends.c.srqn

    @remote_srqn.setter
    def remote_srqn(self, value):
        cdef uint32_t number = as_u32(value, "remote_srqn")
        self.res().sends.c.srqn = number

    def send(self, local, *, wr_id=0, imm=None, bint signaled=True, bint inline=False, bint solicited=False,
             bint fence=False, to=None, bint wait=False, timeout=None):
        """Posts a send. With inline=True the data is copied at once, and may be any buffer.

        `to` is the peer's Endpoint, on UD, SRD and a DC initiator; by default it is the one last given to connect().

        With wait=True, as on the four calls below, it returns once the request has completed here, and raises
        CompletionError if that failed. Other completions stay in the CQ. After `timeout` seconds it raises
        TimeoutError; the request then goes on, as it does after Ctrl-C, and shows in the CQ only if it fails.
        """
        without_big_lock()
        if self.checker is not None:
            return self.checker.send(local, wr_id=wr_id, imm=imm, signaled=signaled, inline=inline,
                                     solicited=solicited, fence=fence, to=to, wait=wait, timeout=timeout)
        cdef StackWR wr
        cdef int64_t span = wait_span(wait, timeout, signaled)
        cdef bint bare = inline and is_bare_buffer(local)
        init_wr(&wr, IBV_WR_SEND, wr_id, signaled, fence)
        set_options(&wr, imm, IBV_WR_SEND_WITH_IMM, inline, solicited)
        if self.datagram or to is not None:
            with cython.critical_section(big_lock):
                _ah = address_request(self, &wr.request, to)
        if bare:
            _held = gather_bare(&wr, local)
        else:
            gather(&wr, local, None)
        post_one(self, &wr.request, PV_HELD_BUFFER if bare else PV_KNOWN_KEY, span)

    def write(self, local, remote, *, wr_id=0, imm=None, bint signaled=True, bint inline=False,
              bint solicited=False, bint fence=False, to=None, bint wait=False, timeout=None):
        """Posts a write of `local` to the start of `remote`. With `imm`, it completes one of the peer's receives."""
        without_big_lock()
        if self.checker is not None and to is None:
            return self.checker.write(local, remote, wr_id=wr_id, imm=imm, signaled=signaled, inline=inline,
                                      solicited=solicited, fence=fence, wait=wait, timeout=timeout)
        cdef StackWR wr
        cdef int64_t span = wait_span(wait, timeout, signaled)
        cdef bint bare = inline and is_bare_buffer(local)
        init_wr(&wr, IBV_WR_RDMA_WRITE, wr_id, signaled, fence)
        set_options(&wr, imm, IBV_WR_RDMA_WRITE_WITH_IMM, inline, solicited)
        _ah = address_if_given(self, &wr.request, to)
        if bare:
            _held = gather_bare(&wr, local)
        else:
            gather(&wr, local, None)
        set_remote(&wr, remote)
        post_one(self, &wr.request, PV_HELD_BUFFER if bare else PV_KNOWN_KEY, span)

    def read(self, local, remote, *, wr_id=0, bint signaled=True, bint fence=False, to=None, bint wait=False,
             timeout=None):
        """Posts a read that fills `local` from the start of `remote`."""
        without_big_lock()
        if self.checker is not None and to is None:
            return self.checker.read(local, remote, wr_id=wr_id, signaled=signaled, fence=fence, wait=wait,
                                     timeout=timeout)
        cdef StackWR wr
        cdef int64_t span = wait_span(wait, timeout, signaled)
        init_wr(&wr, IBV_WR_RDMA_READ, wr_id, signaled, fence)
        _ah = address_if_given(self, &wr.request, to)
        gather(&wr, local, None)
        set_remote(&wr, remote)
        post_one(self, &wr.request, PV_KNOWN_KEY, span)

    def fetch_add(self, local, remote, add=1, *, wr_id=0, bint signaled=True, bint fence=False, to=None,
                  bint wait=False, timeout=None):
        """Posts an atomic add to the first 8 bytes of `remote`. The old value comes to the 8 bytes of `local`.

        With wait=True it is returned too, as an unsigned number.
        """
        without_big_lock()
        if self.checker is not None and to is None:
            return self.checker.fetch_add(local, remote, add, wr_id=wr_id, signaled=signaled, fence=fence, wait=wait,
                                          timeout=timeout)
        cdef StackWR wr
        cdef int64_t span = wait_span(wait, timeout, signaled)
        init_wr(&wr, IBV_WR_ATOMIC_FETCH_AND_ADD, wr_id, signaled, fence)
        wr.request.compare_add = as_operand(add, "add")
        _ah = address_if_given(self, &wr.request, to)
        return post_atomic(self, &wr, local, remote, span)

    def compare_swap(self, local, remote, compare, swap, *, wr_id=0, bint signaled=True, bint fence=False,
                     to=None, bint wait=False, timeout=None):
        """Posts an atomic that stores `swap` in `remote` if it holds `compare`. The old value is as fetch_add()'s."""
        without_big_lock()
        if self.checker is not None and to is None:
            return self.checker.compare_swap(local, remote, compare, swap, wr_id=wr_id, signaled=signaled,
                                             fence=fence, wait=wait, timeout=timeout)
        cdef StackWR wr
        cdef int64_t span = wait_span(wait, timeout, signaled)
        init_wr(&wr, IBV_WR_ATOMIC_CMP_AND_SWP, wr_id, signaled, fence)
        wr.request.compare_add, wr.request.swap = as_operand(compare, "compare"), as_operand(swap, "swap")
        _ah = address_if_given(self, &wr.request, to)
        return post_atomic(self, &wr, local, remote, span)
