/*
 * Keeps the net effect of the stream's changes for each key, and applies that to the rows.
 *
 * What makes it more than "the last change wins" is a long value: one that is stored out of line is
 * absent from an update that leaves it alone. The value is then taken from an earlier change to the
 * same row, or else from the row that was read. That is right only while the key still has the same
 * row:
 *
 *   worker   reads (k1, long A) and (k2, long B)
 *   session  deletes k1, then sets k2's key to k1; the WAL has (k1, absent)
 *   relay    must not fill in A, and B may be in no chunk that it has; so the chunk is spoilt
 */
#include "postgres.h"

#include "common/hashfn.h"
#include "utils/memutils.h"

#include "common/unpacker.h"
#include "format/key_form.h"
#include "relay/snapshot/chunk.h"
#include "relay/snapshot/snapshot_exchange.h"

#define MOST_CHANGE_BYTES (16 * 1024 * 1024)

/* What the stream has told of one key. */
typedef struct Changed
{
	Bytes key;
	Bytes *image; /* NULL if the key has no row now */

	/* A row has left or taken this key, so the row that was read may be another one. */
	bool is_other_row;
	const char *fault;
} Changed;

static uint32
hash_key(const void *key, Size size)
{
	return hash_bytes((const unsigned char *) ((const Bytes *) key)->data,
					  (int) ((const Bytes *) key)->length);
}

static int
compare_keys(const void *a, const void *b, Size size)
{
	return !bytes_equal(*(const Bytes *) a, *(const Bytes *) b);
}

static HTAB *
create_changes(const Chunk *chunk)
{
	HASHCTL control = {.keysize = sizeof(Bytes),
					   .entrysize = sizeof(Changed),
					   .hash = hash_key,
					   .match = compare_keys,
					   .hcxt = chunk->change_context};

	return hash_create("chunk's changes", 32, &control,
					   HASH_ELEM | HASH_FUNCTION | HASH_COMPARE | HASH_CONTEXT);
}

Chunk *
chunk_create(int64 job, Oid table)
{
	MemoryContext context =
		AllocSetContextCreate(TopMemoryContext, "chunk", ALLOCSET_DEFAULT_SIZES);
	Chunk *chunk = MemoryContextAlloc(context, sizeof(Chunk));

	*chunk = (Chunk){.context = context,
					 .job = job,
					 .table = table,
					 .row_context =
						 AllocSetContextCreate(context, "chunk's rows", ALLOCSET_DEFAULT_SIZES),
					 .change_context =
						 AllocSetContextCreate(context, "chunk's changes", ALLOCSET_DEFAULT_SIZES)};
	chunk->changes = create_changes(chunk);
	return chunk;
}

void
chunk_free(Chunk *chunk)
{
	MemoryContextDelete(chunk->context);
}

void
chunk_free_rows(Chunk *chunk)
{
	Assert(chunk->commit_lsn);
	if (chunk->row_context)
		MemoryContextDelete(chunk->row_context);
	chunk->row_context = NULL;
	chunk->rows = NULL;
	chunk->extra_keys = chunk->written_keys = NIL;
}

static Bytes
copy_to(MemoryContext context, Bytes bytes)
{
	if (bytes.data)
		bytes.data = memcpy(MemoryContextAlloc(context, bytes.length), bytes.data, bytes.length);
	return bytes;
}

void
chunk_take_rows(Chunk *chunk, Bytes message)
{
	Unpacker in = unpacker_of(copy_to(chunk->row_context, message));
	Bytes *values;

	Assert(!chunk->xid);
	chunk->xid = unpack_uint64(&in);
	chunk->is_last = unpack_uint8(&in);
	chunk->field_count = (int) unpack_uint32(&in);
	chunk->row_count = (int) unpack_uint32(&in);
	chunk->rows = MemoryContextAlloc(chunk->row_context, sizeof(ChunkRow) * chunk->row_count);
	values = MemoryContextAlloc(chunk->row_context,
								sizeof(Bytes) * chunk->field_count * chunk->row_count);
	for (int i = 0; i < chunk->row_count; i++)
	{
		uint8 flags = unpack_uint8(&in);
		Bytes original_id = unpack_bytes(&in);

		chunk->rows[i] =
			(ChunkRow){{values, flags & CHUNK_ROW_EXISTS, flags & CHUNK_ROW_DELETES,
						flags & CHUNK_ROW_OVERSIZED ? CAPTURE_ROW_TOO_LARGE
						: flags & CHUNK_ROW_MISFIT
							? "its key no longer fits the table; a snapshot sends the row"
							: NULL},
					   original_id};
		for (int field = 0; field < chunk->field_count; field++)
			*values++ = unpack_bytes(&in);
	}
	Assert(!in.failed && in.left == 0);
}

/* NULL if the image has no key, which spoils the chunk. */
static Changed *
enter(Chunk *chunk, const Captured *captured, const Bytes *image)
{
	Bytes key = captured_row_key(captured, image);
	Changed *changed;
	bool found;

	if ((chunk->is_spoilt |= !key.data))
		return NULL;
	changed = hash_search(chunk->changes, &key, HASH_ENTER, &found);
	if (!found)
		*changed = (Changed){.key = copy_to(chunk->change_context, key)};
	return changed;
}

static void
note_row(Chunk *chunk, Changed *changed, int count, const CapturedChange *change)
{
	bool had_image = changed->image != NULL;

	if (!had_image)
		changed->image = MemoryContextAlloc(chunk->change_context, sizeof(Bytes) * count);
	for (int i = 0; i < count; i++)
		if (!had_image || !value_is_absent(change->new[i]))
			changed->image[i] = copy_to(chunk->change_context, change->new[i]);
	if (change->fault)
		changed->fault = MemoryContextStrdup(chunk->change_context, change->fault);
}

