/*
 * The parts of check() that look at a remote server. They share one connection.
 */
#include "postgres.h"

#include "access/timeline.h"
#include "miscadmin.h"
#include "utils/builtins.h"

#include "catalog/risks.h"
#include "check/check.h"
#include "common/clock.h"
#include "upstream/remote/doubt.h"
#include "upstream/remote/publication.h"
#include "upstream/remote/route_note.h"

#define TIMEOUT_MS 4000

static Instant deadline;

static void
watch_time(void)
{
	if (clock_now() > deadline)
		PROBLEM_RAISE(REMOTE_CHECK_SLOW, TIMEOUT_MS / 1000);
}

static const char *
remote_setting(const RemoteVisit *visit, const char *name)
{
	return sql_value(connection_query(visit->server->sql,
									  "SELECT setting FROM pg_settings WHERE name = $1", name));
}

void
check_remote_login(Check *check)
{
	RemoteVisit *visit = palloc(sizeof(RemoteVisit));
	PGconn *libpq;
	const char *limit, *timeout;

	deadline = clock_after(clock_now(), TIMEOUT_MS);
	remote_visit_begin(visit, watch_time);
	limit = remote_setting(visit, "max_slot_wal_keep_size");
	timeout = remote_setting(visit, "idle_replication_slot_timeout");
	check->slot_name = visit->slot;
	check->slot = visit->status.has_slot ? &visit->status.slot : NULL;
	check->plugin = visit->plugin;
	check->wal_end = visit->status.wal_end;
	check->wal_limit_mb = atoi(limit);
	check->idle_timeout = timeout ? atoi(timeout) : 0;
	check->upstream_database = visit->server->database;
	check->remote_catalog = remote_catalog_read(visit->server, visit->rules, visit->state.tables);
	check->remote = visit;
	if (!remote_visit_is_to_known_server(visit) && visit->state.incarnation)
		check_error(check, "Correct pglsn_kafka.remote, or SELECT pglsn_kafka.reset_slot();",
					"this is not the cluster and database that the relay has read");
	libpq = visit->server->sql->libpq;
	check_ok(check, "role \"%s\" can log in for replication to PostgreSQL %d%s, %s TLS%s",
			 PQuser(libpq), visit->server->version / 10000,
			 visit->server->is_standby ? ", a standby" : "", PQsslInUse(libpq) ? "with" : "without",
			 visit->server->sql->is_indirect ? ", through a pooler or proxy" : "");
}

void
check_remote_plugin(Check *check)
{
	if (check->remote->status.sends_prepared)
		remote_refuse_two_phase(check->slot_name);
	if (publication_is_read_by(check->plugin) || strcmp(check->plugin, "wal2json") == 0)
		check_ok(check, "the relay reads the output plugin %s", check->plugin);
	else if (check->slot)
		check_error(check, "Set pglsn_kafka.slot to another name.",
					"slot \"%s\" uses the output plugin \"%s\", which the relay cannot read",
					check->slot_name, check->plugin);
	else
		check_error(check, "ALTER SYSTEM RESET pglsn_kafka.decoder;" THEN_RELOAD,
					"the native decoder cannot read a remote server");
}

void
check_remote_tables(Check *check)
{
	const TableRules *rules = check->remote->rules;
	bool found = check_risks(check, remote_catalog_risks(rules, check->remote_catalog,
														 !publication_is_read_by(check->plugin)));

	check_risks(check, remote_doubt_risks(rules, &check->remote->state));
	check_risks(check, route_note_risks(check->remote->server, check->remote->slot,
										route_note_needed(rules, check->remote->server,
														  check->remote_catalog, check->plugin)));
	foreach_ptr(const RemoteTable, table, check->remote_catalog->tables)
	{
		if (table->owner != table)
			continue;
		check_ok(check, "%s of the remote server is listed%s", description_name(table->description),
				 table->description->route->automatic ? "" : " by its route");
		found = true;
	}
	if (!found)
		check_warning(check, "ALTER SYSTEM SET pglsn_kafka.tables = 'queue.events';" THEN_RELOAD,
					  "no table of the remote server is relayed");
}

void
check_remote_publication(Check *check)
{
	const RemoteVisit *visit = check->remote;

	if (!publication_is_read_by(check->plugin))
		check_ok(check, "%s needs no publication", check->plugin);
	else if (!check_risks(check,
						  publication_risks(visit->rules, visit->server, check->remote_catalog)))
		check_ok(check, "publication \"%s\" has every relayed table", visit->rules->publication);
}

void
check_remote_synchronous(Check *check)
{
	if (check->remote->status.would_be_synchronous)
		PROBLEM_RAISE(REMOTE_COUNTS_AS_STANDBY);
	check_ok(check, "no commit waits for the relay");
}

void
check_remote_failover(Check *check)
{
	const Remote *server = check->remote->server;
	const char *idle = remote_find_idle_standby(server, &check->remote->status);

	if (idle)
		check_idle_standby(check, idle);
	else if (server->is_standby)
		check_ok(check, "the slot is on a standby, so it outlasts a failover of the primary");
	else if (server->version < REMOTE_FAILOVER_VERSION)
		check_ok(check, "before PostgreSQL 17 a failover that does not keep the slot blocks the "
						"relay");
	else if (check->slot && !check->slot->failover)
		check_warning(check,
					  psprintf("With the relay paused, on a replication connection there: "
							   "ALTER_REPLICATION_SLOT %s (FAILOVER true);",
							   check->slot_name),
					  "slot \"%s\" is not marked for failover, so no standby copies it",
					  check->slot_name);
	else
		check_ok(check, "a standby that synchronizes slots gets a copy of the relay's");
}

void
check_remote_leftovers(Check *check)
{
	List *rows = sql("SELECT source, 'has a route' FROM pglsn_kafka.routes UNION ALL "
					 "SELECT source, 'is captured' FROM pglsn_kafka.captures UNION ALL "
					 "SELECT source, 'has retention' FROM pglsn_kafka.retention");

	foreach_row(row, rows)
		check_warning(check, "Undo that, or reset pglsn_kafka.remote.",
					  "%s of this database %s, which does nothing while pglsn_kafka.remote is set",
					  row[0], row[1]);
	if (!rows)
		check_ok(check, "no table of this database is meant to be relayed");
}
