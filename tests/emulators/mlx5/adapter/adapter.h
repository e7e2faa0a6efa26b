/* The hardware. It reads WQEs from a process's memory, moves whole messages, and writes CQEs. */
#pragma once
#include "../mlx5.h"

/* A request ends with 0, with the syndrome of its error, or with one of these. */
#define FAULT(name) MLX5_CQE_SYNDROME_##name##_ERR
enum { NO_ANSWER = -1, NOT_READY = -2, TRY_LATER = -3 };

/* Bytes in the memory of processes. A piece with no process is of the null key. */
struct span {
	size_t size;
	unsigned count;
	struct piece {
		struct process *process;
		uint64_t address, size;
	} pieces[66];
};

struct message {
	struct mlx5_qp *from;
	int opcode;
	bool solicited;
	uint32_t immediate;	/* or the key to invalidate; big-endian */
	route_t route;
	uint32_t qpn, qkey, srqn;
	uint64_t dc_key;
	uint32_t rkey;
	uint64_t address, swap_or_add, compare;
	struct span data;	/* what is sent, or where the response goes */
};

/* Where a message that needs a receive is to go. */
struct target {
	struct mlx5_qp *qp;
	struct receives *receives;
	struct mlx5_cq *cq;
	uint32_t user_index;
};

/* memory.c */
void span_add(struct span *span, struct process *process, uint64_t address, uint64_t size);
void span_of_buffer(struct span *span, void *buffer, size_t size);
bool span_read(const struct span *span, size_t offset, void *to, size_t size);
bool span_write(const struct span *span, size_t offset, const void *from, size_t size);
enum copy_result { COPIED, CANNOT_READ, CANNOT_WRITE };
enum copy_result span_copy(const struct span *to, const struct span *from, size_t offset);
uint32_t read_record(struct process *process, uint64_t address, uint32_t otherwise);

/* keys.c */
bool translate(struct span *span, const struct object *pd, uint32_t qpn, uint32_t key, uint64_t address, uint64_t size,
	       uint32_t access);
uint32_t segment_size(const struct mlx5_wqe_data_seg *segment);
int change_window(struct mlx5_qp *qp, const struct mlx5_wqe_ctrl_seg *control);
bool invalidate_window(struct mlx5_qp *qp, uint32_t key);

/* completions.c */
struct mlx5_cqe64 cqe_for(int kind, uint32_t qpn, uint32_t user_index, uint16_t counter);
void complete(struct mlx5_cq *cq, struct mlx5_cqe64 *cqe, int fault, const void *payload, bool solicited);
void cq_check_arming(struct mlx5_cq *cq);
size_t room_in_cqe(const struct mlx5_qp *qp, const struct mlx5_cq *cq);

/* receives.c */
uint16_t receives_waiting(const struct receives *receives);
int receive_into(struct target *target, const struct span *data, struct mlx5_cqe64 *cqe, bool solicited);
void receive_fails(struct target *target, struct mlx5_cqe64 *cqe, int fault);
bool receives_flush(struct receives *receives, struct mlx5_cq *cq);
struct target target_of(struct mlx5_qp *qp);
struct mlx5_cqe64 cqe_for_message(const struct target *target, const struct message *message, bool global);

/* requester.c */
bool run_send_queue(struct mlx5_qp *qp);

/* transport.c */
bool qp_listens(const struct mlx5_qp *qp);
int transmit(struct message *message);

/* responder.c */
int respond(struct mlx5_qp *qp, struct message *message);

/* datagrams.c */
int send_datagram(struct message *message);

/* tags.c */
int change_tags(struct mlx5_qp *qp, const struct mlx5_wqe_tm_seg *request);
int receive_tagged(struct target *target, struct message *message);
int run_rendezvous(struct mlx5_qp *qp);
void drop_rendezvous(struct mlx5_qp *qp);

/* frames.c */
struct frame {
	uint8_t *bytes;
	size_t size, network, transport, payload; /* the last three are offsets, and 0 for a layer that is absent */
	bool has_vlan;
	struct headers headers;
};

void frame_parse(struct frame *frame, uint8_t *bytes, size_t size);
uint16_t checksum(const void *data, size_t size, uint32_t start);
void frame_set_checksums(struct frame *frame, bool network, bool transport);
uint8_t frame_verdict(const struct frame *frame);
uint32_t frame_check_sequence(const uint8_t *bytes, size_t size);

/* ethernet.c */
int send_frames(struct message *message, const struct mlx5_wqe_eth_seg *segment);

/* steering.c */
void steer(const struct frame *frame, const struct context *sender);

static inline uint32_t qp_number(const struct mlx5_qp *qp)
{
	return qp->core.object.handle;
}

static inline bool is_atomic(int opcode)
{
	return opcode == MLX5_OPCODE_ATOMIC_CS || opcode == MLX5_OPCODE_ATOMIC_FA;
}

static inline bool is_fetch(int opcode)
{
	return opcode == MLX5_OPCODE_RDMA_READ || is_atomic(opcode);
}

static inline bool is_write(int opcode)
{
	return opcode == MLX5_OPCODE_RDMA_WRITE || opcode == MLX5_OPCODE_RDMA_WRITE_IMM;
}

static inline bool is_send(int opcode)
{
	return opcode == MLX5_OPCODE_SEND || opcode == MLX5_OPCODE_SEND_IMM || opcode == MLX5_OPCODE_SEND_INVAL;
}
