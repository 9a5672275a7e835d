#include "postgres.h"

#include "access/transam.h"
#include "catalog/pg_class.h"
#include "utils/builtins.h"
#include "utils/memutils.h"

#include "catalog/risks.h"
#include "table/rules.h"
#include "table/stored_json.h"
#include "upstream/remote/doubt.h"
#include "upstream/remote/filter.h"
#include "upstream/remote/link.h"
#include "upstream/remote/review.h"
#include "worker/report.h"
#include "worker/worker.h"
#include "server/sql.h"
#include "server/value.h"
#include "upstream/remote/publication.h"
#include "server/problem.h"

#define HORIZONS 8

/* Every transaction before `xmin` had ended by `lsn`. */
typedef struct Horizon
{
	TransactionId xmin;
	XLogRecPtr lsn;
} Horizon;

static struct
{
	uint64 count;
	int64 digest;
	bool is_due;
	bool via_root;
	XLogRecPtr dropped_by;		/* the publication was gone by then; invalid while it is there */
	List *told;					/* the warnings that were logged, as strings */
	Horizon horizons[HORIZONS]; /* the latest first */
} review;

static bool
uses_publication(void)
{
	return publication_is_read_by(remote_link->plugin);
}

static RemoteCatalog *
read_catalog(void)
{
	return remote_rules_resolve(remote_link->rules, remote_link_take(remote_link),
								remote_link->state.tables);
}

static const Problem *
find_fatal(const List *risks)
{
	ListCell *cell;

	foreach(cell, risks)
		if (problem_is_fatal(lfirst(cell)))
			return lfirst(cell);
	return NULL;
}

static void
raise_fatal(const List *risks)
{
	if (find_fatal(risks))
		problem_raise(find_fatal(risks));
}

void
remote_review_make_publication(void)
{
	const RemoteCatalog *catalog = read_catalog();

	/* It does not matter to a new slot that an earlier one by this name was dropped. */
	remote_link->state.publication = NULL;
	if (!publication_complete(remote_link->rules, remote_link_take(remote_link), catalog))
		raise_fatal(publication_risks(remote_link->rules, remote_link_take(remote_link), catalog));
}

void
remote_review_check_backlog(void)
{
	const char *missing = remote_rules_missing_name(remote_link->rules, read_catalog(), NIL);

	if (missing || !remote_rules_names(remote_link->rules))
		problem_raise(
			problem_hint(PROBLEM(BACKLOG_NOT_READ, remote_link->slot,
								 missing ? psprintf("table %s does not exist", missing)
										 : "no table or route is configured"),
						 "Correct pglsn_kafka.tables, or call pglsn_kafka.add_remote_route(); the "
						 "backlog is kept. To read it as things are, and pass over other tables' "
						 "rows, call pglsn_kafka.reset_slot()."));
}

/*
 * A migration that adds a new table to the publication before it gets its name misses nothing. Nor
 * does one that does both in one transaction, but for its own rows: its lock keeps the others out.
 */
static bool
was_published_throughout(const RemotePublication *publication, const RemoteTable *table)
{
	const KnownTable *known = remote_state_find(&remote_link->state, table->description->table.oid);

	if (publication_misnames(publication, table) || publication_missed_detaching(table, known))
		return false;
	for (const RemoteTable *link = table; link; link = link->parent)
		if (link->membership &&
			(remote_state_covers(&remote_link->state, link->membership) ||
			 strcmp(link->membership, psprintf("all %u", remote_link->state.publication_oid)) ==
				 0 ||
			 (!known && TransactionIdPrecedesOrEquals(link->added_by, table->named_by))))
			return true;
	return false;
}

/* A wildcard does not take a table without the standard columns, which is now given a route. */
static bool
was_listed(const List *names, const RemoteTable *table)
{
	const Description *owner = table->owner->description;
	TableMatch match = rules_match(names, table->listed_as.schema, table->listed_as.name);

	return rules_list_takes(match, owner->columns, owner->column_count) ||
		   (match && remote_state_find(&remote_link->state, owner->table.oid));
}

