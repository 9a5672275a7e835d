/*
 * A call of capture() and DDL on a captured table both end up here, so both meet the same checks.
 * TRACKING_ROUTE tells them apart: the capture was then set by a person, and is checked as it
 * stands. After DDL it is first brought in line with the table.
 */
#include "postgres.h"

#include "access/htup_details.h"
#include "access/table.h"
#include "access/xact.h"
#include "catalog/indexing.h"
#include "catalog/pg_class.h"
#include "nodes/makefuncs.h"
#include "parser/parse_type.h"
#include "storage/bufmgr.h"
#include "storage/lmgr.h"
#include "utils/builtins.h"
#include "utils/guc.h"
#include "utils/lsyscache.h"
#include "utils/syscache.h"

#include "catalog/capture_fields.h"
#include "catalog/capture_filter.h"
#include "catalog/lookup.h"
#include "ddl/capture_ddl.h"
#include "catalog/capture_keys.h"
#include "store/capture_limits.h"
#include "table/capture_rules.h"
#include "ddl/capture_marks.h"
#include "ddl/schema_warning.h"
#include "store/captures.h"
#include "store/snapshot_jobs.h"
#include "store/sources.h"
#include "store/stale_marks.h"
#include "table/stored_json.h"
#include "common/record.h"
#include "server/compat.h"
#include "server/sql.h"
#include "settings/settings.h"

/* What the column is called now, or NULL. */
static char *
new_name(const Description *old, const Description *current, const char *name)
{
	int at = columns_find(old->columns, old->column_count, name);

	return at >= 0 && at < current->column_count ? current->columns[at].name : NULL;
}

/* Leaves out the columns that were dropped. */
static List *
new_names(const Description *old, const Description *current, const List *names)
{
	List *followed = NIL;

	foreach_ptr(const char, name, names)
		if (new_name(old, current, name))
			followed = lappend(followed, new_name(old, current, name));
	return followed;
}

static void
follow_columns(const Description *old, Description *current)
{
	Capture *capture = current->capture;
	List *columns = new_names(old, current, capture->columns);

	/* An empty list would stand for all columns. */
	if (capture->columns && !columns)
		PROBLEM_RAISE(CAPTURE_NEEDS_COLUMN, (char *) llast(capture->columns),
					  description_name(current), "columns, as the last of them");
	foreach_ptr(const char, name, capture->key_columns)
		if (!new_name(old, current, name))
			PROBLEM_RAISE(CAPTURE_NEEDS_COLUMN, name, description_name(current), "key");
	capture->columns = columns;
	capture->key_columns = new_names(old, current, capture->key_columns);
}

static void
follow_filter(const Description *old, Description *current)
{
	bool outdated = false;

	foreach_ptr(const ViewInput, input, old->filter->inputs)
	{
		const char *name = input->name;
		const char *now = new_name(old, current, name);
		Form_pg_attribute column = now ? lookup_column_named(current->table.oid, now) : NULL;

		if (!now)
			PROBLEM_RAISE(CAPTURE_NEEDS_COLUMN, name, description_name(current), "filter");
		outdated |= strcmp(now, name) != 0 ||
					description_column(old, name)->type != description_column(current, now)->type ||
					input->not_null != (column && column->attnotnull);
	}
	current->filter = old->filter;
	if (outdated)
		capture_filter_compile(current, old);
}

/*
 * A default topic is made of the table's name. After a rename, this writes the old topic into the
 * capture, since the consumers and the earlier records are there.
 */
static void
keep_topic(const Description *old, Description *current)
{
	if (strcmp(description_name(old), description_name(current)) == 0)
		return;
	capture_limits_keep_for_name(&old->table, current->capture);
	current->capture->topic =
		capture_topic(current->capture,
					  captures_topic_prefix(settings_for_database()->topic_prefix), &old->table);
	PROBLEM_WARN(CAPTURE_KEEPS_TOPIC, description_name(current), current->capture->topic);
}

static void
follow_capture(const Description *old, Description *current)
{
	Capture *capture = current->capture;

	follow_columns(old, current);
	captures_complete(current);
	if (old->capture->key && !capture->key)
		PROBLEM_RAISE(CAPTURE_NEEDS_KEY, description_name(current));
	if (old->filter && capture->filter)
		follow_filter(old, current);
	keep_topic(old, current);
}

