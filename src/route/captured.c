/*
 * Plugins differ in what they give of an old row, and in how they spell a domain's value.
 * captured_read() evens that out, so that the events of a change do not depend on the plugin.
 */
#include "postgres.h"

#include "catalog/pg_type.h"
#include "utils/builtins.h"
#include "utils/json.h"

#include "table/capture_rules.h"
#include "table/stored_json.h"
#include "route/captured.h"
#include "server/encoding.h"
#include "server/packing.h"
#include "server/value.h"

/* In Captured.places */
#define NOT_NEEDED (-2)
#define NOT_IN_ROW (-1)

/* Kafka would not take a record with a longer key, so a retry has no use for one. */
#define MOST_KEY_BYTES (1000 * 1000)
#define USUAL_KEY_BYTES 64

static void
describe_images(Captured *captured)
{
	const List *fields = captured->capture->fields;
	RowShape *shape = &captured->image_shape;

	shape->column_count = list_length(fields);
	shape->columns = palloc(sizeof(RowColumn) * shape->column_count);
	for (int i = 0; i < shape->column_count; i++)
	{
		const CaptureField *field = list_nth(fields, i);
		const char *type = field->is_array ? "" : field->type;

		shape->columns[i] = (RowColumn){field->name, strcmp(type, "bytea") == 0	 ? BYTEAOID
													 : strcmp(type, "bool") == 0 ? BOOLOID
																				 : TEXTOID};
	}
}

static void
find_places(Captured *captured, const RowShape *shape)
{
	const List *fields = captured->capture->fields;

	captured->shape = shape;
	captured->places = palloc(sizeof(int) * list_length(fields));
	for (int i = 0; i < list_length(fields); i++)
	{
		const CaptureField *field = list_nth(fields, i);

		captured->places[i] = capture_rules_needs(captured->table, field) ||
									  names_find(captured->member->identity, field->name) >= 0
								  ? columns_find(shape->columns, shape->column_count, field->name)
								  : NOT_NEEDED;
	}
}

static void
find_key(Captured *captured)
{
	StringInfoData opening;

	initStringInfo(&opening);
	appendStringInfo(&opening, "{\"table\":%u", captured->table->table.oid);
	stored_json_print_names(&opening, "columns", captured->capture->key);
	appendStringInfoString(&opening, ",\"key\":[");
	captured->row_key_opening = packed_bytes(&opening);
	captured->key = palloc(sizeof(int) * list_length(captured->capture->key));
	foreach_ptr(const char, name, captured->capture->key)
	{
		int at = capture_find_field(captured->capture, name);

		if (at >= 0)
			captured->key[captured->key_count++] = at;
		else
			captured->problem = psprintf("the table has no column \"%s\" for the key", name);
	}
}

Captured *
captured_create(const Description *table, const Description *member, const RowShape *shape,
				Evaluation *(*prepare_filter)(const Description *, Route *, const RowShape *),
				RunFilter run_filter)
{
	Captured *captured = palloc(sizeof(Captured));

	*captured = (Captured){.table = table,
						   .capture = table->capture,
						   .member = member,
						   .context = CurrentMemoryContext,
						   .run_filter = run_filter};
	describe_images(captured);
	if (member)
	{
		const Problem *problem = capture_rules_problem(table, member);

		captured->problem = problem ? problem->message : NULL;
		captured->is_member = member != table;
		captured->has_full_identity = member->has_full_identity;
		find_places(captured, shape);
	}
	find_key(captured);
	if (table->filter)
	{
		Description *view = palloc(sizeof(Description));

		*view = (Description){.table = table->table, .query = table->filter};
		captured->filter = prepare_filter(view, NULL, &captured->image_shape);
	}
	return captured;
}

int
captured_count_ids(RowAction action)
{
	return action == ROW_UPDATE ? CAPTURED_MOST_EVENTS : action == ROW_DELETE ? 2 : 1;
}

static Bytes *
image_of(const Captured *captured, const Bytes *values)
{
	const RowShape *image_shape = &captured->image_shape;
	Bytes *image = values ? palloc(sizeof(Bytes) * image_shape->column_count) : NULL;

	for (int i = 0; image && i < image_shape->column_count; i++)
	{
		int place = captured->places[i];
		Bytes value = place >= 0 ? values[place] : ABSENT_VALUE;
		Oid type = image_shape->columns[i].type;

		/* Behind a domain, a bytea comes in hex and a boolean as t or f. */
		if (type == BYTEAOID && value.length >= 2 &&
			captured->shape->columns[place].type != BYTEAOID)
			value = value_from_hex((Bytes){value.data + 2, value.length - 2});
		else if (type == BOOLOID && value.data && (JSON_IS(value, "t") || JSON_IS(value, "f")))
			value = bytes_of(value.data[0] == 't' ? "true" : "false");
		image[i] = value;
	}
	return image;
}

