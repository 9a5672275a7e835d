/*
 * The I/O around relay/start/start_decision.c: gathers its facts, and does what it says.
 */
#include "postgres.h"

#include "access/xlog.h"
#include "miscadmin.h"

#include "store/sources.h"
#include "store/snapshot_jobs.h"
#include "relay/start/bootstrap_slot.h"
#include "relay/start/copy_guard.h"
#include "relay/deliver/kafka_position.h"
#include "relay/deliver/letter_count.h"
#include "upstream/local/channels.h"
#include "upstream/remote/doubt.h"
#include "upstream/remote/link.h"
#include "upstream/remote/review.h"
#include "upstream/remote/start.h"
#include "worker/report.h"
#include "relay/retention_review.h"
#include "upstream/local/skipped_ddl.h"
#include "relay/start/start_decision.h"
#include "relay/start/start_position.h"
#include "relay/start/start_slot.h"
#include "upstream/local/tables.h"
#include "upstream/upstream.h"
#include "worker/worker.h"
#include "server/compat.h"
#include "server/sql.h"
#include "settings/settings.h"
#include "settings/syntax.h"
#include "upstream/remote/publication.h"

/* One call of start_position_find(). */
typedef struct Survey
{
	StartFacts facts;
	Installation *installation;
	Installation before; /* as it was read */
	PositionFile *file;
	SlotInfo slot;
	const char *other_wal; /* why the origin is START_ORIGIN_OTHER_WAL */
	uint64 reset_ticket;
	Problem *start_lsn_problem; /* raised only when the setting would be applied */
} Survey;

