"""From a verb's bare errno to its cause and cure.

These run only after a failure, so they may ask the device again. A `*_fault` function returns None when it finds
nothing wrong. They take the extension's objects, which import this module; hence `Any`.
"""

import errno
import os
import resource
from enum import IntEnum
from typing import Any

from pyverbs import libibverbs_enums as e
from pyverbs._core.address import routes
from pyverbs._core.queues import transitions
from pyverbs._support.errors import NotConnectedError, PyverbsRDMAError, UnsupportedError

_GENERAL = {
    errno.EOPNOTSUPP: "the device or its driver lacks this feature",
    errno.ENOSYS: "the device or its driver lacks this feature",
    errno.EMFILE: "too many files are open; raise `ulimit -n`",
    errno.EBUSY: "an object made outside this package still uses it; destroy that first",
    errno.EIO: "the device failed or was removed; see dmesg",
    errno.ENODEV: "the device failed or was removed; see dmesg",
}
_CAP_IPC_LOCK = 14
_ATOMICS = e.IBV_WR_ATOMIC_CMP_AND_SWP, e.IBV_WR_ATOMIC_FETCH_AND_ADD

GPU_CURES = (
    "pd.register() takes a CUDA tensor. For other GPU memory, export it as a dma-buf and register that with "
    "DmaBufMR, or load a peer-memory module (as with `modprobe nvidia-peermem`) and pass its pointer to MR(address=)"
)
# In the order in which they are blamed: a request's own size comes before the number of requests.
QP_SIZES = "max_send_sge", "max_recv_sge", "max_inline_data", "max_send_wr", "max_recv_wr"


def failure(action: str, code: int, cause: str | None = None) -> PyverbsRDMAError:
    cause = cause or _GENERAL.get(code)
    kind = UnsupportedError if code in (errno.EOPNOTSUPP, errno.ENOSYS) else PyverbsRDMAError
    return kind(f"Failed to {action}: {cause}" if cause else f"Failed to {action}", code)


def negated(error: PyverbsRDMAError) -> PyverbsRDMAError:
    error._error_code = -error.error_code
    return error


def lacking(action: str, feature: str, library_can: bool) -> UnsupportedError:
    if not library_can:
        return UnsupportedError(
            f"Failed to {action}: this host's libibverbs lacks {feature}; upgrade rdma-core", in_library=True
        )
    return UnsupportedError(
        f"Failed to {action}: the device (its provider or its kernel driver) lacks {feature}; "
        "ctx.extensions lists what it has"
    )


def extended(action: str, code: int, feature: str, library_can: bool, cause: str | None = None) -> PyverbsRDMAError:
    """For a verb that a device may lack."""
    if code in (errno.EOPNOTSUPP, errno.ENOSYS, errno.EPROTONOSUPPORT):
        return lacking(action, feature, library_can)
    return failure(action, code, cause)


def size(count: int) -> str:
    for shift, unit in ((40, "TiB"), (30, "GiB"), (20, "MiB"), (10, "KiB")):
        if count >> shift:
            return f"{count / (1 << shift):.4g} {unit}"
    return f"{count} bytes"


def name_of(kind: type[IntEnum], value: int) -> str:
    return next((member.name for member in kind if member == value), str(value))


def flag_names(kind: type[IntEnum], flags: int) -> str:
    return "|".join(name_of(kind, 1 << i) for i in range(flags.bit_length()) if flags >> i & 1) or "0"


def _own_status() -> dict[str, str]:
    try:
        with open("/proc/self/status", errors="replace") as lines:
            return {key: value.strip() for key, _, value in (line.partition(":") for line in lines)}
    except OSError:
        return {}


def _memlock_fault(code: int) -> str | None:
    limit = resource.getrlimit(resource.RLIMIT_MEMLOCK)[0]
    if code not in (errno.ENOMEM, errno.EPERM, errno.EAGAIN) or limit == resource.RLIM_INFINITY:
        return None
    status = _own_status()
    if os.path.exists("/proc/self/uid_map") and int(status.get("CapEff", "0"), 16) >> _CAP_IPC_LOCK & 1:
        with open("/proc/self/uid_map") as ids:
            if ids.read().split() == ["0", "0", "4294967295"]:  # in a user namespace the capability does not count
                return None
    pinned = int(status.get("VmPin", "0").split()[0]) << 10
    used = f", of which {size(pinned)} is in use" if pinned else ""
    return f"RLIMIT_MEMLOCK is {size(limit)}{used}; raise it with `ulimit -l`"


