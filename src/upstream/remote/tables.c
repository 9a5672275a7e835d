/*
 * Answers the table history's questions about a remote server: the I/O behind its SightingFeed. It
 * gives facts, and route/sighted_tables.c decides what they mean for a row.
 */
#include "postgres.h"

#include "utils/memutils.h"

#include "route/sighted_tables.h"
#include "server/sql.h"
#include "table/stored_json.h"
#include "upstream/remote/catalog.h"
#include "upstream/remote/doubt.h"
#include "upstream/remote/review.h"
#include "upstream/remote/tables.h"
#include "worker/report.h"
#include "worker/worker.h"

#define FIRST_NAP_MS 2
#define LONGEST_NAP_MS 200
#define STALL_US SECONDS(5)

/*
 * The table with OID $1, or if that is 0 with the name $2.$3, and whether it may have changed since
 * transaction $6 wrote a row with the columns $7.
 *
 * Transactions need not commit in the order of their ids. So a change to the table is earlier than
 * the row only if it is below a horizon from before the row's commit: a review's ($4), or that of
 * the slot ($5). A table that is younger than that, and unchanged since it was made, is the row's
 * own unless it was made by a later transaction or has other columns.
 *
 * A partition also counts as changed if a table above it was renamed or detached. Making a table's
 * first partition updates its row in pg_class too, and does not count.
 *
 * Renaming a schema touches none of its tables. So a table that is found by name also counts as
 * changed if its schema may have taken that name from the schema of an outbox ($8): both schemas
 * have changed, and the outbox's has a table of the row's name too.
 */
static const char *const look_up_query =
	"SELECT pg_current_snapshot(), c.oid, relispartition, (nspname, relname) <> ($2, $3) "
	"  OR age(c.xmin) BETWEEN 0 AND horizon AND (NOT c.xmin = " REMOTE_CATALOG_MADE_BY
	"    OR $1::oid = 0 AND (age(c.xmin) < age($6::xid) OR NOT $7::jsonb <@ "
	"      (SELECT jsonb_agg(attname) FROM pg_attribute WHERE attrelid = c.oid))) "
	"  OR $1::oid = 0 AND age(n.xmin) BETWEEN 0 AND horizon AND EXISTS (SELECT FROM pg_class outbox "
	"    JOIN pg_namespace other ON other.oid = outbox.relnamespace "
	"    JOIN pg_class twin ON twin.relnamespace = other.oid AND twin.relname = $3 "
	"    WHERE outbox.oid = ANY ($8::oid[]) AND other.oid <> n.oid "
	"    AND age(other.xmin) BETWEEN 0 AND horizon) "
	"  OR relispartition AND EXISTS (SELECT FROM pg_partition_ancestors(c.oid) "
	"    JOIN pg_class above ON above.oid = relid JOIN pg_type y ON y.oid = above.reltype "
	"    JOIN pg_attribute made ON attrelid = above.oid AND attnum = -1 "
	"    WHERE above.oid <> c.oid AND age(above.xmin) BETWEEN 0 AND horizon "
	"    AND (age(y.xmin) BETWEEN 0 AND horizon AND " REMOTE_CATALOG_WAS_RENAMED
	"      OR NOT above.xmin = made.xmin AND NOT EXISTS (SELECT FROM pg_inherits "
	"        WHERE inhparent = above.oid AND xmin = above.xmin))) "
	"FROM (SELECT least(age($4::xid), (SELECT age(catalog_xmin) FROM pg_replication_slots "
	"  WHERE slot_name = $5))) AS one (horizon) "
	"LEFT JOIN (pg_class c JOIN pg_namespace n ON n.oid = relnamespace) "
	"ON c.oid = coalesce(nullif($1::oid, 0), (SELECT c.oid "
	"  FROM pg_class c JOIN pg_namespace n ON n.oid = relnamespace "
	"  WHERE nspname = $2 AND relname = $3))";

/* A commit is decoded a moment before others see it, and longer if it waits for a standby. */
static void
await_visibility(RemoteLink *link, TransactionId xid)
{
	Connection *connection = remote_link_take(link)->sql;
	Instant since = clock_now();

	for (int nap = FIRST_NAP_MS;; nap = Min(2 * nap, LONGEST_NAP_MS))
	{
		connection_send(connection, "SELECT pg_current_snapshot()");
		if (sighted_tables_snapshot_sees(PQgetvalue(connection_result(connection), 0, 0), xid))
			return;
		if (clock_now() - since > STALL_US)
			report_problem(PROBLEM(REMOTE_COMMIT_INVISIBLE));
		worker_sleep(nap);
	}
}

