/* Socket addresses of the three families. */
#include <infiniband/ib.h>
#include "cm.h"

int address_read(struct address *address, const void *socket_address, size_t size)
{
	const struct sockaddr_in *in = socket_address;
	const struct sockaddr_in6 *in6 = socket_address;
	const struct sockaddr_ib *ib = socket_address;

	*address = (struct address){ .family = in->sin_family };
	if (address->family == AF_INET && size == sizeof(*in)) {
		address->port = be16toh(in->sin_port);
		address->ip.s6_addr16[5] = 0xffff;
		address->ip.s6_addr32[3] = in->sin_addr.s_addr;
	} else if (address->family == AF_INET6 && size == sizeof(*in6)) {
		address->port = be16toh(in6->sin6_port);
		address->scope = in6->sin6_scope_id;
		address->ip = in6->sin6_addr;
	} else if (address->family == AF_IB && size == sizeof(*ib)) {
		address->port = be64toh(ib->sib_sid & ib->sib_sid_mask);
		memcpy(&address->ip, &ib->sib_addr, sizeof(address->ip));
	} else {
		return EINVAL;
	}
	return 0;
}

/* Returns the size that it took. */
uint16_t address_write(void *socket_address, const struct address *address, enum rdma_ucm_port_space space)
{
	struct sockaddr_in *in = socket_address;
	struct sockaddr_in6 *in6 = socket_address;
	struct sockaddr_ib *ib = socket_address;

	switch (address->family) {
	case AF_INET:
		*in = (struct sockaddr_in){
			.sin_family = AF_INET,
			.sin_port = htobe16(address->port),
			.sin_addr = { address->ip.s6_addr32[3] },
		};
		return sizeof(*in);
	case AF_INET6:
		*in6 = (struct sockaddr_in6){
			.sin6_family = AF_INET6, .sin6_port = htobe16(address->port), .sin6_addr = address->ip,
			.sin6_scope_id = address->scope,
		};
		return sizeof(*in6);
	case AF_IB:
		*ib = (struct sockaddr_ib){
			.sib_family = AF_IB, .sib_pkey = htobe16(port.pkeys[0]),
			.sib_sid = htobe64((uint64_t)space << 16 | address->port), .sib_sid_mask = UINT64_MAX,
		};
		memcpy(&ib->sib_addr, &address->ip, sizeof(address->ip));
		return sizeof(*ib);
	default:
		return 0;
	}
}

bool address_is_any(const struct address *address)
{
	return address->family == AF_INET ? !address->ip.s6_addr32[3] : IN6_IS_ADDR_UNSPECIFIED(&address->ip);
}