def exhausted(context: Any, limit: str, code: int) -> str | None:
    if code not in (errno.ENOMEM, errno.EINVAL, errno.EAGAIN, errno.EBUSY, errno.ENOSPC):
        return None
    most = getattr(context.query_device(), limit)
    return f"memory is short, or all processes together have reached the device's {limit} of {most}; close some"


def port_fault(context: Any, port: int) -> str | None:
    count = context.query_device().phys_port_cnt
    if 1 <= port <= count:
        return None
    return f"{context.name} has no port {port}; it has {count}, numbered from 1"


def pkey_fault(context: Any, port: int, index: int) -> str | None:
    if fault := port_fault(context, port):
        return fault
    length = context.query_port(port).pkey_tbl_len
    if not length:
        return f"port {port} has no P_Keys, as iWARP has no partitions"
    return None if 0 <= index < length else f"the P_Key index is {index}; port {port} has indexes 0 to {length - 1}"


def gid_fault(context: Any, port: int, index: int) -> str | None:
    if fault := port_fault(context, port):
        return fault
    try:
        entries = [entry for entry in context.query_gid_table() if entry.port_num == port]
    except PyverbsRDMAError:
        return None
    if any(entry.gid_index == index for entry in entries):
        return None
    rows = [
        routes.Row(entry.gid_index, routes.parse_gid(entry.gid_str(), "gid"), entry.gid_type == e.IBV_GID_TYPE_ROCE_V2)
        for entry in entries
    ]
    return f"port {port} has no GID at index {index}; those in use: {routes.show_table(rows)}"


def path_fault(context: Any, path: Any, code: int) -> str | None:
    if fault := port_fault(context, path.port_num):
        return fault
    ethernet = context.query_port(path.port_num).link_layer == e.IBV_LINK_LAYER_ETHERNET
    if not path.is_global:
        if ethernet:
            return "RoCE addresses by GID; give the AHAttr is_global=1 and gr=GlobalRoute(dgid=..., sgid_index=...)"
        return None if path.dlid else "InfiniBand addresses by LID; give the AHAttr the peer's dlid"
    if fault := gid_fault(context, path.port_num, path.sgid_index):
        return fault
    ours = routes.show(bytes(context.query_gid(path.port_num, path.sgid_index)))
    theirs = routes.show(routes.parse_gid(path.dgid, "dgid"))
    if theirs == "::":
        return "the route has no dgid; set it to the peer's GID"
    if ethernet and (":" in ours) != (":" in theirs):
        return f"our GID {ours} and the peer's {theirs} are of different IP families; choose another sgid_index"
    if code in (errno.ETIMEDOUT, errno.ENETUNREACH, errno.EHOSTUNREACH, errno.ENXIO, errno.ENODATA):
        return f"{theirs} cannot be reached from {ours}; use GIDs whose addresses can ping each other"
    return None


def access_fault(context: Any, access: int, code: int) -> str | None:
    if access & (e.IBV_ACCESS_REMOTE_WRITE | e.IBV_ACCESS_REMOTE_ATOMIC) and not access & e.IBV_ACCESS_LOCAL_WRITE:
        return "remote writes and atomics need local write access too; add IBV_ACCESS_LOCAL_WRITE"
    known = sum({int(flag) for flag in e.ibv_access_flags})
    if unknown := access & ~(known | e.IBV_ACCESS_OPTIONAL_RANGE):
        return f"access has bits that mean nothing ({unknown:#x}); use the IBV_ACCESS_* flags"
    if code in (errno.EINVAL, errno.EOPNOTSUPP) and access & e.IBV_ACCESS_REMOTE_ATOMIC:
        return None if context.query_device().atomic_caps else "the device lacks atomics; do not ask for them"
    if code == errno.EOPNOTSUPP and "srd_only" in context.quirks:
        return "EFA takes only local writes, remote reads and, on all but the older adapters, remote writes"
    return None


