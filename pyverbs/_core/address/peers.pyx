# Where each request names its peer: on UD, on SRD and on a DC initiator.

cdef enum:
    MAX_CACHED_ADDRESSES = 1024

cdef dict DEFAULT_RETRIES = {"timeout": 16, "retry_cnt": 6, "rnr_retry": 7}


cdef inline bint names_peers(int transport) noexcept:
    return transport in (IBV_QPT_UD, PV_QPT_SRD, PV_QPT_DCI)


cdef int start_sending(QP qp, Endpoint peer, QPAttr attr, object mtu) except -1:
    """Takes an SRD QP or a DC initiator to RTS, which waits for the first peer since connect() says how to retry."""
    cdef QPResource res = qp.res()
    cdef PathState state = qp.path_state
    wanted = {name: getattr(attr, name) for name in DEFAULT_RETRIES
              if name == "rnr_retry" or res.transport == PV_QPT_DCI}
    if res.sends.c.qp.state >= IBV_QPS_RTS:
        for name, value in (state.retries or {}).items():
            if wanted[name] not in (value, DEFAULT_RETRIES[name]):
                raise ArgumentError(f"{name} is {value} for every peer of this QP; give it to the first connect(), "
                                    "before any request with to=")
        return 0
    state.retries = None if qp.datagram else wanted
    attr.sq_psn = state.own.psn
    if res.transport == PV_QPT_SRD and qp.qp_state == IBV_QPS_RTR and res.context.efa.device_caps & EFA_HAS_RNR_RETRY:
        attr.qp_state = IBV_QPS_RTS  # not through advance(), which takes an rnr_retry of 0 for none given
        return modify_qp(qp, attr, IBV_QP_STATE | IBV_QP_SQ_PSN | IBV_QP_RNR_RETRY)
    if res.transport == PV_QPT_DCI:
        attr.path_mtu, attr.ah_attr = path_mtu(mtu, state.own, peer), path_to(qp.context, state, peer)
        attr.max_rd_atomic = min(peer.max_rd_atomic, query_mlx5(res.context, MLX5_EVERY_QUERY).max_dc_init_rd_atom
                                 or res.context.limits.max_qp_init_rd_atom)
    return qp.advance(attr, IBV_QPS_RTS)


cdef int set_default_peer(QP qp, Endpoint peer) except -1:
    """The AH stays until the QP goes: EFA serves the reads and writes only of hosts that it has one for."""
    cdef AHAttr path = path_to(qp.context, qp.path_state, peer)
    cdef QPResource res = qp.res()
    cdef bytes key = (<char *>&path.c.ah)[:sizeof(path.c.ah)]
    cdef Owner owner = res.peers.get(key)
    if owner is None:
        owner = res.peers.setdefault(key, (<AH>AH(qp.pd, attr=path)).owner)
    qp.path_state.several_peers |= qp.path_state.peer is not None and qp.path_state.peer.packed != peer.packed
    res.peer = None if qp.path_state.several_peers else describe_peer(peer, &path.c.ah)
    res.check_open()
    owner.resource.check_open()
    pv_set_peer(&res.sends.c, <ibv_ah *>owner.resource.handle.object, peer.qp_num,
                peer.dc_key if res.transport == PV_QPT_DCI else peer.qkey)
    return 0


cdef AH address_of(QP qp, Endpoint peer):
    if qp.path_state.own is None:
        own_endpoint(qp, None, None, None, None, peer.gids())
    cdef dict addresses = qp.path_state.addresses
    ah = addresses.get(peer.packed)
    if ah is None:
        check_peer_type(qp, peer)
        start_sending(qp, peer, retry_options(16, 6, 7, 12), None)
        ah = addresses[peer.packed] = AH(qp.pd, attr=path_to(qp.context, qp.path_state, peer))
        if len(addresses) > MAX_CACHED_ADDRESSES:
            addresses.pop(next(iter(addresses)), None)
    return <AH>ah


cdef AH address_request(QP qp, pv_request *request, object to):
    """Fills in a request's destination. Returns its AH, which must be held over the post."""
    cdef QPResource res = qp.res()
    if not names_peers(res.transport):
        raise ArgumentError("to= is for UD and SRD QPs and DC initiators; this one sends only to the QP that it is "
                            "connected to")
    if to is None:
        to = qp.path_state.peer
        if to is None:
            raise ArgumentError("a request needs a destination; pass to=endpoint, or call qp.connect(endpoint) first")
    expect(to, Endpoint, "to")
    cdef Endpoint peer = <Endpoint>to
    cdef AH ah = address_of(qp, peer)
    if peer is not qp.path_state.peer:
        res.peer, qp.path_state.several_peers = None, True
    request.ah, request.remote_qpn = &ah.resource.handle, peer.qp_num
    if res.transport == PV_QPT_DCI:
        request.dc_key = peer.dc_key
    else:
        request.remote_qkey = peer.qkey
    return ah


cdef inline AH address_if_given(QP qp, pv_request *request, object to):
    if to is None:
        return None
    with cython.critical_section(big_lock):
        return address_request(qp, request, to)
