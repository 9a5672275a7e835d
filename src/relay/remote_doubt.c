#include "postgres.h"

#include "utils/builtins.h"

#include "catalog/risks.h"
#include "catalog/rules.h"
#include "relay/remote_doubt.h"
#include "relay/remote_link.h"
#include "server/sql.h"
#include "source/publication.h"

#define MOST_NAMES_SHOWN 10

/*
 * $1 is the publication, or NULL for wal2json, $2 whether the slot is adopted, and $3 whether it
 * also gives whole schemas. A partition is left to the table above, unless the publication names
 * it.
 */
static const char *const survey_query =
	"WITH p AS (SELECT oid, puballtables, obj_description(oid, 'pg_publication') = "
	"  '" PUBLICATION_MARK "' AS is_ours FROM pg_publication WHERE pubname = $1) "
	"SELECT c.oid, nspname, relname FROM pg_class c JOIN pg_namespace n ON n.oid = relnamespace "
	"LEFT JOIN p ON true WHERE relkind IN ('r', 'p') AND relpersistence = 'p' "
	"AND nspname NOT IN ('pg_catalog', 'information_schema', '" EXTENSION_NAME "') AND CASE "
	"  WHEN EXISTS (SELECT FROM pg_publication_rel WHERE prpubid = p.oid AND prrelid = c.oid) "
	"    THEN $2::bool OR is_ours "
	"  WHEN relispartition OR NOT $3::bool THEN false "
	"  ELSE is_ours AND puballtables OR EXISTS (SELECT FROM pg_attribute "
	"    WHERE attrelid = c.oid AND attname = '" STANDARD_PAYLOAD "') END "
	"ORDER BY 2, 3";

/* The table with OID $1 or else the name $2.$3, and those above it. No row if it is gone. */
static const char *const lineage_query =
	"WITH RECURSIVE lineage (oid) AS ("
	"  SELECT c.oid FROM pg_class c JOIN pg_namespace n ON n.oid = relnamespace "
	"  WHERE c.oid = $1::oid OR $1::oid = 0 AND nspname = $2 AND relname = $3 "
	"  UNION SELECT inhparent FROM lineage JOIN pg_inherits ON inhrelid = lineage.oid "
	"  JOIN pg_class c ON c.oid = inhrelid WHERE relispartition) "
	"TABLE lineage";

static Doubt *
add_doubt(TableName table)
{
	Doubt *doubt = palloc(sizeof(Doubt));

	*doubt = (Doubt){table, DOUBT_OPEN};
	remote_link.state.doubts = lappend(remote_link.state.doubts, doubt);
	return doubt;
}

/* A publication by name gives no other table's rows, whatever columns that has. */
static bool
gives_whole_schemas(const char *publication)
{
	const Remote *server = remote_link_take();

	return !publication ||
		   connection_query(server->sql,
							psprintf("SELECT FROM pg_publication p WHERE pubname = $1 AND "
									 "(puballtables%s)",
									 server->version < 150000 ? ""
															  : " OR p.oid IN (SELECT pnpubid "
																"FROM pg_publication_namespace)"),
							publication) != NIL;
}

static const char *
publication_in_use(void)
{
	return publication_is_read_by(remote_link.plugin) ? remote_link.rules->publication : NULL;
}

/* Whether the rules take every row that comes under this name, even if no table has it now. */
static bool
is_named(const RemoteRules *rules, const TableName *table)
{
	return remote_rules_take(rules, table, NULL, 0) != NULL;
}

void
remote_doubt_end_for_relayed(const RemoteCatalog *catalog)
{
	ListCell *cell;

	foreach(cell, remote_link.state.doubts)
	{
		Doubt *doubt = lfirst(cell);
		const RemoteTable *table = remote_catalog_find_oid(catalog, doubt->table.oid);

		if ((table && table->owner) || is_named(remote_link.rules, &doubt->table))
			doubt->status = DOUBT_ENDED;
	}
}

void
remote_doubt_accept_held(void)
{
	ListCell *cell;

	foreach(cell, remote_link.state.doubts)
		if (((Doubt *) lfirst(cell))->status == DOUBT_HELD)
			((Doubt *) lfirst(cell))->status = DOUBT_ENDED;
}

static bool
is_unrelayed(const RemoteRules *rules, const TableName *table)
{
	return rules_match(rules->unrelayed, table->schema, table->name) != TABLE_MATCH_NONE;
}

static bool
is_open(const RemoteRules *rules, const Doubt *doubt)
{
	return doubt->status != DOUBT_ENDED && !is_unrelayed(rules, &doubt->table);
}

List *
remote_doubt_tables(const RemoteRules *rules, const RemoteState *state)
{
	List *tables = NIL;
	ListCell *cell;

	foreach(cell, state->doubts)
		if (is_open(rules, lfirst(cell)))
			tables = lappend(tables, &((Doubt *) lfirst(cell))->table);
	return tables;
}

