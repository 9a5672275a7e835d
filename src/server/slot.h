/*
 * This server's replication slots, read from its shared memory.
 */
#ifndef PGLSN_SLOT_H
#define PGLSN_SLOT_H

#include "access/xlogdefs.h"

typedef struct SlotInfo
{
	Oid database; /* invalid for a physical slot */
	char plugin[NAMEDATALEN];
	int active_pid;
	XLogRecPtr confirmed_lsn; /* invalid while the slot is being made */
	XLogRecPtr restart_lsn;
	bool temporary;
	bool failover;
	bool synced;			 /* it began as a copy of a primary's */
	const char *invalidated; /* the cause, or NULL */
} SlotInfo;

/* False if there is no such slot. Needs neither a database nor a transaction. */
extern bool slot_inspect(const char *name, SlotInfo *info);

/* Drops the slot if it exists. False if it is in use. */
extern bool slot_try_drop(const char *name);

/* A legal name for a new slot of this database that no other database's slot has. */
extern char *slot_default_name(const char *database);

/* The temporary slot that the relay with this process id keeps while it awaits the extension. */
#define SLOT_BOOTSTRAP_PREFIX "pglsn_kafka_reserve_"
extern char *slot_bootstrap_name(int pid);

/* Making a database's first slot from the bootstrap slot takes two for a moment. */
#define SLOTS_TO_MAKE_ONE 2
extern int slot_count_free(void);

#endif
