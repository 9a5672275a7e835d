/*
 * A statement is seen in two ways. The extension's event triggers are the usual one. The hooks add
 * the tables that the triggers do not name, and stand in where the server fires no trigger, as with
 * event_triggers = off or in single-user mode. The hooks exist only if the library is preloaded.
 */
#include "postgres.h"

#include "access/xact.h"
#include "catalog/dependency.h"
#include "catalog/namespace.h"
#include "catalog/objectaccess.h"
#include "catalog/pg_class.h"
#include "catalog/pg_inherits.h"
#include "commands/event_trigger.h"
#include "miscadmin.h"
#include "nodes/makefuncs.h"
#include "parser/parse_type.h"
#include "tcop/utility.h"
#include "utils/lsyscache.h"
#include "utils/memutils.h"
#include "utils/snapmgr.h"

#include "catalog/lookup.h"
#include "ddl/hooks.h"
#include "server/requests.h"
#include "ddl/capture_ddl.h"
#include "ddl/capture_marks.h"
#include "store/captures.h"
#include "ddl/drift.h"
#include "store/schema_version.h"
#include "catalog/unique_indexes.h"
#include "store/sources.h"
#include "server/sql.h"
#include "ddl/tracking.h"
#include "ddl/view_ddl.h"
#include "server/writers.h"
#include "server/compat.h"
#include "table/rules.h"

PG_FUNCTION_INFO_V1(pglsn_kafka_on_ddl_end);
PG_FUNCTION_INFO_V1(pglsn_kafka_on_sql_drop);

/* A statement that is under way. */
typedef struct Statement
{
	List *relations; /* the OIDs of those that it made, changed or dropped; in TopMemoryContext */
	List *unkeyed;	 /* the captured tables among them that lost the index of a key */
	List *reshaped;	 /* see StatementEffects for these two */
	List *emptied;
	bool followed; /* by the event trigger */
} Statement;

/*
 * A statement that fills a materialized view. wal2json does not say that a row is such a view's, so
 * a wildcard in pglsn_kafka.tables would take the rows for events. They reach the WAL only in
 * CREATE MATERIALIZED VIEW and REFRESH ... CONCURRENTLY. So the view is recorded before the
 * statement's first row, and its end after the last. No record outlasts the statement, so none can
 * hide the rows of a table that has the same name at another time.
 */
typedef struct Filling
{
	bool awaits_view; /* the statement has yet to create its first relation */
	Oid recorded;
} Filling;

static ProcessUtility_hook_type previous_utility_hook;
static object_access_hook_type previous_access_hook;
static Statement *innermost; /* NULL unless DDL is running */
static Filling *filling;	 /* of the innermost utility statement of any kind */

static List *
recorded_among(const List *tables)
{
	List *recorded = NIL;

	foreach_oid(table, tables)
		if (sources_recorded(table))
			recorded = lappend_oid(recorded, table);
	return recorded;
}

static const char *
new_schema_name(const Node *statement)
{
	const RenameStmt *rename = (const RenameStmt *) statement;

	return IsA(statement, RenameStmt) && rename->renameType == OBJECT_SCHEMA ? rename->newname
																			 : NULL;
}

static List *
recorded_in(Oid schema)
{
	return recorded_among(sql_oids(sql("SELECT oid FROM pg_class WHERE relnamespace = $1::oid "
									   "AND relkind IN ('r', 'p', 'v') ORDER BY 1",
									   OID_TEXT(schema))));
}

/*
 * Renaming a schema locks none of its tables. A writer could put a row in the WAL under the old
 * name, and commit it after the new name was recorded. So this locks out the writers of the
 * schema's recorded tables, and starts over if another table was recorded while it waited.
 */
static void
follow_schema(const char *name)
{
	Oid schema = get_namespace_oid(name, false);
	List *tables = recorded_in(schema);

	for (;;)
	{
		List *locks = list_make1(writers_schema_lock(schema, ExclusiveLock));
		List *locked = tables;

		foreach_oid(table, locked)
			locks = lappend(locks, writers_table_lock(table, ShareLock));
		writers_lock_out(locks);
		if (equal(tables = recorded_in(schema), locked))
			break;
		writers_let_in(locks);
	}
	tracking_follow(tables, TRACKING_DDL);
}

