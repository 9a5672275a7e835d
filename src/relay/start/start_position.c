/*
 * Gathers the facts for relay/start/start_decision.c, and does what that decides.
 *
 * Two records say where the relay is. The installation's row has the slot's name, and the LSN at
 * which the relay last began anew; it reaches standbys and backups with the WAL. The position file
 * has how far the relay has delivered since, and is this server's own. The invariant is that a
 * relay never starts beyond both unless a person has said so, with reset_slot() or
 * pglsn_kafka.start_lsn.
 *
 * A start can fail between any two of its writes, so their order matters. Say the relay is at 0/90,
 * and pglsn_kafka.slot is changed to another tool's slot, which has a backlog from 0/20:
 *
 *   adopt()                    the row names the new slot, as ADOPTED: no LSN counts yet
 *   retention_review_gap()     retention stops, before anything records that the stream goes on
 *   forget_former_position()   the file no longer says 0/90
 *   record_start()             the row is ACTIVE from 0/20, and then the file says 0/20
 *
 * After a failure at any of these, the next relay still reads from 0/20.
 */
#include "postgres.h"

#include "access/xlog.h"
#include "miscadmin.h"

#include "relay/capture_review.h"
#include "relay/deliver/kafka_position.h"
#include "relay/deliver/tally.h"
#include "retention/review.h"
#include "relay/start/bootstrap_slot.h"
#include "relay/start/copy_guard.h"
#include "relay/start/start_decision.h"
#include "relay/start/start_marks.h"
#include "relay/start/start_position.h"
#include "server/compat.h"
#include "server/shared_lists.h"
#include "server/sql.h"
#include "settings/settings.h"
#include "settings/syntax.h"
#include "store/snapshot_jobs.h"
#include "store/sources.h"
#include "worker/report.h"
#include "worker/worker.h"
#include "server/problem.h"

/* One call of start_position_find(). */
typedef struct Survey
{
	Upstream *upstream;
	bool is_connected;
	StartFacts facts;
	Installation *installation;
	Installation before; /* as it was read */
	PositionFile *file;
	SlotInfo slot;
	const Problem *other_wal; /* why the origin is START_ORIGIN_OTHER_WAL */
	uint64 reset_ticket;
	bool takes_over; /* the reset is of a relay that found another server's work in Kafka */
	Problem *start_lsn_problem; /* raised only when the setting would be applied */
} Survey;

static const Problem *
problem_of_origin(const Survey *survey)
{
	switch (survey->facts.origin)
	{
		case START_ORIGIN_DUMP:
			return PROBLEM(RESTORED_FROM_DUMP);
		case START_ORIGIN_OTHER_CLUSTER:
			return PROBLEM(OTHER_CLUSTER);
		case START_ORIGIN_OTHER_DATABASE:
			return PROBLEM(OTHER_DATABASE);
		default:
			return survey->other_wal;
	}
}

static bool
is_reset(const Survey *survey)
{
	return survey->facts.reset != START_RESET_NONE;
}

static NORETURN void
raise_slot_gap(StartGap gap, const char *name, const SlotInfo *slot, XLogRecPtr reached)
{
	if (gap == START_GAP_SLOT_MISSING)
		PROBLEM_RAISE(SLOT_MISSING, name);
	if (gap == START_GAP_SLOT_INVALIDATED)
		PROBLEM_RAISE(SLOT_INVALIDATED, name, slot->invalidated);
	Assert(gap == START_GAP_SLOT_AHEAD);
	PROBLEM_RAISE(SLOT_AHEAD, name, LSN_FORMAT_ARGS(slot->confirmed_lsn), LSN_FORMAT_ARGS(reached));
}

static StartSlot
look_at_slot(Upstream *upstream, const char *name, SlotInfo *slot)
{
	*slot = (SlotInfo){0};
	if (!UPSTREAM_ASK(upstream, find_slot, name, slot))
		return START_SLOT_MISSING;
	return slot->invalidated ? START_SLOT_INVALIDATED : START_SLOT_FOUND;
}

/* Until the relay is told to exit. Without a note, it has a slot whose lag is worth showing. */
static NORETURN void
pause_for_good(Upstream *upstream, const char *note)
{
	if (note)
		shared_lists_set_waiting(report_entry, NIL);
	report_state(RELAY_PAUSED, note);
	for (;; worker_sleep(10000))
	{
		tally_count_letters();
		retention_review_refresh();
		capture_review_tend(NULL, false, clock_now());
		if (!note)
			UPSTREAM_DO(upstream, publish_slot, report_entry->status.slot);
	}
}

