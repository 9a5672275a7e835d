/*
 * The worker is a superuser, and a query on a user's table can run that user's code. So each query
 * runs in a read-only subtransaction, under a restricted role, and is rolled back even when it
 * succeeds. That also undoes any setting that the code has changed.
 */
#include "postgres.h"

#include "access/htup_details.h"
#include "access/xact.h"
#include "catalog/pg_class.h"
#include "miscadmin.h"
#include "utils/guc.h"
#include "utils/lsyscache.h"
#include "utils/snapmgr.h"
#include "utils/syscache.h"
#include "utils/timeout.h"

#include "server/problem.h"
#include "server/sql.h"
#include "table/stored_json.h"
#include "snapshot/query.h"

SnapshotQuery
snapshot_query_begin(const SnapshotJob *job, Oid table)
{
	SnapshotQuery query = {.job = job, .table = table};

	initStringInfo(&query.text);
	return query;
}

char *
snapshot_query_parameter(SnapshotQuery *query, Oid type, const char *value)
{
	query->types = lappend_oid(query->types, type);
	query->values = lappend(query->values, unconstify(char *, value));
	return psprintf("$%d", list_length(query->types));
}

/*
 * The stream has every row whatever the table's policies say, so a snapshot without a condition
 * must too, even under FORCE ROW LEVEL SECURITY. A condition gets only its author's rights.
 */
static void
take_role(const SnapshotQuery *query)
{
	const int restricted = SECURITY_LOCAL_USERID_CHANGE | SECURITY_RESTRICTED_OPERATION;
	HeapTuple table = SearchSysCacheCopy1(RELOID, ObjectIdGetDatum(query->table));

	if (!query->job->condition)
		SetUserIdAndSecContext(((Form_pg_class) GETSTRUCT(table))->relowner,
							   restricted | SECURITY_NOFORCE_RLS);
	else if (SearchSysCacheExists1(AUTHOID, ObjectIdGetDatum(query->job->role)))
		SetUserIdAndSecContext(query->job->role, restricted);
	else
		PROBLEM_RAISE(SNAPSHOT_ROLE_DROPPED);
}

static void
take_settings(const char *json)
{
	JsonScan scan = stored_json_open(json ? json : "{}");
	Bytes name;

	while (json_next_member(&scan, &name))
		set_config_option(stored_json_string(name), stored_json_string(json_value(&scan)),
						  PGC_USERSET, PGC_S_SESSION, GUC_ACTION_SAVE, true, 0, false);
}

static void
execute(SnapshotQuery *query)
{
	int count = list_length(query->types);
	Oid *types = palloc(sizeof(Oid) * count);
	Datum *values = palloc(sizeof(Datum) * count);
	int level = NewGUCNestLevel();

	take_role(query);

	/* The values were printed under the fixed settings, so read them before taking the job's. */
	for (int i = 0; i < count; i++)
	{
		Oid input, parameter;

		getTypeInputInfo(types[i] = list_nth_oid(query->types, i), &input, &parameter);
		values[i] = OidInputFunctionCall(input, list_nth(query->values, i), parameter, -1);
	}
	AtEOXact_GUC(false, level);

	level = NewGUCNestLevel();
	take_settings(query->job->settings);

	/* Without statistics, the planner would sort all that remains of the table for each chunk. */
	set_config_option("enable_sort", query->may_sort ? "on" : "off", PGC_USERSET, PGC_S_SESSION,
					  GUC_ACTION_SAVE, true, 0, false);
	if (query->timeout_ms > 0)
		enable_timeout_after(STATEMENT_TIMEOUT, (int) query->timeout_ms);
	SPI_execute_with_args(query->text.data, count, types, values, NULL, true, 0);
	disable_timeout(STATEMENT_TIMEOUT, true);
	CHECK_FOR_INTERRUPTS();
	AtEOXact_GUC(false, level);
}

bool
snapshot_query_run(SnapshotQuery *query, void (*take)(const SPITupleTable *, void *),
				   void *argument)
{
	Subtransaction sub = sql_sub_begin(); /* its rollback also restores the role */
	volatile bool has_run = true;

	PG_TRY();
	{
		XactReadOnly = true;
		PushActiveSnapshot(GetLatestSnapshot());
		SPI_connect();
		execute(query);
		MemoryContextSwitchTo(sub.context);
		take(SPI_tuptable, argument);
		SPI_finish();
		PopActiveSnapshot();
	}
	PG_CATCH();
	{
		disable_timeout(STATEMENT_TIMEOUT, false);
		if (!(geterrcode() == ERRCODE_QUERY_CANCELED && query->timeout_ms > 0) &&
			!(ERRCODE_TO_CATEGORY(geterrcode()) == ERRCODE_DATA_EXCEPTION &&
			  query->has_doubtful_values))
			PG_RE_THROW();
		FlushErrorState();
		has_run = false;
	}
	PG_END_TRY();
	sql_sub_end(sub, false);
	return has_run;
}

static void
take_texts(const SPITupleTable *result, void *argument)
{
	List **texts = argument;

	for (int i = 1; result->numvals > 0 && i <= result->tupdesc->natts; i++)
		*texts = lappend(*texts, SPI_getvalue(result->vals[0], result->tupdesc, i));
}

bool
snapshot_query_texts(SnapshotQuery *query, List **texts)
{
	*texts = NIL;
	return snapshot_query_run(query, take_texts, texts);
}
