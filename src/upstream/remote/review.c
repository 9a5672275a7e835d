/*
 * A review compares the remote server's catalog with the sightings that the last review stored. It
 * takes the place of following DDL, which cannot be done there. A cheap digest of the catalog,
 * asked for every few seconds, says when one is due.
 *
 * INVARIANT. A review stores its sightings before any row is read by them. And if the plugin may
 * have left out a row of a relayed table since the last review, it stores that as
 * RemoteState.missed, and the relay is blocked until reset_slot(). route/sighted_tables.c answers
 * for the rows that do come.
 *
 * Nothing in the stream shows a row that was left out, so the evidence is in the catalog: which
 * transactions wrote its rows. Transaction ids do not tell the order of commits, so a review trusts
 * only that two are the same, or that one is below a horizon, and so had ended by then. For
 * example, with a publication that names its tables:
 *
 *   transaction 700  begins
 *   transaction 701  renames queue.events away, makes a new queue.events, and commits
 *   transaction 702  inserts into the new table, which pgoutput leaves out
 *   transaction 700  adds the new table to the publication, and commits
 *   the review       finds a table that is new to it, made and named by 701, and added by 700
 *
 * 700 is neither 701 nor below the last review's horizon, and the table has had rows. That is a
 * gap. docs/schema-changes.md lists the migrations that leave no such trace.
 */
#include "postgres.h"

#include "access/transam.h"
#include "catalog/pg_class.h"
#include "utils/builtins.h"
#include "utils/memutils.h"

#include "catalog/risks.h"
#include "server/sql.h"
#include "server/value.h"
#include "table/difference.h"
#include "table/stored_json.h"
#include "upstream/remote/doubt.h"
#include "upstream/remote/filter.h"
#include "upstream/remote/publication.h"
#include "upstream/remote/review.h"
#include "worker/report.h"
#include "worker/worker.h"

#define HORIZONS 8

/* Transaction ids wrap around, so a review stores a new horizon at least once in this many. */
#define HORIZON_LIFE 10000000

/* A sighting places a row whatever its table's name, parent and columns have become. */
#define COSTLY_DIFFERENCES (DIFFERENCE_CAPTURE | DIFFERENCE_VIEW | DIFFERENCE_LOGGED)

/* Every transaction before `xmin` had ended by `lsn`. */
typedef struct Horizon
{
	TransactionId xmin;
	XLogRecPtr lsn;
} Horizon;

/* What a relay keeps from one review to the next, and does not store. */
struct RemoteReview
{
	bool has_run;
	bool is_due;
	int64 digest;
	TransactionId stored_horizon;
	bool via_root;				/* the publication gives a partition's rows as its root's */
	XLogRecPtr dropped_by;		/* the publication was gone by then; invalid while it is there */
	List *told;					/* the warnings that were logged, as strings */
	Horizon horizons[HORIZONS]; /* of the last digests, the latest first */
};

RemoteReview *
remote_review_create(void)
{
	return MemoryContextAllocZero(TopMemoryContext, sizeof(RemoteReview));
}

static bool
uses_publication(const RemoteLink *link)
{
	return publication_is_read_by(link->plugin);
}

static RemoteCatalog *
read_catalog(RemoteLink *link)
{
	return remote_catalog_read(remote_link_take(link), link->rules, link->state.tables);
}

static const Problem *
find_fatal(const List *risks)
{
	foreach_ptr(Problem, risk, risks)
		if (problem_is_fatal(risk))
			return risk;
	return NULL;
}

static void
raise_fatal(const List *risks)
{
	if (find_fatal(risks))
		problem_raise(find_fatal(risks));
}

void
remote_review_make_publication(RemoteLink *link)
{
	const RemoteCatalog *catalog = read_catalog(link);

	/* It does not matter to a new slot that an earlier publication of this name was dropped. */
	link->state.publication = NULL;
	if (!publication_complete(link->rules, remote_link_take(link), catalog))
		raise_fatal(publication_risks(link->rules, remote_link_take(link), catalog));
}

