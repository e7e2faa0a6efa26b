/* Binding to ports, and listening on them. */
#include "../driver.h"
#include "cm.h"

enum { FIRST_EPHEMERAL = 32768, LAST_EPHEMERAL = 60999, LARGEST_BACKLOG = 1024 };

/* The ids that are bound to a port number, in any port space. */
static struct list *owners_of(uint16_t number)
{
	static struct list owners[1 << 16];

	if (!owners[number].next)
		list_init(&owners[number]);
	return &owners[number];
}

static bool same_host(const struct address *one, const struct address *other)
{
	return one->family == other->family && IN6_ARE_ADDR_EQUAL(&one->ip, &other->ip);
}

static int check_port(const struct id *id, const struct address *address, bool reuses)
{
	FOR_EACH(struct id, other, owners_of(address->port), port_link) {
		if (other == id || other->space != id->space || (reuses && other->reuses_address))
			continue;
		if (id->one_family && other->one_family && address->family != other->source.family)
			continue;
		if (address_is_any(address) || address_is_any(&other->source))
			return EADDRNOTAVAIL;
		if (same_host(address, &other->source))
			return EADDRINUSE;
	}
	return 0;
}

static uint16_t free_port(void)
{
	const unsigned count = LAST_EPHEMERAL - FIRST_EPHEMERAL + 1, start = random() % count;

	for (unsigned i = 0; i < count; i++)
		if (list_is_empty(owners_of(FIRST_EPHEMERAL + (start + i) % count)))
			return FIRST_EPHEMERAL + (start + i) % count;
	return 0;
}

int id_bind(struct id *id, const struct address *address)
{
	bool any = address_is_any(address);

	REQUIRE(id->state == ID_IDLE);
	REQUIRE(address->family != AF_INET6 || !IN6_IS_ADDR_LINKLOCAL(&address->ip) || address->scope);
	if (!any && driver.own_fabric)
		return ENODEV;
	if (!any && !port_has_address(&address->ip))
		return EADDRNOTAVAIL;
	if (!id->one_family_set)
		id->one_family = address->family == AF_INET;
	int error = address->port ? check_port(id, address, id->reuses_address) : 0;
	uint16_t number = address->port ?: free_port();
	if (error || !number)
		return error ?: EADDRNOTAVAIL;

	id->source = *address;
	id->source.port = number;
	id->destination.family = address->family;
	id->has_device = !any;
	id->state = ID_BOUND;
	list_add(owners_of(number), &id->port_link);
	return 0;
}

int cm_bind(struct cm_command *command)
{
	const struct rdma_ucm_bind *in = command->in;
	struct address address;

	return address_read(&address, &in->addr, in->addr_size) ?: id_bind(command->id, &address);
}

int cm_listen(struct cm_command *command)
{
	const struct rdma_ucm_listen *in = command->in;
	struct id *id = command->id;
	int error = id->state == ID_BOUND ? 0 : id_bind(id, &(struct address){ .family = AF_INET });

	if (!error && id->reuses_address)
		error = check_port(id, &id->source, false);
	if (error)
		return error;
	id->reuses_address = false;
	id->backlog = in->backlog && in->backlog < LARGEST_BACKLOG ? in->backlog : LARGEST_BACKLOG;
	id->state = ID_LISTEN;
	return 0;
}

/* `*port_is_open` tells whether anything listens on the port, if only at another address. */
struct id *find_listener(const struct id *requester, bool *port_is_open)
{
	const struct address *wanted = &requester->destination;

	*port_is_open = false;
	FOR_EACH(struct id, id, owners_of(wanted->port), port_link) {
		if (id->state != ID_LISTEN || id->space != requester->space)
			continue;
		*port_is_open = true;
		if (address_is_any(&id->source) ? !id->one_family || id->source.family == wanted->family :
						  same_host(&id->source, wanted))
			return id;
	}
	return NULL;
}
