/*
 * pgoutput gives only the rows that the publication covered when they were written. So the relay
 * adds each relayed table to a publication of its own at once, and blocks on anything about a
 * user's publication that would leave out a row or a column. Neither may hold up the application:
 * every lock that is taken here has a short timeout.
 */
#include "postgres.h"

#include "catalog/pg_class.h"
#include "utils/builtins.h"

#include "catalog/risks.h"
#include "table/rules.h"
#include "table/stored_json.h"
#include "common/clock.h"
#include "server/sql.h"
#include "upstream/remote/publication.h"
#include "server/problem.h"

#define GENERATED_VERSION 180000
#define DETACHING_COVERAGE "detaching "

/* How long the relay waits for a table's open writers, and how long new ones may wait for it. */
#define WRITERS_US SECONDS(5)
#define SHARE_LOCK_TIMEOUT "500ms"

bool
publication_gives_whole_schemas(const TableRules *rules, const Remote *remote, const char *plugin)
{
	return !publication_is_read_by(plugin) ||
		   connection_query(remote->sql,
							psprintf("SELECT FROM pg_publication p WHERE pubname = $1 AND "
									 "(puballtables%s)",
									 remote->version < 150000 ? ""
															  : " OR p.oid IN (SELECT pnpubid "
																"FROM pg_publication_namespace)"),
							rules->publication) != NIL;
}

bool
publication_is_read_by(const char *plugin)
{
	return strcmp(plugin, settings_plugin_name(DECODER_PGOUTPUT)) == 0;
}

const RemoteTable *
publication_entry_for(const RemoteTable *table)
{
	const RemoteTable *entry = NULL;

	for (; table; table = table->is_half_detached ? NULL : table->parent)
		if (table->membership)
			entry = table;
	return entry;
}

/*
 * A half-detached partition is no longer published through its parent, though a REPEATABLE READ
 * insert into the parent still reaches it. Most such partitions are old and get no rows, so it is a
 * gap only if the count of inserts moves.
 */
char *
publication_coverage(const RemoteTable *table)
{
	const RemoteTable *entry = publication_entry_for(table);

	if (entry)
		return entry->membership;
	return table->detach_inserts ? psprintf(DETACHING_COVERAGE "%s", table->detach_inserts) : NULL;
}

bool
publication_missed_detaching(const RemoteTable *table, const Sighting *last)
{
	return table->detach_inserts && !publication_entry_for(table) && last && last->coverage &&
		   strncmp(last->coverage, DETACHING_COVERAGE, strlen(DETACHING_COVERAGE)) == 0 &&
		   strcmp(last->coverage, publication_coverage(table)) != 0;
}

bool
publication_misnames(const RemotePublication *publication, const RemoteTable *table)
{
	const RemoteTable *entry = publication_entry_for(table);

	return publication->via_root && entry && entry->owner != table->owner;
}

static bool
can_be_published(const RemoteTable *table)
{
	return table->owner && !table->description->unlogged &&
		   (table->kind == RELKIND_RELATION || table->kind == RELKIND_PARTITIONED_TABLE);
}

static bool
has_published_partition(const RemoteCatalog *catalog, const RemoteTable *table)
{
	foreach_ptr(RemoteTable, each, catalog->tables)
		for (const RemoteTable *link = each; link && each->membership; link = link->parent)
			if (link == table)
				return true;
	return false;
}

/* The owners, as RemoteTable. Another's publication may name partitions one by one. */
static List *
lacking_tables(const RemoteCatalog *catalog)
{
	List *lacking = NIL;

	foreach_ptr(const RemoteTable, table, catalog->tables)
		if (can_be_published(table) && !publication_entry_for(table) && !table->is_excepted &&
			(!table->detach_inserts || table == table->owner) &&
			(catalog->publication.is_ours || !has_published_partition(catalog, table)))
			lacking = list_append_unique_ptr(lacking, table->owner);
	return lacking;
}

