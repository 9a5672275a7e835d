/*
 * The parts of check() that look at replication slots: whether the relay's is there and whole, how
 * much WAL it holds, and whether others were left behind. The relay's slot may be on a remote
 * server, so those parts read it from the Check, where prepare() or check_remote_login() has put
 * it.
 */
#include "postgres.h"

#include "access/xlog.h"
#include "miscadmin.h"
#include "utils/builtins.h"

#include "server/compat.h"
#include "check/check.h"
#include "metrics/figures.h"
#include "relay/start/copy_guard.h"
#include "server/position_file.h"
#include "source/connection.h"

#define RESET "SELECT pglsn_kafka.reset_slot();"
#define RESET_AFTER_GAP                                                                            \
	RESET " -- accepts the gap; pglsn_kafka.backfill() can then send the rows again"

/*
 * People paste hints. On a staging copy, such as a base backup, which has no slot, reset_slot()
 * would send its rows to production's topics. So there the hint first asks what the copy is for.
 */
static const char *
reset_hint(const char *statement)
{
	if (!copy_guard_file_is_foreign())
		return statement;
	return psprintf("This server is a copy. If it is for staging, it needs no slot, and "
					"pglsn_kafka.drop_slot() keeps it from publishing. Only if it is to publish, "
					"stop the original and run %s",
					statement);
}

/* For a statement that must run on the server which has the slot. */
static const char *
on_upstream(const Check *check, const char *statement)
{
	return check->remote ? psprintf("%s -- on the remote server", statement) : statement;
}

static const char *
pretty_size(int64 bytes)
{
	return TextDatumGetCString(DirectFunctionCall1(pg_size_pretty, Int64GetDatum(Max(bytes, 0))));
}

void
check_free_slots(Check *check)
{
	int spare = slot_count_free();
	int bootstrapping = atoi(check_value("SELECT count(*) FROM pg_replication_slots "
										 "WHERE temporary AND starts_with(slot_name, $1)",
										 SLOT_BOOTSTRAP_PREFIX));
	const char *detail = psprintf("%d of %d replication slots are in use",
								  max_replication_slots - spare, max_replication_slots);

	if (bootstrapping > 0)
		detail = psprintf("%s, %d of them in reserve for listed databases that lack the extension",
						  detail, bootstrapping);
	if (check->slot || spare >= SLOTS_TO_MAKE_ONE)
		check_ok(check, "%s", detail);
	else
		check_error(check,
					psprintf("ALTER SYSTEM SET max_replication_slots = %d;" THEN_RESTART,
							 max_replication_slots + 4),
					"%s, and making the relay's needs %d free for a moment", detail,
					SLOTS_TO_MAKE_ONE);
}

static void
report_missing_slot(Check *check)
{
	const char *last = check_value("SELECT slot FROM pglsn_kafka.installation");

	if (RecoveryInProgress())
		check_ok(check, "the relay needs no slot until this standby is promoted");
	else if (strcmp(check->installation, "dropped") == 0)
		check_warning(check, reset_hint(RESET),
					  "the slot was dropped with drop_slot(), so events are not relayed");
	else if (strcmp(check->installation, "new") == 0 || strcmp(last, check->slot_name) != 0)
		check_warning(check, "Mend the errors in the other rows; the relay then makes it.",
					  "slot \"%s\" has not been made yet, so events that commit now are not kept",
					  check->slot_name);
	else
		check_error(check, reset_hint(RESET_AFTER_GAP),
					"slot \"%s\" is gone, and undelivered events with it", check->slot_name);
}

/*
 * Whether someone else has advanced the slot. A running relay cannot be taken for that: it writes
 * its position file before it confirms the slot, and check() reads the slot before the file.
 */
static bool
slot_was_moved(const Check *check)
{
	PositionFile file;

	return !RecoveryInProgress() && strcmp(check->installation, "active") == 0 &&
		   position_file_read(MyDatabaseId, &file) &&
		   (check->remote ? file.remote && file.remote == check->remote->state.incarnation
						  : !file.remote && file.timeline == compat_timeline()) &&
		   strcmp(file.slot, check->slot_name) == 0 && check->slot->confirmed_lsn > file.delivered;
}

static bool
slot_has_other_reader(const Check *check)
{
	if (check->slot->active_pid == 0 || RecoveryInProgress() ||
		(check->relay && check->relay->state == RELAY_STREAMING))
		return false;
	if (check->remote)
		return check->slot->active_pid != shared_own_control().restart_state.remote_reader;
	return check_value("SELECT 1 FROM pg_stat_activity WHERE pid = $1::int "
					   "AND NOT starts_with(application_name, $2) "
					   "AND NOT starts_with(backend_type, $2)",
					   psprintf("%d", check->slot->active_pid), CONNECTION_APPLICATION_NAME);
}

