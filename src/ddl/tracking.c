/*
 * Visits each table that a statement has changed, and from there its partitions and the views on
 * it. Throughout ddl/, `old` is the table as last recorded and `current` is the table as the
 * catalog has it; either is NULL if there is none.
 */
#include "postgres.h"

#include "catalog/pg_class.h"
#include "catalog/pg_inherits.h"
#include "miscadmin.h"
#include "utils/builtins.h"
#include "utils/lsyscache.h"
#include "utils/memutils.h"

#include "catalog/lookup.h"
#include "ddl/capture_ddl.h"
#include "retention/retention.h"
#include "store/captures.h"
#include "catalog/risks.h"
#include "ddl/route_ddl.h"
#include "store/routes.h"
#include "table/rules.h"
#include "store/sources.h"
#include "ddl/tracking.h"
#include "ddl/view_ddl.h"
#include "server/writers.h"
#include "server/shared.h"
#include "settings/settings.h"

/* One call of tracking_follow(). */
typedef struct Tracking
{
	TrackingCause cause;
	List *patterns;
} Tracking;

/* Why a table is looked at. */
typedef enum Occasion
{
	OCCASION_CHANGED,
	OCCASION_ATTACHED, /* it has become a partition */
	OCCASION_VIEWED	   /* a view that is being recorded reads it */
} Occasion;

static bool in_progress;

bool
tracking_in_progress(void)
{
	return in_progress;
}

static List *
patterns_of(const char *text)
{
	MemoryContext caller = CurrentMemoryContext;
	List *volatile patterns = NIL;

	PG_TRY();
	{
		patterns = table_list_parse(text);
	}
	PG_CATCH();
	{
		/* The parser holds nothing but memory. */
		if (geterrcode() != ERRCODE_INVALID_PARAMETER_VALUE)
			PG_RE_THROW();
		MemoryContextSwitchTo(caller);
		FlushErrorState();
	}
	PG_END_TRY();
	return patterns;
}

List *
tracking_patterns(void)
{
	const RelaySettings *settings = settings_for_database();

	return settings->remote[0] ? NIL : patterns_of(settings->tables);
}

bool
tracking_uses_wal2json(void)
{
	const SharedRelay *relay;
	char decoder[NAMEDATALEN] = "";

	/* A slot that exists keeps its plugin, whatever the setting says now. */
	if (shared)
	{
		shared_lock(LW_SHARED);
		if ((relay = shared_find(MyDatabaseId)))
			strlcpy(decoder, relay->status.decoder, sizeof(decoder));
		shared_unlock();
	}
	return decoder[0] ? strcmp(decoder, settings_decoder_name(DECODER_WAL2JSON)) == 0
					  : settings_decoder(settings_for_database()) == DECODER_WAL2JSON;
}

static bool
has_rows(Oid table)
{
	return lookup_have_pages(find_all_inheritors(table, AccessShareLock, NULL));
}

/* Tells the statement's author of rows that will not be sent. */
static void
announce(const Description *old, const Description *current, bool attached, const List *patterns)
{
	if (!sources_is_relayed(current, patterns))
	{
		if (old && old->parent && !current->parent && sources_is_relayed(old, patterns))
			ereport(NOTICE, errmsg("table %s is no longer relayed by pglsn_kafka",
								   description_name(current)));
		return;
	}
	if (current->unlogged)
		problem_warn_hint(PROBLEM(TABLE_UNLOGGED, description_name(current)),
						  "Run ALTER TABLE %s SET LOGGED.", description_name(current));
	else if ((attached || (old && old->unlogged)) && has_rows(current->table.oid))
		ereport(NOTICE,
				errmsg("rows already in table %s are sent only by pglsn_kafka.backfill()",
					   description_name(current)),
				errhint("To send them, run SELECT pglsn_kafka.backfill(%s).",
						quote_literal_cstr(description_name(current))));
}

