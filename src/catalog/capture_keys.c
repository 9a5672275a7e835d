/*
 * Judges a capture's key twice: by what a record keeps of each column's type, and by the unique
 * indexes that lie within the key.
 */
#include "postgres.h"

#include <float.h>

#include "utils/builtins.h"
#include "utils/lsyscache.h"

#include "catalog/capture_keys.h"
#include "catalog/unique_indexes.h"

#define MILLISECOND_DIGITS 3

/* What the form in a record does to the values of a type. */
typedef struct Loss
{
	const char *what;	/* follows the column's name; NULL if nothing is lost */
	const char *option; /* under which nothing is, or NULL */
} Loss;

static bool
is_type(const CaptureField *field, const char *name)
{
	return strcmp(field->type, name) == 0;
}

/* The modifier has the precision in its upper half, and a signed scale in its lowest 11 bits. */
static bool
fits_double(int32 typmod)
{
	int scale = (((typmod - VARHDRSZ) & 0x7FF) ^ 0x400) - 0x400;

	return typmod >= VARHDRSZ && (typmod - VARHDRSZ) >> 16 <= DBL_DIG &&
		   abs(scale) < DBL_MAX_10_EXP - DBL_DIG;
}

/*
 * This follows the files format/..._types.c. An array of money, of intervals or of bits is sent as
 * its text, and any other array loses what its items do.
 */
static Loss
loss_of(const CaptureField *field, const CaptureOptions *options)
{
	bool is_scalar = !field->is_array;

	if (options->decimal == DECIMAL_DOUBLE &&
		(is_type(field, "numeric") ? !fits_double(field->typmod)
								   : is_scalar && is_type(field, "money")))
		return (Loss){"has more digits than a double", "{\"decimal.handling.mode\": \"string\"}"};
	if (options->time == TIME_CONNECT && (is_type(field, "time") || is_type(field, "timestamp")) &&
		(field->typmod < 0 || field->typmod > MILLISECOND_DIGITS))
		return (Loss){"is cut to milliseconds", "{\"time.precision.mode\": \"adaptive\"}"};
	if (options->time == TIME_ISO_STRING && is_type(field, "time"))
		return (Loss){"has 24:00 sent as 00:00", "{\"time.precision.mode\": \"adaptive\"}"};
	if (!options->interval_as_string && is_scalar && is_type(field, "interval"))
		return (Loss){"has its months sent as microseconds",
					  "{\"interval.handling.mode\": \"string\"}"};
	if (is_type(field, "timetz"))
		return (Loss){"is sent without its time zone", NULL};
	if (is_scalar && (is_type(field, "varbit") || (is_type(field, "bit") && field->typmod < 0)))
		return (Loss){"is sent without its leading zeros", NULL};
	if (is_type(field, "regproc") || is_type(field, "regoper"))
		return (Loss){"is sent as a name that can be overloaded", NULL};
	return (Loss){0};
}

static const CaptureField *
key_field(const Description *table, const char *name)
{
	int at = name && names_find(table->capture->key, name) >= 0
				 ? capture_find_field(table->capture, name)
				 : -1;

	return at >= 0 ? list_nth(table->capture->fields, at) : NULL;
}

/* The same column, under whatever name, if it was in the old key. */
static const CaptureField *
old_key_field(const Description *table, const Description *old, const char *name)
{
	int at = columns_find(table->columns, table->column_count, name);

	return old && at >= 0 && at < old->column_count ? key_field(old, old->columns[at].name) : NULL;
}

static bool
has_old_key(const Description *table, const Description *old)
{
	foreach_ptr(const char, name, table->capture->key)
		if (!old_key_field(table, old, name))
			return false;
	return old && list_length(old->capture->key) == list_length(table->capture->key);
}

static Problem *
problem_of(const Description *table, const char *cause, const char *hint)
{
	return problem_hint(PROBLEM(CAPTURE_KEYS_COLLIDE, description_name(table), cause), "%s", hint);
}

