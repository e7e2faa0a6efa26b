#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <time.h>

#include "harness.h"

#define PATIENCE 20	/* seconds */

static struct { const char *name; void (*run)(void); } cases[256];
static int case_count;
static struct end *ends[64];

void add_case(const char *name, void (*run)(void))
{
	cases[case_count].name = name;
	cases[case_count++].run = run;
}

void die(const char *file, int line, const char *text, long long actual, long long wanted)
{
	fprintf(stderr, "%s:%d: %s: got %lld, wanted %lld (errno %d)\n", file, line, text, actual, wanted, errno);
	_exit(1);
}

double seconds(void)
{
	struct timespec now;

	clock_gettime(CLOCK_MONOTONIC, &now);
	return now.tv_sec + now.tv_nsec / 1e9;
}

bool readable(int fd, int milliseconds)
{
	return poll(&(struct pollfd){ fd, POLLIN, 0 }, 1, milliseconds) == 1;
}

static uint8_t pattern(size_t index, unsigned seed)
{
	return ((index + seed) * 2654435761u >> 13) | 1;
}

void fill(uint8_t *memory, size_t size, unsigned seed)
{
	for (size_t i = 0; i < size; i++)
		memory[i] = pattern(i, seed);
}

bool filled(const uint8_t *memory, size_t size, unsigned seed)
{
	while (size && memory[size - 1] == pattern(size - 1, seed))
		size--;
	return !size;
}

bool zeroed(const uint8_t *memory, size_t size)
{
	return !size || (!memory[0] && !memcmp(memory, memory + 1, size - 1));
}

struct ibv_qp_init_attr_ex qp_template(struct end *end, enum ibv_qp_type type)
{
	return (struct ibv_qp_init_attr_ex){ .send_cq = end->cq, .recv_cq = end->cq, .cap = { DEPTH, DEPTH, 4, 4, 64 },
					     .qp_type = type, .comp_mask = IBV_QP_INIT_ATTR_PD, .pd = end->pd };
}

void replace_qp(struct end *end, struct ibv_qp_init_attr_ex init)
{
	if (end->qp)
		OK(ibv_destroy_qp(end->qp));
	CHECK(end->qp = ibv_create_qp_ex(end->context, &init));
}

struct end *open_end(enum ibv_qp_type type)
{
	struct ibv_device **devices = ibv_get_device_list(NULL);
	struct end *end = calloc(1, sizeof(*end)), **slot = ends;

	CHECK(end->context = ibv_open_device(devices[0]));
	ibv_free_device_list(devices);
	end->memory = (uint8_t *)mmap(NULL, 3 * BUFFER, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0) + BUFFER;
	OK(mprotect(end->memory, BUFFER, PROT_READ | PROT_WRITE));
	CHECK(end->pd = ibv_alloc_pd(end->context));
	CHECK(end->channel = ibv_create_comp_channel(end->context));
	CHECK(end->cq = ibv_create_cq(end->context, 4 * DEPTH, end, end->channel, 0));
	CHECK(end->mr = ibv_reg_mr(end->pd, end->memory, BUFFER, ALL_ACCESS));
	replace_qp(end, qp_template(end, type));
	end->attr = (struct ibv_qp_attr){
		.port_num = 1, .qkey = QKEY, .qp_access_flags = REMOTE, .path_mtu = IBV_MTU_1024,
		.rq_psn = 0xfffff0, .sq_psn = 0xfffff0, .max_rd_atomic = 4, .max_dest_rd_atomic = 4,
		.min_rnr_timer = 1, .timeout = 18, .retry_cnt = 6, .rnr_retry = 7,
		.ah_attr = { .grh = { .sgid_index = 1, .hop_limit = 1 }, .is_global = 1, .port_num = 1 },
	};
	OK(ibv_query_gid(end->context, 1, 1, &end->attr.ah_attr.grh.dgid));
	CHECK(end->ah = ibv_create_ah(end->pd, &end->attr.ah_attr));
	while (*slot)
		slot++;
	return *slot = end;
}

