/*
 * CREATE EXTENSION and DROP EXTENSION, and the statements that need a database to themselves.
 *
 * Creating the extension must not miss a row that the same transaction inserts, so it waits for the
 * relay's reserve slot; see relay/start/bootstrap_slot.h. Dropping it must not lose events
 * silently, so it is refused while any are undelivered, queued or dead letters.
 */
#include "postgres.h"

#include "access/htup_details.h"
#include "access/xact.h"
#include "access/xlog.h"
#include "catalog/namespace.h"
#include "catalog/pg_database.h"
#include "commands/dbcommands.h"
#include "commands/defrem.h"
#include "commands/event_trigger.h"
#include "miscadmin.h"
#include "tcop/utility.h"
#include "utils/acl.h"
#include "utils/rls.h"
#include "utils/snapmgr.h"
#include "utils/syscache.h"

#include "api/flush.h"
#include "api/lifecycle.h"
#include "server/requests.h"
#include "api/update.h"
#include "store/installation.h"
#include "catalog/schema_owner_check.h"
#include "store/queued_events.h"
#include "store/remote_state.h"
#include "store/schema_version.h"
#include "server/sql.h"
#include "server/position_file.h"
#include "server/problem.h"
#include "server/slot.h"
#include "settings/settings.h"

#define PATIENCE_MS 5000

PG_FUNCTION_INFO_V1(pglsn_kafka_install);
PG_FUNCTION_INFO_V1(pglsn_kafka_on_ddl_start);

static ProcessUtility_hook_type previous_utility_hook;

/* The extension's script runs under a search path of its own, so the hook looks beforehand. */
static bool had_search_path;

/*
 * Whether this CREATE EXTENSION is a transaction of its own, and will wait for a remote slot after
 * its commit.
 */
static bool awaits_remote_slot;

static bool
is_restoring(void)
{
	return !row_security && !had_search_path;
}

static bool
has_slot(const RelaySummary *summary)
{
	SlotInfo slot;

	return summary->slot[0] && slot_inspect(summary->slot, &slot) &&
		   slot.database == MyDatabaseId && !XLogRecPtrIsInvalid(slot.confirmed_lsn);
}

/*
 * A slot cannot be made while our transaction has an id, so this is the last chance to wait. That
 * one exists proves nothing: it may be a dropped extension's, and about to go.
 */
static void
await_relay(void)
{
	Instant deadline = requests_deadline(PATIENCE_MS);
	uint64 ticket, failures;
	RelaySummary summary;

	failures = requests_read(&summary) ? summary.control.failures : 0;
	ticket = requests_sync_settings(deadline);
	while (requests_read(&summary) && summary.control.failures == failures &&
		   !(summary.control.synced >= ticket && summary.control.has_bootstrap_slot) &&
		   !TransactionIdIsValid(GetTopTransactionIdIfAny()) && requests_pause(deadline))
		continue;
}

/* The database that a statement needs to itself, or NULL. */
static const char *
database_wanted_alone(const Node *node)
{
	if (IsA(node, DropdbStmt))
		return ((const DropdbStmt *) node)->dbname;
	if (IsA(node, RenameStmt) && ((const RenameStmt *) node)->renameType == OBJECT_DATABASE)
		return ((const RenameStmt *) node)->subname;
	foreach_ptr(DefElem, option,
				IsA(node, CreatedbStmt) ? ((const CreatedbStmt *) node)->options : NIL)
		if (strcmp(option->defname, "template") == 0 && option->arg)
			return defGetString(option);
	return NULL;
}

