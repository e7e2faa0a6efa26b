/* Protection domains, and what a memory key grants. Regions and windows share one table: a key is an
 * index and a tag byte. */
#ifndef SHM_MEMORY_H
#define SHM_MEMORY_H

#include <sys/uio.h>

#include "verbs/verbs.h"

#pragma GCC visibility push(hidden)

#define MAX_KEYS (1 << 20)
#define MAX_DM (1u << 20)
#define WRITE_ACCESS (IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_WRITE | IBV_ACCESS_REMOTE_ATOMIC)

/* What a kernel would hold, and an imported context can find by its handle. */
struct uobject {
	LIST_ENTRY(uobject) entry;
	enum uobject_type { UOBJECT_PD, UOBJECT_DM } type;
	ino_t family;
	uint32_t handle;
	unsigned views, users;
	bool destroyed;
};

/* A view of a domain: the original, an import or a parent domain. */
struct pd {
	struct ibv_pd ibv;
	struct uobject *domain;
	struct ibv_parent_domain_init_attr parent;
	LIST_HEAD(, allocation) allocations;
	unsigned users;
	bool unimported;
};

struct key {
	struct ibv_mw mw;
	struct ibv_pd *pd;
	uint32_t value, access;
	uint64_t start, length;	/* as requests address it */
	uintptr_t memory;
	bool unpinned;		/* its pages may be missing at any access */
	struct uobject *block;	/* the device memory that it lies in */
	struct iovec mapping;	/* of a dma-buf */
	unsigned windows;	/* bound to this region */
	bool is_window;
	struct key *region;	/* of a window, while it is bound */
	struct qp *qp;		/* of a type 2 window, while it is bound */
};

extern struct key_table { struct key **slots; uint32_t size, used, cursor; } key_table;

static inline bool same_domain(const struct ibv_pd *a, const struct ibv_pd *b) { return a->handle == b->handle; }

/* uobject.c */
struct uobject *uobject_new(struct ibv_context *context, enum uobject_type type, size_t size);
struct uobject *uobject_find(struct ibv_context *context, enum uobject_type type, uint32_t handle);
int uobject_destroy(struct uobject *uobject);
void uobject_drop_view(struct uobject *uobject);

/* domain.c. The buffer_* calls suspend the lock while a parent domain's allocator runs. */
void pd_use(struct ibv_pd *pd, int change);
void *buffer_new(struct ibv_pd *pd, size_t count, size_t size, enum buffer_type type);
void buffer_free(struct ibv_pd *pd, void *memory);
VERB(alloc_td); VERB(dealloc_td); VERB(alloc_parent_domain);

/* key.c */
struct key *key_new(struct ibv_pd *pd);
void key_free(struct key *key);
struct key *key_slot(uint32_t value);	/* whatever its tag */
struct key *key_find(struct ibv_pd *pd, uint32_t value);
char *key_translate(const struct key *key, uint64_t addr, uint64_t length, unsigned access);
void *remote_memory(struct qp *qp, const struct packet *packet, uint32_t offset, uint32_t size, unsigned access);
const void *sge_contiguous(struct ibv_pd *pd, const struct ibv_sge *sge, uint32_t count, uint64_t offset, uint32_t size);
bool sge_gather(struct ibv_pd *pd, const struct ibv_sge *sge, uint32_t count, uint64_t offset, void *to, uint32_t size);
bool sge_scatter(struct ibv_pd *pd, const struct ibv_sge *sge, uint32_t count, uint64_t offset, const void *from,
		 uint32_t size);
void place(void *to, const void *from, size_t size);

/* fault.c. Registered memory is only ever touched through try_access(), which is false if it is gone. */
typedef void memory_access(void *to, const void *from, size_t size);
bool try_access(memory_access *access, void *to, const void *from, size_t size);
void catch_faults(void);
void unblock_faults(void);	/* in this thread; needs no lock */

/* region.c, device_memory.c and pages.c */
int check_access(unsigned access);
struct ibv_mr *region_new(struct ibv_pd *pd, void *addr, const struct key *wanted);
bool fault_in(uintptr_t addr, size_t length, bool writable);	/* needs no lock */
VERB(alloc_dm); VERB(free_dm); VERB(reg_dm_mr); VERB(advise_mr);

/* window.c */
struct ibv_mw *alloc_mw(struct ibv_pd *pd, enum ibv_mw_type type);
int dealloc_mw(struct ibv_mw *mw);
int bind_mw(struct ibv_qp *qp, struct ibv_mw *mw, struct ibv_mw_bind *bind);
bool window_bind(struct qp *qp, const struct send_wqe *send);
bool window_invalidate(struct qp *qp, uint32_t key);
void windows_release(struct qp *qp);

#pragma GCC visibility pop
#endif
