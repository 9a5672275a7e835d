#include "postgres.h"

#include "access/transam.h"
#include "catalog/pg_class.h"
#include "utils/builtins.h"
#include "utils/memutils.h"

#include "catalog/risks.h"
#include "catalog/rules.h"
#include "catalog/stored_json.h"
#include "relay/remote_link.h"
#include "relay/remote_review.h"
#include "relay/report.h"
#include "server/sql.h"
#include "source/publication.h"

static struct
{
	uint64 count;
	int64 digest;
	bool is_due;
	bool via_root;
	List *told;		  /* the warnings that were logged, as strings */
	List *bystanders; /* the OIDs of the tables that wal2json was last told to leave out */
} review;

static bool
uses_publication(void)
{
	return strcmp(remote_link.plugin, settings_plugin_name(DECODER_PGOUTPUT)) == 0;
}

static RemoteCatalog *
read_catalog(void)
{
	return remote_rules_resolve(remote_link.rules, remote_link_take(), remote_link.state.tables);
}

static void
raise_fatal(const List *risks)
{
	ListCell *cell;

	foreach(cell, risks)
		if (((const Risk *) lfirst(cell))->fatal)
			risks_report(lfirst(cell), ERROR);
}

void
remote_review_make_publication(void)
{
	if (!publication_complete(remote_link.rules, remote_link_take(), read_catalog()))
		raise_fatal(publication_risks(remote_link.rules, remote_link_take(), read_catalog()));
}

void
remote_review_check_backlog(void)
{
	const char *missing = remote_rules_missing_name(remote_link.rules, read_catalog());

	if (missing || !remote_rules_names(remote_link.rules))
		ereport(ERROR, errcode(ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE),
				errmsg("the backlog of adopted slot \"%s\" is not read because %s",
					   remote_link.slot,
					   missing ? psprintf("table %s does not exist", missing)
							   : "no table or route is configured"),
				errhint("Correct pglsn_kafka.tables or add a remote route. To read it as things "
						"are, and pass over other tables' rows, call pglsn_kafka.reset_slot()."));
}

static bool
was_covered_by(const char *coverage)
{
	ListCell *cell;

	foreach(cell, remote_link.state.tables)
	{
		const KnownTable *known = lfirst(cell);

		if (!known->ended_lsn && known->coverage && strcmp(known->coverage, coverage) == 0)
			return true;
	}
	return false;
}

/* A migration that adds a new table to the publication before it gets its name misses nothing. */
static bool
was_published_throughout(const RemoteTable *table, const KnownTable *known)
{
	for (const RemoteTable *link = table; link; link = link->parent)
		if (link->membership &&
			(was_covered_by(link->membership) ||
			 strcmp(link->membership, psprintf("all %u", remote_link.state.publication_oid)) == 0 ||
			 (!known && TransactionIdPrecedesOrEquals(link->added_by, table->named_by))))
			return true;
	return false;
}

static bool
was_in_filter(const RemoteTable *table, const List *names)
{
	const TableName *name = &table->description->table;
	bool schema_was_taken = was_covered_by(name->schema);
	ListCell *cell;

	foreach(cell, names)
	{
		const char *schema = ((const TablePattern *) lfirst(cell))->schema;

		schema_was_taken |= schema && strcmp(schema, name->schema) == 0;
	}
	return !list_member_oid(review.bystanders, name->oid) &&
		   (schema_was_taken || rules_match(names, name->schema, name->name));
}

/* Rows of a name that was not listed before are no events, so only the others can be missed. */
static char *
find_missed(const RemoteCatalog *catalog)
{
	const RemoteState *state = &remote_link.state;
	List *names = state->names ? table_list_parse(state->names) : NIL;
	ListCell *cell;

	foreach(cell, names ? catalog->tables : NIL)
	{
		const RemoteTable *table = lfirst(cell);
		Oid oid = table->description->table.oid;

		if (!table->owner || table->kind != RELKIND_RELATION || table->description->unlogged ||
			!rules_match(names, table->listed_as.schema, table->listed_as.name) ||
			(uses_publication()
				 ? was_published_throughout(table, remote_state_find(&remote_link.state, oid))
				 : was_in_filter(table, names)) ||
			!remote_catalog_has_had_rows(remote_link_take(), oid))
			continue;
		return psprintf(
			"table %s may have had rows inserted while %s", description_name(table->description),
			uses_publication() ? psprintf("publication \"%s\" lacked it", catalog->publication.name)
							   : "wal2json was not asked for it");
	}
	return NULL;
}

