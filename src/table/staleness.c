/*
 * Values and keys are judged by different measures. A consumer decodes a value, so its old record
 * is right as long as it decodes to what a new one would. Kafka compares a key's bytes, and in a
 * format with schemas those depend on the whole schema. For example, when an int becomes a bigint:
 *
 *                    json        connect_json or avro
 *   in the value     no change   no change
 *   in the key       no change   every key changes
 *
 * Where it is not known that a change leaves the records alone, it is taken to change them. This
 * follows the files format/..._types.c.
 */
#include "postgres.h"

#include "datatype/timestamp.h"

#include "server/lists.h"
#include "table/staleness.h"

#define MILLISECOND_DIGITS 3
#define NUMERIC_SCALE_BITS 0x7FF

static void
add_cause(Staleness *staleness, StaleCause cause, const char *words)
{
	if (!(staleness->causes & STALE_ONLY(cause)))
		staleness->words[cause] = words;
	staleness->causes |= STALE_ONLY(cause);
}

static const CaptureField *
field_of(const Description *table, const char *name)
{
	int at = name ? capture_find_field(table->capture, name) : -1;

	return at >= 0 ? list_nth(table->capture->fields, at) : NULL;
}

/* The names have a space on each side. */
static bool
is_among(const CaptureField *field, const char *types)
{
	return field->type[0] && strstr(types, psprintf(" %s ", field->type));
}

static bool
are_among(const CaptureField *before, const CaptureField *after, const char *types)
{
	return is_among(before, types) && is_among(after, types);
}

static bool
are_both_text(const CaptureField *before, const CaptureField *after)
{
	return before->is_array == after->is_array && are_among(before, after, " text varchar ");
}

static bool
is_same_text(const char *a, const char *b)
{
	return bytes_equal(bytes_of(a), bytes_of(b));
}

static bool
options_write_alike(const CaptureField *field, const CaptureOptions *a, const CaptureOptions *b)
{
	if (is_among(field, " numeric money "))
		return a->decimal == b->decimal;
	if (is_among(field, " date time timestamp "))
		return a->time == b->time;
	if (is_among(field, " bytea "))
		return a->binary == b->binary;
	return !is_among(field, " interval ") || a->interval_as_string == b->interval_as_string;
}

static bool
keeps_decimals(int32 before, int32 after, DecimalMode mode)
{
	if (before < VARHDRSZ)
		return false;
	if (after < VARHDRSZ)
		return mode != DECIMAL_PRECISE;
	return ((before - VARHDRSZ) & NUMERIC_SCALE_BITS) == ((after - VARHDRSZ) & NUMERIC_SCALE_BITS);
}

/* A timestamptz is written with as many digits as its column has. */
static bool
keeps_times(const CaptureField *before, const CaptureField *after, TimeMode mode)
{
	int had = before->typmod < 0 ? MAX_TIMESTAMP_PRECISION : before->typmod;
	int has = after->typmod < 0 ? MAX_TIMESTAMP_PRECISION : after->typmod;
	bool adapts = mode == TIME_ADAPTIVE || mode == TIME_ADAPTIVE_MICROSECONDS;

	if (has <= had || is_among(after, " timestamptz "))
		return has == had;
	return !adapts || (had <= MILLISECOND_DIGITS) == (has <= MILLISECOND_DIGITS);
}

/* Whether the labels are all still there, in their order. An enum can only gain or rename one. */
static bool
keeps_labels(const char *before, const char *after)
{
	const char *rest = psprintf(",%s,", after);

	for (const char *label = before; rest && *label; label += *label == ',')
	{
		int length = (int) strcspn(label, ",");

		if ((rest = strstr(rest, psprintf(",%.*s,", length, label))))
			rest += length + 1;
		label += length;
	}
	return rest != NULL;
}

/* Whether a column's values come out as before, under the same options. */
static bool
keeps_values(const Description *old, const CaptureField *before, const Description *current,
			 const CaptureField *after)
{
	const CaptureOptions *options = &current->capture->options;

	if (before->is_array != after->is_array)
		return false;

	/* A shorter varchar cuts off trailing spaces. */
	if (are_both_text(before, after))
		return after->typmod < 0 || (before->typmod >= 0 && before->typmod <= after->typmod);
	if (are_among(before, after, " int2 int4 int8 "))
		return true;
	if (strcmp(before->type, after->type) != 0)
		return false;
	if (before->labels && after->labels)
		return keeps_labels(before->labels, after->labels);
	if (!after->type[0] && description_column(old, before->name)->type !=
							   description_column(current, after->name)->type)
		return false;
	if (before->typmod == after->typmod)
		return true;
	if (is_among(after, " numeric "))
		return keeps_decimals(before->typmod, after->typmod, options->decimal);
	return is_among(after, " time timestamp timestamptz ") &&
		   keeps_times(before, after, options->time);
}

static bool
keeps_schema(const CaptureField *a, const CaptureField *b)
{
	return (capture_is_same_type(a, b) || are_both_text(a, b)) && a->not_null == b->not_null &&
		   a->computes_default == b->computes_default &&
		   is_same_text(a->default_text, b->default_text) && is_same_text(a->labels, b->labels);
}

