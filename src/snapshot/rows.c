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
	rows.key_form = key_form_create(table->capture);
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

static void
begin_row(SnapshotRows *rows, int flags, const char *id)
{
	appendStringInfoCharMacro(rows->chunk, (char) flags);
	pack_bytes(rows->chunk, bytes_of(id));
	rows->count++;
}

void
snapshot_rows_add(SnapshotRows *rows, HeapTuple tuple, TupleDesc descriptor, int flags,
				  const char *id)
{
	MemoryContext caller = MemoryContextSwitchTo(rows->row_context);
	Datum *values = rows->values;
	bool *nulls = rows->nulls;
	Bytes *texts = memset(rows->texts, 0, sizeof(Bytes) * rows->field_count);
	TextRoom room = {CAPTURE_MOST_ROW_BYTES, false};

	/* The key prints first, since the dead letter of a row that is too large needs it. */
	heap_deform_tuple(tuple, descriptor, values, nulls);
	for (int i = 0; i < rows->field_count; i++)
		if (!nulls[i] && rows->is_key[i])
			texts[i] = printer_print_within(&rows->printers[i], values[i], &room);
	for (int i = 0; i < rows->field_count && !room.is_exceeded; i++)
		if (!nulls[i] && !rows->is_key[i])
			texts[i] = printer_print_within(&rows->printers[i], values[i], &room);
	begin_row(rows, flags | CHUNK_ROW_EXISTS | (room.is_exceeded ? CHUNK_ROW_OVERSIZED : 0), id);
	for (int i = 0; i < rows->field_count; i++)
		pack_bytes(rows->chunk, room.is_exceeded && !rows->is_key[i] ? NULL_BYTES : texts[i]);
	MemoryContextSwitchTo(caller);
	MemoryContextReset(rows->row_context);
}

void
snapshot_rows_add_key(SnapshotRows *rows, const List *key, int flags, const char *id)
{
	const Bytes *image = key_form_image(rows->key_form, key);

	begin_row(rows, flags, id);
	for (int i = 0; i < rows->field_count; i++)
		pack_bytes(rows->chunk, image[i]);
}

bool
snapshot_rows_has_key(SnapshotRows *rows, HeapTuple tuple, TupleDesc descriptor, const List *key)
{
	MemoryContext caller = MemoryContextSwitchTo(rows->row_context);
	Bytes *image = palloc0(sizeof(Bytes) * rows->field_count);
	TextRoom room = {CAPTURE_MOST_ROW_BYTES, false};
	bool has_key;

	for (int i = 0; i < rows->field_count; i++)
	{
		bool is_null = true;
		Datum value = rows->is_key[i] ? heap_getattr(tuple, i + 1, descriptor, &is_null) : 0;

		if (!is_null)
			image[i] = printer_print_within(&rows->printers[i], value, &room);
	}
	has_key = bytes_equal(key_form_print(rows->key_form, image),
						  key_form_print(rows->key_form, key_form_image(rows->key_form, key)));
	MemoryContextSwitchTo(caller);
	MemoryContextReset(rows->row_context);
	return has_key;
}
