#include "postgres.h"

#include "utils/json.h"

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
	StringInfoData keys;
	int count;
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
		initStringInfo(&table->keys);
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

/* Returns the key's values as a JSON array, or NULL if the header is malformed. */
static char *
read_header(Bytes header, Oid *table, List **columns)
{
	JsonScan scan = stored_json_open(encoding_from_utf8(header));
	StringInfoData key;
	int count = 0;
	Bytes name;

	initStringInfo(&key);
	while (json_next_member(&scan, &name))
		if (JSON_IS(name, "columns"))
			*columns = stored_json_read_names(&scan);
		else if (!JSON_IS(name, "key"))
			*table = (Oid) json_digits(json_value(&scan), 10);
		else
			for (json_open(&scan, '['); json_next_element(&scan); count++)
			{
				const char *value = stored_json_string(json_value(&scan));

				appendStringInfoChar(&key, count ? ',' : '[');
				if (value)
					escape_json(&key, value);
				else
					appendStringInfoString(&key, "null");
			}
	return json_finished(&scan) && count > 0 && count == list_length(*columns)
			   ? psprintf("%s]", key.data)
			   : NULL;
}

bool
captured_letters_add(CapturedLetters *letters, Record *record, const char *source,
					 Bytes original_id)
{
	Oid oid = InvalidOid;
	List *columns = NIL;
	const char *key =
		read_header(headers_find(record->headers, HEADER_CAPTURED_KEY), &oid, &columns);
	Table *table;

	if (!letters->tables)
		letters->tables = load_tables();
	if (!(table = find_table(letters->tables, oid, source, record->topic)))
		record_set_fault(
			record,
			headers_find(record->headers, HEADER_FORMAT).data
				? "its table is not captured any more"
				: "its table is not captured any more; to send the record as it is, remove the header " HEADER_CAPTURED_KEY);
	else if (!key || !names_equal(columns, table->description->capture->key))
		record_set_fault(record, "its table has another key now; a snapshot sends the row");
	else
	{
		appendStringInfo(&table->keys, "%c{\"key\":%s", table->count++ ? ',' : '[', key);
		stored_json_print_names(&table->keys, "columns", columns);
		stored_json_print(&table->keys, "id", encoding_from_utf8(original_id));
		appendStringInfoChar(&table->keys, '}');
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

		if (table->count > 0)
			snapshot_jobs_add_retry(table->description->table.oid,
									psprintf("%s]", table->keys.data), table->count);
	}
	letters->tables = NIL;
}
