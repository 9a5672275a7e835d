/*
 * Puts a table's state together from its term in our tables, its relay's state, and the worker's
 * progress in shared memory. The HTTP worker connects to no database, so for metrics shared memory
 * alone must do.
 */
#include "postgres.h"

#include "retention/state.h"
#include "server/readable.h"

const char *
retention_state_name(RetentionState state)
{
	static const char *const names[] = {[RETENTION_RUNNING] = "running",
										[RETENTION_RETRYING] = "retrying",
										[RETENTION_WAITING] = "waiting",
										[RETENTION_STOPPED] = "stopped"};

	return names[state];
}

RetentionState
retention_state_of(const RelayStatus *relay, const RetentionStatus *status)
{
	if (status->stopped)
		return RETENTION_STOPPED;
	if (!status->approved || !shared_wants_retention(relay) || relay->retention_lacks_worker)
		return RETENTION_WAITING;
	return status->progress.problem[0] ? RETENTION_RETRYING : RETENTION_RUNNING;
}

static void
explain_waiting(RetentionReport *report, const RelayStatus *relay, bool is_approved)
{
	report->hint = "See pglsn_kafka.stats. Retention goes on when the relay does.";
	if (!relay)
		report->reason = "the database is not relayed";
	else if (relay->state != RELAY_STREAMING && !(is_approved && relay->retention_lacks_worker))
		report->reason = psprintf("the relay is %s", shared_state_name(relay->state));
	else if (is_approved && relay->retention_lacks_worker)
	{
		report->reason = "no background worker is spare";
		report->hint = "Raise max_worker_processes and restart the server.";
	}
	else
	{
		report->reason = "the relay has yet to take it up";
		report->hint = "It does so after the commit, for up to " CppAsString2(
			SHARED_MAX_RETENTIONS) " tables.";
	}
}

/* Our tables have a stop or a new term before shared memory does, so they take precedence. */
static RetentionReport *
report_on(const Retention *retention, RelayStatus *relay)
{
	const RetentionStatus *status = relay ? shared_find_retention(relay, retention->source) : NULL;
	bool is_approved = status && status->term == retention->term && status->approved;
	RetentionReport *report = palloc0(sizeof(RetentionReport));

	report->retention = retention;
	if (status)
		report->progress = status->progress;
	report->state = retention->stop ? RETENTION_STOPPED
					: is_approved	? retention_state_of(relay, status)
									: RETENTION_WAITING;
	if (report->state == RETENTION_STOPPED)
	{
		report->reason = retention->stop;
		report->hint = RETENTION_RESUME_HINT;
	}
	else if (report->state == RETENTION_WAITING)
		explain_waiting(report, relay, is_approved);
	else if (report->state == RETENTION_RETRYING)
		report->reason = readable_utf8(report->progress.problem);
	return report;
}

List *
retention_state_collect(void)
{
	RelayStatus *relay = shared_own_status();
	List *reports = NIL;

	foreach_ptr(const Retention, retention, retention_list())
		reports = lappend(reports, report_on(retention, relay));
	return reports;
}
