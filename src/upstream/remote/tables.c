#include "postgres.h"

#include "access/transam.h"
#include "utils/builtins.h"
#include "utils/memutils.h"

#include "table/rules.h"
#include "upstream/remote/doubt.h"
#include "upstream/remote/tables.h"
#include "upstream/remote/link.h"
#include "upstream/remote/review.h"
#include "worker/report.h"
#include "worker/worker.h"
#include "server/sql.h"
#include "server/problem.h"

#define FIRST_NAP_MS 2
#define LONGEST_NAP_MS 200
#define STALL_US SECONDS(5)

static struct
{
	XLogRecPtr commit_lsn; /* of the transaction being read */
	TransactionId xid;

	/* The answers so far hold up to this commit, and for those that this snapshot sees, if any. */
	XLogRecPtr valid_until;
	char *snapshot;
} place = {.valid_until = PG_UINT64_MAX};

/* The text is xmin:xmax:running,running,... */
static bool
snapshot_sees(const char *snapshot, TransactionId xid)
{
	char *at = strchr(snapshot, ':');

	if (!TransactionIdPrecedes(xid, (TransactionId) strtoull(at + 1, &at, 10)))
		return false;
	while (at[0] && at[1])
		if ((TransactionId) strtoull(at + 1, &at, 10) == xid)
			return false;
	return true;
}

bool
remote_lineage_begin(const Change *begin)
{
	bool is_stale = begin->lsn > place.valid_until || begin->lsn < place.commit_lsn ||
					(place.snapshot && !snapshot_sees(place.snapshot, begin->xid));

	place.commit_lsn = begin->lsn;
	place.xid = begin->xid;
	if (!is_stale)
		return false;
	place.valid_until = PG_UINT64_MAX;
	if (place.snapshot)
		pfree(place.snapshot);
	place.snapshot = NULL;
	return true;
}

static bool
is_before(XLogRecPtr lsn)
{
	if (place.commit_lsn <= lsn)
		place.valid_until = Min(place.valid_until, lsn);
	return place.commit_lsn <= lsn;
}

/* A table that is known by its OID alone may have been a scratch copy before it got its name. */
static bool
may_be(const KnownTable *known, const TableName *table)
{
	bool has_name = table_names_equal(&known->description->table, table);

	if (OidIsValid(table->oid) ? table->oid != known->description->table.oid : !has_name)
		return false;
	return (!known->ended_lsn || is_before(known->ended_lsn)) &&
		   (has_name || !known->is_owner || !is_before(known->began_lsn));
}

static List *
find_known(const RowShape *shape)
{
	List *found = NIL;
	ListCell *cell;

	foreach(cell, remote_link->state.tables)
		if (may_be(lfirst(cell), shape->lineage))
			found = lappend(found, lfirst(cell));
	return found;
}

static bool
fits(Route *route, const RowShape *shape)
{
	return !route_missing_column(route, shape->columns, shape->column_count);
}

static bool
has_columns_of(const Description *table, const RowShape *shape)
{
	int count = 0;

	for (int i = 0; i < table->column_count; i++)
		count += table->columns[i].name != NULL;
	for (int i = 0; i < shape->column_count; i++)
		if (!description_column(table, shape->columns[i].name))
			return false;
	return count == shape->column_count;
}

static Route *
present_route(const TableName *listed_as, const RowShape *shape)
{
	Route *route = remote_rules_route(remote_link->rules, listed_as);

	return route ? route
				 : remote_rules_standard(remote_link->rules, shape->columns, shape->column_count);
}

static int
likeness(const KnownTable *known, const RowShape *shape)
{
	return 2 * has_columns_of(known->description, shape) + known->is_partitioned;
}

/* A row with an OID is of another table than any that is known, so it could only be a partition. */
static bool
could_stand_for(const KnownTable *known, const RowShape *shape)
{
	return known->is_owner && (!OidIsValid(shape->lineage->oid) ||
							   (known->is_partitioned && !remote_review_is_via_root()));
}

/* Whether it could be a partition by the next transaction, if only of an outbox that is new. */
static bool
may_be_attached(const RowShape *shape)
{
	ListCell *cell;

	foreach(cell, remote_review_is_via_root() ? NIL : remote_link->state.tables)
	{
		const KnownTable *known = lfirst(cell);

		if (known->is_owner && fits(present_route(&known->listed_as, shape), shape))
			return true;
	}
	return false;
}

/* The relayed table that this one is likeliest to be under another name, or a partition of. */
static const KnownTable *
find_lookalike(const RowShape *shape)
{
	const KnownTable *found = NULL;
	ListCell *cell;

	foreach(cell, remote_link->state.tables)
	{
		const KnownTable *known = lfirst(cell);

		if (!could_stand_for(known, shape) || !fits(present_route(&known->listed_as, shape), shape))
			continue;
		if (!found || likeness(known, shape) > likeness(found, shape))
			found = known;
	}
	return found;
}

typedef enum Finding
{
	FOUND_GONE,
	FOUND_CHANGED, /* since the row was written, perhaps by being detached */
	FOUND_AS_IT_WAS
} Finding;

/* A commit is decoded a moment before others see it, and longer if it waits for a standby. */
static void
await_visibility(void)
{
	Connection *connection = remote_link_take(remote_link)->sql;
	Instant since = clock_now();

	for (int nap = FIRST_NAP_MS;; nap = Min(2 * nap, LONGEST_NAP_MS))
	{
		connection_send(connection, "SELECT pg_current_snapshot()");
		if (snapshot_sees(PQgetvalue(connection_result(connection), 0, 0), place.xid))
			return;
		if (clock_now() - since > STALL_US)
			report_problem(PROBLEM(REMOTE_COMMIT_INVISIBLE));
		worker_sleep(nap);
	}
}

