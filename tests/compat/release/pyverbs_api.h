/* Posting to and polling pyverbs objects from C or Cython, without the GIL and with every check of the binding.
 * Needs only Python.h. docs/cython.md explains it. */
#ifndef PYVERBS_API_H
#define PYVERBS_API_H

#include <Python.h>
#include <stdint.h>

/* A later version only adds members at the end of the table. */
#define PYVERBS_API_VERSION 1
#define PYVERBS_API_NAME "pyverbs._core.verbs._C_API"

/* The numbers are those of libibverbs. */
enum {
	PYVERBS_WRITE, PYVERBS_WRITE_WITH_IMM, PYVERBS_SEND, PYVERBS_SEND_WITH_IMM, PYVERBS_READ,
	PYVERBS_COMPARE_SWAP, PYVERBS_FETCH_ADD,
};
enum { PYVERBS_FENCE = 1, PYVERBS_SIGNALED = 2, PYVERBS_SOLICITED = 4, PYVERBS_INLINE = 8 };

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
