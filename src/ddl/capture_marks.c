/*
 * table/staleness.c compares two descriptions. This file adds what needs the catalog or the
 * statement itself, and what happens when a capture comes to a topic or leaves one.
 */
#include "postgres.h"

#include "nodes/makefuncs.h"
#include "parser/parse_type.h"
#include "utils/lsyscache.h"

#include "catalog/capture_fields.h"
#include "catalog/capture_filter.h"
#include "catalog/lookup.h"
#include "ddl/capture_marks.h"
#include "server/compat.h"
#include "server/problem.h"
#include "server/sql.h"
#include "settings/settings.h"
#include "store/capture_state.h"
#include "store/captures.h"
#include "store/left_topics.h"
#include "store/sources.h"
#include "table/staleness.h"

static void
leave_marks(const Description *table, const Staleness *staleness)
{
	Oid oid = table->table.oid;

	if (staleness->causes & STALE_ONLY(STALE_SKIPPED))
		stale_marks_note(oid, MENDING_UNSKIPPED, NULL);
	for (StaleCause cause = 0; cause < STALE_CAUSE_COUNT; cause++)
		if (staleness->causes & STALE_ONLY(cause))
			stale_marks_add(oid, cause, staleness->words[cause]);

	/* No call can mend this one, and its author may still roll back. */
	if (staleness->causes & STALE_FORBIDS_DELETES)
		PROBLEM_WARN(CAPTURE_REKEYED, description_name(table));
}

/* For a table whose topic has another capture's records too. */
static void
mark_reuse(const Description *table, const LeftTopic *other)
{
	stale_marks_add(table->table.oid, STALE_TOPIC_REUSED, NULL);
	if (other->was_rekeyed || !staleness_keeps_keys(other->table, table))
		stale_marks_add(table->table.oid, STALE_KEY_CHANGED, "its topic has keys of another form");
}

/*
 * A swap renames the old table just before it hands the capture on. No record was written under
 * that name, so a rename in this transaction does not count.
 */
static bool
was_rekeyed(Oid table)
{
	return (stale_marks_has(table, STALE_KEY_CHANGED, true) ||
			stale_marks_has(table, STALE_KEY_RENAMED, false)) &&
		   capture_state_forbids_deletes(capture_state_read_ended(table));
}

static void
leave_topic(const Description *old, const char *topic)
{
	left_topics_add(topic, &(LeftTopic){old, was_rekeyed(old->table.oid)});
}

/*
 * Marks both tables if another is recorded as captured to the topic. That is also so in a swap,
 * whose new table is followed first. Returns whether this is a swap.
 */
static bool
meet_sharer(const Description *table, const char *topic, const char *prefix)
{
	const Description *other =
		sources_recorded(captures_find_sharer(table->table.oid, topic, prefix));

	/* Records without a key replace nothing, so such tables can share a topic. */
	if (!other || (!other->capture->key && !table->capture->key))
		return false;
	mark_reuse(table, &(LeftTopic){other, was_rekeyed(other->table.oid)});
	mark_reuse(other, &(LeftTopic){table, false});
	return !captures_has(other->table.oid);
}

/* `sees_to_rows` if the caller starts a snapshot, or has been told to start none. */
static void
enter_topic(const Description *table, const char *topic, const char *prefix, bool sees_to_rows)
{
	const List *earlier = left_topics_take(topic);

	stale_marks_note(table->table.oid, MENDING_BEGUN, NULL);
	foreach_ptr(const LeftTopic, left, earlier)
		mark_reuse(table, left);
	if (meet_sharer(table, topic, prefix) || earlier || sees_to_rows)
		return;
	if (sources_come_from_dump())
		stale_marks_add(table->table.oid, STALE_GAP, "it was restored from a dump");
	else
		stale_marks_add(table->table.oid, STALE_ROWS_UNSENT, NULL);
}

/* A generating expression counts as a default. */
static bool
is_filled(const Description *table, const char *name)
{
	Form_pg_attribute column = lookup_column_named(table->table.oid, name);

	return column && (column->attnotnull || column->atthasmissing ||
					  capture_fields_has_default(column) || get_typdefault(column->atttypid));
}