void
remote_review_check_backlog(Upstream *upstream, const char *slot)
{
	RemoteLink *link = remote_link_of(upstream);
	const List *missing = remote_catalog_missing_names(link->rules, read_catalog(link), NIL);

	if (missing || !rules_names(link->rules))
		problem_raise_hint(
			PROBLEM(BACKLOG_NOT_READ, slot,
					missing ? psprintf("table %s does not exist", (char *) linitial(missing))
							: "no table or route is configured"),
			"Correct pglsn_kafka.tables, or call pglsn_kafka.add_remote_route(); the backlog is "
			"kept. To read it as things are, and pass over other tables' rows, call "
			"pglsn_kafka.reset_slot().");
}

static const Sighting *
last_sighting(const RemoteState *state, const RemoteTable *table)
{
	return sighting_find(state->tables, table->description->table.oid);
}

static bool
ended_before_last_review(const RemoteState *state, TransactionId xid)
{
	return TransactionIdIsValid(state->horizon) && TransactionIdPrecedes(xid, state->horizon);
}

/* Whether a relayed table had this entry of the publication at the last review. */
static bool
was_covering(const RemoteState *state, const char *entry)
{
	foreach_ptr(const Sighting, sighting, state->tables)
		if (!sighting->ended_lsn && sighting->coverage && strcmp(sighting->coverage, entry) == 0)
			return true;
	return false;
}

/*
 * A table that is new to the relay has missed no row if it was published before the last review, or
 * by the transaction that made it or gave it its name. That transaction's lock kept other writers
 * out, and its own earlier rows are no events.
 */
static bool
was_published_throughout(const RemoteState *state, const RemotePublication *publication,
						 const RemoteTable *table)
{
	const Sighting *last = last_sighting(state, table);

	if (publication_misnames(publication, table) || publication_missed_detaching(table, last))
		return false;
	for (const RemoteTable *each = table; each; each = each->parent)
	{
		if (!each->membership)
			continue;
		if (was_covering(state, each->membership) ||
			(publication->is_for_all && publication->oid == state->publication_oid))
			return true;
		if ((!last || !last->coverage) &&
			(each->added_by == each->made_by || each->added_by == each->named_by ||
			 each->added_by == table->owner->named_by ||
			 ended_before_last_review(state, each->added_by)))
			return true;
	}
	return false;
}

/* Whether it has been rewritten as by SET UNLOGGED and SET LOGGED, while it was relayed. */
static bool
was_relogged(const RemoteState *state, const RemoteTable *table)
{
	const Sighting *last = last_sighting(state, table);
	TransactionId rewrite = table->traces.rewrite;

	if (!TransactionIdIsValid(rewrite) || !TransactionIdIsValid(state->horizon) ||
		ended_before_last_review(state, rewrite))
		return false;
	return last ? rewrite != last->traces.rewrite : TransactionIdFollows(rewrite, table->named_by);
}

/*
 * With publish_via_partition_root, a partition's rows come as those of the topmost published table,
 * and nothing in the stream tells them from that table's other rows. So they are passed over if
 * that table is not relayed then. For example, a migration partitions the outbox queue.events:
 *
 *   transaction 700  makes queue.parent, and attaches queue.events to it
 *   transaction 701  inserts into queue.events, and pgoutput gives a row of queue.parent
 *   transaction 702  gives queue.parent the outbox's name, or detaches the outbox again
 *
 * No row is lost if 700 and 702 are one transaction, or if 702 is the one to publish queue.parent.
 */
static bool
was_under_unrelayed_parent(const RemoteState *state, const RemoteTable *table)
{
	const RemoteTable *owner = table->owner;
	const RemoteTable *entry = publication_entry_for(table);
	TransactionId renamed_by = owner->traces.type;
	bool is_named_late = entry && !last_sighting(state, owner) && renamed_by != owner->made_by &&
						 renamed_by != entry->added_by &&
						 !ended_before_last_review(state, renamed_by);

	for (const RemoteTable *each = table; each; each = each->parent)
	{
		const Sighting *last = last_sighting(state, each);

		if (!last)
			continue;
		if (each->parent && each->description->parent != last->description->parent &&
			is_named_late && each->attached_by != renamed_by)
			return true;
		if (!each->parent && each->looks_detached && last->traces.columns &&
			last->traces.columns != each->traces.columns &&
			!difference_find(last->description, each->description, NULL))
			return true;
	}
	return false;
}

/* Whether the publication's options have been set since the last review. */
static bool
was_reoptioned(const RemoteState *state, const RemotePublication *publication)
{
	return state->publication_trace && publication->trace &&
		   strcmp(state->publication_trace, publication->trace) != 0;
}

