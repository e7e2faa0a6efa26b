# The C headers of this folder, where each name is explained.

from libc.stdint cimport int32_t, int64_t, uint8_t, uint16_t, uint32_t, uint64_t
from libibverbs cimport *
from pyverbs._core.base.base cimport pthread_mutex_t, pv_handle, pv_lock, pv_verbs
from pyverbs._core.providers.vendors cimport pv_efadv_cq, pv_efadv_qp, pv_mlx5dv_qp_ex

cdef extern from "datapath/keys.h" nogil:
    struct pv_span:
        uint64_t base, length
        uint32_t key
        bint writable, mapped, foreign

    struct pv_region:
        pv_span span
        pv_handle *handle

    struct pv_keys:
        pass

    bint pv_keys_init(pv_keys *keys)
    void pv_keys_free(pv_keys *keys)
    void pv_keys_add(pv_keys *keys, pv_region *region)
    void pv_keys_remove(pv_keys *keys, pv_region *region)
    bint pv_is_registered(pv_keys *keys, uint64_t address, uint64_t length)

cdef extern from "datapath/queue.h" nogil:
    enum:
        PV_QPT_SRD, PV_QPT_DCI, PV_QPT_DCT, PV_ANY_RKEY

    struct pv_cq
    struct pv_link

    struct pv_waiter:
        uint64_t wr_id
        int result
        ibv_wc wc

    struct pv_queue:
        const pv_handle *handle
        ibv_qp *qp
        ibv_srq *srq
        ibv_wq *wq
        ibv_qp_ex *qp_ex
        pv_cq *cq
        pv_keys *keys
        uint32_t depth, max_sge, max_read_sge, max_inline, max_message, opcodes, srqn
        bint receives, datagram, xrc, signals_all, probe_slot, scatters, unordered, needs_sge, wr_lists_broken
        bint any_order, addressed
        uint32_t raw_qp_num, max_send, inline_opcodes
        ibv_sge no_data
        pv_mlx5dv_qp_ex *dci
        pv_efadv_qp *efa_qp
        int32_t *cq_room
        pv_queue *partner
        pv_lock lock
        uint8_t first_error
        uint32_t resets, hidden_failures
        ibv_wc hidden_failure
        pv_link **released

    bint pv_queue_allocate(pv_queue *queue)
    void pv_queue_free(pv_queue *queue)
    uint32_t pv_in_flight(const pv_queue *queue)
    bint pv_will_drain(const pv_queue *queue)
    bint pv_probing(const pv_queue *queue)
    bint pv_hidden_failed(const pv_queue *queue, uint32_t before)
    bint pv_take_activity(pv_queue *queue)

cdef extern from "datapath/post.h" nogil:
    enum:
        PV_WR_FLUSH, PV_WR_ATOMIC_WRITE, PV_WR_BIND_TYPE_1

    struct pv_wr_extra:
        const pv_handle *mw
        const pv_handle *mr
        uint64_t address, length
        uint32_t access
        void *header
        uint16_t header_size, mss

    enum pv_key_check:
        PV_ANY_KEY, PV_KNOWN_KEY, PV_HELD_BUFFER, PV_OWN_INLINE

    struct pv_request:
        uint64_t wr_id, remote_addr, compare_add, swap
        ibv_sge *sges
        const pv_handle *ah
        const pv_wr_extra *extra
        uint32_t num_sge, opcode, flags, imm, rkey, remote_qpn, remote_qkey, remote_srqn
        uint64_t dc_key
        uint8_t hints
        uint16_t stream

    const pv_handle pv_foreign_ah

    struct pv_post_status:
        uint32_t posted, sge
        int error

    uint32_t pv_opcodes(int qp_type, uint64_t send_ops, bint tso)
    void pv_request_init(pv_request *request, uint64_t wr_id, ibv_sge *sges)
    uint64_t pv_send_ops(uint32_t opcodes, bint atomics)
    uint64_t pv_every_send_op(int qp_type, bint atomics)
    void pv_choose_paths(pv_queue *queue, uint64_t send_ops, bint inline_writes)
    uint32_t pv_longest(const pv_queue *queue, uint32_t opcode)
    void pv_set_peer(pv_queue *queue, ibv_ah *ah, uint32_t qpn, uint64_t key)
    int pv_post(pv_queue *queue, const pv_request *requests, uint32_t count, pv_key_check key_check,
                pv_post_status *report)
    int pv_post_one_send(pv_queue *queue, const pv_request *request, pv_key_check key_check, pv_post_status *report)
    int pv_post_whole(pv_queue *queue, const pv_request *requests, uint32_t count, pv_key_check key_check,
                      pv_post_status *report, uint32_t *fault)
    bint pv_post_probe(pv_queue *queue)

cdef extern from "queues/tags.h" nogil:
    int pv_post_tags(pv_queue *queue, ibv_ops_wr *ops, uint32_t count, pv_post_status *report)

cdef extern from "device/events.h" nogil:
    struct pv_event_state:
        uint32_t events, fault
        pv_event_state *channel

    struct pv_table:
        pv_queue **queues

    struct pv_event:
        uint64_t element
        uint32_t type

    struct pv_device:
        const pv_verbs *verbs
        ibv_context *context
        pthread_mutex_t lock, srqs_lock
        pv_event_state event_state
        pv_table srqs
        pv_link *released

    void pv_never_block(int fd)
    void pv_wake(pv_device *device, const pv_event_state *subject)
    void pv_free_sleepers(pv_device *device)
    void pv_read_async_events(pv_device *device)
    bint pv_claim_event(pv_device *device, pv_event_state *event_state)
    void pv_request_event(pv_device *device, pv_event_state *event_state)

