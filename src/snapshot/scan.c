/*
 * Each chunk is one short query, so a snapshot holds back no vacuum and keeps no migration waiting
 * for long:
 *
 *   SELECT fields, key FROM ONLY t WHERE key > after AND key <= until AND (condition)
 *   ORDER BY key LIMIT most_rows
 *
 * A row that an update moves behind the position is missed by the scan, and one that moves ahead of
 * it is read twice. Neither matters, since the stream sends that update.
 */
#include "postgres.h"

#include "access/table.h"
#include "catalog/pg_inherits.h"
#include "catalog/pg_type.h"
#include "storage/bufmgr.h"
#include "storage/lmgr.h"
#include "utils/builtins.h"
#include "utils/lsyscache.h"
#include "utils/memutils.h"
#include "utils/rel.h"

#include "store/captures.h"
#include "store/sources.h"
#include "table/stored_json.h"
#include "catalog/unique_indexes.h"
#include "snapshot/query.h"
#include "snapshot/retry.h"
#include "snapshot/scan.h"
#include "server/packing.h"
#include "server/problem.h"

#define POSITION_VERSION 1

/*
 * At first "until" is the table's end, which lets a condition use an index of its own. If such a
 * query times out, as when few rows meet the condition, the next ones each look at only a span of
 * rows. The span shrinks with each further timeout.
 */
#define TIMEOUT_MS 1000
#define LAST_TIMEOUT_MS 30000
#define ANY_SPAN 0
#define FIRST_SPAN 20000
#define LEAST_SPAN 40
#define SHRINKING 8

/* A query by pages has to sort all rows in its span, so that span is always short. */
#define MOST_PAGES 16
#define SPAN_OF_PAGE 500

typedef struct Position
{
	int version;
	Oid table;
	char *order; /* NULL before the table is begun */
	List *after; /* NIL at its start */
	List *end;
	int done;		  /* for a retry: how many of its keys have been read */
	bool is_finished; /* not stored: a finished job has no position */
} Position;

static const StoredMember position_members[] = {
	{"version", STORED_INT, .offset = offsetof(Position, version)},
	{"table", STORED_OID, .offset = offsetof(Position, table)},
	{"order", STORED_STRING, .offset = offsetof(Position, order)},
	{"after", STORED_NAMES, .offset = offsetof(Position, after)},
	{"end", STORED_NAMES, .offset = offsetof(Position, end)},
	{"done", STORED_INT, .offset = offsetof(Position, done)},
	{0}};
static const StoredObject stored_position = {sizeof(Position), .members = position_members};

struct SnapshotScan
{
	const SnapshotJob *job;
	MemoryContext context;
	char *position; /* as stored; NULL at the start */
	bool is_finished;
	int span;
};

/* How one table is gone through. */
typedef struct Order
{
	char *signature; /* changes whenever stored positions would mean other rows */
	bool by_pages;
	BlockNumber pages;
	char *from;	   /* the FROM clause */
	char *columns; /* as a list in SQL */
	List *types;
} Order;

/* One query's result on its way into the chunk. */
typedef struct Taking
{
	SnapshotRows *rows;
	List *last; /* the order's values in the last row that was taken */
	bool took_all;
} Taking;

SnapshotScan *
snapshot_scan_create(const SnapshotJob *job)
{
	SnapshotScan *scan = palloc(sizeof(SnapshotScan));

	*scan = (SnapshotScan){.job = job, .context = CurrentMemoryContext, .position = job->position};
	return scan;
}

char *
snapshot_scan_position(const SnapshotScan *scan)
{
	return scan->is_finished ? NULL : scan->position;
}

/* A position of an unknown version counts as the start. Reading rows again does no harm. */
static Position
parse_position(const char *json)
{
	const Position *position = json ? stored_json_parse(&stored_position, json) : NULL;

	return position && position->version == POSITION_VERSION ? *position : (Position){0};
}

static void
keep_position(SnapshotScan *scan, Position *position)
{
	position->version = POSITION_VERSION;
	if (scan->position)
		pfree(scan->position);
	scan->position =
		MemoryContextStrdup(scan->context, stored_json_print_object(&stored_position, position));
	scan->is_finished = position->is_finished;
}

/* The first of the job's tables with rows of its own whose OID is at least that, or InvalidOid. */
static Oid
next_table(const SnapshotJob *job, Oid least)
{
	Oid next = InvalidOid;

	if (!get_rel_name(job->part))
		return InvalidOid;
	foreach_oid(table, get_rel_relkind(job->part) == RELKIND_RELATION
						   ? list_make1_oid(job->part)
						   : find_all_inheritors(job->part, NoLock, NULL))
		if (table >= least && (!next || table < next) && get_rel_relkind(table) == RELKIND_RELATION)
			next = table;
	return next;
}

