# Keeping from a provider the values that it would size or index by unchecked.
#
# A device reports the least of several limits, and may take more. So only a size that is past both its limit and
# what any arithmetic is safe with stops here, and the device judges the rest.

cdef enum:
    SAFE_DEPTH = 1 << 16
    SAFE_SGES = 256
    MOST_INLINE = 1 << 16
    # libibverbs gives each array that goes to the kernel a length of 16 bits, and builds an RSS table on the stack.
    MOST_ARRAY_BYTES = 0xffff
    MOST_LOG_TABLE_SIZE = 13


cdef int check_size(uint64_t value, uint64_t limit, uint64_t safe, str name, str action) except -1:
    if value > max(limit, safe):
        raise explain.failure(action, c.EINVAL, f"{name} is {value}; the device takes at most {limit}")
    return 0


cdef int check_qp_sizes(ContextResource context, const ibv_qp_cap *cap) except -1:
    cdef uint64_t depth = context.limits.max_qp_wr, sges = context.limits.max_sge
    check_size(cap.max_send_wr, depth, SAFE_DEPTH, "max_send_wr", "create QP")
    check_size(cap.max_recv_wr, depth, SAFE_DEPTH, "max_recv_wr", "create QP")
    check_size(cap.max_send_sge, sges, SAFE_SGES, "max_send_sge", "create QP")
    check_size(cap.max_recv_sge, sges, SAFE_SGES, "max_recv_sge", "create QP")
    if cap.max_inline_data > MOST_INLINE:
        raise explain.failure("create QP", c.EINVAL,
                              f"max_inline_data is {cap.max_inline_data}; ask for less, as adapters take under 1,024")
    if cap.max_inline_data and "ignores_inline" in context.quirks:
        raise explain.failure("create QP", c.EINVAL, "the device sends nothing inline; leave max_inline_data at 0")
    return 0


cdef inline bint has_port(ContextResource context, uint32_t port) except -1:
    return 1 <= port <= context.limits.phys_port_cnt


cdef bint names_real_ports(ContextResource context, const ibv_qp_attr *attr, uint32_t mask) except -1:
    cdef bint unset = not attr.ah_attr.port_num and "trusts_sizes" not in context.quirks  # left for the device to judge
    return ((not mask & IBV_QP_PORT or has_port(context, attr.port_num))
            and (not mask & IBV_QP_AV or unset or has_port(context, attr.ah_attr.port_num))
            and (not mask & IBV_QP_ALT_PATH or has_port(context, attr.alt_ah_attr.port_num)))
