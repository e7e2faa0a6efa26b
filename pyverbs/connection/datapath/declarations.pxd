# The C headers of this folder, where each name is explained.

from libc.stdint cimport int64_t, uint32_t, uint64_t
from posix.uio cimport iovec

from pyverbs.capi cimport pyverbs_api, pyverbs_buffer, pyverbs_cq, pyverbs_queue, pyverbs_request, pyverbs_wc

cdef extern from "link.h" nogil:
    const int64_t FOREVER

    enum:
        BODY_SIZE, CREDITS, FEW_PARTS, SMALL_LIMIT, WINDOW, SLOT_SIZE, WR_REQUEST
        CHANNEL_FD, CM_FD, TIMER_FD, READY_FD
        C_MOST_INLINE "MOST_INLINE", C_MOST_REQUESTS "MOST_REQUESTS", C_SEND_DEPTH "SEND_DEPTH"
        C_REVISION "REVISION", RECEIVES_0, RECEIVES_1

    enum link_status:
        LINK_DONE, LINK_WAIT, LINK_WAIT_MESSAGE, LINK_WAIT_TURN
        LINK_LARGE, LINK_TOO_SHORT, LINK_NO_STAGING, LINK_BROKEN
        LINK_FAILED, LINK_CLOSED, LINK_PEER_CLOSED, LINK_JAMMED, LINK_REENTERED, LINK_REFUSED

    enum link_failure:
        HEALTHY, FAILED_PROTOCOL, FAILED_COMPLETION, FAILED_VERB, FAILED_STRAY_RECEIVE, FAILED_STRAY_POLL
        FAILED_NO_MEMORY, FAILED_DISCONNECTED, FAILED_DEVICE_REMOVED, FAILED_ABANDONED

    struct piece:
        uint64_t addr
        uint32_t length, rkey

    struct protocol:
        uint32_t revision, returned
        char fault[1]

    struct link_memory:
        char receives[1]
        char staging[1]
        char bounce[1]

    struct c_call "call":
        int64_t timeout, deadline
        bint late, holds, cramped
        int result
        uint32_t request

    struct first_message:
        uint64_t size, number, started
        uint32_t fetches, offered
        bint committed

    struct c_link "link":
        const pyverbs_api *api
        pyverbs_queue *sends
        pyverbs_queue *receives
        pyverbs_cq *cq
        link_memory *memory
        uint32_t key, max_inline
        bint confirms, closing, stopped, disconnected
        int fds[4]
        int64_t keepalive
        link_failure failure
        pyverbs_wc failed_wc
        int failed_result
        protocol protocol

    uint64_t wr_id_of(uint32_t kind, int high, int low)
    pyverbs_buffer link_buffer(const c_link *link, const void *start, uint64_t length)

    void link_init(c_link *link, uint64_t max_message_size)
    void link_destroy(c_link *link)
    void link_add_receives(c_link *link, const pyverbs_buffer *memory, uint32_t first)
    bint link_add_staging(c_link *link, const pyverbs_buffer *memory)
    void link_break(c_link *link, link_failure failure)
    void link_disconnected(c_link *link)
    void link_stop(c_link *link)
    uint32_t link_take_returned(c_link *link)
    void link_leave(c_link *link, c_call *call)

    link_status link_send(c_link *link, c_call *call, const iovec *parts, uint64_t size)
    link_status link_announce(c_link *link, c_call *call, uint64_t size)
    link_status link_may_offer(c_link *link, c_call *call, uint32_t *loans)
    link_status link_offer(c_link *link, c_call *call, const piece *piece)
    link_status link_commit(c_link *link, c_call *call)
    link_status link_receive(c_link *link, c_call *call, char *to, uint64_t room, bint exact, first_message *first)
    link_status link_fetch(c_link *link, c_call *call, uint64_t number, const pyverbs_buffer *to)
    link_status link_take_large(c_link *link, c_call *call)
    link_status link_fetching(c_link *link, c_call *call)
    bint link_delivers(c_link *link, uint64_t number, first_message *first)
    link_status link_close(c_link *link, c_call *call)
    link_status link_request(c_link *link, c_call *call, const pyverbs_request *request, uint64_t *value)
    link_status link_completion(c_link *link, c_call *call, pyverbs_wc *wc)

    int64_t link_now()
    bint link_wait(c_link *link, c_call *call)
    bint link_spin(c_link *link, c_call *call)
    bint link_begin_sleep(c_link *link, c_call *call)
    void link_end_sleep(c_link *link)
    void link_take_event(c_link *link)
    bint link_ready(c_link *link, int *monitor)
    int link_fileno(c_link *link)
    bint link_tick(c_link *link, uint64_t *unused_staging)
    void link_suspect(c_link *link)
    void link_release_descriptors(c_link *link)