static bool
was_blocked_by(ProblemCode code)
{
	return strcmp(report_entry->status.problem, problem_name(code)) == 0;
}

static void
read_reset_request(Survey *survey)
{
	const RelayControl *control = worker_control();

	/*
	 * A relay can be blocked at an old row by the route that the row was written under.
	 * reset_slot() then has the backlog read with the present routes. Not so if what blocked it was
	 * unnoticed DDL: that concerns one table, and the others' backlog must keep its routes.
	 */
	bool takes_routes = report_entry->status.state == RELAY_BLOCKED && !control->found_drift;

	survey->reset_ticket = control->reset_slot.asked;
	if (request_pending(&control->reset_slot) && control->reset_callers > 0)
		survey->facts.reset = takes_routes ? START_RESET_UNBLOCKS : START_RESET_ASKED;
	survey->takes_over =
		survey->facts.reset == START_RESET_UNBLOCKS &&
		(was_blocked_by(PROBLEM_FENCED) || was_blocked_by(PROBLEM_POSITION_AHEAD) ||
		 was_blocked_by(PROBLEM_POSITION_OF_OTHER_HISTORY));
}

static void
note_other_wal(Survey *survey, const Problem *problem)
{
	if (!problem)
		return;
	survey->other_wal = problem_new(problem->code, pstrdup(problem->message));
	survey->facts.origin = START_ORIGIN_OTHER_WAL;
	survey->facts.file = START_FILE_NONE;
}

/* Whether a relay has left LSNs behind that this one would go by. */
static bool
has_past(const Survey *survey)
{
	InstallationStatus status = survey->before.status;

	return survey->facts.origin == START_ORIGIN_HERE &&
		   (status == INSTALLATION_ACTIVE || status == INSTALLATION_DROPPED);
}

