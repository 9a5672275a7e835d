#include "postgres.h"

#include "api/captured_letters.h"
#include "store/captures.h"
#include "store/snapshot_jobs.h"
#include "store/sources.h"
#include "table/stored_json.h"
#include "route/captured.h"
#include "route/format_headers.h"
#include "route/headers.h"
#include "route/record_rules.h"
#include "server/encoding.h"
#include "settings/settings.h"

typedef struct Table
{
	const Description *description;
	const char *name;
	const char *topic;
	List *keys; /* of RetryKey */
} Table;

static List *
load_tables(void)
{
	const char *prefix = captures_topic_prefix(settings_for_database()->topic_prefix);
	List *tables = NIL;
	ListCell *cell;

	foreach(cell, captures_list())
	{
		const Description *description = sources_recorded(lfirst_oid(cell));
		Table *table = palloc0(sizeof(Table));

		if (!description || !description->capture)
			continue;
		*table = (Table){.description = description,
						 .name = description_name(description),
						 .topic = capture_topic(description->capture, prefix, &description->table)};
		tables = lappend(tables, table);
	}
	return tables;
}

/* A rename keeps the OID and the topic, and a dump the name. */
static Table *
find_table(const List *tables, Oid oid, const char *name, Bytes topic)
{
	Table *named = NULL;
	ListCell *cell;

	foreach(cell, tables)
	{
		Table *table = lfirst(cell);

		if (table->description->table.oid == oid && bytes_equal(topic, bytes_of(table->topic)))
			return table;
		if (strcmp(table->name, name) == 0)
			named = table;
	}
	return named;
}

bool
captured_letters_add(CapturedLetters *letters, Record *record, const char *source,
					 Bytes original_id)
{
	RetryKey *key =
		stored_json_parse(&snapshot_jobs_stored_key,
						  encoding_from_utf8(headers_find(record->headers, HEADER_CAPTURED_KEY)));
	Table *table;

	if (!letters->tables)
		letters->tables = load_tables();
	if (!(table =
			  find_table(letters->tables, key ? key->table : InvalidOid, source, record->topic)))
		record_set_fault(
			record,
			headers_find(record->headers, HEADER_FORMAT).data
				? "its table is not captured any more"
				: "its table is not captured any more; to send the record as it is, remove the header " HEADER_CAPTURED_KEY);
	else if (!key || !key->key || list_length(key->key) != list_length(key->columns) ||
			 !names_equal(key->columns, table->description->capture->key))
		record_set_fault(record, "its table has another key now; a snapshot sends the row");
	else
	{
		key->table = InvalidOid;
		key->id = encoding_from_utf8(original_id);
		table->keys = lappend(table->keys, key);
		return true;
	}
	return false;
}

void
captured_letters_submit(CapturedLetters *letters)
{
	ListCell *cell;

	foreach(cell, letters->tables)
	{
		const Table *table = lfirst(cell);

		if (table->keys)
			snapshot_jobs_add_retry(table->description->table.oid, table->keys);
	}
	letters->tables = NIL;
}
