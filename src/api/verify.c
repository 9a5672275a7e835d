/*
 * verify() and repair(): who may call them and when, how they wait for the relay, and what they
 * return. verify/comparison.h has the method.
 */
#include "postgres.h"

#include "access/xact.h"
#include "funcapi.h"
#include "miscadmin.h"
#include "storage/lmgr.h"
#include "tcop/utility.h"
#include "utils/acl.h"
#include "utils/builtins.h"
#include "utils/guc.h"
#include "utils/memutils.h"

#include "api/captured_table.h"
#include "api/flush.h"
#include "api/sql_function.h"
#include "catalog/lookup.h"
#include "server/compat.h"
#include "server/encoding.h"
#include "server/fixed_settings.h"
#include "server/requests.h"
#include "server/sql.h"
#include "server/workers.h"
#include "settings/settings.h"
#include "store/capture_state.h"
#include "store/captures.h"
#include "store/snapshot_jobs.h"
#include "verify/repair.h"

/* A relay that says what is wrong gets this long to recover, and any other to confirm something. */
#define TROUBLE_US SECONDS(6)
#define STANDSTILL_US SECONDS(300)

/* The relay starts an automatic snapshot, or says why it will not, some seconds after the mark. */
#define DUE_SNAPSHOT_US SECONDS(10)

#define FIRST_FLUSH_MS 1000
#define LONGEST_FLUSH_MS (3600 * 1000)
#define LOOK_MS 20
#define NOTICE_US SECONDS(5)

typedef struct Wait
{
	const ComparisonRequest *request;
	Instant began_at;
	Instant told_at;
	XLogRecPtr confirmed_lsn;
	Instant confirmed_at;
	Instant well_at; /* when the relay was last seen streaming, or to get further */
	Instant job_well_at;
} Wait;

static NORETURN void
give_up(const Wait *wait, const char *reason, const char *detail)
{
	problem_raise(problem_detail(PROBLEM(COMPARISON_STALLED, wait->request->function,
										 description_name(wait->request->table), reason),
								 "%s", detail));
}

/* Raises an error if the wait is hopeless, and otherwise says now and then what it is for. */
static void
keep_waiting(Wait *wait, const CaptureState *state, const char *what)
{
	Instant now = clock_now();
	RelaySummary relay;

	requests_read_or_fail(&relay);
	if (relay.confirmed_lsn != wait->confirmed_lsn)
		wait->confirmed_at = wait->well_at = now;
	wait->confirmed_lsn = relay.confirmed_lsn;
	if (relay.state == RELAY_STREAMING)
		wait->well_at = now;
	if (!state || !state->jobs || (!state->job_error && !relay.control.snapshot_lacks_worker))
		wait->job_well_at = now;

	if (relay.state == RELAY_PAUSED && !settings_for_database()->enabled)
		give_up(wait, "the relay is paused", "pglsn_kafka.enabled is off.");
	if (now - wait->well_at > TROUBLE_US)
		give_up(wait, psprintf("the relay is %s", shared_state_name(relay.state)),
				"It must first deliver all that has committed, to any topic.");
	if (now - wait->job_well_at > TROUBLE_US)
		give_up(wait, "its snapshot or repair cannot go on",
				state->job_error ? psprintf("The job fails: %s.", state->job_error)
								 : "No background worker is free.");
	if (now - wait->confirmed_at > STANDSTILL_US)
		give_up(wait, "the relay has confirmed nothing for five minutes",
				"It must first deliver all that has committed, to any topic.");
	if (now - wait->told_at < NOTICE_US)
		return;
	wait->told_at = now;
	ereport(NOTICE,
			errmsg("%s of %s: waiting for %s", wait->request->function,
				   description_name(wait->request->table), what),
			errhidecontext(true));
}

static bool
has_jobs(const Wait *wait, const CaptureState *state)
{
	return state && (state->jobs || (state->wants_snapshot && !state->refusal &&
									 settings_for_database()->auto_snapshot_limit_kb != 0 &&
									 clock_now() - wait->began_at < DUE_SNAPSHOT_US));
}

/*
 * Each flush aims at the newest commit, so one that is shorter than the relay's lag always fails.
 * They grow longer for as long as the relay gets further.
 */
static void
await_delivery(const ComparisonRequest *request)
{
	MemoryContext context =
		AllocSetContextCreate(CurrentMemoryContext, "wait", ALLOCSET_DEFAULT_SIZES);
	MemoryContext caller = MemoryContextSwitchTo(context);
	Instant now = clock_now();
	Wait wait = {request, now, .confirmed_at = now, .well_at = now, .job_well_at = now};
	bool is_flushed = false;
	RelaySummary relay;

	requests_read_or_fail(&relay);
	wait.confirmed_lsn = relay.confirmed_lsn;
	for (int flush_ms = FIRST_FLUSH_MS;; MemoryContextReset(context))
	{
		const CaptureState *state = capture_state_read(request->table->table.oid);

		if (has_jobs(&wait, state))
		{
			keep_waiting(&wait, state, "the table's snapshot or repair");
			is_flushed = false;
			workers_nap(LOOK_MS);
		}
		else if (is_flushed)
			break;
		else if (!(is_flushed = flush_await(requests_deadline(flush_ms))))
		{
			XLogRecPtr before = wait.confirmed_lsn;

			keep_waiting(&wait, state, "the relay to deliver what has committed");
			if (wait.confirmed_lsn != before)
				flush_ms = Min(2 * flush_ms, LONGEST_FLUSH_MS);
		}
	}
	MemoryContextSwitchTo(caller);
	MemoryContextDelete(context);
}

