/* A process's page of doorbell registers. Each queue has its own, at its number. */
#pragma once
#include <stdint.h>

enum { MOST_QPS = 256, MOST_CQS = 512 };

/* A work queue's holds the count of descriptors written, in 16 bits. A CQ's holds that of entries read. */
struct doorbells {
	uint32_t send[MOST_QPS], receive[MOST_QPS], cq[MOST_CQS];
};

#define CQ_ARM 0x80000000u
