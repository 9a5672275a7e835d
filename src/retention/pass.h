/*
 * Retention of one table: passes over it, made of steps that are one short transaction each.
 */
#ifndef PGLSN_RETENTION_PASS_H
#define PGLSN_RETENTION_PASS_H

#include "common/clock.h"
#include "retention/scan.h"

typedef struct Pass Pass;

/* For one term of a table. The pass has a memory context of its own, below the current one. */
extern Pass *retention_pass_create(Oid source, uint64 term);
extern void retention_pass_destroy(Pass *pass);

/*
 * Takes a step, and returns when the next is due. The relay must have confirmed the cutoff.
 * Progress and errors go to shared memory; no error is raised.
 */
extern Instant retention_pass_step(Pass *pass, const Cutoff *cutoff);

#endif
