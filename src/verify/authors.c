/*
 * A record without a pglsn-id counts as Debezium's if it has the topic prefix too, which Debezium
 * demands to be unique to a server. One that says that it is ours, and has no id, is a copy.
 */
#include "postgres.h"

#include "server/encoding.h"
#include "verify/authors.h"

#define HISTORY_DIGITS 8

/* Records under yet other names count as another table's, without a look in the catalog. */
#define MOST_OTHER_NAMES 100

typedef struct OtherName
{
	Bytes schema;
	Bytes table;
	bool exists;
} OtherName;

struct Authors
{
	Visit *visit;
	MemoryContext context;
	ReadValue own;
	List *histories;
	int other_count;
	OtherName others[MOST_OTHER_NAMES];
};

static Bytes
keep(const Authors *authors, Bytes bytes)
{
	if (bytes.data)
		bytes.data =
			memcpy(MemoryContextAlloc(authors->context, bytes.length), bytes.data, bytes.length);
	return bytes;
}

Authors *
authors_create(Visit *visit, const ReadValue *own)
{
	Authors *authors = palloc0(sizeof(Authors));

	authors->visit = visit;
	authors->context = CurrentMemoryContext;
	authors->histories = UPSTREAM_ASK(visit, list_histories);
	authors->own.schema_name = keep(authors, own->schema_name);
	for (int i = 0; i < SOURCE_MEMBER_COUNT; i++)
		authors->own.source[i] = keep(authors, own->source[i]);
	return authors;
}

static bool
shares(const Authors *authors, const ReadValue *value, SourceMember member)
{
	return value->source[member].data &&
		   bytes_equal(value->source[member], authors->own.source[member]);
}

static bool
names_existing_table(Authors *authors, const ReadValue *value)
{
	Bytes schema = value->source[SOURCE_OF_SCHEMA], table = value->source[SOURCE_OF_TABLE];
	OtherName *other = authors->others;

	for (; other < authors->others + authors->other_count; other++)
		if (bytes_equal(other->schema, schema) && bytes_equal(other->table, table))
			return other->exists;
	if (authors->other_count == MOST_OTHER_NAMES || !schema.data || !table.data)
		return true;
	*other = (OtherName){
		keep(authors, schema), keep(authors, table),
		visit_query(authors->visit,
					"SELECT FROM pg_class JOIN pg_namespace n ON n.oid = relnamespace "
					"WHERE nspname = $1::name AND relname = $2::name AND relkind IN ('r', 'p')",
					encoding_from_utf8(schema), encoding_from_utf8(table)) != NIL};
	authors->other_count++;
	return other->exists;
}

Author
authors_judge(Authors *authors, const ReadValue *value, Bytes id)
{
	bool has_source = authors->own.source[SOURCE_OF_TABLE].data != NULL;
	bool is_of_database = shares(authors, value, SOURCE_OF_DATABASE);
	bool names_table = has_source ? is_of_database && shares(authors, value, SOURCE_OF_SCHEMA) &&
										shares(authors, value, SOURCE_OF_TABLE)
								  : value->schema_name.data &&
										bytes_equal(value->schema_name, authors->own.schema_name);

	if (id.length != EVENT_ID_LENGTH)
		return names_table && (!has_source || (shares(authors, value, SOURCE_OF_PREFIX) &&
											   !shares(authors, value, SOURCE_OF_VERSION)))
				   ? AUTHOR_TABLE
				   : AUTHOR_OTHER_PRODUCER;
	if (!list_member_oid(authors->histories,
						 (Oid) json_digits((Bytes){id.data, HISTORY_DIGITS}, 16)))
		return AUTHOR_OTHER_SERVER;
	if (names_table)
		return AUTHOR_TABLE;
	if (value->kind == VALUE_ROW && !has_source && !authors->own.schema_name.data)
		return value->has_other_member ? AUTHOR_MISSHAPEN : AUTHOR_UNNAMED;
	return is_of_database && !names_existing_table(authors, value) ? AUTHOR_FORMER_NAME
																   : AUTHOR_OTHER_TABLE;
}