static char *
names_of(const List *tables, const char *prefix)
{
	StringInfoData names;

	initStringInfo(&names);
	foreach_ptr(RemoteTable, table, tables)
		appendStringInfo(&names, "%s%s%s", names.len ? ", " : "", prefix,
						 description_name(table->description));
	return names.data;
}

static bool
has_wildcard(const TableRules *rules)
{
	foreach_ptr(TablePattern, pattern, rules->patterns)
		if (rules_strength(pattern) == TABLE_MATCH_WILDCARD)
			return true;
	return false;
}

/* With inserts alone, no table needs a replica identity. ONLY still takes in partitions. */
static const char *
publication_statement(const TableRules *rules, const Remote *remote, const RemoteCatalog *catalog)
{
	const char *name = quote_identifier(rules->publication);
	List *lacking = lacking_tables(catalog);

	if (OidIsValid(catalog->publication.oid))
		return lacking
				   ? psprintf("ALTER PUBLICATION %s ADD TABLE %s", name, names_of(lacking, "ONLY "))
				   : NULL;
	return psprintf("CREATE PUBLICATION %s%s WITH (publish = 'insert', "
					"publish_via_partition_root = true%s)",
					name,
					has_wildcard(rules) ? " FOR ALL TABLES"
					: lacking			? psprintf(" FOR TABLE %s", names_of(lacking, "ONLY "))
										: "",
					remote->version >= GENERATED_VERSION ? ", publish_generated_columns = stored"
														 : "");
}

/* That statement for a person to run, with the lock that exclude_writers() explains. */
static const char *
script_of(const char *statement, const RemoteCatalog *catalog)
{
	if (!OidIsValid(catalog->publication.oid))
		return statement;
	return psprintf("BEGIN; LOCK TABLE %s IN SHARE MODE; %s; COMMIT",
					names_of(lacking_tables(catalog), ""), statement);
}

/* An SQL array of these owners and all their partitions. */
static char *
oids_of(const RemoteCatalog *catalog, const List *owners)
{
	StringInfoData oids;

	initStringInfo(&oids);
	foreach_ptr(const RemoteTable, table, catalog->tables)
		if (list_member_ptr(owners, table->owner))
			appendStringInfo(&oids, "%s%u", oids.len ? "," : "", table->description->table.oid);
	return psprintf("{%s}", oids.data);
}

/*
 * Waits for the transactions that have written to the tables so far. It asks for no lock, since
 * every new writer would queue behind that for as long as the slowest old one takes.
 */
static void
await_open_writers(const Remote *remote, const RemoteCatalog *catalog, const List *owners)
{
	static const char *const query =
		"SELECT array_agg(virtualtransaction), min(pid) FROM pg_locks "
		"WHERE mode = 'RowExclusiveLock' AND database = $1::oid AND relation = ANY ($2::oid[]) "
		"AND coalesce(virtualtransaction = ANY ($3::text[]), true)";
	const char *database = OID_TEXT(remote->database);
	const char *tables = oids_of(catalog, owners);
	Instant since = clock_now();
	char **row = linitial(connection_query(remote->sql, query, database, tables, NULL));

	while (row[0])
	{
		if (clock_now() - since > WRITERS_US)
			PROBLEM_RAISE(PUBLICATION_AWAITS_WRITER, names_of(owners, ""),
						  row[1] ? psprintf("process %s", row[1]) : "a prepared transaction");
		connection_query(remote->sql, "SELECT pg_sleep(0.05)");
		row = linitial(connection_query(remote->sql, query, database, tables, row[0]));
	}
}

bool
publication_has_stale_cache(const Remote *remote)
{
	static const int first_mended[] = {140018, 150013, 160009, 170005};

	for (size_t i = 0; i < lengthof(first_mended); i++)
		if (remote->version / 10000 == first_mended[i] / 10000)
			return remote->version < first_mended[i];
	return false;
}

bool
publication_is_joined_by(const RemoteTable *table, const Sighting *last)
{
	const RemoteTable *entry = publication_entry_for(table);

	return entry && (!last || !last->coverage || strcmp(last->coverage, entry->membership) != 0);
}

