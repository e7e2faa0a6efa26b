/* The GID table, on a library of any age. Before rdma-core 32 a row's type and interface are only in sysfs. */
#ifndef PV_GIDS_H
#define PV_GIDS_H

#include <net/if.h>
#include <stdio.h>
#include <string.h>

#include "base/loader.h"

/* Leaves `text` empty where there is no such attribute: on InfiniBand, and on kernels before RoCE v2. */
static inline void pv_read_gid_attr(struct ibv_context *context, const struct ibv_gid_entry *entry, const char *name,
				    char *text, int size)
{
	char path[IBV_SYSFS_PATH_MAX + 64];
	FILE *file;

	snprintf(path, sizeof(path), "%s/ports/%u/gid_attrs/%s/%u", context->device->ibdev_path, entry->port_num, name,
		 entry->gid_index);
	file = fopen(path, "re");
	if (!file || !fgets(text, size, file))
		*text = 0;
	text[strcspn(text, "\n")] = 0;
	if (file)
		fclose(file);
}

static inline int pv_read_gid_entry(const struct pv_verbs *verbs, struct ibv_context *context, uint32_t port,
				    const struct ibv_port_attr *attr, uint32_t index, struct ibv_gid_entry *entry)
{
	char type[32], interface[IF_NAMESIZE + 1];

	*entry = (struct ibv_gid_entry){ .gid_index = index, .port_num = port, .gid_type = IBV_GID_TYPE_IB };
	if (index >= (uint32_t)attr->gid_tbl_len)
		return EINVAL;
	errno = 0;
	if (verbs->ibv_query_gid(context, port, index, &entry->gid))
		return errno ? errno : EIO;
	if (!entry->gid.global.subnet_prefix && !entry->gid.global.interface_id)
		return ENODATA;
	pv_read_gid_attr(context, entry, "types", type, sizeof(type));
	pv_read_gid_attr(context, entry, "ndevs", interface, sizeof(interface));
	if (attr->link_layer == IBV_LINK_LAYER_ETHERNET && context->device->transport_type == IBV_TRANSPORT_IB)
		entry->gid_type = strcmp(type, "RoCE v2") ? IBV_GID_TYPE_ROCE_V1 : IBV_GID_TYPE_ROCE_V2;
	entry->ndev_ifindex = *interface ? if_nametoindex(interface) : 0;
	return 0;
}

/* As ibv_query_gid_ex(). */
static inline int pv_query_gid_ex(const struct pv_verbs *verbs, struct ibv_context *context, uint32_t port,
				  uint32_t index, struct ibv_gid_entry *entry, uint32_t flags)
{
	struct ibv_port_attr attr;

	if (verbs->_ibv_query_gid_ex)
		return verbs->_ibv_query_gid_ex(context, port, index, entry, flags, sizeof(*entry));
	if (flags || port > UINT8_MAX || pv_query_port(verbs, context, port, &attr, sizeof(attr)))
		return EINVAL;
	return pv_read_gid_entry(verbs, context, port, &attr, index, entry);
}

/* As ibv_query_gid_table(), for a device with this many ports. */
static inline ssize_t pv_query_gid_table(const struct pv_verbs *verbs, struct ibv_context *context, uint32_t ports,
					 struct ibv_gid_entry *entries, size_t room, uint32_t flags)
{
	struct ibv_gid_entry entry;
	struct ibv_port_attr attr;
	size_t count = 0;
	int error;

	if (verbs->_ibv_query_gid_table)
		return verbs->_ibv_query_gid_table(context, entries, room, flags, sizeof(*entries));
	if (flags)
		return -EINVAL;
	for (uint32_t port = 1; port <= ports; port++) {
		if ((error = pv_query_port(verbs, context, port, &attr, sizeof(attr))))
			return -error;
		for (int index = 0; index < attr.gid_tbl_len; index++) {
			if ((error = pv_read_gid_entry(verbs, context, port, &attr, index, &entry)) == ENODATA)
				continue;
			if (error || count == room)
				return error ? -error : -EINVAL;
			entries[count++] = entry;
		}
	}
	return count;
}

#endif
