/*
 * A batch is one short transaction that goes straight to the identity's index. There is no query,
 * so no user's code can run in the relay, be it a policy, a domain's check or an index's predicate.
 * Each lock is only tried, so the relay never queues behind a migration.
 */
#include "postgres.h"

#include "access/detoast.h"
#include "access/genam.h"
#include "access/htup_details.h"
#include "access/relscan.h"
#include "access/table.h"
#include "access/toast_internals.h"
#include "access/transam.h"
#include "access/xact.h"
#include "access/xlog.h"
#include "executor/tuptable.h"
#include "miscadmin.h"
#include "storage/lmgr.h"
#include "utils/builtins.h"
#include "utils/fmgroids.h"
#include "utils/lsyscache.h"
#include "utils/rel.h"
#include "utils/snapmgr.h"
#include "utils/typcache.h"

#include "catalog/unique_indexes.h"
#include "server/compat.h"
#include "server/fixed_settings.h"
#include "server/printer.h"
#include "server/sql.h"
#include "table/capture.h"
#include "upstream/local/lookup.h"

/* One column of the index. */
typedef struct KeyPart
{
	int at; /* among the lookup's columns */
	Oid type;
	StrategyNumber strategy;
	RegProcedure equality;
} KeyPart;

typedef struct Finder
{
	RowLookup *lookup;
	Relation table;
	Relation index;
	int part_count;
	KeyPart parts[INDEX_MAX_KEYS];
	Printer **printers; /* NULL for a column that is not to be read */
	size_t bytes;

	/* What the rows that are done show of later transactions */
	bool saw_later;
	bool saw_gone;
	XLogRecPtr last_commit; /* of an asynchronous one */
} Finder;

static bool
try_lock(Finder *finder, Oid relation)
{
	if (!ConditionalLockRelationOid(relation, AccessShareLock))
		finder->lookup->wait = LOOKUP_WAITS_FOR_LOCK;
	return !finder->lookup->wait;
}

/* REINDEX and VACUUM lock these without the table. */
static bool
try_lock_toast(Finder *finder)
{
	Oid oid = finder->table->rd_rel->reltoastrelid;
	Relation toast;
	List *indexes;

	if (!OidIsValid(oid))
		return true;
	if (!try_lock(finder, oid))
		return false;
	toast = table_open(oid, NoLock);
	indexes = RelationGetIndexList(toast);
	table_close(toast, NoLock);
	foreach_oid(index, indexes)
		if (!try_lock(finder, index))
			return false;
	return true;
}

/*
 * Tries to lock the composite types inside a type, which its input and output would otherwise wait
 * for. Returns whether it has a domain inside, whose checks its input would run.
 */
static bool
inspect_type(Finder *finder, Oid type)
{
	bool has_domain = false;
	TupleDesc fields;

	check_stack_depth();
	if (type < FirstGenbkiObjectId)
		return false;
	switch (get_typtype(type))
	{
		case TYPTYPE_DOMAIN:
			inspect_type(finder, getBaseType(type));
			return true;
		case TYPTYPE_RANGE:
			return inspect_type(finder, get_range_subtype(type));
		case TYPTYPE_MULTIRANGE:
			return inspect_type(finder, get_multirange_range(type));
		case TYPTYPE_COMPOSITE:
			if (!try_lock(finder, get_typ_typrelid(type)))
				return false;
			fields = lookup_rowtype_tupdesc_copy(type, -1);
			for (int i = 0; i < fields->natts; i++)
				has_domain |= inspect_type(finder, TupleDescAttr(fields, i)->atttypid);
			return has_domain;
		default:
			return inspect_type(finder, get_element_type(type));
	}
}

static int
place_in_identity(const RowLookup *lookup, AttrNumber number)
{
	for (int i = 0; i < lookup->column_count; i++)
		if (lookup->columns[i].is_identity && lookup->columns[i].number == number)
			return i;
	return -1;
}

