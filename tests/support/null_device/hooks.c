/* What a test can see of the null device and do to it; hooks.py is the other half. */
#define NULL_HOOKS 1

#include <dlfcn.h>
#include <pthread.h>
#include <stdio.h>
#include "null_device.h"

enum { MAX_VERBS = 128 };

static struct verb {
	char name[48];
	unsigned long calls, calls_with_gil;
	int error, skip, times;
} verbs[MAX_VERBS];

uint32_t null_quirks;

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static int (*holds_gil)(void);
static struct ibv_qp_attr last_attr;
static int last_mask;
static struct ibv_qp_attr by_state[IBV_QPS_ERR + 1];
static int mask_by_state[IBV_QPS_ERR + 1];

void null_lock(void) { pthread_mutex_lock(&lock); }
void null_unlock(void) { pthread_mutex_unlock(&lock); }

__attribute__((constructor)) static void install(void)
{
	holds_gil = (int (*)(void))dlsym(RTLD_DEFAULT, "PyGILState_Check");	/* NULL in a C program */
	pthread_atfork(null_lock, null_unlock, null_unlock);
}

/* Holds the lock. */
static struct verb *find(const char *name)
{
	for (struct verb *verb = verbs; verb < verbs + MAX_VERBS; verb++) {
		if (!verb->name[0])
			snprintf(verb->name, sizeof(verb->name), "%s", name);
		if (!strcmp(verb->name, name))
			return verb;
	}
	abort();
}

int null_called(const char *name)
{
	struct verb *verb;
	int error = 0;

	null_lock();
	verb = find(name);
	verb->calls++;
	verb->calls_with_gil += holds_gil && holds_gil();
	if (verb->skip) {
		verb->skip--;
	} else if (verb->times) {
		verb->times -= verb->times > 0;
		error = verb->error;
	}
	null_unlock();
	return error;
}

void null_modified(const struct ibv_qp_attr *attr, int mask)
{
	null_lock();
	last_attr = *attr;
	last_mask = mask;
	if (mask & IBV_QP_STATE && attr->qp_state <= IBV_QPS_ERR) {
		by_state[attr->qp_state] = *attr;
		mask_by_state[attr->qp_state] = mask;
	}
	null_unlock();
}

int null_sees_gil(void) { return holds_gil != NULL; }

/* `times` is -1 for ever. */
void null_fail(const char *name, int error, int skip, int times)
{
	struct verb *verb;

	null_lock();
	verb = find(name);
	verb->error = error;
	verb->skip = skip;
	verb->times = times;
	null_unlock();
}

/* Returns the name in row `index` of the table of calls, or NULL past its end. */
const char *null_read_calls(int index, unsigned long *calls, unsigned long *calls_with_gil)
{
	const char *name = NULL;

	null_lock();
	if (index < MAX_VERBS && verbs[index].name[0]) {
		name = verbs[index].name;
		*calls = verbs[index].calls;
		*calls_with_gil = verbs[index].calls_with_gil;
	}
	null_unlock();
	return name;
}

void null_forget_calls(void)
{
	null_lock();
	for (int i = 0; i < MAX_VERBS; i++)
		verbs[i].calls = verbs[i].calls_with_gil = 0;
	null_unlock();
}

/* Prints a JSON object: the last attributes that asked for `state`, or for -1 the last of all. */
void null_print_qp_attr(int state, char *text, size_t size)
{
	FILE *out = fmemopen(text, size, "w");
	struct ibv_qp_attr attr;

	null_lock();
	attr = state < 0 ? last_attr : by_state[state];
	fprintf(out, "{\"attr_mask\": %d", state < 0 ? last_mask : mask_by_state[state]);
	null_unlock();
#define SHOW(from, field) fprintf(out, ", \"" #field "\": %u", (unsigned int)from.field)
	SHOW(attr, qp_state); SHOW(attr, path_mtu); SHOW(attr, qkey); SHOW(attr, rq_psn); SHOW(attr, sq_psn);
	SHOW(attr, dest_qp_num); SHOW(attr, qp_access_flags); SHOW(attr, pkey_index); SHOW(attr, port_num);
	SHOW(attr, max_rd_atomic); SHOW(attr, max_dest_rd_atomic); SHOW(attr, min_rnr_timer);
	SHOW(attr, timeout); SHOW(attr, retry_cnt); SHOW(attr, rnr_retry);
	fprintf(out, ", \"ah_attr\": {\"dgid\": \"");
	for (int i = 0; i < 16; i++)
		fprintf(out, "%02x", attr.ah_attr.grh.dgid.raw[i]);
	fprintf(out, "\"");
	SHOW(attr.ah_attr, dlid); SHOW(attr.ah_attr, sl); SHOW(attr.ah_attr, src_path_bits);
	SHOW(attr.ah_attr, static_rate); SHOW(attr.ah_attr, is_global); SHOW(attr.ah_attr, port_num);
	SHOW(attr.ah_attr.grh, sgid_index); SHOW(attr.ah_attr.grh, hop_limit);
	SHOW(attr.ah_attr.grh, flow_label); SHOW(attr.ah_attr.grh, traffic_class);
	fprintf(out, "}}");
	fclose(out);
}

/* The setters return 0, or EINVAL for a device, port or index that there is no room for. */
int null_set_devices(unsigned int count, unsigned int ports)
{
	if (count > NULL_DEVICES || ports < 1 || ports > NULL_PORTS)
		return EINVAL;
	null_num_devices = count;
	for (int i = 0; i < NULL_DEVICES; i++)
		null_devices[i].num_ports = ports;
	return 0;
}

int null_set_atomics(int offered)
{
	null_atomics = offered ? IBV_ATOMIC_HCA : IBV_ATOMIC_NONE;
	return 0;
}

int null_set_provider(unsigned int vendor, int iwarp)
{
	null_vendor = vendor;
	for (int i = 0; i < NULL_DEVICES; i++)
		null_devices[i].device.transport_type = iwarp ? IBV_TRANSPORT_IWARP : IBV_TRANSPORT_IB;
	return 0;
}

int null_set_quirk(unsigned int quirk)
{
	null_quirks |= 1u << quirk;
	return 0;
}

static struct null_port *port_of(unsigned int device, unsigned int port)
{
	return device < NULL_DEVICES && port - 1 < NULL_PORTS ? &null_devices[device].ports[port - 1] : NULL;
}

/* A negative value leaves that attribute as it is. */
int null_set_port(unsigned int device, unsigned int number, int state, int link_layer, int lid, int mtu, int flags)
{
	struct null_port *port = port_of(device, number);

	if (!port)
		return EINVAL;
#define SET(field, value) if (value >= 0) port->attr.field = value
	SET(state, state);
	SET(link_layer, link_layer);
	SET(lid, lid);
	SET(active_mtu, mtu);
	SET(flags, flags);
	return 0;
}

/* Replaces the whole table at once; `raw` has 16 bytes for each of `count` entries. */
int null_set_gids(unsigned int device, unsigned int number, const uint8_t *raw, const uint8_t *types,
		  unsigned int count)
{
	struct null_port *port = port_of(device, number);

	if (!port || count > NULL_GIDS)
		return EINVAL;
	null_lock();
	memset(port->gids, 0, sizeof(port->gids));
	for (unsigned int i = 0; i < count; i++) {
		memcpy(port->gids[i].gid.raw, raw + 16 * i, 16);
		port->gids[i].gid_type = types[i];
		port->gids[i].ndev_ifindex = types[i] != IBV_GID_TYPE_IB;
	}
	null_unlock();
	return 0;
}
