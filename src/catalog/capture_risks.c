#include "postgres.h"

#include "access/htup_details.h"
#include "catalog/pg_class.h"
#include "catalog/pg_inherits.h"
#include "catalog/pg_type.h"
#include "utils/builtins.h"
#include "utils/lsyscache.h"
#include "utils/syscache.h"

#include "catalog/capture_risks.h"
#include "catalog/capture_rules.h"
#include "catalog/sources.h"
#include "catalog/stored_json.h"
#include "catalog/unique_indexes.h"

/* A value is stored out of line only in a row of about 2 kB, and only if it is longer than this. */
#define SHORT_VALUE 100

static List *
add_risk(List *risks, bool fatal, const char *message, const char *hint)
{
	Risk *risk = palloc(sizeof(Risk));

	*risk = (Risk){fatal, message, hint};
	return lappend(risks, risk);
}

static const char *
snapshot_call(const Description *table)
{
	return psprintf("SELECT pglsn_kafka.snapshot(%s)", quote_literal_cstr(description_name(table)));
}

static bool
may_be_stored_apart(const Description *member, const CaptureField *field)
{
	HeapTuple tuple = SearchSysCacheCopyAttName(member->table.oid, field->name);
	const FormData_pg_attribute *column = tuple ? (Form_pg_attribute) GETSTRUCT(tuple) : NULL;
	int32 most;

	if (!column || !field->is_sent || !field->can_be_absent ||
		column->attstorage == TYPSTORAGE_PLAIN || column->attstorage == TYPSTORAGE_MAIN ||
		names_find(member->identity, field->name) >= 0)
		return false;
	most = type_maximum_size(getBaseType(column->atttypid), field->typmod);
	return most < 0 || most > SHORT_VALUE;
}

static List *
add_risk_of_toast(List *risks, const Description *table, const Description *member)
{
	StringInfoData names;
	ListCell *cell;

	initStringInfo(&names);
	foreach(cell, table->capture->fields)
		if (may_be_stored_apart(member, lfirst(cell)))
			appendStringInfo(&names, "%s%s", names.len ? ", " : "",
							 quote_identifier(((CaptureField *) lfirst(cell))->name));
	if (names.len == 0 || member->has_full_identity || table->capture->options.skips_updates)
		return risks;
	return add_risk(
		risks, false,
		psprintf(
			"table %s lacks REPLICA IDENTITY FULL, so an update that leaves a long (TOAST) value "
			"as it is sends a placeholder for it, in %s",
			description_name(member), names.data),
		psprintf("If its rows can exceed 2 kB, run ALTER TABLE %s REPLICA IDENTITY FULL.",
				 description_name(member)));
}

/* Of several partitions with the same risk, the first stands for all. */
static List *
risks_of_members(const Description *table)
{
	List *risks = NIL;
	ListCell *cell;

	foreach(cell, find_all_inheritors(table->table.oid, NoLock, NULL))
	{
		Oid oid = lfirst_oid(cell);
		char kind = get_rel_relkind(oid);
		const Description *member = sources_describe(oid);
		const CaptureProblem *problem = member && member->is_captured && kind == RELKIND_RELATION
											? capture_rules_problem(table, member)
											: NULL;

		if (problem)
			return add_risk(NIL, true, problem->message, problem->hint);
		if (oid != table->table.oid &&
			(kind == RELKIND_FOREIGN_TABLE || (member && !member->is_captured)))
			return add_risk(
				risks, false,
				psprintf("table %s shows the rows of \"%s\", which are not captured",
						 description_name(table), get_rel_name(oid)),
				"A foreign partition or a child by inheritance needs a capture of its own, where its rows are.");
		if (!risks && member && kind == RELKIND_RELATION)
			risks = add_risk_of_toast(risks, table, member);
	}
	return risks;
}

static bool
has_unique_key(const Description *table)
{
	ListCell *cell, *column;

	foreach(cell, unique_indexes_of(table->table.oid))
	{
		const UniqueIndex *index = lfirst(cell);
		bool covered = index->is_immediate && index->has_no_nulls;

		foreach(column, index->columns)
			covered &= names_find(table->capture->key, lfirst(column)) >= 0;
		if (covered)
			return true;
	}
	return false;
}

static List *
add_risks_of_key(List *risks, const Description *table)
{
	const char *name = description_name(table);

	if (!table->capture->key)
		return add_risk(
			risks, false,
			psprintf(
				"captured table %s has no key, so a row's records keep no order, and its topic cannot be compacted",
				name),
			"Give it a primary key, or pass key_columns to pglsn_kafka.capture().");
	if (!has_unique_key(table))
		return add_risk(
			risks, false,
			psprintf(
				"two rows of captured table %s can have the same key, if only for a moment, and one's delete then stands for both",
				name),
			"Make the key's columns NOT NULL and UNIQUE, with a constraint that is not deferrable.");
	return risks;
}