static void
read_installation(Survey *survey)
{
	Installation *installation = survey->installation;
	const Problem *other_kind;

	bootstrap_slot_await_extension(survey->upstream, installation);
	memcpy(&survey->before, installation, sizeof(Installation));
	survey->facts.installation = installation;
	survey->facts.origin = start_decision_origin(installation, GetSystemIdentifier(), MyDatabaseId);
	sql_begin();
	if (survey->facts.origin != START_ORIGIN_HERE)
		installation_settle(installation);
	other_kind = UPSTREAM_ASK(survey->upstream, recall);
	sql_commit();
	survey->facts.is_remote = !survey->upstream->brings_host_commits;
	survey->facts.remote = survey->upstream->incarnation;
	if (has_past(survey))
		note_other_wal(survey, other_kind);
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
read_wal_positions(Survey *survey)
{
	StartFacts *facts = &survey->facts;

	facts->timeline = compat_timeline();
	facts->wal_flushed = UPSTREAM_ASK(survey->upstream, wal_end);
	facts->wal_inserted = UPSTREAM_ASK(survey->upstream, wal_inserted);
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
	facts->copy = copy_guard_judge(file, survey->installation->id);
	if (facts->file == START_FILE_LEFTOVER && slot_try_drop(file->slot))
		position_file_remove(MyDatabaseId);
}

static void
connect_upstream(Survey *survey)
{
	UPSTREAM_DO(survey->upstream, connect, survey->facts.slot_name);
	survey->is_connected = true;
	if (has_past(survey))
		note_other_wal(
			survey, UPSTREAM_ASK(survey->upstream, compare_server,
								 survey->facts.file == START_FILE_CURRENT ? survey->file : NULL));
}

/* The last reader may still be confirming, so the slot is looked at again once that has let go. */
static void
inspect_slot(Survey *survey)
{
	StartFacts *facts = &survey->facts;

	facts->slot = look_at_slot(survey->upstream, facts->slot_name, &survey->slot);
	if (facts->slot != START_SLOT_MISSING)
	{
		upstream_await_release(survey->upstream, facts->slot_name);
		facts->slot = look_at_slot(survey->upstream, facts->slot_name, &survey->slot);
		if (facts->slot == START_SLOT_MISSING)
			facts->slot = START_SLOT_VANISHED;
	}
	facts->confirmed = survey->slot.confirmed_lsn;
	facts->timeline_begin = upstream_timeline(survey->upstream)->begin;
	if (facts->slot != START_SLOT_FOUND)
		return;
	if (UPSTREAM_ASK(survey->upstream, must_replace_slot, &survey->slot, is_reset(survey)))
		facts->slot = START_SLOT_INVALIDATED;
	else if (facts->file == START_FILE_CURRENT && strcmp(survey->file->slot, facts->slot_name) == 0)
		note_other_wal(survey,
					   UPSTREAM_ASK(survey->upstream, compare_wal, survey->file, facts->confirmed));
}

static void
make_slot(Survey *survey)
{
	StartFacts *facts = &survey->facts;

	Assert(facts->slot != START_SLOT_MADE);
	UPSTREAM_DO(survey->upstream, make_slot, facts->slot_name, settings_decoder(&settings_relay));
	if (look_at_slot(survey->upstream, facts->slot_name, &survey->slot) == START_SLOT_MISSING)
		raise_slot_gap(START_GAP_SLOT_MISSING, facts->slot_name, &survey->slot, InvalidXLogRecPtr);
	facts->slot = START_SLOT_MADE;
	facts->confirmed = survey->slot.confirmed_lsn;
}

/* The last argument changes pglsn_kafka.source_history in the same transaction, or is NULL. */
static void
save_installation(const Survey *survey, void (*change_history)(void))
{
	sql_begin();
	installation_write(survey->installation);
	UPSTREAM_DO(survey->upstream, save);
	if (change_history)
		change_history();
	sql_commit();
}

static void
warn_of_old_slot(const Survey *survey)
{
	const Installation *before = &survey->before;
	bool was_remote = survey->facts.remote != 0;
	SlotInfo old;

	if (before->status != INSTALLATION_ACTIVE ||
		(strcmp(before->slot, survey->facts.slot_name) == 0 &&
		 was_remote == survey->facts.is_remote) ||
		(!was_remote && !(slot_inspect(before->slot, &old) && old.database == MyDatabaseId)))
		return;
	problem_warn_hint(PROBLEM(SLOT_UNUSED, before->slot, was_remote ? " of the remote server" : ""),
					  "It holds WAL until you run SELECT pg_drop_replication_slot('%s').",
					  before->slot);
}

static void
adopt(Survey *survey)
{
	Installation *installation = survey->installation;

	if (installation->status != INSTALLATION_ADOPTED ||
		strcmp(installation->slot, survey->facts.slot_name) != 0)
	{
		/* Whatever the relay has read until now was another slot, and no longer counts. */
		warn_of_old_slot(survey);
		if (has_past(survey))
			start_marks_add(STALE_GAP, "the relay turned to another slot");
		survey->facts.file = START_FILE_NONE;
		survey->before.status = installation->status = INSTALLATION_ADOPTED;
		strlcpy(installation->slot, survey->facts.slot_name, NAMEDATALEN);
		UPSTREAM_ASK(survey->upstream, settle, (Settling){.anew = true, .forgiving = true});
		save_installation(survey, NULL);
	}
	if (is_reset(survey))
		return;
	if (!settings_relay.enabled)
		pause_for_good(survey->upstream, NULL);
	UPSTREAM_DO(survey->upstream, check_backlog, survey->facts.slot_name);
}

/* Returns once there is a slot to read, and a position in it. */
static StartDecision
follow_decisions(Survey *survey)
{
	StartFacts *facts = &survey->facts;

	for (;; read_wal_positions(survey))
	{
		StartDecision decision = start_decision_make(facts);

		switch (decision.action)
		{
			case START_STAY_DROPPED:
				start_marks_note_open_gap();
				pause_for_good(
					survey->upstream,
					copy_decision_holds(facts->copy)
						? "drop_slot() stopped the relay. This server is a copy: call pglsn_kafka.reset_slot() only if it is to publish in place of the original."
						: "drop_slot() stopped the relay. pglsn_kafka.reset_slot() starts it.");
			case START_PAUSE:
				pause_for_good(survey->upstream, NULL);
			case START_HOLD_COPY:
				copy_guard_raise(facts->copy, survey->file);
			case START_GAP:
				if (decision.gap == START_GAP_ORIGIN)
					problem_raise(problem_of_origin(survey));
				start_marks_note_open_gap();
				raise_slot_gap(decision.gap, facts->slot_name, &survey->slot, decision.reached);
			case START_INSPECT_SLOT:
				if (!survey->is_connected)
					connect_upstream(survey);
				else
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

	setting_problem_raise("start_lsn", survey->start_lsn_problem);
	if (decision->skip == START_SKIP_BEYOND_WAL)
		PROBLEM_RAISE(START_LSN_BEYOND_WAL, LSN_FORMAT_ARGS(wanted));
	else if (decision->skip == START_SKIP_PASSED)
		PROBLEM_WARN(START_LSN_PASSED, LSN_FORMAT_ARGS(wanted),
					 LSN_FORMAT_ARGS(decision->position));
	else if (decision->skip == START_SKIP_APPLIED)
	{
		survey->installation->applied_start_lsn = wanted;
		ereport(LOG, errmsg("pglsn_kafka.start_lsn applied: transactions that commit before %X/%X "
							"are skipped",
							LSN_FORMAT_ARGS(wanted)));
	}
}

/*
 * Whether the history of the tables, and any gap that was noted, are given up. They are kept when
 * start_lsn alone makes the relay skip WAL.
 */
static bool
forgets_past(const Survey *survey)
{
	return is_reset(survey) || !has_past(survey);
}

/* The slot is new to this installation, or somebody else has moved it. */
static bool
may_follow_another_reader(const Survey *survey)
{
	const StartFacts *facts = &survey->facts;

	return survey->before.status == INSTALLATION_NEW ||
		   survey->before.status == INSTALLATION_ADOPTED ||
		   (facts->file == START_FILE_CURRENT && facts->slot == START_SLOT_FOUND &&
			facts->confirmed > facts->delivered);
}

static void
record_start(Survey *survey, bool afresh)
{
	Installation *installation = survey->installation;
	const Installation *before = &survey->before;
	PositionFile *file = survey->file;
	Settling settling = {.anew = !has_past(survey),
						 .forgiving = forgets_past(survey),
						 .follows_other_reader = may_follow_another_reader(survey),
						 .is_adopted = survey->facts.slot != START_SLOT_MADE};
	bool must_save;

	warn_of_old_slot(survey);
	installation->status = INSTALLATION_ACTIVE;
	installation->timeline = compat_timeline();
	installation->take_over |= is_reset(survey) && settings_relay.delivery == DELIVERY_EXACTLY_ONCE;
	memset(installation->slot, 0, NAMEDATALEN);
	strlcpy(installation->slot, survey->facts.slot_name, NAMEDATALEN);

	Assert(file->delivered >= survey->slot.confirmed_lsn);

	/*
	 * The row is written before the file. A standby gets only the row, so what the relay reads from
	 * here on must not depend on anything that only the file says.
	 */
	must_save = UPSTREAM_ASK(survey->upstream, settle, settling);
	if (afresh || memcmp(installation, before, sizeof(Installation)) != 0 || must_save)
	{
		bool goes_on = has_past(survey) && survey->facts.file == START_FILE_CURRENT &&
					   survey->facts.slot != START_SLOT_MADE &&
					   file->delivered == survey->facts.delivered;

		installation->start_lsn = file->delivered;
		save_installation(survey, !afresh || !forgets_past(survey) ? NULL
								  : goes_on						   ? sources_apply_present_routes
																   : sources_restart_history);
	}
	file->remote = survey->upstream->incarnation;
	file->last_commit = survey->upstream->last_commit;
	file->system_identifier = GetSystemIdentifier();
	file->installation = installation->id;
	file->database = MyDatabaseId;
	file->timeline = installation->timeline;
	memcpy(file->slot, installation->slot, NAMEDATALEN);
	copy_guard_stamp(file, survey->facts.copy == COPY_ORIGINAL && !is_reset(survey));
	position_file_write(file);
}

/* Why a row that committed before the new position may not have been delivered, or NULL. */
static const char *
reason_for_gap(const Survey *survey, const StartDecision *decision)
{
	if (is_reset(survey))
		return "reset_slot() was called";
	if (decision->afresh)
		return decision->skip == START_SKIP_APPLIED ? "pglsn_kafka.start_lsn skipped some WAL"
													: "the relay began on a new slot";
	return survey->before.timeline != survey->facts.timeline ? "the server was promoted" : NULL;
}

/* Marks the captured tables if their topics may lack changes, or have some that this server lacks.
 */
static void
mark_captures(const Survey *survey, const StartDecision *decision)
{
	const StartFacts *facts = &survey->facts;

	if (facts->origin != START_ORIGIN_HERE || copy_decision_holds(facts->copy))
		start_marks_add(STALE_GAP, "the database was restored or copied");
	else if (survey->takes_over)
		start_marks_add(STALE_GAP, "the topic has changes that this server lacks");
	else if (decision->skips_changes && (has_past(survey) || decision->skip == START_SKIP_APPLIED))
		start_marks_add(STALE_GAP, NULL);
	else if (decision->skips_changes && facts->slot == START_SLOT_MADE)
		start_marks_add(STALE_ROWS_UNSENT, "it was captured before the relay had a slot");
	else if (has_past(survey) && survey->before.timeline != facts->timeline)
		start_marks_note_promotion();
	start_marks_compare_settings();
}

/*
 * record_start() writes the row and then the file. If the relay fails between the two, the next
 * finds the adopted slot in the row, and must not pass over its backlog by the former slot's file.
 */
static void
forget_former_position(PositionFile file)
{
	file.delivered = InvalidXLogRecPtr;
	file.last_event = (EventId){0};
	file.claims[0] = 0;
	file.claims[1] = CLAIM_OF_FORMER_SLOT;
	position_file_write(&file);
}

/* Leaves the slot, the installation and the file as the decision has them. */
static void
take_up(Survey *survey, const StartDecision *decision)
{
	const char *gap_reason = reason_for_gap(survey, decision);
	bool leaves_slot = decision->action == START_ADOPT &&
					   survey->file->installation == survey->installation->id &&
					   strcmp(survey->file->slot, survey->facts.slot_name) != 0;
	Resumption resumption = {.installation = survey->installation,
							 .slot_name = survey->facts.slot_name,
							 .slot = &survey->slot,
							 .position = decision->position,
							 .skips_wal = decision->afresh && !forgets_past(survey),
							 .is_reset = is_reset(survey)};

	if (gap_reason)
		retention_review_gap(gap_reason);
	mark_captures(survey, decision);
	if (decision->afresh || is_reset(survey))
	{
		/* A snapshot's chunk is sent when the stream brings its mark, which may lie in the gap. */
		sql_begin();
		snapshot_jobs_forget_all_chunks();
		sql_commit();
	}
	if (leaves_slot)
		forget_former_position(*survey->file);
	if (survey->facts.file != START_FILE_CURRENT)
		*survey->file = (PositionFile){.identity = survey->file->identity};
	if (leaves_slot)
		survey->file->claims[1] = CLAIM_OF_FORMER_SLOT;
	UPSTREAM_DO(survey->upstream, resume, &resumption, survey->file);
	record_start(survey, decision->afresh);
	if (settings_relay.enabled)
		UPSTREAM_DO(survey->upstream, review_tables, &resumption);
	if (survey->facts.origin != START_ORIGIN_HERE)
		report_new_wal();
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
	Survey survey = {
		.upstream = start->upstream, .installation = &start->installation, .file = &start->file};
	StartDecision decision;
	const char *plugin;

	read_reset_request(&survey);
	read_installation(&survey);
	read_settings(&survey);
	read_wal_positions(&survey);
	read_file(&survey);
	plugin = UPSTREAM_ASK(start->upstream, guess_plugin, survey.facts.slot_name,
						  survey.facts.file == START_FILE_CURRENT);
	report_slot(survey.facts.slot_name,
				plugin ? plugin : settings_plugin_name(settings_decoder(&settings_relay)));
	decision = follow_decisions(&survey);
	apply_start_lsn(&survey, &decision);
	strlcpy(start->plugin, survey.slot.plugin, NAMEDATALEN);
	report_slot(survey.facts.slot_name, start->plugin);
	take_up(&survey, &decision);
	Assert(start->installation.status == INSTALLATION_ACTIVE);
	Assert(start->file.delivered >= start->installation.start_lsn);
	if (!settings_relay.enabled)
		pause_for_good(start->upstream, NULL);
}

void
start_position_verify(const Start *start)
{
	SlotInfo slot;
	StartSlot state = look_at_slot(start->upstream, start->file.slot, &slot);
	StartGap gap = start_decision_slot_gap(state, slot.confirmed_lsn, start->file.delivered);

	if (gap != START_GAP_NONE)
		raise_slot_gap(gap, start->file.slot, &slot, start->file.delivered);
}
