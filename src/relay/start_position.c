/*
 * The I/O around relay/start_decision.c: gathers its facts, and does what it says.
 */
#include "postgres.h"

#include "access/xlog.h"
#include "miscadmin.h"

#include "catalog/sources.h"
#include "catalog/snapshot_jobs.h"
#include "relay/bootstrap_slot.h"
#include "relay/letter_count.h"
#include "relay/relay_slot.h"
#include "relay/report.h"
#include "relay/retention_review.h"
#include "relay/start_decision.h"
#include "relay/start_position.h"
#include "relay/start_tables.h"
#include "relay/worker.h"
#include "common/clock.h"
#include "server/compat.h"
#include "server/history.h"
#include "server/sql.h"
#include "settings/settings.h"
#include "settings/syntax.h"

#define RELEASE_TIMEOUT_MS 1500

/* One call of start_position_find(). */
typedef struct Survey
{
	StartFacts facts;
	Installation *installation;
	Installation before; /* as it was read */
	PositionFile *file;
	SlotInfo slot;
	uint64 reset_ticket;
	Problem *start_lsn_problem; /* raised only when the setting would be applied */
} Survey;

static const char *const origin_problems[] = {
	[START_ORIGIN_DUMP] = "the extension was restored from a dump",
	[START_ORIGIN_OTHER_CLUSTER] =
		"the database came from another cluster, as it does with pg_upgrade",
	[START_ORIGIN_OTHER_DATABASE] = "the database is a copy of another"};

static NORETURN void
raise_gap(const char *problem)
{
	ereport(
		ERROR, errcode(ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE), errmsg_internal("%s", problem),
		errdetail("There may be a gap: events in it cannot be read from the WAL."),
		errhint("Accept the gap with SELECT pglsn_kafka.reset_slot(), then send the missing rows "
				"with pglsn_kafka.backfill()."));
}

static NORETURN void
raise_slot_gap(StartGap gap, const char *name, const SlotInfo *slot, XLogRecPtr reached)
{
	if (gap == START_GAP_SLOT_MISSING)
		raise_gap(psprintf(
			"slot \"%s\" does not exist: it was dropped, or did not survive a failover", name));
	if (gap == START_GAP_SLOT_INVALIDATED)
		raise_gap(psprintf("slot \"%s\" was invalidated: %s", name, slot->invalidated));
	Assert(gap == START_GAP_SLOT_AHEAD);
	raise_gap(psprintf("slot \"%s\" was recreated or advanced: it is at %X/%X, but the relay had "
					   "reached only %X/%X",
					   name, LSN_FORMAT_ARGS(slot->confirmed_lsn), LSN_FORMAT_ARGS(reached)));
}

static StartSlot
look_at_slot(const char *name, SlotInfo *slot)
{
	*slot = (SlotInfo){0};
	if (!relay_slot_find(name, slot))
		return START_SLOT_MISSING;
	return slot->invalidated ? START_SLOT_INVALIDATED : START_SLOT_FOUND;
}

void
start_position_await_release(const char *name)
{
	Instant since = clock_now();
	SlotInfo slot;

	while (slot_inspect(name, &slot) && slot.active_pid != 0)
	{
		if (clock_now() >= clock_after(since, RELEASE_TIMEOUT_MS))
			ereport(ERROR, errcode(ERRCODE_OBJECT_IN_USE),
					errmsg("slot \"%s\" is in use by process %d", name, slot.active_pid),
					errhint("Stop the other reader; the relay will then go on by itself."));
		worker_sleep(2);
	}
}

void
start_position_verify_slot(const char *name, XLogRecPtr delivered)
{
	SlotInfo slot;
	StartSlot state = look_at_slot(name, &slot);
	StartGap gap = start_decision_slot_gap(state, slot.confirmed_lsn, delivered);

	if (gap != START_GAP_NONE)
		raise_slot_gap(gap, name, &slot, delivered);
}

static bool
is_reset(const Survey *survey)
{
	return survey->facts.reset != START_RESET_NONE;
}

static bool
is_wal2json(const char *plugin)
{
	return strcmp(plugin, settings_plugin_name(DECODER_WAL2JSON)) == 0;
}

static NORETURN void
pause_for_good(const char *note)
{
	report_state(RELAY_PAUSED, note);
	for (;; worker_sleep(10000))
	{
		letter_count_refresh();
		retention_review_refresh();
	}
}

static void
read_reset_request(Survey *survey)
{
	const RelayControl *control = worker_control();

	/* Unnoticed DDL on one table is no reason to read the others' backlog with present routes. */
	bool takes_routes = report_entry->status.state == RELAY_BLOCKED && !control->found_drift;

	survey->reset_ticket = control->reset_slot.asked;
	if (request_pending(&control->reset_slot) && control->reset_callers > 0)
		survey->facts.reset = takes_routes ? START_RESET_UNBLOCKS : START_RESET_ASKED;
}

