/* Protection domains, with their peers and their memory. */
#include "../efa.h"

struct peer *peers[NO_AH];
static unsigned pd_count;

int efa_alloc_pd(struct command *command, struct object *pd)
{
	struct efa_ibv_alloc_pd_resp *out = command->driver_out;

	if (pd_count == MOST_PDS)
		return ENOMEM;
	pd_count++;
	list_init(&((struct efa_pd *)pd)->peers);
	out->pdn = pd->handle;
	return 0;
}

void efa_destroy_pd(void)
{
	pd_count--;
}

struct peer *peer_with_gid(struct object *pd, const void *gid)
{
	FOR_EACH(struct peer, peer, &((struct efa_pd *)pd)->peers, link)
		if (!memcmp(peer->gid, gid, sizeof(peer->gid)))
			return peer;
	return NULL;
}

/* Of an address vector, only the GID counts. */
int efa_create_ah(struct command *command, struct ah *ah)
{
	struct efa_ibv_create_ah_resp *out = command->driver_out;
	struct peer *peer = peer_with_gid(ah->pd, ah->route.dgid);

	if (!peer) {
		unsigned number = 0;

		while (peers[number])
			if (++number == NO_AH)
				return ENOMEM;
		peer = peers[number] = allocate(sizeof(*peer));
		peer->pd = ah->pd;
		peer->number = number;
		memcpy(peer->gid, ah->route.dgid, sizeof(peer->gid));
		list_add(&((struct efa_pd *)ah->pd)->peers, &peer->link);
	}
	peer->users++;
	((struct efa_ah *)ah)->peer = peer;
	out->efa_address_handle = peer->number;
	return 0;
}

void efa_destroy_ah(struct efa_ah *ah)
{
	if (--ah->peer->users)
		return;
	adapter_forget_peer(ah->peer);
	peers[ah->peer->number] = NULL;
	list_remove(&ah->peer->link);
	free(ah->peer);
}

int efa_reg_mr(const struct mr *mr, uint32_t *key)
{
	uint32_t supported = IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_OPTIONAL_RANGE |
			     (lacks("read") ? 0 : IBV_ACCESS_REMOTE_READ) |
			     (lacks("write") ? 0 : IBV_ACCESS_REMOTE_WRITE);

	if (mr->access & ~supported)
		return EOPNOTSUPP;
	REQUIRE(mr->length);
	*key = mr->object.handle;	/* a descriptor has 24 bits for it */
	return 0;
}

/* No interconnect of its own leads to host memory, so none of the three ids is valid. */
int efa_query_mr(struct method *method, struct mr *mr)
{
	enum { HANDLE = 1 << UVERBS_ID_NS_SHIFT, VALIDITY, LAST_ID = VALIDITY + 3 };
	int error = 0;

	(void)mr;
	for (int id = VALIDITY; !error && id <= LAST_ID; id++)
		error = method_output(method, id, &(uint16_t){ 0 }, sizeof(uint16_t));
	return error;
}
