# qp.endpoint() and qp.connect(): from a port's attributes and a peer's Endpoint to a QP in RTS.

@cython.internal
@cython.final
cdef class PathState:
    """What endpoint() and connect() have settled for a QP, until it is reset."""
    cdef Endpoint own, peer
    cdef ibv_qp_attr given  # all that modify() has set
    cdef uint8_t port
    cdef object gid_index  # as the caller forced it, or None
    cdef AHAttr options  # sl, hop_limit and traffic_class
    cdef dict addresses  # for to=: AHs by Endpoint, oldest first
    cdef bint several_peers  # then a failure does not say whose it is
    cdef dict retries  # as the first peer of an SRD QP or a DC initiator set them


cdef str transport_name(int transport):
    return {PV_QPT_SRD: "SRD", PV_QPT_DCI: "DCI", PV_QPT_DCT: "DCT"}.get(transport) or names.qp_type_to_str(transport)


cdef list gid_rows(Context context, uint8_t port):
    """Read anew each time: the table changes as addresses come and go."""
    cdef GIDEntry entry
    return [routes.Row(entry.gid_index, gid_bytes(&entry.c.gid.gid), entry.gid_type == IBV_GID_TYPE_ROCE_V2)
            for entry in context.query_gid_table() if entry.port_num == port]


cdef int move_to_init(QP qp, uint8_t port, uint32_t qkey, uint16_t pkey_index) except -1:
    cdef QPAttr attr = QPAttr(port_num=port)
    attr.qkey, attr.pkey_index = qkey, pkey_index
    attr.qp_access_flags = IBV_ACCESS_REMOTE_WRITE  # each MR's own flags are what protects it
    if qp.qp_type != IBV_QPT_UC:
        attr.qp_access_flags |= IBV_ACCESS_REMOTE_READ
        if qp.context.res().limits.atomic_caps:  # mlx5 refuses it otherwise
            attr.qp_access_flags |= IBV_ACCESS_REMOTE_ATOMIC
    return qp.advance(attr, IBV_QPS_INIT)


cdef list gids_of(object toward):
    if toward is None:
        return []
    if isinstance(toward, Endpoint):
        return (<Endpoint>toward).gids()
    return [as_gid(str(toward) if isinstance(toward, routes.IP_ADDRESS) else toward, "toward")]


cdef Endpoint own_endpoint(QP qp, object port, object gid_index, object qkey, object pkey_index, list peers):
    qp.live()
    port = port if port is None else as_range(port, 1, UINT8_MAX, "port")
    gid_index = gid_index if gid_index is None else as_uint(gid_index, UINT8_MAX, "gid_index")
    qkey = qkey if qkey is None else as_u32(qkey, "qkey")
    pkey_index = pkey_index if pkey_index is None else as_uint(pkey_index, UINT16_MAX, "pkey_index")
    cdef PathState state = qp.path_state
    if state.own is None:
        choose_endpoint(qp, state, port, gid_index, qkey, pkey_index, peers)
        return state.own
    if port not in (None, state.port) or qkey not in (None, state.own.qkey) or (
            gid_index not in (None, state.gid_index)
            and bytes(qp.context.query_gid(state.port, gid_index)) != state.own.first):
        raise ArgumentError("this QP has already given out an endpoint with another port, GID or Q_Key; pass those "
                            "to its first endpoint() call")
    if pkey_index not in (None, state.given.pkey_index):  # it is no part of an endpoint
        if qp.qp_state != IBV_QPS_INIT:
            raise ArgumentError("this QP is past INIT, with another P_Key index; pass it to the first endpoint() call")
        move_to_init(qp, state.port, state.own.qkey, pkey_index)
    if gid_index is not None:
        state.gid_index = gid_index
    return state.own