static bool
is_same_value(Bytes a, Bytes b)
{
	return a.data && b.data ? bytes_equal(a, b) : a.data == b.data;
}

/*
 * Fills the new row's absent values from the old row. Then it drops an old row that has only an
 * unchanged replica identity, which wal2json gives and the other plugins do not.
 */
static void
complete_update(const Captured *captured, CapturedChange *change)
{
	bool differs = captured->has_full_identity;

	for (int i = 0; i < captured->image_shape.column_count; i++)
		if (value_is_absent(change->new[i]))
			change->new[i] = change->old[i];
		else if (!value_is_absent(change->old[i]) && !differs)
			differs = !is_same_value(change->old[i], change->new[i]);
	if (!differs)
		change->old = NULL;
}

void
captured_read(const Captured *captured, const Row *row, CapturedChange *change)
{
	int count = captured->image_shape.column_count;

	*change = (CapturedChange){.action = row->action,
							   .old = image_of(captured, row->old),
							   .new = image_of(captured, row->values)};
	if (row->action == ROW_TRUNCATE)
		return;
	change->fault = row->oversized ? "the row takes more than 1 GB as text" : captured->problem;

	/* Outside the replica identity, null in an old row means that the WAL has no value. */
	for (int i = 0; change->old && !captured->has_full_identity && i < count; i++)
		if (!change->old[i].data)
			change->old[i] = ABSENT_VALUE;
	if (change->old && change->new)
		complete_update(captured, change);
	for (int i = 0; row->action == ROW_INSERT && i < count; i++)
		if (captured->places[i] == NOT_IN_ROW)
			change->fault =
				psprintf("the row has no column \"%s\"", captured->image_shape.columns[i].name);

	/* The table had no replica identity at the time, whatever its description says. */
	if (row->action == ROW_DELETE ? !change->old : !change->new)
	{
		*(row->action == ROW_DELETE ? &change->old : &change->new) = palloc0(sizeof(Bytes) * count);
		change->fault = "the WAL does not say which row was changed";
	}
}

/* A row on which the filter fails passes, to become a dead letter. */
static bool
passes(const Captured *captured, const Bytes *image, const char **fault)
{
	Row row = {.shape = unconstify(RowShape *, &captured->image_shape),
			   .values = unconstify(Bytes *, image)};
	Record record = RECORD_INIT;

	if (!captured->filter || *fault)
		return true;
	if (!captured->run_filter(captured->filter, &row, &record))
		return false;
	*fault = record.fault.data;
	return true;
}

static void
add_event(CapturedEvents *events, CapturedEvent event)
{
	Assert(events->count < CAPTURED_MOST_EVENTS);
	events->events[events->count++] = event;
}

/* The flat envelope has nothing to say of a delete but its tombstone. */
static void
add_delete(const Captured *captured, CapturedEvents *events, const Bytes *old,
		   const Bytes *other_key)
{
	const CaptureOptions *options = &captured->capture->options;

	events->has_skipped |= options->skips_deletes;
	if (options->skips_deletes)
		return;
	if (!options->is_flat)
		add_event(events, (CapturedEvent){CAPTURED_DELETE, .before = old, .keyed = old,
										  .other_key = other_key});
	if (options->is_flat || options->tombstones)
		add_event(events,
				  (CapturedEvent){CAPTURED_TOMBSTONE, .keyed = old, .other_key = other_key});
}

static bool
changes_key(const Captured *captured, const CapturedChange *change)
{
	for (int i = 0; change->old && i < captured->key_count; i++)
		if (!is_same_value(change->old[captured->key[i]], change->new[captured->key[i]]))
			return true;
	return false;
}

static void
give_fault(CapturedEvents *events, const char *fault)
{
	for (int i = 0; i < events->count; i++)
		events->events[i].fault = fault;
}

