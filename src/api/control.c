/*
 * flush(), restart(), reset_slot(), drop_slot() and switch_decoder(). The first three leave a
 * request in shared memory, and wait for the relay to answer it. The other two change the slot
 * themselves, and keep the relay stopped until their transaction ends.
 */
#include "postgres.h"

#include "access/xact.h"
#include "miscadmin.h"
#include "storage/ipc.h"
#include "tcop/utility.h"
#include "utils/builtins.h"
#include "utils/timestamp.h"

#include "api/flush.h"
#include "server/requests.h"
#include "api/sql_function.h"
#include "store/installation.h"
#include "retention/retention.h"
#include "relay/start/copy_guard.h"
#include "server/compat.h"
#include "server/position_file.h"
#include "server/problem.h"
#include "server/slot.h"
#include "settings/settings.h"
#include "upstream/remote/publication.h"
#include "upstream/remote/visit.h"
#include "upstream/remote/route_note.h"

#define RELEASE_TIMEOUT_MS 5000

PG_FUNCTION_INFO_V1(pglsn_kafka_flush);
PG_FUNCTION_INFO_V1(pglsn_kafka_restart);

/* An interval's fields can differ in sign, and their sum can overflow any integer. */
static Instant
deadline_after(const Interval *timeout)
{
	double days = (double) timeout->month * DAYS_PER_MONTH + timeout->day;
	double microseconds = days * USECS_PER_DAY + (double) timeout->time;

	if (microseconds >= (double) (INSTANT_NEVER / 2))
		return INSTANT_NEVER;
	return clock_now() + (int64) Max(microseconds, 0);
}

Datum
pglsn_kafka_flush(PG_FUNCTION_ARGS)
{
	Instant deadline = deadline_after(PG_GETARG_INTERVAL_P(0));

	shared_require();
	PG_RETURN_BOOL(flush_await_retries(deadline));
}

Datum
pglsn_kafka_restart(PG_FUNCTION_ARGS)
{
	Instant deadline = requests_deadline(ANSWER_TIMEOUT_MS);
	RelaySummary summary;
	uint64 ticket;

	requests_find_relay(&summary);

	/* The transaction may hold the ALTER DATABASE that the new relay is meant to see. */
	if (TransactionIdIsValid(GetTopTransactionIdIfAny()))
	{
		requests_after_commit(AFTER_COMMIT_RESTART);
		PG_RETURN_VOID();
	}
	ticket = ++requests_begin()->restart.asked;
	requests_end();
	while (requests_read(&summary) && summary.control.restart.done < ticket &&
		   requests_pause(deadline))
		continue;
	PG_RETURN_VOID();
}

static void
leave_reset(int code, Datum argument)
{
	RelayControl *control = requests_begin();

	control->reset_callers = Max(control->reset_callers - 1, 0);

	/* The relay may be at work on it. */
	if (control->reset_callers == 0 && request_pending(&control->reset_slot))
		control->restart.asked++;
	requests_end();
}

static void
await_reset(uint64 ticket, uint64 failures)
{
	RelaySummary summary;

	for (requests_read_or_fail(&summary); summary.control.reset_slot.done < ticket;
		 requests_read_or_fail(&summary))
	{
		if (summary.control.failures > failures)
			problem_raise(problem_detail(PROBLEM(RESET_FAILED), "%s", summary.last_error));
		requests_pause(INSTANT_NEVER);
	}
}

SQL_FUNCTION(pglsn_kafka_reset_slot)
{
	RelayControl *control;
	RelaySummary summary;
	uint64 ticket, failures;

	if (TransactionIdIsValid(GetTopTransactionIdIfAny()))
		PROBLEM_RAISE(RESET_AFTER_WRITE);
	requests_find_relay(&summary);
	control = requests_begin();
	ticket = ++control->reset_slot.asked;
	control->reset_callers++;
	failures = control->failures;
	control->restart.asked++;
	requests_end();

	/* A request left behind would one day accept a gap that no one had looked at. */
	PG_ENSURE_ERROR_CLEANUP(leave_reset, 0);
	await_reset(ticket, failures);
	PG_END_ENSURE_ERROR_CLEANUP(leave_reset, 0);
	leave_reset(0, 0);
	PG_RETURN_VOID();
}

static void
drop_own_slot(const char *name)
{
	Instant deadline = requests_deadline(RELEASE_TIMEOUT_MS);
	SlotInfo slot;

	while (slot_inspect(name, &slot) && slot.database == MyDatabaseId && !slot_try_drop(name))
		if (!requests_pause(deadline))
			PROBLEM_RAISE(SLOT_BUSY, name, slot.active_pid);
}

static void
warn_of_remote_slot(const char *name, const char *reason)
{
	problem_warn_hint(PROBLEM(REMOTE_SLOT_LEFT, name, reason),
					  "It holds WAL until you run SELECT pg_drop_replication_slot('%s') there.",
					  name);
}

