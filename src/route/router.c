/*
 * Finding a row's outlets takes look-ups in the table history, which would cost more than making
 * the record. So they are found once for each RowShape and kept with it as a Binding, for as
 * long as its Placement holds. An outlet is prepared only when a row first goes through it, since
 * a route may not fit the columns of rows that are passed over.
 *
 * The second half of the file works out the TableFilter: what the plugin must deliver for every
 * outlet to get its rows.
 */
#include "postgres.h"

#include "access/transam.h"
#include "utils/builtins.h"
#include "utils/memutils.h"

#include "table/capture_rules.h"
#include "table/rules.h"
#include "common/json_scan.h"
#include "route/router.h"

#define SOURCES_NAME "sources"

/* No table has a column of this name. Asking for it brings the rows, with none of their values. */
#define NO_COLUMN_NAME "ctid"

static const char *const sources_columns[] = {"relid", "version", "description"};

struct Router
{
	const TableRules *rules;
	Oid sources_table;
	RouterCatalog catalog;
	TableHistory *history;
	const char *capture_prefix;
	const char *database;
};

typedef enum OutletKind
{
	OUTLET_TABLE,
	OUTLET_VIEW,
	OUTLET_CAPTURE
} OutletKind;

struct Outlet
{
	OutletKind kind;
	const Description *source; /* the view, or the table that has the capture */
	bool is_prepared;

	/* Once it is prepared, the one for its kind. NULL if the outlet sends nothing. */
	Mapping *mapping;
	Evaluation *evaluation;
	Captured *captured;
};

/* The outlets of one RowShape. */
typedef struct Binding
{
	MemoryContext context;
	Placement placement;
	bool is_sources; /* the rows are those of pglsn_kafka.sources */
	int outlet_count;
	Outlet *outlets;
} Binding;

Router *
router_create(TableHistory *history, Oid sources_table, RouterCatalog catalog)
{
	Router *router = palloc(sizeof(Router));

	*router = (Router){table_history_rules(history), sources_table, catalog, .history = history};
	return router;
}

void
router_name_captures(Router *router, const char *prefix, const char *database)
{
	router->capture_prefix = prefix;
	router->database = database;
}

/* A domain may have been dropped since the row was written; the description remembers its base. */
static RowColumn *
base_columns(const Router *router, const RowShape *shape, const Description *table)
{
	RowColumn *columns = palloc(sizeof(RowColumn) * shape->column_count);

	for (int i = 0; i < shape->column_count; i++)
	{
		const RowColumn *recorded = description_column(table, shape->columns[i].name);

		columns[i] = shape->columns[i];
		if (recorded && recorded->type == VIRTUAL_COLUMN)
			columns[i].type = VIRTUAL_COLUMN;
		else if (columns[i].type >= FirstGenbkiObjectId)
		{
			Oid base = router->catalog.base_type(router->catalog.context, columns[i].type);

			if (OidIsValid(base) || recorded)
				columns[i].type = OidIsValid(base) ? base : recorded->type;
		}
	}
	return columns;
}

static bool
is_sources(const Router *router, const RowShape *shape)
{
	return OidIsValid(router->sources_table) &&
		   strcmp(shape->lineage->schema, EXTENSION_NAME) == 0 &&
		   strcmp(shape->lineage->name, SOURCES_NAME) == 0 &&
		   shape->column_count >= (int) lengthof(sources_columns);
}

static bool
has_table(const List *lineage, Oid table)
{
	foreach_ptr(const Description, link, lineage)
		if (link->table.oid == table)
			return true;
	return false;
}

static bool
reads_from(const Description *view, const List *lineage)
{
	return has_table(lineage, view->query->table);
}

static Route *
route_of_view(const Router *router, const Description *view)
{
	return rules_resolve_view(view, table_history_lineage(router->history, view->query->table),
							  router->rules->patterns);
}

static int
compare_views(const void *first, const void *second)
{
	const TableName *a = &((const Outlet *) first)->source->table;
	const TableName *b = &((const Outlet *) second)->source->table;
	int order = strcmp(a->schema, b->schema);

	if (order == 0)
		order = strcmp(a->name, b->name);
	return order != 0 ? order : (a->oid > b->oid) - (a->oid < b->oid);
}

/*
 * The table of the lineage whose capture takes the row, or NULL. A repair can bring a capture into
 * the lineage before the stream has recorded any. That one takes no ids: these rows may have been
 * read before the repair was made, and the later rows of their WAL record must keep their ids.
 */