/* A unique index on just the columns that were the identity, or InvalidOid. */
static Oid
find_index(const RowLookup *lookup)
{
	int count = 0;

	for (int i = 0; i < lookup->column_count; i++)
		count += lookup->columns[i].is_identity;
	foreach_ptr(const UniqueIndex, index, unique_indexes_of(lookup->table))
	{
		bool fits = list_length(index->columns) == count;

		foreach_ptr(const char, name, index->columns)
			fits &= place_in_identity(lookup, get_attnum(lookup->table, name)) >= 0;
		if (fits)
			return index->oid;
	}
	return InvalidOid;
}

/* False if the index cannot be searched for equality, or not without running a user's code. */
static bool
describe_key(Finder *finder)
{
	const FormData_pg_index *form = finder->index->rd_index;

	for (int i = 0; i < (finder->part_count = form->indnkeyatts); i++)
	{
		AttrNumber number = form->indkey.values[i];
		Oid type = getBaseType(TupleDescAttr(finder->table->rd_att, number - 1)->atttypid);
		Oid equality;
		int strategy;

		if (inspect_type(finder, type) || finder->lookup->wait)
			return false;
		equality = lookup_type_cache(type, TYPECACHE_EQ_OPR)->eq_opr;
		strategy = get_op_opfamily_strategy(equality, finder->index->rd_opfamily[i]);
		if (strategy == InvalidStrategy)
			return false;
		finder->parts[i] = (KeyPart){place_in_identity(finder->lookup, number), type,
									 (StrategyNumber) strategy, get_opcode(equality)};
	}
	return true;
}

static bool
is_text(Oid type)
{
	return type == TEXTOID || type == VARCHAROID;
}

/* NULL if the column is gone, or if its values might not fit the record's field any more. */
static Printer *
printer_for(Finder *finder, const LookupColumn *column)
{
	Relation table = finder->table;
	Form_pg_attribute now;
	Printer *printer;
	int32 typmod;
	Oid type;

	if (!column->is_wanted || column->number < 1 || column->number > table->rd_att->natts ||
		(now = TupleDescAttr(table->rd_att, column->number - 1))->attisdropped)
		return NULL;
	typmod = now->atttypmod;
	type = getBaseTypeAndTypmod(now->atttypid, &typmod);
	if (!(is_text(type) && is_text(column->type)) &&
		(type != column->type || typmod != column->typmod))
		return NULL;
	inspect_type(finder, type);
	printer_init(printer = palloc(sizeof(Printer)), type);
	return printer;
}

static Datum
parse_value(Oid type, Bytes value)
{
	Oid input, parameter;

	if (type == BYTEAOID)
		return PointerGetDatum(cstring_to_text_with_len(value.data, (int) value.length));
	getTypeInputInfo(type, &input, &parameter);
	return OidInputFunctionCall(input, pnstrdup(value.data, value.length), parameter, -1);
}

/* False if the WAL did not have the whole identity. */
static bool
make_keys(const Finder *finder, const LookupRow *row, ScanKey keys)
{
	for (int i = 0; i < finder->part_count; i++)
	{
		const KeyPart *part = &finder->parts[i];

		if (!row->values[part->at].data)
			return false;
		ScanKeyEntryInitialize(&keys[i], 0, finder->index->rd_index->indkey.values[i],
							   part->strategy, InvalidOid, finder->index->rd_indcollation[i],
							   part->equality, parse_value(part->type, row->values[part->at]));
	}
	return true;
}

