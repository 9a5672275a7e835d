/*
 * The statements that the relay and SQL sessions send to a remote server about its WAL, its
 * timelines and the slot. Nothing is remembered here; upstream/remote/link.c does that for the
 * relay. Managed services refuse some of these statements, so each such one has a way to do
 * without.
 */
#include "postgres.h"

#include "access/timeline.h"
#include "utils/builtins.h"

#include "common/version.h"
#include "server/problem.h"
#include "server/sql.h"
#include "server/value.h"
#include "source/connection_setup.h"
#include "upstream/remote/remote.h"

#define OLDEST_VERSION 140000
#define TWO_PHASE_VERSION 150000 /* in pgoutput */
#define STANDBY_VERSION 160000

/* Where a column is missing in some versions, the row is read as JSON. */
#define STATUS_QUERY                                                                                \
	"SELECT CASE WHEN standby THEN pg_last_wal_replay_lsn() ELSE pg_current_wal_flush_lsn() END, "  \
	"  coalesce(inserted, pg_current_wal_lsn()), inserted IS NOT NULL, "                            \
	"  CASE WHEN standby THEN %s ELSE 0 END, "                                                      \
	"  NOT standby AND EXISTS (SELECT FROM regexp_matches("                                         \
	"    current_setting('synchronous_standby_names'), '\"([^\"]*)\"|([^[:space:],()\"]+)', 'g') m" \
	"    WHERE lower(coalesce(m[1], m[2])) IN ('*', lower(current_setting('application_name')))), " \
	"  slot_name, coalesce(datoid, 0), coalesce(plugin, ''), coalesce(active_pid, 0), "             \
	"  confirmed_flush_lsn, restart_lsn, to_json(s)->>'failover', to_json(s)->>'synced', "          \
	"  coalesce(to_json(s)->>'invalidation_reason', "                                               \
	"    CASE WHEN to_json(s)->>'conflicting' = 'true' THEN 'rows_removed' "                        \
	"         WHEN wal_status = 'lost' THEN 'wal_removed' END), "                                   \
	"  (SELECT coalesce(wait_event_type, '') NOT IN ('Client', 'Activity') "                        \
	"   FROM pg_stat_get_activity(coalesce(active_pid, 0))), "                                      \
	"  two_phase AND current_setting('max_prepared_transactions')::int > 0, slowest.*, "            \
	"  CASE WHEN standby OR NOT $2::bool THEN NULL "                                                \
	"       WHEN inserted > pg_current_wal_flush_lsn() THEN pg_current_xact_id() END "              \
	"FROM pg_is_in_recovery() AS standby "                                                          \
	"CROSS JOIN LATERAL (SELECT CASE WHEN standby THEN pg_last_wal_replay_lsn() "                   \
	"                    ELSE " REMOTE_INSERT_POSITION " END OFFSET 0) AS wal (inserted) "          \
	"LEFT JOIN pg_replication_slots s ON slot_name = $1 "                                           \
	"LEFT JOIN (SELECT name, CASE WHEN wal_status <> 'lost' THEN restart_lsn END AS reached "       \
	"  FROM string_to_table(lower(translate("                                                       \
	"    current_setting('synchronized_standby_slots', true), '\" ', '')), ',') AS name "           \
	"  LEFT JOIN pg_replication_slots ON slot_name = name AND slot_type = 'physical' "              \
	"  ORDER BY reached NULLS FIRST LIMIT 1) AS slowest "                                           \
	"ON NOT standby AND to_json(s)->>'failover' = 'true'"

enum
{
	WAL_END,
	WAL_INSERTED,
	KNOWS_INSERTED,
	TIMELINE_SIGN,
	IS_SYNCHRONOUS,
	SLOT_NAME,
	SLOT_DATABASE,
	SLOT_PLUGIN,
	SLOT_PID,
	SLOT_CONFIRMED,
	SLOT_RESTART,
	SLOT_FAILOVER,
	SLOT_SYNCED,
	SLOT_INVALIDATION,
	READER_IS_WORKING,
	SENDS_PREPARED,
	SLOWEST_STANDBY,
	STANDBYS_REACHED
};

static void
require_decoding(const Remote *remote, const char *level)
{
	if (remote->is_standby && remote->version < STANDBY_VERSION)
		PROBLEM_RAISE(REMOTE_STANDBY_TOO_OLD);
	if (!remote->is_standby && strcmp(level, "logical") != 0)
		PROBLEM_RAISE(REMOTE_WAL_LEVEL_TOO_LOW, level);
}