static const Description *
find_capture(const Router *router, const List *lineage)
{
	const Description *captured = description_find_captured(lineage);

	if (captured && table_history_repairs(router->history) && !router_has_captures(router))
		return NULL;
	return captured;
}

static Binding *
bind_shape(const Router *router, RowShape *shape)
{
	MemoryContext context = AllocSetContextCreate(shape->context, "binding", ALLOCSET_SMALL_SIZES);
	MemoryContext caller = MemoryContextSwitchTo(context);
	Binding *binding = palloc0(sizeof(Binding));
	const Description *captured;
	List *views;

	binding->context = context;
	binding->is_sources = is_sources(router, shape);
	binding->placement = table_history_place(router->history, shape);

	views = table_history_views(router->history);
	binding->outlets = palloc(sizeof(Outlet) * (list_length(views) + 2));
	binding->outlets[binding->outlet_count++] = (Outlet){.kind = OUTLET_TABLE};
	foreach_ptr(const Description, view, views)
		if (reads_from(view, binding->placement.lineage))
			binding->outlets[binding->outlet_count++] = (Outlet){OUTLET_VIEW, .source = view};
	qsort(binding->outlets + 1, binding->outlet_count - 1, sizeof(Outlet), compare_views);
	if ((captured = find_capture(router, binding->placement.lineage)))
		binding->outlets[binding->outlet_count++] = (Outlet){OUTLET_CAPTURE, .source = captured};

	MemoryContextSwitchTo(caller);
	if (shape->binding)
		MemoryContextDelete(shape->binding->context);
	return shape->binding = binding;
}

int
router_count_outlets(Router *router, RowShape *shape)
{
	if (!shape->binding || !table_history_holds(router->history, &shape->binding->placement))
		return bind_shape(router, shape)->outlet_count;
	return shape->binding->outlet_count;
}

Outlet *
router_outlet(const RowShape *shape, int number)
{
	Assert(number >= 0 && number < shape->binding->outlet_count);
	return &shape->binding->outlets[number];
}

int
router_count_ids(const Outlet *outlet, RowAction action)
{
	return outlet->kind == OUTLET_CAPTURE ? captured_count_ids(action) : action == ROW_INSERT;
}

/* NULL unless the table is relayed. */
static Mapping *
prepare_mapping(const Router *router, const RowShape *shape, const List *lineage)
{
	RowColumn *columns = base_columns(router, shape, linitial(lineage));
	Route *route = rules_decide(router->rules, lineage, columns, shape->column_count).route;

	if (!route || table_history_is_skipped_matview(router->history, shape->lineage))
		return NULL;
	return mapping_create(route, shape, columns);
}

static void
prepare_outlet(const Router *router, const RowShape *shape, Outlet *outlet)
{
	const List *lineage = shape->binding->placement.lineage;
	MemoryContext caller = MemoryContextSwitchTo(shape->binding->context);
	Route *route;

	switch (outlet->kind)
	{
		case OUTLET_TABLE:
			outlet->mapping = lineage ? prepare_mapping(router, shape, lineage) : NULL;
			break;
		case OUTLET_VIEW:
			if ((route = route_of_view(router, outlet->source)))
				outlet->evaluation = router->catalog.prepare_view(outlet->source, route, shape);
			break;
		case OUTLET_CAPTURE:
			if (!outlet->source->capture->is_withdrawn)
				outlet->captured =
					captured_create(outlet->source, linitial(lineage), shape,
									router->catalog.prepare_view, router->catalog.run_view);
			break;
	}
	outlet->is_prepared = true;
	MemoryContextSwitchTo(caller);
}

bool
router_read_source_change(const Row *row, SourceChange *change)
{
	Bytes description;

	if (!row->shape->binding->is_sources || row->action != ROW_INSERT)
		return false;
	description = row->values[2];
	change->table = (Oid) json_digits(row->values[0], 10);
	change->version = (int64) json_digits(row->values[1], 10);
	change->description = description.data ? pnstrdup(description.data, description.length) : NULL;
	return true;
}

/*
 * A mapping decodes the value of a domain where it lies, and the row's later outlets need it as it
 * came.
 */
static Row
copy_row(const Row *row)
{
	Row copy = {.shape = row->shape,
				.values = palloc(sizeof(Bytes) * row->shape->column_count),
				.oversized = row->oversized};

	for (int i = 0; i < row->shape->column_count; i++)
	{
		Bytes value = copy.values[i] = row->values[i];

		if (value.data && row->shape->columns[i].type >= FirstGenbkiObjectId)
			copy.values[i].data = memcpy(palloc(value.length), value.data, value.length);
	}
	return copy;
}

