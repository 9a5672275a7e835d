/*
 * A row of pglsn_kafka.capture_limits holds the arguments of a capture that has ended. Where
 * several rows apply to a table, the narrowest of them holds: the columns that all sent, and all of
 * their filters.
 */
#include "postgres.h"

#include "catalog/partition.h"
#include "utils/builtins.h"
#include "utils/lsyscache.h"

#include "catalog/lookup.h"
#include "store/capture_limits.h"
#include "store/own_scan.h"
#include "table/stored_json.h"
#include "server/sql.h"

#define LIMITS "capture_limits"
#define LIMITS_CAPTURE 4

/* A row is for an OID with an empty name, or for a name with InvalidOid. */
#define KEY_COUNT 3

static const Datum *
keys_of(Oid table, const char *schema, const char *name)
{
	Datum *keys = palloc(sizeof(Datum) * KEY_COUNT);

	keys[0] = ObjectIdGetDatum(table);
	keys[1] = DirectFunctionCall1(namein, CStringGetDatum(schema));
	keys[2] = DirectFunctionCall1(namein, CStringGetDatum(name));
	return keys;
}

static void
keep(Oid table, const char *schema, const char *name, const Capture *capture)
{
	Capture arguments;

	own_scan_delete_all(LIMITS, KEY_COUNT, keys_of(table, schema, name));
	if (!capture || (!capture->columns && !capture->filter))
		return;
	arguments = *capture;
	arguments.fields = NIL;
	sql("INSERT INTO pglsn_kafka.capture_limits VALUES ($1::oid, $2::name, $3::name, $4::jsonb)",
		OID_TEXT(table), schema, name, capture_print(&arguments));
}

void
capture_limits_keep_for_table(Oid table, const Capture *capture)
{
	keep(table, "", "", capture);
}

void
capture_limits_keep_for_name(const TableName *name, const Capture *capture)
{
	keep(InvalidOid, name->schema, name->name, capture);
}

CaptureLimits
capture_limits_of(const Capture *capture)
{
	return (CaptureLimits){capture->columns != NIL, capture->columns, capture->key,
						   capture->key_columns, capture->filter};
}

static List *
common_names(const List *a, const List *b)
{
	List *common = NIL;

	foreach_ptr(char, name, a)
		if (names_find(b, name) >= 0)
			common = lappend(common, name);
	return common;
}

/* Adds the limits in one row, if there is that row. `filters` collects the different ones. */
static void
narrow(CaptureLimits *limits, List **filters, const Datum *keys)
{
	const char *json = own_scan_find_json(LIMITS, KEY_COUNT, keys, LIMITS_CAPTURE);
	const Capture *ended = json ? capture_parse(json) : NULL;

	if (ended && ended->filter && names_find(*filters, ended->filter) < 0)
		*filters = lappend(*filters, ended->filter);
	if (!ended || !ended->columns)
		return;
	if (!limits->hides_columns)
		*limits = capture_limits_of(ended);
	limits->columns = common_names(limits->columns, ended->columns);
	limits->key = common_names(limits->key, ended->key);
	if (!names_equal(limits->key_columns, ended->key_columns))
		limits->key_columns = NIL;
}

CaptureLimits
capture_limits_find(const TableName *table)
{
	List *relatives = lookup_members(table->oid, NoLock);
	CaptureLimits limits = {0};
	List *filters = NIL;

	if (get_rel_relispartition(table->oid))
		relatives = list_concat(relatives, get_partition_ancestors(table->oid));
	foreach_oid(relative, relatives)
	{
		const char *schema = get_namespace_name(get_rel_namespace(relative));
		const char *name = get_rel_name(relative);

		narrow(&limits, &filters, keys_of(relative, "", ""));
		if (schema && name)
			narrow(&limits, &filters, keys_of(InvalidOid, schema, name));
	}
	limits.filter = NULL;
	foreach_ptr(char, filter, filters)
		limits.filter = limits.filter ? psprintf("(%s) AND (%s)", limits.filter, filter) : filter;
	return limits;
}

bool
capture_limits_are_exceeded(Oid table, const Capture *capture)
{
	CaptureLimits limits = {0};
	List *filters = NIL;
	List *sent = list_concat_copy(capture->columns, capture->key);

	narrow(&limits, &filters, keys_of(table, "", ""));
	if (filters && (!capture->filter || names_find(filters, capture->filter) < 0))
		return true;
	return limits.hides_columns &&
		   (!capture->columns ||
			!names_equal(sent, common_names(sent, list_concat_copy(limits.columns, limits.key))));
}

const char *
capture_limits_hidden_in_key(const CaptureLimits *limits, const List *columns, const List *key)
{
	foreach_ptr(const char, name, limits->hides_columns && columns ? key : NIL)
		if (names_find(columns, name) < 0 && names_find(limits->columns, name) < 0 &&
			names_find(limits->key, name) < 0)
			return name;
	return NULL;
}