void
chunk_note_change(Chunk *chunk, const Captured *captured, const CapturedChange *change)
{
	Changed *from, *to;

	Assert(chunk->changes);

	/* Records without a key do not replace each other, so a row cannot undo a change. */
	if (captured->key_count == 0)
		return;
	chunk->is_spoilt |= change->action == ROW_TRUNCATE;
	if (chunk->is_spoilt)
		return;
	from = change->old ? enter(chunk, captured, change->old) : NULL;
	to = change->new ? enter(chunk, captured, change->new) : NULL;
	if (from && from != to)
		*from = (Changed){from->key, .is_other_row = true};
	if (to && (change->action == ROW_INSERT || (from && from != to)))
		*to = (Changed){to->key, .is_other_row = true};
	if (to)
		note_row(chunk, to, list_length(captured->capture->fields), change);
	if ((chunk->is_spoilt |=
		 MemoryContextMemAllocated(chunk->change_context, true) > MOST_CHANGE_BYTES))
		MemoryContextReset(chunk->change_context);
}

static void
apply(Chunk *chunk, const List *fields, const Changed *changed, ReadRow *row)
{
	bool inherits = row->exists && !row->fault && !changed->is_other_row;

	row->exists = changed->image != NULL;
	row->fault = changed->fault ? MemoryContextStrdup(chunk->row_context, changed->fault) : NULL;
	for (int i = 0; row->exists && i < chunk->field_count; i++)
		if (!inherits || !value_is_absent(changed->image[i]))
			row->image[i] = copy_to(chunk->row_context, changed->image[i]);

	/* A long value that is still absent is nowhere but in the table. */
	for (int i = 0; row->exists && !row->fault && i < chunk->field_count; i++)
		chunk->is_spoilt |=
			value_is_absent(row->image[i]) && ((const CaptureField *) list_nth(fields, i))->is_sent;
}

/* The changes that leave a row, by that row's record key. */
static HTAB *
index_by_record_key(const Chunk *chunk, const KeyForm *form)
{
	HTAB *index = create_changes(chunk);
	HASH_SEQ_STATUS scan;
	const Changed *changed;

	for (hash_seq_init(&scan, chunk->changes); (changed = hash_seq_search(&scan));)
		if (changed->image)
		{
			Bytes key = key_form_print(form, changed->image);

			*(Changed *) hash_search(index, &key, HASH_ENTER, NULL) =
				(Changed){key, changed->image, true, changed->fault};
		}
	return index;
}

/*
 * Two texts can give one record key. If the row 1.00 is inserted after a look-up of 1.0 has found
 * nothing, then a delete of 1.0 would remove that row from Kafka. So the row is sent in its place.
 */
static void
spare_other_spellings(Chunk *chunk, const Captured *captured)
{
	MemoryContext caller = MemoryContextSwitchTo(chunk->change_context);
	const KeyForm *form = NULL;
	HTAB *index = NULL;

	for (int i = 0; i < chunk->row_count; i++)
	{
		ReadRow *row = &chunk->rows[i].read;
		const Changed *changed;
		Bytes key;

		if (row->exists || !row->is_retry)
			continue;
		if (!index)
			index = index_by_record_key(chunk, form = key_form_create(captured->capture));
		key = key_form_print(form, row->image);
		if ((changed = hash_search(index, &key, HASH_FIND, NULL)))
			apply(chunk, captured->capture->fields, changed, row);
	}
	MemoryContextSwitchTo(caller);
}

static void
list_keys(Chunk *chunk, const Captured *captured)
{
	MemoryContext caller = MemoryContextSwitchTo(chunk->row_context);
	const KeyForm *form = NULL;
	HASH_SEQ_STATUS scan;
	const Changed *changed;

	for (const ChunkRow *row = chunk->rows; row < chunk->rows + chunk->row_count; row++)
		if (!row->read.exists && row->read.is_retry)
		{
			form = form ? form : key_form_create(captured->capture);
			chunk->extra_keys = lappend(chunk->extra_keys, key_form_texts(form, row->read.image));
		}
	if (form)
		for (hash_seq_init(&scan, chunk->changes); (changed = hash_seq_search(&scan));)
			if (changed->image)
				chunk->written_keys =
					lappend(chunk->written_keys, key_form_texts(form, changed->image));
	MemoryContextSwitchTo(caller);
}

void
chunk_bring_up_to_date(Chunk *chunk, const Captured *captured)
{
	Assert(chunk->xid && !chunk->commit_lsn);
	if ((chunk->is_spoilt |=
		 chunk->row_count > 0 && chunk->field_count != list_length(captured->capture->fields)))
		return;
	for (int i = 0; i < chunk->row_count && hash_get_num_entries(chunk->changes) > 0; i++)
	{
		Bytes key = captured_row_key(captured, chunk->rows[i].read.image);
		const Changed *changed =
			key.data ? hash_search(chunk->changes, &key, HASH_FIND, NULL) : NULL;

		if (changed)
			apply(chunk, captured->capture->fields, changed, &chunk->rows[i].read);
		if (key.data)
			pfree(unconstify(char *, key.data));
	}
	if (hash_get_num_entries(chunk->changes) > 0)
	{
		spare_other_spellings(chunk, captured);
		list_keys(chunk, captured);
	}
	MemoryContextDelete(chunk->change_context);
	chunk->changes = NULL;
}
