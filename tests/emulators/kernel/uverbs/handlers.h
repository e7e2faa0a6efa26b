/* The handlers of the node's commands and methods. Each returns 0 or an errno. */
#pragma once
#include "../driver.h"

#define IN(type) const struct ib_uverbs_##type *in = command->in
#define OUT(type) struct ib_uverbs_##type##_resp *out = command->out
#define NEW(kind) object_new(command->context, command->call->process, kind)
#define FIND(handle, kind) object_find(command->context, handle, kind)

typedef int command_handler(struct command *command);
typedef int method_handler(struct method *method);

int uverbs_write(struct file *file, struct call *call);
int uverbs_ioctl(struct file *file, struct call *call);

/* commands.c */
method_handler invoke_write;

/* device.c */
command_handler get_context, query_device, query_device_ex, query_port;
method_handler query_gid_entry, query_gid_table;

/* domains.c */
command_handler alloc_pd, dealloc_pd, open_xrcd, close_xrcd, create_ah, destroy_ah;

/* memory.c */
command_handler reg_mr, rereg_mr, dereg_mr, alloc_mw, dealloc_mw;
method_handler query_mr, advise_mr, reg_dmabuf_mr, alloc_dm, free_dm, reg_dm_mr;

/* cq.c */
command_handler create_comp_channel, create_cq, create_cq_ex, modify_cq, resize_cq, destroy_cq;

/* srq.c */
command_handler create_srq, create_xsrq, modify_srq, query_srq, destroy_srq;

/* qp.c */
command_handler create_qp, create_qp_ex, open_qp, modify_qp, modify_qp_ex, query_qp, destroy_qp;

/* multicast.c */
command_handler attach_mcast, detach_mcast;

/* wq.c */
command_handler create_wq, modify_wq, destroy_wq, create_table, destroy_table;

/* flow.c */
command_handler create_flow, destroy_flow;
