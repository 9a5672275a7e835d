/*
 * This server's replication slots, read from its shared memory.
 */
#ifndef PGLSN_SERVER_SLOT_H
#define PGLSN_SERVER_SLOT_H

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

/* Lets MyReplicationSlot move to `lsn`, if that is not back. */
extern void slot_confirm_own(XLogRecPtr lsn);

/* The same for a slot that nobody reads. It passes over one that is gone, invalid or in use. */
extern void slot_confirm(const char *name, XLogRecPtr lsn);

/* These raise an error if the slot is in use. Their changes are on disk when they return. */
extern void slot_enable_failover(const char *name);
extern void slot_change_plugin(const char *name, const char *plugin);

/* The value of SLOT_PLUGIN_SETTING that would allow `plugin` too; NULL if this server lacks it. */
#define SLOT_PLUGIN_SETTING "output_plugin_libraries"
extern char *slot_plugins_with(const char *plugin);

/* Raises an error unless wal2json can be loaded. The remark goes at the end of the hint. */
extern void slot_require_wal2json(const char *remark);

/* Adds the plugin to SLOT_PLUGIN_SETTING, for the rest of this worker's life. */
extern void slot_allow_plugin(const char *plugin);

/* A legal name for a new slot of this database that no other database's slot has. */
extern char *slot_default_name(const char *database);

/* The temporary slot that the relay with this process id keeps while it awaits the extension. */
#define SLOT_BOOTSTRAP_PREFIX "pglsn_kafka_reserve_"
extern char *slot_bootstrap_name(int pid);

/* Making a database's first slot from the bootstrap slot takes two for a moment. */
#define SLOTS_TO_MAKE_ONE 2
#define SLOT_SHORTAGE_HINT                                                                          \
	"Raise max_replication_slots and restart the server, or drop an unused slot. Making the first " \
	"slot takes two for a moment."
extern int slot_count_free(void);

#endif