bool
staleness_keeps_keys(const Description *old, const Description *current)
{
	const CaptureOptions *had = &old->capture->options, *has = &current->capture->options;

	if (!names_equal(old->capture->key, current->capture->key))
		return false;
	foreach_ptr(const char, name, old->capture->key)
	{
		const CaptureField *before = field_of(old, name), *after = field_of(current, name);

		if (!before || !after || had->format != has->format ||
			!options_write_alike(after, had, has) ||
			!(keeps_values(old, before, current, after) || are_both_text(before, after)) ||
			(has->format != FORMAT_JSON && !keeps_schema(before, after)))
			return false;
	}
	return true;
}

static void
add_rewrite(Staleness *staleness, const Description *table, const CaptureField *field,
			StaleCause cause, const char *what)
{
	const char *words = psprintf("column \"%s\" %s", field->name, what);

	if (field->is_sent)
		add_cause(staleness, cause, words);
	foreach_ptr(const ViewInput, input, table->filter ? table->filter->inputs : NIL)
		if (strcmp(input->name, field->name) == 0)
		{
			add_cause(staleness, cause, words);
			add_cause(staleness, STALE_FILTER_NARROWED, NULL);
		}
}

Staleness
staleness_of_rewrite(const Description *table, const char *column, StaleCause cause,
					 const char *what)
{
	const CaptureField *field = field_of(table, column);
	Staleness staleness = {0};

	if (field)
		add_rewrite(&staleness, table, field, cause, what);
	if (names_find(table->capture->key, column) >= 0)
		add_cause(&staleness, STALE_KEY_CHANGED, NULL);
	return staleness;
}

/* What the old records get wrong about a column, apart from its type; or NULL. */
static const char *
words_of_column(const Description *old, const CaptureField *before, const Description *current,
				const CaptureField *after, IsFilled is_filled)
{
	bool was_sent = before && before->is_sent;

	if (!after || !after->is_sent)
		return was_sent ? psprintf("column \"%s\" is no longer sent", before->name) : NULL;
	if (!before)
		return is_filled(current, after->name)
				   ? psprintf("new column \"%s\" has a value in the old rows", after->name)
				   : NULL;
	if (!was_sent)
		return psprintf("column \"%s\" was not sent before", after->name);
	if (strcmp(before->name, after->name) != 0)
		return psprintf("column \"%s\" was renamed to \"%s\"", before->name, after->name);
	return options_write_alike(after, &old->capture->options, &current->capture->options)
			   ? NULL
			   : psprintf("the options write column \"%s\" in another way", after->name);
}

/* A column keeps its number through renames. */
static const CaptureField *
field_at(const Description *table, int number)
{
	return field_of(table, number < table->column_count ? table->columns[number].name : NULL);
}

static void
add_columns(Staleness *staleness, const Description *old, const Description *current,
			IsFilled is_filled)
{
	for (int i = 0; i < Max(old->column_count, current->column_count); i++)
	{
		const CaptureField *before = field_at(old, i), *after = field_at(current, i);
		const char *words = words_of_column(old, before, current, after, is_filled);

		if (words)
			add_cause(staleness, STALE_VALUES_CHANGED, words);
		if (!before || !after || keeps_values(old, before, current, after))
			continue;
		if (before->labels && after->labels)
			add_rewrite(staleness, current, after, STALE_TYPE_CHANGED, "has other labels");
		else
			add_rewrite(staleness, current, after, STALE_VALUES_CHANGED, "has another type");
	}
}

/*
 * For keys that keep their form. A row still gets another key if the column was dropped and added
 * again, or if a shorter varchar has cut its value. Its former key then needs a delete.
 */
static void
add_replaced_keys(Staleness *staleness, const Description *old, const Description *current)
{
	foreach_ptr(const char, name, current->capture->key)
		if (columns_find(old->columns, old->column_count, name) !=
				columns_find(current->columns, current->column_count, name) ||
			!keeps_values(old, field_of(old, name), current, field_of(current, name)))
			add_cause(staleness, STALE_KEYS_EXTRA,
					  psprintf("key column \"%s\" may have other values", name));
}

Staleness
staleness_of_change(const Description *old, const Description *current, IsFilled is_filled)
{
	const CaptureOptions *had = &old->capture->options, *has = &current->capture->options;
	Staleness staleness = {0};

	if (!staleness_keeps_keys(old, current))
		add_cause(&staleness, STALE_KEY_CHANGED, NULL);
	else if (current->capture->key && has->format != FORMAT_JSON &&
			 strcmp(description_name(old), description_name(current)) != 0)
		add_cause(&staleness, STALE_KEY_RENAMED, NULL);
	else
		add_replaced_keys(&staleness, old, current);
	if (had->format != has->format || had->is_flat != has->is_flat)
		add_cause(&staleness, STALE_VALUES_CHANGED, "its format or envelope changed");
	if (had->sends_placeholders && !has->sends_placeholders)
		add_cause(&staleness, STALE_VALUES_CHANGED, "long values used to be sent as placeholders");
	add_columns(&staleness, old, current, is_filled);
	if ((had->skips_creates && !has->skips_creates) ||
		(had->skips_updates && !has->skips_updates) || (had->skips_deletes && !has->skips_deletes))
		add_cause(&staleness, STALE_SKIPPED, NULL);
	return staleness;
}
