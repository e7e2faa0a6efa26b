# cython: language_level=3, freethreading_compatible=True
"""Writes and waits for each completion, with no Python and no GIL in the loop."""

from libc.string cimport memset

from pyverbs.capi cimport PYVERBS_SIGNALED, PYVERBS_WRITE, pyverbs_api, pyverbs_import, pyverbs_request, pyverbs_wc

cdef const pyverbs_api *api = pyverbs_import()


def write_many(qp, local, remote, long count):
    """Returns how many of the writes succeeded."""
    cdef pyverbs_request request
    cdef pyverbs_wc wc
    cdef long done = 0
    cdef int result = 0
    memset(&request, 0, sizeof(request))
    request.opcode, request.flags = PYVERBS_WRITE, PYVERBS_SIGNALED
    api.buffer(local, &request.local)
    api.buffer(remote, &request.remote)
    sends, cq = api.sends(qp), api.cq(qp.send_cq)
    with nogil:
        while done < count:
            result = api.post(sends, &request, 1, NULL) or api.wait(cq, &wc, 1, 30_000_000_000)
            if result <= 0 or wc.status:
                break
            done += 1
    api.check(result)
    return done
