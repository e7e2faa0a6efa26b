/* The same loops in C, served as __main__.py serves the others. */
#include <stdio.h>
#include <stdlib.h>
#include <time.h>
#include <infiniband/verbs.h>

enum { BATCH = 64, DEPTH = 256, REMOTE_ADDRESS = 4096, REMOTE_KEY = 1 };

static char memory[4096];
static struct ibv_cq *cq;
static struct ibv_qp *qp;
static struct ibv_mr *mr;
static struct ibv_wc wcs[BATCH];

static void require(int condition, const char *what)
{
	if (!condition) {
		fprintf(stderr, "baseline: %s failed\n", what);
		exit(1);
	}
}

static inline void describe(struct ibv_send_wr *wr, struct ibv_sge *sge, uint64_t wr_id, struct ibv_send_wr *next)
{
	*sge = (struct ibv_sge){ .addr = (uintptr_t)memory, .length = 8, .lkey = mr->lkey };
	*wr = (struct ibv_send_wr){
		.wr_id = wr_id, .next = next, .sg_list = sge, .num_sge = 1,
		.opcode = IBV_WR_RDMA_WRITE, .send_flags = IBV_SEND_SIGNALED,
		.wr.rdma = { .remote_addr = REMOTE_ADDRESS, .rkey = REMOTE_KEY },
	};
}

static inline void post_and_reap(struct ibv_send_wr *wr, int count)
{
	struct ibv_send_wr *bad;

	require(!ibv_post_send(qp, wr, &bad) && ibv_poll_cq(cq, count, wcs) == count, "a write");
}

static void run(const char *name, long count)
{
	struct ibv_send_wr wrs[BATCH];
	struct ibv_sge sges[BATCH];

	for (int i = 0; i < BATCH; i++)
		describe(&wrs[i], &sges[i], i, i + 1 < BATCH ? &wrs[i + 1] : NULL);

	if (!strcmp(name, "fresh")) {
		while (count--) {
			describe(wrs, sges, 1, NULL);
			post_and_reap(wrs, 1);
		}
	} else if (!strcmp(name, "reused")) {
		while (count--)
			post_and_reap(&wrs[BATCH - 1], 1);
	} else if (!strcmp(name, "batch")) {
		for (; count > 0; count -= BATCH)
			post_and_reap(wrs, BATCH);
	} else {
		require(!strcmp(name, "empty"), "finding the workload");
		while (count--)
			ibv_poll_cq(cq, 1, wcs);
	}
}

static long long now(void)
{
	struct timespec time;

	clock_gettime(CLOCK_MONOTONIC, &time);
	return time.tv_sec * 1000000000LL + time.tv_nsec;
}

int main(void)
{
	struct ibv_device **devices = ibv_get_device_list(NULL);
	struct ibv_context *context;
	struct ibv_pd *pd;
	char name[16];
	long count;

	require(devices && devices[0] && !strcmp(devices[0]->name, "null0"), "finding null0");
	context = ibv_open_device(devices[0]);
	pd = ibv_alloc_pd(context);
	cq = ibv_create_cq(context, DEPTH, NULL, NULL, 0);
	mr = ibv_reg_mr(pd, memory, sizeof(memory), IBV_ACCESS_LOCAL_WRITE);
	qp = ibv_create_qp(pd, &(struct ibv_qp_init_attr){
		.send_cq = cq, .recv_cq = cq, .qp_type = IBV_QPT_RC,
		.cap = { .max_send_wr = DEPTH, .max_send_sge = 1 },
	});

	while (scanf("%15s %ld", name, &count) == 2) {
		long long started = now();

		run(name, count);
		printf("%lld\n", now() - started);
		fflush(stdout);
	}
	return 0;
}
