/*
 * DDL writes no row to the WAL, so after it a topic's records can differ from the table's rows.
 * These warnings say when that is so, and what mends it.
 */
#include "postgres.h"

#include "catalog/pg_attribute.h"
#include "utils/builtins.h"
#include "utils/lsyscache.h"

#include "catalog/lookup.h"
#include "ddl/capture_warnings.h"
#include "store/snapshot_jobs.h"
#include "table/stored_json.h"
#include "server/problem.h"

#define SNAPSHOT_HINT "To send them as they are now, run SELECT pglsn_kafka.snapshot(%s)."

void
capture_warnings_of_rewrite(const Description *table, const char *cause)
{
	problem_warn_hint(PROBLEM(CAPTURE_REWRITTEN, description_name(table), cause), SNAPSHOT_HINT,
					  quote_literal_cstr(description_name(table)));
}

static const CaptureField *
field_of(const Description *table, const char *name)
{
	int at = name ? capture_find_field(table->capture, name) : -1;

	return at >= 0 ? list_nth(table->capture->fields, at) : NULL;
}

/*
 * Whether the column's values give the same bytes as before. text and varchar always do. Integers
 * of different widths do only in a format without a schema.
 */
static bool
is_written_alike(const CaptureField *before, const CaptureField *after, bool has_schema)
{
	static const char *const families[] = {" text varchar ", " int2 int4 int8 "};

	for (size_t i = 0; i < lengthof(families) - has_schema; i++)
		if (strstr(families[i], psprintf(" %s ", before->type)) &&
			strstr(families[i], psprintf(" %s ", after->type)))
			return before->is_array == after->is_array;
	return capture_is_same_type(before, after);
}

static bool
is_same_text(const char *a, const char *b)
{
	return bytes_equal(bytes_of(a), bytes_of(b));
}

static bool
has_same_default(const CaptureField *a, const CaptureField *b)
{
	return a->not_null == b->not_null && a->computes_default == b->computes_default &&
		   is_same_text(a->default_text, b->default_text) && is_same_text(a->labels, b->labels);
}

static bool
writes_type_alike(const char *type, const CaptureOptions *a, const CaptureOptions *b)
{
	if (strcmp(type, "numeric") == 0 || strcmp(type, "money") == 0)
		return a->decimal == b->decimal;
	if (strcmp(type, "date") == 0 || strcmp(type, "time") == 0 || strcmp(type, "timestamp") == 0)
		return a->time == b->time;
	return strcmp(type, "bytea") == 0
			   ? a->binary == b->binary
			   : strcmp(type, "interval") != 0 || a->interval_as_string == b->interval_as_string;
}

static bool
keeps_key_bytes(const Description *old, const Description *current)
{
	const CaptureOptions *options = &current->capture->options;
	bool has_schema = options->format != FORMAT_JSON;

	if (!names_equal(old->capture->key, current->capture->key) ||
		old->capture->options.format != options->format ||
		(has_schema && strcmp(description_name(old), description_name(current)) != 0))
		return false;
	foreach_ptr(const char, name, old->capture->key)
	{
		const CaptureField *before = field_of(old, name), *after = field_of(current, name);

		if (!before || !after || !is_written_alike(before, after, has_schema) ||
			(has_schema && !has_same_default(before, after)) ||
			!writes_type_alike(after->type, &old->capture->options, options))
			return false;
	}
	return true;
}

/*
 * Whether a new column has a value in the rows that exist. A generating expression counts as a
 * default.
 */
static bool
fills_itself(const Description *table, const char *name)
{
	Form_pg_attribute column = lookup_column_named(table->table.oid, name);

	return column && (column->attnotnull || column->atthasdef || get_typdefault(column->atttypid));
}

static void
tell_of_columns(const Description *old, const Description *current)
{
	for (int i = 0; i < current->column_count; i++)
	{
		const CaptureField *after = field_of(current, current->columns[i].name);
		const CaptureField *before =
			field_of(old, i < old->column_count ? old->columns[i].name : NULL);

		if (!after || !after->is_sent)
			continue;
		if (!before && fills_itself(current, after->name))
			capture_warnings_of_rewrite(
				current, psprintf("new column \"%s\" has a value in each", after->name));
		else if (before && !is_written_alike(before, after, false))
			capture_warnings_of_rewrite(current,
										psprintf("column \"%s\" has another type", after->name));
	}
}

static void
tell_of_lost_columns(const Description *old, const Description *current)
{
	if (list_length(current->capture->columns) < list_length(old->capture->columns))
		PROBLEM_WARN(CAPTURE_LOSES_COLUMN, description_name(current));
}

static void
tell_of_lost_arguments(const Capture *old, const Description *table)
{
	const Capture *current = table->capture;
	const char *lost = psprintf("%s%s", old->topic && !current->topic ? ", topic" : "",
								old->options_json && !current->options_json ? ", options" : "");

	if (lost[0])
		PROBLEM_WARN(CAPTURE_ARGUMENT_LOST, description_name(table), lost + 1);
}

static void
tell_of_arguments(const Capture *old, const Description *table)
{
	const Capture *current = table->capture;
	bool same_topic = is_same_text(old->topic, current->topic);
	bool same_filter = is_same_text(old->filter, current->filter);

	if (same_topic && current->filter && !same_filter)
		PROBLEM_WARN(FILTERED_ROWS_STAY, description_name(table));
	tell_of_lost_arguments(old, table);
	if ((!same_topic || !same_filter || !names_equal(old->columns, current->columns)) &&
		!snapshot_jobs_have_all_ahead(table->table.oid))
		ereport(NOTICE,
				errmsg("the rows already in table %s are not sent under its changed capture",
					   description_name(table)),
				errhint(SNAPSHOT_HINT, quote_literal_cstr(description_name(table))));
}

void
capture_warnings_of_change(const Description *old, const Description *current, bool by_hand)
{
	if ((!by_hand || is_same_text(old->capture->topic, current->capture->topic)) &&
		!keeps_key_bytes(old, current))
		PROBLEM_WARN(CAPTURE_REKEYED, description_name(current));
	else if (!by_hand)
		tell_of_columns(old, current);
	if (by_hand)
		tell_of_arguments(old->capture, current);
	else
		tell_of_lost_columns(old, current);
}
