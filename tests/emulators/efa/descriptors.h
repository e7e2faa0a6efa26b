/* What libefa writes in work queues and reads in CQs. All of it is little-endian. */
#pragma once
#include <stdint.h>

enum operation { SEND, READ, WRITE };
enum { INLINE_SIZE = 32, SEND_SGES = 2, RECEIVE_SGES = 3, NO_AH = 0xffff };

/* A completion's status, which is its vendor_err. */
enum status {
	OK, FLUSHED, QP_INTERNAL_ERROR, UNSUPPORTED_OP, INVALID_AH, INVALID_LKEY, BAD_LENGTH,
	REMOTE_BAD_ADDRESS, REMOTE_ABORT, REMOTE_BAD_DEST_QPN, REMOTE_RNR, REMOTE_BAD_LENGTH, REMOTE_BAD_STATUS,
	UNRESPONSIVE_REMOTE, REMOTE_UNKNOWN_PEER, UNREACHABLE_REMOTE, REMOTE_FEATURE_MISMATCH = 18,
};

struct buffer {
	uint32_t length, key;
	uint64_t address;
};

struct send_descriptor {
	uint16_t id;
	uint8_t operation : 4, has_immediate : 1, is_inline : 1, : 2;
	uint8_t phase_and_framing;
	uint16_t qpn;
	uint16_t count;		/* of inline bytes, or of local buffers */
	uint32_t immediate;
	uint16_t ah, : 16;
	uint32_t qkey, reserved[3];
	union {
		struct buffer buffers[SEND_SGES];
		uint8_t bytes[INLINE_SIZE];
		struct {
			struct buffer remote, local;
		};
	};
};

/* One buffer of a receive. */
struct receive_descriptor {
	uint64_t address;
	uint16_t id, length;
	uint32_t key : 24, : 6, first : 1, last : 1;
};

/* A CQ's entries are all of this, or its first half. */
struct completion {
	uint16_t id;
	uint8_t status;
	uint8_t phase : 1, queue : 2, has_immediate : 1, operation : 3, unsolicited : 1;
	uint16_t qpn, length, ah, source_qpn;
	uint32_t immediate;
	union {
		uint16_t length_high;	/* of a write */
		uint8_t source_gid[16];	/* of a send from a peer that has no AH */
	};
};
enum { SEND_QUEUE = 1, RECEIVE_QUEUE = 2 };

_Static_assert(sizeof(struct send_descriptor) == 64 && sizeof(struct receive_descriptor) == 16 &&
	       sizeof(struct completion) == 32, "as libefa has them");
