#include "postgres.h"

#include "access/xact.h"
#include "utils/guc.h"
#include "utils/lsyscache.h"
#include "utils/resowner.h"

#include "api/emit.h"
#include "api/held_rows.h"
#include "store/sources.h"
#include "ddl/tracking.h"
#include "common/json_scan.h"
#include "route/headers.h"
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

static const Bytes *
value_in(const Row *row, const char *column)
{
	int at = columns_find(row->shape->columns, row->shape->column_count, column);

	return at >= 0 && row->values[at].data ? &row->values[at] : NULL;
}

/* The view reads a label as text, and would pass over one that has since been renamed. */
static void
check_labels(Oid table, const ViewInput *input, const Bytes *value)
{
	Oid type = get_atttype(table, (AttrNumber) input->number);
	Oid reader, parameter;

	if (!OidIsValid(type))
		return;
	type = getBaseType(type);
	if (!type_is_enum(type_is_array(type) ? get_element_type(type) : type))
		return;
	getTypeInputInfo(type, &reader, &parameter);
	OidInputFunctionCall(reader, pnstrdup(value->data, value->length), parameter, -1);
}

/* The row is in the names of its own time, which must still mean the same. */
static void
check_names(const ViewQuery *query, const Row *row, Bytes header)
{
	Row numbers;
	bool has_numbers = evaluation_read_held_row(encoding_from_utf8(header), &numbers);
	ListCell *cell;

	foreach(cell, query->inputs)
	{
		const ViewInput *input = lfirst(cell);
		const Bytes *number = has_numbers ? value_in(&numbers, input->name) : NULL;
		const Bytes *value = value_in(row, input->name);

		if (number && json_digits(*number, 10) != (uint64) input->number)
			ereport(ERROR, errcode(ERRCODE_AMBIGUOUS_COLUMN),
					errmsg("%s may be another column now; correct the names in the payload, and "
						   "make the header " HEADER_HELD_ROW " empty",
						   input->name));
		if (value)
			check_labels(query->table, input, value);
	}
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
	check_names(view->query, &row, headers_find(record->headers, HEADER_HELD_ROW));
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
		fixed_settings_push_for_rows(true);
		sent = evaluate(view_name, record);
	}
	PG_CATCH();
	{
		ErrorData *error;

		MemoryContextSwitchTo(context);
		error = CopyErrorData();
		FlushErrorState();
		if (!(reason = evaluation_row_fault(error)))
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