void
captured_events(const Captured *captured, const CapturedChange *change, CapturedEvents *events)
{
	const CaptureOptions *options = &captured->capture->options;
	const char *fault = change->fault;
	bool comes = change->new != NULL &&passes(captured, change->new, &fault);

	/* Without an old row the identity is unchanged, and the filter reads only the identity. */
	bool was =
		change->old ? passes(captured, change->old, &fault) : comes && change->action == ROW_UPDATE;

	events->count = 0;
	events->has_skipped = false;
	if (change->action == ROW_TRUNCATE)
	{
		/* A consumer would empty the whole table, so a partition's truncation has no event. */
		if (!options->skips_truncates && !options->is_flat && !captured->is_member)
			add_event(events, (CapturedEvent){.kind = CAPTURED_TRUNCATE});
		return;
	}
	if (was && comes && !changes_key(captured, change))
	{
		events->has_skipped = options->skips_updates;
		if (!options->skips_updates)
			add_event(events, (CapturedEvent){.kind = CAPTURED_UPDATE,
											  .before = change->old,
											  .after = change->new,
											  .keyed = change->new});
	}
	else
	{
		if (was)
			add_delete(captured, events, change->old, comes ? change->new : NULL);
		events->has_skipped |= comes && options->skips_creates;
		if (comes && !options->skips_creates)
			add_event(events, (CapturedEvent){.kind = CAPTURED_CREATE,
											  .before = NULL,
											  .after = change->new,
											  .keyed = change->new,
											  .other_key = was ? change->old : NULL});
	}
	Assert(events->count <= captured_count_ids(change->action));
	give_fault(events, fault);
}

void
captured_events_of_read(const Captured *captured, const ReadRow *row, CapturedEvents *events)
{
	const char *fault = row->fault ? row->fault : captured->problem;

	events->count = 0;
	events->has_skipped = false;
	if (row->exists && passes(captured, row->image, &fault))
		add_event(events, (CapturedEvent){.kind = CAPTURED_READ,
										  .before = NULL,
										  .after = row->image,
										  .keyed = row->image});
	else if (row->is_retry)
	{
		Bytes *key = palloc(sizeof(Bytes) * captured->image_shape.column_count);

		for (int i = 0; i < captured->image_shape.column_count; i++)
			key[i] = ABSENT_VALUE;
		for (int i = 0; i < captured->key_count; i++)
			key[captured->key[i]] = row->image[captured->key[i]];
		add_delete(captured, events, key, NULL);
	}
	give_fault(events, fault);
}

bool
captured_image_lacks_values(const Captured *captured, const Bytes *image)
{
	for (int i = 0; i < captured->image_shape.column_count; i++)
		if (value_is_absent(image[i]) &&
			((const CaptureField *) list_nth(captured->capture->fields, i))->is_sent)
			return true;
	return false;
}

bool
captured_lacks_values(const Captured *captured, const CapturedEvent *event)
{
	return event->after && !event->fault && !captured->capture->options.sends_placeholders &&
		   captured_image_lacks_values(captured, event->after);
}

static bool
needs_escapes(Bytes text)
{
	bool needs = false;

	for (size_t i = 0; i < text.length; i++)
		needs |= (unsigned char) text.data[i] < ' ' || text.data[i] == '"' || text.data[i] == '\\';
	return needs;
}

static void
append_key_value(StringInfo json, Bytes value, bool is_raw)
{
	if (!value.data)
		PACK_LITERAL(json, "null");
	else if (is_raw)
	{
		PACK_LITERAL(json, "\"\\\\x");
		json->len +=
			(int) hex_encode(value.data, value.length, pack_reserve(json, 2 * value.length));
		PACK_LITERAL(json, "\"");
	}
	else if (needs_escapes(value))
		escape_json(json, pnstrdup(value.data, value.length));
	else
	{
		PACK_LITERAL(json, "\"");
		pack_raw(json, value);
		PACK_LITERAL(json, "\"");
	}
}

/* value_is_doubtful(), for a type that is known by its name. */
static bool
is_doubtful(const CaptureField *field, Bytes value)
{
	return JSON_IS(value, DOUBTFUL_NUMBER) &&
		   (strcmp(field->type, "numeric") == 0 || strncmp(field->type, "float", 5) == 0);
}

Bytes
captured_row_key(const Captured *captured, const Bytes *image)
{
	StringInfoData json;
	Bytes text;

	if (!image || captured->key_count == 0)
		return NULL_BYTES;
	pack_begin(&json, captured->row_key_opening.length + USUAL_KEY_BYTES);
	pack_raw(&json, captured->row_key_opening);
	for (int i = 0; i < captured->key_count; i++)
	{
		int at = captured->key[i];
		const CaptureField *field = list_nth(captured->capture->fields, at);

		if (image[at].data ? image[at].length > MOST_KEY_BYTES
						   : field->not_null || value_is_absent(image[at]))
			return NULL_BYTES;
		if (is_doubtful(field, image[at]))
			return NULL_BYTES;
		if (i > 0)
			PACK_LITERAL(&json, ",");
		append_key_value(&json, image[at], captured->image_shape.columns[at].type == BYTEAOID);
	}
	PACK_LITERAL(&json, "]}");
	text = packed_bytes(&json);
	return encoding_to_utf8(&text) ? text : NULL_BYTES;
}
