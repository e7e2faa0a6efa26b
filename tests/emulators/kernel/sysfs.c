/* The files under /sys that rdma-core and its tools read. */
#include <fcntl.h>
#include <limits.h>
#include <stdarg.h>
#include <stdio.h>
#include "driver.h"

/* Writes a file, and makes the folders that it needs. */
__attribute__((format(printf, 3, 4))) static void put(const char *folder, const char *name, const char *format, ...)
{
	char path[2 * PATH_MAX];
	va_list values;

	snprintf(path, sizeof(path), "%s/%s", folder, name);
	int fd = creat(path, 0444);
	for (char *slash = path; fd < 0 && (slash = strchr(slash + 1, '/'));) {
		*slash = '\0';
		mkdir(path, 0755);
		*slash = '/';
		fd = creat(path, 0444);
	}
	if (fd < 0)
		panic(path);
	va_start(values, format);
	vdprintf(fd, format, values);
	va_end(values);
	close(fd);
}

static const char *numbered(const char *folder, unsigned number)
{
	static char name[64];

	snprintf(name, sizeof(name), "ports/%d/%s/%u", PORT, folder, number);
	return name;
}

static void put_gid(const char *device, unsigned index)
{
	const struct gid_entry *entry = index < port.gid_count ? &port.gids[index] : &(struct gid_entry){ 0 };
	const uint16_t *w = entry->gid.s6_addr16;

	put(device, numbered("gids", index), "%04x:%04x:%04x:%04x:%04x:%04x:%04x:%04x\n", be16toh(w[0]), be16toh(w[1]),
	    be16toh(w[2]), be16toh(w[3]), be16toh(w[4]), be16toh(w[5]), be16toh(w[6]), be16toh(w[7]));
	if (index >= port.gid_count)
		return;
	put(device, numbered("gid_attrs/types", index),
	    entry->type == IBV_GID_TYPE_ROCE_V2 ? "RoCE v2\n" : "IB/RoCE v1\n");
	if (port.ethernet)
		put(device, numbered("gid_attrs/ndevs", index), "lo\n");
}

void sysfs_create(const char *root)
{
	const uint64_t guid = driver.guid;
	char device[PATH_MAX];

	put(root, "class/misc/rdma_cm/abi_version", "4\n");
	put(root, "class/infiniband_verbs/abi_version", "%d\n", IB_USER_VERBS_ABI_VERSION);
	put(root, "class/infiniband_verbs/uverbs0/abi_version", "%d\n", driver.abi_version);
	put(root, "class/infiniband_verbs/uverbs0/ibdev", "%s\n", driver.name);
	put(root, "class/infiniband_verbs/uverbs0/dev", "%d:%d\n", NODE_MAJOR, NODE_MINOR);

	put(root, NODE_FOLDER "/dev", "%d:%d\n", NODE_MAJOR, NODE_MINOR);
	snprintf(device, sizeof(device), "%s/" NODE_FOLDER "/subsystem", root);
	if (symlink("../../../class/infiniband_verbs", device))
		panic(device);

	snprintf(device, sizeof(device), "%s/class/infiniband/%s", root, driver.name);
	put(device, "node_type", "%s\n", driver.node_type);
	put(device, "node_guid", "%04x:%04x:%04x:%04x\n", (uint16_t)(guid >> 48), (uint16_t)(guid >> 32),
	    (uint16_t)(guid >> 16), (uint16_t)guid);
	if (driver.board_id)
		put(device, "board_id", "%s\n", driver.board_id);
	put(device, "device/modalias", "%s\n", driver.modalias);
	for (unsigned i = 0; i < port.gid_table_length; i++)
		put_gid(device, i);
	for (unsigned i = 0; i < port.pkey_table_length; i++)
		put(device, numbered("pkeys", i), "0x%04x\n", i < port.pkey_count ? port.pkeys[i] : 0);
}