/* Rows of a table that was not listed before are no events, so only the others can be missed. */
static char *
find_missed(const RemoteCatalog *catalog)
{
	const RemoteState *state = &remote_link->state;
	List *names = state->names ? table_list_parse(state->names) : NIL;
	ListCell *cell;

	if (uses_publication() && !catalog->publication.has_inserts && names &&
		catalog->publication.oid == state->publication_oid)
		return psprintf("publication \"%s\" has not published inserts for some time",
						catalog->publication.name);
	foreach(cell, names ? catalog->tables : NIL)
	{
		const RemoteTable *table = lfirst(cell);
		Oid oid = table->description->table.oid;

		if (!table->owner || table->kind != RELKIND_RELATION || table->description->unlogged ||
			!was_listed(names, table) ||
			(uses_publication() ? was_published_throughout(&catalog->publication, table)
								: remote_filter_took(table, names)) ||
			!remote_catalog_has_had_rows(remote_link_take(remote_link), oid))
			continue;
		return psprintf(
			"table %s may have had rows inserted while %s", description_name(table->description),
			uses_publication() ? psprintf("publication \"%s\" lacked it", catalog->publication.name)
							   : "wal2json was not asked for it");
	}
	return NULL;
}

/* A name that no table has, in place of one that is relayed, is likelier a slip than a plan. */
static void
refuse_slip(const RemoteCatalog *catalog)
{
	const RemoteState *state = &remote_link->state;
	const char *missing = remote_rules_missing_name(
		remote_link->rules, catalog, state->names ? table_list_parse(state->names) : NIL);
	ListCell *cell;

	foreach(cell, missing && state->names ? state->tables : NIL)
	{
		const KnownTable *known = lfirst(cell);

		if (known->is_owner && !known->ended_lsn &&
			!remote_rules_has_name(remote_link->rules, &known->listed_as))
			PROBLEM_RAISE(
				LISTED_TABLE_MISSPELT, missing,
				quote_qualified_identifier(known->listed_as.schema, known->listed_as.name));
	}
}

