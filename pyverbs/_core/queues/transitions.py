"""The QP state machine: which attributes each move needs, and which it allows."""

from pyverbs import libibverbs_enums as e

SRD, DCI, DCT = 0x100, 0x101, 0x102  # the kinds of IBV_QPT_DRIVER, as datapath/queue.h numbers them

_PATH = e.IBV_QP_AV | e.IBV_QP_PATH_MTU | e.IBV_QP_DEST_QPN | e.IBV_QP_RQ_PSN
_RETRIES = e.IBV_QP_TIMEOUT | e.IBV_QP_RETRY_CNT | e.IBV_QP_RNR_RETRY | e.IBV_QP_MAX_QP_RD_ATOMIC
_RESPONDER = e.IBV_QP_MAX_DEST_RD_ATOMIC | e.IBV_QP_MIN_RNR_TIMER
_PORT = e.IBV_QP_PKEY_INDEX | e.IBV_QP_PORT
_ALTERNATE = e.IBV_QP_ALT_PATH | e.IBV_QP_ACCESS_FLAGS
_MIGRATE = _ALTERNATE | e.IBV_QP_PATH_MIG_STATE
_KEYS = e.IBV_QP_PKEY_INDEX | e.IBV_QP_QKEY
_DRAINED = _MIGRATE | e.IBV_QP_AV | e.IBV_QP_PKEY_INDEX
_CURRENT = e.IBV_QP_CUR_STATE

# Each triple is for UD, UC and RC.
_Masks = tuple[int, int, int]
_NONE = (0, 0, 0)
_START = (_PORT | e.IBV_QP_QKEY, _PORT | e.IBV_QP_ACCESS_FLAGS, _PORT | e.IBV_QP_ACCESS_FLAGS)
_RUNNING = (_CURRENT | e.IBV_QP_QKEY, _CURRENT | _MIGRATE, _CURRENT | _MIGRATE | e.IBV_QP_MIN_RNR_TIMER)
_NOTIFY = e.IBV_QP_EN_SQD_ASYNC_NOTIFY

# (from, to): (required, optional)
_MOVES: dict[tuple[int, int], tuple[_Masks, _Masks]] = {
    (e.IBV_QPS_RESET, e.IBV_QPS_INIT): (_START, _NONE),
    (e.IBV_QPS_INIT, e.IBV_QPS_INIT): (_NONE, _START),
    (e.IBV_QPS_INIT, e.IBV_QPS_RTR): (
        (0, _PATH, _PATH | _RESPONDER),
        (_KEYS, _ALTERNATE | e.IBV_QP_PKEY_INDEX, _ALTERNATE | e.IBV_QP_PKEY_INDEX),
    ),
    (e.IBV_QPS_RTR, e.IBV_QPS_RTS): ((e.IBV_QP_SQ_PSN, e.IBV_QP_SQ_PSN, e.IBV_QP_SQ_PSN | _RETRIES), _RUNNING),
    (e.IBV_QPS_RTS, e.IBV_QPS_RTS): (_NONE, _RUNNING),
    (e.IBV_QPS_RTS, e.IBV_QPS_SQD): (_NONE, (_NOTIFY, _NOTIFY, _NOTIFY)),
    (e.IBV_QPS_SQD, e.IBV_QPS_RTS): (_NONE, _RUNNING),
    (e.IBV_QPS_SQD, e.IBV_QPS_SQD): (_NONE, (_KEYS, _DRAINED, _DRAINED | e.IBV_QP_PORT | _RETRIES | _RESPONDER)),
    (e.IBV_QPS_SQE, e.IBV_QPS_RTS): (_NONE, (_CURRENT | e.IBV_QP_QKEY, _CURRENT | e.IBV_QP_ACCESS_FLAGS, 0)),
}
for _state in range(e.IBV_QPS_RESET, e.IBV_QPS_ERR + 1):
    _MOVES[_state, e.IBV_QPS_RESET] = (_NONE, _NONE)
    if _state != e.IBV_QPS_RESET:
        _MOVES[_state, e.IBV_QPS_ERR] = (_NONE, _NONE)