/* The views that a statement may change without the object access hook being called for them. */
static List *
redefined_views(const Node *statement)
{
	const RangeVar *name = IsA(statement, ViewStmt)	  ? ((const ViewStmt *) statement)->view
						   : IsA(statement, RuleStmt) ? ((const RuleStmt *) statement)->relation
													  : NULL;

	if (name)
		return list_make1_oid(RangeVarGetRelid(name, NoLock, true));
	if (IsA(statement, AlterEnumStmt) && ((const AlterEnumStmt *) statement)->oldVal)
		return view_ddl_enum(
			typenameTypeId(NULL,
						   makeTypeNameFromNameList(((const AlterEnumStmt *) statement)->typeName)),
			tracking_patterns());
	return NIL;
}

static bool
may_redefine_views(const Node *statement)
{
	return IsA(statement, ViewStmt) || IsA(statement, RuleStmt) || IsA(statement, AlterEnumStmt);
}

static TrackingCause
cause_of(const Node *statement)
{
	if (IsA(statement, CreateTableAsStmt))
		return TRACKING_COPY;
	return may_redefine_views(statement) || IsA(statement, RenameStmt) ||
				   IsA(statement, AlterObjectSchemaStmt) || IsA(statement, CreateSchemaStmt)
			   ? TRACKING_DEFINITION
			   : TRACKING_DDL;
}

static void
follow(const Node *statement, const List *changed)
{
	List *tables = list_concat_unique_oid(list_copy(changed), redefined_views(statement));

	tables = list_concat_unique_oid(tables, capture_ddl_statement(statement, changed));
	if (new_schema_name(statement))
		follow_schema(new_schema_name(statement));
	else
		tracking_follow(tables, cause_of(statement));
}

/*
 * Guards the triggers on our own tables. The TRIGGER privilege would let a role replace one of
 * ours, and so switch it off, or add one that server/sql.c would take for a superuser's.
 */
static void
protect_triggers(const Node *statement)
{
	const char *borrowed;

	if (!IsA(statement, CreateTrigStmt) || superuser())
		return;
	borrowed = sql_value(
		sql("SELECT r.rolsuper AND t.tgqual IS NULL AND t.tgnargs = 0 "
			"FROM pg_event_trigger_ddl_commands() d JOIN pg_trigger t ON t.oid = d.objid "
			"JOIN pg_class c ON c.oid = t.tgrelid JOIN pg_proc p ON p.oid = t.tgfoid "
			"JOIN pg_authid r ON r.oid = p.proowner WHERE d.classid = 'pg_trigger'::regclass "
			"AND c.relnamespace = 'pglsn_kafka'::regnamespace"));
	if (borrowed && ((const CreateTrigStmt *) statement)->replace)
		PROBLEM_RAISE(TRIGGER_REPLACE_DENIED);
	if (borrowed && borrowed[0] == 't')
		PROBLEM_RAISE(TRIGGER_FUNCTION_DENIED);
}

/*
 * The tables that the statement names, and then those that changed with something else, as a typed
 * table does with its type, or a member with its extension.
 */
static List *
changed_tables(void)
{
	List *named =
		sql_oids(sql("SELECT objid FROM pg_event_trigger_ddl_commands() "
					 "WHERE object_type IN ('table', 'table column', 'view', 'view column') "
					 "AND schema_name <> 'pg_temp' GROUP BY 1 ORDER BY 1"));
	List *others = innermost ? list_difference_oid(innermost->relations, named) : NIL;

	list_sort(others, list_oid_cmp);
	list_deduplicate_oid(others);
	foreach_oid(other, others)
	{
		char kind = get_rel_relkind(other);

		if ((kind == RELKIND_RELATION || kind == RELKIND_PARTITIONED_TABLE ||
			 kind == RELKIND_VIEW) &&
			get_rel_persistence(other) != RELPERSISTENCE_TEMP)
			named = lappend_oid(named, other);
	}
	return named;
}

