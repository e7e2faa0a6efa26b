# The C headers of this folder, where each name is explained.

from libc.stdint cimport int64_t, uint32_t, uint64_t
from posix.uio cimport iovec

from pyverbs.capi cimport pyverbs_api, pyverbs_buffer, pyverbs_cq, pyverbs_queue, pyverbs_request, pyverbs_wc

cdef extern from "conn.h" nogil:
    const int64_t FOREVER

    enum:
        BODY_SIZE, CREDITS, FEW_PARTS, SMALL_LIMIT, WINDOW, SLOT_SIZE, WR_REQUEST
        CHANNEL_FD, CM_FD, TIMER_FD, READY_FD
        C_MOST_INLINE "MOST_INLINE", C_MOST_REQUESTS "MOST_REQUESTS", C_SEND_DEPTH "SEND_DEPTH"
        C_REVISION "REVISION", RECEIVES_0, RECEIVES_1

    enum conn_status:
        CONN_DONE, CONN_WAIT, CONN_WAIT_MESSAGE, CONN_WAIT_TURN
        CONN_LARGE, CONN_TOO_SHORT, CONN_NO_STAGING, CONN_BROKEN
        CONN_FAILED, CONN_CLOSED, CONN_PEER_CLOSED, CONN_FULL_UNSIGNALED, CONN_REENTERED, CONN_REFUSED

    enum conn_failure:
        HEALTHY, FAILED_PROTOCOL, FAILED_COMPLETION, FAILED_VERB, FAILED_STRAY_RECEIVE, FAILED_STRAY_POLL
        FAILED_NO_MEMORY, FAILED_DISCONNECTED, FAILED_DEVICE_REMOVED, FAILED_ABANDONED

    struct piece:
        uint64_t addr
        uint32_t length, rkey

    struct protocol:
        uint32_t revision, offers_taken
        char fault[1]

    struct conn_memory:
        char receives[1]
        char staging[1]
        char bounce[1]

    struct c_call "call":
        int64_t timeout, deadline
        bint late, holds, staging_refused
        int result
        uint32_t request

    struct first_message:
        uint64_t size, number, started
        uint32_t fetches, offered
        bint committed

    struct c_conn "conn":
        const pyverbs_api *api
        pyverbs_queue *sends
        pyverbs_queue *receives
        pyverbs_cq *cq
        conn_memory *memory
        uint32_t key, max_inline
        bint completes_when_sent, closing, stopped, disconnected
        int fds[4]
        int64_t keepalive
        conn_failure failure
        pyverbs_wc failed_wc
        int failed_result
        protocol protocol

    uint64_t wr_id_of(uint32_t kind, int high, int low)
    pyverbs_buffer conn_buffer(const c_conn *conn, const void *start, uint64_t length)

    void conn_init(c_conn *conn, uint64_t max_message_size)
    void conn_destroy(c_conn *conn)
    void conn_add_receives(c_conn *conn, const pyverbs_buffer *memory, uint32_t first)
    bint conn_add_staging(c_conn *conn, const pyverbs_buffer *memory)
    void conn_break(c_conn *conn, conn_failure failure)
    void conn_disconnected(c_conn *conn)
    void conn_stop(c_conn *conn)
    uint32_t conn_count_taken(c_conn *conn)
    void conn_leave(c_conn *conn, c_call *call)

    conn_status conn_send(c_conn *conn, c_call *call, const iovec *parts, uint64_t size)
    conn_status conn_announce(c_conn *conn, c_call *call, uint64_t size)
    conn_status conn_may_offer(c_conn *conn, c_call *call, uint32_t *offers_out)
    conn_status conn_offer(c_conn *conn, c_call *call, const piece *piece)
    conn_status conn_commit(c_conn *conn, c_call *call)
    conn_status conn_receive(c_conn *conn, c_call *call, char *to, uint64_t room, bint exact, first_message *first)
    conn_status conn_fetch(c_conn *conn, c_call *call, uint64_t number, const pyverbs_buffer *to)
    conn_status conn_take_large(c_conn *conn, c_call *call)
    conn_status conn_fetching(c_conn *conn, c_call *call)
    bint conn_delivers(c_conn *conn, uint64_t number, first_message *first)
    conn_status conn_close(c_conn *conn, c_call *call)
    conn_status conn_request(c_conn *conn, c_call *call, const pyverbs_request *request, uint64_t *value)
    conn_status conn_completion(c_conn *conn, c_call *call, pyverbs_wc *wc)

    int64_t conn_now()
    bint conn_wait(c_conn *conn, c_call *call)
    bint conn_spin(c_conn *conn, c_call *call)
    bint conn_begin_sleep(c_conn *conn, c_call *call)
    void conn_end_sleep(c_conn *conn)
    void conn_take_event(c_conn *conn)
    bint conn_ready(c_conn *conn, int *monitor)
    int conn_fileno(c_conn *conn)
    bint conn_tick(c_conn *conn, uint64_t *unused_staging)
    void conn_force_probe(c_conn *conn)
    void conn_release_descriptors(c_conn *conn)