static void
validate_names(const Description *table, const List *names, const char *argument)
{
	foreach_ptr(const char, name, names)
	{
		if (capture_find_field(table->capture, name) < 0)
			problem_raise_hint(
				PROBLEM(CAPTURE_LACKS_COLUMN, description_name(table), name, argument),
				"Name columns exactly, as in %s => '{id,total}'.", argument);
		if (names_find(names, name) != foreach_current_index(name))
			PROBLEM_RAISE(CAPTURE_REPEATS_COLUMN, name, argument);
	}
}

static void
validate_capture(Description *table)
{
	const Capture *capture = table->capture;
	const char *topic = capture_topic(
		capture, captures_topic_prefix(settings_for_database()->topic_prefix), &table->table);

	validate_names(table, capture->columns, "columns");
	validate_names(table, capture->key_columns, "key_columns");
	if (!topic_is_legal(bytes_of(topic)))
		PROBLEM_RAISE(TOPIC_INVALID, topic);
	if (capture->filter && !table->filter)
		capture_filter_compile(table, table);
	if (OidIsValid(table->parent) && OidIsValid(captures_find_above(table->parent)))
		PROBLEM_RAISE(CAPTURE_NESTED, description_name(table));
}

static void
refuse(const Description *captured, const Problem *problem, TrackingCause cause)
{
	Problem refusal = *problem;

	refusal.sqlstate = ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE;
	if (cause != TRACKING_ROUTE)
	{
		refusal.message = psprintf("the capture of table %s would break: %s",
								   description_name(captured), problem->message);
		problem_hint(&refusal, "%s " OR_DROP_CAPTURE, problem->hint);
	}
	problem_raise(problem_about(&refusal, description_name(captured)));
}

/*
 * Whether this is a step in restoring a dump, which inserts its captures with plain SQL and gives
 * the tables their keys last. Until then a capture may break rules that it will meet in the end.
 */
static bool
is_from_dump(const Description *old, TrackingCause cause)
{
	return sources_come_from_dump() && !sql_is_running() &&
		   (old ? cause != TRACKING_ROUTE && !old->capture->key : cause == TRACKING_ROUTE);
}

/*
 * Refuses a capture that would send what an earlier one left out; see store/capture_limits.h. `old`
 * is NULL for a new capture. capture() has applied the limits already, but a plain INSERT has not.
 */
static void
check_limits(const Description *old, const Description *current)
{
	const Capture *capture = current->capture;
	CaptureLimits limits =
		old ? capture_limits_of(old->capture) : capture_limits_find(&current->table);
	const char *hidden;

	if (old)
	{
		limits.columns = new_names(old, current, limits.columns);
		limits.key = new_names(old, current, limits.key);
	}
	else if (!sql_is_running() &&
			 ((limits.hides_columns && !capture->columns) || (limits.filter && !capture->filter)))
		PROBLEM_RAISE(CAPTURE_WIDENS, description_name(current));
	if (!capture->key_columns &&
		(hidden = capture_limits_hidden_in_key(&limits, capture->columns, capture->key)))
		PROBLEM_RAISE(KEY_WIDENS, description_name(current), hidden);
}

/*
 * Refuses XML in a filter that a person has just set. DDL only respells a filter that was accepted.
 */
static void
check_filter(const Description *old, const Description *current, TrackingCause cause)
{
	if (!current->filter || !current->filter->xml || cause != TRACKING_ROUTE ||
		is_from_dump(old, cause) ||
		(old && old->capture->filter &&
		 strcmp(old->capture->filter, current->capture->filter) == 0))
		return;
	PROBLEM_RAISE(FILTER_USES_XML, description_name(current), current->filter->xml);
}

static void
check_change(const Description *old, const Description *current, TrackingCause cause)
{
	const Problem *problem;

	if (!old || !is_from_dump(old, cause))
		check_limits(old, current);
	check_filter(old, current, cause);

	/*
	 * A repair of drift cannot undo DDL that has committed, and an error there would stop the
	 * relay. check() shows the problem instead.
	 */
	if (cause != TRACKING_REPAIR && !is_from_dump(old, cause) &&
		(problem = capture_keys_problem(current, old)))
		refuse(current, problem, cause);
}

static void
update_capture(const Description *old, Description *current, TrackingCause cause)
{
	const char *before = capture_print(current->capture);

	if (old && old->capture && cause != TRACKING_ROUTE)
		follow_capture(old, current);
	validate_capture(current);
	check_change(old && old->capture ? old : NULL, current, cause);
	if (strcmp(before, capture_print(current->capture)) != 0)
		captures_store(current->table.oid, current->capture);
}

/*
 * Sets REPLICA IDENTITY FULL in the catalog. A new partition does not inherit that from its table,
 * and the tools that make partitions each night have no way to set it.
 */
