# Noticing a dead peer while only receives are posted.
#
# RC learns of a peer's death only by sending to it. So cq.wait() posts a write of no bytes on each connection that
# has gone quiet. If that fails, the QP breaks and its receives are flushed, which ends the wait.
# A probe completes into one of the send CQ's spare entries, so QPs wait in line for those. One behind a send that the
# peer is not ready for may stay for ever, so those have a line of their own, and half the entries at most.

cdef enum:
    CHECK_EVERY_NS = 100000000


cdef inline int64_t later(int64_t now, int64_t span) noexcept:
    return PV_FOREVER if span > PV_FOREVER - now else now + span


cdef int watch(QPResource qp, int64_t interval, int64_t grace) except -1:
    if qp.can_probe and interval != PV_FOREVER:
        qp.probe_interval, qp.probe_due = interval, later(pv_roughly_now(), max(interval, grace))
        qp.receives.cq.watched.add(qp)
    return 0


cdef int reap_probes(CQResource cq) except -1:
    """Frees the spare entries that finished probes take: nobody may be polling this CQ."""
    cdef Queue queue
    for queue in list(cq.probing):
        if pv_probing(&queue.c):
            with nogil:
                pv_drain(&cq.c, &queue.c)
        if not pv_probing(&queue.c):
            cq.probing.discard(queue)
    return 0


cdef int line_up_quiet_peers(CQResource cq, int64_t now) except -1:
    cdef QPResource qp
    for qp in list(cq.watched):
        if pv_take_activity(&qp.receives.c) | pv_take_activity(&qp.sends.c):
            qp.probe_due = later(now, qp.probe_interval)
        elif now >= qp.probe_due and pv_in_flight(&qp.receives.c):
            cq.to_probe.setdefault((qp.sends.cq, pv_in_flight(&qp.sends.c) != 0), OrderedDict())[qp] = None
    return 0


cdef int post_probes(CQResource cq, CQResource sends, bint behind_sends, object line, int64_t now) except -1:
    cdef QPResource qp
    cdef bint posted
    reap_probes(sends)
    while line and len(sends.probing) < max(sends.spare >> behind_sends, 1):
        qp = line.popitem(last=False)[0]
        if now < qp.probe_due or qp not in cq.watched:
            continue
        qp.probe_due = later(now, qp.probe_interval)
        with nogil:
            if behind_sends:
                pv_drain(&sends.c, &qp.sends.c)
            posted = not pv_will_drain(&qp.sends.c) and pv_post_probe(&qp.sends.c)  # a signaled send is probe enough
        if posted and not qp.finished:
            sends.probing.add(qp.sends)
    return 0


cdef int check_peers(CQResource cq) except -1:
    cdef int64_t now = pv_roughly_now()
    if now < cq.next_check and not cq.c.probes_waiting:
        return 0
    with cython.critical_section(big_lock):
        if now >= cq.next_check:
            cq.next_check = now + CHECK_EVERY_NS
            line_up_quiet_peers(cq, now)
        elif pv_now() < cq.next_probes:
            return 0
        for key, line in list(cq.to_probe.items()):
            post_probes(cq, key[0], key[1], line, now)
            if not line:
                cq.to_probe.pop(key, None)
        cq.c.probes_waiting, cq.next_probes = bool(cq.to_probe), pv_now() + PV_PROBING_SLICE_NS // 2
    return 0