cdef extern from "datapath/poll.h" nogil:
    struct pv_extras:
        uint64_t timestamp, wallclock
        ibv_wc_tm_info tm
        uint32_t flow_tag
        uint16_t cvlan
        ibv_gid sgid
        bint has_sgid, unsolicited

    struct pv_backlog:
        void *entries

    struct pv_cq:
        bint has_tags, has_strays, probes_waiting
        pv_efadv_cq *efa_cq
        uint64_t efa_flags
        int32_t room
        ibv_cq_ex *ex
        uint64_t wc_flags
        pv_handle *handle
        pv_device *device
        ibv_cq *cq
        pv_event_state event_state
        pv_lock lock
        pv_table table
        pv_backlog backlog

    bint pv_attach(pv_cq *cq, pv_queue *queue)
    void pv_clear_wcs(ibv_wc *wcs, int count)
    int pv_poll(pv_cq *cq, ibv_wc *wcs, int max)
    int pv_poll_uncleared(pv_cq *cq, ibv_wc *wcs, int max)
    int pv_poll_extended(pv_cq *cq, ibv_wc *wc, pv_extras *extras)
    uint64_t pv_readable(const ibv_cq_ex *cq)
    bint pv_attach_srq(pv_device *device, pv_queue *queue)
    void pv_detach_srq(pv_device *device, pv_queue *queue)
    void pv_drain_closing(pv_cq *cq, pv_queue *queue)
    void pv_drain(pv_cq *cq, pv_queue *queue)
    void pv_discard_flushes(pv_queue *queue)
    void pv_await_flush(pv_queue *queue)
    void pv_clear_resets(pv_cq *cq)
    void pv_forget_failures(pv_cq *cq, uint32_t qp_num)
    void pv_reset_queue(pv_cq *cq, pv_queue *queue, bint detach)

cdef extern from "datapath/wait.h" nogil:
    const int64_t PV_FOREVER, PV_PROBING_SLICE_NS

    struct pv_wait:
        int64_t timeout, spin, started, slept_until

    int pv_wait_completions(pv_cq *cq, ibv_wc *wcs, int max, pv_wait *wait)
    int pv_wait_uncleared(pv_cq *cq, ibv_wc *wcs, int max, pv_wait *wait)
    int pv_wait_request(pv_cq *cq, pv_waiter *waiter, pv_wait *wait)
    int pv_wait_event(pv_cq *cq, pv_wait *wait)
    int pv_wait_any_event(pv_handle *handle, pv_device *device, pv_event_state *channel, uint32_t seen, pv_wait *wait,
                          const pv_event_state **event)
    int pv_wait_async_event(pv_handle *handle, pv_device *device, pv_event *event, pv_wait *wait)

cdef extern from "datapath/chain.h" nogil:
    struct pv_chain_entry:
        pass

    struct pv_slot:
        pass

    struct pv_chain:
        pv_chain_entry *entries
        pv_slot *slots
        uint32_t count

    void pv_chain_build(pv_chain *chain, const pv_request *requests, uint32_t count)
    int pv_post_chain(pv_queue *queue, pv_chain *chain, const pv_request *requests, pv_post_status *report)

cdef extern from "datapath/transfer.h" nogil:
    struct pv_transfer:
        const pv_request *requests
        uint32_t count, posted, fault, resets, failures

    void pv_leave_transfer(pv_queue *queue, pv_cq *cq, pv_transfer *transfer)
    void pv_end_turn(pv_queue *queue, const pv_transfer *transfer)
    int pv_run_transfer(pv_queue *queue, pv_cq *cq, pv_transfer *transfer, pv_wait *wait, pv_post_status *report)

cdef extern from "datapath/pages.h" nogil:
    enum:
        PV_DRAINED
        PV_FAILED

    struct pv_run:
        uint64_t local, remote, count

    struct pv_paged_array:
        uint64_t local, remote, page_size
        uint32_t lkey, rkey
        const pv_handle *mr

    struct pv_page_transfer:
        pv_queue *queue
        const pv_paged_array *array
        const pv_run *runs
        const pv_run *end
        uint64_t posted, completed, stop, requests
        uint32_t waiters
        bint reads_behind
        int result
        pv_post_status report
        pv_request request

    void pv_init_pages(pv_page_transfer *transfer, pv_queue *queue, uint32_t opcode)
    int64_t pv_merge_pages(const uint64_t *local, const uint64_t *remote, size_t count, uint64_t local_count,
                           uint64_t remote_count, pv_run *runs)
    void pv_seek_page(pv_page_transfer *transfer, uint64_t pages)
    int pv_step_pages(pv_page_transfer *transfer)
    void pv_cancel_pages(pv_page_transfer *transfer)
    int pv_run_pages(pv_page_transfer **transfers, size_t count, pv_wait *wait, const char *leave)

cdef extern from "datapath/await.h" nogil:
    int pv_post_awaited(pv_queue *queue, pv_request *request, pv_key_check key_check, pv_waiter *waiter,
                        pv_post_status *report)
    pv_waiter *pv_move_waiter(pv_queue *queue, const pv_waiter *waiter)
    bint pv_stop_awaiting(pv_queue *queue, pv_waiter *waiter)
    void pv_abandon_waiter(pv_queue *queue, pv_waiter *waiter)

cdef extern from "datapath/hold.h":
    size_t pv_end_uses(pv_keys *keys, pv_handle *handle, void *keep)
    int pv_hold_for_all(pv_queue *queue, void *keep)
    void pv_end_queue(pv_queue *queue)
    bint pv_any_released(const pv_device *device)
    void *pv_next_released(pv_device *device)
