/*
 * A scan's query may hold a user's condition, which the remote server runs as the relay's role. So
 * the transaction is read-only and is never committed: it ends when the visit closes the
 * connection.
 */
#include "postgres.h"

#include "catalog/pg_class.h"
#include "miscadmin.h"
#include "utils/builtins.h"
#include "utils/memutils.h"

#include "server/encoding.h"
#include "server/problem.h"
#include "server/value.h"
#include "settings/settings.h"
#include "store/installation.h"
#include "upstream/remote/visit.h"

static List *
query(Visit *visit, const char *const *query_and_arguments, int argument_count)
{
	Connection *connection = ((RemoteVisit *) visit)->server->sql;

	connection_send_array(connection, query_and_arguments, argument_count);
	return connection_rows(connection);
}

static void
find_table(Visit *visit, const char *text, Oid oid, RowScan *scan)
{
	RemoteVisit *remote = (RemoteVisit *) visit;
	TableName name = remote_state_parse_name(text);
	const RemoteTable *table;

	remote->catalog = remote_catalog_read(remote->server, remote->rules, remote->state.tables);
	table = remote_catalog_find(remote->catalog, name.schema, name.name);
	if (!table || !table->owner || table->kind == RELKIND_VIEW)
		PROBLEM_RAISE(REMOTE_SOURCE_NOT_RELAYED,
					  quote_qualified_identifier(name.schema, name.name));
	scan->source = table->description;
	scan->kind = table->kind;
}

static Route *
find_route(Visit *visit, const RowScan *scan, Oid oid, TableName **name)
{
	const RemoteTable *table = remote_catalog_find_oid(((RemoteVisit *) visit)->catalog, oid);

	if (!table || !table->owner)
		PROBLEM_RAISE(PARTITIONS_CHANGED);
	*name = &table->description->table;
	return table->description->route;
}

/* A result names the types without their domains. */
static void
learn_columns(RowShape *shape, const PGresult *result)
{
	shape->column_count = PQnfields(result) - 1;
	shape->columns = palloc(sizeof(RowColumn) * shape->column_count);
	for (int i = 0; i < shape->column_count; i++)
		shape->columns[i] = (RowColumn){
			encoding_from_remote(shape->encoding, PQfname(result, i + 1)), PQftype(result, i + 1)};
}

static void
give_row(RowScan *scan, const PGresult *result)
{
	const List *wanted = scan->turn_to(scan, atooid(PQgetvalue(result, 0, 0)));
	Bytes *values = palloc0(sizeof(Bytes) * scan->shape.column_count);
	ListCell *cell;

	foreach(cell, wanted)
	{
		int i = lfirst_int(cell);

		if (!PQgetisnull(result, 0, i + 1))
			values[i] = value_from_output(
				(Bytes){PQgetvalue(result, 0, i + 1), PQgetlength(result, 0, i + 1)},
				scan->shape.columns[i].type);
	}
	scan->take_row(scan, values, false);
}

static void
scan_rows(Visit *visit, RowScan *scan)
{
	const Remote *server = ((RemoteVisit *) visit)->server;
	MemoryContext caller = CurrentMemoryContext;
	MemoryContext row_context = AllocSetContextCreate(caller, "row", ALLOCSET_DEFAULT_SIZES);
	const PGresult *result;

	remote_begin_long_wait(server->sql, server->idle);
	connection_query(server->sql, "BEGIN READ ONLY");
	connection_send(server->sql, scan->query);
	scan->shape.encoding = server->sql->encoding;
	while ((result = connection_next_row(server->sql)))
	{
		CHECK_FOR_INTERRUPTS();
		if (!scan->shape.columns)
			learn_columns(&scan->shape, result);
		MemoryContextSwitchTo(row_context);
		give_row(scan, result);
		MemoryContextSwitchTo(caller);
		MemoryContextReset(row_context);
	}
}

static const VisitMethods methods = {
	.query = query, .find_table = find_table, .find_route = find_route, .scan = scan_rows};

void
remote_visit_begin(RemoteVisit *visit, ConnectionIdle idle)
{
	const RelaySettings *settings = settings_for_database();
	Installation installation;

	if (!settings->remote[0])
		PROBLEM_RAISE(REMOTE_NOT_SET);
	settings_validate_slot(settings);
	if (!installation_read(&installation))
		PROBLEM_RAISE(NOT_INSTALLED);
	visit->visit = (Visit){.methods = &methods, .has_standard_strings = true};
	visit->slot = pstrdup(settings->slot[0] ? settings->slot : installation.default_slot);
	visit->rules = remote_state_rules(settings, visit->slot);
	remote_state_read(&visit->state);
	visit->server = remote_open(settings->remote, idle);
	remote_read_status(visit->server, visit->slot, &visit->status);
	visit->plugin = visit->status.has_slot ? visit->status.slot.plugin
										   : settings_plugin_name(settings_decoder(settings));
}

/* Each wait heeds a cancel by itself. */
static void
do_nothing(void)
{
}

void
remote_visit_run(Visitor visitor, void *argument)
{
	RemoteVisit visit;

	PG_TRY();
	{
		remote_visit_begin(&visit, do_nothing);
		visitor(&visit.visit, argument);
	}
	PG_CATCH();
	{
		connection_close_all();
		PG_RE_THROW();
	}
	PG_END_TRY();
	connection_close_all();
}

bool
remote_visit_is_to_known_server(const RemoteVisit *visit)
{
	if (!visit->server->timelines)
		remote_identify(visit->server, &visit->state);
	return visit->server->system_identifier == visit->state.system_identifier &&
		   visit->server->database == visit->state.database;
}