static void
route_table(const Mapping *mapping, Row *row, Routed *routed)
{
	Row copy;

	if (row->shape->binding->outlet_count > 1)
	{
		copy = copy_row(row);
		row = &copy;
	}
	mapping_apply(mapping, row, &routed->records[routed->count++]);
}

void
router_format_captured(const Router *router, Captured *captured, const CapturedEvent *event,
					   const Provenance *provenance, Record *record)
{
	if (!captured->format)
	{
		MemoryContext caller = MemoryContextSwitchTo(captured->context);

		captured->format = debezium_create(captured, router->capture_prefix, router->database);
		MemoryContextSwitchTo(caller);
	}
	debezium_format(captured->format, event, provenance, record);
}

static void
route_capture(const Router *router, Captured *captured, const Row *row,
			  const Provenance *provenance, Routed *routed)
{
	CapturedEvents events;

	captured_events(captured, &routed->change, &events);
	routed->count = events.count;
	routed->has_skipped = events.has_skipped;

	/* Only an update has absent values, and only its last event has the new row. */
	if (row->action == ROW_UPDATE && events.count > 0 &&
		(routed->lacks_values = captured_lacks_values(captured, &events.events[events.count - 1])))
		routed->last_event = events.events[--events.count];
	for (int i = 0; i < events.count; i++)
		router_format_captured(router, captured, &events.events[i], provenance,
							   &routed->records[i]);
}

void
router_route(Router *router, Outlet *outlet, Row *row, const Provenance *provenance,
			 bool is_suppressed, Routed *routed)
{
	Assert(table_history_holds(router->history, &row->shape->binding->placement));
	Assert(router_count_ids(outlet, row->action) > 0);
	routed->count = 0;
	routed->captured = NULL;
	routed->has_skipped = false;
	routed->lacks_values = false;
	if (is_suppressed && outlet->kind != OUTLET_CAPTURE)
		return;
	if (!outlet->is_prepared)
		prepare_outlet(router, row->shape, outlet);
	switch (outlet->kind)
	{
		case OUTLET_TABLE:
			if (outlet->mapping)
				route_table(outlet->mapping, row, routed);
			break;
		case OUTLET_VIEW:
			if (outlet->evaluation)
				routed->count = router->catalog.run_view(outlet->evaluation, row, routed->records);
			break;
		case OUTLET_CAPTURE:
			if (!(routed->captured = outlet->captured))
				break;
			captured_read(outlet->captured, row, &routed->change);
			if (!is_suppressed)
				route_capture(router, outlet->captured, row, provenance, routed);
			break;
	}
	Assert(routed->count <= router_count_ids(outlet, row->action));
}

bool
router_is_captured(const RowShape *shape)
{
	return shape->binding->outlets[shape->binding->outlet_count - 1].kind == OUTLET_CAPTURE;
}

Oid
router_captured_table(const RowShape *shape)
{
	const Outlet *last = &shape->binding->outlets[shape->binding->outlet_count - 1];

	return last->kind == OUTLET_CAPTURE && !last->source->capture->is_withdrawn
			   ? last->source->table.oid
			   : InvalidOid;
}

bool
router_is_part_of(const RowShape *shape, Oid table)
{
	return has_table(shape->binding->placement.lineage, table);
}

bool
router_has_relayed_outlet(const Router *router, const RowShape *shape)
{
	for (int i = 0; i < shape->binding->outlet_count; i++)
	{
		Outlet *outlet = &shape->binding->outlets[i];

		if (!outlet->is_prepared && outlet->kind != OUTLET_CAPTURE)
			prepare_outlet(router, shape, outlet);
		if (outlet->mapping || outlet->evaluation)
			return true;
	}
	return false;
}

Captured *
router_prepare_captured(const Router *router, Oid table)
{
	const Description *found =
		description_find_captured(table_history_lineage(router->history, table));

	if (!found || found->capture->is_withdrawn)
		return NULL;
	return captured_create(found, NULL, NULL, router->catalog.prepare_view,
						   router->catalog.run_view);
}

char *
router_captured_topic(const Router *router, const Description *table)
{
	return capture_topic(table->capture, router->capture_prefix, &table->table);
}

bool
router_has_captures(const Router *router)
{
	return description_find_captured(table_history_sources(router->history)) != NULL;
}

