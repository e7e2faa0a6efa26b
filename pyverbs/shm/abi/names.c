/* Names and rates, as libibverbs and librdmacm report them. */
#include <rdma/rdma_cma.h>

#include "base/base.h"

#define NAME_OF(function, type, unknown, ...) \
	const char *function(enum type value) \
	{ \
		static const char *const names[] = { __VA_ARGS__ }; \
		return (unsigned)value < ARRAY_SIZE(names) ? names[value] : unknown; \
	}

NAME_OF(ibv_wc_status_str, ibv_wc_status, "unknown",
	"success", "local length error", "local QP operation error", "local EE context operation error",
	"local protection error", "Work Request Flushed Error", "memory management operation error",
	"bad response error", "local access error", "remote invalid request error", "remote access error",
	"remote operation error", "transport retry counter exceeded", "RNR retry counter exceeded",
	"local RDD violation error", "remote invalid RD request", "aborted error", "invalid EE context number",
	"invalid EE context state", "fatal error", "response timeout error", "general error", "TM error",
	"TM software rendezvous")

NAME_OF(ibv_event_type_str, ibv_event_type, "unknown",
	"CQ error", "local work queue catastrophic error", "invalid request local work queue error",
	"local access violation work queue error", "communication established", "send queue drained",
	"path migrated", "path migration request error", "local catastrophic error", "port active", "port error",
	"LID change", "P_Key change", "SM change", "SRQ catastrophic error", "SRQ limit reached",
	"last WQE reached", "client reregistration", "GID table change", "WQ fatal")

NAME_OF(ibv_node_type_str, ibv_node_type, "unknown",
	"unknown", "InfiniBand channel adapter", "InfiniBand switch", "InfiniBand router", "iWARP NIC", "usNIC",
	"usNIC UDP", "unspecified")

NAME_OF(ibv_port_state_str, ibv_port_state, "unknown",
	"no state change (NOP)", "down", "init", "armed", "active", "active defer")

#define CM(name) [RDMA_CM_EVENT_##name] = "RDMA_CM_EVENT_" #name
NAME_OF(rdma_event_str, rdma_cm_event_type, "UNKNOWN EVENT",
	CM(ADDR_RESOLVED), CM(ADDR_ERROR), CM(ROUTE_RESOLVED), CM(ROUTE_ERROR), CM(CONNECT_REQUEST),
	CM(CONNECT_RESPONSE), CM(CONNECT_ERROR), CM(UNREACHABLE), CM(REJECTED), CM(ESTABLISHED), CM(DISCONNECTED),
	CM(DEVICE_REMOVAL), CM(MULTICAST_JOIN), CM(MULTICAST_ERROR), CM(ADDR_CHANGE), CM(TIMEWAIT_EXIT))

/* By enum ibv_rate; -1 where there is none. */
static const int multiples[] = { -1, -1, 1, 4, 12, 2, 8, 16, 24, 32, 48, -1, -1, -1, -1, -1, -1, -1, -1,
				 11, 20, 160, 240, 320, 480 };
static const int megabits[ARRAY_SIZE(multiples)] = {
	-1, -1, 2500, 10000, 30000, 5000, 20000, 40000, 60000, 80000, 120000, 14062, 56250, 112500, 168750,
	25781, 103125, 206250, 309375, 28125, 53125, 425000, 637500, 850000, 1275000,
};

static enum ibv_rate rate_of(const int *table, int value)
{
	for (unsigned rate = 0; rate < ARRAY_SIZE(multiples); rate++)
		if (table[rate] == value)
			return rate;
	return IBV_RATE_MAX;
}

int ibv_rate_to_mult(enum ibv_rate rate) { return (unsigned)rate < ARRAY_SIZE(multiples) ? multiples[rate] : -1; }
int ibv_rate_to_mbps(enum ibv_rate rate) { return (unsigned)rate < ARRAY_SIZE(megabits) ? megabits[rate] : -1; }
enum ibv_rate mult_to_ibv_rate(int multiple) { return rate_of(multiples, multiple); }
enum ibv_rate mbps_to_ibv_rate(int mbps) { return rate_of(megabits, mbps); }
