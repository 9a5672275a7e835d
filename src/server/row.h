/*
 * A row as a reader gives it, whichever plugin it came from, and what a plugin is asked for.
 */
#ifndef PGLSN_SERVER_ROW_H
#define PGLSN_SERVER_ROW_H

#include "access/xlogdefs.h"
#include "catalog/pg_type_d.h"
#include "datatype/timestamp.h"

#include "common/event_id.h"
#include "common/record.h"
#include "common/version.h"
#include "server/lists.h"

/* A table under the name that it had when a row was written. */
typedef struct TableName
{
	Oid oid; /* invalid if the plugin does not say, as wal2json does not */
	char *schema;
	char *name;
} TableName;

static inline bool
table_names_equal(const TableName *a, const TableName *b)
{
	return strcmp(a->name, b->name) == 0 && strcmp(a->schema, b->schema) == 0;
}

/* Stands for the type of a virtual generated column, whose value is not in the WAL. */
#define VIRTUAL_COLUMN InvalidOid

typedef struct RowColumn
{
	char *name;
	Oid type;
} RowColumn;

/* The table and columns that a run of rows shares. It lives until the reader's next message. */
typedef struct RowShape
{
	int depth;
	TableName *lineage; /* the table, then the partitioned tables above it, if known */
	int column_count;
	RowColumn *columns;

	/*
	 * For a remote server with another encoding. The reader's shape has that server's names.
	 * `converted` is the same shape with names in this database's encoding; its rows still have
	 * their values in `encoding`.
	 */
	struct RowShape *converted;
	const struct RemoteEncoding *encoding;

	/* The router's notes on this shape; whatever it allocates in `context` goes with the shape. */
	MemoryContext context;
	struct Binding *binding;
} RowShape;

typedef enum RowAction
{
	ROW_INSERT,
	ROW_UPDATE,
	ROW_DELETE,
	ROW_TRUNCATE
} RowAction;

/* A value that the WAL does not have, as when it is stored out of line and an update leaves it. */
#define ABSENT_VALUE ((Bytes){NULL, 1})

static inline bool
value_is_absent(Bytes value)
{
	return !value.data && value.length != 0;
}

/*
 * The text of a number that may be NULL, NaN or infinite: source/special_numbers.h says when. No
 * type of number accepts this text, so it cannot pass for a value. The fault follows "column ...".
 */
#define DOUBTFUL_NUMBER "NULL, NaN or infinity"
#define DOUBTFUL_NUMBER_FAULT                                                                      \
	"is NULL, NaN or infinite, which wal2json before 2.6 does not tell apart in a row that has both"

static inline bool
value_is_doubtful(Bytes value, Oid type)
{
	return (type == FLOAT4OID || type == FLOAT8OID || type == NUMERICOID) &&
		   bytes_equal(value, bytes_of(DOUBTFUL_NUMBER));
}

/*
 * Values are in their type's text form and the server's encoding, except that bytea is raw and
 * boolean is true or false. A column whose type is a domain has that domain's text form instead.
 * The reader may overwrite the values.
 */
typedef struct Row
{
	RowShape *shape;
	Bytes *values;
	bool oversized; /* the values that made it so are null */

	/* Only an insert is sure to have `values`, and to have none that is absent. */
	RowAction action;
	Bytes *old; /* or NULL; outside the replica identity they are null or absent */
} Row;

/* A column of a table, or of any partition below it. */
typedef struct TableColumn
{
	Oid table;
	char *name; /* NULL for all */
} TableColumn;

/* What a plugin must at least deliver, said in each of the ways that plugins understand. */
typedef struct TableFilter
{
	List *names;			/* of TableName, partitions spelled out; NULL parts are wildcards */
	const char *table_list; /* pglsn_kafka.tables */
	List *columns;			/* of TableColumn, for what that list does not cover */
	List *captured;			/* of Oid *: the tables whose other changes count, beside inserts */
	List *message_prefixes; /* at least one */

	/*
	 * A filter of names cannot know a partition that is yet to be made, and changing it means
	 * reading all the WAL that the slot holds again. So it takes these schemas whole, less the
	 * bystanders.
	 */
	List *schemas;	  /* of char *; NULL stands for all */
	List *bystanders; /* of TableName */

	const char *publication; /* all that pgoutput goes by */
} TableFilter;

/*
 * The most TableFilter.bystanders. wal2json compares each change with each of them, and a table
 * that is not among them is only read for nothing.
 */
#define MOST_BYSTANDERS "200"

static inline void
table_filter_add_name(TableFilter *filter, char *schema, char *name)
{
	TableName *table = palloc(sizeof(TableName));

	*table = (TableName){InvalidOid, schema, name};
	filter->names = lappend(filter->names, table);
}

/* Kafka counts milliseconds from 1970. */
static inline int64
timestamp_to_unix_ms(TimestampTz timestamp)
{
	return timestamp / 1000 - (timestamp % 1000 < 0) +
		   (int64) (POSTGRES_EPOCH_JDATE - UNIX_EPOCH_JDATE) * SECS_PER_DAY * 1000;
}

#endif
