/* Protection domains, their address handles, and XRC domains. */
#include <fcntl.h>
#include "handlers.h"

static struct list xrcds_with_files = LIST_OF_NONE(xrcds_with_files);

int alloc_pd(struct command *command)
{
	OUT(alloc_pd);
	struct object *pd = NEW(PD);

	out->pd_handle = pd->handle;
	return object_commit(pd, driver.alloc_pd(command, pd));
}

int dealloc_pd(struct command *command)
{
	IN(dealloc_pd);

	return object_destroy(command->context, in->pd_handle, PD, NULL);
}

int create_ah(struct command *command)
{
	IN(create_ah);
	OUT(create_ah);
	const struct ib_uverbs_ah_attr *attr = &in->attr;
	struct object *pd = FIND(in->pd_handle, PD);

	REQUIRE(pd);
	struct ah *ah = NEW(AH);
	ah->pd = object_hold(&ah->object, pd);
	ah->route = (route_t){
		.flow_label = attr->grh.flow_label, .dlid = attr->dlid, .sgid_index = attr->grh.sgid_index,
		.hop_limit = attr->grh.hop_limit, .traffic_class = attr->grh.traffic_class, .sl = attr->sl,
		.is_global = attr->is_global, .port_num = attr->port_num,
	};
	memcpy(ah->route.dgid, attr->grh.dgid, sizeof(ah->route.dgid));
	out->ah_handle = ah->object.handle;
	return object_commit(&ah->object, port_resolve(&ah->route, ah->mac) ?: driver.create_ah(command, ah));
}

int destroy_ah(struct command *command)
{
	IN(destroy_ah);

	return object_destroy(command->context, in->ah_handle, AH, NULL);
}

static uint64_t domain_of_file(const struct stat *status)
{
	FOR_EACH(struct xrcd, xrcd, &xrcds_with_files, link)
		if (xrcd->device == status->st_dev && xrcd->inode == status->st_ino)
			return xrcd->domain;
	return 0;
}

int open_xrcd(struct command *command)
{
	static uint64_t last_domain;
	IN(open_xrcd);
	OUT(open_xrcd);
	struct stat status = { 0 };
	bool has_file = (int)in->fd != -1;

	if (has_file && stat_descriptor(command->call->process, in->fd, &status))
		return EBADF;
	uint64_t domain = has_file ? domain_of_file(&status) : 0;
	if (has_file && !domain && !(in->oflags & O_CREAT))
		return EAGAIN;
	REQUIRE(!domain || !(in->oflags & O_EXCL));

	struct xrcd *xrcd = NEW(XRCD);
	xrcd->domain = domain ?: ++last_domain;
	xrcd->device = status.st_dev;
	xrcd->inode = status.st_ino;
	if (has_file)
		list_add(&xrcds_with_files, &xrcd->link);
	out->xrcd_handle = xrcd->object.handle;
	return object_commit(&xrcd->object, driver.alloc_xrcd(command, xrcd));
}

int close_xrcd(struct command *command)
{
	IN(close_xrcd);

	return object_destroy(command->context, in->xrcd_handle, XRCD, NULL);
}