static List *
add_risks_of_columns(List *risks, const Description *table, bool wal2json)
{
	const char *name = description_name(table);
	ListCell *cell;

	for (int i = 0; !table->capture->columns && i < table->column_count; i++)
		if (table->columns[i].name && table->columns[i].type == VIRTUAL_COLUMN)
			risks = add_risk(
				risks, false,
				psprintf("column \"%s\" of captured table %s is left out, since it is virtual",
						 table->columns[i].name, name),
				"Declare it STORED, or name the others in the capture's columns.");
	foreach(cell, table->capture->fields)
	{
		const CaptureField *field = lfirst(cell);

		if (!capture_rules_needs(table, field) || field->is_array)
			continue;
		if (wal2json && !field->not_null && !field->is_domain &&
			(strncmp(field->type, "float", strlen("float")) == 0 ||
			 (strcmp(field->type, "numeric") == 0 &&
			  table->capture->options.decimal != DECIMAL_PRECISE)))
			risks = add_risk(
				risks, false,
				psprintf(
					"column \"%s\" of captured table %s can hold NaN or infinity, which wal2json turns into NULL",
					field->name, name),
				"If it ever does, run SELECT pglsn_kafka.switch_decoder('native').");
		if (strcmp(field->type, "money") == 0)
			risks = add_risk(
				risks, false,
				psprintf(
					"column \"%s\" of captured table %s is money, which is sent with two decimals whatever lc_monetary says",
					field->name, name),
				"For another number of decimals, change its type to numeric.");
	}
	return risks;
}

List *
capture_risks_of(const Description *table, bool wal2json)
{
	List *risks = risks_of_members(table);

	if (risks && ((const Risk *) linitial(risks))->fatal)
		return risks;
	return add_risks_of_columns(add_risks_of_key(risks, table), table, wal2json);
}

void
capture_risks_tell_of_rewrite(const Description *table, const char *cause)
{
	ereport(WARNING, errcode(ERRCODE_WARNING),
			errmsg("rows of captured table %s change without an event, since %s",
				   description_name(table), cause),
			errhint("To send them as they are now, run %s.", snapshot_call(table)));
}

static const CaptureField *
field_of(const Description *table, const char *name)
{
	int at = name ? capture_find_field(table->capture, name) : -1;

	return at >= 0 ? list_nth(table->capture->fields, at) : NULL;
}

/* Without a schema, a wider integer or a longer string is written as before. */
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
has_same_default(const CaptureField *a, const CaptureField *b)
{
	return a->not_null == b->not_null && a->computes_default == b->computes_default &&
		   bytes_equal(bytes_of(a->default_text), bytes_of(b->default_text)) &&
		   bytes_equal(bytes_of(a->labels), bytes_of(b->labels));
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
	ListCell *cell;

	if (!names_equal(old->capture->key, current->capture->key) ||
		old->capture->options.format != options->format ||
		(has_schema && strcmp(description_name(old), description_name(current)) != 0))
		return false;
	foreach(cell, old->capture->key)
	{
		const CaptureField *before = field_of(old, lfirst(cell)),
						   *after = field_of(current, lfirst(cell));

		if (!before || !after || !is_written_alike(before, after, has_schema) ||
			(has_schema && !has_same_default(before, after)) ||
			!writes_type_alike(after->type, &old->capture->options, options))
			return false;
	}
	return true;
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
		if (!before && (after->not_null || after->default_text || after->computes_default))
			capture_risks_tell_of_rewrite(
				current, psprintf("new column \"%s\" has a value in each", after->name));
		else if (before && !is_written_alike(before, after, false))
			capture_risks_tell_of_rewrite(current,
										  psprintf("column \"%s\" has another type", after->name));
	}
}

void
capture_risks_tell_of_change(const Description *old, const Description *current, bool by_hand)
{
	bool same_topic = bytes_equal(bytes_of(old->capture->topic), bytes_of(current->capture->topic));

	if ((same_topic || !by_hand) && !keeps_key_bytes(old, current))
		ereport(
			WARNING, errcode(ERRCODE_WARNING),
			errmsg(
				"the keys of captured table %s are written otherwise from now on, so a row's earlier records are not replaced",
				description_name(current)),
			errhint("If consumers keep rows by key, capture the table to a new topic."));
	else if (!by_hand)
		tell_of_columns(old, current);
	if (by_hand && same_topic && current->capture->filter &&
		!bytes_equal(bytes_of(old->capture->filter), bytes_of(current->capture->filter)))
		ereport(WARNING, errcode(ERRCODE_WARNING),
				errmsg("rows of table %s that only the new filter leaves out stay in its topic",
					   description_name(current)),
				errhint("If that matters, capture the table to a new topic."));
	if (by_hand && ((old->capture->columns && !current->capture->columns) ||
					(old->capture->filter && !current->capture->filter) ||
					(old->capture->topic && !current->capture->topic) ||
					(old->capture->options_json && !current->capture->options_json)))
		ereport(
			WARNING, errcode(ERRCODE_WARNING),
			errmsg("the capture of table %s has lost its topic, columns, filter or options",
				   description_name(current)),
			errhint(
				"pglsn_kafka.capture() resets each argument that is left out. If that is not meant, call it again with all of them."));
}