static KnownTable *
remember(const RemoteTable *table, XLogRecPtr now)
{
	const RemoteTable *entry = publication_entry_for(table);
	KnownTable *known = palloc(sizeof(KnownTable));

	*known = (KnownTable){table->description,
						  table->listed_as,
						  table->owner == table,
						  table->kind == RELKIND_PARTITIONED_TABLE,
						  !uses_publication() ? table->description->table.schema
						  : entry			  ? entry->membership
											  : NULL,
						  now,
						  InvalidXLogRecPtr};
	return known;
}

static bool
is_unchanged(const KnownTable *before, const KnownTable *now)
{
	return table_names_equal(&before->listed_as, &now->listed_as) &&
		   strcmp(description_print(before->description), description_print(now->description)) == 0;
}

/* The present tables, and then the earlier ones that the backlog may still have rows of. */
static List *
merge_tables(const RemoteCatalog *catalog, XLogRecPtr delivered, List **risks)
{
	XLogRecPtr now = remote_link_read_status()->wal_inserted;
	List *earlier = list_copy(remote_link.state.tables);
	List *tables = NIL;
	ListCell *cell;

	foreach(cell, catalog->tables)
	{
		const RemoteTable *table = lfirst(cell);
		KnownTable *before =
			table->owner ? remote_state_find(&remote_link.state, table->description->table.oid)
						 : NULL;

		if (table->owner)
			tables = lappend(tables, remember(table, before ? before->began_lsn : now));
		if (before && is_unchanged(before, llast(tables)))
			earlier = list_delete_ptr(earlier, before);
		else if (before && before->is_owner)
			*risks = list_concat(*risks, risks_for_remote(risks_of_change(
											 before->description, before->description->route,
											 table->description, table->description->route)));
	}
	foreach(cell, earlier)
	{
		KnownTable *table = lfirst(cell);

		if (!table->ended_lsn)
			table->ended_lsn = now;
		if (table->ended_lsn > delivered &&
			remote_rules_has_name(remote_link.rules, &table->listed_as))
			tables = lappend(tables, table);
	}
	return tables;
}

static char *
print_names(const List *names)
{
	StringInfoData text;
	ListCell *cell;

	initStringInfo(&text);
	foreach(cell, names)
	{
		const TablePattern *name = lfirst(cell);

		appendStringInfo(&text, "%s%s.%s", text.len ? "," : "",
						 name->schema ? quote_identifier(name->schema) : "*",
						 name->table ? quote_identifier(name->table) : "*");
	}
	return text.data;
}

/* A relay that starts in trouble has logged them before. */
static void
warn(const List *risks)
{
	RelayState state = report_entry->status.state;
	ListCell *cell;

	foreach(cell, risks)
	{
		const Risk *risk = lfirst(cell);
		MemoryContext caller;

		if (names_find(review.told, risk->message) >= 0)
			continue;
		if (review.count > 0 || (state != RELAY_RETRYING && state != RELAY_BLOCKED))
			risks_report(risk, WARNING);
		caller = MemoryContextSwitchTo(TopMemoryContext);
		review.told = lappend(review.told, pstrdup(risk->message));
		MemoryContextSwitchTo(caller);
	}
}

static void
save(void)
{
	sql_begin();
	remote_link_save_state();
	sql_commit();
}

static void
raise_if_missed(void)
{
	if (remote_link.state.missed)
		report_raise_gap(remote_link.state.missed);
}

static List *
review_publication(RemoteCatalog **catalog)
{
	const RemotePublication *publication = &(*catalog)->publication;
	RemoteState *state = &remote_link.state;

	if (!OidIsValid(publication->oid))
		ereport(ERROR, errcode(ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE),
				errmsg("publication \"%s\" was dropped", publication->name));
	if (!publication->has_inserts && publication->oid == state->publication_oid && state->names)
	{
		state->missed = psprintf("publication \"%s\" has not published inserts for some time",
								 publication->name);
		save();
	}
	if (publication_complete(remote_link.rules, remote_link_take(), *catalog))
		*catalog = read_catalog();
	return publication_risks(remote_link.rules, remote_link_take(), *catalog);
}

static void
take_digest(const Remote *server)
{
	int64 digest = atoll(sql_value(connection_rows(server->sql)));

	review.is_due |= digest != review.digest;
	review.digest = digest;
}

void
remote_review_ask(void)
{
	RemoteSearch search = remote_rules_search(remote_link.rules, remote_link.state.tables);

	remote_catalog_ask_digest(remote_link_take(), &search);
	remote_link_expect(take_digest);
}