static void
order_by_index(Order *order, Oid table, const UniqueIndex *index)
{
	StringInfoData signature, columns;

	initStringInfo(&signature);
	initStringInfo(&columns);
	foreach_ptr(const char, name, index->columns)
	{
		AttrNumber number = get_attnum(table, name);
		Oid type, collation;
		int32 typmod;

		get_atttypetypmodcoll(table, number, &type, &typmod, &collation);
		type = getBaseType(type);
		order->types = lappend_oid(order->types, type);
		appendStringInfo(&signature, "column %d %u %u;", number, type, collation);
		appendStringInfo(
			&columns, "%s(%s::%s)", columns.len ? ", " : "", quote_identifier(name),
			format_type_extended(type, -1, FORMAT_TYPE_TYPEMOD_GIVEN | FORMAT_TYPE_FORCE_QUALIFY));
	}
	order->signature = signature.data;
	order->columns = columns.data;
}

/*
 * A position holds the text of an index's values, so no type will do whose text may be too large.
 */
static bool
has_printable_values(Oid table, const UniqueIndex *index)
{
	foreach_ptr(const char, name, index->columns)
	{
		Printer printer;

		printer_init(&printer, get_atttype(table, get_attnum(table, name)));
		if (printer_may_explode(&printer))
			return false;
	}
	return true;
}

/*
 * A partition gets the name of the job's table as its alias, since the condition may use that name.
 */
static Order
find_order(const SnapshotJob *job, Relation table)
{
	Oid oid = RelationGetRelid(table);
	Order order = {
		.signature = psprintf("pages %u", table->rd_rel->relfilenode),
		.by_pages = true,
		.pages = RelationGetNumberOfBlocks(table),
		.from = psprintf("FROM ONLY %s AS %s",
						 quote_qualified_identifier(get_namespace_name(RelationGetNamespace(table)),
													RelationGetRelationName(table)),
						 quote_identifier(get_rel_name(job->part))),
		.columns = "ctid"};

	foreach_ptr(const UniqueIndex, index, unique_indexes_of(oid))
		if (index->has_no_nulls && index->is_orderly && has_printable_values(oid, index))
		{
			order.by_pages = false;
			order_by_index(&order, oid, index);
			return order;
		}
	order.types = list_make1_oid(TIDOID);
	return order;
}

static void
append_bound(SnapshotQuery *query, const Order *order, const char *comparison, const List *values)
{
	if (!values)
		return;
	appendStringInfo(&query->text, " AND (%s) OPERATOR(pg_catalog.%s) (", order->columns,
					 comparison);
	for (int i = 0; i < list_length(order->types); i++)
		appendStringInfo(
			&query->text, "%s%s", i ? ", " : "",
			snapshot_query_parameter(query, list_nth_oid(order->types, i), list_nth(values, i)));
	appendStringInfoChar(&query->text, ')');
}

static SnapshotQuery
begin_query(const SnapshotScan *scan, const Position *position, const Order *order,
			const char *select_list, const List *until)
{
	SnapshotQuery query = snapshot_query_begin(scan->job, position->table);

	appendStringInfo(&query.text, "SELECT %s %s WHERE true", select_list, order->from);
	append_bound(&query, order, ">", position->after);
	append_bound(&query, order, "<=", until);
	return query;
}

/* A ctid before all rows of the page, whose items count from 1. */
static List *
start_of_page(BlockNumber page)
{
	return list_make1(psprintf("(%u,0)", page));
}

static List *
find_end(const SnapshotScan *scan, const Position *position, const Order *order)
{
	SnapshotQuery query = begin_query(scan, position, order, order->columns, NIL);
	List *end;

	if (order->by_pages)
		return start_of_page(order->pages);
	for (int i = 1; i <= list_length(order->types); i++)
		appendStringInfo(&query.text, "%s %d DESC", i == 1 ? " ORDER BY" : ",", i);
	appendStringInfoString(&query.text, " LIMIT 1");
	snapshot_query_texts(&query, &end);
	return end;
}

/* How far the next query may look. */
static List *
find_until(const SnapshotScan *scan, const Position *position, const Order *order)
{
	SnapshotQuery query;
	List *until;

	if (order->by_pages)
	{
		BlockNumber page =
			(position->after ? atooid((char *) linitial(position->after) + 1) : 0) +
			(scan->span == ANY_SPAN ? MOST_PAGES : Min(scan->span / SPAN_OF_PAGE + 1, MOST_PAGES));

		return page < atooid((char *) linitial(position->end) + 1) ? start_of_page(page)
																   : position->end;
	}
	if (scan->span == ANY_SPAN)
		return position->end;
	query = begin_query(scan, position, order, order->columns, position->end);
	appendStringInfo(&query.text, " ORDER BY %s OFFSET %d LIMIT 1", order->columns, scan->span);
	snapshot_query_texts(&query, &until);
	return until ? until : position->end;
}

