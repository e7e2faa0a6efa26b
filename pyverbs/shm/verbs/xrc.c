/* XRC domains: within one, each request names the SRQ that takes it, and with that a PD and a CQ. */
#include <fcntl.h>
#include <sys/stat.h>

#include "verbs/verbs.h"

struct xrc_domain {
	LIST_ENTRY(xrc_domain) entry;
	LIST_HEAD(, srq) srqs;
	unsigned openers;
	int fd;		/* held, so that the inode's number is not reused; -1 without a file */
	struct stat file;
};

static LIST_HEAD(, xrc_domain) domains;
CLEAR_ON_FORK(domains)

static struct xrc_domain *domain_of(const struct stat *file)
{
	struct xrc_domain *domain;

	LIST_FOREACH(domain, &domains, entry)
		if (domain->fd >= 0 && domain->file.st_dev == file->st_dev && domain->file.st_ino == file->st_ino)
			break;
	return domain;
}

static struct xrc_domain *open_domain(int fd, int flags)
{
	struct stat file = { 0 };
	struct xrc_domain *domain;

	if (fd != -1 && fstat(fd, &file))
		return NULL;
	domain = domain_of(&file);
	if (domain)
		return flags & O_EXCL ? fail_null(EINVAL) : domain;
	if (!(flags & O_CREAT))
		return fail_null(fd == -1 ? EINVAL : EAGAIN);
	if (!(domain = malloc(sizeof(*domain))))
		return NULL;
	*domain = (struct xrc_domain){ .fd = -1, .file = file };
	if (fd != -1 && (domain->fd = fcntl(fd, F_DUPFD_CLOEXEC, 0)) < 0) {
		free(domain);
		return fail_null(EMFILE);
	}
	LIST_INSERT_HEAD(&domains, domain, entry);
	return domain;
}

struct ibv_xrcd *open_xrcd(struct ibv_context *context, struct ibv_xrcd_init_attr *init)
{
	struct xrcd *xrcd;
	ENTER(context, fail_null(EIO));

	if (init->comp_mask != (IBV_XRCD_INIT_ATTR_FD | IBV_XRCD_INIT_ATTR_OFLAGS))
		return fail_null(init->comp_mask >= IBV_XRCD_INIT_ATTR_RESERVED ? EOPNOTSUPP : EINVAL);
	xrcd = calloc(1, sizeof(*xrcd));
	if (!xrcd || !(xrcd->domain = open_domain(init->fd, init->oflags))) {
		int error = errno;

		free(xrcd);
		return fail_null(error);
	}
	xrcd->ibv.context = context;
	xrcd->domain->openers++;
	return &xrcd->ibv;
}

int close_xrcd(struct ibv_xrcd *ibv)
{
	struct xrcd *xrcd = (struct xrcd *)ibv;
	ENTER(ibv->context, 0);

	if (xrcd->users)
		return fail(EBUSY);
	if (!--xrcd->domain->openers) {
		LIST_REMOVE(xrcd->domain, entry);
		if (xrcd->domain->fd >= 0)
			close(xrcd->domain->fd);
		free(xrcd->domain);
	}
	free(xrcd);
	return 0;
}

static struct srq *find(struct xrcd *xrcd, uint32_t number)
{
	struct srq *srq;

	LIST_FOREACH(srq, &xrcd->domain->srqs, entry)
		if (srq->number == number)
			break;
	return srq;
}

void xrc_add(struct srq *srq)
{
	do
		srq->number = random32() & MASK24;
	while (!srq->number || find(srq->xrcd, srq->number));
	LIST_INSERT_HEAD(&srq->xrcd->domain->srqs, srq, entry);
	srq->xrcd->users++;
	((struct cq *)srq->cq)->users++;
}

static void use_srq(struct qp *qp, struct srq *srq)
{
	qp->rx.srq = srq;
	qp->rx.pd = srq ? srq->ibv.pd : NULL;
	qp->rx.cq = srq ? srq->cq : NULL;
}

void xrc_remove(struct srq *srq)
{
	for (int i = 0; i < MAX_QPS; i++)
		if (qp_table[i] && qp_table[i]->rx.srq == srq) {
			use_srq(qp_table[i], NULL);
			qp_table[i]->rx.held = false;
		}
	LIST_REMOVE(srq, entry);
	srq->xrcd->users--;
	((struct cq *)srq->cq)->users--;
}

/* Points the receiving side of `qp` at the packet's SRQ. A message cannot change SRQs halfway. */
bool xrc_select(struct qp *qp, const struct packet *packet)
{
	uint32_t number = packet->op > OP_READ ? packet->imm : packet->operand;

	if (qp->rx.srq && qp->rx.srq->number == number)
		return true;
	if (qp->rx.held || packet->offset)
		return false;
	use_srq(qp, find(qp->xrcd, number));
	return qp->rx.srq;
}

int get_srq_num(struct ibv_srq *srq, uint32_t *number)
{
	*number = ((struct srq *)srq)->number;
	return fail(*number ? 0 : EOPNOTSUPP);
}