def cannot_register(context: Any, length: int, access: int, code: int, kind: str = "MR") -> PyverbsRDMAError:
    if access & e.IBV_ACCESS_ON_DEMAND and not context.query_device_ex().odp_caps.general_caps:
        return lacking(f"register a {kind}", "on-demand paging (IBV_ACCESS_ON_DEMAND)", True)
    if length == 2**64 - 1:
        needs = "it needs IBV_ACCESS_ON_DEMAND, and a device with implicit on-demand paging; register ranges instead"
        return failure("register an implicit MR", code, access_fault(context, access, code) or needs)
    cause = access_fault(context, access, code) or _memlock_fault(code)
    if not cause and code == errno.EFAULT:
        cause = (
            "the range is not all mapped, or not writable, or is a file or GPU memory that the kernel cannot pin; use "
            f"ordinary memory. {GPU_CURES}"
        )
    if not cause and length > (most := context.query_device().max_mr_size):
        cause = f"the device's limit is {size(most)}; register it in parts"
    if not cause and code == errno.ENOMEM:
        cause = exhausted(context, "max_mr", code)
    return failure(f"register a {kind} of {size(length)}", code, cause)


def cq_fault(context: Any, entries: int, vector: int, code: int) -> str | None:
    most, vectors = context.query_device().max_cqe, context.num_comp_vectors
    if not 1 <= entries <= most:
        return f"cqe is {entries}; the device takes 1 to {most}"
    if not 0 <= vector < vectors:
        return f"comp_vector is {vector}; the device has 0 to {vectors - 1}"
    return _memlock_fault(code) or (exhausted(context, "max_cq", code) if code == errno.ENOMEM else None)


def bad_qp_type(qp_type: int) -> PyverbsRDMAError:
    code = errno.EOPNOTSUPP if qp_type in list(e.ibv_qp_type) else errno.EINVAL
    cause = f"qp_type is {name_of(e.ibv_qp_type, qp_type)}; this package makes RC, UC, UD, XRC and raw packet QPs"
    if qp_type == e.IBV_QPT_DRIVER:
        cause += ", SRD on EFA, and DC through mlx5dv"
    return failure("create QP", code, cause)


def qp_fault(context: Any, attr: Any, code: int) -> str | None:
    device = context.query_device()
    for side in ("send", "recv"):
        for name, most in ((f"max_{side}_wr", device.max_qp_wr), (f"max_{side}_sge", device.max_sge)):
            if getattr(attr, name) > most:
                return f"{name} is {getattr(attr, name)}; the device takes at most {most}"
    if code == errno.EPERM and attr.qp_type == e.IBV_QPT_RAW_PACKET:
        return "raw packet QPs need CAP_NET_RAW; run as root"
    return _memlock_fault(code)


def size_fault(name: str, asked: dict[str, int], fits: int) -> str:
    rivals = {"max_send_wr": ("max_send_sge", "max_inline_data"), "max_recv_wr": ("max_recv_sge",)}.get(name, ())
    beside = " and ".join(f"{rival}={asked[rival]}" for rival in rivals)
    return f"{name} is {asked[name]}, and this QP has room for {fits}{f' with {beside}' * bool(beside)}; ask for less"


def smallest_qp_fault(context: Any, kind: str, code: int) -> str | None:
    """No size is to blame."""
    if code == errno.EINVAL:
        return f"the device refuses {kind} with these attributes, at any size; see ctx.extensions, and dmesg"
    return exhausted(context, "max_qp", code)