void
check_slot(Check *check)
{
	const SlotInfo *slot = check->slot;
	const char *name = check->slot_name;

	if (strcmp(check->installation, "restored") == 0)
		check_error(check, reset_hint(RESET),
					"this database was restored from a dump, and nothing is relayed until you say");
	else if (!slot)
		report_missing_slot(check);
	else if (slot->database != check->upstream_database)
		check_error(check, "Set pglsn_kafka.slot to another name.",
					"slot \"%s\" is not a logical slot of this database", name);
	else if (slot->invalidated)
		check_error(check, reset_hint(RESET_AFTER_GAP), "slot \"%s\" is lost, because %s", name,
					slot->invalidated);
	else if (XLogRecPtrIsInvalid(slot->confirmed_lsn))
		check_warning(check,
					  on_upstream(check, "SELECT pid, xact_start, query FROM pg_stat_activity "
										 "WHERE backend_xid IS NOT NULL ORDER BY xact_start;"),
					  "slot \"%s\" is being made, which waits for open transactions to end", name);
	else if (slot_has_other_reader(check))
		check_error(
			check,
			on_upstream(check,
						psprintf("SELECT pg_terminate_backend(%d); -- after stopping its client",
								 slot->active_pid)),
			"slot \"%s\" is in use by process %d, which is not the relay", name, slot->active_pid);
	else if (slot_was_moved(check))
		check_error(check, reset_hint(RESET_AFTER_GAP),
					"slot \"%s\" was moved past what the relay had delivered", name);
	else
		check_ok(check, "slot \"%s\" is at %X/%X, %s behind", name,
				 LSN_FORMAT_ARGS(slot->confirmed_lsn),
				 pretty_size(figures_wal_between(slot->confirmed_lsn, check->wal_end)));
}

void
check_start_lsn(Check *check)
{
	XLogRecPtr wanted = settings_parse_start_lsn(check->settings->start_lsn);

	if (wanted && check->slot && wanted < check->slot->confirmed_lsn &&
		check_value("SELECT 1 FROM pglsn_kafka.installation WHERE applied_start_lsn <> $1::pg_lsn",
					psprintf("%X/%X", LSN_FORMAT_ARGS(wanted))))
		check_risks(check, list_make1(PROBLEM(START_LSN_PASSED, LSN_FORMAT_ARGS(wanted),
											  LSN_FORMAT_ARGS(check->slot->confirmed_lsn))));
	else
		check_ok(check, "pglsn_kafka.start_lsn does not ask the slot to go back");
}

void
check_idle_timeout(Check *check)
{
	if (check->idle_timeout == 0)
		check_ok(check, "no slot is invalidated for being idle");
	else
		check_warning(
			check,
			on_upstream(check, "ALTER SYSTEM SET idle_replication_slot_timeout = 0;" THEN_RELOAD),
			"idle_replication_slot_timeout invalidates the slot, with its undelivered "
			"events, if the relay is paused or its database unlisted for %d seconds",
			check->idle_timeout);
}

void
check_retained_wal(Check *check)
{
	int64 limit = (int64) check->wal_limit_mb * 1024 * 1024;
	int64 retained = check->slot && !check->slot->invalidated
						 ? figures_wal_between(check->slot->restart_lsn, check->wal_end)
						 : 0;

	if (limit < 0)
		check_warning(check,
					  on_upstream(check,
								  "ALTER SYSTEM SET max_slot_wal_keep_size = '10GB';" THEN_RELOAD
								  " -- or as much as the disk can spare"),
					  "the slot retains %s of WAL and max_slot_wal_keep_size sets no limit, so a "
					  "long Kafka outage can fill the disk",
					  pretty_size(retained));
	else if (retained > limit / 2)
		check_warning(
			check,
			on_upstream(check,
						psprintf("ALTER SYSTEM SET max_slot_wal_keep_size = '%lldMB';" THEN_RELOAD
								 " -- and find out why the relay is behind",
								 (long long) (retained >> 20) * 4 + 16)),
			"the slot retains %s of WAL, and is lost beyond %s", pretty_size(retained),
			pretty_size(limit));
	else
		check_ok(check, "the slot retains %s of WAL, of at most %s", pretty_size(retained),
				 pretty_size(limit));
}

/* Whether a relay has read this slot last of all those in its database. */
static bool
was_last_read(const char *slot, Oid database)
{
	PositionFile file;

	return position_file_read(database, &file) && !file.remote && strcmp(file.slot, slot) == 0;
}

static bool
is_orphan(const Check *check, const char *name, const char *database, const SlotInfo *slot)
{
	bool last_read = was_last_read(name, slot->database);
	bool named_as_ours = strncmp(name, EXTENSION_NAME "_", strlen(EXTENSION_NAME "_")) == 0;

	/*
	 * On a standby, a slot that is synchronized from the primary is idle by design. Any other slot
	 * of ours is left from when this server was the primary.
	 */
	if (RecoveryInProgress())
		return !slot->synced && (last_read || named_as_ours || strcmp(name, check->slot_name) == 0);
	if (!check_is_listed(database))
		return last_read || named_as_ours;
	if (slot->database == MyDatabaseId)
		return (strcmp(name, check->slot_name) != 0 || check->settings->remote[0]) &&
			   (last_read || named_as_ours);
	return named_as_ours && !last_read;
}

void
check_orphaned_slots(Check *check)
{
	List *rows = sql("SELECT slot_name, database FROM pg_replication_slots "
					 "WHERE database IS NOT NULL AND NOT active ORDER BY slot_name");
	const char *caution = RecoveryInProgress() ? " -- once the relay runs on the new primary" : "";
	bool found = false;

	foreach_row(row, rows)
	{
		SlotInfo slot;

		if (!slot_inspect(row[0], &slot) || !is_orphan(check, row[0], row[1], &slot))
			continue;
		found = true;
		check_warning(check, psprintf("SELECT pg_drop_replication_slot('%s');%s", row[0], caution),
					  "no relay reads slot \"%s\" of database \"%s\", which retains %s of WAL",
					  row[0], row[1],
					  pretty_size(figures_wal_between(slot.restart_lsn, compat_wal_end())));
	}
	if (!found)
		check_ok(check, "no relay has left a slot behind");
}