static KnownTable *
remember(const RemoteTable *table, XLogRecPtr now)
{
	KnownTable *known = palloc(sizeof(KnownTable));

	*known = (KnownTable){table->description,
						  table->listed_as,
						  table->owner == table,
						  table->kind == RELKIND_PARTITIONED_TABLE,
						  uses_publication() ? publication_coverage(table)
											 : table->description->table.schema,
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
	XLogRecPtr now = remote_link_read_status(remote_link)->wal_inserted;
	List *earlier = list_copy(remote_link->state.tables);
	List *tables = NIL;
	ListCell *cell;

	foreach(cell, catalog->tables)
	{
		const RemoteTable *table = lfirst(cell);
		KnownTable *before =
			table->owner ? remote_state_find(&remote_link->state, table->description->table.oid)
						 : NULL;
		bool is_new = !before || (uses_publication() && publication_is_joined_by(table, before));

		if (table->owner)
			tables = lappend(tables, remember(table, is_new ? now : before->began_lsn));
		if (before && is_unchanged(before, llast(tables)))
			earlier = list_delete_ptr(earlier, before);
		else if (before && before->is_owner)
			*risks = list_concat(
				*risks, risks_of_change(before->description, before->description->route,
										table->description, table->description->route, true));
	}
	foreach(cell, earlier)
	{
		KnownTable *table = lfirst(cell);

		if (!table->ended_lsn)
			table->ended_lsn = now;
		if (table->ended_lsn > delivered &&
			remote_rules_has_name(remote_link->rules, &table->listed_as))
			tables = lappend(tables, table);
	}
	return tables;
}

/* A relay that starts in trouble has logged them before. */
static void
warn(const List *risks)
{
	RelayState state = report_entry->status.state;
	ListCell *cell;

	foreach(cell, risks)
	{
		const Problem *risk = lfirst(cell);
		MemoryContext caller;

		if (names_find(review.told, risk->message) >= 0)
			continue;
		if (review.count > 0 || (state != RELAY_RETRYING && state != RELAY_BLOCKED))
			problem_report(risk, WARNING);
		caller = MemoryContextSwitchTo(TopMemoryContext);
		review.told = lappend(review.told, pstrdup(risk->message));
		MemoryContextSwitchTo(caller);
	}
}

static void
raise_if_missed(void)
{
	if (remote_link->state.missed)
		problem_raise(problem_new(PROBLEM_REMOTE_ROWS_MISSED, remote_link->state.missed));
}

/*
 * pgoutput reads the publication as it was when a row was written, so the commits before the drop
 * can still be read. The relay delivers them by the last review, since the only remedy is a new
 * slot.
 */
static bool
notice_drop(const RemotePublication *publication)
{
	const RemoteState *state = &remote_link->state;
	bool was_known = state->publication && strcmp(state->publication, publication->name) == 0;

	if (!review.dropped_by && uses_publication() &&
		(was_known ? publication->oid != state->publication_oid : !OidIsValid(publication->oid)))
		review.dropped_by = remote_link_read_status(remote_link)->wal_end;
	return review.dropped_by != InvalidXLogRecPtr;
}

static void
publish_drop(bool found)
{
	worker_lock_control()->found_drop = found;
	shared_unlock();
}

void
remote_review_raise_if_dropped(XLogRecPtr delivered)
{
	if (!review.dropped_by || delivered < review.dropped_by)
		return;
	publish_drop(true);
	PROBLEM_RAISE(PUBLICATION_DROPPED, remote_link->rules->publication, remote_link->slot);
}

bool
remote_review_found_drop(void)
{
	return review.dropped_by != InvalidXLogRecPtr;
}

static List *
review_publication(RemoteCatalog **catalog)
{
	if (publication_complete(remote_link->rules, remote_link_take(remote_link), *catalog))
		*catalog = read_catalog();
	publication_await_joined(remote_link_take(remote_link), *catalog, &remote_link->state);
	return publication_risks(remote_link->rules, remote_link_take(remote_link), *catalog);
}

static void
take_digest(RemoteLink *link)
{
	char **row = linitial(connection_rows(link->server->sql));
	int64 digest = atoll(row[0]);

	memmove(review.horizons + 1, review.horizons, (HORIZONS - 1) * sizeof(Horizon));
	review.horizons[0] =
		(Horizon){(TransactionId) strtoull(row[1], NULL, 10), value_to_lsn(bytes_of(row[2]))};
	review.is_due |= digest != review.digest;
	review.digest = digest;
}

void
remote_review_ask(void)
{
	RemoteSearch search = remote_rules_search(remote_link->rules, remote_link->state.tables);

	remote_catalog_ask_digest(remote_link_take(remote_link), &search);
	remote_link->take_answer = take_digest;
}

static void
run(XLogRecPtr delivered)
{
	RemoteState *state = &remote_link->state;
	RemoteCatalog *catalog = read_catalog();
	List *risks = remote_rules_risks(remote_link->rules, catalog, !uses_publication());

	if (notice_drop(&catalog->publication))
		return;
	publish_drop(false);
	refuse_slip(catalog);
	raise_fatal(risks);
	if (uses_publication())
		risks = list_concat(risks, review_publication(&catalog));
	state->missed = find_missed(catalog);

	/* Once that is mended, nothing may show what it has cost. */
	if (state->missed && find_fatal(risks))
		remote_link_commit_state(remote_link);
	raise_fatal(risks);
	state->tables = merge_tables(catalog, delivered, &risks);
	remote_doubt_end_for_relayed(catalog);
	risks = list_concat(risks, remote_doubt_risks(remote_link->rules, state));
	state->names = remote_rules_print_names(remote_rules_names(remote_link->rules));
	state->left_out = remote_filter_left_out(review.count == 0);
	state->publication = uses_publication() ? pstrdup(catalog->publication.name) : NULL;
	state->publication_oid = catalog->publication.oid;
	remote_link_commit_state(remote_link);
	warn(list_concat(risks, remote_doubt_note_routes(catalog)));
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
	remote_link_take(remote_link);
	review.is_due |= review.count == 0;
	remote_review_run_if_due(delivered);
}

uint64
remote_review_count(void)
{
	return review.count;
}

TransactionId
remote_review_horizon_at(XLogRecPtr lsn)
{
	for (int i = 0; i < HORIZONS; i++)
		if (review.horizons[i].lsn <= lsn)
			return review.horizons[i].xmin;
	return InvalidTransactionId;
}

bool
remote_review_is_via_root(void)
{
	return review.via_root;
}
