/* A fuzz target for the software device: the input is all that a peer writes into the shared rings,
 * mixed with the ordinary calls of the program that is being attacked. fuzz/rings.sh runs it.
 *
 * The device must not crash, touch memory that no key grants, or complete a request that was never
 * posted. Pages are protected to match what is granted, so a stray access is a fault. */
#include <fcntl.h>
#include <stdio.h>
#include <sys/mman.h>

#include "memory/memory.h"
#include "transport/transport.h"

#define NEED(condition) ((condition) ? (void)0 : (fprintf(stderr, "line %d: %s\n", __LINE__, #condition), abort()))
#define PAGE (64u << 10)	/* a whole number of pages on any machine */
#define REGION (3 * PAGE)
#define IOVA 0x1000000u
#define OUR_NODE 1
#define PEER_NODE 2
#define QKEY 7
#define DEPTH 8
#define MAX_STEPS 256

enum { RC, RC_SHARED, UC, UD, RAW, XRC_RECV, XRC_SEND, QPS };
enum { OPEN, READ_ONLY, WINDOWED, LOCAL, FOREIGN, REGIONS };
enum { REQUESTS, RESPONSES, MULTICAST, ETHERNET, LINKS };

static const union ibv_gid group = { .raw = { 0xff, 0x0e, 1 } };
static struct ibv_cq *cq;
static struct ibv_srq *srqs[2];
static struct ibv_qp *qps[QPS];
static struct ibv_mr *mrs[REGIONS];
static struct ibv_mw *window;
static struct link links[LINKS];
static struct ring *rings[LINKS][2];
static struct { bool open; uint32_t room; } posted[MAX_STEPS];
static uint32_t posts;
static struct { const uint8_t *at; size_t left; } input;

/* Socket names hold the user, so this keeps us away from every real process. */
uid_t geteuid(void)
{
	return 0x40000000 + getpid();
}

static void take_bytes(void *to, size_t size)
{
	size_t have = MIN(size, input.left);

	memset(to, 0, size);
	memcpy(to, input.at, have);
	input.at += have;
	input.left -= have;
}

#define TAKE(type) ({ type value_; take_bytes(&value_, sizeof(value_)); value_; })
#define PICK(count) (TAKE(uint8_t) % (count))

static uint32_t take_size(void)
{
	static const uint32_t sizes[] = { 8, 0, 1, 64, GRH_BYTES + PORT_MTU, PAGE, PAGE + 1, REGION };

	return sizes[PICK(ARRAY_SIZE(sizes))];
}

/* The memory ends at a page that cannot be touched, and starts soon after one. */
static void *fenced(size_t size)
{
	size_t span = roundup(size, PAGE);
	char *start = mmap(NULL, span + 2 * PAGE, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);

	NEED(start != MAP_FAILED && !mprotect(start + PAGE, span, PROT_READ | PROT_WRITE));
	return start + PAGE + span - size;
}

static void wipe(void *memory, size_t size)
{
	size_t span = roundup(size, PAGE);

	NEED(!madvise((char *)memory + size - span, span, MADV_DONTNEED));
}

static void register_memory(struct ibv_pd *pd)
{
	static const struct { unsigned access, protection; } kinds[REGIONS] = {
		[OPEN] = { IBV_ACCESS_LOCAL_WRITE | REMOTE_ACCESS, PROT_READ | PROT_WRITE },
		[READ_ONLY] = { IBV_ACCESS_REMOTE_READ, PROT_READ },
		[WINDOWED] = { IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_MW_BIND, PROT_NONE },
		[LOCAL] = { IBV_ACCESS_LOCAL_WRITE, PROT_NONE },
		[FOREIGN] = { IBV_ACCESS_LOCAL_WRITE | REMOTE_ACCESS, PROT_NONE },
	};

	NEED(window = ibv_alloc_mw(pd, IBV_MW_TYPE_2));
	ibv_dealloc_mw(window);
	key_table.cursor = 0;	/* the same keys in every run */
	for (int i = 0; i < REGIONS; i++) {
		mrs[i] = ibv_reg_mr_iova2(i == FOREIGN ? ibv_alloc_pd(pd->context) : pd, fenced(REGION), REGION, IOVA,
					  kinds[i].access);
		NEED(mrs[i] && !mprotect(mrs[i]->addr, REGION, kinds[i].protection));
	}
	NEED(!mprotect((char *)mrs[WINDOWED]->addr + PAGE, PAGE, PROT_READ | PROT_WRITE));
	NEED(window = ibv_alloc_mw(pd, IBV_MW_TYPE_2));
}