static const char *const origin_problems[] = {
	[START_ORIGIN_DUMP] = "the extension was restored from a dump",
	[START_ORIGIN_OTHER_CLUSTER] =
		"the database came from another cluster, as it does with pg_upgrade",
	[START_ORIGIN_OTHER_DATABASE] = "the database is a copy of another"};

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
		if (upstream_is_remote() && !note)
			remote_link_glance(report_entry->status.slot);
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
note_other_wal(Survey *survey, const char *problem)
{
	if (!problem)
		return;
	survey->other_wal = pstrdup(problem);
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

	bootstrap_slot_await_extension(installation);
	memcpy(&survey->before, installation, sizeof(Installation));
	survey->facts.installation = installation;
	survey->facts.origin = start_decision_origin(installation, GetSystemIdentifier(), MyDatabaseId);
	sql_begin();
	if (survey->facts.origin != START_ORIGIN_HERE)
		installation_settle(installation);
	remote_link_reload_state();
	sql_commit();
	survey->facts.is_remote = upstream_is_remote();
	survey->facts.remote = remote_link.state.incarnation;
	if (has_past(survey))
		note_other_wal(survey, remote_start_compare_setting());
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
	facts->wal_flushed = upstream_wal_end();
	facts->wal_inserted =
		facts->is_remote ? remote_link.status.wal_inserted : GetXLogInsertRecPtr();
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
meet_remote(Survey *survey)
{
	StartFacts *facts = &survey->facts;

	remote_link_open(facts->slot_name);
	if (has_past(survey))
		note_other_wal(survey, remote_start_compare_server(
								   facts->file == START_FILE_CURRENT ? survey->file : NULL));
}

/* What the slot of a remote server needs beyond being there. */
static void
inspect_remote_slot(Survey *survey)
{
	StartFacts *facts = &survey->facts;

	strlcpy(remote_link.plugin, survey->slot.plugin, NAMEDATALEN);
	if (publication_is_read_by(survey->slot.plugin) &&
		remote_start_lacks_publication(is_reset(survey)))
		facts->slot = START_SLOT_INVALIDATED;
	else if (facts->file == START_FILE_CURRENT && strcmp(survey->file->slot, facts->slot_name) == 0)
		note_other_wal(survey, remote_start_compare_wal(survey->file, facts->confirmed));
}

/* The slot's position counts only once its last reader has let go. */
static void
inspect_slot(Survey *survey)
{
	StartFacts *facts = &survey->facts;

	if ((facts->slot = start_slot_look(facts->slot_name, &survey->slot)) != START_SLOT_MISSING)
	{
		start_slot_await_release(facts->slot_name);
		if ((facts->slot = start_slot_look(facts->slot_name, &survey->slot)) == START_SLOT_MISSING)
			facts->slot = START_SLOT_VANISHED;
	}
	facts->confirmed = survey->slot.confirmed_lsn;
	facts->timeline_begin = upstream_present_timeline()->begin;
	if (facts->is_remote && facts->slot == START_SLOT_FOUND)
		inspect_remote_slot(survey);
}

static void
make_slot(Survey *survey)
{
	StartFacts *facts = &survey->facts;

	Assert(facts->slot != START_SLOT_MADE);
	relay_slot_replace(facts->slot_name);
	if (start_slot_look(facts->slot_name, &survey->slot) == START_SLOT_MISSING)
		start_slot_raise_gap(START_GAP_SLOT_MISSING, facts->slot_name, &survey->slot,
							 InvalidXLogRecPtr);
	facts->slot = START_SLOT_MADE;
	facts->confirmed = survey->slot.confirmed_lsn;
}

/* The last argument changes pglsn_kafka.source_history in the same transaction, or is NULL. */
static void
save_installation(const Installation *installation, void (*change_history)(void))
{
	sql_begin();
	installation_write(installation);
	remote_link_save_state();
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
	ereport(
		WARNING,
		errmsg("slot \"%s\"%s is no longer used by pglsn_kafka", before->slot,
			   was_remote ? " of the remote server" : ""),
		errhint("It holds WAL until you run SELECT pg_drop_replication_slot('%s').", before->slot));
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
		survey->facts.file = START_FILE_NONE;
		survey->before.status = installation->status = INSTALLATION_ADOPTED;
		strlcpy(installation->slot, survey->facts.slot_name, NAMEDATALEN);
		remote_start_settle(true, true);
		save_installation(installation, NULL);
	}
	if (is_reset(survey))
		return;
	if (!settings_relay.enabled)
		pause_for_good(NULL);
	if (survey->facts.is_remote)
		remote_review_check_backlog();
	else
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
			case START_HOLD_COPY:
				copy_guard_raise(facts->copy, survey->file);
			case START_GAP:
				if (decision.gap == START_GAP_ORIGIN)
					report_raise_gap(survey->other_wal ? survey->other_wal
													   : origin_problems[facts->origin]);
				start_slot_raise_gap(decision.gap, facts->slot_name, &survey->slot,
									 decision.reached);
			case START_INSPECT_SLOT:
				if (facts->is_remote && !remote_link_server())
					meet_remote(survey);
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

/* Where the stream does not go on, this is false only if start_lsn alone is the reason. */
static bool
forgets_past(const Survey *survey)
{
	return is_reset(survey) || !has_past(survey);
}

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
	TimeLineID timeline = remote_link.state.timeline;

	warn_of_old_slot(survey);
	installation->status = INSTALLATION_ACTIVE;
	installation->timeline = compat_timeline();
	installation->take_over |= is_reset(survey) && settings_relay.delivery == DELIVERY_EXACTLY_ONCE;
	memset(installation->slot, 0, NAMEDATALEN);
	strlcpy(installation->slot, survey->facts.slot_name, NAMEDATALEN);

	Assert(file->delivered >= survey->slot.confirmed_lsn);

	/* The row goes first, since the file alone does not vouch for a new start. */
	remote_start_settle(!has_past(survey), forgets_past(survey));
	if (survey->facts.is_remote && may_follow_another_reader(survey))
		remote_doubt_survey(survey->facts.slot != START_SLOT_MADE);
	if (afresh || memcmp(installation, before, sizeof(Installation)) != 0 ||
		(survey->facts.is_remote && (is_reset(survey) || timeline != remote_link.state.timeline)))
	{
		bool goes_on = survey->facts.file == START_FILE_CURRENT &&
					   survey->facts.slot != START_SLOT_MADE &&
					   file->delivered == survey->facts.delivered;

		installation->start_lsn = file->delivered;
		save_installation(installation, !afresh || !forgets_past(survey) ? NULL
										: goes_on ? sources_apply_present_routes
												  : sources_restart_history);
	}
	file->remote = remote_link.state.incarnation;
	file->witness = upstream_last_witness();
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
doubt_of(const Survey *survey, const StartDecision *decision)
{
	if (is_reset(survey))
		return "reset_slot() was called";
	if (decision->afresh)
		return decision->skip == START_SKIP_APPLIED ? "pglsn_kafka.start_lsn skipped some WAL"
													: "the relay began on a new slot";
	return survey->before.timeline != survey->facts.timeline ? "the server was promoted" : NULL;
}

static void
take_up_own(Survey *survey, const StartDecision *decision)
{
	survey->file->delivered = decision->position;
	if (HAVE_FAILOVER_SLOTS && !survey->slot.failover)
		slot_enable_failover(survey->facts.slot_name);
	if (decision->afresh && !forgets_past(survey))
		skipped_ddl_learn(survey->installation, survey->facts.slot_name, &survey->slot,
						  decision->position);
	if (settings_relay.enabled || is_reset(survey))
		start_tables_compare(is_wal2json(survey->slot.plugin), is_reset(survey));
	record_start(survey, decision->afresh);
}

static void
take_up_remote(Survey *survey, const StartDecision *decision)
{
	PositionFile *file = survey->file;

	/* Its slot was made or moved since, so nothing shows that those events are the same ones. */
	if (!remote_link.is_proven && (survey->facts.confirmed > file->delivered ||
								   strcmp(file->slot, survey->facts.slot_name) != 0))
	{
		file->last_event = (EventId){0};
		file->witness = (CommitFingerprint){0};
	}
	remote_link.witness = file->witness;
	if (decision->position > file->delivered)
		upstream_note_jump(decision->position, (CommitFingerprint){0});
	file->delivered = decision->position;
	strlcpy(remote_link.plugin, survey->slot.plugin, NAMEDATALEN);
	record_start(survey, decision->afresh);
	if (settings_relay.enabled)
		remote_review_run(file->delivered);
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
	const char *doubt = doubt_of(survey, decision);
	bool leaves_slot = decision->action == START_ADOPT &&
					   survey->file->installation == survey->installation->id &&
					   strcmp(survey->file->slot, survey->facts.slot_name) != 0;

	if (doubt)
		retention_review_gap(doubt);
	if (decision->afresh || is_reset(survey))
	{
		/* Their marks may lie in the gap. */
		sql_begin();
		snapshot_jobs_forget_all_chunks();
		sql_commit();
	}
	if (leaves_slot && !survey->facts.is_remote)
		forget_former_position(*survey->file);
	if (survey->facts.file != START_FILE_CURRENT)
		*survey->file = (PositionFile){.identity = survey->file->identity};
	if (leaves_slot)
		survey->file->claims[1] = CLAIM_OF_FORMER_SLOT;
	if (survey->facts.is_remote)
		take_up_remote(survey, decision);
	else
		take_up_own(survey, decision);
	if (survey->facts.origin != START_ORIGIN_HERE)
		report_new_wal();
	if (is_reset(survey))
	{
		report_state(RELAY_STARTING, NULL);
		worker_lock_control()->reset_slot.done = survey->reset_ticket;
		shared_unlock();
	}
}

/* Without asking a remote server. */
static const char *
likely_plugin(const StartFacts *facts)
{
	const RelayStatus *last = &report_entry->status;
	SlotInfo slot;

	if (!facts->is_remote && slot_inspect(facts->slot_name, &slot))
		return pstrdup(slot.plugin);
	if (facts->is_remote && facts->file == START_FILE_CURRENT && last->decoder[0])
		return pstrdup(last->decoder);
	return settings_plugin_name(settings_decoder(&settings_relay));
}

void
start_position_find(Start *start)
{
	Survey survey = {.installation = &start->installation, .file = &start->file};
	StartDecision decision;

	read_reset_request(&survey);
	read_installation(&survey);
	read_settings(&survey);
	read_wal_positions(&survey.facts);
	read_file(&survey);
	report_slot(survey.facts.slot_name, likely_plugin(&survey.facts));
	decision = follow_decisions(&survey);
	apply_start_lsn(&survey, &decision);
	strlcpy(start->plugin, survey.slot.plugin, NAMEDATALEN);
	report_slot(survey.facts.slot_name, start->plugin);
	take_up(&survey, &decision);
	if (!settings_relay.enabled)
		pause_for_good(NULL);
	if (survey.facts.is_remote)
		return;
	retention_review_approve();
	if (report_entry->status.state != RELAY_RETRYING && report_entry->status.state != RELAY_BLOCKED)
		start_tables_warn();
}