/* Tells of the risks that the change brings, and refuses one that no row could get past. */
static void
tell_risks(const Tracking *tracking, const Description *old, const Description *current)
{
	Route *route = rules_own_route(current, tracking->patterns, sources_recorded);
	Route *old_route = old ? rules_own_route(old, tracking->patterns, sources_recorded) : NULL;
	List *old_risks = NIL;
	List *risks;

	if (!route)
		return;
	risks = risks_of_table(current, route, false);
	if (old_route && tracking->cause == TRACKING_ROUTE)
		risks = list_concat(risks, risks_of_new_route(old_route, current, route));
	else if (old_route)
	{
		old_risks = risks_of_table(old, old_route, false);
		risks = list_concat(risks, risks_of_change(old, old_route, current, route, false));
	}
	foreach_ptr(const Problem, risk, risks)
		if (!risks_have(old_risks, risk))
			risks_report(risk);
	if (tracking->cause == TRACKING_COPY && !old && rules_is_listed(current, tracking->patterns) &&
		has_rows(current->table.oid))
		PROBLEM_WARN(COPIED_ROWS_ARE_EVENTS, description_name(current));
}

static void follow(const Tracking *tracking, Oid table, Occasion occasion);

/*
 * If the table has changed, each child may have too. Otherwise only those that came or went have.
 */
static void
follow_children(const Tracking *tracking, Oid table, bool changed)
{
	List *present = find_inheritance_children(table, NoLock);
	List *recorded = sources_recorded_partitions(table);

	foreach_oid(child, changed ? present : list_difference_oid(present, recorded))
		follow(tracking, child,
			   !changed && get_rel_relispartition(child) ? OCCASION_ATTACHED : OCCASION_CHANGED);
	foreach_oid(child, list_difference_oid(recorded, present))
		follow(tracking, child, OCCASION_CHANGED);
}

/*
 * Compares as jsonb, which has put the members of the recorded description in an order of its own.
 */
static bool
is_same(const Description *old, const Description *current)
{
	return DatumGetBool(DirectFunctionCall2(
		jsonb_eq, DirectFunctionCall1(jsonb_in, CStringGetDatum(description_print(old))),
		DirectFunctionCall1(jsonb_in, CStringGetDatum(description_print(current)))));
}

/*
 * Describes the table, under its schema's lock if it is about to be recorded in that schema for the
 * first time. A concurrent ALTER SCHEMA ... RENAME would not find our uncommitted record, and the
 * table would stay recorded under the schema's old name.
 */
static Description *
describe_for_recording(Oid table, const Description *old, Occasion occasion)
{
	Description *current = sources_describe(table);

	if (!current ||
		(old ? strcmp(old->table.schema, current->table.schema) == 0
			 : occasion != OCCASION_VIEWED && !rules_could_be_relayed(current, sources_recorded) &&
				   !routes_read_vacant(&current->table)))
		return current;
	writers_lock(writers_schema_lock(get_rel_namespace(table), ShareLock));
	return sources_describe(table);
}

/* Unlike has_subclass(), this takes a table that is not locked, and may just have been dropped. */
static bool
may_have_children(Oid table)
{
	Form_pg_class form = lookup_class(table);

	return form && form->relhassubclass;
}

/*
 * For a table that cannot be relayed itself. A child of it may be an outbox, and the child's
 * columns change with the parent's.
 */
static void
follow_below_bystander(const Tracking *tracking, Oid table)
{
	foreach_oid(child, find_inheritance_children(table, NoLock))
		if (sources_recorded(child) || may_have_children(child))
			follow(tracking, child, OCCASION_CHANGED);
	foreach_oid(child, sources_recorded_partitions(table))
		if (!get_rel_relispartition(child))
			follow(tracking, child, OCCASION_CHANGED);
}