/*
 * Release 0.2.0 asked wal2json only for the listed names, their schemas, and the schemas of the
 * tables that it knew. It stored each table's schema as its coverage, which marks its last review.
 * `names` are those that were listed then.
 */
static bool
was_outside_asked_schemas(const RemoteState *state, const List *names, const TableName *table)
{
	if (was_covering(state, table->schema) ||
		rules_match(names, table->schema, table->name) != TABLE_MATCH_NONE)
		return false;
	foreach_ptr(const TablePattern, name, names)
		if (name->schema && strcmp(name->schema, table->schema) == 0)
			return false;
	foreach_ptr(const Sighting, last, state->tables)
		if (!last->ended_lsn && last->coverage &&
			strcmp(last->coverage, last->description->table.schema) == 0)
			return true;
	return false;
}

/* Why the plugin may have left out rows of this relayed table since the last review, or NULL. */
static const char *
find_hole(const RemoteLink *link, const RemotePublication *publication, const List *names,
		  const RemoteTable *table)
{
	const RemoteState *state = &link->state;
	const Description *current = table->description;
	const Sighting *last = last_sighting(state, table);
	int differences = last ? difference_find(last->description, current, NULL) : 0;

	if (was_relogged(state, table))
		differences |= DIFFERENCE_LOGGED;
	if (differences & COSTLY_DIFFERENCES)
		return difference_explain(differences & COSTLY_DIFFERENCES, current)->message;
	if (uses_publication(link) && (publication->via_root || was_reoptioned(state, publication)) &&
		was_under_unrelayed_parent(state, table))
		return psprintf("table %s may have had rows inserted while it was a partition of a table "
						"that was not relayed",
						description_name(current));
	if (uses_publication(link) ? was_published_throughout(state, publication, table)
							   : !remote_filter_leaves_out(link, &current->table) &&
									 !was_outside_asked_schemas(state, names, &current->table))
		return NULL;
	return psprintf("table %s may have had rows inserted while %s", description_name(current),
					uses_publication(link)
						? psprintf("publication \"%s\" lacked it", publication->name)
						: "wal2json was not asked for it");
}

/* What has become of the listed names that had an owner at the last review. */
typedef struct Handovers
{
	bool has_any;			/* an owner has lost its name, or is gone */
	bool has_unlisted;		/* and the name is no longer listed, as when it has a successor */
	const Sighting *undone; /* an owner that has lost its name and got it back, or NULL */
} Handovers;

static Handovers
find_handovers(const RemoteLink *link, const RemoteCatalog *catalog)
{
	Handovers found = {0};

	foreach_ptr(const Sighting, last, link->state.tables)
	{
		const TableName *name = &last->description->table;
		const RemoteTable *table = remote_catalog_find_oid(catalog, name->oid);

		if (!last->is_owner || last->ended_lsn)
			continue;
		if (!table || !table_names_equal(name, &table->description->table))
		{
			found.has_any = true;
			found.has_unlisted |= !rules_has_name(link->rules, &last->listed_as);
		}
		else if (table->owner && table_names_equal(name, &last->listed_as) &&
				 TransactionIdIsValid(last->traces.type) &&
				 last->traces.type != table->traces.type && last->traces.role == table->traces.role)
			found.undone = last;
	}
	return found;
}

/* Such a publication gives no row of a table that had a listed name only for a while. */
static const char *
find_missed_by_name(RemoteLink *link, const RemoteCatalog *catalog, const Handovers *handovers)
{
	const char *stray;

	if (handovers->undone)
		return psprintf("table %s has lost its name and got it back, and publication \"%s\" would "
						"have left out the rows of a table that had the name meanwhile",
						description_name(handovers->undone->description),
						catalog->publication.name);
	if (handovers->has_any && TransactionIdIsValid(link->state.horizon) &&
		(stray = remote_catalog_find_stray(remote_link_take(link), link->rules, catalog,
										   link->state.horizon)))
		return psprintf("table %s may have had rows inserted under a relayed table's name, while "
						"publication \"%s\" lacked it",
						stray, catalog->publication.name);
	return NULL;
}