Datum
pglsn_kafka_on_ddl_end(PG_FUNCTION_ARGS)
{
	Node *statement;

	if (!CALLED_AS_EVENT_TRIGGER(fcinfo) || !schema_version_hold())
		PG_RETURN_VOID();
	statement = ((EventTriggerData *) fcinfo->context)->parsetree;
	if (innermost)
		innermost->followed = true;

	/* A statement that works CONCURRENTLY commits on its way, and gets here without a snapshot. */
	PushActiveSnapshot(GetTransactionSnapshot());
	protect_triggers(statement);
	if (!IsA(statement, DropStmt))
		follow(statement, changed_tables());
	PopActiveSnapshot();
	PG_RETURN_VOID();
}

Datum
pglsn_kafka_on_sql_drop(PG_FUNCTION_ARGS)
{
	if (!CALLED_AS_EVENT_TRIGGER(fcinfo) || !schema_version_hold())
		PG_RETURN_VOID();
	PushActiveSnapshot(GetTransactionSnapshot());
	tracking_follow(
		recorded_among(list_concat_unique_oid(
			sql_oids(sql("SELECT DISTINCT objid FROM pg_event_trigger_dropped_objects() "
						 "WHERE classid = 'pg_class'::regclass ORDER BY 1")),
			innermost ? innermost->unkeyed : NIL)),
		TRACKING_DDL);
	PopActiveSnapshot();
	PG_RETURN_VOID();
}

static void
note(List **list, Oid relation)
{
	MemoryContext caller = MemoryContextSwitchTo(TopMemoryContext);

	*list = lappend_oid(*list, relation);
	MemoryContextSwitchTo(caller);
}

/* The captured table that this one is or is part of, or InvalidOid. */
static Oid
find_captured(Oid table)
{
	/* A statement that drops the extension may have dropped `captures` already. */
	return OidIsValid(table) && OidIsValid(sql_own_table("captures")) && schema_version_hold()
			   ? captures_find_above(table)
			   : InvalidOid;
}

/* Only now, before the partition is gone, can anyone see whether it has rows. */
static void
note_dropped_partition(Oid relation)
{
	Oid captured = get_rel_relkind(relation) == RELKIND_RELATION && get_rel_relispartition(relation)
					   ? find_captured(relation)
					   : InvalidOid;

	if (OidIsValid(captured) && !list_member_oid(innermost->emptied, captured) &&
		lookup_may_have_rows(relation))
		note(&innermost->emptied, captured);
}

/*
 * Notes the table if a captured table is losing the index of its key. The event triggers name only
 * the index, and after DROP INDEX CONCURRENTLY they come too late to refuse.
 */
static void
note_dropped_index(Oid index, const ObjectAccessDrop *drop)
{
	Oid table = unique_indexes_keyed_table(index);

	if (!OidIsValid(find_captured(table)))
		return;
	if (drop->dropflags & PERFORM_DELETION_CONCURRENTLY)
		capture_ddl_refuse_index_drop(table);
	note(&innermost->relations, table);
	note(&innermost->unkeyed, table);
}

static bool
fills_view(const Node *statement)
{
	if (IsA(statement, ExplainStmt))
	{
		const Node *query = ((const ExplainStmt *) statement)->query;

		statement = IsA(query, Query) ? ((const Query *) query)->utilityStmt : NULL;
	}
	if (statement && IsA(statement, CreateTableAsStmt))
		return ((const CreateTableAsStmt *) statement)->objtype == OBJECT_MATVIEW;
	return statement && IsA(statement, RefreshMatViewStmt) &&
		   ((const RefreshMatViewStmt *) statement)->concurrent;
}

/* The statement's first relation is the view, or for a refresh the heap for its new contents. */
static Oid
view_behind(Oid created)
{
	Form_pg_class form;

	/* The server does this next in any case. */
	CommandCounterIncrement();
	form = lookup_class(created);
	return form && OidIsValid(form->relrewrite) ? form->relrewrite : created;
}

/* By now the server has checked the privileges and locked the view, and has written no row. */
static void
record_matview(Oid created)
{
	const Description *view = OidIsValid(sql_own_table("sources"))
								  ? sources_describe_matview(view_behind(created))
								  : NULL;

	filling->awaits_view = false;
	if (!view || rules_missing_column(view->columns, view->column_count))
		return;
	sources_record(view->table.oid, view);
	filling->recorded = view->table.oid;
}

