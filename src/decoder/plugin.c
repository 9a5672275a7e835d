/*
 * The native output plugin, which runs in the decoder or in a walsender; decoder/frame.h has its
 * format and options. Any role with REPLICATION can load it and choose those options, so it checks
 * them like any user's input.
 */
#include "postgres.h"

#ifdef __GLIBC__
#include <malloc.h>
#endif

#include "access/htup_details.h"
#include "commands/defrem.h"
#include "replication/logical.h"
#include "replication/origin.h"
#include "replication/walsender.h"
#include "utils/memutils.h"
#include "utils/varlena.h"

#include "server/compat.h"
#include "decoder/frame.h"
#include "decoder/plugin.h"
#include "settings/table_list.h"
#include "server/packing.h"
#include "server/problem.h"

#define CHANGES_PER_PROGRESS 100
#define KEPT_BYTES (16 * 1024 * 1024)
#define FREQUENT_US 3000
#define NAP_US 1000

typedef struct Plugin
{
	Relations relations;
	List *prefixes;
	MemoryContext row_context;
	StringInfoData frame;
	bool begun; /* this transaction's BEGIN is written */
	uint64 shapes_sent;
	uint32 changes_skipped;
	TimestampTz skipped_at; /* the last commit, if it had no events */
} Plugin;

extern PGDLLEXPORT void _PG_output_plugin_init(OutputPluginCallbacks *callbacks);

static NORETURN void
bad_option(const DefElem *option, const char *hint)
{
	problem_raise_hint(PROBLEM(PLUGIN_OPTION_INVALID, option->defname), "%s", hint);
}

static Oid
table_in(const DefElem *option, const char *value)
{
	size_t digits = strspn(value, "0123456789");

	if (digits == 0 || digits > 10 || value[digits])
		bad_option(option, "Write the table's OID.");
	return atooid(value);
}

static void
want_column(Plugin *plugin, Oid table, const char *name)
{
	TableColumn *column = palloc(sizeof(TableColumn));

	*column = (TableColumn){table, name ? pstrdup(name) : NULL};
	plugin->relations.columns = lappend(plugin->relations.columns, column);
}

static void
read_option(Plugin *plugin, DefElem *option)
{
	char *value;

	if (!option->arg)
		bad_option(option, "Give it a value.");
	value = defGetString(option);
	if (strcmp(option->defname, "version") == 0)
	{
		if (strcmp(value, CppAsString2(FRAME_VERSION)) != 0)
			bad_option(option, "This plugin writes version " CppAsString2(FRAME_VERSION) ".");
	}
	else if (strcmp(option->defname, "tables") == 0)
		plugin->relations.patterns = table_list_parse(value);
	else if (strcmp(option->defname, "prefix") == 0)
	{
		if (!SplitGUCList(pstrdup(value), ',', &plugin->prefixes))
			bad_option(option, "Separate prefixes with commas.");
	}
	else if (strcmp(option->defname, "column") == 0)
	{
		size_t digits = strspn(value, "0123456789");

		if (digits == 0 || digits > 10 || value[digits] != ':' || !value[digits + 1])
			bad_option(option, "Write the table's OID, a colon and the column's name.");
		want_column(plugin, atooid(value), value + digits + 1);
	}
	else if (strcmp(option->defname, "all_columns") == 0)
		want_column(plugin, table_in(option, value), NULL);
	else if (strcmp(option->defname, "changes") == 0)
		plugin->relations.captured =
			lappend_oid(plugin->relations.captured, table_in(option, value));
	else
		bad_option(option,
				   "The options are version, tables, column, all_columns, changes and prefix.");
}

void
plugin_keep_freed_memory(void)
{
#ifdef __GLIBC__
	mallopt(M_MMAP_THRESHOLD, KEPT_BYTES / 2);
	mallopt(M_TRIM_THRESHOLD, KEPT_BYTES);
#endif
}

static void
on_startup(LogicalDecodingContext *context, OutputPluginOptions *options, bool is_init)
{
	MemoryContext caller = MemoryContextSwitchTo(context->context);
	Plugin *plugin = palloc0(sizeof(Plugin));

	options->output_type = OUTPUT_PLUGIN_BINARY_OUTPUT;
	context->output_plugin_private = plugin;
	plugin->row_context =
		AllocSetContextCreate(context->context, "pglsn_kafka row", ALLOCSET_DEFAULT_SIZES);
	initStringInfo(&plugin->frame);
	relations_init(&plugin->relations);
	foreach_ptr(DefElem, option, context->output_plugin_options)
		read_option(plugin, option);
	if (am_walsender)
		plugin_keep_freed_memory();
	MemoryContextSwitchTo(caller);
}

