/*
 * Prints a query's values as a plugin would, so that a row from a snapshot and the same row from
 * the stream give the same key and the same record.
 */
#include "postgres.h"

#include "access/htup_details.h"
#include "catalog/pg_type.h"
#include "utils/builtins.h"
#include "utils/lsyscache.h"
#include "utils/memutils.h"

#include "table/capture_rules.h"
#include "snapshot/rows.h"
#include "relay/snapshot/snapshot_exchange.h"
#include "server/packing.h"
#include "server/value.h"

/* Of a row as text. route/debezium.c would refuse a larger one anyway. */
#define MOST_ROW_BYTES (100 * 1000 * 1000)

SnapshotRows
snapshot_rows_begin(const Description *table, StringInfo chunk)
{
	const List *fields = table->capture->fields;
	SnapshotRows rows = {table, chunk, .field_count = list_length(fields),
						 .printers = palloc(sizeof(Printer) * list_length(fields)),
						 .is_key = palloc(sizeof(bool) * list_length(fields))};
	StringInfoData list;

	initStringInfo(&list);
	for (int i = 0; i < rows.field_count; i++)
	{
		const CaptureField *field = list_nth(fields, i);
		Oid type = get_atttype(table->table.oid, get_attnum(table->table.oid, field->name));

		appendStringInfo(&list, "%s%s", i ? ", " : "",
						 capture_rules_needs(table, field) ? quote_identifier(field->name)
														   : "NULL");
		printer_init(&rows.printers[i], OidIsValid(type) ? type : TEXTOID);
		rows.is_key[i] = names_find(table->capture->key, field->name) >= 0;
	}
	rows.select_list = list.data;
	rows.values = palloc(sizeof(Datum) * MaxTupleAttributeNumber);
	rows.nulls = palloc(sizeof(bool) * MaxTupleAttributeNumber);
	rows.texts = palloc(sizeof(Bytes) * rows.field_count);
	rows.row_context = AllocSetContextCreate(CurrentMemoryContext, "row", ALLOCSET_DEFAULT_SIZES);
	return rows;
}

bool
snapshot_rows_are_enough(const SnapshotRows *rows)
{
	return rows->chunk->len >= CHUNK_BYTES;
}

static int
place_in_key(const SnapshotRows *rows, int field)
{
	return names_find(rows->table->capture->key,
					  ((const CaptureField *) list_nth(rows->table->capture->fields, field))->name);
}

static void
begin_row(SnapshotRows *rows, int flags, const char *id)
{
	appendStringInfoCharMacro(rows->chunk, (char) flags);
	pack_bytes(rows->chunk, bytes_of(id));
	rows->count++;
}

void
snapshot_rows_add(SnapshotRows *rows, HeapTuple tuple, TupleDesc descriptor, const char *id)
{
	MemoryContext caller = MemoryContextSwitchTo(rows->row_context);
	Datum *values = rows->values;
	bool *nulls = rows->nulls;
	Bytes *texts = memset(rows->texts, 0, sizeof(Bytes) * rows->field_count);
	TextRoom room = {MOST_ROW_BYTES, false};

	/* The key prints first, since the dead letter of a row that is too large needs it. */
	heap_deform_tuple(tuple, descriptor, values, nulls);
	for (int i = 0; i < rows->field_count; i++)
		if (!nulls[i] && rows->is_key[i])
			texts[i] = printer_print_within(&rows->printers[i], values[i], &room);
	for (int i = 0; i < rows->field_count && !room.is_exceeded; i++)
		if (!nulls[i] && !rows->is_key[i])
			texts[i] = printer_print_within(&rows->printers[i], values[i], &room);
	begin_row(rows, CHUNK_ROW_EXISTS | (room.is_exceeded ? CHUNK_ROW_OVERSIZED : 0), id);
	for (int i = 0; i < rows->field_count; i++)
		pack_bytes(rows->chunk, room.is_exceeded && !rows->is_key[i] ? NULL_BYTES : texts[i]);
	MemoryContextSwitchTo(caller);
	MemoryContextReset(rows->row_context);
}

static Bytes
key_value(const SnapshotRows *rows, const List *key, int field)
{
	int place = place_in_key(rows, field);
	const char *text = place >= 0 && place < list_length(key) ? list_nth(key, place) : NULL;

	if (text && rows->printers[field].type == BYTEAOID && strlen(text) >= 2)
		return value_from_hex(bytes_of(pstrdup(text + 2)));
	return bytes_of(text);
}

/* Compares by text. In citext 'a' equals 'A', but to Kafka those are two keys. */
static bool
has_key(SnapshotRows *rows, HeapTuple tuple, TupleDesc descriptor, const List *key)
{
	TextRoom room = {MOST_ROW_BYTES, false};

	for (int i = 0; i < rows->field_count; i++)
	{
		bool is_null;
		Datum value = heap_getattr(tuple, i + 1, descriptor, &is_null);

		if (!is_null && rows->is_key[i] &&
			!bytes_equal(printer_print_within(&rows->printers[i], value, &room),
						 key_value(rows, key, i)))
			return false;
	}
	return true;
}

static void
add_key(SnapshotRows *rows, int flags, const List *key, const char *id)
{
	begin_row(rows, flags, id);
	for (int i = 0; i < rows->field_count; i++)
		pack_bytes(rows->chunk, key_value(rows, key, i));
}

void
snapshot_rows_add_retry(SnapshotRows *rows, const SPITupleTable *found, const List *key,
						const char *id)
{
	for (uint64 i = 0; i < found->numvals; i++)
		if (has_key(rows, found->vals[i], found->tupdesc, key))
		{
			snapshot_rows_add(rows, found->vals[i], found->tupdesc, id);
			return;
		}
	add_key(rows, 0, key, id);
}

void
snapshot_rows_add_misfit(SnapshotRows *rows, const List *key, const char *id)
{
	add_key(rows, CHUNK_ROW_EXISTS | CHUNK_ROW_MISFIT, key, id);
}