cdef int choose_endpoint(QP qp, PathState state, object port, object gid_index, object qkey, object pkey_index,
                         list peers) except -1:
    cdef Context context = qp.context
    if "cm_only" in context.res().quirks:
        raise UnsupportedError(f"{context.name} is an iWARP device, whose QPs connect only through RDMA CM; use "
                               "pyverbs.connect(), or attach_qp() of a CMID")
    if qp.qp_type == IBV_QPT_RAW_PACKET:
        raise ArgumentError("a raw packet QP has no peer; send whole frames, and choose what it receives with steer()")
    cdef int transport = qp.res().transport
    cdef bint has_qkey = transport in (IBV_QPT_UD, PV_QPT_SRD)
    cdef QPAttr now = qp.query(transitions.required(transport, IBV_QPS_RESET, IBV_QPS_INIT) | IBV_QP_SQ_PSN)[0]
    cdef bint started = now.qp_state != IBV_QPS_RESET, fresh = now.qp_state <= IBV_QPS_INIT
    if not fresh and (port not in (None, now.port_num) or has_qkey and qkey not in (None, now.qkey)
                      or pkey_index not in (None, now.pkey_index)):
        raise ArgumentError("this QP is past INIT, with another port, Q_Key or P_Key index; leave those arguments out")
    if port is None:
        port = started and now.port_num or context.port_num
    if qkey is None and fresh and transport == PV_QPT_SRD:  # EFA gives a closed QP's number to the next, at once
        qkey = int.from_bytes(os.urandom(4), "big") >> 1
    elif qkey is None:
        qkey = now.qkey if started and has_qkey else DEFAULT_QKEY
    if pkey_index is None:
        pkey_index = now.pkey_index if started else 0
    attr = context.query_port(port)
    if attr.state != IBV_PORT_ACTIVE:
        raise discovery.port_is_down(context.name, port, attr.state)
    flags = TAKES_PROBES if fresh and qp.qp_type == IBV_QPT_RC else 0
    rows = None
    if attr.link_layer == IBV_LINK_LAYER_ETHERNET:
        rows = routes.offer(gid_rows(context, port), gid_index, peers, f"port {port} of {context.name}")
        gids = [row.gid for row in rows]
        flags |= 0 if rows[0].v2 else ROCE_V1
    else:
        gids = [context.query_gid(port, gid_index or 0)]
    psn = int.from_bytes(os.urandom(3), "big") if fresh else now.sq_psn & MAX_24_BITS
    if fresh:
        move_to_init(qp, port, qkey, pkey_index)
    if qp.datagram and now.qp_state < IBV_QPS_RTS:
        now.sq_psn = psn
        qp.advance(now, IBV_QPS_RTS)
    elif fresh and transport == PV_QPT_SRD:
        qp.advance(now, IBV_QPS_RTR)
    elif fresh and transport == PV_QPT_DCT:  # it answers from this GID
        now.min_rnr_timer, now.path_mtu = 12, attr.active_mtu
        route = GlobalRoute(gids[0], 0, rows[0].position if rows else gid_index or 0, 64)
        now.ah_attr = AHAttr(attr.lid, 0, 0, 0, bool(rows or attr.flags & IBV_QPF_GRH_REQUIRED), port, route)
        qp.advance(now, IBV_QPS_RTR)
    state.port, state.gid_index, state.addresses = port, gid_index, {}
    state.options = AHAttr(gr=GlobalRoute(hop_limit=64))
    state.own = Endpoint(
        qp.qp_num, psn, attr.lid, gids[0], names.mtu_to_str(attr.active_mtu) or None, qp_type=qp.qp_type, qkey=qkey,
        max_rd_atomic=min(context.res().limits.max_qp_rd_atom, UINT8_MAX), alt_gid=gids[1] if len(gids) > 1 else None,
        flags=flags, transport={PV_QPT_SRD: "SRD", PV_QPT_DCI: "DC", PV_QPT_DCT: "DC"}.get(transport),
        dc_key=qp.res().dc_key)
    return 0


cdef AHAttr path_to(Context context, PathState state, Endpoint peer):
    cdef AHAttr path = same_bytes(AHAttr, state.options)
    port = context.query_port(state.port)
    path.port_num = state.port
    if port.link_layer == IBV_LINK_LAYER_ETHERNET:
        row, gid = routes.pair(gid_rows(context, state.port), state.own.gids(), peer.gids(), state.gid_index,
                               not (peer.flags | state.own.flags) & ROCE_V1)
        path.is_global, path.sgid_index, path.dgid = 1, row.position, gid
        return path
    has_gid = peer.first != NO_GID
    if not has_gid and context.res().is_efa:
        raise ArgumentError("EFA reaches a peer by its GID, and the peer's endpoint has none; give it one")
    if has_gid and not port.lid and port.link_layer != IBV_LINK_LAYER_INFINIBAND:  # as on EFA
        path.is_global, path.sgid_index, path.dgid = 1, state.gid_index or 0, peer.first
        return path
    if not peer.lid:
        raise ArgumentError("this port is InfiniBand and the peer's endpoint has no LID; check that the peer is on "
                            "InfiniBand too, and that a subnet manager has configured its port")
    path.dlid = peer.lid
    if port.flags & IBV_QPF_GRH_REQUIRED or has_gid and (state.gid_index or peer.first[:8] != state.own.first[:8]):
        if not has_gid:
            raise ArgumentError("this port needs a GID to reach a peer, and the peer's endpoint has none; give it one")
        path.is_global, path.sgid_index, path.dgid = 1, state.gid_index or 0, peer.first
    return path


