/*
 * The native output plugin, which runs in the decoder or in a walsender; decoder/frame.h has its
 * format and options. Any role with REPLICATION can load it and choose those options, so it checks
 * them like any user's input.
 */
#include "postgres.h"

#include "access/htup_details.h"
#include "commands/defrem.h"
#include "replication/logical.h"
#include "replication/origin.h"
#include "replication/walsender.h"
#include "utils/memutils.h"
#include "utils/varlena.h"

#include "server/compat.h"
#include "common/heap.h"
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
	FrameWriter own_frames; /* which go to the context's output */
	FrameWriter *frames;	/* those, or the decoder's */
	CommitMark commit;
	bool begun; /* this transaction's BEGIN is written */
	uint64 shapes_sent;
	uint32 changes_skipped;
	TimestampTz skipped_at; /* the last commit, if it had no events */

	/* The change being written: a tuple's attributes, and the new row's values before the old's */
	Datum datums[MaxHeapAttributeNumber];
	bool nulls[MaxHeapAttributeNumber];
	Bytes values[2 * MaxHeapAttributeNumber];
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
	heap_keep_freed(KEPT_BYTES);
}

static void
write_to_context(void *argument, Bytes frame)
{
	LogicalDecodingContext *context = argument;

	OutputPluginPrepareWrite(context, true);
	appendBinaryStringInfoNT(context->out, frame.data, (int) frame.length);
	OutputPluginWrite(context, true);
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
	frame_writer_init(&plugin->own_frames, write_to_context, context);
	plugin->frames = &plugin->own_frames;
	relations_init(&plugin->relations);
	foreach_ptr(DefElem, option, context->output_plugin_options)
		read_option(plugin, option);
	if (am_walsender)
		plugin_keep_freed_memory();
	MemoryContextSwitchTo(caller);
}

void
plugin_write_to(LogicalDecodingContext *context, FrameWriter *frames)
{
	((Plugin *) context->output_plugin_private)->frames = frames;
}

static inline void
put_value(FrameWriter *frames, Bytes value)
{
	if (value.data)
	{
		frame_put_uint32(frames, (uint32) value.length);
		frame_put(frames, value.data, value.length);
	}
	else
		frame_put_uint32(frames, value_is_absent(value) ? PACKED_ABSENT : PACKED_NULL);
}

void
plugin_begin(LogicalDecodingContext *context, CommitMark commit)
{
	Plugin *plugin = context->output_plugin_private;

	plugin->commit = commit;
	plugin->begun = false;
}