Remote *
remote_open(const char *conninfo, ConnectionIdle idle)
{
	Remote *remote = palloc0(sizeof(Remote));
	char **row;

	remote->conninfo = pstrdup(conninfo);
	remote->idle = idle;
	remote->sql = connection_open_remote(conninfo, NULL, idle);
	if ((remote->version = PQserverVersion(remote->sql->libpq)) < OLDEST_VERSION)
		PROBLEM_RAISE(REMOTE_TOO_OLD, remote->version / 10000);
	row = linitial(connection_query(remote->sql, "SELECT oid, datname, pg_is_in_recovery(), "
												 "current_setting('wal_level') FROM pg_database "
												 "WHERE datname = current_database()"));
	remote->database = atooid(row[0]);
	remote->database_name = row[1];
	remote->is_standby = sql_is_true(row[2]);
	require_decoding(remote, row[3]);
	return remote;
}

Connection *
remote_connect(const Remote *remote, const char *plugin)
{
	Connection *connection = connection_open_remote(remote->conninfo, plugin, remote->idle);

	if (connection->server_start != remote->sql->server_start)
	{
		connection_close(connection);
		PROBLEM_RAISE(REMOTE_BALANCED);
	}
	return connection;
}

static List *
add_timeline(List *timelines, TimeLineID timeline, XLogRecPtr end)
{
	TimeLineHistoryEntry *entry = palloc(sizeof(TimeLineHistoryEntry));

	*entry = (TimeLineHistoryEntry){
		timeline, timelines ? ((TimeLineHistoryEntry *) linitial(timelines))->end : 0, end};
	return lcons(entry, timelines);
}

/* NIL if the server withholds them. */
static List *
read_timelines(Connection *connection, TimeLineID present)
{
	List *timelines = NIL;
	char *history = NULL;
	const char *line;

	if (present > 1)
	{
		if (!connection_try(connection, psprintf("TIMELINE_HISTORY %u", present)))
			return NIL;
		history = ((char **) linitial(connection_rows(connection)))[1];
	}
	while ((line = strsep(&history, "\n")))
	{
		uint32 timeline, high, low;

		if (sscanf(line, "%u %X/%X", &timeline, &high, &low) == 3)
			timelines = add_timeline(timelines, timeline, (XLogRecPtr) high << 32 | low);
	}
	return add_timeline(timelines, present, InvalidXLogRecPtr);
}

/*
 * Azure refuses TIMELINE_HISTORY, and any server can have lost its history files. Nothing then
 * says where one timeline ended and the next began, so the relay stays on the timeline that it
 * knows, or on 1. It takes a failover for a restart, after which it goes on only if the WAL still
 * has the commits that it had read (upstream/remote/restore_check.h).
 *
 * Say the relay has read timeline 1 up to a commit at 0/50, and the server is now on timeline 2.
 * If that commit is there, the relay goes on. Events that it repeats keep their ids, and its
 * position in Kafka holds, as both still name timeline 1. If another commit is there, that is a
 * gap.
 */
static List *
assume_timelines(TimeLineID known, XLogRecPtr begin)
{
	return add_timeline(begin ? add_timeline(NIL, known - 1, begin) : NIL, known,
						InvalidXLogRecPtr);
}

void
remote_identify(Remote *remote, const RemoteState *known)
{
	Connection *connection = remote_connect(remote, "pgoutput");
	char **row = linitial(connection_query(connection, "IDENTIFY_SYSTEM"));
	TimeLineID present = (TimeLineID) strtoul(row[1], NULL, 10);
	List *timelines = read_timelines(connection, present);
	TimeLineID oldest = timelines ? ((TimeLineHistoryEntry *) llast(timelines))->tli : present;

	connection_close(connection);
	remote->system_identifier = strtoull(row[0], NULL, 10);
	if (known->system_identifier != remote->system_identifier || known->timeline > present)
		remote->timelines = timelines ? timelines : assume_timelines(1, InvalidXLogRecPtr);
	else if (!timelines || known->timeline < oldest)
		remote->timelines = assume_timelines(known->timeline, known->timeline_begin);
	else
		remote->timelines = timelines;
}

XLogRecPtr
remote_recovery_end(const Remote *remote)
{
	const char *lsn = connection_try(remote->sql, "SELECT pg_last_wal_replay_lsn()")
						  ? sql_value(connection_rows(remote->sql))
						  : NULL;

	return lsn ? value_to_lsn(bytes_of(lsn)) : InvalidXLogRecPtr;
}

void
remote_ask_status(const Remote *remote, const char *slot, bool flushing)
{
	connection_send(
		remote->sql,
		psprintf(STATUS_QUERY, remote->is_standby ? "(pg_control_checkpoint()).timeline_id" : "0"),
		slot, BOOL_TEXT(flushing));
}

static const char *
cause_of(const char *invalidation)
{
	if (!invalidation)
		return NULL;
	if (strcmp(invalidation, "wal_removed") == 0)
		return "its WAL was removed, as max_slot_wal_keep_size allows";
	if (strcmp(invalidation, "rows_removed") == 0)
		return "the primary removed rows that it needs, as it does without hot_standby_feedback";
	if (strcmp(invalidation, "idle_timeout") == 0)
		return "it was idle for longer than idle_replication_slot_timeout";
	return "wal_level was too low";
}

