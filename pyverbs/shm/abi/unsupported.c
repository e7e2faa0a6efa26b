/* Symbols that programs import and that shm0 has no feature for. A program does not start unless
 * all its imports exist, so each is defined here, and refuses in its own call's convention.
 *
 * No verbs header is included: which of these it declares depends on its version. */
#include <errno.h>
#include <poll.h>
#include <stdbool.h>
#include <stddef.h>

static int refuse(void) { return errno = EOPNOTSUPP; }
static long refuse_minus(void) { return refuse(), -1; }
static void *refuse_null(void) { return refuse(), NULL; }
static int ignore(void) { return 0; }

#define ERRNO(name) int name(void) __attribute__((alias("refuse")));
#define MINUS(name) long name(void) __attribute__((alias("refuse_minus")));
#define NONE(name) void *name(void) __attribute__((alias("refuse_null")));
#define IGNORE(name) int name(void) __attribute__((alias("ignore")));

/* DMA handles, dma-bufs of device memory, and sysfs. */
NONE(ibv_alloc_dmah) MINUS(ibv_dm_export_dmabuf_fd) IGNORE(ibv_dontfork_range) IGNORE(ibv_dofork_range)
ERRNO(ibv_resolve_eth_l2_from_gid) ERRNO(ibv_dealloc_dmah)
MINUS(ibv_read_sysfs_file) MINUS(rdma_resolve_addrinfo) MINUS(rdma_query_addrinfo) MINUS(rdma_write_cm_event)

const char *ibv_get_sysfs_path(void) { return "/sys"; }

/* rsockets. With none to wait for, rpoll() is poll(), which is how rping uses it. */
MINUS(raccept) MINUS(rbind) MINUS(rclose) MINUS(rconnect) MINUS(rfcntl) MINUS(rgetpeername) MINUS(rgetsockname)
MINUS(rgetsockopt) MINUS(riomap) MINUS(riounmap) MINUS(riowrite) MINUS(rlisten) MINUS(rread) MINUS(rreadv)
MINUS(rrecv) MINUS(rrecvfrom) MINUS(rrecvmsg) MINUS(rselect) MINUS(rsend) MINUS(rsendmsg) MINUS(rsendto)
MINUS(rsetsockopt) MINUS(rshutdown) MINUS(rsocket) MINUS(rwrite) MINUS(rwritev)

int rpoll(struct pollfd *fds, nfds_t count, int timeout) { return poll(fds, count, timeout); }

/* For vendor libraries, which perftest links. They register and are never given a device. */
bool verbs_allow_disassociate_destroy;
IGNORE(verbs_register_driver_34) IGNORE(verbs_register_driver_57) IGNORE(verbs_register_driver_59)
NONE(verbs_open_device) NONE(_verbs_init_and_alloc_context)
ERRNO(__ioctl_final_num_attrs) ERRNO(__verbs_log) ERRNO(execute_ioctl) ERRNO(ibv_cmd_advise_mr)
ERRNO(ibv_cmd_alloc_dm) ERRNO(ibv_cmd_alloc_mw) ERRNO(ibv_cmd_alloc_pd) ERRNO(ibv_cmd_attach_mcast)
ERRNO(ibv_cmd_close_xrcd) ERRNO(ibv_cmd_create_ah) ERRNO(ibv_cmd_create_counters) ERRNO(ibv_cmd_create_cq)
ERRNO(ibv_cmd_create_cq_ex) ERRNO(ibv_cmd_create_flow) ERRNO(ibv_cmd_create_flow_action_esp)
ERRNO(ibv_cmd_create_qp) ERRNO(ibv_cmd_create_qp_ex) ERRNO(ibv_cmd_create_qp_ex2)
ERRNO(ibv_cmd_create_rwq_ind_table) ERRNO(ibv_cmd_create_srq) ERRNO(ibv_cmd_create_srq_ex) ERRNO(ibv_cmd_create_wq)
ERRNO(ibv_cmd_dealloc_mw) ERRNO(ibv_cmd_dealloc_pd) ERRNO(ibv_cmd_dereg_mr) ERRNO(ibv_cmd_destroy_ah)
ERRNO(ibv_cmd_destroy_counters) ERRNO(ibv_cmd_destroy_cq) ERRNO(ibv_cmd_destroy_flow)
ERRNO(ibv_cmd_destroy_flow_action) ERRNO(ibv_cmd_destroy_qp) ERRNO(ibv_cmd_destroy_rwq_ind_table)
ERRNO(ibv_cmd_destroy_srq) ERRNO(ibv_cmd_destroy_wq) ERRNO(ibv_cmd_detach_mcast) ERRNO(ibv_cmd_free_dm)
ERRNO(ibv_cmd_get_context) ERRNO(ibv_cmd_modify_cq) ERRNO(ibv_cmd_modify_flow_action_esp) ERRNO(ibv_cmd_modify_qp)
ERRNO(ibv_cmd_modify_qp_ex) ERRNO(ibv_cmd_modify_srq) ERRNO(ibv_cmd_modify_wq) ERRNO(ibv_cmd_open_qp)
ERRNO(ibv_cmd_open_xrcd) ERRNO(ibv_cmd_poll_cq) ERRNO(ibv_cmd_post_recv) ERRNO(ibv_cmd_post_send)
ERRNO(ibv_cmd_post_srq_recv) ERRNO(ibv_cmd_query_context) ERRNO(ibv_cmd_query_device_any) ERRNO(ibv_cmd_query_mr)
ERRNO(ibv_cmd_query_port) ERRNO(ibv_cmd_query_qp) ERRNO(ibv_cmd_query_srq) ERRNO(ibv_cmd_read_counters)
ERRNO(ibv_cmd_reg_dm_mr) ERRNO(ibv_cmd_reg_dmabuf_mr) ERRNO(ibv_cmd_reg_mr) ERRNO(ibv_cmd_req_notify_cq)
ERRNO(ibv_cmd_rereg_mr) ERRNO(ibv_cmd_resize_cq) ERRNO(ibv_read_ibdev_sysfs_file) ERRNO(verbs_init_cq)
ERRNO(verbs_set_ops) ERRNO(verbs_uninit_context) ERRNO(ibv_cmd_create_cq_ex2) ERRNO(ibv_cmd_alloc_dmah)
ERRNO(ibv_cmd_dealloc_dmah) ERRNO(ibv_cmd_reg_mr_ex)