static char *
print_column_names(const RowShape *shape)
{
	StringInfoData json;
	List *names = NIL;

	for (int i = 0; i < shape->column_count; i++)
		names = lappend(names, shape->columns[i].name);
	initStringInfo(&json);
	stored_json_append_names(&json, names);
	return json.data;
}

/* Sets *may_be_relayed if the table is a partition, or one that the relay has sighted. */
static Finding
read_fate(RemoteLink *link, const RowShape *shape, HistoryPosition position, bool *may_be_relayed)
{
	const TableName *table = shape->lineage;
	char **row = linitial(connection_query(
		remote_link_take(link)->sql, look_up_query, OID_TEXT(table->oid), table->schema,
		table->name, OID_TEXT(remote_review_horizon_at(link, position.commit_lsn)), link->slot,
		OID_TEXT(position.xid), print_column_names(shape),
		remote_catalog_owner_oids(link->state.tables)));

	*may_be_relayed =
		row[1] && (sql_is_true(row[2]) || sighting_find(link->state.tables, atooid(row[1])));
	return (Finding){!row[1]			   ? FATE_GONE
					 : sql_is_true(row[3]) ? FATE_CHANGED
										   : FATE_AS_IT_WAS,
					 row[0]};
}

/*
 * A review that does not take a table proves something only if the table was still as it was then.
 * So the fate is read again after it. Otherwise this could happen: the row's partition is found as
 * it was, a migration detaches it, the review misses it, and its row is passed over.
 */
static Finding
look_up(void *context, const RowShape *shape, HistoryPosition position)
{
	RemoteLink *link = context;
	bool may_be_relayed;
	Finding finding;

	await_visibility(link, position.xid);
	finding = read_fate(link, shape, position, &may_be_relayed);
	if (finding.fate == FATE_AS_IT_WAS && !may_be_relayed &&
		!rules_take(link->rules, shape->lineage, shape->columns, shape->column_count))
		return finding;
	remote_review_run(&link->upstream, InvalidXLogRecPtr);

	/* The first snapshot stays, since the review knows only of the transactions that it sees. */
	if (finding.fate == FATE_AS_IT_WAS)
		finding.fate = read_fate(link, shape, position, &may_be_relayed).fate;
	return finding;
}

/* If a review has seen the table since, this sighting only fills the stretch before that. */
static void
remember(void *context, const RowShape *shape, HistoryPosition position)
{
	RemoteLink *link = context;
	const Sighting *later = sighting_find(link->state.tables, shape->lineage->oid);
	Description table = {
		*shape->lineage, .column_count = shape->column_count, .columns = shape->columns,
		.route = rules_take(link->rules, shape->lineage, shape->columns, shape->column_count)};

	remote_review_add_sighting(
		link, &(Sighting){&table, table.table, .is_owner = true,
						  .began_lsn = position.commit_lsn - 1, .named_lsn = PG_UINT64_MAX,
						  .ended_lsn = later ? Max(later->began_lsn, position.commit_lsn) : 0});
}

/* A relayed table's row under another name is better held for a person than made a dead letter. */
static void
approve(void *context, const RowShape *shape, HistoryPosition position, const Route *route)
{
	RemoteLink *link = context;

	if (!route || (route->fault && sighting_find(link->state.tables, shape->lineage->oid)))
		remote_doubt_check(link, shape, position.commit_lsn);
	else if (route->automatic)
		remote_doubt_check_listed(link, shape);
}

TableHistory *
remote_tables_open_history(Upstream *upstream, XLogRecPtr position)
{
	RemoteLink *link = remote_link_of(upstream);
	SightingFeed *feed = palloc(sizeof(SightingFeed));

	*feed = (SightingFeed){link, look_up, remember, approve};
	link->history = table_history_create(link->rules, feed);
	remote_review_feed_history(link);
	return link->history;
}

Oid
remote_tables_base_type(Upstream *upstream, Oid type)
{
	RemoteLink *link = remote_link_of(upstream);
	MemoryContext caller;
	Oid base;

	for (int i = 0; i < list_length(link->base_types); i += 2)
		if (list_nth_oid(link->base_types, i) == type)
			return list_nth_oid(link->base_types, i + 1);
	if (!OidIsValid(base = remote_catalog_base_type(remote_link_take(link), type)))
		return InvalidOid;
	caller = MemoryContextSwitchTo(TopMemoryContext);
	link->base_types = lappend_oid(lappend_oid(link->base_types, type), base);
	MemoryContextSwitchTo(caller);
	return base;
}