/* Sends the whole frames that are ready, and with `all` what is left too. */
static void
send_frames(LogicalDecodingContext *context, bool all)
{
	StringInfo frame = &((Plugin *) context->output_plugin_private)->frame;
	int sent = 0;

	while (frame->len - sent >= (all ? 1 : FRAME_SIZE))
	{
		int size = Min(frame->len - sent, FRAME_SIZE);

		OutputPluginPrepareWrite(context, true);
		appendStringInfoChar(context->out, FRAME_VERSION);
		appendBinaryStringInfoNT(context->out, frame->data + sent, size);
		OutputPluginWrite(context, true);
		sent += size;
	}
	if (sent > 0)
		memmove(frame->data, frame->data + sent, frame->len -= sent);
}

/* Like pack_bytes, but a large value leaves a frame at a time. */
static void
put_bytes(LogicalDecodingContext *context, Bytes value)
{
	StringInfo frame = &((Plugin *) context->output_plugin_private)->frame;

	pack_uint32(frame, value.data				? (uint32) value.length
					   : value_is_absent(value) ? PACKED_ABSENT
												: PACKED_NULL);
	while (value.data && value.length > 0)
	{
		size_t size;

		if (frame->len >= FRAME_SIZE)
			send_frames(context, false);
		size = Min(value.length, (size_t) (FRAME_SIZE - frame->len));
		appendBinaryStringInfoNT(frame, value.data, (int) size);
		value.data += size;
		value.length -= size;
	}
}

static void
start_item(Plugin *plugin, ItemType type, size_t size)
{
	appendStringInfoCharMacro(&plugin->frame, (char) type);
	pack_uint32(&plugin->frame, (uint32) size);
}

/* BEGIN waits for the first event, so a transaction with none sends nothing. */
static void
begin_once(Plugin *plugin, ReorderBufferTXN *transaction)
{
	if (plugin->begun)
		return;
	start_item(plugin, ITEM_BEGIN, 8 + 8 + 4);
	pack_uint64(&plugin->frame, transaction->final_lsn);
	pack_uint64(&plugin->frame, (uint64) compat_commit_time(transaction));
	pack_uint32(&plugin->frame, transaction->origin_id == InvalidRepOriginId
									? transaction->xid
									: InvalidTransactionId);
	plugin->begun = true;
}

/* A long run of unwanted changes must still give its process a chance to send keepalives. */
static void
skip_change(LogicalDecodingContext *context)
{
	Plugin *plugin = context->output_plugin_private;

	if (++plugin->changes_skipped % CHANGES_PER_PROGRESS == 0)
		compat_report_progress(context, false);
}

/* A change on its way into an item. */
typedef struct Printed
{
	Bytes *values; /* of the new row, and then of the old */
	int count;
	bool is_insert;
	TextRoom room; /* the values that did not fit are null */
} Printed;

static void
print_row(Printed *row, WantedRelation *wanted, HeapTuple tuple, TupleDesc descriptor)
{
	for (int i = 0; tuple && i < wanted->column_count; i++)
	{
		Printer *printer = &wanted->columns[i].printer;
		Bytes *value = &row->values[row->count++];
		bool is_null;
		Datum datum = heap_getattr(tuple, wanted->columns[i].number, descriptor, &is_null);

		if (is_null)
			*value = NULL_BYTES;
		else if (!row->is_insert && printer->varlena &&
				 VARATT_IS_EXTERNAL_ONDISK(DatumGetPointer(datum)))
			*value = ABSENT_VALUE;
		else
			*value = printer_print_within(printer, datum, &row->room);
	}
}

static void
describe_once(Plugin *plugin, WantedRelation *wanted)
{
	if (wanted->sent_as != 0 && plugin->shapes_sent - wanted->sent_as < FRAME_SHAPES)
		return;
	wanted->sent_as = ++plugin->shapes_sent;
	start_item(plugin, ITEM_SHAPE, 1 + wanted->shape.len);
	appendStringInfoChar(&plugin->frame, (char) (wanted->sent_as % FRAME_SHAPES));
	appendBinaryStringInfoNT(&plugin->frame, wanted->shape.data, wanted->shape.len);
}

