# Noticing a dead peer while only receives are posted.
#
# RC learns of a peer's death only by sending to it. So cq.wait() posts a write of no bytes on each connection that
# has gone quiet. If that fails, the QP breaks and its receives are flushed, which ends the wait.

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
        with nogil:
            pv_drain(&cq.c, &queue.c)
        if not pv_probing(&queue.c):
            cq.probing.discard(queue)
    return 0


cdef int check_peers(CQResource cq) except -1:
    cdef int64_t now = pv_roughly_now()
    cdef QPResource qp
    cdef bint posted
    if now < cq.next_check:
        return 0
    cq.next_check = now + CHECK_EVERY_NS
    cdef set reaped = set()
    for qp in list(cq.watched):
        if pv_state(&qp.handle):
            continue
        if pv_take_activity(&qp.receives.c) | pv_take_activity(&qp.sends.c):
            qp.probe_due = later(now, qp.probe_interval)
        elif now >= qp.probe_due and pv_in_flight(&qp.receives.c):
            if qp.sends.cq not in reaped:
                reaped.add(qp.sends.cq)
                reap_probes(qp.sends.cq)
            if len(qp.sends.cq.probing) >= max(qp.sends.cq.spare, 1):
                continue
            with nogil:
                posted = pv_post_probe(&qp.sends.c)
            if posted and not qp.finished:
                qp.sends.cq.probing.add(qp.sends)
            qp.probe_due = later(now, qp.probe_interval)
    return 0
