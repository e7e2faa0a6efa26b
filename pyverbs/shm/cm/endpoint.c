/* Name lookup, and the calls that set up a synchronous id in one step. */
#include <netdb.h>
#include <rdma/rdma_verbs.h>

#include "cm/cm.h"

#define RESOLVE_TIMEOUT_MS 2000

struct lookup { struct rdma_addrinfo rdma; union address source, dest; };

static void set_address(struct lookup *lookup, bool source, const struct sockaddr *address)
{
	socklen_t size = address_size(address);

	if (!size)
		return;
	lookup->rdma.ai_family = address->sa_family;
	*(source ? &lookup->rdma.ai_src_len : &lookup->rdma.ai_dst_len) = size;
	*(source ? &lookup->rdma.ai_src_addr : &lookup->rdma.ai_dst_addr) =
		memcpy(source ? &lookup->source : &lookup->dest, address, size);
}

int rdma_getaddrinfo(const char *node, const char *service, const struct rdma_addrinfo *hints, struct rdma_addrinfo **out)
{
	struct rdma_addrinfo wanted = hints ? *hints : (struct rdma_addrinfo){ 0 };
	bool passive = wanted.ai_flags & RAI_PASSIVE;
	bool datagram = wanted.ai_qp_type == IBV_QPT_UD || wanted.ai_port_space == RDMA_PS_UDP ||
			wanted.ai_port_space == RDMA_PS_IPOIB;
	struct addrinfo *found = NULL, query = {
		.ai_flags = (passive ? AI_PASSIVE : 0) | (wanted.ai_flags & RAI_NUMERICHOST ? AI_NUMERICHOST : 0),
		.ai_family = wanted.ai_family, .ai_socktype = datagram ? SOCK_DGRAM : SOCK_STREAM,
	};
	struct lookup *lookup;
	int error;

	if (!node && !service && !hints)
		return fail_minus(EINVAL);
	if ((node || service) && (error = getaddrinfo(node, service, &query, &found)))
		return error;
	lookup = calloc(1, sizeof(*lookup));
	if (lookup) {
		lookup->rdma.ai_flags = wanted.ai_flags;
		lookup->rdma.ai_family = wanted.ai_family;
		lookup->rdma.ai_qp_type = wanted.ai_qp_type ?: datagram ? IBV_QPT_UD : IBV_QPT_RC;
		lookup->rdma.ai_port_space = wanted.ai_port_space ?: datagram ? RDMA_PS_UDP : RDMA_PS_TCP;
		set_address(lookup, true, wanted.ai_src_len ? wanted.ai_src_addr : NULL);
		set_address(lookup, false, wanted.ai_dst_len ? wanted.ai_dst_addr : NULL);
		set_address(lookup, passive, found ? found->ai_addr : NULL);
		*out = &lookup->rdma;
	}
	if (found)
		freeaddrinfo(found);
	return lookup ? 0 : fail_minus(ENOMEM);
}

void rdma_freeaddrinfo(struct rdma_addrinfo *info)
{
	free(info);
}

void rdma_destroy_ep(struct rdma_cm_id *id)
{
	rdma_destroy_qp(id);
	rdma_destroy_srq(id);
	rdma_destroy_id(id);
}

static int give_up(struct rdma_cm_id *id)
{
	int error = errno;

	rdma_destroy_ep(id);
	return fail_minus(error);
}

int rdma_create_ep(struct rdma_cm_id **out, struct rdma_addrinfo *info, struct ibv_pd *pd, struct ibv_qp_init_attr *init)
{
	struct rdma_cm_id *rdma;
	struct cm_id *id;

	if (rdma_create_id(NULL, &rdma, NULL, info->ai_port_space))
		return -1;
	id = (struct cm_id *)rdma;
	rdma->qp_type = info->ai_qp_type ?: (int)rdma->qp_type;
	if (init)
		init->qp_type = rdma->qp_type;
	if (info->ai_flags & RAI_PASSIVE) {
		if (rdma_bind_addr(rdma, info->ai_src_addr) || (init && !(id->qp_template = malloc(sizeof(*init)))))
			return give_up(rdma);
		if (init)
			*id->qp_template = *init;
		rdma->pd = pd ?: rdma->pd;
	} else if (rdma_resolve_addr(rdma, info->ai_src_addr, info->ai_dst_addr, RESOLVE_TIMEOUT_MS) ||
		   rdma_resolve_route(rdma, RESOLVE_TIMEOUT_MS) || (init && rdma_create_qp(rdma, pd, init))) {
		return give_up(rdma);
	}
	*out = rdma;
	return 0;
}

int rdma_get_request(struct rdma_cm_id *rdma, struct rdma_cm_id **out)
{
	struct cm_id *listener = (struct cm_id *)rdma;
	struct rdma_cm_event *event;
	struct ibv_qp_init_attr init;

	if (!listener->synchronous || listener->state != LISTENING)
		return fail_minus(EINVAL);
	if (rdma_get_cm_event(rdma->channel, &event))
		return -1;
	LOCKED;
	/* The new id keeps the event, so the listener must not wait for its acknowledgement. */
	acknowledge(&listener->unacked, 1);
	CONTAINER_OF(event, struct cm_event, rdma)->queued.subject = event->id;
	((struct cm_id *)event->id)->unacked++;
	event->id->event = event;
	if (listener->qp_template) {
		init = *listener->qp_template;
		if (rdma_create_qp(event->id, rdma->pd, &init))
			return give_up(event->id);
	}
	*out = event->id;
	return 0;
}