void
remote_take_status(const Remote *remote, RemoteStatus *status)
{
	char **row = linitial(connection_rows(remote->sql));

	*status = (RemoteStatus){.wal_end = value_to_lsn(bytes_of(row[WAL_END])),
							 .wal_inserted = value_to_lsn(bytes_of(row[WAL_INSERTED])),
							 .knows_inserted = sql_is_true(row[KNOWS_INSERTED]),
							 .timeline_sign = strtoull(row[TIMELINE_SIGN], NULL, 10),
							 .would_be_synchronous = sql_is_true(row[IS_SYNCHRONOUS]),
							 .has_slot = row[SLOT_NAME] != NULL,
							 .slot = {.database = atooid(row[SLOT_DATABASE]),
									  .active_pid = atoi(row[SLOT_PID]),
									  .confirmed_lsn = value_to_lsn(bytes_of(row[SLOT_CONFIRMED])),
									  .restart_lsn = value_to_lsn(bytes_of(row[SLOT_RESTART])),
									  .failover = sql_is_true(row[SLOT_FAILOVER]),
									  .synced = sql_is_true(row[SLOT_SYNCED]),
									  .invalidated = cause_of(row[SLOT_INVALIDATION])},
							 .reader_is_working = sql_is_true(row[READER_IS_WORKING]),
							 .standbys_reached = PG_UINT64_MAX};
	strlcpy(status->slot.plugin, row[SLOT_PLUGIN], NAMEDATALEN);
	status->sends_prepared = sql_is_true(row[SENDS_PREPARED]) &&
							 remote->version >= TWO_PHASE_VERSION &&
							 strcmp(status->slot.plugin, "pgoutput") == 0;
	if (!row[SLOWEST_STANDBY])
		return;
	strlcpy(status->slowest_standby, row[SLOWEST_STANDBY], NAMEDATALEN);
	status->standbys_reached = value_to_lsn(bytes_of(row[STANDBYS_REACHED]));
}

void
remote_read_status(const Remote *remote, const char *slot, RemoteStatus *status)
{
	remote_ask_status(remote, slot, false);
	remote_take_status(remote, status);
}

const char *
remote_find_idle_standby(const Remote *remote, const RemoteStatus *status)
{
	if (!status->slowest_standby[0] ||
		connection_query(remote->sql,
						 "SELECT FROM pg_replication_slots WHERE slot_name = $1 AND active",
						 status->slowest_standby))
		return NULL;
	return status->slowest_standby;
}

/*
 * A commit waits for its flush only if its transaction has written WAL, hence the message. A role
 * that may not write one still gets a position after every synchronous commit.
 */
XLogRecPtr
remote_flush_wal(const Remote *remote)
{
	connection_try(remote->sql,
				   "SELECT pg_logical_emit_message(true, '" EXTENSION_NAME "', 'flush')");
	return value_to_lsn(
		bytes_of(sql_value(connection_query(remote->sql, "SELECT pg_current_wal_flush_lsn()"))));
}

void
remote_refuse_two_phase(const char *slot)
{
	problem_raise_hint(
		PROBLEM(SLOT_TWO_PHASE, slot),
		"A copy keeps the backlog, and sends only commits. On the remote server, run: "
		"SELECT pg_copy_logical_replication_slot('%s', 'new_slot'); then set "
		"pglsn_kafka.slot = 'new_slot', and drop the old one.",
		slot);
}

void
remote_begin_long_wait(Connection *connection, ConnectionIdle idle)
{
	/* A server on Windows refuses this. It notices a lost client only when it next writes. */
	connection_offer_setting(connection, "client_connection_check_interval", "1s");
	connection_be_patient(connection, idle);
}

void
remote_make_slot(const Remote *remote, const char *name, const char *plugin, ConnectionIdle idle)
{
	Connection *connection = remote_connect(remote, plugin);

	remote_begin_long_wait(connection, idle);
	connection_query(connection,
					 psprintf("SELECT pg_create_logical_replication_slot(%s, %s%s)",
							  quote_literal_cstr(name), quote_literal_cstr(plugin),
							  remote->version >= REMOTE_FAILOVER_VERSION && !remote->is_standby
								  ? ", failover => true"
								  : ""));
	connection_close(connection);
}

bool
remote_try_drop_slot(const Remote *remote, const char *name)
{
	return !sql_is_true(sql_value(connection_query(
		remote->sql,
		"SELECT active, CASE WHEN NOT active THEN pg_drop_replication_slot(slot_name) END "
		"FROM pg_replication_slots WHERE slot_name = $1 AND database = current_database()",
		name)));
}