/* The transaction that stored a value out of line, even if that is frozen; or an invalid one. */
static TransactionId
find_writer(Datum value)
{
	TransactionId writer = InvalidTransactionId;
	struct varatt_external pointer;
	Relation toast;
	ScanKeyData key;
	SysScanDesc scan;
	HeapTuple chunk;

	if (!VARATT_IS_EXTERNAL_ONDISK(DatumGetPointer(value)))
		return writer;
	VARATT_EXTERNAL_GET_POINTER(pointer, DatumGetPointer(value));
	toast = table_open(pointer.va_toastrelid, NoLock);
	ScanKeyInit(&key, 1, BTEqualStrategyNumber, F_OIDEQ, ObjectIdGetDatum(pointer.va_valueid));
	scan = systable_beginscan(toast, toast_get_valid_index(pointer.va_toastrelid, AccessShareLock),
							  true, GetActiveSnapshot(), 1, &key);
	if ((chunk = systable_getnext(scan)))
		writer = HeapTupleHeaderGetRawXmin(chunk->t_data);
	systable_endscan(scan);
	table_close(toast, NoLock);
	return writer;
}

/*
 * Whether the row's value was written by a transaction that began before the update's. One that
 * also wrote this version of the row does not count, since it must have outlasted the update. An id
 * that seems to lie in the future is from before a wraparound.
 */
static bool
is_older(Datum value, HeapTuple tuple, TransactionId update)
{
	TransactionId writer = find_writer(value);

	return TransactionIdIsValid(writer) && writer != HeapTupleHeaderGetRawXmin(tuple->t_data) &&
		   (TransactionIdPrecedes(writer, update) ||
			!TransactionIdPrecedes(writer, ReadNextTransactionId()));
}

static void
take_values(Finder *finder, HeapTuple found, LookupRow *row)
{
	/* A value may print as a pointer into its row, and the scan's row is in a shared buffer. */
	HeapTuple tuple = heap_copytuple(found);
	TransactionId writer = HeapTupleHeaderGetXmin(tuple->t_data);
	TextRoom room = {CAPTURE_MOST_ROW_BYTES, false};

	if (writer != row->xid)
	{
		finder->saw_later = true;
		finder->last_commit = Max(finder->last_commit, TransactionIdGetCommitLSN(writer));
	}
	for (int i = 0; i < finder->lookup->column_count && !room.is_exceeded; i++)
		if (finder->printers[i] && value_is_absent(row->values[i]))
		{
			const LookupColumn *column = &finder->lookup->columns[i];
			bool is_null;
			Datum value = heap_getattr(tuple, column->number, finder->table->rd_att, &is_null);

			if (column->wants_no_later &&
				(is_null || !finder->printers[i]->varlena || !is_older(value, tuple, row->xid)))
				continue;
			row->values[i] =
				is_null ? NULL_BYTES : printer_print_within(finder->printers[i], value, &room);
		}
	finder->bytes += CAPTURE_MOST_ROW_BYTES - room.left;
	if (room.is_exceeded)
		row->fault = CAPTURE_ROW_TOO_LARGE;
}

/* A temporal key has a GiST index, which can give other rows too. */
static bool
has_key(const Finder *finder, TupleTableSlot *found, ScanKey keys)
{
	for (int i = 0; i < finder->part_count; i++)
	{
		bool is_null;
		Datum value = slot_getattr(found, finder->index->rd_index->indkey.values[i], &is_null);

		if (is_null || !DatumGetBool(FunctionCall2Coll(&keys[i].sk_func, keys[i].sk_collation,
													   value, keys[i].sk_argument)))
			return false;
	}
	return true;
}

static void
read_row(Finder *finder, LookupRow *row)
{
	ScanKeyData keys[INDEX_MAX_KEYS];
	SysScanDesc scan;
	bool is_found = false;

	if (!make_keys(finder, row, keys))
		return;
	scan = systable_beginscan_ordered(finder->table, finder->index, GetActiveSnapshot(),
									  finder->part_count, keys);
	while (!is_found && index_getnext_slot(scan->iscan, ForwardScanDirection, scan->slot))
		is_found = !scan->iscan->xs_recheck || has_key(finder, scan->slot, keys);
	if (is_found)
		take_values(finder, ExecFetchSlotHeapTuple(scan->slot, false, NULL), row);
	else
		finder->saw_gone = row->is_gone = true;
	systable_endscan_ordered(scan);
}

