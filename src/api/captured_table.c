/*
 * A name is resolved by the upstream, so that these functions can serve a remote server, whose
 * tables have no regclass here.
 */
#include "postgres.h"

#include "storage/lmgr.h"
#include "utils/builtins.h"
#include "utils/lsyscache.h"

#include "api/captured_table.h"
#include "api/publishing.h"
#include "settings/settings.h"
#include "store/captures.h"
#include "store/sources.h"
#include "upstream/choice.h"

typedef struct Call
{
	const char *name;
	const char *verb;
	CapturedVisitor visitor; /* NULL if only the OID is wanted */
	void *argument;
	Oid table;
} Call;

Oid
captured_table_require(Oid table, bool or_partition)
{
	Oid captured = captures_find_above(table);

	if (!OidIsValid(captured) || (captured != table && !or_partition))
		problem_raise_hint(
			PROBLEM(NO_CAPTURE, get_rel_name(table)), "%s",
			OidIsValid(captured)
				? psprintf("It is a partition of captured table \"%s\".", get_rel_name(captured))
				: "See pglsn_kafka.captures, and pglsn_kafka.capture().");
	return captured;
}

static void
find_and_call(Visit *visit, void *argument)
{
	Call *call = argument;
	RowScan scan = {0};
	const Description *table;

	UPSTREAM_DO(visit, find_table, call->name, InvalidOid, &scan);
	call->table = scan.source->table.oid;
	if (!call->visitor)
		return;
	publishing_check(call->table, call->verb);
	LockRelationOid(call->table, AccessShareLock);

	/* The table may have been dropped while we waited for the lock. */
	if (!get_rel_name(call->table))
		PROBLEM_RAISE(NO_CAPTURE, scan.source->table.name);
	table = sources_recorded(captured_table_require(call->table, false));
	if (!table || !table->capture)
		PROBLEM_RAISE(NO_CAPTURE, scan.source->table.name);
	call->visitor(visit, table, call->argument);
}

/* The setting may have changed since run() looked. */
static void
refuse_remote(void)
{
	problem_raise_hint(PROBLEM(NOT_WITH_REMOTE, "a capture"), ONLY_INSIDE_HINT);
}

static void
run(FunctionCallInfo fcinfo, const char *function, Call *call)
{
	settings_refuse_with_remote(function, ONLY_INSIDE_HINT);
	if (PG_ARGISNULL(0))
		PROBLEM_RAISE(TABLE_NEEDED, function);
	call->name = text_to_cstring(PG_GETARG_TEXT_PP(0));
	upstream_visit(find_and_call, call, refuse_remote);
}

void
captured_table_visit(FunctionCallInfo fcinfo, const char *function, const char *verb,
					 CapturedVisitor visitor, void *argument)
{
	run(fcinfo, function, &(Call){.verb = verb, .visitor = visitor, .argument = argument});
}

Oid
captured_table_find(FunctionCallInfo fcinfo, const char *function)
{
	Call call = {0};

	run(fcinfo, function, &call);
	return call.table;
}