/* Such a slot may be another host's by now, or be Debezium's still, and has that one's backlog. */
static bool
was_last_read_by_another(const RemoteVisit *visit)
{
	PositionFile file;

	return visit->status.has_slot && !visit->status.slot.invalidated &&
		   (!position_file_read(MyDatabaseId, &file) || file.remote != visit->state.incarnation ||
			visit->status.slot.confirmed_lsn > file.delivered);
}

static void
drop_remote_slot(Visit *base, void *name)
{
	const RemoteVisit *visit = (RemoteVisit *) base;
	Instant deadline = requests_deadline(RELEASE_TIMEOUT_MS);
	RemoteStatus status;

	if (!remote_visit_is_to_known_server(visit))
	{
		warn_of_remote_slot(name, "pglsn_kafka.remote leads to another");
		return;
	}
	if (was_last_read_by_another(visit))
	{
		warn_of_remote_slot(name, "another reader has used it last, and may still need it");
		return;
	}
	while (!remote_try_drop_slot(visit->server, name))
		if (!requests_pause(deadline))
		{
			remote_read_status(visit->server, name, &status);
			PROBLEM_RAISE(SLOT_BUSY, (char *) name, status.slot.active_pid);
		}
	route_note_write(visit->server, name, "");
	if (visit->state.publication)
		publication_drop_own(visit->server, visit->state.publication);
}

SQL_FUNCTION(pglsn_kafka_drop_slot)
{
	Installation installation;
	RemoteState remote;

	PreventCommandIfReadOnly("drop_slot()");
	requests_hold_relay(MyDatabaseId);
	if (!installation_read(&installation))
		PG_RETURN_VOID();
	if (!remote_state_read(&remote))
		drop_own_slot(installation.slot);
	else if (copy_guard_file_is_foreign())
		ereport(NOTICE,
				errmsg("slot \"%s\" is left on the server that the relay has read, since this host "
					   "is a copy",
					   installation.slot),
				errdetail("The original host may still read it."));
	else if (settings_for_database()->remote[0])
		remote_visit_run(drop_remote_slot, installation.slot);
	else
		warn_of_remote_slot(installation.slot, "pglsn_kafka.remote is not set");
	installation.status = INSTALLATION_DROPPED;
	installation_write(&installation);
	retention_stop_all("drop_slot() was called");
	PG_RETURN_VOID();
}

static DecoderKind
decoder_named(const char *name)
{
	for (const struct config_enum_entry *choice = settings_decoder_choices; choice->name; choice++)
		if (pg_strcasecmp(choice->name, name) == 0 && choice->val != DECODER_PGOUTPUT)
			return (DecoderKind) choice->val;
	PROBLEM_RAISE(DECODER_UNKNOWN, name);
}

static void
find_own_slot(Installation *installation, SlotInfo *slot)
{
	if (!installation_read(installation) || !installation_has_slot(installation) ||
		!slot_inspect(installation->slot, slot) || slot->database != MyDatabaseId ||
		slot->invalidated ||
		(strcmp(slot->plugin, settings_plugin_name(DECODER_NATIVE)) != 0 &&
		 strcmp(slot->plugin, settings_plugin_name(DECODER_WAL2JSON)) != 0))
		PROBLEM_RAISE(NO_READABLE_SLOT);
}

/* Both plugins give an event the same id, so the position holds even in mid-transaction. */
SQL_FUNCTION(pglsn_kafka_switch_decoder)
{
	DecoderKind decoder;
	const char *plugin;
	Installation installation;
	Instant deadline;
	RelaySummary summary;
	SlotInfo slot;

	settings_refuse_with_remote("switch_decoder()",
								"Stop the writers, call pglsn_kafka.flush() and "
								"pglsn_kafka.drop_slot(), set pglsn_kafka.decoder, and call "
								"pglsn_kafka.reset_slot().");
	decoder = decoder_named(PG_ARGISNULL(0) ? "" : text_to_cstring(PG_GETARG_TEXT_PP(0)));
	plugin = settings_plugin_name(decoder);
	requests_find_relay(&summary);
	PreventCommandIfReadOnly("switch_decoder()");
	find_own_slot(&installation, &slot);
	if (strcmp(slot.plugin, plugin) != 0)
	{
		if (decoder == DECODER_WAL2JSON)
			slot_require_wal2json("");
		requests_hold_relay(MyDatabaseId);
		deadline = requests_deadline(RELEASE_TIMEOUT_MS);
		for (find_own_slot(&installation, &slot); slot.active_pid != 0;
			 find_own_slot(&installation, &slot))
			if (!requests_pause(deadline))
				PROBLEM_RAISE(SLOT_BUSY, installation.slot, slot.active_pid);
		slot_change_plugin(installation.slot, plugin);
	}
	if (settings_decoder(settings_for_database()) != decoder)
		ereport(NOTICE, errmsg("a new slot would still get the other decoder"),
				errhint("Set pglsn_kafka.decoder = %s too.", settings_decoder_name(decoder)));
	PG_RETURN_VOID();
}