static void
access_hook(ObjectAccessType access, Oid class, Oid object, int part, void *argument)
{
	if (previous_access_hook)
		previous_access_hook(access, class, object, part, argument);
	if (filling && filling->awaits_view && access == OAT_POST_CREATE &&
		class == RelationRelationId && part == 0)
		record_matview(object);
	if (!innermost || (access != OAT_POST_CREATE && access != OAT_POST_ALTER && access != OAT_DROP))
		return;
	if (class == RelationRelationId && access == OAT_DROP && part == 0)
	{
		note_dropped_index(object, argument);
		note_dropped_partition(object);
	}
	if (class == RelationRelationId && access != OAT_POST_ALTER && part > 0)
		note(&innermost->reshaped, object);
	if (class == RelationRelationId)
		note(&innermost->relations, object);
	else if (class == InheritsRelationId && access == OAT_POST_ALTER)
		note(&innermost->relations,
			 ((ObjectAccessPostAlter *) argument)->auxiliary_id); /* the parent */
}

/*
 * For DDL that no event trigger followed. If the server fires none, this follows it in their place.
 * If somebody has disabled ours by name, they want the DDL left alone. Where that may lose rows,
 * the relay is restarted, so that it compares its tables with the catalog and reports the
 * difference.
 */
static void
catch_up(const Node *statement, List *relations)
{
	if ((!relations && !new_schema_name(statement) && !may_redefine_views(statement) &&
		 !IsA(statement, AlterDomainStmt)) ||
		!schema_version_hold())
		return;
	PushActiveSnapshot(GetTransactionSnapshot());
	CommandCounterIncrement();
	if (!compat_event_triggers_fire())
	{
		relations = list_copy(relations);
		list_sort(relations, list_oid_cmp);
		list_deduplicate_oid(relations);
		follow(statement, relations);
	}
	else if (drift_note())
		requests_after_commit(AFTER_COMMIT_RESTART);
	PopActiveSnapshot();
}

/* This is done here, and not in the event trigger, so that it holds with the triggers disabled. */
static void
leave_marks(const Node *node, const Statement *statement)
{
	StatementEffects effects = {statement->relations, statement->reshaped, statement->emptied};

	if (!capture_marks_may_follow(node, &effects) || !OidIsValid(sql_own_table("captures")) ||
		!schema_version_hold())
		return;
	PushActiveSnapshot(GetTransactionSnapshot());
	CommandCounterIncrement();
	capture_marks_of_statement(node, &effects);
	PopActiveSnapshot();
}

static void
utility_hook(PlannedStmt *planned, const char *text, bool read_only_tree,
			 ProcessUtilityContext context, ParamListInfo parameters, QueryEnvironment *environment,
			 DestReceiver *destination, QueryCompletion *completion)
{
	Node *node = planned->utilityStmt;
	Statement *outer = innermost;
	Filling own_filling = {.awaits_view = fills_view(node)}, *outer_filling = filling;

	filling = &own_filling;
	if (context != PROCESS_UTILITY_SUBCOMMAND)
		innermost = GetCommandLogLevel(node) == LOGSTMT_DDL &&
							command_tag_event_trigger_ok(CreateCommandTag(node))
						? MemoryContextAllocZero(TopMemoryContext, sizeof(Statement))
						: NULL;
	PG_TRY();
	{
		(previous_utility_hook ? previous_utility_hook : standard_ProcessUtility)(
			planned, text, read_only_tree, context, parameters, environment, destination,
			completion);
		/* After an error, the rollback takes the view's record away. */
		if (OidIsValid(own_filling.recorded) && OidIsValid(sql_own_table("sources")))
			sources_record(own_filling.recorded, NULL);
		if (innermost && innermost != outer && !innermost->followed)
			catch_up(node, innermost->relations);
		if (innermost && innermost != outer)
			leave_marks(node, innermost);
	}
	PG_FINALLY();
	{
		if (innermost && innermost != outer)
		{
			list_free(innermost->relations);
			list_free(innermost->unkeyed);
			list_free(innermost->reshaped);
			list_free(innermost->emptied);
			pfree(innermost);
		}
		innermost = outer;
		filling = outer_filling;
	}
	PG_END_TRY();
}

void
ddl_hooks_install(void)
{

	previous_utility_hook = ProcessUtility_hook;
	ProcessUtility_hook = utility_hook;
	previous_access_hook = object_access_hook;
	object_access_hook = access_hook;
}