static const char *
find_missed_by_options(const RemoteState *state, const RemotePublication *publication)
{
	const char *last = state->publication_trace;

	if (publication->oid != state->publication_oid)
		return NULL;
	if (!publication->has_inserts)
		return psprintf("publication \"%s\" has not published inserts for some time",
						publication->name);
	if (last && strcmp(last, publication->trace) != 0 &&
		strcmp(strchr(last, ' '), strchr(publication->trace, ' ')) == 0)
		return psprintf("publication \"%s\" was changed and changed back, so it may not have "
						"published inserts for some time",
						publication->name);
	return NULL;
}

/*
 * Whether the table's rows have been events since the last review. Those of a table that has only
 * now been listed have not, unless it may be the successor of one whose name has left the list.
 */
static bool
was_relayed(const RemoteState *state, const List *names, const Handovers *handovers,
			const RemoteTable *table)
{
	const Description *owner = table->owner->description;

	return handovers->has_unlisted || last_sighting(state, table->owner) ||
		   rules_list_takes(rules_match(names, table->listed_as.schema, table->listed_as.name),
							owner->columns, owner->column_count);
}

/* Why the plugin may have left out an event since the last review, or NULL. */
static const char *
find_missed(RemoteLink *link, const RemoteCatalog *catalog)
{
	const RemoteState *state = &link->state;
	const RemotePublication *publication = &catalog->publication;
	List *names = state->names ? table_list_parse(state->names) : NIL;
	Handovers handovers = find_handovers(link, catalog);
	const char *missed;

	if (!names)
		return NULL;
	if (uses_publication(link) && (missed = find_missed_by_options(state, publication)))
		return missed;
	foreach_ptr(const RemoteTable, table, catalog->tables)
		if (table->owner && table->kind == RELKIND_RELATION && !table->description->unlogged &&
			was_relayed(state, names, &handovers, table) &&
			(missed = find_hole(link, publication, names, table)) &&
			remote_catalog_has_had_rows(remote_link_take(link), table->description->table.oid))
			return missed;
	return uses_publication(link) && !publication->is_for_all
			   ? find_missed_by_name(link, catalog, &handovers)
			   : NULL;
}

/* A name that no table has, in place of one that is relayed, is likelier misspelt than meant. */
static void
refuse_misspelling(const RemoteLink *link, const RemoteCatalog *catalog)
{
	const RemoteState *state = &link->state;
	const List *missing =
		state->names
			? remote_catalog_missing_names(link->rules, catalog, table_list_parse(state->names))
			: NIL;

	foreach_ptr(const Sighting, last, missing ? state->tables : NIL)
		if (last->is_owner && !last->ended_lsn && !rules_has_name(link->rules, &last->listed_as))
			PROBLEM_RAISE(LISTED_TABLE_MISSPELT, (char *) linitial(missing),
						  quote_qualified_identifier(last->listed_as.schema, last->listed_as.name));
}

/* `last` is NULL for a table that was not relayed at the last review. */
static Sighting *
sight(const RemoteLink *link, const RemoteTable *table, const Sighting *last, XLogRecPtr now)
{
	Sighting *sighting = palloc(sizeof(Sighting));
	bool has_joined = !last || (uses_publication(link) && publication_is_joined_by(table, last));
	bool has_kept_name = last && last->traces.type == table->traces.type &&
						 last->traces.schema == table->traces.schema;
	bool has_kept_columns = last && last->traces.columns == table->traces.columns;

	*sighting =
		(Sighting){table->description,
				   table->listed_as,
				   .is_owner = table->owner == table,
				   .is_partitioned = table->kind == RELKIND_PARTITIONED_TABLE,
				   .coverage = uses_publication(link) ? publication_coverage(table) : NULL,
				   .traces = table->traces,
				   .began_lsn = has_joined ? now : last->began_lsn,
				   .named_lsn = has_kept_name ? last->named_lsn : now,
				   .shaped_lsn = has_kept_columns ? last->shaped_lsn : now,
				   .reoptioned_lsn = last ? Min(last->reoptioned_lsn, now) : InvalidXLogRecPtr};
	return sighting;
}

/*
 * Whether the rules still take the rows of an earlier sighting. If its name has left the list, they
 * do only if the same table, or its parent, is relayed under another. The sighting then takes that.
 */