static void
read_installation(Survey *survey)
{
	Installation *installation = survey->installation;

	bootstrap_slot_await_extension(installation);
	memcpy(&survey->before, installation, sizeof(Installation));
	survey->facts.installation = installation;
	survey->facts.origin = start_decision_origin(installation, GetSystemIdentifier(), MyDatabaseId);
	if (survey->facts.origin != START_ORIGIN_HERE)
	{
		sql_begin();
		installation_settle(installation);
		sql_commit();
	}
}

static void
read_settings(Survey *survey)
{
	survey->facts.enabled = settings_relay.enabled;
	survey->facts.slot_name =
		pstrdup(settings_relay.slot[0] ? settings_relay.slot : survey->installation->default_slot);
	survey->start_lsn_problem = syntax_lsn(settings_relay.start_lsn, &survey->facts.wanted_lsn);
}

static void
read_wal_positions(StartFacts *facts)
{
	facts->timeline = compat_timeline();
	facts->wal_flushed = compat_wal_end();
	facts->wal_inserted = GetXLogInsertRecPtr();
}

static void
read_file(Survey *survey)
{
	StartFacts *facts = &survey->facts;
	PositionFile *file = survey->file;

	if (!position_file_read(MyDatabaseId, file))
		return;
	facts->file = start_decision_file(facts, file, bootstrap_slot_was_kept(file));
	facts->delivered = file->delivered;
	if (facts->file == START_FILE_LEFTOVER && slot_try_drop(file->slot))
		position_file_remove(MyDatabaseId);
}

/* The slot's position counts only once its last reader has let go. */
static void
inspect_slot(Survey *survey)
{
	StartFacts *facts = &survey->facts;

	if ((facts->slot = look_at_slot(facts->slot_name, &survey->slot)) != START_SLOT_MISSING)
	{
		start_position_await_release(facts->slot_name);
		if ((facts->slot = look_at_slot(facts->slot_name, &survey->slot)) == START_SLOT_MISSING)
			facts->slot = START_SLOT_VANISHED;
	}
	facts->confirmed = survey->slot.confirmed_lsn;
	if (survey->installation->timeline != facts->timeline)
		facts->timeline_begin = history_timeline(facts->timeline)->begin;
}

static void
make_slot(Survey *survey)
{
	StartFacts *facts = &survey->facts;
	Channel *channel = relay_slot_open_channel(settings_plugin_name(settings_relay.decoder));

	Assert(facts->slot != START_SLOT_MADE);
	slot_try_drop(facts->slot_name);
	relay_slot_make(channel, facts->slot_name, false);
	channel->methods->close(channel);
	if (look_at_slot(facts->slot_name, &survey->slot) == START_SLOT_MISSING)
		raise_slot_gap(START_GAP_SLOT_MISSING, facts->slot_name, &survey->slot, InvalidXLogRecPtr);
	facts->slot = START_SLOT_MADE;
	facts->confirmed = survey->slot.confirmed_lsn;
}

static void
save_installation(const Installation *installation, bool restart_history)
{
	sql_begin();
	installation_write(installation);
	if (restart_history)
		sources_restart_history();
	sql_commit();
}

static void
adopt(Survey *survey)
{
	Installation *installation = survey->installation;

	if (installation->status != INSTALLATION_ADOPTED ||
		strcmp(installation->slot, survey->facts.slot_name) != 0)
	{
		installation->status = INSTALLATION_ADOPTED;
		strlcpy(installation->slot, survey->facts.slot_name, NAMEDATALEN);
		save_installation(installation, false);
	}
	if (is_reset(survey))
		return;
	if (!settings_relay.enabled)
		pause_for_good(NULL);
	start_tables_check_backlog(survey->facts.slot_name);
}

/* Returns once there is a slot to read, and a position in it. */
static StartDecision
follow_decisions(Survey *survey)
{
	StartFacts *facts = &survey->facts;

	for (;; read_wal_positions(facts))
	{
		StartDecision decision = start_decision_make(facts);

		switch (decision.action)
		{
			case START_STAY_DROPPED:
				pause_for_good(
					"drop_slot() stopped the relay. pglsn_kafka.reset_slot() starts it.");
			case START_PAUSE:
				pause_for_good(NULL);
			case START_GAP:
				if (decision.gap == START_GAP_ORIGIN)
					raise_gap(origin_problems[facts->origin]);
				raise_slot_gap(decision.gap, facts->slot_name, &survey->slot, decision.reached);
			case START_INSPECT_SLOT:
				inspect_slot(survey);
				break;
			case START_MAKE_SLOT:
				make_slot(survey);
				break;
			case START_ADOPT:
				adopt(survey);
				return decision;
			case START_GO_ON:
				return decision;
		}
	}
}

