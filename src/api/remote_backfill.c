#include "postgres.h"

#include "catalog/pg_class.h"
#include "miscadmin.h"
#include "utils/builtins.h"
#include "utils/memutils.h"

#include "api/backfill_query.h"
#include "api/emit.h"
#include "api/remote_backfill.h"
#include "upstream/remote/visit.h"
#include "route/mapping.h"
#include "server/encoding.h"
#include "server/value.h"

typedef struct Backfill
{
	TableName name;
	const char *condition;
	const RemoteCatalog *catalog;
	RowShape shape;	  /* of the query's rows, under the name of the last row's table */
	Mapping *mapping; /* for that */
	MemoryContext mapping_context;
	int64 rows;
} Backfill;

static NORETURN void
raise_not_relayed(const TableName *name)
{
	ereport(ERROR, errcode(ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE),
			errmsg("the remote server has no relayed table %s",
				   quote_qualified_identifier(name->schema, name->name)),
			errhint("Add it to pglsn_kafka.tables, or call pglsn_kafka.add_remote_route()."));
}

/* A result names the types without their domains. */
static void
learn_columns(Backfill *backfill, const PGresult *result)
{
	RowShape *shape = &backfill->shape;

	shape->column_count = PQnfields(result) - 1;
	shape->columns = palloc(sizeof(RowColumn) * shape->column_count);
	for (int i = 0; i < shape->column_count; i++)
		shape->columns[i] = (RowColumn){
			encoding_from_remote(shape->encoding, PQfname(result, i + 1)), PQftype(result, i + 1)};
}

/* Each partition may have a route of its own. */
static void
turn_to(Backfill *backfill, Oid oid)
{
	const RemoteTable *table = remote_catalog_find_oid(backfill->catalog, oid);
	MemoryContext caller = MemoryContextSwitchTo(backfill->mapping_context);

	if (!table || !table->owner)
		ereport(ERROR, errcode(ERRCODE_T_R_SERIALIZATION_FAILURE),
				errmsg("the table's partitions have changed"), errhint("Call it again."));
	MemoryContextReset(backfill->mapping_context);
	backfill->shape.lineage = &table->description->table;
	backfill->mapping =
		mapping_create(table->description->route, &backfill->shape, backfill->shape.columns);
	MemoryContextSwitchTo(caller);
}

static void
send_row(Backfill *backfill, const PGresult *result)
{
	RowShape *shape = &backfill->shape;
	Oid table = atooid(PQgetvalue(result, 0, 0));
	Row row = {.shape = shape, .values = palloc0(sizeof(Bytes) * shape->column_count)};
	Record record;

	if (!backfill->mapping || shape->lineage->oid != table)
		turn_to(backfill, table);
	for (int i = 0; i < shape->column_count; i++)
		if (!PQgetisnull(result, 0, i + 1))
			row.values[i] = value_from_output(
				(Bytes){PQgetvalue(result, 0, i + 1), PQgetlength(result, 0, i + 1)},
				shape->columns[i].type);
	mapping_apply(backfill->mapping, &row, &record);
	backfill_query_emit(&record, false);
	backfill_query_count_row(&backfill->name, &backfill->rows);
}

static void
send_rows(Backfill *backfill, Connection *connection)
{
	MemoryContext caller = CurrentMemoryContext;
	MemoryContext row_context = AllocSetContextCreate(caller, "row", ALLOCSET_DEFAULT_SIZES);
	const PGresult *result;

	backfill->shape.encoding = connection->encoding;
	while ((result = connection_next_row(connection)))
	{
		CHECK_FOR_INTERRUPTS();
		if (!backfill->shape.columns)
			learn_columns(backfill, result);
		MemoryContextSwitchTo(row_context);
		send_row(backfill, result);
		MemoryContextSwitchTo(caller);
		MemoryContextReset(row_context);
	}
}

static void
read_table(const RemoteVisit *visit, void *argument)
{
	Backfill *backfill = argument;
	Connection *connection = visit->server->sql;
	const RemoteTable *table;
	const char *query;

	backfill->catalog = remote_rules_resolve(visit->rules, visit->server, visit->state.tables);
	table = remote_catalog_find(backfill->catalog, backfill->name.schema, backfill->name.name);
	if (!table || !table->owner || table->kind == RELKIND_VIEW)
		raise_not_relayed(&backfill->name);
	query =
		backfill_query_build(visit->server, table->description, table->kind, backfill->condition);
	emit_prepare("backfill()", ERROR);
	backfill_query_warn(visit->server, table->description);
	remote_begin_long_wait(connection, visit->server->idle);
	connection_query(connection, "BEGIN READ ONLY");
	connection_send(connection, query);
	send_rows(backfill, connection);
}

int64
remote_backfill(const char *source, const char *condition)
{
	Backfill backfill = {.name = remote_state_parse_name(source),
						 .condition = condition,
						 .mapping_context = AllocSetContextCreate(CurrentMemoryContext, "mapping",
																  ALLOCSET_SMALL_SIZES)};

	remote_visit_run(read_table, &backfill);
	return backfill.rows;
}
