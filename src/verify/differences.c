/*
 * The server's own sort brings each key's entries together. An entry is the key's hash, which
 * decides most comparisons, and bytes that sort by the key, then with the table's row first, and
 * then by partition and offset (numbers are widths in bits):
 *
 *   the key's text, is a record 8, partition 32, offset 64, flags 8, author 8, digest 64,
 *   spelling 64, note
 */
#include "postgres.h"

#include "catalog/pg_operator.h"
#include "catalog/pg_type.h"
#include "executor/tuptable.h"
#include "miscadmin.h"
#include "utils/memutils.h"
#include "utils/resowner.h"
#include "utils/tuplesort.h"
#include "utils/typcache.h"

#include "server/compat.h"
#include "server/packing.h"
#include "verify/differences.h"

#define IS_DELETE 1
#define HAS_DIGEST 2
#define IS_RECENT 4
#define IS_AT_HOME 8

typedef struct Entry
{
	uint64 hash;
	Bytes key;
	bool is_record;
	uint32 partition;
	uint64 offset;
	uint8 flags;
	uint8 author;
	uint64 digest;
	uint64 spelling;
	Bytes note;
} Entry;

struct Differences
{
	Tuplesortstate *sort;
	ResourceOwner owner;
	TupleTableSlot *added;
	TupleTableSlot *sorted;
	StringInfoData bytes;
	bool is_sorted;
	bool has_strays;
};

Differences *
differences_create(bool is_read_again)
{
	Differences *differences = palloc0(sizeof(Differences));
	TupleDesc columns = CreateTemplateTupleDesc(2);
	Oid operators[] = {Int8LessOperator, lookup_type_cache(BYTEAOID, TYPECACHE_LT_OPR)->lt_opr};

	TupleDescInitEntry(columns, 1, NULL, INT8OID, -1, 0);
	TupleDescInitEntry(columns, 2, NULL, BYTEAOID, -1, 0);

	/* The last argument is a set of flags from PostgreSQL 15 on, in which this one is 1. */
	differences->sort =
		tuplesort_begin_heap(columns, 2, (AttrNumber[]){1, 2}, operators, (Oid[2]){0}, (bool[2]){0},
							 work_mem, NULL, is_read_again);
	differences->owner = CurrentResourceOwner;
	differences->added = MakeSingleTupleTableSlot(columns, &TTSOpsVirtual);
	differences->sorted = MakeSingleTupleTableSlot(columns, &TTSOpsMinimalTuple);
	initStringInfo(&differences->bytes);
	return differences;
}

void
differences_free(Differences *differences)
{
	ExecDropSingleTupleTableSlot(differences->added);
	ExecDropSingleTupleTableSlot(differences->sorted);
	tuplesort_end(differences->sort);
}

static void
add(Differences *differences, const Entry *entry)
{
	StringInfo out = &differences->bytes;
	TupleTableSlot *slot = ExecClearTuple(differences->added);
	ResourceOwner caller = CurrentResourceOwner;

	out->len = VARHDRSZ;
	pack_bytes(out, entry->key);
	appendStringInfoCharMacro(out, entry->is_record);
	pack_uint32(out, entry->partition);
	pack_uint64(out, entry->offset);
	appendStringInfoCharMacro(out, (char) entry->flags);
	appendStringInfoCharMacro(out, (char) entry->author);
	pack_uint64(out, entry->digest);
	pack_uint64(out, entry->spelling);
	pack_bytes(out, entry->note);
	SET_VARSIZE(out->data, out->len);
	slot->tts_values[0] = Int64GetDatum((int64) entry->hash);
	slot->tts_values[1] = PointerGetDatum(out->data);
	slot->tts_isnull[0] = slot->tts_isnull[1] = false;

	/* The caller may be in a subtransaction, whose end would close a file that is made now. */
	CurrentResourceOwner = differences->owner;
	tuplesort_puttupleslot(differences->sort, ExecStoreVirtualTuple(slot));
	CurrentResourceOwner = caller;
}

/* The entry lasts until the next call. */
static bool
read_next(Differences *differences, Entry *entry)
{
	TupleTableSlot *slot = differences->sorted;
	const char *bytes;
	Unpacker in;

	if (!tuplesort_gettupleslot(differences->sort, true, false, slot, NULL))
		return false;
	slot_getallattrs(slot);
	bytes = DatumGetPointer(slot->tts_values[1]);
	in = unpacker_of((Bytes){VARDATA_ANY(bytes), VARSIZE_ANY_EXHDR(bytes)});
	entry->hash = (uint64) DatumGetInt64(slot->tts_values[0]);
	entry->key = unpack_bytes(&in);
	entry->is_record = unpack_uint8(&in);
	entry->partition = unpack_uint32(&in);
	entry->offset = unpack_uint64(&in);
	entry->flags = unpack_uint8(&in);
	entry->author = unpack_uint8(&in);
	entry->digest = unpack_uint64(&in);
	entry->spelling = unpack_uint64(&in);
	entry->note = unpack_bytes(&in);
	return true;
}