static void
apply_start_lsn(Survey *survey, const StartDecision *decision)
{
	XLogRecPtr wanted = survey->facts.wanted_lsn;

	problem_raise("start_lsn", survey->start_lsn_problem);
	if (decision->skip == START_SKIP_BEYOND_WAL)
		ereport(
			ERROR, errcode(ERRCODE_INVALID_PARAMETER_VALUE),
			errmsg("pglsn_kafka.start_lsn %X/%X is beyond the end of WAL", LSN_FORMAT_ARGS(wanted)),
			errdetail("Events not yet written would be skipped."),
			errhint("Use an LSN of this cluster, or reset the setting."));
	else if (decision->skip == START_SKIP_PASSED)
		ereport(
			WARNING, errcode(ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE),
			errmsg(START_LSN_PASSED, LSN_FORMAT_ARGS(wanted), LSN_FORMAT_ARGS(decision->position)),
			errhint(START_LSN_HINT));
	else if (decision->skip == START_SKIP_APPLIED)
	{
		survey->installation->applied_start_lsn = wanted;
		ereport(LOG, errmsg("pglsn_kafka.start_lsn applied: transactions that commit before %X/%X "
							"are skipped",
							LSN_FORMAT_ARGS(wanted)));
	}
}

static void
record_start(Survey *survey, bool afresh)
{
	Installation *installation = survey->installation;
	const Installation *before = &survey->before;
	PositionFile *file = survey->file;
	SlotInfo old;

	if (before->status == INSTALLATION_ACTIVE &&
		strcmp(before->slot, survey->facts.slot_name) != 0 && slot_inspect(before->slot, &old) &&
		old.database == MyDatabaseId)
		ereport(WARNING, errmsg("slot \"%s\" is no longer used by pglsn_kafka", before->slot),
				errhint("It holds WAL until you run SELECT pg_drop_replication_slot('%s').",
						before->slot));
	installation->status = INSTALLATION_ACTIVE;
	installation->timeline = compat_timeline();
	installation->take_over |= is_reset(survey) && settings_relay.delivery == DELIVERY_EXACTLY_ONCE;
	memset(installation->slot, 0, NAMEDATALEN);
	strlcpy(installation->slot, survey->facts.slot_name, NAMEDATALEN);

	Assert(file->delivered >= survey->slot.confirmed_lsn);

	/* The row goes first, since the file alone does not vouch for a new start. */
	if (afresh || memcmp(installation, before, sizeof(Installation)) != 0)
	{
		installation->start_lsn = file->delivered;
		save_installation(installation, afresh);
	}
	file->system_identifier = GetSystemIdentifier();
	file->installation = installation->id;
	file->database = MyDatabaseId;
	file->timeline = installation->timeline;
	memcpy(file->slot, installation->slot, NAMEDATALEN);
	position_file_write(file);
}

/* Why a row that committed before the new position may not have been delivered, or NULL. */
static const char *
doubt_of(const Survey *survey, const StartDecision *decision)
{
	if (is_reset(survey))
		return "reset_slot() was called";
	if (decision->afresh)
		return decision->skip == START_SKIP_APPLIED ? "pglsn_kafka.start_lsn skipped some WAL"
													: "the relay began on a new slot";
	return survey->before.timeline != survey->facts.timeline ? "the server was promoted" : NULL;
}

/* Leaves the slot, the installation and the file as the decision has them. */
static void
take_up(Survey *survey, const StartDecision *decision)
{
	const SlotInfo *slot = &survey->slot;
	const char *doubt = doubt_of(survey, decision);

	if (doubt)
		retention_review_gap(doubt);
	if (decision->afresh || is_reset(survey))
	{
		/* Their marks may lie in the gap. */
		sql_begin();
		snapshot_jobs_forget_all_chunks();
		sql_commit();
	}
	if (survey->facts.file != START_FILE_CURRENT)
		*survey->file = (PositionFile){0};
	survey->file->delivered = decision->position;
	if (HAVE_FAILOVER_SLOTS && !slot->failover)
		slot_enable_failover(survey->facts.slot_name);
	if (settings_relay.enabled || is_reset(survey))
		start_tables_compare(is_wal2json(slot->plugin), is_reset(survey));
	record_start(survey, decision->afresh);
	if (is_reset(survey))
	{
		report_state(RELAY_STARTING, NULL);
		worker_lock_control()->reset_slot.done = survey->reset_ticket;
		shared_unlock();
	}
}

void
start_position_find(Start *start)
{
	Survey survey = {.installation = &start->installation, .file = &start->file};
	StartDecision decision;
	SlotInfo slot;

	read_reset_request(&survey);
	read_installation(&survey);
	read_settings(&survey);
	read_wal_positions(&survey.facts);
	read_file(&survey);
	report_slot(survey.facts.slot_name, slot_inspect(survey.facts.slot_name, &slot)
											? slot.plugin
											: settings_plugin_name(settings_relay.decoder));
	decision = follow_decisions(&survey);
	apply_start_lsn(&survey, &decision);
	strlcpy(start->plugin, survey.slot.plugin, NAMEDATALEN);
	report_slot(survey.facts.slot_name, start->plugin);
	take_up(&survey, &decision);
	if (!settings_relay.enabled)
		pause_for_good(NULL);
	retention_review_start(start->file.delivered);
	if (report_entry->status.state != RELAY_RETRYING && report_entry->status.state != RELAY_BLOCKED)
		start_tables_warn(is_wal2json(start->plugin));
}