static void
add_filter_change(Staleness *staleness, const Description *old, const Description *current)
{
	if (!capture_filter_implies(current, old, current))
	{
		staleness->causes |= STALE_ONLY(STALE_ROWS_UNSENT);
		staleness->words[STALE_ROWS_UNSENT] = "the filter used to leave out rows that now pass";
	}
	if (!capture_filter_implies(old, current, current))
		staleness->causes |= STALE_ONLY(STALE_FILTER_NARROWED);
}

static const char *
topic_of(const Description *table, const char *prefix)
{
	return table && table->capture ? capture_topic(table->capture, prefix, &table->table) : NULL;
}

void
capture_marks_of_change(const Description *old, const Description *current, TrackingCause cause)
{
	const char *prefix = captures_topic_prefix(settings_for_database()->topic_prefix);
	const char *old_topic = topic_of(old, prefix), *topic = topic_of(current, prefix);

	if (old_topic && topic && strcmp(old_topic, topic) == 0)
	{
		Staleness staleness = staleness_of_change(old, current, is_filled);

		if (cause == TRACKING_ROUTE)
			add_filter_change(&staleness, old, current);

		/* A dump gives its tables their keys last. */
		if (old->capture->key || !sources_come_from_dump())
			leave_marks(current, &staleness);
		return;
	}
	if (old_topic)
		leave_topic(old, old_topic);

	/* Only capture() changes a row of captures by a statement of ours. */
	if (topic)
		enter_topic(current, topic, prefix, cause == TRACKING_ROUTE && sql_is_running());
}

void
capture_marks_of_prefix(const Description *table, const char *old_prefix, const char *prefix)
{
	const Capture *capture = table->capture;
	const char *old_topic = topic_of(table, old_prefix), *topic = topic_of(table, prefix);

	if (strcmp(old_topic, topic) != 0)
	{
		leave_topic(table, old_topic);
		enter_topic(table, topic, prefix, false);
	}
	else if (capture->key && capture->options.format != FORMAT_JSON &&
			 strcmp(capture_default_topic(old_prefix, &table->table),
					capture_default_topic(prefix, &table->table)) != 0)
		stale_marks_add(table->table.oid, STALE_KEY_RENAMED, NULL);
}

static void
mark_column(const Description *table, const char *column, StaleCause cause, const char *what)
{
	Staleness staleness;

	if (!table || !table->capture)
		return;
	staleness = staleness_of_rewrite(table, column, cause, what);
	leave_marks(table, &staleness);
}

void
capture_marks_of_type(const Description *table, const char *type, const char *what)
{
	foreach_ptr(const CaptureField, field, table->capture->fields)
		if (strcmp(field->type, type) == 0)
			mark_column(table, field->name, STALE_VALUES_CHANGED, what);
}

static bool
is_same_type(const TypeName *a, const TypeName *b)
{
	Oid types[2];
	int32 modifiers[2];

	typenameTypeIdAndMod(NULL, a, &types[0], &modifiers[0]);
	typenameTypeIdAndMod(NULL, b, &types[1], &modifiers[1]);
	return types[0] == types[1] && modifiers[0] == modifiers[1];
}

/*
 * Migration tools write USING c::type for any change of a type. That does only what the change of
 * the type does, which the descriptions show.
 */
static bool
is_plain_conversion(const char *column, const ColumnDef *definition)
{
	const Node *value = definition->raw_default;

	if (IsA(value, TypeCast) &&
		is_same_type(((const TypeCast *) value)->typeName, definition->typeName))
		value = ((const TypeCast *) value)->arg;
	return (IsA(value, ColumnRef) && equal(((const ColumnRef *) value)->fields,
										   list_make1(makeString(unconstify(char *, column)))));
}

/*
 * ADD c DEFAULT random(), ALTER c SET DEFAULT NULL fills the old rows, and leaves nothing in the
 * catalog for is_filled() to see.
 */
static bool
adds_passing_default(const AlterTableCmd *command, const AlterTableStmt *statement)
{
	const ColumnDef *column =
		command->subtype == AT_AddColumn ? castNode(ColumnDef, command->def) : NULL;
	bool has_default = false, is_replaced = false;

	foreach_ptr(const Constraint, constraint, column ? column->constraints : NIL)
		has_default |= constraint->contype == CONSTR_DEFAULT;
	foreach_ptr(const AlterTableCmd, other, has_default ? statement->cmds : NIL)
		is_replaced |=
			other->subtype == AT_ColumnDefault && strcmp(other->name, column->colname) == 0;
	return is_replaced;
}

