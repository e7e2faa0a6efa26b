/* Which QPs are attached to which multicast groups. */
#include "handlers.h"

struct list attachments = LIST_OF_NONE(attachments);

static struct attachment *find_attachment(const struct qp *qp, const uint8_t *gid, uint16_t lid)
{
	FOR_EACH(struct attachment, attachment, &attachments, link)
		if (attachment->qp == qp && attachment->lid == lid && !memcmp(attachment->gid, gid, 16))
			return attachment;
	return NULL;
}

static void detach(struct attachment *attachment)
{
	attachment->qp->attachments--;
	list_remove(&attachment->link);
	free(attachment);
}

int attach_mcast(struct command *command)
{
	IN(attach_mcast);
	struct qp *qp = FIND(in->qp_handle, QP);

	REQUIRE(qp && qp->type == IBV_QPT_UD && gid_is_multicast(in->gid));
	REQUIRE(port.ethernet || (in->mlid >= FIRST_MULTICAST_LID && in->mlid != PERMISSIVE_LID));
	if (find_attachment(qp, in->gid, in->mlid))
		return 0;
	struct attachment *attachment = allocate(sizeof(*attachment));
	attachment->qp = qp;
	attachment->lid = in->mlid;
	memcpy(attachment->gid, in->gid, sizeof(attachment->gid));
	list_add(&attachments, &attachment->link);
	qp->attachments++;
	return 0;
}

int detach_mcast(struct command *command)
{
	IN(detach_mcast);
	struct attachment *attachment = find_attachment(FIND(in->qp_handle, QP), in->gid, in->mlid);

	REQUIRE(attachment);
	detach(attachment);
	return 0;
}

void detach_from_all(struct qp *qp)
{
	FOR_EACH(struct attachment, attachment, &attachments, link)
		if (attachment->qp == qp)
			detach(attachment);
}