static void
take_rows(const SPITupleTable *result, void *argument)
{
	Taking *taking = argument;
	uint64 taken = 0;

	while (taken < result->numvals && !snapshot_rows_are_enough(taking->rows))
		snapshot_rows_add(taking->rows, result->vals[taken++], result->tupdesc, 0, NULL);
	taking->took_all = taken == result->numvals;
	for (int i = taking->rows->field_count + 1; taken > 0 && i <= result->tupdesc->natts; i++)
		taking->last =
			lappend(taking->last, SPI_getvalue(result->vals[taken - 1], result->tupdesc, i));
}

/* Returns whether the table has no more. */
static bool
read_rows(SnapshotScan *scan, Position *position, const Order *order, int most_rows,
		  SnapshotRows *rows)
{
	List *until = find_until(scan, position, order);
	SnapshotQuery query = begin_query(scan, position, order,
									  psprintf("%s, %s", rows->select_list, order->columns), until);
	Taking taking = {.rows = rows};

	if (scan->job->condition)
		appendStringInfo(&query.text, " AND (%s\n)", scan->job->condition);
	for (int i = 1; i <= list_length(order->types); i++)
		appendStringInfo(&query.text, "%s %d", i == 1 ? " ORDER BY" : ",", rows->field_count + i);
	appendStringInfo(&query.text, " LIMIT %d", most_rows);
	query.may_sort = order->by_pages || (scan->job->condition && scan->span == ANY_SPAN);
	query.timeout_ms =
		scan->span == ANY_SPAN || scan->span > LEAST_SPAN ? TIMEOUT_MS : LAST_TIMEOUT_MS;
	if (!snapshot_query_run(&query, take_rows, &taking))
	{
		if (query.timeout_ms == LAST_TIMEOUT_MS)
			PROBLEM_RAISE(SNAPSHOT_TOO_SLOW);
		scan->span = scan->span == ANY_SPAN ? FIRST_SPAN : scan->span / SHRINKING;
		return false;
	}
	position->after = taking.took_all && rows->count < most_rows ? until : taking.last;
	return position->after == position->end;
}

/* Returns whether the table has no more rows. A partition that was dropped or detached has none. */
static bool
read_table(SnapshotScan *scan, Position *position, int most_rows, SnapshotRows *rows)
{
	Relation table = try_table_open(position->table, AccessShareLock);
	Order order;

	if (!table)
		return true;
	order = find_order(scan->job, table);
	table_close(table, NoLock);
	if (captures_find_above(position->table) != scan->job->source)
		return true;
	if (!position->order || strcmp(position->order, order.signature) != 0)
	{
		*position = (Position){.table = position->table, .order = order.signature};
		position->end = find_end(scan, position, &order);
	}
	return !position->end || read_rows(scan, position, &order, most_rows, rows);
}

static void
read_next(SnapshotScan *scan, Position *position, int most_rows, SnapshotRows *rows)
{
	if (scan->job->keys)
	{
		position->is_finished = snapshot_retry_read(scan->job, &position->done, most_rows, rows);
		return;
	}
	if (!OidIsValid(position->table))
		position->table = next_table(scan->job, InvalidOid);
	if (OidIsValid(position->table) && read_table(scan, position, most_rows, rows))
		*position = (Position){.table = next_table(scan->job, position->table + 1)};
	position->is_finished = !OidIsValid(position->table);
}

int
snapshot_scan_read(SnapshotScan *scan, int most_rows, StringInfo chunk)
{
	Position position = parse_position(scan->position);
	int head = chunk->len;
	SnapshotRows rows = {0};
	StringInfoData counts;
	const Description *table;

	LockRelationOid(scan->job->source, AccessShareLock);
	table = sources_recorded(scan->job->source);
	appendStringInfoSpaces(chunk, 1 + 2 * sizeof(uint32));
	position.is_finished = !table || !table->capture || !get_rel_name(scan->job->part);
	if (!position.is_finished)
	{
		rows = snapshot_rows_begin(table, chunk);
		read_next(scan, &position, most_rows, &rows);
	}
	keep_position(scan, &position);

	initStringInfo(&counts);
	appendStringInfoChar(&counts, (char) position.is_finished);
	pack_uint32(&counts, (uint32) rows.field_count);
	pack_uint32(&counts, (uint32) rows.count);
	memcpy(chunk->data + head, counts.data, counts.len);
	return rows.count;
}
