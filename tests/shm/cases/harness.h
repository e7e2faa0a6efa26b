/* A small runner for cases written against the public verbs and RDMA CM headers. */
#ifndef HARNESS_H
#define HARNESS_H

#include <infiniband/verbs.h>
#include <poll.h>
#include <signal.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/wait.h>
#include <unistd.h>

#define CASE(name) \
	static void name(void); \
	__attribute__((constructor)) static void add_##name(void) { add_case(#name, name); } \
	static void name(void)

#define CHECK(condition) ((condition) ? (void)0 : die(__FILE__, __LINE__, #condition, 0, 1))
#define EQUAL(actual, wanted) ({ \
	long long actual_ = (actual), wanted_ = (wanted); \
	if (actual_ != wanted_) \
		die(__FILE__, __LINE__, #actual " == " #wanted, actual_, wanted_); \
})
#define OK(call) EQUAL(call, 0)
#define REFUSED(call, error) (CHECK(!(call)), EQUAL(errno, error))
#define FAILS(call, error) (EQUAL(call, -1), EQUAL(errno, error))
/* The next completion, which must have this status. */
#define EXPECT(end, name) ({ struct ibv_wc wc_ = next_wc((end)->cq); EQUAL(wc_.status, IBV_WC_##name); wc_; })

#define UNUSED __attribute__((unused))

#define BUFFER (1 << 20)
#define DEPTH 64
#define QKEY 0x1234
#define REMOTE (IBV_ACCESS_REMOTE_READ | IBV_ACCESS_REMOTE_WRITE | IBV_ACCESS_REMOTE_ATOMIC)
#define ALL_ACCESS (REMOTE | IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_MW_BIND)

struct target { uint64_t addr; uint32_t rkey, qpn; };

/* One end of a connection, with a context of its own and a buffer between two guard pages. */
struct end {
	struct ibv_context *context;
	struct ibv_pd *pd;
	struct ibv_comp_channel *channel;
	struct ibv_cq *cq;
	struct ibv_qp *qp;
	struct ibv_mr *mr;
	struct ibv_ah *ah;
	uint8_t *memory;
	struct ibv_qp_attr attr;	/* used by join() */
	struct target peer;
};

struct child { pid_t pid; int fd; };

void add_case(const char *name, void (*run)(void));
_Noreturn void die(const char *file, int line, const char *text, long long actual, long long wanted);
double seconds(void);
bool readable(int fd, int milliseconds);
void fill(uint8_t *memory, size_t size, unsigned seed);
bool filled(const uint8_t *memory, size_t size, unsigned seed);
bool zeroed(const uint8_t *memory, size_t size);

struct end *open_end(enum ibv_qp_type type);
struct ibv_qp_init_attr_ex qp_template(struct end *end, enum ibv_qp_type type);
void replace_qp(struct end *end, struct ibv_qp_init_attr_ex init);
void close_end(struct end *end);
struct target target_of(struct end *end);
int mask_for(enum ibv_qp_type type, enum ibv_qp_state state);
int move_to(struct end *end, enum ibv_qp_state state);
void join(struct end *end, struct target peer);
void join_both(struct end *a, struct end *b);
#define PAIR(type) struct end *a = open_end(IBV_QPT_##type), *b = open_end(IBV_QPT_##type); join_both(a, b)
enum ibv_qp_state state_of(struct end *end);

struct ibv_sge slice(struct end *end, size_t offset, uint32_t length);
struct ibv_send_wr request(struct end *end, enum ibv_wr_opcode opcode, struct ibv_sge *sge);
int submit(struct end *end, struct ibv_send_wr wr);
int post(struct end *end, enum ibv_wr_opcode opcode, uint32_t length);
int receive(struct end *end, uint64_t id, struct ibv_sge sge);
struct ibv_wc next_wc(struct ibv_cq *cq);
bool quiet(struct end *end);
struct ibv_async_event next_event(struct end *end);

struct child spawn(void (*run)(int fd));
void reap(struct child child);
void tell(int fd, const void *data, size_t size);
void hear(int fd, void *data, size_t size);
void meet(int fd);
void join_over(int fd, struct end *end);

#endif
