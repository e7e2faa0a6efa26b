/* Receive-side scaling: a Toeplitz hash of a frame's addresses picks a work queue from a table. */
#include "ethernet/ethernet.h"

#define KEY_BYTES 40

struct table { struct ibv_rwq_ind_table ibv; unsigned users; uint32_t size; struct wq *wqs[]; };
struct rss { struct table *table; uint64_t fields; uint8_t key[KEY_BYTES]; };

#define FIELD(name, layer, member) \
	{ IBV_RX_HASH_##name, layer, offsetof(struct headers, member), sizeof(((struct headers *)0)->member) }

/* In the order that they are hashed. */
static const struct field { uint32_t flag, layer, at, size; } fields[] = {
	FIELD(SRC_IPV4, IPV4, ipv4.src_ip), FIELD(DST_IPV4, IPV4, ipv4.dst_ip),
	FIELD(SRC_IPV6, IPV6, ipv6.src_ip), FIELD(DST_IPV6, IPV6, ipv6.dst_ip),
	FIELD(SRC_PORT_TCP, TCP, ports.src_port), FIELD(DST_PORT_TCP, TCP, ports.dst_port),
	FIELD(SRC_PORT_UDP, UDP, ports.src_port), FIELD(DST_PORT_UDP, UDP, ports.dst_port),
};

struct ibv_rwq_ind_table *create_rwq_ind_table(struct ibv_context *context, struct ibv_rwq_ind_table_init_attr *init)
{
	struct table *table;
	uint32_t size;
	ENTER(context, fail_null(EIO));

	if (init->comp_mask || init->log_ind_tbl_size > MAX_LOG_TABLE)
		return fail_null(init->comp_mask ? EOPNOTSUPP : EINVAL);
	size = 1u << init->log_ind_tbl_size;
	for (uint32_t i = 0; i < size; i++)
		if (!init->ind_tbl || !OWNS(context, init->ind_tbl[i]))
			return fail_null(EINVAL);
	if (!(table = calloc(1, sizeof(*table) + size * sizeof(*table->wqs))))
		return NULL;
	table->ibv = (struct ibv_rwq_ind_table){ context, next_handle, next_handle, 0 };
	next_handle++;
	for (; table->size < size; table->size++)
		(table->wqs[table->size] = (struct wq *)init->ind_tbl[table->size])->users++;
	return &table->ibv;
}

int destroy_rwq_ind_table(struct ibv_rwq_ind_table *ibv)
{
	struct table *table = (struct table *)ibv;
	ENTER(ibv->context, 0);

	if (table->users)
		return fail(EBUSY);
	for (uint32_t i = 0; i < table->size; i++)
		table->wqs[i]->users--;
	free(table);
	return 0;
}

int rss_open(struct qp *qp, struct ibv_rwq_ind_table *table, const struct ibv_rx_hash_conf *hash)
{
	if (hash->rx_hash_function != IBV_RX_HASH_FUNC_TOEPLITZ || hash->rx_hash_fields_mask & ~(uint64_t)HASH_FIELDS)
		return EOPNOTSUPP;
	if (!OWNS(qp->ibv.context, table) || hash->rx_hash_key_len != KEY_BYTES || !hash->rx_hash_key)
		return EINVAL;
	if (!(qp->rss = malloc(sizeof(*qp->rss))))
		return ENOMEM;
	*qp->rss = (struct rss){ .table = (struct table *)table, .fields = hash->rx_hash_fields_mask };
	memcpy(qp->rss->key, hash->rx_hash_key, KEY_BYTES);
	qp->rss->table->users++;
	return 0;
}

void rss_close(struct rss *rss)
{
	if (rss)
		rss->table->users--;
	free(rss);
}

/* Each set bit of the input adds the 32 bits of the key that start at its position. The longest
 * input is 36 bytes, so the key never runs out. */
struct qp *rss_receiver(const struct rss *rss, const struct headers *headers)
{
	const uint8_t *key = rss->key;
	uint64_t window = 0;
	uint32_t hash = 0;

	while (key < rss->key + 4)
		window = window << 8 | *key++;
	for (const struct field *field = fields; field < fields + ARRAY_SIZE(fields); field++)
		for (uint32_t i = 0; rss->fields & field->flag && headers->layers & field->layer && i < field->size; i++) {
			uint8_t byte = ((const uint8_t *)headers)[field->at + i];

			window = window << 8 | *key++;
			for (int bit = 0; bit < 8; bit++)
				if (byte >> bit & 1)
					hash ^= window >> (bit + 1);
		}
	return rss->table->wqs[hash % rss->table->size]->qp;
}