/* A relay that only waits for CREATE EXTENSION has nothing to lose, so it makes way. */
static void
dismiss_waiting_relay(const char *name)
{
	Oid database = get_database_oid(name, true);
	HeapTuple tuple = SearchSysCacheCopy1(DATABASEOID, ObjectIdGetDatum(database));
	Instant deadline = requests_deadline(PATIENCE_MS);
	RelaySummary summary;
	SlotInfo slot;

	if (!tuple || !has_privs_of_role(GetUserId(), ((Form_pg_database) GETSTRUCT(tuple))->datdba) ||
		!requests_read_of(database, &summary) || summary.control.has_extension)
		return;
	requests_hold_relay(database);
	while (slot_inspect(slot_bootstrap_name(summary.pid), &slot) && requests_pause(deadline))
		continue;
}

static void
warn_not_ready(const RelaySummary *summary)
{
	problem_warn_hint(problem_detail(PROBLEM(RELAY_NOT_READY), "%s",
									 !shared	? "pglsn_kafka is not preloaded."
									 : !summary ? psprintf("Database \"%s\" is not relayed.",
														   get_database_name(MyDatabaseId))
									 : summary->last_error[0] ? summary->last_error
															  : "It has no slot yet."),
					  "%s Rows inserted until pglsn_kafka.flush() returns true are sent "
					  "only by pglsn_kafka.backfill().",
					  !shared
						  ? "Add pglsn_kafka to shared_preload_libraries and restart the server."
					  : !summary ? "Add it to pglsn_kafka.databases and reload."
								 : "See pglsn_kafka.stats.");
}

/* No slot is made there before the commit, since nobody would drop it after a rollback. */
static void
await_remote_slot(void)
{
	Instant deadline = requests_deadline(PATIENCE_MS);
	RelaySummary summary;
	uint64 failures = requests_read(&summary) ? summary.control.failures : 0;

	while (ActiveSnapshotSet())
		PopActiveSnapshot();
	CommitTransactionCommand();
	StartTransactionCommand();
	while (requests_read(&summary) && !summary.remote.confirmed_lsn &&
		   summary.control.failures == failures && requests_pause(deadline))
		continue;
	if (!summary.remote.confirmed_lsn)
		warn_not_ready(&summary);
}

static void
prepare_creation(ProcessUtilityContext context)
{
	RelaySummary summary;

	had_search_path = namespace_search_path[0] && strcmp(namespace_search_path, "\"\"") != 0;
	if (!superuser() || OidIsValid(sql_own_table("installation")))
		return;
	if (!is_restoring() && !XactReadOnly && IsUnderPostmaster)
	{
		await_relay();
		awaits_remote_slot = context == PROCESS_UTILITY_TOPLEVEL && requests_read(&summary) &&
							 settings_for_database()->remote[0] && !IsInTransactionBlock(true);
	}
	schema_owner_check_refuse();
}

static void
utility_hook(PlannedStmt *statement, const char *text, bool read_only_tree,
			 ProcessUtilityContext context, ParamListInfo parameters, QueryEnvironment *environment,
			 DestReceiver *destination, QueryCompletion *completion)
{
	Node *node = statement->utilityStmt;
	const char *database = database_wanted_alone(node);
	PositionFile dropped = {0};
	bool creates = IsA(node, CreateExtensionStmt) &&
				   strcmp(castNode(CreateExtensionStmt, node)->extname, EXTENSION_NAME) == 0;

	if (IsA(node, DropdbStmt) && !position_file_read(get_database_oid(database, true), &dropped))
		dropped.remote = 0;
	if (database && !RecoveryInProgress())
		dismiss_waiting_relay(database);
	if (creates)
	{
		awaits_remote_slot = false;
		prepare_creation(context);
	}
	(previous_utility_hook ? previous_utility_hook : standard_ProcessUtility)(
		statement, text, read_only_tree, context, parameters, environment, destination, completion);
	if (creates && awaits_remote_slot)
		await_remote_slot();
	if (dropped.remote)
		problem_warn_hint(PROBLEM(DROPPED_HAD_REMOTE_SLOT, dropped.slot),
						  "If that slot is still there, it holds WAL until you run SELECT "
						  "pg_drop_replication_slot('%s') on that server.",
						  dropped.slot);
}