static bool
keep_listed(const TableRules *rules, const List *present, Sighting *earlier)
{
	const Sighting *heir;

	if (rules_has_name(rules, &earlier->listed_as))
		return true;
	if ((heir = sighting_find(present, earlier->description->table.oid)) ||
		(heir = sighting_find(present, earlier->description->parent)))
		earlier->listed_as = heir->listed_as;
	return heir != NULL;
}

/* The present tables, and then the earlier ones that the backlog may still have rows of. */
static List *
renew_sightings(RemoteLink *link, const RemoteCatalog *catalog, XLogRecPtr delivered, List **risks)
{
	XLogRecPtr now = remote_link_read_status(link)->wal_inserted;
	List *earlier = list_copy(link->state.tables);
	List *sightings = NIL;

	foreach_ptr(const RemoteTable, table, catalog->tables)
	{
		const Description *current = table->description;
		const Sighting *last = last_sighting(&link->state, table);

		if (!table->owner)
			continue;
		sightings = lappend(sightings, sight(link, table, last, now));
		if (last && table_names_equal(&last->listed_as, &table->listed_as) &&
			!difference_find(last->description, current, NULL))
			earlier = list_delete_ptr(earlier, unconstify(Sighting *, last));
		else if (last && last->is_owner)
			*risks =
				list_concat(*risks, risks_of_change(last->description, last->description->route,
													current, current->route, true));
	}
	foreach_ptr(Sighting, sighting, earlier)
	{
		if (!sighting->ended_lsn)
			sighting->ended_lsn = now;
		if (sighting->ended_lsn > delivered && keep_listed(link->rules, sightings, sighting))
			sightings = lappend(sightings, sighting);
	}
	if (was_reoptioned(&link->state, &catalog->publication))
		foreach_ptr(Sighting, sighting, sightings)
			sighting->reoptioned_lsn = now;
	return sightings;
}

/* Logs each warning once. A relay that starts in trouble has logged them in an earlier attempt. */
static void
warn(RemoteReview *review, const List *risks)
{
	RelayState state = report_entry->status.state;

	foreach_ptr(const Problem, risk, risks)
	{
		MemoryContext caller;

		if (names_find(review->told, risk->message) >= 0)
			continue;
		if (review->has_run || (state != RELAY_RETRYING && state != RELAY_BLOCKED))
			problem_report(risk, WARNING);
		caller = MemoryContextSwitchTo(TopMemoryContext);
		review->told = lappend(review->told, pstrdup(risk->message));
		MemoryContextSwitchTo(caller);
	}
}

static void
raise_if_missed(const RemoteLink *link)
{
	if (link->state.missed)
		PROBLEM_RAISE(REMOTE_ROWS_MISSED, link->state.missed);
}

/*
 * pgoutput reads the publication as it was when a row was written, so the commits before a drop can
 * still be read. The only remedy is a new slot, so the relay first delivers those commits, by the
 * sightings that it has.
 */
static bool
notice_drop(RemoteLink *link, const RemotePublication *publication)
{
	const RemoteState *state = &link->state;
	bool was_known = state->publication && strcmp(state->publication, publication->name) == 0;

	if (!link->review->dropped_by && uses_publication(link) &&
		(was_known ? publication->oid != state->publication_oid : !OidIsValid(publication->oid)))
		link->review->dropped_by = remote_link_read_status(link)->wal_end;
	return remote_review_found_drop(link);
}

static void
publish_drop(bool found)
{
	worker_lock_control()->found_drop = found;
	shared_unlock();
}

bool
remote_review_found_drop(const RemoteLink *link)
{
	return link->review->dropped_by != InvalidXLogRecPtr;
}

bool
remote_review_ends_ahead(Upstream *upstream, XLogRecPtr delivered)
{
	const RemoteLink *link = remote_link_of(upstream);

	if (!remote_review_found_drop(link) || delivered < link->review->dropped_by)
		return remote_review_found_drop(link);
	publish_drop(true);
	PROBLEM_RAISE(PUBLICATION_DROPPED, link->rules->publication, link->slot);
}

static List *
review_publication(RemoteLink *link, RemoteCatalog **catalog)
{
	if (publication_complete(link->rules, remote_link_take(link), *catalog))
		*catalog = read_catalog(link);
	publication_await_joined(remote_link_take(link), *catalog, link->state.tables);
	return publication_risks(link->rules, remote_link_take(link), *catalog);
}

