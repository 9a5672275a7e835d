#include "postgres.h"

#include "catalog/pg_type.h"
#include "utils/builtins.h"

#include "api/backfill_order.h"
#include "server/sql.h"

#define KEY_COLUMNS                                                                                \
	"FROM pg_constraint CROSS JOIN unnest(conkey) WITH ORDINALITY k (number, n) "                  \
	"JOIN pg_attribute ON attrelid = conrelid AND attnum = number "                                \
	"JOIN pg_type t ON t.oid = atttypid "                                                          \
	"LEFT JOIN pg_attrdef ON adrelid = conrelid AND adnum = number "                               \
	"WHERE conrelid = $1::oid AND contype = 'p' "

char *
backfill_order_of(Oid table)
{
	return sql_value(sql("SELECT string_agg(quote_ident(attname), ', ' ORDER BY n) " KEY_COLUMNS,
						 OID_TEXT(table)));
}

/* A number at the end of a key counts up, though the application may be what counts. */
static bool
key_tells_time(Oid table)
{
	return sql("SELECT " KEY_COLUMNS "AND (typcategory = 'D' OR attidentity <> '' "
			   "OR typcategory = 'N' AND n = cardinality(conkey) "
			   "OR pg_get_expr(adbin, adrelid) ~ '\\mnextval\\(|uuid\\w*v7\\(')",
			   OID_TEXT(table)) != NIL;
}

static const char *
likely_order(const Description *table)
{
	for (int i = 0; i < table->column_count; i++)
		if (table->columns[i].type == TIMESTAMPTZOID || table->columns[i].type == TIMESTAMPOID)
			return quote_identifier(table->columns[i].name);
	return "<a column that counts up>";
}

static const char *
view_to_write(const Description *table)
{
	const char *name = description_name(table);
	const char *view =
		quote_qualified_identifier(table->table.schema, psprintf("%s_in_order", table->table.name));
	const char *routing =
		table->route
			? psprintf("UPDATE pglsn_kafka.routes SET source = %s WHERE source = %s::regclass;",
					   quote_literal_cstr(view), quote_literal_cstr(name))
			: psprintf("SELECT pglsn_kafka.add_route(%s); and take the table out of "
					   "pglsn_kafka.tables.",
					   quote_literal_cstr(view));

	return psprintf("To send them in order, relay and backfill a view in its place: CREATE VIEW %s "
					"AS SELECT * FROM %s ORDER BY %s; %s",
					view, name, likely_order(table), routing);
}

void
backfill_order_warn(const Description *source)
{
	if (source->query ? source->query->is_ordered : key_tells_time(source->table.oid))
		return;
	ereport(WARNING, errcode(ERRCODE_WARNING),
			errmsg("the rows of %s %s are sent in an arbitrary order", description_noun(source),
				   description_name(source)),
			errdetail("%s", source->query
								? "It has no ORDER BY."
								: "It has no primary key that says when a row was written."),
			errhint("%s", source->query ? "Add one with CREATE OR REPLACE VIEW."
										: view_to_write(source)));
}