static void
follow_table(const Tracking *tracking, const Description *old, const Description *current,
			 Occasion occasion)
{
	Oid table = current->table.oid;
	bool changed;
	List *views;

	if (!old && occasion != OCCASION_VIEWED && !rules_could_be_relayed(current, sources_recorded))
	{
		if (may_have_children(table))
			follow_below_bystander(tracking, table);
		return;
	}
	views = view_ddl_table(old, current, tracking->patterns, tracking->cause);
	if ((changed = !old || !is_same(old, current)))
	{
		tell_risks(tracking, old, current);
		announce(old, current, occasion == OCCASION_ATTACHED, tracking->patterns);
		sources_record(table, current);
	}
	follow_children(tracking, table, changed);
	foreach_oid(view, views)
		follow(tracking, view, OCCASION_CHANGED);
}

static void
follow_view(const Tracking *tracking, const Description *old, Description *view)
{
	Oid table = view->query->table;

	if (tracking->cause != TRACKING_ROUTE)
		description_take_table_name(view, old);
	if (!view_ddl_admit(old, view, tracking->patterns, tracking->cause))
	{
		if (old)
			sources_record(view->table.oid, NULL);
		return;
	}
	if (old ? is_same(old, view) : !rules_could_be_relayed(view, sources_recorded))
		return;

	/*
	 * wal2json names only a row's partition, so the view's table and all below it are recorded too.
	 */
	if (!sources_recorded(table))
	{
		if (!view_ddl_hold_table(view, tracking->patterns))
		{
			if (old)
				sources_record(view->table.oid, NULL);
			return;
		}
		follow(tracking, table, OCCASION_VIEWED);
	}
	view_ddl_prepare(view, tracking->patterns);
	if (sources_view_route(view, tracking->patterns))
		tell_risks(tracking, old, view);
	sources_record(view->table.oid, view);
	announce(NULL, sources_recorded(table), false, tracking->patterns);
}

static void
follow(const Tracking *tracking, Oid table, Occasion occasion)
{
	MemoryContext context =
		AllocSetContextCreate(CurrentMemoryContext, "pglsn_kafka tracking", ALLOCSET_SMALL_SIZES);
	MemoryContext caller = MemoryContextSwitchTo(context);
	Description *old, *current;

	check_stack_depth();
	view_ddl_lock(table);
	old = sources_recorded(table);
	current = describe_for_recording(table, old, occasion);
	retention_follow_ddl(old, current);
	if (current)
	{
		route_ddl_update(old, current, tracking->patterns);
		if (!current->query)
			capture_ddl_update(old, current, tracking->cause);

		/* Whoever sets the route has seen the columns as they are, so their former names can go. */
		if (tracking->cause == TRACKING_ROUTE)
			description_take_past(current, NULL);
		if (current->query)
			follow_view(tracking, old, current);
		else
			follow_table(tracking, old, current, occasion);
	}
	else if (old)
	{
		if (old->query)
			view_ddl_drop(old, tracking->patterns);
		route_ddl_drop(old);
		capture_ddl_drop(old, tracking->cause);
		sources_record(table, NULL);
	}
	MemoryContextSwitchTo(caller);
	MemoryContextDelete(context);
}

/* Puts captured tables first, since a partition is checked against its captured table's record. */
static List *
captured_first(const List *tables)
{
	List *captured = NIL, *others = NIL;

	foreach_oid(table, tables)
		if (captures_has(table))
			captured = lappend_oid(captured, table);
		else
			others = lappend_oid(others, table);
	return list_concat(captured, others);
}

void
tracking_follow(const List *tables, TrackingCause cause)
{
	Tracking tracking;

	if (!tables)
		return;
	tracking = (Tracking){cause, tracking_patterns()};
	in_progress = true;
	PG_TRY();
	{
		const List *ordered = captured_first(tables);

		for (int i = 0; i < list_length(ordered); i++)
			follow(&tracking, list_nth_oid(ordered, i), OCCASION_CHANGED);
	}
	PG_FINALLY();
	{
		in_progress = false;
	}
	PG_END_TRY();
}