/* The doubt about this table or one above it, and an open one if there are several; or NULL. */
static Doubt *
find_doubt(const TableName *table, const List *lineage)
{
	Doubt *found = NULL;
	ListCell *cell;

	foreach(cell, remote_link.state.doubts)
	{
		Doubt *doubt = lfirst(cell);

		if ((list_member_oid(lineage, doubt->table.oid) ||
			 table_names_equal(table, &doubt->table) ||
			 (OidIsValid(table->oid) && table->oid == doubt->table.oid)) &&
			(!found || !is_open(remote_link.rules, found)))
			found = doubt;
	}
	return found;
}

void
remote_doubt_survey(bool is_adopted)
{
	const char *publication = publication_in_use();
	List *rows =
		connection_query(remote_link_take()->sql, survey_query, publication, BOOL_TEXT(is_adopted),
						 BOOL_TEXT(is_adopted && gives_whole_schemas(publication)));
	ListCell *cell;

	foreach(cell, rows)
	{
		char **row = lfirst(cell);
		TableName table = {atooid(row[0]), row[1], row[2]};
		Doubt *earlier = find_doubt(&table, NIL);

		/* A restored folder may have ended a doubt about a table that was routed afterwards. */
		if (earlier)
			earlier->status = DOUBT_OPEN;
		else
			add_doubt(table);
	}
	remote_link.state.adopted_lsn =
		is_adopted ? remote_link_read_status()->wal_inserted : InvalidXLogRecPtr;
}

static NORETURN void
hold_at(Doubt *doubt)
{
	char *name = quote_qualified_identifier(doubt->table.schema, doubt->table.name);

	doubt->status = DOUBT_HELD;
	remote_link_commit_state();
	ereport(ERROR, errcode(ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE),
			errmsg("slot \"%s\" has a row of table %s, which is neither listed nor routed",
				   remote_link.slot, name),
			errdetail("The slot or its publication is older than this relay, and an earlier reader "
					  "may have sent that table's rows."),
			errhint("If they are events, call pglsn_kafka.add_remote_route() or list the table; "
					"none is lost. To pass over all rows of this table, name it in "
					"pglsn_kafka.unrelayed_tables, or call pglsn_kafka.reset_slot()."));
}

/*
 * The survey saw the catalog as it was at the end of the backlog. A table may have been dropped,
 * renamed or taken out of the publication before that, and then only its row can tell.
 */
static bool
escaped_survey(const RowShape *shape, const Doubt *found)
{
	const TableName *table = shape->lineage;

	if (remote_state_find(&remote_link.state, table->oid))
		return !found || !table_names_equal(table, &found->table);
	return !found && strcmp(table->schema, EXTENSION_NAME) != 0 &&
		   (columns_find(shape->columns, shape->column_count, STANDARD_PAYLOAD) >= 0 ||
			!gives_whole_schemas(publication_in_use()));
}

void
remote_doubt_check(const RowShape *shape, XLogRecPtr commit_lsn)
{
	const TableName *table = shape->lineage;
	bool is_of_backlog = commit_lsn < remote_link.state.adopted_lsn;
	List *lineage;
	Doubt *doubt;

	if (is_unrelayed(remote_link.rules, table) ||
		(!is_of_backlog && !remote_doubt_tables(remote_link.rules, &remote_link.state)))
		return;
	lineage = sql_oids(connection_query(remote_link_take()->sql, lineage_query,
										OID_TEXT(table->oid), table->schema, table->name));
	doubt = find_doubt(table, lineage);
	if (is_of_backlog && escaped_survey(shape, doubt))
		doubt = add_doubt((TableName){InvalidOid, table->schema, table->name});
	if (doubt && is_open(remote_link.rules, doubt))
		hold_at(doubt);
}

List *
remote_doubt_risks(const RemoteRules *rules, const RemoteState *state)
{
	List *tables = remote_doubt_tables(rules, state);
	StringInfoData names;

	if (!tables)
		return NIL;
	initStringInfo(&names);
	for (int i = 0; i < Min(list_length(tables), MOST_NAMES_SHOWN); i++)
	{
		const TableName *table = list_nth(tables, i);

		appendStringInfo(&names, "%s%s", i ? ", " : "",
						 quote_qualified_identifier(table->schema, table->name));
	}
	if (list_length(tables) > MOST_NAMES_SHOWN)
		appendStringInfo(&names, " and %d more", list_length(tables) - MOST_NAMES_SHOWN);
	return risks_add(NIL, false,
					 psprintf("the next row of %s will block the relay, since an earlier reader of "
							  "the slot may have sent such rows",
							  names.data),
					 "List or route each that is an outbox, and name the others in "
					 "pglsn_kafka.unrelayed_tables.");
}