static List *
relayed_views(const Router *router)
{
	List *history = table_history_views(router->history);
	List *views = NIL;

	foreach_ptr(Description, view, history)
		if (route_of_view(router, view))
			views = lappend(views, view);
	return views;
}

List *
router_relayed_tables(const Router *router)
{
	List *sources = table_history_sources(router->history);
	List *views = relayed_views(router);
	List *tables = NIL;

	foreach_ptr(Description, table, sources)
	{
		List *lineage =
			table->query ? NIL : table_history_lineage(router->history, table->table.oid);
		bool relayed =
			rules_decide(router->rules, lineage, table->columns, table->column_count).route != NULL;

		relayed |= description_find_captured(lineage) != NULL;
		for (int i = 0; !relayed && i < list_length(views); i++)
			relayed = reads_from(list_nth(views, i), lineage);
		if (relayed)
			tables = lappend(tables, table);
	}
	return tables;
}

static void
want_column(TableFilter *filter, Oid table, const char *name)
{
	TableColumn *column = palloc(sizeof(TableColumn));

	*column = (TableColumn){table, name ? pstrdup(name) : NULL};
	filter->columns = lappend(filter->columns, column);
}

static void
want_changes(TableFilter *filter, const Description *table)
{
	filter->captured = lappend(filter->captured, unconstify(Oid *, &table->table.oid));
	if (!table->capture->columns)
		want_column(filter, table->table.oid, NULL);
	foreach_ptr(const CaptureField, field, table->capture->columns ? table->capture->fields : NIL)
		if (capture_rules_needs(table, field))
			want_column(filter, table->table.oid, field->name);
}

static void
want_table(const Router *router, TableFilter *filter, const Description *table)
{
	ListCell *cell;

	foreach(cell, table->route ? route_references(table->route) : NIL)
		want_column(filter, table->table.oid, *(char **) lfirst(cell));
	if (table->route && table->route->stand_in)
		want_column(filter, table->table.oid, table->route->stand_in);
	if (table->capture)
		want_changes(filter, table);

	/* A long value is read again by these, even if no record has them. */
	foreach_ptr(const char, name, table->identity)
		want_column(filter, table->table.oid, name);
	if (!rules_match(router->rules->patterns, table->table.schema, table->table.name))
		table_filter_add_name(filter, table->table.schema, table->table.name);
}

static void
want_inputs(TableFilter *filter, const ViewQuery *query)
{
	if (!query->inputs)
		want_column(filter, query->table, NO_COLUMN_NAME);
	foreach_ptr(const ViewInput, input, query->inputs)
		want_column(filter, query->table, input->name);
}

bool
router_add_capture_to_filter(const Router *router, Oid table, TableFilter *filter)
{
	const List *lineage = table_history_lineage(router->history, table);

	if (!lineage || !((const Description *) linitial(lineage))->capture)
		return false;
	want_table(router, filter, linitial(lineage));
	foreach_ptr(const Description, view, relayed_views(router))
		want_inputs(filter, view->query);
	return true;
}

void
router_add_to_filter(const Router *router, TableFilter *filter)
{
	filter->table_list = router->rules->table_list;
	table_filter_add_name(filter, EXTENSION_NAME, SOURCES_NAME);
	for (size_t i = 0; i < lengthof(sources_columns); i++)
		want_column(filter, router->sources_table, sources_columns[i]);
	foreach_ptr(const TablePattern, pattern, router->rules->patterns)
		table_filter_add_name(filter, pattern->schema, pattern->table);

	foreach_ptr(const Description, table, router_relayed_tables(router))
		want_table(router, filter, table);
	foreach_ptr(const Description, view, relayed_views(router))
		want_inputs(filter, view->query);
	foreach_ptr(const Description, table, table_history_repairs(router->history))
		if (!table->query)
			want_table(router, filter, table);
}

static bool
has_any_table(const List *lineage, const List *tables)
{
	foreach_oid(table, tables)
		if (has_table(lineage, table))
			return true;
	return false;
}

void
router_add_inserts(const Router *router, const List *tables, TableFilter *filter)
{
	List *sources = tables ? table_history_sources(router->history) : NIL;

	foreach_oid(table, tables)
		want_column(filter, table, NO_COLUMN_NAME);
	foreach_ptr(const Description, source, sources)
	{
		const TableName *name = &source->table;

		if (has_any_table(table_history_lineage(router->history, name->oid), tables) &&
			!rules_match(router->rules->patterns, name->schema, name->name))
			table_filter_add_name(filter, name->schema, name->name);
	}
}