/* The commands (AlterTableCmd) that compute a column's values with an expression. */
static List *
rewriting_commands(const Node *statement)
{
	List *commands = NIL;

	foreach_ptr(AlterTableCmd, command,
				IsA(statement, AlterTableStmt) ? ((const AlterTableStmt *) statement)->cmds : NIL)
		if (compat_sets_expression(command) ||
			adds_passing_default(command, (const AlterTableStmt *) statement) ||
			(command->subtype == AT_AlterColumnType &&
			 castNode(ColumnDef, command->def)->raw_default))
			commands = lappend(commands, command);
	return commands;
}

static void
mark_rewrite(const Description *table, const AlterTableCmd *command)
{
	if (command->subtype == AT_AddColumn)
	{
		const char *name = castNode(ColumnDef, command->def)->colname;

		if (table && !is_filled(table, name))
			mark_column(table, name, STALE_VALUES_CHANGED, "is new, with a value in the old rows");
	}
	else if (command->subtype != AT_AlterColumnType ||
			 !is_plain_conversion(command->name, castNode(ColumnDef, command->def)))
		mark_column(table, command->name, STALE_VALUES_CHANGED, "was computed anew");
}

static void
mark_rewrites(const List *commands, const List *changed)
{
	List *tables = NIL;

	foreach_oid(table, commands ? changed : NIL)
		tables = list_append_unique_oid(tables, captures_find_above(table));
	foreach_oid(table, tables)
		foreach_ptr(const AlterTableCmd, command, commands)
			if (OidIsValid(table))
				mark_rewrite(sources_recorded(table), command);
}

/*
 * Marks the captured columns whose values have one of these types in them, at any depth of domains,
 * arrays, ranges and composite types. Each of those depends on its parts in pg_depend.
 */
static void
mark_users_of(const List *types, const char *what)
{
	StringInfoData array;

	initStringInfo(&array);
	foreach_oid(type, types)
		appendStringInfo(&array, "%s%u", array.len ? "," : "", type);
	foreach_row(
		row,
		sql("WITH RECURSIVE holder (type, relid, number) AS ("
			"  SELECT unnest(string_to_array($1, ',')::oid[]), 0::oid, 0 UNION "
			"  SELECT coalesce(c.reltype, objid), c.oid, objsubid FROM holder "
			"  JOIN pg_depend ON refclassid = 'pg_type'::regclass AND refobjid = type "
			"  LEFT JOIN pg_class c ON classid = 'pg_class'::regclass AND c.oid = objid "
			"  WHERE classid = 'pg_type'::regclass OR c.reltype <> 0 AND objsubid > 0) "
			"SELECT relid, attname FROM holder JOIN pg_attribute ON (attrelid, attnum) = (relid, number) "
			"ORDER BY 1",
			array.data))
		if (captures_has(atooid(row[0])))
			mark_column(sources_recorded(atooid(row[0])), row[1], STALE_TYPE_CHANGED, what);
}

static bool
renames_label(const Node *statement)
{
	return IsA(statement, AlterEnumStmt) && ((const AlterEnumStmt *) statement)->oldVal;
}

bool
capture_marks_may_follow(const Node *statement, const StatementEffects *effects)
{
	return effects->reshaped || effects->emptied || renames_label(statement) ||
		   (effects->changed && rewriting_commands(statement));
}

void
capture_marks_of_statement(const Node *statement, const StatementEffects *effects)
{
	List *row_types = NIL;

	if (!captures_exist())
		return;
	mark_rewrites(rewriting_commands(statement), effects->changed);
	foreach_oid(table, effects->emptied)
		if (captures_has(table))
			stale_marks_add(table, STALE_PARTITION_LEFT, NULL);
	foreach_oid(relation, effects->reshaped)
		row_types = lappend_oid(row_types, get_rel_type_id(relation));
	if (row_types)
		mark_users_of(row_types, "has a composite type that gained or lost an attribute");
	if (renames_label(statement))
		mark_users_of(
			list_make1_oid(typenameTypeId(
				NULL, makeTypeNameFromNameList(((const AlterEnumStmt *) statement)->typeName))),
			"has other labels");
}
