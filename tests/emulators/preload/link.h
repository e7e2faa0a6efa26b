/* A process's connection to the mock kernel. */
#pragma once
#include "protocol.h"

#pragma GCC visibility push(hidden)
/* Returns 0 or an errno. A descriptor that came with the reply is put in `*fd`, and otherwise -1. */
int link_call(const struct request *request, struct reply *reply, int *fd);
bool link_is_up(void);
const void *link_doorbells(void);	/* NULL unless the adapter is to run unasked */

/* In the adapter's folder: whether the process has rung a doorbell in this page since the last call. */
bool doorbells_rung(void *page);
#pragma GCC visibility pop

void mock_step(void);
