/*
 * A chunk's rows must be sent as they are at its mark. The model is a small table that takes random
 * changes, is read at a random moment, and is compared with the chunk at the end.
 */
#include "postgres.h"

#include "../fuzz/support.h"
#include "captures.h"
#include "relay/snapshot/chunk.h"
#include "relay/snapshot/snapshot_exchange.h"
#include "server/packing.h"
#include "unit.h"

#define KEYS 5
#define ROUNDS 3000

typedef struct ModelRow
{
	bool exists;
	int total;
	int note; /* a long value, which the WAL of an update has only if it changes */
} ModelRow;

typedef struct Model
{
	ModelRow rows[KEYS];
	int last_value;
	const Captured *captured;
	Chunk *chunk;		/* once it is asked for */
	bool has_lost_note; /* since then, a row has taken another key without its long value */
} Model;

static char *
text_of(int key, ModelRow row)
{
	return psprintf("%d,%d,%d", key, row.total, row.note);
}

static void
stream(Model *model, const char *old, const char *new)
{
	CapturedChange change = captures_change(model->captured, old, new);

	if (model->chunk)
		chunk_note_change(model->chunk, model->captured, &change);
}

static void
change_at_random(Model *model)
{
	bool is_full = model->captured->has_full_identity, keeps_note = unit_random(2);
	int from = (int) unit_random(KEYS), to = (int) unit_random(KEYS);
	ModelRow was = model->rows[from], now = {true, ++model->last_value, ++model->last_value + 1000};
	const char *old = is_full ? text_of(from, was) : psprintf("%d,-,-", from);

	model->rows[from].exists = false;
	if (!was.exists)
		stream(model, NULL, text_of(from, model->rows[from] = now));
	else if (unit_random(4) == 0)
		stream(model, old, NULL);
	else
	{
		to = model->rows[to].exists ? from : to;
		now.note = keeps_note ? was.note : now.note;
		model->rows[to] = now;
		model->has_lost_note |= model->chunk && to != from && keeps_note && !is_full;

		/* Only one plugin gives an old row if the key stays. */
		stream(model, to == from && !is_full && unit_random(2) ? "" : old,
			   keeps_note ? psprintf("%d,%d,?", to, now.total) : text_of(to, now));
	}
}

static void
change_some(Model *model, int most)
{
	for (uint64 left = unit_random(most + 1); left > 0; left--)
		change_at_random(model);
}

/* As the worker does. A retry asks for every key, and gets those without a row too. */
static void
read_rows(Model *model, bool is_retry)
{
	StringInfoData message;
	int count = 0;

	for (int key = 0; key < KEYS; key++)
		count += is_retry || model->rows[key].exists;
	initStringInfo(&message);
	pack_uint64(&message, 1);
	appendStringInfoChar(&message, false);
	pack_uint32(&message, 3);
	pack_uint32(&message, count);
	for (int key = 0; key < KEYS; key++)
	{
		ModelRow row = model->rows[key];
		Bytes *values = captures_values(row.exists ? text_of(key, row) : psprintf("%d,-,-", key));

		if (!row.exists && !is_retry)
			continue;
		appendStringInfoChar(&message, (row.exists ? CHUNK_ROW_EXISTS : 0) |
										   (is_retry ? CHUNK_ROW_DELETES : 0));
		pack_bytes(&message, is_retry ? bytes_of("id") : NULL_BYTES);
		for (int i = 0; i < 3; i++)
			pack_bytes(&message, values[i]);
	}
	chunk_take_rows(model->chunk, packed_bytes(&message));
}

static void
expect_table(const Model *model)
{
	for (int i = 0; i < model->chunk->row_count; i++)
	{
		const ReadRow *read = &model->chunk->rows[i].read;
		int key = read->image[0].data[0] - '0';
		Bytes *wanted = captures_values(text_of(key, model->rows[key]));

		EXPECT(read->exists == model->rows[key].exists && !read->fault);
		for (int field = 0; read->exists && field < 3; field++)
			EXPECT(read->image[field].data && bytes_equal(read->image[field], wanted[field]));
	}
}

static Model
model_of(bool has_full_identity)
{
	return (Model){.captured = captures_make(AS("json", "flat"), has_full_identity, NULL)};
}

TEST(chunk_is_the_table_at_its_mark)
{
	int spoilt = 0;

	for (int round = 0; round < ROUNDS; round++)
	{
		Model model = model_of(unit_random(3) == 0);

		change_some(&model, 12);
		model.chunk = chunk_create(1, CAPTURED_OID);
		change_some(&model, 6);
		read_rows(&model, unit_random(3) == 0);
		change_some(&model, 6);
		chunk_bring_up_to_date(model.chunk, model.captured);
		spoilt += model.chunk->is_spoilt;
		if (model.chunk->is_spoilt)
			EXPECT(model.has_lost_note);
		else
			expect_table(&model);
		support_reset();
	}
	EXPECT(spoilt > 0 && spoilt < ROUNDS / 4);
}

/* What becomes of a chunk with the one row (0, 1, 2) after this change. */
static const Chunk *
chunk_after(const CapturedChange *change)
{
	Model model = model_of(false);

	model.rows[0] = (ModelRow){true, 1, 2};
	model.chunk = chunk_create(1, CAPTURED_OID);
	read_rows(&model, false);
	chunk_note_change(model.chunk, model.captured, change);
	chunk_bring_up_to_date(model.chunk, model.captured);
	return model.chunk;
}

TEST(chunk_is_spoilt_by_a_change_to_unknown_rows)
{
	EXPECT(chunk_after(&(CapturedChange){.action = ROW_TRUNCATE})->is_spoilt);
	EXPECT(chunk_after(&(CapturedChange){ROW_DELETE, .old = captures_values("?,?,?")})->is_spoilt);
	EXPECT(!chunk_after(&(CapturedChange){ROW_DELETE, .old = captures_values("4,?,?")})->is_spoilt);
}

TEST(chunk_takes_the_fault_of_a_change)
{
	CapturedChange change = {ROW_UPDATE, .new = captures_values("0,5,-"), .fault = "too large"};

	EXPECT_TEXT(chunk_after(&change)->rows[0].read.fault, "too large");
}

/* As an integer's text, 07 stands here for any second spelling of a key, such as 7.00 for 7.0. */
TEST(chunk_deletes_no_row_that_came_in_another_spelling)
{
	const Captured *captured = captures_make(AS("json", "debezium"), false, NULL);
	CapturedChange change = captures_change(captured, NULL, "07,5,a");
	Chunk *chunk = chunk_create(1, CAPTURED_OID);
	StringInfoData message;

	initStringInfo(&message);
	pack_uint64(&message, 1);
	appendStringInfoChar(&message, false);
	pack_uint32(&message, 3);
	pack_uint32(&message, 2);
	for (int row = 0; row < 2; row++)
	{
		appendStringInfoChar(&message, CHUNK_ROW_DELETES);
		pack_bytes(&message, NULL_BYTES);
		for (int i = 0; i < 3; i++)
			pack_bytes(&message, captures_values(row == 0 ? "7,-,-" : "8,-,-")[i]);
	}
	chunk_take_rows(chunk, packed_bytes(&message));
	chunk_note_change(chunk, captured, &change);
	chunk_bring_up_to_date(chunk, captured);

	EXPECT(chunk->rows[0].read.exists && JSON_IS(chunk->rows[0].read.image[1], "5"));
	EXPECT(!chunk->rows[1].read.exists && chunk->rows[1].read.is_retry);
	support_reset();
}