static Problem *
problem_of_types(const Description *table, const Description *old)
{
	foreach_ptr(const char, name, table->capture->key)
	{
		const CaptureField *field = key_field(table, name);
		const CaptureField *before = old_key_field(table, old, name);
		Loss loss = field ? loss_of(field, &table->capture->options) : (Loss){0};

		if (!loss.what || (before && loss_of(before, &old->capture->options).what))
			continue;
		return problem_of(
			table, psprintf("column \"%s\" %s", field->name, loss.what),
			loss.option
				? psprintf("Capture the table with %s among its options.", loss.option)
				: "No option sends that type exactly. Give the column another type, or pass other "
				  "columns to pglsn_kafka.capture() as key_columns.");
	}
	return NULL;
}

static bool
is_within_key(const Description *table, const UniqueIndex *index)
{
	foreach_ptr(const char, name, index->columns)
		if (!key_field(table, name))
			return false;
	return true;
}

/* A column in which the index takes any number of NULLs, or NULL. */
static const char *
nullable_column(const Description *table, const UniqueIndex *index)
{
	foreach_ptr(const char, name, index->has_equal_nulls ? NIL : index->columns)
		if (!key_field(table, name)->not_null)
			return name;
	return NULL;
}

/*
 * The unique indexes within the key, all of which are deferrable or allow NULLs. NIL if there is
 * none, or if one of them keeps the key unique at every moment.
 */
static List *
weak_indexes(const Description *table)
{
	List *weak = NIL;

	foreach_ptr(UniqueIndex, index, unique_indexes_of(table->table.oid))
	{
		if (!is_within_key(table, index))
			continue;
		if (index->is_immediate && !nullable_column(table, index))
			return NIL;
		weak = lappend(weak, index);
	}
	return weak;
}

static Problem *
problem_of_index(const Description *table, const UniqueIndex *index)
{
	const char *column = nullable_column(table, index);

	if (!index->is_immediate)
		return problem_of(
			table, psprintf("constraint \"%s\" is deferrable", get_rel_name(index->oid)),
			"Make the constraint again without DEFERRABLE. Or, if the table has a unique constraint "
			"that is not deferrable, pass its columns to pglsn_kafka.capture() as key_columns.");
	return problem_of(
		table, psprintf("column \"%s\" can be NULL", column),
		psprintf("The key needs ALTER TABLE %s ALTER %s SET NOT NULL. Or pass other columns to "
				 "pglsn_kafka.capture() as key_columns, or '{}' for records without a key.",
				 description_name(table), quote_identifier(column)));
}

Problem *
capture_keys_problem(const Description *table, const Description *old)
{
	Problem *problem = problem_of_types(table, old);

	foreach_ptr(const UniqueIndex, index, problem ? NIL : weak_indexes(table))
	{
		const char *nullable = nullable_column(table, index);

		if (!has_old_key(table, old) || (nullable && old_key_field(table, old, nullable)->not_null))
			return problem_of_index(table, index);
	}
	return problem;
}

static bool
makes_index(const Constraint *constraint, const UniqueIndex *index)
{
	List *columns = NIL;

	/* USING INDEX gives the index the constraint's name. */
	if (constraint->indexname)
		return strcmp(constraint->conname ? constraint->conname : constraint->indexname,
					  get_rel_name(index->oid)) == 0;
	foreach_ptr(Node, key, constraint->keys)
		columns = lappend(columns, strVal(key));
	return names_equal(columns, index->columns);
}

Problem *
capture_keys_problem_of_statement(const Description *table, const AlterTableStmt *statement)
{
	foreach_ptr(const AlterTableCmd, command, statement->cmds)
	{
		if (command->subtype != AT_AddConstraint || !castNode(Constraint, command->def)->deferrable)
			continue;
		foreach_ptr(const UniqueIndex, index, weak_indexes(table))
			if (makes_index(castNode(Constraint, command->def), index))
				return problem_of_index(table, index);
	}
	return NULL;
}

bool
capture_keys_have_index(const Description *table)
{
	foreach_ptr(const UniqueIndex, index, unique_indexes_of(table->table.oid))
		if (is_within_key(table, index))
			return true;
	return false;
}