/* Also checks that the case left nothing of its own on the PD. */
void close_end(struct end *end)
{
	struct end **slot = ends;

	if (end->qp)
		OK(ibv_destroy_qp(end->qp));
	if (end->mr)
		OK(ibv_dereg_mr(end->mr));
	OK(ibv_destroy_ah(end->ah));
	OK(ibv_destroy_cq(end->cq));
	OK(ibv_destroy_comp_channel(end->channel));
	OK(ibv_dealloc_pd(end->pd));
	OK(ibv_close_device(end->context));
	munmap(end->memory - BUFFER, 3 * BUFFER);
	while (*slot != end)
		slot++;
	*slot = NULL;
	free(end);
}

struct target target_of(struct end *end)
{
	return (struct target){ (uintptr_t)end->memory, end->mr->rkey, end->qp->qp_num };
}

int mask_for(enum ibv_qp_type type, enum ibv_qp_state state)
{
	bool rc = type == IBV_QPT_RC || type >= IBV_QPT_XRC_SEND, ud = type == IBV_QPT_UD;

	if (type == IBV_QPT_RAW_PACKET)
		return IBV_QP_STATE | (state == IBV_QPS_INIT ? IBV_QP_PORT : 0);
	if (state == IBV_QPS_INIT)
		return IBV_QP_STATE | IBV_QP_PKEY_INDEX | IBV_QP_PORT | (ud ? IBV_QP_QKEY : IBV_QP_ACCESS_FLAGS);
	if (state == IBV_QPS_RTR && !ud)
		return IBV_QP_STATE | IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN | IBV_QP_RQ_PSN |
		       (rc ? IBV_QP_MAX_DEST_RD_ATOMIC | IBV_QP_MIN_RNR_TIMER : 0);
	if (state == IBV_QPS_RTS)
		return IBV_QP_STATE | IBV_QP_SQ_PSN |
		       (rc ? IBV_QP_TIMEOUT | IBV_QP_RETRY_CNT | IBV_QP_RNR_RETRY | IBV_QP_MAX_QP_RD_ATOMIC : 0);
	return IBV_QP_STATE;
}

int move_to(struct end *end, enum ibv_qp_state state)
{
	end->attr.qp_state = state;
	end->attr.dest_qp_num = end->peer.qpn;
	return ibv_modify_qp(end->qp, &end->attr, mask_for(end->qp->qp_type, state));
}

void join(struct end *end, struct target peer)
{
	end->peer = peer;
	for (enum ibv_qp_state state = IBV_QPS_RESET; state <= IBV_QPS_RTS; state++)
		OK(move_to(end, state));
}

void join_both(struct end *a, struct end *b)
{
	join(a, target_of(b));
	join(b, target_of(a));
}

enum ibv_qp_state state_of(struct end *end)
{
	struct ibv_qp_init_attr init;
	struct ibv_qp_attr attr;

	OK(ibv_query_qp(end->qp, &attr, IBV_QP_STATE, &init));
	return attr.qp_state;
}

struct ibv_sge slice(struct end *end, size_t offset, uint32_t length)
{
	return (struct ibv_sge){ (uintptr_t)end->memory + offset, length, end->mr->lkey };
}

/* Signaled, and aimed at the start of the peer's buffer. */
struct ibv_send_wr request(struct end *end, enum ibv_wr_opcode opcode, struct ibv_sge *sge)
{
	struct ibv_send_wr wr = { .sg_list = sge, .num_sge = sge != NULL, .opcode = opcode, .send_flags = IBV_SEND_SIGNALED };