void
publication_await_joined(const Remote *remote, const RemoteCatalog *catalog, const List *sightings)
{
	List *joined = NIL;

	foreach_ptr(RemoteTable, table, publication_has_stale_cache(remote) ? catalog->tables : NIL)
		if (table->owner == table &&
			publication_is_joined_by(table,
									 sighting_find(sightings, table->description->table.oid)))
			joined = lappend(joined, table);
	if (joined)
		await_open_writers(remote, catalog, joined);
}

/*
 * No open transaction has written to a table when we add it. Besides the fault that publication.h
 * describes, such a row would be neither in the stream nor in a backfill that follows us at once.
 *
 * The first lock lets writers pass, and its wait is long enough to make autovacuum yield.
 */
static void
exclude_writers(const Remote *remote, const RemoteCatalog *catalog)
{
	const List *tables = lacking_tables(catalog);
	const char *names = names_of(tables, "");

	connection_query(remote->sql, psprintf("LOCK TABLE %s IN SHARE UPDATE EXCLUSIVE MODE", names));
	await_open_writers(remote, catalog, tables);
	connection_query(remote->sql, "SET LOCAL lock_timeout = '" SHARE_LOCK_TIMEOUT "'");
	connection_query(remote->sql, psprintf("LOCK TABLE %s IN SHARE MODE", names));
}

/*
 * No DDL of theirs waits long behind ours. `adding_to` is the catalog if the statement adds what it
 * lacks to a publication, which a slot may be reading.
 */
static void
run_statement(const Remote *remote, const RemotePublication *publication, const char *statement,
			  const RemoteCatalog *adding_to)
{
	connection_query(remote->sql, "BEGIN");
	connection_query(remote->sql, "SET LOCAL lock_timeout = '5s'");
	if (adding_to)
		exclude_writers(remote, adding_to);
	connection_query(remote->sql, statement);
	if (!OidIsValid(publication->oid))
		connection_query(remote->sql,
						 psprintf("COMMENT ON PUBLICATION %s IS '" PUBLICATION_MARK "'",
								  quote_identifier(publication->name)));
	connection_query(remote->sql, "COMMIT");
}

bool
publication_complete(const TableRules *rules, const Remote *remote, const RemoteCatalog *catalog)
{
	const RemotePublication *publication = &catalog->publication;
	const char *statement = publication_statement(rules, remote, catalog);
	MemoryContext context = CurrentMemoryContext;

	if (!statement || (OidIsValid(publication->oid) && !publication->is_ours))
		return false;
	PG_TRY();
	{
		run_statement(remote, publication, statement,
					  OidIsValid(publication->oid) ? catalog : NULL);
	}
	PG_CATCH();
	{
		const char *refusal;

		if (geterrcode() != ERRCODE_INSUFFICIENT_PRIVILEGE &&
			geterrcode() != ERRCODE_READ_ONLY_SQL_TRANSACTION)
			PG_RE_THROW();
		MemoryContextSwitchTo(context);
		refusal = CopyErrorData()->message;
		FlushErrorState();
		problem_raise_hint(
			PROBLEM(PUBLICATION_FORBIDDEN, OidIsValid(publication->oid) ? "add to" : "make",
					publication->name, refusal),
			"On the remote %s, run as %s: %s;", remote->is_standby ? "server's primary" : "server",
			has_wildcard(rules) ? "a superuser" : "the tables' owner",
			script_of(statement, catalog));
	}
	PG_END_TRY();
	return true;
}