/* BEGIN waits for the first event, so a transaction with none sends nothing. */
static inline void
begin_once(Plugin *plugin)
{
	if (plugin->begun)
		return;
	frame_start_item(plugin->frames, ITEM_BEGIN, 8 + 8 + 4);
	frame_put_uint64(plugin->frames, plugin->commit.lsn);
	frame_put_uint64(plugin->frames, (uint64) plugin->commit.time);
	frame_put_uint32(plugin->frames, plugin->commit.xid);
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

/* A change on its way into an item. Its values are in Plugin.values. */
typedef struct Printed
{
	int count;
	bool is_insert;
	TextRoom room; /* the values that did not fit are null */
} Printed;

static inline void
print_row(Plugin *plugin, Printed *row, WantedRelation *table, HeapTuple tuple)
{
	heap_deform_tuple(tuple, table->descriptor, plugin->datums, plugin->nulls);
	for (int i = 0; i < table->column_count; i++)
	{
		Printer *printer = &table->columns[i].printer;
		int at = table->columns[i].number - 1;
		Bytes *value = &plugin->values[row->count++];

		if (plugin->nulls[at])
			*value = NULL_BYTES;
		else if (!row->is_insert && printer->varlena &&
				 VARATT_IS_EXTERNAL_ONDISK(DatumGetPointer(plugin->datums[at])))
			*value = ABSENT_VALUE;
		else
			*value = printer_print_within(printer, plugin->datums[at], &row->room);
	}
}

static inline void
describe_once(Plugin *plugin, WantedRelation *table)
{
	if (table->sent_as != 0 && plugin->shapes_sent - table->sent_as < FRAME_SHAPES)
		return;
	table->sent_as = ++plugin->shapes_sent;
	frame_start_item(plugin->frames, ITEM_SHAPE, 1 + table->shape.len);
	frame_put_uint8(plugin->frames, table->sent_as % FRAME_SHAPES);
	frame_put(plugin->frames, table->shape.data, table->shape.len);
}

static void
put_row(LogicalDecodingContext *context, WantedRelation *table, ReorderBufferChange *change,
		RowAction action)
{
	Plugin *plugin = context->output_plugin_private;
	FrameWriter *frames = plugin->frames;
	HeapTuple new = action == ROW_INSERT || action == ROW_UPDATE ? compat_new_tuple(change) : NULL;
	HeapTuple old = action == ROW_UPDATE || action == ROW_DELETE ? compat_old_tuple(change) : NULL;
	MemoryContext caller;
	Printed row = {.is_insert = action == ROW_INSERT, .room = {ROW_MAX_BYTES}};

	if (!table->wanted || (action == ROW_INSERT ? !new : !table->changes))
	{
		skip_change(context);
		return;
	}
	caller = MemoryContextSwitchTo(plugin->row_context);
	begin_once(plugin);
	describe_once(plugin, table);
	if (new)
		print_row(plugin, &row, table, new);
	if (old)
		print_row(plugin, &row, table, old);
	frame_start_item(frames, action == ROW_INSERT ? ITEM_ROW : ITEM_CHANGE,
					 1 + 8 + 1 + (action == ROW_INSERT ? 0 : 2) + 4 * row.count +
						 (ROW_MAX_BYTES - row.room.left));
	frame_put_uint8(frames, table->sent_as % FRAME_SHAPES);
	frame_put_uint64(frames, change->lsn);
	frame_put_uint8(frames, row.room.is_exceeded);
	if (action != ROW_INSERT)
	{
		frame_put_uint8(frames, action);
		frame_put_uint8(frames, (new ? PART_NEW_ROW : 0) | (old ? PART_OLD_ROW : 0));
	}
	for (int i = 0; i < row.count; i++)
		put_value(frames, plugin->values[i]);
	MemoryContextSwitchTo(caller);
	MemoryContextReset(plugin->row_context);
}

void
plugin_put_change(LogicalDecodingContext *context, WantedRelation *table,
				  ReorderBufferChange *change)
{
	put_row(context, table, change,
			change->action == REORDER_BUFFER_CHANGE_INSERT	 ? ROW_INSERT
			: change->action == REORDER_BUFFER_CHANGE_UPDATE ? ROW_UPDATE
															 : ROW_DELETE);
}

void
plugin_put_message(LogicalDecodingContext *context, XLogRecPtr lsn, const char *prefix,
				   Bytes content)
{
	Plugin *plugin = context->output_plugin_private;

	if (names_find(plugin->prefixes, prefix) < 0 || content.length > ROW_MAX_BYTES)
	{
		skip_change(context);
		return;
	}
	begin_once(plugin);
	frame_start_item(plugin->frames, ITEM_MESSAGE, 8 + 4 + content.length);
	frame_put_uint64(plugin->frames, lsn);
	put_value(plugin->frames, content);
}

void
plugin_put_commit(LogicalDecodingContext *context, XLogRecPtr end_lsn)
{
	Plugin *plugin = context->output_plugin_private;

	if (!plugin->begun)
		return;
	frame_start_item(plugin->frames, ITEM_COMMIT, 8);
	frame_put_uint64(plugin->frames, end_lsn);
}

static void
on_change(LogicalDecodingContext *context, ReorderBufferTXN *transaction, Relation relation,
		  ReorderBufferChange *change)
{
	Relations *relations = plugin_relations(context);

	plugin_put_change(context,
					  relations_find_replayed(relations, relation, compat_file_of_change(change)),
					  change);
}

static void
on_truncate(LogicalDecodingContext *context, ReorderBufferTXN *transaction, int count,
			Relation relations[], ReorderBufferChange *change)
{
	for (int i = 0; i < count; i++)
		put_row(context, relations_find(plugin_relations(context), relations[i]), change,
				ROW_TRUNCATE);
}

static void
on_message(LogicalDecodingContext *context, ReorderBufferTXN *transaction, XLogRecPtr lsn,
		   bool transactional, const char *prefix, Size size, const char *content)
{
	if (transactional)
		plugin_put_message(context, lsn, prefix, (Bytes){content, size});
}

static void
on_begin(LogicalDecodingContext *context, ReorderBufferTXN *transaction)
{
	plugin_begin(context,
				 (CommitMark){transaction->final_lsn, compat_commit_time(transaction),
							  transaction->origin_id == InvalidRepOriginId ? transaction->xid
																		   : InvalidTransactionId});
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

	plugin_put_commit(context, transaction->end_lsn);
	frame_writer_flush(&plugin->own_frames);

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
