/*
 * Retention of one table: passes over it, made of steps that are one short transaction each.
 */
#ifndef PGLSN_RETENTION_PASS_H
#define PGLSN_RETENTION_PASS_H

#include "common/clock.h"
#include "retention/mark.h"

typedef struct Pass Pass;

/* For one term of a table. It lives in a memory context of its own, below the current one. */
extern Pass *retention_pass_create(Oid source, uint64 term);
extern void retention_pass_destroy(Pass *pass);

/*
 * Takes a step with a mark that the relay has confirmed, and returns when the next is due. It puts
 * its progress and its errors in shared memory, and raises none.
 */
extern Instant retention_pass_step(Pass *pass, const Mark *mark);

#endif