static void create_queues(struct ibv_pd *pd)
{
	static const enum ibv_qp_type types[QPS] = { IBV_QPT_RC, IBV_QPT_RC, IBV_QPT_UC, IBV_QPT_UD, IBV_QPT_RAW_PACKET,
						     IBV_QPT_XRC_RECV, IBV_QPT_XRC_SEND };
	struct ibv_xrcd *xrcd = ibv_open_xrcd(pd->context, &(struct ibv_xrcd_init_attr){
		IBV_XRCD_INIT_ATTR_FD | IBV_XRCD_INIT_ATTR_OFLAGS, -1, O_CREAT });

	NEED(cq = ibv_create_cq(pd->context, 2 * DEPTH, NULL, NULL, 0));
	for (int i = 0; i < 2; i++)
		NEED(srqs[i] = ibv_create_srq_ex(pd->context, &(struct ibv_srq_init_attr_ex){
			.attr = { DEPTH, 2, 0 }, .comp_mask = IBV_SRQ_INIT_ATTR_TM - 1,
			.srq_type = i ? IBV_SRQT_XRC : IBV_SRQT_BASIC, .pd = pd, .xrcd = xrcd, .cq = cq }));
	((struct srq *)srqs[1])->number = 1;
	for (int i = 0; i < QPS; i++)
		NEED(qps[i] = ibv_create_qp_ex(pd->context, &(struct ibv_qp_init_attr_ex){
			.send_cq = cq, .recv_cq = cq, .srq = i == RC_SHARED ? srqs[0] : NULL, .cap = { DEPTH, DEPTH, 2, 2, 0 },
			.qp_type = types[i], .comp_mask = i == XRC_RECV ? IBV_QP_INIT_ATTR_XRCD : IBV_QP_INIT_ATTR_PD,
			.pd = pd, .xrcd = xrcd }));
	NEED(!ibv_attach_mcast(qps[UD], &group, 0));
	NEED(ibv_create_flow(qps[RAW], &(struct ibv_flow_attr){ .type = IBV_FLOW_ATTR_ALL_DEFAULT, .port = 1 }));
}

static void set_up(void)
{
	struct ibv_device **devices = ibv_get_device_list(NULL);
	struct ibv_pd *pd = ibv_alloc_pd(ibv_open_device(devices[0]));

	ibv_free_device_list(devices);
	setenv("PYVERBS_SHM_CATCH_FAULTS", "0", 1);
	lock();	/* for good: the progress thread never runs, so an input always does the same */
	NEED(!engine_start());
	self.number = OUR_NODE;
	register_memory(pd);
	create_queues(pd);
	for (int i = 0; i < 2 * LINKS; i++)
		rings[i / 2][i % 2] = fenced(sizeof(struct ring));
}

static void connect_qp(int index)
{
	static const int steps[] = { 0, IBV_QP_PORT | IBV_QP_PKEY_INDEX | IBV_QP_ACCESS_FLAGS | IBV_QP_QKEY,
		IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN | IBV_QP_RQ_PSN | IBV_QP_MAX_DEST_RD_ATOMIC | IBV_QP_MIN_RNR_TIMER,
		IBV_QP_SQ_PSN | IBV_QP_TIMEOUT | IBV_QP_RETRY_CNT | IBV_QP_RNR_RETRY | IBV_QP_MAX_QP_RD_ATOMIC };
	int known = index == RAW ? IBV_QP_PORT :
		    index == UD ? IBV_QP_PORT | IBV_QP_PKEY_INDEX | IBV_QP_QKEY | IBV_QP_SQ_PSN :
		    index == UC ? (steps[1] | IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN | IBV_QP_RQ_PSN | IBV_QP_SQ_PSN) &
				  ~IBV_QP_QKEY : ~IBV_QP_QKEY;
	struct ibv_qp_attr attr = {
		.port_num = 1, .qkey = QKEY, .qp_access_flags = index == RC_SHARED ? 0 : REMOTE_ACCESS, .path_mtu = IBV_MTU_1024,
		.dest_qp_num = PEER_NODE << QP_BITS, .max_rd_atomic = 2, .max_dest_rd_atomic = 2, .timeout = 20,
		.retry_cnt = 1, .rnr_retry = 1, .ah_attr = { .grh.dgid = port_gids[0], .is_global = 1, .port_num = 1 },
	};

	self.peers[PEER_NODE] = &links[RESPONSES];
	links[RESPONSES].in->writer_left = false;	/* or the device would connect */
	for (; attr.qp_state <= IBV_QPS_RTS; attr.qp_state++)
		NEED(!ibv_modify_qp(qps[index], &attr, IBV_QP_STATE | (steps[attr.qp_state] & known)));
}