static void
run(XLogRecPtr delivered)
{
	RemoteState *state = &remote_link.state;
	RemoteCatalog *catalog = read_catalog();
	List *risks = remote_rules_risks(remote_link.rules, catalog, !uses_publication());

	raise_fatal(risks);
	if (uses_publication())
		risks = list_concat(risks, review_publication(&catalog));
	raise_fatal(risks);
	state->missed = find_missed(catalog);
	state->tables = merge_tables(catalog, delivered, &risks);
	state->names = print_names(remote_rules_names(remote_link.rules));
	state->publication = uses_publication() ? pstrdup(catalog->publication.name) : NULL;
	state->publication_oid = catalog->publication.oid;
	save();
	warn(risks);
	review.via_root = uses_publication() && catalog->publication.via_root;
	review.count++;
	raise_if_missed();
}

void
remote_review_run_if_due(XLogRecPtr delivered)
{
	MemoryContext scratch, caller;

	if (!review.is_due)
		return;
	review.is_due = false;
	scratch = AllocSetContextCreate(CurrentMemoryContext, "review", ALLOCSET_DEFAULT_SIZES);
	caller = MemoryContextSwitchTo(scratch);
	run(delivered);
	MemoryContextSwitchTo(caller);
	MemoryContextDelete(scratch);
}

/* The digest is the older of the two, so a change between them brings another review. */
void
remote_review_run(XLogRecPtr delivered)
{
	raise_if_missed();
	remote_review_ask();
	remote_link_take();
	review.is_due |= review.count == 0;
	remote_review_run_if_due(delivered);
}

uint64
remote_review_count(void)
{
	return review.count;
}

bool
remote_review_is_via_root(void)
{
	return review.via_root;
}

/* A table that has the payload's column may become a partition, or take a relayed table's name. */
static List *
find_bystanders(const List *schemas)
{
	List *payloads = list_make1(STANDARD_PAYLOAD), *bystanders = NIL, *rows;
	StringInfoData json;
	ListCell *cell;

	foreach(cell, remote_link.rules->routed)
		payloads = lappend(payloads, ((Description *) lfirst(cell))->route->columns[ROLE_PAYLOAD]);
	initStringInfo(&json);
	appendStringInfoChar(&json, '{');
	stored_json_print_names(&json, "schemas", schemas);
	stored_json_print_names(&json, "payloads", payloads);
	appendStringInfoChar(&json, '}');
	rows = connection_query(
		remote_link_take()->sql,
		"SELECT c.oid, nspname, relname FROM pg_class c JOIN pg_namespace n ON n.oid = relnamespace "
		"WHERE $1::jsonb->'schemas' ? nspname AND relkind IN ('r', 'm') AND NOT EXISTS (SELECT "
		"  FROM pg_attribute WHERE attrelid = c.oid AND $1::jsonb->'payloads' ? attname) "
		"ORDER BY pg_stat_get_tuples_inserted(c.oid) DESC, relpages DESC LIMIT " MOST_BYSTANDERS,
		json.data);
	list_free(review.bystanders);
	review.bystanders = NIL;
	foreach(cell, rows)
	{
		char **row = lfirst(cell);
		TableName *name = palloc(sizeof(TableName));
		MemoryContext caller;

		*name = (TableName){atooid(row[0]), row[1], row[2]};
		if (remote_state_find(&remote_link.state, name->oid) ||
			remote_rules_take(remote_link.rules, name, NULL, 0))
			continue;
		bystanders = lappend(bystanders, name);
		caller = MemoryContextSwitchTo(TopMemoryContext);
		review.bystanders = lappend_oid(review.bystanders, name->oid);
		MemoryContextSwitchTo(caller);
	}
	return bystanders;
}

static void
want(Interest *interest, char *schema, char *name)
{
	interest_add_name(interest, schema, name);
	if (schema && names_find(interest->schemas, schema) < 0)
		interest->schemas = lappend(interest->schemas, schema);
}

/* wal2json gives a row under the name that its own table has then, so it is asked for schemas. */
void
remote_review_add_interest(Interest *interest, bool for_new_stream)
{
	List *names = remote_rules_names(remote_link.rules);
	ListCell *cell;

	interest->publication = remote_link.rules->publication;
	interest->message_prefixes = list_make1(EXTENSION_NAME ".nothing");
	if (uses_publication())
		return;
	foreach(cell, names)
		want(interest, ((TablePattern *) lfirst(cell))->schema,
			 ((TablePattern *) lfirst(cell))->table);
	foreach(cell, remote_link.state.tables)
		want(interest, ((KnownTable *) lfirst(cell))->description->table.schema,
			 ((KnownTable *) lfirst(cell))->description->table.name);
	if (for_new_stream)
		interest->bystanders = find_bystanders(interest->schemas);
}
