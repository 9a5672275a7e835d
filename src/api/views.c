/*
 * The functions behind the monitoring views, metrics() and reset_stats().
 */
#include "postgres.h"

#include "catalog/namespace.h"
#include "funcapi.h"
#include "mb/pg_wchar.h"
#include "miscadmin.h"
#include "utils/acl.h"
#include "utils/builtins.h"
#include "utils/lsyscache.h"
#include "utils/pg_lsn.h"
#include "utils/timestamp.h"
#include "utils/tuplestore.h"

#include "api/sql_function.h"
#include "check/capture_report.h"
#include "server/compat.h"
#include "server/problem.h"
#include "metrics/figures.h"
#include "metrics/prometheus.h"
#include "retention/state.h"
#include "server/readable.h"

#define MAX_COLUMNS 26

PG_FUNCTION_INFO_V1(pglsn_kafka_read_stats);
PG_FUNCTION_INFO_V1(pglsn_kafka_read_topic_stats);
PG_FUNCTION_INFO_V1(pglsn_kafka_read_broker_stats);
PG_FUNCTION_INFO_V1(pglsn_kafka_metrics);
PG_FUNCTION_INFO_V1(pglsn_kafka_reset_stats);

/* A row of the result, filled from left to right. */
typedef struct ViewRow
{
	ReturnSetInfo *result;
	int count;
	Datum values[MAX_COLUMNS];
	bool nulls[MAX_COLUMNS];
} ViewRow;

static void
put(ViewRow *row, Datum value, bool known)
{
	Assert(row->count < MAX_COLUMNS);
	row->values[row->count] = value;
	row->nulls[row->count++] = !known;
}

static void
put_text(ViewRow *row, const char *utf8)
{
	put(row, CStringGetTextDatum(readable_utf8(utf8)), utf8[0] != '\0');
}

/* Not converted, so that it equals the name in pg_database. */
static void
put_database(ViewRow *row, const RelayStatus *status)
{
	put(row, CStringGetTextDatum(readable_bytes(status->database, GetDatabaseEncoding())), true);
}

static void
put_number(ViewRow *row, int64 number)
{
	put(row, Int64GetDatum(number), number != FIGURE_UNKNOWN);
}

static void
put_lsn(ViewRow *row, XLogRecPtr lsn)
{
	put(row, LSNGetDatum(lsn), !XLogRecPtrIsInvalid(lsn));
}

static void
put_time(ViewRow *row, TimestampTz time)
{
	put(row, TimestampTzGetDatum(time), time != 0);
}

static void
put_interval(ViewRow *row, int64 microseconds)
{
	Interval *interval = palloc0(sizeof(Interval));

	interval->time = microseconds;
	put(row, IntervalPGetDatum(interval), microseconds != FIGURE_UNKNOWN);
}

/* Columns are only ever added at the end, so an older script's function just takes fewer. */
static void
finish_row(ViewRow *row)
{
	if (row->result->setDesc->natts > row->count)
		PROBLEM_RAISE(LIBRARY_TOO_OLD);
	tuplestore_putvalues(row->result->setResult, row->result->setDesc, row->values, row->nulls);
	row->count = 0;
}

/*
 * A view checks EXECUTE on its functions for whoever reads it, so these are open to all, and ask
 * here for what the view asks. One GRANT on the view is then enough.
 */
static void
require_select(const char *view)
{
	Oid relation = get_relname_relid(view, get_namespace_oid(EXTENSION_NAME, false));

	if (!OidIsValid(relation) ||
		(pg_class_aclcheck(relation, GetUserId(), ACL_SELECT) != ACLCHECK_OK &&
		 pg_attribute_aclcheck_all(relation, GetUserId(), ACL_SELECT, ACLMASK_ALL) != ACLCHECK_OK))
		aclcheck_error(ACLCHECK_NO_PRIV, OBJECT_VIEW, view);
}

static Datum
read_view(FunctionCallInfo fcinfo, const char *view, void (*add_rows)(ViewRow *, const Figures *))
{
	ViewRow row = {.result = (ReturnSetInfo *) fcinfo->resultinfo};
	List *all;

	shared_require();
	require_select(view);
	compat_materialize(fcinfo);
	all = figures_collect();
	foreach_ptr(const Figures, figures, all)
		add_rows(&row, figures);
	return (Datum) 0;
}

static void
add_stats(ViewRow *row, const Figures *figures)
{
	const RelayStatus *status = figures->status;
	const RelayCounters *counters = &status->counters;

	put_database(row, status);
	put(row, Int32GetDatum(status->pid), status->pid > 0);
	put_text(row, shared_state_name(status->state));
	put_text(row, status->slot);
	put_text(row, status->decoder);
	put_lsn(row, status->received_lsn);
	put_lsn(row, figures->confirmed_lsn);
	put_number(row, figures->lag_bytes);
	put_interval(row, figures->lag_us);
	put_number(row, figures->retained_wal_bytes);
	put_number(row, (int64) counters->events_received);
	put_number(row, (int64) counters->events_delivered);
	put_number(row, (int64) counters->bytes_delivered);
	put_number(row, (int64) status->events_in_flight);
	put_number(row, (int64) status->buffer_bytes);
	put_number(row, (int64) counters->dead_letters);
	put_number(row, (int64) counters->errors);
	put_number(row, (int64) counters->heartbeats);
	put_number(row, (int64) counters->restarts);
	put_time(row, counters->last_delivery_at);
	put_text(row, status->blocked_event_id);
	put_text(row, status->last_error);
	put_time(row, status->last_error_at);
	put_time(row, status->stats_reset);
	put_number(row, figures->dead_letters_waiting);
	put_text(row, status->last_error_at ? status->problem : "");
	finish_row(row);
}