/* The rings start anywhere, and half the time just before their end, where the counts overflow too. */
static void start_afresh(void)
{
	uint32_t choice = TAKE(uint32_t), position = (choice & 1 ? choice | ~0xffu : choice) & ~63u;
	struct events *events = &context_of(cq->context)->events;

	self.links = NULL;
	for (int i = 0; i < QPS; i++) {
		qp_discard((struct qp *)qps[i]);
		events_drop(events, qps[i]);
	}
	events_drop(events, cq);
	for (int i = 0; i < LINKS; i++) {
		for (int j = 0; j < 2; j++) {
			wipe(rings[i][j], sizeof(struct ring));
			rings[i][j]->head = rings[i][j]->tail = position;
		}
		links[i] = (struct link){
			.watch = { .fd = -1 }, .next = self.links, .rings = (void *)rings[i], .in = rings[i][0], .out = rings[i][1],
			.head = position, .known_tail = position, .tail = position, .initiator = i == RESPONSES, .node = PEER_NODE,
			.group = i == MULTICAST ? group : i == ETHERNET ? ethernet_gid : (union ibv_gid){ .raw = { 0 } } };
		self.links = &links[i];
	}
	((struct srq *)srqs[0])->queue.count = ((struct srq *)srqs[1])->queue.count = 0;
	((struct cq *)cq)->overrun = false;
	self.attempts = posts = 0;
	wipe(mrs[OPEN]->addr, REGION);
	for (int i = 0; i < QPS; i++)
		connect_qp(i);
}

/* What the QP would accept next, so that a few bytes of input reach deep. */
static struct packet plausible(int link, struct qp *qp)
{
	unsigned key = PICK(REGIONS + 1), op = PICK(5);
	struct send_wqe *send = send_at(qp, qp->sq.done);
	struct packet packet = {
		.op = op, .transport = qp->xrcd ? IBV_QPT_XRC_SEND : qp->ibv.qp_type, .total = take_size(),
		.dest = link >= MULTICAST ? MULTICAST_QPN : qp->ibv.qp_num, .source = qp->attr.dest_qp_num,
		.psn = qp->attr.rq_psn, .offset = qp->rx.offset, .imm = qp->xrcd ? 1 : window->rkey, .operand = 1,
		.key = !qp->link ? qp->attr.qkey : key < REGIONS ? mrs[key]->rkey : window->rkey,
		.addr = IOVA + (key < REGIONS ? 0 : PAGE),
	};

	if (link == RESPONSES && qp->sq.done != qp->sq.posted)
		packet = (struct packet){ .op = OP_ACK + op, .dest = qp->ibv.qp_num, .psn = send->psn,
					  .attempt = qp->sq.attempt, .offset = qp->sq.fetched, .total = send->length };
	if (packet.op <= OP_WRITE || packet.op == OP_DATA)
		packet.size = MIN(packet.total - packet.offset, MAX_PAYLOAD);
	return packet;
}

static void peer_sends(void)
{
	int link = PICK(LINKS);
	struct ring *ring = links[link].in;
	struct packet packet = plausible(link, (struct qp *)qps[PICK(QPS)]);
	uint16_t lies = TAKE(uint16_t);
	uint8_t *at = ring->data + ring->head % RING_BYTES;

#define LIE(bit, field) if (lies >> bit & 1) take_bytes(&packet.field, sizeof(packet.field))
	LIE(0, op); LIE(1, flags); LIE(2, transport); LIE(3, code); LIE(4, size); LIE(5, dest); LIE(6, source); LIE(7, psn);
	LIE(8, attempt); LIE(9, offset); LIE(10, total); LIE(11, key); LIE(12, imm); LIE(13, addr); LIE(14, operand);
	memcpy(at, &packet, sizeof(packet));
	if (lies >> 15)
		take_bytes(at + sizeof(packet), TAKE(uint8_t));
	ring->head += packet_span(packet.size);
}