static List *
add_risks_of_columns(List *risks, const RemotePublication *publication, const RemoteTable *table)
{
	const char *name = description_name(table->description);
	List *references = route_references(table->description->route);
	const char *remedy =
		psprintf("Publish all its columns: ALTER PUBLICATION %s DROP TABLE %s, and ADD TABLE it "
				 "again in the same transaction.",
				 quote_identifier(publication->name), name);
	ListCell *cell;

	foreach(cell, references)
	{
		const char *column = *(char **) lfirst(cell);

		if (!description_column(table->description, column) ||
			names_find(table->column_list, column) >= 0)
			continue;
		if (table->column_list)
			return risks_add(
				risks, table->description,
				problem_hint(PROBLEM(PUBLICATION_LACKS_COLUMN, publication->name, column, name),
							 "%s", remedy));
		if (names_find(table->generated, column) >= 0 && !publication->has_generated)
			return risks_add(risks, table->description,
							 PROBLEM(PUBLICATION_LACKS_GENERATED, publication->name, column, name));
	}
	return !table->column_list ? risks
							   : risks_add(risks, table->description,
										   problem_hint(PROBLEM(PUBLICATION_HAS_COLUMN_LIST,
																publication->name, name),
														"%s", remedy));
}

static List *
add_risks_of_table(List *risks, const RemotePublication *publication, const RemoteTable *table)
{
	const RemoteTable *entry = publication_entry_for(table);
	const RemoteTable *shown = publication->via_root ? entry : table;
	const char *name = description_name(table->description);

	if (table->is_excepted)
		return table != table->owner
				   ? risks
				   : risks_add(risks, table->description,
							   PROBLEM(PUBLICATION_EXCEPTS_TABLE, publication->name, name));
	if (!entry && table->is_half_detached)
		return risks_add(
			risks, table->description,
			problem_hint(
				PROBLEM(PARTITION_HALF_DETACHED, name, publication->name),
				"Unless its DETACH is still running, run: ALTER TABLE %s DETACH PARTITION %s "
				"FINALIZE;",
				description_name(table->parent->description), name));
	if (!entry)
		return table != table->owner || table->kind == RELKIND_RELATION
				   ? risks
				   : risks_add(
						 risks, table->description,
						 problem_hint(
							 PROBLEM(PUBLICATION_LACKS_NEW_PARTITIONS, publication->name, name),
							 "Add each in the transaction that makes it, or run: ALTER "
							 "PUBLICATION %s ADD TABLE ONLY %s;",
							 quote_identifier(publication->name), name));
	if (publication_misnames(publication, table))
		return risks_add(risks, table->description,
						 PROBLEM(PUBLICATION_MISNAMES, publication->name, name,
								 description_name(shown->description)));
	if (shown != table)
		return risks;
	if (table->has_row_filter)
		return risks_add(risks, table->description,
						 PROBLEM(PUBLICATION_FILTERS, publication->name, name));
	return add_risks_of_columns(risks, publication, table);
}

List *
publication_risks(const TableRules *rules, const Remote *remote, const RemoteCatalog *catalog)
{
	const RemotePublication *publication = &catalog->publication;
	const char *statement = publication_statement(rules, remote, catalog);
	List *risks = NIL;

	if (statement)
		return list_make1(problem_hint(
			OidIsValid(publication->oid) ? PROBLEM(PUBLICATION_LACKS_TABLE, publication->name,
												   names_of(lacking_tables(catalog), ""))
										 : PROBLEM(PUBLICATION_MISSING, publication->name),
			"Rows inserted until then need pglsn_kafka.backfill(). On the remote server, run: %s;",
			script_of(statement, catalog)));
	if (!publication->has_inserts)
		return lappend(NIL, PROBLEM(PUBLICATION_LACKS_INSERTS, publication->name));
	foreach_ptr(RemoteTable, table, catalog->tables)
		if (can_be_published(table))
			risks = add_risks_of_table(risks, publication, table);
	return risks;
}

void
publication_drop_own(const Remote *remote, const char *name)
{
	RemotePublication publication;

	remote_catalog_read_publication(remote, name, &publication);
	if (publication.is_ours && !remote->is_standby &&
		connection_query(remote->sql,
						 "SELECT FROM pg_publication WHERE pubname = $1 "
						 "AND pg_has_role(pubowner, 'USAGE') AND NOT EXISTS (SELECT FROM "
						 "pg_replication_slots WHERE plugin = 'pgoutput' "
						 "AND database = current_database())",
						 name))
		run_statement(remote, &publication, psprintf("DROP PUBLICATION %s", quote_identifier(name)),
					  NULL);
}