static void
add_topic_stats(ViewRow *row, const Figures *figures)
{
	List *topics = figures_topics(figures);

	foreach_ptr(const TopicFigures, topic, topics)
	{
		const TopicStats *counters = topic->counters;

		put_database(row, figures->status);
		put_text(row, topic->topic);
		put_number(row, counters ? (int64) counters->events_delivered : FIGURE_UNKNOWN);
		put_number(row, counters ? (int64) counters->bytes_delivered : FIGURE_UNKNOWN);
		put_number(row, counters ? (int64) counters->dead_letters : FIGURE_UNKNOWN);
		put_time(row, counters ? counters->last_delivery_at : 0);
		put_number(row, topic->waiting.events);
		put_interval(row, topic->waiting.lag_us);
		put_text(row, topic->waiting.problem ? topic->waiting.problem : "");
		finish_row(row);
	}
}

static void
add_broker_stats(ViewRow *row, const Figures *figures)
{
	for (int i = 0; i < figures->status->broker_count; i++)
	{
		const BrokerStats *broker = &figures->status->brokers[i];

		put_database(row, figures->status);
		put_text(row, broker->address);
		put(row, Int32GetDatum(broker->node_id), broker->node_id >= 0);
		put_text(row, broker->state);
		put_interval(row, broker->rtt_us > 0 ? broker->rtt_us : FIGURE_UNKNOWN);
		put_number(row, (int64) broker->errors);
		finish_row(row);
	}
}

Datum
pglsn_kafka_read_stats(PG_FUNCTION_ARGS)
{
	return read_view(fcinfo, "stats", add_stats);
}

Datum
pglsn_kafka_read_topic_stats(PG_FUNCTION_ARGS)
{
	return read_view(fcinfo, "topic_stats", add_topic_stats);
}

Datum
pglsn_kafka_read_broker_stats(PG_FUNCTION_ARGS)
{
	return read_view(fcinfo, "broker_stats", add_broker_stats);
}

static void
add_retention_stats(ViewRow *row, const RetentionReport *report)
{
	const Retention *retention = report->retention;
	const char *column = retention->time_column;
	const char *reason =
		report->hint ? psprintf("%s. %s", report->reason, report->hint) : report->reason;

	put(row, ObjectIdGetDatum(retention->source), true);
	put(row, PointerGetDatum(&retention->keep), true);
	put(row, DirectFunctionCall1(namein, CStringGetDatum(column ? column : "")), column != NULL);
	put_text(row, retention_state_name(report->state));
	put(row, CStringGetTextDatum(reason ? reason : ""), reason != NULL);
	put_number(row, (int64) report->progress.rows_deleted);
	put_number(row, (int64) report->progress.partitions_dropped);
	put_time(row, report->progress.last_pass_at);
	put_time(row, report->progress.caught_up_to);
	finish_row(row);
}

SQL_FUNCTION(pglsn_kafka_read_retention_stats)
{
	ViewRow row = {.result = (ReturnSetInfo *) fcinfo->resultinfo};

	require_select("retention_stats");
	compat_materialize(fcinfo);
	foreach_ptr(const RetentionReport, report, retention_state_collect())
		add_retention_stats(&row, report);
	return (Datum) 0;
}

static void
add_capture_stats(ViewRow *row, const CaptureReport *report)
{
	const CaptureState *state = report->state;

	put(row, CStringGetTextDatum(state->name), true);
	put(row, CStringGetTextDatum(state->topic), true);
	put_text(row, capture_state_phase_name(state->phase));
	put(row, CStringGetTextDatum(report->reason ? report->reason : ""), report->reason != NULL);
	put_time(row, state->stale_since);
	put_time(row, state->verified_at);
	put_number(row, report->waiting.events);
	put_interval(row, report->waiting.lag_us);
	finish_row(row);
}

SQL_FUNCTION(pglsn_kafka_read_capture_stats)
{
	ViewRow row = {.result = (ReturnSetInfo *) fcinfo->resultinfo};

	require_select("capture_stats");
	compat_materialize(fcinfo);
	foreach_ptr(const CaptureReport, report, capture_report_collect())
		add_capture_stats(&row, report);
	return (Datum) 0;
}

Datum
pglsn_kafka_metrics(PG_FUNCTION_ARGS)
{
	shared_require();
	PG_RETURN_TEXT_P(cstring_to_text(readable_utf8(prometheus_text())));
}

Datum
pglsn_kafka_reset_stats(PG_FUNCTION_ARGS)
{
	TimestampTz now = GetCurrentTimestamp();
	SharedRelay *relay;

	shared_require();
	shared_lock(LW_EXCLUSIVE);
	if ((relay = shared_find(MyDatabaseId)))
	{
		RelayStatus *status = &relay->status;

		memset(&status->counters, 0, sizeof(status->counters));
		for (int i = 0; i < status->retention_count; i++)
			status->retentions[i].progress.rows_deleted =
				status->retentions[i].progress.partitions_dropped = 0;
		status->stats_reset = now;

		/* In the other states the text is not history: it says what is wrong now. */
		if (status->state == RELAY_STREAMING || status->state == RELAY_PAUSED)
		{
			status->last_error[0] = '\0';
			status->last_error_at = 0;
		}
	}
	shared_unlock();
	PG_RETURN_VOID();
}