static Entry
entry_of(const ReadKey *key, const ReadValue *value)
{
	return (Entry){.hash = key->hash,
				   .key = key->text,
				   .flags = !value						  ? 0
							: value->kind == VALUE_ROW	  ? HAS_DIGEST
							: value->kind == VALUE_DELETE ? IS_DELETE
														  : 0,
				   .digest = value ? value->digest : 0,
				   .spelling = key->spelling};
}

void
differences_add_row(Differences *differences, const ReadKey *key, const ReadValue *value,
					Bytes note)
{
	Entry entry = entry_of(key, value);

	entry.note = note.data ? note : bytes_of("");
	add(differences, &entry);
}

void
differences_add_record(Differences *differences, const ReadKey *key, const ReadValue *value,
					   const FetchedRecord *record, Author author)
{
	Entry entry = entry_of(key, value);

	entry.is_record = true;
	entry.partition = record->partition;
	entry.offset = record->offset;
	entry.flags |= (record->is_recent ? IS_RECENT : 0) | (record->is_at_home ? IS_AT_HOME : 0);
	entry.author = (uint8) author;
	add(differences, &entry);
}

/* How a key can end in a partition. A set of these says how it ends in several. */
#define ENDS_EQUAL 1
#define ENDS_DIFFERENT 2
#define ENDS_DELETED 4

/* What one key's entries have shown so far. */
typedef struct KeyState
{
	Entry first; /* the table's row, if that has one */
	bool is_recent;
	int at_home; /* how it ends there, or 0 */
	int elsewhere;
	int different_count; /* of partitions */
	Difference difference;

	/* The present partition */
	Entry last;
	bool is_home;
} KeyState;

static void
end_partition(KeyState *key)
{
	const Entry *row = &key->first, *last = &key->last;
	int end =
		last->flags & IS_DELETE ? ENDS_DELETED
		: !row->is_record && (row->flags & last->flags & HAS_DIGEST) && row->digest == last->digest
			? ENDS_EQUAL
			: ENDS_DIFFERENT;

	if (!last->is_record)
		return;
	*(key->is_home ? &key->at_home : &key->elsewhere) |= end;
	key->is_home = false;
	if (end != ENDS_DIFFERENT)
		return;
	key->difference.author = Max(key->difference.author, last->author);
	key->difference.is_at_home =
		++key->different_count == 1 && row->is_record && (last->flags & IS_AT_HOME);
	key->difference.spelling = last->spelling;
}

/* A key that has no row has no bytes to compare with, so only its partition counts. */
static bool
is_stray(const KeyState *key, const Entry *entry)
{
	return entry->is_record && (!(entry->flags & IS_AT_HOME) ||
								(!key->first.is_record && entry->spelling != key->first.spelling));
}

static void
take_entry(KeyState *key, const Entry *entry)
{
	if (entry->partition != key->last.partition)
		end_partition(key);
	key->last = *entry;
	key->is_recent |= (entry->flags & IS_RECENT) != 0;
	key->is_home |= (entry->flags & IS_AT_HOME) && !key->first.is_record &&
					entry->spelling == key->first.spelling;
}

/* False if the key is no difference. */
static bool
judge(KeyState *key)
{
	int ends;

	end_partition(key);
	ends = key->at_home ? key->at_home : key->elsewhere;
	if (key->first.is_record || ends == ENDS_EQUAL)
	{
		key->difference.kind = DIFFERENCE_EXTRA;
		return !key->is_recent &&
			   (key->elsewhere & (key->first.is_record ? ENDS_DIFFERENT : ~ENDS_EQUAL));
	}
	key->difference.kind = ends & ENDS_DIFFERENT ? DIFFERENCE_DIFFERENT : DIFFERENCE_MISSING;
	key->difference.leaves_record = (key->elsewhere & ~ENDS_EQUAL) != 0;
	return !key->is_recent;
}

static Bytes
copy_of(Bytes bytes)
{
	if (bytes.data)
		bytes.data = memcpy(palloc(bytes.length), bytes.data, bytes.length);
	return bytes;
}

void
differences_list(Differences *differences, void (*take)(const Difference *, void *), void *argument)
{
	MemoryContext context =
		AllocSetContextCreate(CurrentMemoryContext, "key", ALLOCSET_DEFAULT_SIZES);
	MemoryContext caller = MemoryContextSwitchTo(context);
	Entry entry;

	(differences->is_sorted ? tuplesort_rescan : tuplesort_performsort)(differences->sort);
	differences->is_sorted = true;
	for (bool has_entry = read_next(differences, &entry); has_entry; MemoryContextReset(context))
	{
		KeyState key = {entry,
						.difference = {.key = copy_of(entry.key), .note = copy_of(entry.note)}};

		do
		{
			CHECK_FOR_INTERRUPTS();
			take_entry(&key, &entry);
			differences->has_strays |= is_stray(&key, &entry);
		} while ((has_entry = read_next(differences, &entry)) && entry.hash == key.first.hash &&
				 bytes_equal(entry.key, key.difference.key));
		if (judge(&key))
			take(&key.difference, argument);
	}
	MemoryContextSwitchTo(caller);
	MemoryContextDelete(context);
}

bool
differences_have_strays(const Differences *differences)
{
	return differences->has_strays;
}