static void
give_full_identity(Description *partition)
{
	Relation catalog = table_open(RelationRelationId, RowExclusiveLock);
	HeapTuple tuple = SearchSysCacheCopy1(RELOID, ObjectIdGetDatum(partition->table.oid));

	((Form_pg_class) GETSTRUCT(tuple))->relreplident = REPLICA_IDENTITY_FULL;
	CatalogTupleUpdate(catalog, &tuple->t_self, tuple);
	table_close(catalog, RowExclusiveLock);
	CommandCounterIncrement();
	partition->has_full_identity = true;
	partition->identity = NIL;
	ereport(NOTICE,
			errmsg("pglsn_kafka gave partition %s REPLICA IDENTITY FULL, for its table's capture",
				   description_name(partition)));
}

/*
 * For a partition that joins a captured table: sees to its replica identity, and to the rows that
 * it brings.
 */
static void
take_in(const Description *captured, Description *partition)
{
	Relation relation = table_open(partition->table.oid, AccessShareLock);
	bool is_ours = CheckRelationLockedByMe(relation, AccessExclusiveLock, false);
	bool has_rows = RelationGetNumberOfBlocks(relation) > 0;
	bool has_default = relation->rd_rel->relreplident == REPLICA_IDENTITY_DEFAULT;

	table_close(relation, NoLock);
	if (is_ours && has_default &&
		(captured->has_full_identity || capture_rules_problem(captured, partition)))
		give_full_identity(partition);
	if (!has_rows)
		return;
	snapshot_jobs_add_owed(captured->table.oid, partition->table.oid);
	ereport(NOTICE,
			errmsg("the rows of partition %s are sent by a snapshot", description_name(partition)),
			errhint("See pglsn_kafka.snapshots."));
}

static void
check_member(const Description *old, Description *current, TrackingCause cause)
{
	const Description *captured =
		current->capture ? current : sources_recorded(captures_find_above(current->table.oid));
	bool is_new = !old || !old->is_captured;
	const Problem *problem;

	if (!captured || !captured->capture || get_rel_relkind(current->table.oid) != RELKIND_RELATION)
		return;
	if (is_new && cause != TRACKING_ROUTE && !current->capture)
		take_in(captured, current);
	problem = capture_rules_problem(captured, current);
	if (problem && (check_function_bodies ||
					(is_new ? cause != TRACKING_ROUTE : !capture_rules_problem(captured, old))))
		refuse(captured, problem, cause);
}

/* Refuses to attach a table whose earlier capture left out what its new parent's capture sends. */
static void
check_attach(const Description *partition)
{
	const Description *captured = sources_recorded(captures_find_above(partition->table.oid));
	const char *name = description_name(partition);

	if (!captured || !captured->capture ||
		!capture_limits_are_exceeded(partition->table.oid, captured->capture))
		return;
	problem_raise_hint(
		PROBLEM(ATTACH_WIDENS, name, description_name(captured)),
		"If they may be sent, first run SELECT pglsn_kafka.capture(%s, "
		"columns => '{*}', filter => 'true', snapshot => false), pglsn_kafka.drop_capture(%s).",
		quote_literal_cstr(name), quote_literal_cstr(name));
}

/* Of a partition that has partitions, only the one that is detached finds the captured table. */
static void
follow_detach(const Description *old)
{
	const Description *captured = sources_recorded(captures_find_above(old->parent));

	if (!captured)
		return;
	capture_limits_keep_for_table(old->table.oid, captured->capture);
	foreach_oid(member, lookup_members(old->table.oid, NoLock))
		if (lookup_may_have_rows(member))
		{
			stale_marks_add(captured->table.oid, STALE_PARTITION_LEFT, NULL);
			return;
		}
}

static void
end_capture(const Description *old)
{
	capture_limits_keep_for_name(&old->table, old->capture);
	snapshot_jobs_remove(old->table.oid, true);
}

/* Tells of what a change takes from the capture without its author having named it. */
static void
tell_of_losses(const Capture *old, const Description *table, TrackingCause cause)
{
	const Capture *current = table->capture;
	const char *lost = psprintf("%s%s", old->topic && !current->topic ? ", topic" : "",
								old->options_json && !current->options_json ? ", options" : "");

	if (cause == TRACKING_ROUTE && lost[0])
		PROBLEM_WARN(CAPTURE_ARGUMENT_LOST, description_name(table), lost + 1);
	if (cause != TRACKING_ROUTE && list_length(current->columns) < list_length(old->columns))
		PROBLEM_WARN(CAPTURE_LOSES_COLUMN, description_name(table));
}

