/* What two processes share: packets, and the rings that carry them.
 *
 * The peer can rewrite any of it at any time. So each side keeps its own position in private
 * memory, and copies a packet's header out before checking it. */
#ifndef SHM_WIRE_H
#define SHM_WIRE_H

#include <stdatomic.h>
#include <stdint.h>

/* Part of every socket's name, so that libraries with different layouts never meet. */
#define WIRE_VERSION 1

#define RING_BYTES (2u << 20)
#define MAX_PAYLOAD (64u << 10)

/* A QP number says which process holds the QP. */
#define QP_BITS 13
#define MAX_QPS (1 << QP_BITS)
#define MAX_NODES (1 << (24 - QP_BITS))
#define MULTICAST_QPN 0xffffff
#define MASK24 0xffffff

enum packet_op {
	OP_SEND, OP_WRITE, OP_READ, OP_COMPARE_SWAP, OP_FETCH_ADD,
	OP_ACK,
	OP_DATA,	/* answers a read or an atomic */
	OP_NAK,		/* code: the requester's completion status */
	OP_NOT_READY,	/* code: the responder's RNR timer */
	OP_DROPPED,	/* where a device would stay silent; saying so rules out duplicates */
	OP_WRAP = 0xff,	/* the next packet is at the start of the ring */
};

enum { WITH_IMM = 1, WITH_INVALIDATE = 2, SOLICITED = 4 };

struct packet {
	uint8_t op, flags, transport, code;
	uint32_t size;		/* of the payload that follows */
	uint32_t dest, source;
	uint32_t psn;		/* of the message's first packet */
	uint32_t attempt;	/* echoed, to tell responses to an abandoned attempt */
	uint32_t offset, total;
	uint32_t key, imm;
	uint64_t addr, operand, swap;	/* XRC's SRQ number is in `operand`; for an atomic, in `imm` */
};

struct ring {
	_Alignas(128) _Atomic uint32_t head;
	_Atomic int writer_cpu;
	_Alignas(128) _Atomic uint32_t tail;
	_Atomic int reader_cpu;
	_Alignas(128) _Atomic uint32_t reader_asleep, writer_blocked, writer_left;
	/* A packet that starts near the end runs on into the spare room instead of wrapping. */
	_Alignas(128) uint8_t data[RING_BYTES + sizeof(struct packet) + MAX_PAYLOAD];
};

/* Responses have their own ring and never wait, so two full rings cannot deadlock. */
struct rings { struct ring requests, responses; };

static inline uint32_t packet_span(uint32_t payload)
{
	return (sizeof(struct packet) + payload + 63) & ~63u;
}

#endif