void
lifecycle_install_hooks(void)
{
	previous_utility_hook = ProcessUtility_hook;
	ProcessUtility_hook = utility_hook;
}

/* Has the relay turn its bootstrap slot into a lasting one, before we commit. */
static bool
secure_slot(RelaySummary *summary)
{
	Instant deadline = requests_deadline(2 * PATIENCE_MS);
	uint64 ticket;

	if (has_slot(summary) || !summary->control.has_bootstrap_slot)
		return has_slot(summary);
	ticket = ++requests_begin()->make_slot.asked;
	requests_end();
	while (requests_read(summary) && summary->control.has_bootstrap_slot &&
		   summary->control.make_slot.done < ticket && requests_pause(deadline))
		continue;
	return has_slot(summary);
}

/* Called once, by the extension's script. */
Datum
pglsn_kafka_install(PG_FUNCTION_ARGS)
{
	Installation installation = {.start_lsn = GetXLogInsertRecPtr()};
	RelaySummary summary;

	installation_lock(true);
	schema_owner_check_refuse();
	if (!pg_strong_random(&installation.id, sizeof(installation.id)))
		PROBLEM_RAISE(NO_RANDOM_VALUES);
	installation.id |= 1;
	installation_settle(&installation);
	if (is_restoring())
		installation.status = INSTALLATION_RESTORED;
	else if (!requests_read(&summary))
		warn_not_ready(NULL);
	else if ((installation.promised = !settings_for_database()->remote[0] && secure_slot(&summary)))
		strlcpy(installation.slot, summary.slot, sizeof(installation.slot));
	else if (!awaits_remote_slot)
		warn_not_ready(&summary);
	installation_write(&installation);
	update_note_creation();
	requests_after_commit(AFTER_COMMIT_NUDGE);
	PG_RETURN_VOID();
}

static bool
drops_extension(Node *statement)
{
	List *owners;

	if (IsA(statement, DropStmt))
	{
		DropStmt *drop = castNode(DropStmt, statement);

		foreach_ptr(Node, name, drop->objects)
			if (strcmp(strVal(name), EXTENSION_NAME) == 0)
				return drop->removeType == OBJECT_EXTENSION || drop->behavior == DROP_CASCADE;
		return false;
	}
	owners = sql("SELECT extowner FROM pg_extension WHERE extname = $1", EXTENSION_NAME);
	foreach_ptr(const RoleSpec, role, castNode(DropOwnedStmt, statement)->roles)
		if (get_rolespec_oid(role, true) == atooid(sql_value(owners)))
			return true;
	return false;
}

Datum
pglsn_kafka_on_ddl_start(PG_FUNCTION_ARGS)
{
	Installation installation;
	RemoteState remote;
	RelaySummary summary;

	if (!CALLED_AS_EVENT_TRIGGER(fcinfo) ||
		!drops_extension(((EventTriggerData *) fcinfo->context)->parsetree) || !superuser())
		PG_RETURN_VOID();
	schema_version_require();
	if (remote_state_read(&remote) && installation_read(&installation) &&
		installation.status == INSTALLATION_ACTIVE)
		PROBLEM_RAISE(DROP_WITH_REMOTE_SLOT);
	if (queued_events_list_batches())
		PROBLEM_RAISE(DROP_WITH_QUEUE);
	if (!remote.incarnation && sql("SELECT FROM pglsn_kafka.installation") &&
		installation_read(&installation) && installation_has_slot(&installation) &&
		installation.status != INSTALLATION_ADOPTED &&
		!(requests_read(&summary) && summary.state != RELAY_PAUSED &&
		  flush_await_retries(requests_deadline(PATIENCE_MS))))
		PROBLEM_RAISE(DROP_WITH_BACKLOG);
	if (sql("SELECT FROM pglsn_kafka.dead_letters LIMIT 1"))
		PROBLEM_RAISE(DROP_WITH_LETTERS);
	requests_after_commit(AFTER_COMMIT_RESTART);
	PG_RETURN_VOID();
}