def _value_fault(context: Any, attr: Any, mask: int, code: int) -> str | None:
    device = context.query_device()
    limits = (
        (e.IBV_QP_MAX_QP_RD_ATOMIC, "max_rd_atomic", 0, device.max_qp_init_rd_atom),
        (e.IBV_QP_MAX_DEST_RD_ATOMIC, "max_dest_rd_atomic", 0, device.max_qp_rd_atom),
        (e.IBV_QP_PORT, "port_num", 1, device.phys_port_cnt),
        (e.IBV_QP_PATH_MTU, "path_mtu", e.IBV_MTU_256, e.IBV_MTU_4096),
        (e.IBV_QP_TIMEOUT, "timeout", 0, 31),
        (e.IBV_QP_MIN_RNR_TIMER, "min_rnr_timer", 0, 31),
        (e.IBV_QP_RETRY_CNT, "retry_cnt", 0, 7),
        (e.IBV_QP_RNR_RETRY, "rnr_retry", 0, 7),
        (e.IBV_QP_DEST_QPN, "dest_qp_num", 0, 0xFFFFFF),
    )
    for bit, name, least, most in limits:
        if mask & bit and not least <= getattr(attr, name) <= most:
            return f"{name} is {getattr(attr, name)}; the device takes {least} to {most}"
    port = attr.port_num or context.port_num
    if mask & e.IBV_QP_PKEY_INDEX and (fault := pkey_fault(context, port, attr.pkey_index)):
        return fault
    if mask & e.IBV_QP_ALT_PATH and (fault := port_fault(context, attr.alt_ah_attr.port_num)):
        return fault
    if mask & e.IBV_QP_QKEY and code == errno.EPERM:
        return f"a Q_Key with its top bit set, as {attr.qkey:#x} has, needs CAP_NET_RAW; choose a lower one"
    if mask & e.IBV_QP_AV and (fault := path_fault(context, attr.ah_attr, code)):
        return fault
    if mask & e.IBV_QP_ACCESS_FLAGS and code in (errno.EINVAL, errno.EOPNOTSUPP) and attr.qp_access_flags > 0xF:
        return f"qp_access_flags is {attr.qp_access_flags:#x}; use only the IBV_ACCESS_REMOTE_* flags"
    return None


def post_refusal(qp: Any, opcode: int | None, code: int) -> tuple[type[PyverbsRDMAError], int, str]:
    """The class, the errno and the cause for a request that passed our checks, and not the provider's."""
    quirks = qp.context.quirks
    if "cm_only" in quirks and opcode in (e.IBV_WR_SEND_WITH_IMM, e.IBV_WR_RDMA_WRITE_WITH_IMM):
        return UnsupportedError, errno.EOPNOTSUPP, "this iWARP device has no immediate data; put it in the message"
    if opcode in _ATOMICS and not qp.context.query_device().atomic_caps:
        return UnsupportedError, errno.EOPNOTSUPP, "the device lacks atomics"
    if "srd_only" in quirks and qp.qp_state > e.IBV_QPS_SQD:
        state = transitions.state_name(qp.qp_state)
        return NotConnectedError, errno.ENOTCONN, f"the QP is in state {state}, where EFA takes no posts; make a new QP"
    if code == errno.ENOTCONN or (
        "refuses_posts_when_broken" in quirks and qp.query(e.IBV_QP_STATE)[0].qp_state > e.IBV_QPS_RTS
    ):
        return NotConnectedError, errno.ENOTCONN, "the connection has ended; poll the CQ for what came before that"
    return PyverbsRDMAError, code, "the provider refused it; check its flags and SGEs against its opcode"


def not_on_srd(opcode: int) -> str:
    if opcode in (e.IBV_WR_RDMA_WRITE, e.IBV_WR_RDMA_WRITE_WITH_IMM):
        return (
            "this EFA adapter has no RDMA write, or this host's libefa is from before rdma-core 46; upgrade that, or "
            "let the peer read"
        )
    if opcode == e.IBV_WR_RDMA_READ:
        return "this EFA adapter has no RDMA read; send the data"
    if opcode in _ATOMICS:
        return "EFA has no atomics; let the memory's owner do it, on a message"
    return f"EFA has no opcode {name_of(e.ibv_wr_opcode, opcode)}; it sends, writes and reads"


def cannot_modify(context: Any, qp_type: int, state: int, attr: Any, mask: int, code: int) -> PyverbsRDMAError:
    target = attr.qp_state if mask & e.IBV_QP_STATE else state
    if mask & e.IBV_QP_RATE_LIMIT and not context.query_device_ex().packet_pacing_caps.qp_rate_limit_max:
        return lacking("modify QP", "packet pacing (IBV_QP_RATE_LIMIT)", True)
    connects = mask & e.IBV_QP_AV or state < target == e.IBV_QPS_RTS  # siw refuses only the second
    if connects and "cm_only" in context.quirks:
        return failure("modify QP", errno.EOPNOTSUPP, "iWARP's QPs connect only through RDMA CM; use pyverbs.connect()")
    cause = transitions.fault(qp_type, state, target, mask) or _value_fault(context, attr, mask, code)
    return failure(f"modify QP from {transitions.state_name(state)} to {transitions.state_name(target)}", code, cause)
