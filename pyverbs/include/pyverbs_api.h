/* Posting to and polling pyverbs objects from C or Cython, without the GIL and with every check of the binding.
 * Needs only Python.h. docs/guide/cython.md explains it. */
#ifndef PYVERBS_API_H
#define PYVERBS_API_H

#include <Python.h>
#include <stdint.h>

/* A later version only adds members at the end of the table. */
#define PYVERBS_API_VERSION 2
#define PYVERBS_API_NAME "pyverbs._core.verbs._C_API"

/* The numbers are those of libibverbs. */
enum {
	PYVERBS_WRITE, PYVERBS_WRITE_WITH_IMM, PYVERBS_SEND, PYVERBS_SEND_WITH_IMM, PYVERBS_READ,
	PYVERBS_COMPARE_SWAP, PYVERBS_FETCH_ADD,
};
enum { PYVERBS_FENCE = 1, PYVERBS_SIGNALED = 2, PYVERBS_SOLICITED = 4, PYVERBS_INLINE = 8 };

/* The negative results that a caller may want to tell from the others. */
enum {
	PYVERBS_CLOSED = -1, PYVERBS_FORKED = -2, PYVERBS_NOT_READY = -4, PYVERBS_FULL = -5, PYVERBS_DEVICE_GONE = -15,
	PYVERBS_FULL_UNSIGNALED = -21,	/* and no completion will ever make room */
};
enum { PYVERBS_MOST_AT_ONCE = 64 };	/* requests in one post_all() */

/* Each is good for as long as the Python object that it came from lives, closed or not. */
typedef struct pv_queue pyverbs_queue;
typedef struct pv_cq pyverbs_cq;

typedef struct {
	uint64_t addr, length;
	uint32_t key;
} pyverbs_buffer;

/* A receive has only the first two. `imm` is a plain number. */
typedef struct {
	uint64_t wr_id;
	pyverbs_buffer local, remote;
	uint64_t operand, swap;
	uint32_t opcode, flags, imm;
} pyverbs_request;

/* As struct ibv_wc, so `imm_data` is in network byte order. */
typedef struct {
	uint64_t wr_id;
	uint32_t status, opcode, vendor_err, byte_len, imm_data, qp_num, src_qp, wc_flags;
	uint16_t pkey_index, slid;
	uint8_t sl, dlid_path_bits;
} pyverbs_wc;

typedef struct {
	int version;

	/* With the GIL. They raise, and return NULL or -1. */
	pyverbs_queue *(*sends)(PyObject *qp);
	pyverbs_queue *(*receives)(PyObject *qp_srq_or_wq);
	pyverbs_cq *(*cq)(PyObject *cq);
	int (*buffer)(PyObject *mr_slice_or_remote, pyverbs_buffer *result);
	int (*check)(int result);	/* raises for a negative result of those below */

	/* Without it. A negative result is an error. `posted` may be NULL. */
	int (*post)(pyverbs_queue *queue, const pyverbs_request *requests, uint32_t count, uint32_t *posted);
	int (*poll)(pyverbs_cq *cq, pyverbs_wc *wcs, int most);
	int (*wait)(pyverbs_cq *cq, pyverbs_wc *wcs, int most, int64_t timeout_ns);	/* 0 if none came */

	/* From version 2 on. With the GIL. */
	PyObject *(*view)(PyObject *buffer_or_tensor);	/* a memoryview of contiguous memory */
	PyObject *(*error)(PyObject *cq, const pyverbs_wc *wc);	/* the CompletionError for a failed completion */
	int (*collect)(PyObject *cq);	/* frees the dropped MRs whose requests poll() has since reaped */

	/* Without it. */
	int (*state)(pyverbs_queue *queue);	/* 0, PYVERBS_CLOSED or PYVERBS_FORKED; takes no lock */
	int (*post_all)(pyverbs_queue *sends, const pyverbs_request *requests, uint32_t count);	/* or none */
	int (*probe)(pyverbs_queue *sends);	/* 1 if a probe went out; if it fails, the receives are flushed */
	int (*arm)(pyverbs_cq *cq);	/* the next completion makes the CQ's channel readable */
	int (*take_event)(pyverbs_cq *cq);	/* from that channel, if there is one */
	/* How long to poll before sleeping, after a wait that spun for `spin_ns`, slept, and took `waited_ns` in all. */
	int64_t (*next_spin)(int64_t spin_ns, int64_t waited_ns);
} pyverbs_api;

static inline const pyverbs_api *pyverbs_import(void)
{
	const pyverbs_api *api = (const pyverbs_api *)PyCapsule_Import(PYVERBS_API_NAME, 0);

	if (api && api->version < PYVERBS_API_VERSION) {
		PyErr_SetString(PyExc_ImportError, "this module was built for a later pyverbs-ng; upgrade that");
		return NULL;
	}
	return api;
}

#endif