void
capture_ddl_update(const Description *old, Description *current, TrackingCause cause)
{
	bool was_captured = old && old->is_captured;

	if (current->capture)
		update_capture(old, current, cause);
	if (current->is_captured)
		check_member(old, current, cause);
	else if (was_captured && !old->capture && cause != TRACKING_ROUTE)
		follow_detach(old);

	/* Mark and warn only after the checks, which may refuse the change. */
	if (current->capture || (old && old->capture))
		capture_marks_of_change(old, current, cause);
	if (old && old->capture && current->capture)
		tell_of_losses(old->capture, current, cause);
	if (old && old->capture && current->capture && !is_from_dump(old, cause))
		schema_warning_of_change(old, current);
	if (current->is_captured && !was_captured)
	{
		if (!current->capture && cause != TRACKING_ROUTE && cause != TRACKING_REPAIR)
			check_attach(current);
		capture_limits_keep_for_table(current->table.oid, NULL);
		capture_limits_keep_for_name(&current->table, NULL);
	}
	if (old && old->capture && !current->capture)
	{
		capture_limits_keep_for_table(old->table.oid, old->capture);
		end_capture(old);
	}
}

void
capture_ddl_drop(const Description *old, TrackingCause cause)
{
	capture_limits_keep_for_table(old->table.oid, NULL);
	if (!old->capture)
	{
		Oid captured = old->is_captured ? captures_find_above(old->parent) : InvalidOid;

		/* For a drop that is followed, ddl/hooks.c has seen whether the partition had rows. */
		if (OidIsValid(captured) && cause == TRACKING_REPAIR)
			stale_marks_add(captured, STALE_PARTITION_LEFT, NULL);
		return;
	}
	captures_store(old->table.oid, NULL);
	capture_marks_of_change(old, NULL, cause);
	end_capture(old);
	PROBLEM_WARN(CAPTURE_ENDS, description_name(old));
}

/*
 * The stored filter has an enum's labels as text, so a rename would change which rows pass. It is
 * refused unless the filter names both the old label and the new, or neither.
 */
static void
check_renamed_label(const Description *table, const AlterEnumStmt *rename)
{
	Oid type = typenameTypeId(NULL, makeTypeNameFromNameList(rename->typeName));
	const char *filter = table->capture->filter;

	foreach_ptr(const ViewInput, input, table->filter ? table->filter->inputs : NIL)
		if (capture_fields_scalar_type(table->table.oid, input->name) == type &&
			capture_filter_has_label(filter, rename->oldVal) !=
				capture_filter_has_label(filter, rename->newVal))
			PROBLEM_RAISE(FILTER_NEEDS_LABEL, rename->oldVal, description_name(table),
						  rename->newVal);
}

static void
check_alteration(const Description *table, const AlterTableStmt *statement)
{
	const Problem *problem = capture_keys_problem_of_statement(table, statement);

	if (problem && !sources_come_from_dump())
		refuse(table, problem, TRACKING_DDL);
}

List *
capture_ddl_statement(const Node *statement, const List *changed)
{
	List *tables = NIL;

	foreach_oid(oid, IsA(statement, AlterTableStmt) ? changed : NIL)
	{
		const Description *table = captures_has(oid) ? sources_describe(oid) : NULL;

		if (table && table->capture)
			check_alteration(table, (const AlterTableStmt *) statement);
	}

	foreach_oid(oid, IsA(statement, AlterEnumStmt) || IsA(statement, AlterDomainStmt)
						 ? captures_list()
						 : NIL)
	{
		const Description *old = sources_recorded(oid), *current = sources_describe(oid);

		if (!old || !old->capture || !current || !current->capture ||
			strcmp(capture_print(old->capture), capture_print(current->capture)) == 0)
			continue;
		LockRelationOid(oid, ShareUpdateExclusiveLock);
		if (IsA(statement, AlterEnumStmt) && ((const AlterEnumStmt *) statement)->oldVal)
			check_renamed_label(old, (const AlterEnumStmt *) statement);
		tables = lappend_oid(tables, oid);
	}
	return tables;
}

void
capture_ddl_refuse_index_drop(Oid table)
{
	const char *name = description_name(sources_describe(table));

	problem_raise_hint(
		PROBLEM(CAPTURE_NEEDS_INDEX, name),
		"First give it another, as with ALTER TABLE %s REPLICA IDENTITY FULL. " OR_DROP_CAPTURE,
		name);
}
