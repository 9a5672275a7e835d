/*
 * The parts of check(). Each adds at least one row under its own name, or raises an error, which
 * becomes its row. None may assume that a relay runs, that the library is preloaded, or that
 * another part has succeeded.
 */
#ifndef PGLSN_CHECK_CHECK_H
#define PGLSN_CHECK_CHECK_H

#include "nodes/execnodes.h"

#include "server/sql.h"
#include "server/shared.h"
#include "settings/settings.h"
#include "server/slot.h"
#include "upstream/remote/visit.h"

#define THEN_RELOAD " SELECT pg_reload_conf();"
#define THEN_RESTART " -- then restart the server"

typedef struct Check
{
	ReturnSetInfo *result;
	const char *name; /* of the part that is running */

	const RelaySettings *settings;
	const char *database;
	const RelayStatus *relay; /* NULL if this database has none */
	const char *installation; /* the column status of pglsn_kafka.installation */
	const char *slot_name;
	const SlotInfo *slot; /* NULL if the slot does not exist */
	const char *plugin;

	/* Of the server that has the slot */
	Oid upstream_database;
	XLogRecPtr wal_end;
	int wal_limit_mb;
	int idle_timeout;
	const RemoteVisit *remote; /* once check_remote_login() has got that far */
	const RemoteCatalog *remote_catalog;

	bool needs_walsender; /* as check_workers() found */
	const char *role;	  /* that the relay logs in as; NULL until a login has succeeded */
	Bytes policies;		  /* as check_brokers() found them for check_captured_topics() */
} Check;

extern void check_ok(Check *check, const char *detail, ...) pg_attribute_printf(2, 3);
extern void check_warning(Check *check, const char *hint, const char *detail, ...)
	pg_attribute_printf(3, 4);
extern void check_error(Check *check, const char *hint, const char *detail, ...)
	pg_attribute_printf(3, 4);

/* The row for a slot in synchronized_standby_slots that no standby is using. */
extern void check_idle_standby(Check *check, const char *slot);

/* A row for each Problem. Returns whether there are any. */
extern bool check_risks(Check *check, const List *risks);

/* The first value of a query's first row, or NULL. The arguments are those of sql(). */
#define check_value(...) sql_value(sql(__VA_ARGS__))

/* One of the server's settings, or NULL if this version lacks it. */
extern const char *check_setting(const char *name);

/* Whether pglsn_kafka.databases has this name. */
extern bool check_is_listed(const char *database);

/* server.c */
extern void check_preload(Check *check);
extern void check_database(Check *check);
extern void check_wal_level(Check *check);
extern void check_settings(Check *check);
extern void check_secrets(Check *check);
extern void check_workers(Check *check);
extern void check_http(Check *check);
extern void check_version(Check *check);
extern void check_privileges(Check *check);
extern void check_publications(Check *check);

/* replication.c */
extern void check_wal_senders(Check *check);
extern void check_login(Check *check);
extern void check_plugin(Check *check);
extern void check_plugin_allowed(Check *check);
extern void check_synchronous_standby(Check *check);
extern void check_failover(Check *check);

/* remote.c */
extern void check_remote_login(Check *check);
extern void check_remote_plugin(Check *check);
extern void check_remote_tables(Check *check);
extern void check_remote_publication(Check *check);
extern void check_remote_synchronous(Check *check);
extern void check_remote_failover(Check *check);
extern void check_remote_leftovers(Check *check);

/* slots.c */
extern void check_free_slots(Check *check);
extern void check_slot(Check *check);
extern void check_start_lsn(Check *check);
extern void check_idle_timeout(Check *check);
extern void check_retained_wal(Check *check);
extern void check_orphaned_slots(Check *check);

/* tables.c */
extern void check_tables(Check *check);
extern void check_recorded_tables(Check *check);

/* captures.c */
extern void check_captures(Check *check);
extern Bytes check_captured_topics(const Check *check);
extern void check_capture_topics(Check *check);

/* delivery.c */
extern void check_registry(Check *check);
extern void check_retention(Check *check);
extern void check_sender(Check *check);
extern void check_brokers(Check *check);
extern void check_copies(Check *check);
extern void check_dead_letters(Check *check);
extern void check_relay(Check *check);

#endif