	if (end->qp->qp_type == IBV_QPT_UD) {
		wr.wr.ud.ah = end->ah;
		wr.wr.ud.remote_qpn = end->peer.qpn;
		wr.wr.ud.remote_qkey = QKEY;
	} else if (opcode == IBV_WR_ATOMIC_CMP_AND_SWP || opcode == IBV_WR_ATOMIC_FETCH_AND_ADD) {
		wr.wr.atomic.remote_addr = end->peer.addr;
		wr.wr.atomic.rkey = end->peer.rkey;
		wr.wr.atomic.compare_add = 1;
	} else {
		wr.wr.rdma.remote_addr = end->peer.addr;
		wr.wr.rdma.rkey = end->peer.rkey;
	}
	return wr;
}

int submit(struct end *end, struct ibv_send_wr wr)
{
	struct ibv_send_wr *bad;

	return ibv_post_send(end->qp, &wr, &bad);
}

int post(struct end *end, enum ibv_wr_opcode opcode, uint32_t length)
{
	struct ibv_sge sge = slice(end, 0, length);

	return submit(end, request(end, opcode, &sge));
}

int receive(struct end *end, uint64_t id, struct ibv_sge sge)
{
	struct ibv_recv_wr wr = { id, NULL, &sge, 1 }, *bad;

	return end->qp->srq ? ibv_post_srq_recv(end->qp->srq, &wr, &bad) : ibv_post_recv(end->qp, &wr, &bad);
}

struct ibv_wc next_wc(struct ibv_cq *cq)
{
	struct ibv_wc wc;
	int count;

	for (double end = seconds() + PATIENCE; !(count = ibv_poll_cq(cq, 1, &wc));)
		CHECK(seconds() < end);
	EQUAL(count, 1);
	return wc;
}

bool quiet(struct end *end)
{
	struct ibv_wc wc;

	usleep(20000);
	return !ibv_poll_cq(end->cq, 1, &wc);
}

struct ibv_async_event next_event(struct end *end)
{
	struct ibv_async_event event;

	CHECK(readable(end->context->async_fd, PATIENCE * 1000));
	OK(ibv_get_async_event(end->context, &event));
	ibv_ack_async_event(&event);
	return event;
}

static void close_ends(void)
{
	for (size_t i = 0; i < sizeof(ends) / sizeof(*ends); i++)
		if (ends[i])
			close_end(ends[i]);
}

struct child spawn(void (*run)(int fd))
{
	int fds[2];
	pid_t pid;

	OK(socketpair(AF_UNIX, SOCK_STREAM, 0, fds));
	CHECK((pid = fork()) >= 0);
	close(fds[!pid ? 0 : 1]);
	if (pid)
		return (struct child){ pid, fds[0] };
	prctl(PR_SET_PDEATHSIG, SIGKILL);
	alarm(3 * PATIENCE);
	run(fds[1]);
	close_ends();
	exit(0);
}

void reap(struct child child)
{
	int status;

	shutdown(child.fd, SHUT_WR);	/* later children hold copies of it */
	close(child.fd);
	EQUAL(waitpid(child.pid, &status, 0), child.pid);
	OK(status);
}

void tell(int fd, const void *data, size_t size)
{
	EQUAL(write(fd, data, size), size);
}

void hear(int fd, void *data, size_t size)
{
	EQUAL(recv(fd, data, size, MSG_WAITALL), size);
}

void meet(int fd)
{
	char byte = 0;

	tell(fd, &byte, 1);
	hear(fd, &byte, 1);
}

void join_over(int fd, struct end *end)
{
	struct target target = target_of(end);

	tell(fd, &target, sizeof(target));
	hear(fd, &target, sizeof(target));
	join(end, target);
	meet(fd);
}

int main(int argc, char **argv)
{
	alarm(3 * PATIENCE);
	setenv("PYVERBS_SHM_CATCH_FAULTS", "0", 1);	/* so that touching a guard page fails the case */
	for (int i = 0; i < case_count; i++)
		if (argc == 2 && !strcmp(argv[1], cases[i].name)) {
			cases[i].run();
			close_ends();
			return 0;
		}
	fprintf(stderr, "usage: %s CASE\n", argv[0]);
	return 2;
}