static void
read_rows(Finder *finder)
{
	RowLookup *lookup = finder->lookup;

	finder->printers = palloc(sizeof(Printer *) * lookup->column_count);
	for (int i = 0; i < lookup->column_count; i++)
		finder->printers[i] = printer_for(finder, &lookup->columns[i]);
	if (lookup->wait)
		return;

	/* Only now that the table is locked: a snapshot from before a rewrite would see it empty. */
	PushActiveSnapshot(GetLatestSnapshot());
	do
	{
		if (XidInMVCCSnapshot(lookup->rows[lookup->done].xid, GetActiveSnapshot()))
		{
			lookup->wait = LOOKUP_WAITS_FOR_COMMIT;
			break;
		}
		read_row(finder, &lookup->rows[lookup->done]);
	} while (++lookup->done < lookup->row_count && finder->bytes < lookup->most_bytes &&
			 clock_now() < lookup->deadline);
	PopActiveSnapshot();
}

static void
open_and_read(Finder *finder)
{
	RowLookup *lookup = finder->lookup;
	Oid index;

	if (!try_lock(finder, lookup->table))
		return;
	if (!(finder->table = try_table_open(lookup->table, NoLock)))
	{
		while (lookup->done < lookup->row_count)
			finder->saw_gone = lookup->rows[lookup->done++].is_gone = true;
		return;
	}
	index = find_index(lookup);
	if (OidIsValid(index) && try_lock(finder, index) && try_lock_toast(finder))
		finder->index = index_open(index, NoLock);
	if (finder->index && describe_key(finder))
		read_rows(finder);
	else if (!lookup->wait)
		lookup->done = lookup->row_count;
	if (finder->index)
		index_close(finder->index, NoLock);
	table_close(finder->table, NoLock);
}

/*
 * An error costs only the row that is being read. A data exception means that the identity's value
 * is no longer one of its type, so the row's values stay absent.
 */
static void
take_error(RowLookup *lookup, MemoryContext caller)
{
	int code = geterrcode();
	LookupRow *row = &lookup->rows[lookup->done];

	if (problem_is_transient(code) || lookup->done == lookup->row_count)
		PG_RE_THROW();
	FlushErrorState();
	AbortCurrentTransaction();
	MemoryContextSwitchTo(caller);
	if (ERRCODE_TO_CATEGORY(code) != ERRCODE_DATA_EXCEPTION)
		row->fault = psprintf("reading its long value from the table fails with SQLSTATE %s",
							  unpack_sql_state(code));
	lookup->done++;
}

/*
 * With synchronous_commit = off, a commit is visible before it is flushed. If a crash then undid
 * it, Kafka would keep a value that the table never had, or a placeholder that no delete follows.
 * A row that is gone does not say who deleted it, so then all of the WAL is flushed.
 */
static void
flush_what_was_seen(Upstream *upstream, const Finder *finder)
{
	if (finder->saw_gone && compat_wal_end() < GetXLogInsertRecPtr())
		UPSTREAM_ASK(upstream, write_mark);
	else if (finder->last_commit)
		XLogFlush(finder->last_commit);
	if (finder->saw_gone || finder->saw_later)
		finder->lookup->as_of = compat_wal_end();
}

void
local_look_up_rows(Upstream *upstream, RowLookup *lookup)
{
	MemoryContext caller = CurrentMemoryContext;
	Finder *finder = palloc0(sizeof(Finder));

	finder->lookup = lookup;
	fixed_settings_pin();
	sql_begin();
	PG_TRY();
	{
		open_and_read(finder);
	}
	PG_CATCH();
	{
		take_error(lookup, caller);
	}
	PG_END_TRY();
	if (IsTransactionState())
		sql_commit();
	flush_what_was_seen(upstream, finder);
}
