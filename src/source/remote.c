#include "postgres.h"

#include "access/timeline.h"
#include "utils/builtins.h"

#include "server/sql.h"
#include "server/value.h"
#include "source/remote.h"

#define OLDEST_VERSION 140000
#define STANDBY_VERSION 160000

/* Where a column is missing in some versions, the row is read as JSON. */
#define STATUS_QUERY                                                                                \
	"SELECT CASE WHEN standby THEN pg_last_wal_replay_lsn() ELSE pg_current_wal_flush_lsn() END, "  \
	"  inserted, CASE WHEN standby THEN %s ELSE 0 END, "                                            \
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
	"  CASE WHEN standby OR NOT $2::bool THEN NULL "                                                \
	"       WHEN inserted > pg_current_wal_flush_lsn() THEN pg_current_xact_id() END "              \
	"FROM pg_is_in_recovery() AS standby "                                                          \
	"CROSS JOIN LATERAL (SELECT CASE WHEN standby THEN pg_last_wal_replay_lsn() "                   \
	"                    ELSE pg_current_wal_insert_lsn() END OFFSET 0) AS wal (inserted) "         \
	"LEFT JOIN pg_replication_slots s ON slot_name = $1"

enum
{
	WAL_END,
	WAL_INSERTED,
	TIMELINE_MARK,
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
	READER_IS_WORKING
};

static void
require_decoding(const Remote *remote, const char *level)
{
	if (remote->is_standby && remote->version < STANDBY_VERSION)
		ereport(ERROR, errcode(ERRCODE_FEATURE_NOT_SUPPORTED),
				errmsg("the remote server is a standby, which cannot be read before PostgreSQL 16"),
				errhint("Name the primary in pglsn_kafka.remote."));
	if (!remote->is_standby && strcmp(level, "logical") != 0)
		ereport(ERROR, errcode(ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE),
				errmsg("wal_level of the remote server is %s", level),
				errhint("Set it to logical, or turn on the service's logical replication, and "
						"restart that server."));
}

Remote *
remote_open(const char *conninfo, ConnectionIdle idle)
{
	Remote *remote = palloc0(sizeof(Remote));
	char **row;

	remote->conninfo = pstrdup(conninfo);
	remote->idle = idle;
	remote->sql = connection_open_remote(conninfo, NULL, idle);
	if ((remote->version = PQserverVersion(connection_libpq(remote->sql))) < OLDEST_VERSION)
		ereport(ERROR, errcode(ERRCODE_FEATURE_NOT_SUPPORTED),
				errmsg("the remote server is PostgreSQL %d", remote->version / 10000),
				errhint("The relay reads PostgreSQL 14 or later."));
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

	if (connection_server_start(connection) != connection_server_start(remote->sql))
	{
		connection_close(connection);
		ereport(ERROR, errcode(ERRCODE_CONNECTION_FAILURE),
				errmsg("two connections to the remote server have reached different servers"),
				errhint("Unless it has just restarted, name one server in pglsn_kafka.remote, "
						"and not an address that balances between several."));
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

void
remote_identify(Remote *remote)
{
	Connection *connection = remote_connect(remote, "pgoutput");
	char **row = linitial(connection_query(connection, "IDENTIFY_SYSTEM"));
	TimeLineID present = (TimeLineID) strtoul(row[1], NULL, 10);
	char *history = NULL;
	const char *line;

	remote->system_identifier = strtoull(row[0], NULL, 10);
	if (present > 1)
		history = ((char **) linitial(
			connection_query(connection, psprintf("TIMELINE_HISTORY %u", present))))[1];
	connection_close(connection);
	while ((line = strsep(&history, "\n")))
	{
		uint32 timeline, high, low;

		if (sscanf(line, "%u %X/%X", &timeline, &high, &low) == 3)
			remote->timelines =
				add_timeline(remote->timelines, timeline, (XLogRecPtr) high << 32 | low);
	}
	remote->timelines = add_timeline(remote->timelines, present, InvalidXLogRecPtr);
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
							 .timeline_mark = strtoull(row[TIMELINE_MARK], NULL, 10),
							 .would_be_synchronous = sql_is_true(row[IS_SYNCHRONOUS]),
							 .has_slot = row[SLOT_NAME] != NULL,
							 .slot = {.database = atooid(row[SLOT_DATABASE]),
									  .active_pid = atoi(row[SLOT_PID]),
									  .confirmed_lsn = value_to_lsn(bytes_of(row[SLOT_CONFIRMED])),
									  .restart_lsn = value_to_lsn(bytes_of(row[SLOT_RESTART])),
									  .failover = sql_is_true(row[SLOT_FAILOVER]),
									  .synced = sql_is_true(row[SLOT_SYNCED]),
									  .invalidated = cause_of(row[SLOT_INVALIDATION])},
							 .reader_is_working = sql_is_true(row[READER_IS_WORKING])};
	strlcpy(status->slot.plugin, row[SLOT_PLUGIN], NAMEDATALEN);
}

void
remote_read_status(const Remote *remote, const char *slot, RemoteStatus *status)
{
	remote_ask_status(remote, slot, false);
	remote_take_status(remote, status);
}

void
remote_refuse_to_be_standby(void)
{
	ereport(ERROR, errcode(ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE),
			errmsg("synchronous_standby_names of the remote server would count the relay as a "
				   "synchronous standby"),
			errdetail("Commits would then wait for Kafka, and not for a standby."),
			errhint("List its standbys by name, without * and without the relay's "
					"application_name, and reload."));
}

void
remote_begin_long_wait(Connection *connection, ConnectionIdle idle)
{
	connection_query(connection, "SET client_connection_check_interval = '1s'");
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