# DC's masks are RC's, less these; a target stops at RTR.
_NOT_IN = {
    DCI: e.IBV_QP_ACCESS_FLAGS | e.IBV_QP_AV | e.IBV_QP_DEST_QPN | e.IBV_QP_RQ_PSN | _RESPONDER,
    DCT: e.IBV_QP_DEST_QPN | e.IBV_QP_RQ_PSN | e.IBV_QP_MAX_DEST_RD_ATOMIC,
}
_ALSO_ALLOWED: dict[tuple[int, int], int] = {
    (SRD, e.IBV_QPS_RTS): e.IBV_QP_RNR_RETRY,
    (DCI, e.IBV_QPS_RTR): e.IBV_QP_AV | e.IBV_QP_PKEY_INDEX,
    (DCI, e.IBV_QPS_RTS): e.IBV_QP_MIN_RNR_TIMER,
}


def efa_queries(rnr_retry: bool) -> int:
    """EFA refuses a query that asks for any other attribute."""
    return (
        e.IBV_QP_STATE | _PORT | e.IBV_QP_QKEY | e.IBV_QP_SQ_PSN | e.IBV_QP_CAP | e.IBV_QP_RNR_RETRY * bool(rnr_retry)
    )


def state_name(state: int) -> str:
    return next((known.name.removeprefix("IBV_QPS_") for known in e.ibv_qp_state if known == state), str(state))


def _masks(qp_type: int, current: int, target: int) -> tuple[int, int]:
    """Returns the required attributes and the optional ones. The other types vary on RC and UD."""
    column = 0 if qp_type in (e.IBV_QPT_UD, e.IBV_QPT_RAW_PACKET, SRD) else 1 if qp_type == e.IBV_QPT_UC else 2
    needed, allowed = (masks[column] for masks in _MOVES[current, target])
    if qp_type in _NOT_IN:
        needed, allowed = needed & ~_NOT_IN[qp_type], allowed & _PORT * (qp_type == DCI)
    allowed |= _ALSO_ALLOWED.get((qp_type, target), 0)
    if qp_type == e.IBV_QPT_RAW_PACKET:
        return needed & e.IBV_QP_PORT, allowed & e.IBV_QP_PORT | (e.IBV_QP_RATE_LIMIT if target == e.IBV_QPS_RTS else 0)
    if qp_type == e.IBV_QPT_XRC_SEND:
        needed &= ~_RESPONDER
    elif qp_type == e.IBV_QPT_XRC_RECV:
        needed &= ~_RETRIES | e.IBV_QP_TIMEOUT
    return needed, allowed


def required(qp_type: int, current: int, target: int) -> int:
    return e.IBV_QP_STATE | _masks(qp_type, current, target)[0]


def fault(qp_type: int, current: int, target: int, mask: int) -> str | None:
    """Says what the state machine has against a move, or None if it allows it."""
    if qp_type == DCT and (target > e.IBV_QPS_RTR or target != current + 1):
        return "a DC target goes to INIT, then to RTR, and stays there"
    if (current, target) not in _MOVES:
        reachable = ", ".join(state_name(to) for start, to in _MOVES if start == current)
        return f"there is no such move; from {state_name(current)} a QP can go to {reachable}"
    needed, allowed = _masks(qp_type, current, target)
    missing, extra = needed & ~mask, mask & ~(needed | allowed | e.IBV_QP_STATE)
    faults = [f"the mask lacks {_names(missing)}"] if missing else []
    if extra:
        faults.append(f"the mask must not have {_names(extra)}")
    return ", and ".join(faults) or None


def _names(mask: int) -> str:
    known = {int(bit): bit.name for bit in e.ibv_qp_attr_mask}
    return " | ".join(known.get(1 << i, hex(1 << i)) for i in range(mask.bit_length()) if mask >> i & 1)
