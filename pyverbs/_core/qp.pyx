# Queue pairs.

cdef class QP(Handle):
    """A queue pair of type RC, UC or UD. pd.create_qp() is the short way to make one.

    Given `qp_attr`, an RC or UC QP is brought to INIT and a UD one to RTS.
    With hold_gil=True, posts keep the GIL, which is faster beside a busy Python thread.
    """
    cdef readonly PD pd
    cdef readonly CQ send_cq, recv_cq
    cdef readonly bint hold_gil
    cdef bint datagram
    cdef Link link

    def __init__(self, creator, init_attr, qp_attr=None, *, bint hold_gil=False):
        self.check_new()
        expect(creator, PD, "creator")
        expect(init_attr, QPInitAttr, "init_attr")
        if qp_attr is not None:
            expect(qp_attr, QPAttr, "qp_attr")
        self.create(creator, init_attr, hold_gil, False, False)
        if qp_attr is not None:
            try:
                self.advance(qp_attr, IBV_QPS_RTS if self.datagram else IBV_QPS_INIT)
            except BaseException:
                self.resource.close()
                raise

    cdef int create(self, PD pd, QPInitAttr attr, bint hold_gil, bint exact, bint can_probe) except -1:
        cdef QPResource res = QPResource.__new__(QPResource)
        cdef CQ send_cq = attr.sends, recv_cq = attr.receives
        cdef ibv_qp_init_attr init
        cdef ibv_qp_cap asked = attr.c.init.cap
        cdef int error
        res.pd, res.exact, res.can_probe = pd.res(), exact, can_probe
        res.sends = queue_on(send_cq, res.pd.parents[0], "send CQ")
        res.receives = queue_on(recv_cq, res.pd.parents[0], "receive CQ")
        cdef Owner owner = res.link("QP", (res.pd, res.sends.cq, res.receives.cq))
        cdef ibv_pd *domain = <ibv_pd *>res.pd.handle.object
        memset(&init, 0, sizeof(init))
        init.qp_context, init.send_cq, init.recv_cq = &res.notices, res.sends.cq.c.cq, res.receives.cq.c.cq
        init.qp_type, init.sq_sig_all, init.cap = attr.c.init.qp_type, attr.c.init.sq_sig_all, asked
        init.cap.max_send_wr += can_probe
        if init.qp_type not in (IBV_QPT_RC, IBV_QPT_UC, IBV_QPT_UD):
            raise explain.bad_qp_type(attr.qp_type)
        with nogil:
            error = pv_enter(&res.handle) or pv_created(&res.handle, res.verbs.ibv_create_qp(domain, &init))
        if res.failed(error):
            raise explain.failure("create QP", error, explain.qp_fault(pd.context, attr, error))
        if exact:
            init.cap.max_send_wr, init.cap.max_recv_wr = asked.max_send_wr, asked.max_recv_wr
        res.check_open()
        res.start(&init.cap)
        self.link = Link.__new__(Link)
        self.adopt(owner)
        self.pd, self.send_cq, self.recv_cq = pd, send_cq, recv_cq
        self.hold_gil, self.datagram = hold_gil, init.qp_type == IBV_QPT_UD
        attr.c.init.cap = init.cap
        return 0

    cdef inline QPResource res(self):
        return <QPResource>self.live()

    cdef str describe(self):
        peer = "" if self.link.peer is None else f" to QP {self.link.peer.qp_num}"
        return (f"{self.qp_num} {names.qp_type_to_str(self.qp_type)} {transitions.state_name(self.qp_state)}{peer} "
                f"on {self.pd.context.name!r}")

    @property
    def qp_num(self):
        return self.res().number

    @property
    def qp_type(self):
        return self.res().sends.c.qp.qp_type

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
        return self.res().sends.c.max_inline

    def query(self, attr_mask):
        """Returns (QPAttr, QPInitAttr), with at least the attributes in `attr_mask`."""
        cdef int mask = as_u32(attr_mask, "attr_mask")
        cdef QPAttr attr = QPAttr.__new__(QPAttr)
        cdef QPInitAttr init = QPInitAttr.__new__(QPInitAttr)
        self.res().query(&attr.c.qp, mask, &init.c.init)
        init.sends, init.receives = self.send_cq, self.recv_cq
        return attr, init

    def modify(self, qp_attr, comp_mask):
        """Sets the attributes in `comp_mask`. A refusal says which are missing, not allowed or wrong."""
        expect(qp_attr, QPAttr, "qp_attr")
        self.change(<QPAttr>qp_attr, as_u32(comp_mask, "comp_mask"))

    cdef int change(self, QPAttr attr, uint32_t mask) except -1:
        cdef QPResource res = self.res()
        cdef int error = res.modify(attr.c.qp, mask)
        cdef PortAttr port
        if error:
            raise explain.cannot_modify(self.pd.context, self.qp_type, self.query(IBV_QP_STATE)[0].qp_state,
                                        attr, mask, error)
        if mask & IBV_QP_STATE and attr.c.qp.qp_state == IBV_QPS_RESET:
            self.link = Link.__new__(Link)
        elif mask & IBV_QP_PORT:
            port = self.pd.context.query_port(attr.port_num)
            res.sends.c.max_message = (names.mtu_to_str(port.active_mtu) if self.datagram else port.max_msg_sz
                                       ) or UINT32_MAX
        return 0

    cdef int advance(self, object attr, int state) except -1:
        expect(attr, QPAttr, "qp_attr")
        if state != IBV_QPS_INIT and self.qp_state != state - 1:
            self.advance(attr, state - 1)
        (<QPAttr>attr).c.qp.qp_state = state
        return self.change(<QPAttr>attr, transitions.required(self.qp_type, state - 1, state))

    def to_init(self, qp_attr):
        self.advance(qp_attr, IBV_QPS_INIT)

    def to_rtr(self, qp_attr):
        """Moves to RTR, through INIT if need be."""
        self.advance(qp_attr, IBV_QPS_RTR)

    def to_rts(self, qp_attr):
        """Moves to RTS, through INIT and RTR if need be."""
        self.advance(qp_attr, IBV_QPS_RTS)

    def endpoint(self, *, port=None, gid_index=None, qkey=None):
        """Returns what the peer passes to its connect(). A UD QP is ready for use after this."""
        return own_endpoint(self, port, gid_index, qkey, None)

    def connect(self, endpoint, *, port=None, gid_index=None, mtu=None, sl=0, traffic_class=0, hop_limit=64,
                timeout=16, retry_cnt=6, rnr_retry=7, min_rnr_timer=12, keepalive=1.0, grace=5.0):
        """Connects to the QP whose endpoint() this is. For UD, sets where send() goes by default.

        `mtu` is in bytes; `timeout`, `retry_cnt`, `rnr_retry` and `min_rnr_timer` are coded as in C. While cq.wait()
        waits for a receive, an RC peer that has been silent for `keepalive` seconds is probed (None: never);
        one that has not been heard from yet first gets `grace` seconds to connect.
        """
        expect(endpoint, Endpoint, "endpoint")
        attr = QPAttr()
        attr.timeout = as_uint(timeout, 31, "timeout")
        attr.retry_cnt, attr.rnr_retry = as_uint(retry_cnt, 7, "retry_cnt"), as_uint(rnr_retry, 7, "rnr_retry")
        attr.min_rnr_timer = as_uint(min_rnr_timer, 31, "min_rnr_timer")
        attr.ah_attr = AHAttr(sl=as_uint(sl, 15, "sl"),
                              gr=GlobalRoute(hop_limit=hop_limit, traffic_class=traffic_class))
        cdef int64_t interval = as_nanoseconds(keepalive, "keepalive"), delay = as_nanoseconds(grace, "grace")
        connect_to(self, <Endpoint>endpoint, attr, port, gid_index, None if mtu is None else as_mtu(mtu))
        if (<Endpoint>endpoint).flags & TAKES_PROBES:
            watch(self.res(), interval, delay)

    def post_send(self, wr, bad_wr=None):
        """Posts a SendWR and those chained to it, or a SendBatch.

        If one is refused, those before it stay posted: the error's `posted` counts them, and `bad_wr` becomes a
        copy of the refused SendWR.
        """
        if type(wr) is SendBatch:
            post_batch(self, False, <Batch>wr)
            return
        expect(wr, SendWR, "wr, unless it is a SendBatch,")
        if bad_wr is not None:
            expect(bad_wr, SendWR, "bad_wr")
        post_chain(self, False, <WorkRequest>wr, bad_wr)

    def post_recv(self, wr, bad_wr=None):
        """Posts a RecvWR and those chained to it, or a RecvBatch. Fails as post_send() does."""
        if type(wr) is RecvBatch:
            post_batch(self, True, <Batch>wr)
            return
        expect(wr, RecvWR, "wr, unless it is a RecvBatch,")
        if bad_wr is not None:
            expect(bad_wr, RecvWR, "bad_wr")
        post_chain(self, True, <WorkRequest>wr, bad_wr)

    def recv(self, local, *, wr_id=0):
        """Posts a receive into `local`: an MR, a slice of one, or a list of those. UD data starts at byte 40."""
        cdef Draft draft
        begin(&draft, 0, wr_id, False, False)
        gather(&draft, local, None)
        post(self, True, &draft.request, 1, PV_KNOWN_KEY)

    def send(self, local, *, wr_id=0, imm=None, bint signaled=True, bint inline=False, bint solicited=False,
             bint fence=False, to=None):
        """Posts a send. With inline=True the data is copied at once, and may be any buffer. `to` is for UD."""
        cdef Draft draft
        cdef bint bare = inline and is_bare_buffer(local)
        begin(&draft, IBV_WR_SEND, wr_id, signaled, fence)
        set_options(&draft, imm, IBV_WR_SEND_WITH_IMM, inline, solicited)
        if self.datagram or to is not None:
            _ah = address_datagram(self, &draft.request, to)
        if bare:
            _held = gather_bare(&draft, local)
        else:
            gather(&draft, local, None)
        post(self, False, &draft.request, 1, PV_HELD_BUFFER if bare else PV_KNOWN_KEY)

    def write(self, local, remote, *, wr_id=0, imm=None, bint signaled=True, bint inline=False,
              bint solicited=False, bint fence=False):
        """Posts a write of `local` to the start of `remote`. With `imm`, it completes one of the peer's receives."""
        cdef Draft draft
        cdef bint bare = inline and is_bare_buffer(local)
        begin(&draft, IBV_WR_RDMA_WRITE, wr_id, signaled, fence)
        set_options(&draft, imm, IBV_WR_RDMA_WRITE_WITH_IMM, inline, solicited)
        if bare:
            _held = gather_bare(&draft, local)
        else:
            gather(&draft, local, None)
        aim(&draft, remote)
        post(self, False, &draft.request, 1, PV_HELD_BUFFER if bare else PV_KNOWN_KEY)

    def read(self, local, remote, *, wr_id=0, bint signaled=True, bint fence=False):
        """Posts a read that fills `local` from the start of `remote`."""
        cdef Draft draft
        begin(&draft, IBV_WR_RDMA_READ, wr_id, signaled, fence)
        gather(&draft, local, None)
        aim(&draft, remote)
        post(self, False, &draft.request, 1, PV_KNOWN_KEY)

    def fetch_add(self, local, remote, add=1, *, wr_id=0, bint signaled=True, bint fence=False):
        """Posts an atomic add to the first 8 bytes of `remote`. The old value comes to the 8 bytes of `local`."""
        cdef Draft draft
        begin(&draft, IBV_WR_ATOMIC_FETCH_AND_ADD, wr_id, signaled, fence)
        draft.request.compare_add = as_operand(add, "add")
        aim_atomic(&draft, local, remote, None)
        post(self, False, &draft.request, 1, PV_KNOWN_KEY)

    def compare_swap(self, local, remote, compare, swap, *, wr_id=0, bint signaled=True, bint fence=False):
        """Posts an atomic that stores `swap` in `remote` if it holds `compare`. The old value comes to `local`."""
        cdef Draft draft
        begin(&draft, IBV_WR_ATOMIC_CMP_AND_SWP, wr_id, signaled, fence)
        draft.request.compare_add, draft.request.swap = as_operand(compare, "compare"), as_operand(swap, "swap")
        aim_atomic(&draft, local, remote, None)
        post(self, False, &draft.request, 1, PV_KNOWN_KEY)