/* Another capture with the same topic, or another database's relay that has written to it; or NULL.
 */
static const char *
find_sharer(const Description *table, const char *topic, const char *prefix)
{
	Oid sharer = captures_find_sharer(table->table.oid, topic, prefix);

	if (OidIsValid(sharer))
		return psprintf("table %s", lookup_name(sharer));
	foreach_ptr(const RelayStatus, relay, shared_snapshot())
		for (int i = 0; relay->database_oid != MyDatabaseId && i < relay->counters.topic_count; i++)
			if (strcmp(relay->counters.topics[i].topic, topic) == 0)
				return "another database of this server";
	return NULL;
}

/*
 * Whoever can capture a table can point it at any topic. So what differs in a record that is not
 * known to be the table's is only for a role that may read others' events anyway, as dead letters.
 */
static void
allow_authors(ComparisonRequest *request, bool has_topic_to_itself)
{
	bool may_see_all =
		pg_class_aclcheck(sql_own_table("dead_letters"), GetUserId(), ACL_SELECT) == ACLCHECK_OK;

	for (size_t author = 0; author < lengthof(request->may_see); author++)
		request->may_see[author] =
			may_see_all || author == AUTHOR_TABLE ||
			((author == AUTHOR_UNNAMED || author == AUTHOR_MISSHAPEN) && has_topic_to_itself);
}

typedef struct Call
{
	const char *function;
	ReturnSetInfo *result; /* of verify() */
	int64 counts[DIFFERENCE_EXTRA + 1];
	int64 repaired;
} Call;

static void
return_difference(const Difference *difference, void *argument)
{
	static const char *const names[] = {"missing", "different", "extra"};
	Call *call = argument;
	Datum values[] = {CStringGetTextDatum(encoding_from_utf8(difference->key)),
					  CStringGetTextDatum(names[difference->kind])};

	call->counts[difference->kind]++;
	tuplestore_putvalues(call->result->setResult, call->result->setDesc, values, (bool[2]){0});
}

static void
verify(const ComparisonRequest *request, Call *call)
{
	Oid table = request->table->table.oid;
	Comparison *comparison = comparison_run(request);

	comparison_list(comparison, return_difference, call);
	comparison_end(comparison);
	if (XactReadOnly)
		return;
	stale_marks_note(table, MENDING_VERIFIED, NULL);
	if (call->counts[DIFFERENCE_MISSING] + call->counts[DIFFERENCE_DIFFERENT] > 0)
		stale_marks_add(table, STALE_ROWS_DIFFER, NULL);
	if (call->counts[DIFFERENCE_EXTRA] > 0)
		stale_marks_add(table, STALE_KEYS_EXTRA, NULL);
}

static void
compare(Visit *visit, const Description *table, void *argument)
{
	Call *call = argument;
	const char *prefix = captures_topic_prefix(settings_for_database()->topic_prefix);
	ComparisonRequest request = {.function = call->function,
								 .visit = visit,
								 .table = table,
								 .topic = capture_topic(table->capture, prefix, &table->table),
								 .is_for_repair = !call->result,
								 .await_delivery = await_delivery};
	const char *sharer;
	RelaySummary relay;
	int level;

	requests_find_relay(&relay);
	UPSTREAM_DO(visit, require_comparable, table);
	if (snapshot_jobs_have_own(table->table.oid))
		PROBLEM_RAISE(COMPARISON_IN_WRITER, description_name(table),
					  "started a snapshot or repair of it");
	if (!topic_is_legal(bytes_of(request.topic)))
		problem_raise_hint(
			PROBLEM(TOPIC_UNREADABLE, request.topic, "Kafka does not allow that name"),
			TOPIC_RULE ".");

	/* A migration must not wait for us while we wait for the relay; see verify/comparison.h. */
	UnlockRelationOid(table->table.oid, AccessShareLock);

	sharer = find_sharer(table, request.topic, prefix);
	allow_authors(&request, !sharer && strcmp(request.topic,
											  capture_default_topic(prefix, &table->table)) == 0);
	level = fixed_settings_push_for_rows(true);
	if (call->result)
		verify(&request, call);
	else
		call->repaired = repair_run(&request, sharer);
	AtEOXact_GUC(true, level);
}

SQL_FUNCTION(pglsn_kafka_verify)
{
	Call call = {"verify()", .result = (ReturnSetInfo *) fcinfo->resultinfo};

	compat_materialize(fcinfo);
	captured_table_visit(fcinfo, call.function, "verify", compare, &call);
	return (Datum) 0;
}

SQL_FUNCTION(pglsn_kafka_repair)
{
	Call call = {.function = "repair()"};

	PreventCommandIfReadOnly(call.function);
	captured_table_visit(fcinfo, call.function, "repair", compare, &call);
	requests_after_commit(AFTER_COMMIT_NUDGE);
	PG_RETURN_INT64(call.repaired);
}