static void
send_change(LogicalDecodingContext *context, ReorderBufferTXN *transaction, Relation relation,
			ReorderBufferChange *change, RowAction action)
{
	Plugin *plugin = context->output_plugin_private;
	WantedRelation *wanted = relations_find(&plugin->relations, relation);
	HeapTuple new = action == ROW_INSERT || action == ROW_UPDATE ? compat_new_tuple(change) : NULL;
	HeapTuple old = action == ROW_UPDATE || action == ROW_DELETE ? compat_old_tuple(change) : NULL;
	MemoryContext caller;
	Printed row = {.is_insert = action == ROW_INSERT, .room = {ROW_MAX_BYTES}};

	if (!wanted || (action == ROW_INSERT ? !new : !wanted->changes))
	{
		skip_change(context);
		return;
	}
	caller = MemoryContextSwitchTo(plugin->row_context);
	begin_once(plugin, transaction);
	describe_once(plugin, wanted);
	row.values = palloc(sizeof(Bytes) * 2 * wanted->column_count);
	print_row(&row, wanted, new, RelationGetDescr(relation));
	print_row(&row, wanted, old, RelationGetDescr(relation));
	start_item(plugin, action == ROW_INSERT ? ITEM_ROW : ITEM_CHANGE,
			   1 + 8 + 1 + (action == ROW_INSERT ? 0 : 2) + 4 * row.count +
				   (ROW_MAX_BYTES - row.room.left));
	appendStringInfoCharMacro(&plugin->frame, (char) (wanted->sent_as % FRAME_SHAPES));
	pack_uint64(&plugin->frame, change->lsn);
	appendStringInfoCharMacro(&plugin->frame, (char) row.room.is_exceeded);
	if (action != ROW_INSERT)
	{
		appendStringInfoCharMacro(&plugin->frame, (char) action);
		appendStringInfoCharMacro(&plugin->frame,
								  (new ? PART_NEW_ROW : 0) | (old ? PART_OLD_ROW : 0));
	}
	for (int i = 0; i < row.count; i++)
		put_bytes(context, row.values[i]);
	send_frames(context, false);
	MemoryContextSwitchTo(caller);
	MemoryContextReset(plugin->row_context);
}

static void
on_change(LogicalDecodingContext *context, ReorderBufferTXN *transaction, Relation relation,
		  ReorderBufferChange *change)
{
	send_change(context, transaction, relation, change,
				change->action == REORDER_BUFFER_CHANGE_INSERT	 ? ROW_INSERT
				: change->action == REORDER_BUFFER_CHANGE_UPDATE ? ROW_UPDATE
																 : ROW_DELETE);
}

static void
on_truncate(LogicalDecodingContext *context, ReorderBufferTXN *transaction, int count,
			Relation relations[], ReorderBufferChange *change)
{
	for (int i = 0; i < count; i++)
		send_change(context, transaction, relations[i], change, ROW_TRUNCATE);
}

static void
on_message(LogicalDecodingContext *context, ReorderBufferTXN *transaction, XLogRecPtr lsn,
		   bool transactional, const char *prefix, Size size, const char *content)
{
	Plugin *plugin = context->output_plugin_private;

	if (!transactional)
		return;
	if (names_find(plugin->prefixes, prefix) < 0 || size > ROW_MAX_BYTES)
	{
		skip_change(context);
		return;
	}
	begin_once(plugin, transaction);
	start_item(plugin, ITEM_MESSAGE, 8 + 4 + size);
	pack_uint64(&plugin->frame, lsn);
	put_bytes(context, (Bytes){content, size});
	send_frames(context, false);
}

static void
on_begin(LogicalDecodingContext *context, ReorderBufferTXN *transaction)
{
	((Plugin *) context->output_plugin_private)->begun = false;
}

/*
 * A walsender that has caught up is woken by each commit in the database, and that costs the
 * application more than decoding the commit does. So while commits without events come less than 3
 * ms apart, sleep for 1 ms and let a few gather.
 */
static void
nap_if_caught_up(Plugin *plugin, ReorderBufferTXN *transaction)
{
	TimestampTz before = plugin->skipped_at;

	plugin->skipped_at = plugin->begun ? 0 : compat_commit_time(transaction);
	if (am_walsender && !plugin->begun && plugin->skipped_at - before < FREQUENT_US &&
		transaction->end_lsn >= compat_wal_end())
		pg_usleep(NAP_US);
}

static void
on_commit(LogicalDecodingContext *context, ReorderBufferTXN *transaction, XLogRecPtr commit_lsn)
{
	Plugin *plugin = context->output_plugin_private;

	if (plugin->begun)
	{
		start_item(plugin, ITEM_COMMIT, 8);
		pack_uint64(&plugin->frame, transaction->end_lsn);
		send_frames(context, true);
	}

	/*
	 * This may send a keepalive that lies beyond the commit. It must follow the last frame, or the
	 * relay could confirm a position past events that it has not received.
	 */
	compat_report_progress(context, !plugin->begun);
	nap_if_caught_up(plugin, transaction);
}

Relations *
plugin_relations(LogicalDecodingContext *context)
{
	return &((Plugin *) context->output_plugin_private)->relations;
}

void
_PG_output_plugin_init(OutputPluginCallbacks *callbacks)
{
	callbacks->startup_cb = on_startup;
	callbacks->begin_cb = on_begin;
	callbacks->change_cb = on_change;
	callbacks->truncate_cb = on_truncate;
	callbacks->message_cb = on_message;
	callbacks->commit_cb = on_commit;
}