/*
 * Transactions need not commit in the order of their ids. So a change of the table is earlier than
 * the row only if it is older than a horizon from before the row's commit: a review's, or the
 * slot's.
 */
static Finding
look_up(const RowShape *shape)
{
	const TableName *table = shape->lineage;
	char **row;

	await_visibility();
	row = linitial(connection_query(
		remote_link_take(remote_link)->sql,
		"SELECT pg_current_snapshot(), c.oid, relispartition, "
		"  NOT c.xmin = " REMOTE_CATALOG_MADE_BY
		" AND age(c.xmin) BETWEEN 0 AND least(age($4::xid), "
		"    (SELECT age(catalog_xmin) FROM pg_replication_slots WHERE slot_name = $5)) "
		"FROM (SELECT) AS one "
		"LEFT JOIN pg_class c ON c.oid = coalesce(nullif($1::oid, 0), (SELECT c.oid "
		"  FROM pg_class c JOIN pg_namespace n ON n.oid = relnamespace "
		"  WHERE nspname = $2 AND relname = $3))",
		OID_TEXT(table->oid), table->schema, table->name,
		OID_TEXT(remote_review_horizon_at(place.commit_lsn)), remote_link->slot));
	if (!row[1])
		return FOUND_GONE;
	if (sql_is_true(row[2]) || remote_state_find(&remote_link->state, atooid(row[1])))
		remote_review_run(InvalidXLogRecPtr);
	else if (!place.snapshot && may_be_attached(shape))
		place.snapshot = MemoryContextStrdup(TopMemoryContext, row[0]);
	return sql_is_true(row[3]) && !sql_is_true(row[2]) ? FOUND_CHANGED : FOUND_AS_IT_WAS;
}

static Route *
doubtful_route(const RowShape *shape, Finding finding)
{
	const KnownTable *alike = finding != FOUND_AS_IT_WAS ? find_lookalike(shape) : NULL;
	Route *route;

	if (!alike || !has_columns_of(alike->description, shape) ||
		(finding == FOUND_CHANGED && !alike->is_partitioned))
		return NULL;
	if (finding == FOUND_CHANGED)
		place.valid_until = place.commit_lsn;
	route = palloc(sizeof(Route));
	*route = *present_route(&alike->listed_as, shape);
	route->fault =
		psprintf("its table has been %s since, so it may or may not have been %s%s. Retry this "
				 "if the row is an event, and delete it if not",
				 finding == FOUND_GONE ? "dropped or renamed" : "changed",
				 alike->is_partitioned ? "a partition of " : "",
				 quote_qualified_identifier(alike->listed_as.schema, alike->listed_as.name));
	return route;
}

/* After a migration the backlog has rows with the old columns, which an earlier route may fit. */
static Route *
choose_route(const RowShape *shape, Route *present, const List *known)
{
	ListCell *cell;

	if (fits(present, shape))
		return present;
	foreach(cell, known)
	{
		Route *earlier = ((const KnownTable *) lfirst(cell))->description->route;

		if (earlier->automatic)
			earlier =
				remote_rules_standard(remote_link->rules, shape->columns, shape->column_count);
		if (fits(earlier, shape))
			return earlier;
	}
	problem_raise(problem_hint(
		PROBLEM(ROW_LACKS_COLUMN,
				quote_qualified_identifier(shape->lineage->schema, shape->lineage->name),
				route_missing_column(present, shape->columns, shape->column_count)),
		"Name the columns that it has with pglsn_kafka.add_remote_route(), or take it "
		"out of pglsn_kafka.tables."));
}

List *
remote_lineage_of(const RowShape *shape)
{
	const TableName *name = shape->lineage;
	Route *route = remote_rules_route(remote_link->rules, name);
	List *known = find_known(shape);
	Finding finding = FOUND_AS_IT_WAS;
	Description *table;

	/* Whatever its name and columns, since a migration may have changed both. */
	if (!known && !route)
	{
		finding = look_up(shape);
		known = find_known(shape);
	}
	if (!route && known)
		route = present_route(&((const KnownTable *) linitial(known))->listed_as, shape);
	if (!route)
		route = remote_rules_take(remote_link->rules, name, shape->columns, shape->column_count);
	if (!(route = route ? choose_route(shape, route, known) : doubtful_route(shape, finding)))
	{
		remote_doubt_check(shape, place.commit_lsn);
		return NIL;
	}
	if (route->automatic)
		remote_doubt_check_listed(shape);
	table = palloc0(sizeof(Description));
	if (known)
		*table = *((const KnownTable *) linitial(known))->description;
	table->table = *name;
	table->route = route;
	return list_make1(table);
}

Oid
remote_lineage_base_type(Oid type)
{
	static List *types, *bases;
	MemoryContext caller;
	Oid base;

	for (int i = 0; i < list_length(types); i++)
		if (list_nth_oid(types, i) == type)
			return list_nth_oid(bases, i);
	if (!OidIsValid(base = remote_catalog_base_type(remote_link_take(remote_link), type)))
		return InvalidOid;
	caller = MemoryContextSwitchTo(TopMemoryContext);
	types = lappend_oid(types, type);
	bases = lappend_oid(bases, base);
	MemoryContextSwitchTo(caller);
	return base;
}