static void peer_scribbles(void)
{
	struct link *link = &links[PICK(LINKS)];
	struct ring *ring = PICK(2) ? link->in : link->out;
	void *words[] = { &ring->head, &ring->tail, &ring->writer_cpu, &ring->reader_cpu, &ring->reader_asleep,
			  &ring->writer_blocked, &ring->writer_left };
	unsigned word = PICK(ARRAY_SIZE(words) + 1);

	if (word < ARRAY_SIZE(words)) {
		*(uint32_t *)words[word] += TAKE(uint32_t);
	} else {
		uint32_t at = (link->tail + TAKE(uint16_t)) % RING_BYTES;

		take_bytes(ring->data + at, TAKE(uint8_t));
	}
}

static void peer_reads(void)
{
	struct link *link = &links[PICK(LINKS)];

	link->out->tail = link->head;
}

/* Two entries, the last of which ends where the region does. Returns the request's id. */
static uint64_t new_request(struct ibv_sge sges[2])
{
	uint32_t size = take_size();

	sges[0] = (struct ibv_sge){ IOVA, size / 3, mrs[OPEN]->lkey };
	sges[1] = (struct ibv_sge){ IOVA + REGION - (size - size / 3), size - size / 3, mrs[OPEN]->lkey };
	posted[posts].open = true;
	posted[posts].room = size;
	return posts++;
}

static void we_receive(void)
{
	int index = PICK(XRC_SEND);
	struct ibv_sge sges[2];
	struct ibv_recv_wr wr = { new_request(sges), NULL, sges, 2 }, *bad;

	if (index == RC_SHARED || index == XRC_RECV)
		posted[wr.wr_id].open = !ibv_post_srq_recv(srqs[index == XRC_RECV], &wr, &bad);
	else
		posted[wr.wr_id].open = !ibv_post_recv(qps[index], &wr, &bad);
}

static void we_send(void)
{
	struct ibv_qp *qp = qps[(int[]){ RC, RC_SHARED, UC, XRC_SEND }[PICK(4)]];
	struct ibv_sge sges[2];
	struct ibv_send_wr *bad, wr = { .wr_id = new_request(sges), .sg_list = sges, .num_sge = 2 };

	wr.opcode = PICK(IBV_WR_SEND_WITH_INV + 1);
	wr.send_flags = PICK(4);	/* fenced, signaled, both or neither */
	wr.invalidate_rkey = wr.bind_mw.rkey = window->rkey;
	wr.bind_mw.mw = window;
	wr.bind_mw.bind_info = (struct ibv_mw_bind_info){ mrs[WINDOWED], IOVA + PAGE, PAGE, REMOTE_ACCESS };
	posted[wr.wr_id].open = !ibv_post_send(qp, &wr, &bad);
}

static void we_poll(void)
{
	struct ibv_wc wc;

	progress();
	while (((struct cq *)cq)->count && ibv_poll_cq(cq, 1, &wc)) {
		NEED(wc.wr_id < posts && posted[wc.wr_id].open && wc.status <= IBV_WC_GENERAL_ERR);
		NEED(wc.status || wc.opcode == IBV_WC_RECV_RDMA_WITH_IMM || wc.byte_len <= posted[wc.wr_id].room);
		posted[wc.wr_id].open = false;
	}
}

static void we_reconnect(void)
{
	connect_qp(PICK(QPS));
}

static void time_passes(void)
{
	for (int i = 0; i < QPS; i++)
		((struct qp *)qps[i])->sq.resume_at = !!((struct qp *)qps[i])->sq.resume_at;
	check_deadlines();
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	static void (*const steps[])(void) = { peer_sends, we_poll, we_receive, we_send, peer_scribbles, peer_reads,
					       we_reconnect, time_passes };

	if (!cq)
		set_up();
	input.at = data;
	input.left = size;
	start_afresh();
	for (int i = 0; i < MAX_STEPS && input.left; i++)
		steps[PICK(ARRAY_SIZE(steps))]();
	we_poll();
	return 0;
}
