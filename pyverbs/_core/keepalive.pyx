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


cdef int check_peers(CQResource cq) except -1:
    cdef int64_t now = pv_roughly_now()
    cdef QPResource qp
    cdef bint posted
    if now < cq.next_check:
        return 0
    cq.next_check = now + CHECK_EVERY_NS
    cdef dict room = {}  # probes complete on the users' CQs, and must not fill them
    for qp in list(cq.watched):
        if pv_state(&qp.handle):
            continue
        if pv_take_heard(&qp.receives.c) | pv_take_heard(&qp.sends.c):
            qp.probe_due = later(now, qp.probe_interval)
        elif now >= qp.probe_due and pv_in_flight(&qp.receives.c):
            left = room.get(qp.sends.cq, max(qp.sends.cq.c.cq.cqe // 4, 1))
            if not left:
                continue
            with nogil:
                pv_stash(&qp.sends.cq.c, &qp.sends.c)  # nobody may be polling for the last probe
                posted = pv_post_probe(&qp.sends.c)
            room[qp.sends.cq] = left - posted
            qp.probe_due = later(now, qp.probe_interval)
    return 0
