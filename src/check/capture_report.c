/*
 * A table can have several marks at once. All are named, and the fix is the one that clears them
 * all.
 */
#include "postgres.h"

#include "access/xlog.h"
#include "lib/stringinfo.h"
#include "utils/builtins.h"

#include "check/capture_report.h"
#include "server/problem.h"
#include "server/readable.h"

static const char *
difference_of(const CaptureState *state)
{
	StringInfoData text;

	if (!state->texts)
		return NULL;
	initStringInfo(&text);
	foreach_ptr(const char, clause, state->texts)
		appendStringInfo(&text, "%s%s", text.len ? "; " : "", clause);
	return text.data;
}

/* What a person must do about the marks that nothing under way will clear. */
static const char *
advice_of(const CaptureState *state)
{
	const char *name = quote_literal_cstr(state->name);
	const char *accept =
		psprintf("To leave the topic as it is, run SELECT pglsn_kafka.accept_stale(%s).", name);
	StaleCauses left = state->unmended;

	if ((left & ~STALE_MENDED_BY_ROWS) == 0)
		return psprintf("Run SELECT pglsn_kafka.snapshot_table(%s), or pglsn_kafka.repair(%s) to "
						"send only what differs.",
						name, name);
	if (left == STALE_ONLY(STALE_DEAD_LETTER))
		return "Mend the row, and run SELECT pglsn_kafka.retry_dead_letters().";
	if (capture_state_forbids_deletes(state))
		return psprintf("Capture the table to a new topic, since pglsn_kafka.repair() deletes "
						"nothing after a change of the key. %s",
						accept);
	if (left & STALE_ONLY(STALE_SKIPPING))
		return psprintf("Stop skipping them, and run SELECT pglsn_kafka.repair(%s). %s", name,
						accept);
	return psprintf("Run SELECT pglsn_kafka.repair(%s). %s", name, accept);
}

static const char *
fix_of(const CaptureState *state)
{
	if (!state->causes)
		return NULL;
	if (!state->unmended)
		return "The records that mend this are being sent; see pglsn_kafka.snapshots.";
	if (!state->wants_snapshot)
		return advice_of(state);
	if (state->refusal)
		return psprintf("No snapshot starts by itself, because %s. %s", state->refusal,
						advice_of(state));
	if (state->unmended & ~(STALE_STARTS_SNAPSHOT & STALE_MENDED_BY_ROWS))
		return advice_of(state);
	return "The relay will start a snapshot in a few seconds, or say here why it may not.";
}

/* Whether the relay has stopped at a gap. No snapshot or repair can run until it goes on. */
static bool
awaits_reset(const CaptureState *state, const Figures *figures)
{
	static const ProblemCode gaps[] = {PROBLEM_SLOT_MISSING, PROBLEM_SLOT_INVALIDATED,
									   PROBLEM_SLOT_AHEAD};

	for (size_t i = 0; figures && i < lengthof(gaps); i++)
		if (strcmp(figures->status->problem, problem_name(gaps[i])) == 0)
			return true;
	return state->has_lost_slot;
}

static const char *
obstacle_of(const CaptureState *state, const RelayControl *control)
{
	if (!state->jobs || state->job_error)
		return state->job_error;
	foreach_ptr(const int64, job, state->jobs)
		if (*job == control->snapshot_wait.job && control->snapshot_wait.words[0])
			return readable_utf8(control->snapshot_wait.words);
	return control->snapshot_lacks_worker
			   ? "it waits for a background worker; raise max_worker_processes, and restart the server"
			   : NULL;
}

static const char *
reason_of(const CaptureReport *report, const Figures *figures)
{
	StringInfoData text;

	initStringInfo(&text);
	if (report->difference)
		appendStringInfo(&text, " The topic may differ from the table: %s. %s", report->difference,
						 report->fix);
	if (report->obstacle)
		appendStringInfo(&text, " Its snapshot does not advance: %s.", report->obstacle);
	else if (report->state->jobs && !report->difference)
		appendStringInfoString(&text, " Its rows are being sent, one table at a time; see "
									  "pglsn_kafka.snapshots.");
	if (RecoveryInProgress())
		appendStringInfoString(&text, " This is a standby; the primary shows whether the records "
									  "are being delivered.");
	else if (report->waiting.problem)
		appendStringInfo(&text, " Its records wait: %s", readable_utf8(report->waiting.problem));
	else if (!figures)
		appendStringInfoString(&text, " This database has no relay; see pglsn_kafka.check().");
	else if (figures->status->state != RELAY_STREAMING)
		appendStringInfo(&text, " The relay is %s; see pglsn_kafka.check().",
						 shared_state_name(figures->status->state));
	return text.len ? text.data + 1 : NULL;
}

List *
capture_report_collect(void)
{
	const Figures *figures = shared ? figures_own() : NULL;
	RelayControl control = shared_own_control();
	List *reports = NIL;

	foreach_ptr(const CaptureState, state, capture_state_read_all())
	{
		CaptureReport *report = palloc(sizeof(CaptureReport));

		*report = (CaptureReport){.state = state,
								  .waiting = figures_waiting(figures, state->topic),
								  .difference = difference_of(state),
								  .fix = fix_of(state),
								  .obstacle = obstacle_of(state, &control)};

		/* This is no statement to paste, since on a copy of the server it could be a mistake. */
		if (report->fix && awaits_reset(state, figures))
			report->fix = psprintf("First the relay needs pglsn_kafka.reset_slot(); see "
								   "pglsn_kafka.check(). %s",
								   report->fix);
		report->reason = reason_of(report, figures);
		reports = lappend(reports, report);
	}
	return reports;
}