static void
take_digest(RemoteLink *link)
{
	RemoteReview *review = link->review;
	char **row = linitial(connection_rows(link->server->sql));
	int64 digest = atoll(row[0]);

	memmove(review->horizons + 1, review->horizons, (HORIZONS - 1) * sizeof(Horizon));
	review->horizons[0] =
		(Horizon){(TransactionId) strtoull(row[1], NULL, 10), value_to_lsn(bytes_of(row[2]))};
	review->is_due |= !review->has_run || digest != review->digest ||
					  review->horizons[0].xmin - review->stored_horizon > HORIZON_LIFE;
	review->digest = digest;

	/* A review now would store the same sightings, so they hold up to this horizon too. */
	if (!review->is_due)
		link->state.horizon = review->horizons[0].xmin;
}

void
remote_review_ask(RemoteLink *link)
{
	remote_catalog_ask_digest(remote_link_take(link), link->rules, link->state.tables);
	link->take_answer = take_digest;
}

void
remote_review_feed_history(const RemoteLink *link)
{
	if (link->history)
		table_history_take_sightings(link->history, link->state.tables, !link->review->via_root);
}

/* The digest is older than the catalog that this reads, so a change between them brings another. */
static void
run(RemoteLink *link, XLogRecPtr delivered)
{
	RemoteReview *review = link->review;
	RemoteState *state = &link->state;
	RemoteCatalog *catalog = read_catalog(link);
	List *risks = remote_catalog_risks(link->rules, catalog, !uses_publication(link));

	Assert(!state->missed);
	if (notice_drop(link, &catalog->publication))
		return;
	publish_drop(false);
	refuse_misspelling(link, catalog);
	raise_fatal(risks);
	if (uses_publication(link))
		risks = list_concat(risks, review_publication(link, &catalog));
	state->missed = find_missed(link, catalog);

	/* Mending a fatal risk can wipe out the evidence of the gap, so the gap is stored first. */
	if (state->missed && find_fatal(risks))
		remote_link_commit_state(link);
	raise_fatal(risks);

	state->tables = renew_sightings(link, catalog, delivered, &risks);
	remote_doubt_end_for_relayed(link, catalog);
	risks = list_concat(risks, remote_doubt_risks(link->rules, state));
	state->names = rules_print_names(rules_names(link->rules));
	state->left_out = remote_filter_choose_left_out(link, !review->has_run);
	state->horizon = review->stored_horizon = review->horizons[0].xmin;
	state->publication = uses_publication(link) ? pstrdup(catalog->publication.name) : NULL;
	state->publication_oid = catalog->publication.oid;
	state->publication_trace = catalog->publication.trace;
	remote_link_commit_state(link);

	warn(review, list_concat(risks, remote_doubt_note_routes(link, catalog)));
	review->via_root = uses_publication(link) && catalog->publication.via_root;
	review->has_run = true;
	raise_if_missed(link);
	remote_review_feed_history(link);
}

void
remote_review_run_if_due(RemoteLink *link, XLogRecPtr delivered)
{
	MemoryContext scratch, caller;

	if (!link->review->is_due)
		return;
	link->review->is_due = false;
	scratch = AllocSetContextCreate(CurrentMemoryContext, "review", ALLOCSET_DEFAULT_SIZES);
	caller = MemoryContextSwitchTo(scratch);
	run(link, delivered);
	MemoryContextSwitchTo(caller);
	MemoryContextDelete(scratch);
}

void
remote_review_run(Upstream *upstream, XLogRecPtr delivered)
{
	RemoteLink *link = remote_link_of(upstream);

	raise_if_missed(link);
	remote_review_ask(link);
	remote_link_take(link);
	remote_review_run_if_due(link, delivered);
}

void
remote_review_add_sighting(RemoteLink *link, Sighting *sighting)
{
	link->state.tables = lappend(link->state.tables, sighting);
	remote_link_commit_state(link);
	remote_review_feed_history(link);
	link->review->is_due |= !sighting->ended_lsn;
}

TransactionId
remote_review_horizon_at(const RemoteLink *link, XLogRecPtr lsn)
{
	for (int i = 0; i < HORIZONS; i++)
		if (link->review->horizons[i].lsn <= lsn)
			return link->review->horizons[i].xmin;
	return InvalidTransactionId;
}
