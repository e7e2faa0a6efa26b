/* A user's extension, which calls each member of the C API. Python loads it with ctypes. */
#define PY_SSIZE_T_CLEAN
#include <pyverbs_api.h>

/* Sends `memory` to itself, then adds 5 at `counter`. Returns what the completions say. */
PyObject *exercise(PyObject *qp, PyObject *cq_object, PyObject *memory, PyObject *counter)
{
	const pyverbs_api *api = pyverbs_import();
	pyverbs_request receive = { .wr_id = 1 };
	pyverbs_request sends[2] = {
		{ .wr_id = 2, .opcode = PYVERBS_SEND_WITH_IMM, .imm = 0x01020304 },
		{ .wr_id = 3, .opcode = PYVERBS_FETCH_ADD, .flags = PYVERBS_SIGNALED | PYVERBS_FENCE, .operand = 5 },
	};
	pyverbs_queue *send_queue, *receive_queue;
	pyverbs_cq *cq;
	pyverbs_wc wcs[2], spare, *received, *added;
	uint32_t posted;

	if (!api || !(send_queue = api->sends(qp)) || !(receive_queue = api->receives(qp)) || !(cq = api->cq(cq_object)) ||
	    api->buffer(memory, &receive.local) || api->buffer(counter, &sends[1].remote))
		return NULL;
	sends[0].local = sends[1].local = receive.local;
	if (api->check(api->post(receive_queue, &receive, 1, NULL)) < 0 ||
	    api->check(api->post(send_queue, sends, 2, &posted)) < 0)
		return NULL;
	for (int i = 0; i < 2; i++) {
		int count = api->wait(cq, &wcs[i], 1, 30000000000);

		if (count != 1)
			return api->check(count) < 0 ? NULL : PyErr_Format(PyExc_TimeoutError, "no completion");
	}
	received = &wcs[wcs[0].wr_id != 1];
	added = &wcs[wcs[0].wr_id == 1];
	return Py_BuildValue("Ii(KIIIy#I)(KII)", posted, api->poll(cq, &spare, 1), received->wr_id, received->status,
			     received->opcode, received->byte_len, &received->imm_data, (Py_ssize_t)4, received->qp_num,
			     added->wr_id, added->status, added->opcode);
}