cdef QPAttr retry_options(object timeout, object retry_cnt, object rnr_retry, object min_rnr_timer):
    attr = QPAttr()
    attr.timeout = as_uint(timeout, 31, "timeout")
    attr.retry_cnt, attr.rnr_retry = as_uint(retry_cnt, 7, "retry_cnt"), as_uint(rnr_retry, 7, "rnr_retry")
    attr.min_rnr_timer = as_uint(min_rnr_timer, 31, "min_rnr_timer")
    return attr


cdef int path_mtu(object mtu, Endpoint own, Endpoint peer) except -1:
    return min([size for size in (mtu, own.mtu, peer.mtu) if size] or [1024]).bit_length() - 8


cdef str describe_peer(Endpoint peer, const ibv_ah_attr *path):
    return f"QP {peer.qp_num} at " + (routes.show(gid_bytes(&path.grh.dgid)) if path.is_global else f"LID {peer.lid}")


cdef int check_peer_type(QP qp, Endpoint peer) except -1:
    cdef int transport = qp.res().transport
    if transport == PV_QPT_DCT:
        raise ArgumentError("a DC target has no peer of its own; give its endpoint() to the initiators")
    wanted = {IBV_QPT_XRC_SEND: IBV_QPT_XRC_RECV, IBV_QPT_XRC_RECV: IBV_QPT_XRC_SEND, PV_QPT_DCI: PV_QPT_DCT}
    if peer.kind in (0, wanted.get(transport, transport)):
        return 0
    if qp.datagram:
        raise ArgumentError(f"datagrams reach only UD QPs, and the peer's is {transport_name(peer.kind)}")
    raise ArgumentError(f"this QP is {transport_name(transport)} and the peer's is {transport_name(peer.kind)}; give "
                        "both the same qp_type, or pair XRC_SEND with XRC_RECV, or a DC initiator with a target")


cdef int connect_to(QP qp, Endpoint peer, QPAttr attr, object port, object gid_index, object pkey_index, object mtu,
                    object ece) except -1:
    check_peer_type(qp, peer)
    cdef bint connectionless = names_peers(qp.res().transport)
    if not connectionless and qp.qp_state > IBV_QPS_INIT:
        raise ArgumentError(f"this QP is in state {transitions.state_name(qp.qp_state)} and cannot connect again; "
                            "make a new one, or modify() it to IBV_QPS_RESET and exchange new endpoints")
    cdef Endpoint own = own_endpoint(qp, port, gid_index, None, pkey_index, peer.gids())
    cdef PathState state = qp.path_state
    state.options, state.addresses = attr.ah_attr, {}
    if qp.datagram:
        address_of(qp, peer)
    elif connectionless:
        start_sending(qp, peer, attr, mtu)
        set_default_peer(qp, peer)
    else:
        limits = qp.context.res().limits
        attr.path_mtu = path_mtu(mtu, own, peer)
        attr.dest_qp_num, attr.rq_psn, attr.sq_psn = peer.qp_num, peer.psn, own.psn
        attr.max_dest_rd_atomic = own.max_rd_atomic
        attr.max_rd_atomic = min(limits.max_qp_init_rd_atom, peer.max_rd_atomic)
        attr.ah_attr = path_to(qp.context, state, peer)
        ece = qp.query_ece() if ece is True else ece
        if ece and ece.options:
            adopt_ece(qp, ece)
        qp.advance(attr, IBV_QPS_RTS)
        qp.res().peer = describe_peer(peer, &attr.c.qp.ah_attr)
    state.peer = peer
    return 0
