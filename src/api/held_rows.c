#include "postgres.h"

#include "access/xact.h"
#include "utils/guc.h"
#include "utils/resowner.h"

#include "api/emit.h"
#include "api/held_rows.h"
#include "catalog/sources.h"
#include "catalog/tracking.h"
#include "server/encoding.h"
#include "server/fixed_settings.h"
#include "server/sql.h"

static const Description *
find_view(const char *name)
{
	List *found =
		sql_oids(sql("SELECT relid FROM pglsn_kafka.sources WHERE description ? 'query' "
					 "AND format('%I.%I', description->>'schema', description->>'name') = $1",
					 name));

	return found ? sources_recorded(linitial_oid(found)) : NULL;
}

static bool
evaluate(const char *view_name, Record *record)
{
	const Description *view = find_view(view_name);
	Route *route = view ? sources_view_route(view, tracking_patterns()) : NULL;
	Record result;
	Row row;

	if (!route)
		ereport(ERROR, errcode(ERRCODE_UNDEFINED_TABLE),
				errmsg("no view of that name is relayed; the letter's source can name another"));
	if (!record->value.data || !evaluation_read_held_row(encoding_from_utf8(record->value), &row))
		ereport(ERROR, errcode(ERRCODE_INVALID_TEXT_REPRESENTATION),
				errmsg("the payload is not a JSON object"));
	if (!evaluation_apply(evaluation_create(view, route, row.shape), &row, &result))
		return false;
	*record = result;
	return true;
}

bool
held_rows_evaluate(const char *view_name, Record *record)
{
	MemoryContext context = CurrentMemoryContext;
	ResourceOwner owner = CurrentResourceOwner;
	const char *volatile reason = NULL;
	volatile bool sent = true;

	/* It writes nothing, so the rollback only restores the settings and frees the executor. */
	BeginInternalSubTransaction(NULL);
	MemoryContextSwitchTo(context);
	PG_TRY();
	{
		fixed_settings_push(true);
		sent = evaluate(view_name, record);
	}
	PG_CATCH();
	{
		ErrorData *error;

		MemoryContextSwitchTo(context);
		error = CopyErrorData();
		FlushErrorState();
		if (!(reason = evaluation_blame(error)))
		{
			RollbackAndReleaseCurrentSubTransaction();
			CurrentResourceOwner = owner;
			ReThrowError(error);
		}
	}
	PG_END_TRY();
	RollbackAndReleaseCurrentSubTransaction();
	MemoryContextSwitchTo(context);
	CurrentResourceOwner = owner;
	if (reason)
		record->fault = emit_utf8(bytes_of(psprintf(HELD_ROW_FAULT ": %s", view_name, reason)));
	return sent;
}
