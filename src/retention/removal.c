/*
 * Retention must never be what an application waits for, or the cause of its deadlock. So each lock
 * here is only tried, or awaited for milliseconds, and a failure is left to the next pass.
 */
#include "postgres.h"

#include "access/htup_details.h"
#include "access/relation.h"
#include "catalog/partition.h"
#include "catalog/pg_partitioned_table.h"
#include "catalog/pg_trigger.h"
#include "catalog/pg_type.h"
#include "executor/spi.h"
#include "miscadmin.h"
#include "storage/lmgr.h"
#include "utils/array.h"
#include "utils/builtins.h"
#include "utils/guc.h"
#include "utils/lsyscache.h"
#include "utils/rel.h"
#include "utils/snapmgr.h"
#include "utils/syscache.h"
#include "utils/timeout.h"

#include "catalog/lookup.h"
#include "server/problem.h"
#include "server/sql.h"
#include "store/sources.h"
#include "retention/removal.h"

#define STATEMENT_TIMEOUT_MS 5000

/* Far below deadlock_timeout, so that the application is not the one to give way. */
#define DELETE_LOCK_TIMEOUT "50ms"

/* Writers would queue behind these locks, so they are only tried. */
#define DROP_LOCK_TIMEOUT "1ms"
#define DROP_TRIES 25
#define DROP_TRY_US 4000

/* How much of a partition is read between two looks for a writer that waits for it. */
#define PAGES_UNWATCHED 16

static void
run(const char *statement)
{
	if (SPI_execute(statement, false, 0) < 0)
		PROBLEM_RAISE(RETENTION_SQL_FAILED, "run a statement");
}

static SavedRole
become_owner(Oid owner, const char *lock_timeout)
{
	SavedRole saved = sql_assume_role(owner);

	set_config_option("lock_timeout", lock_timeout, PGC_USERSET, PGC_S_SESSION, GUC_ACTION_SAVE,
					  true, 0, false);
	enable_timeout_after(STATEMENT_TIMEOUT, STATEMENT_TIMEOUT_MS);

	/*
	 * A deferred trigger would fire at the commit, when we are a superuser again, so the server
	 * refuses to defer one in a restricted operation.
	 */
	run("SET CONSTRAINTS ALL IMMEDIATE");
	return saved;
}

static void
become_self(SavedRole saved)
{
	CHECK_FOR_INTERRUPTS();
	disable_timeout(STATEMENT_TIMEOUT, false);
	sql_resume_role(saved);
}

void
retention_removal_lock(Oid table, LOCKMODE mode)
{
	if (!ConditionalLockRelationOid(table, mode))
		PROBLEM_RAISE(RETENTION_AWAITS_LOCK, lookup_name(table));
}

Relation
retention_removal_open(Oid source, Oid member, LOCKMODE mode)
{
	Relation relation;

	retention_removal_lock(member, mode);
	if (!(relation = try_relation_open(member, NoLock)))
		return NULL;
	if (member == source || (relation->rd_rel->relispartition &&
							 list_member_oid(get_partition_ancestors(member), source)))
		return relation;
	relation_close(relation, NoLock);
	return NULL;
}

/* Whether a DELETE that names the table does more than one that names a partition of it. */
static bool
has_delete_hooks(Relation table)
{
	const TriggerDesc *triggers = table->trigdesc;

	return table->rd_rules ||
		   (table->rd_rel->relrowsecurity && table->rd_rel->relforcerowsecurity) ||
		   (triggers &&
			(triggers->trig_delete_before_statement || triggers->trig_delete_after_statement));
}

static bool
source_has_delete_hooks(Oid source)
{
	Relation table = relation_open(source, NoLock);
	bool has = has_delete_hooks(table);

	relation_close(table, NoLock);
	return has;
}

/*
 * The table to name in the DELETE. A DELETE on a partitioned table probes each of its partitions,
 * so the source is named only if its own rules, policies or statement triggers must apply.
 */
static char *
delete_target(Oid source, Oid member)
{
	Relation table;

	if (member == source || !source_has_delete_hooks(source))
		return psprintf("ONLY %s", lookup_name(member));

	/*
	 * Planning a DELETE on the source runs every partition's index expressions, so check them all.
	 */
	foreach_oid(oid, lookup_members(source, NoLock))
		if ((table = retention_removal_open(source, oid, RowExclusiveLock)))
		{
			retention_check_member(source, table);
			relation_close(table, NoLock);
		}
	table = relation_open(source, NoLock);
	retention_check_deletion(table);
	relation_close(table, NoLock);
	return lookup_name(source);
}

/*
 * Rows are named by ctid. The scan's snapshot keeps vacuum from giving a ctid to another row. The
 * test of xmin is for a row that is updated meanwhile: the server would follow it to its new
 * version, and delete that without comparing the ctid again.
 */
uint64
retention_removal_delete(Oid source, const RowScan *scan)
{
	int count = (int) scan->found, writer_count = 0;
	Datum *places = palloc(sizeof(Datum) * count);
	Datum *writers = palloc(sizeof(Datum) * count);
	Oid types[] = {TIDARRAYOID, XIDARRAYOID, OIDOID};
	Datum values[lengthof(types)];
	const char *statement;
	SavedRole saved;
	uint64 deleted;

	Assert(scan->cutoff && count <= scan->room);
	for (int i = 0; i < count; i++)
	{
		places[i] = PointerGetDatum(&scan->places[i]);
		if (i == 0 || scan->writers[i] != scan->writers[i - 1])
			writers[writer_count++] = TransactionIdGetDatum(scan->writers[i]);
	}
	values[0] = PointerGetDatum(
		construct_array(places, count, TIDOID, sizeof(ItemPointerData), false, TYPALIGN_SHORT));
	values[1] = PointerGetDatum(
		construct_array(writers, writer_count, XIDOID, sizeof(TransactionId), true, TYPALIGN_INT));
	values[2] = ObjectIdGetDatum(RelationGetRelid(scan->table));
	statement =
		psprintf("DELETE FROM %s WHERE ctid = ANY ($1) AND xmin = ANY ($2) AND tableoid = $3",
				 delete_target(source, RelationGetRelid(scan->table)));

	/* A generic plan, since a planner that knew the number of ctids would read the whole table. */
	saved = become_owner(scan->table->rd_rel->relowner, DELETE_LOCK_TIMEOUT);
	if (SPI_execute_snapshot(
			SPI_prepare_cursor(statement, lengthof(types), types, CURSOR_OPT_GENERIC_PLAN), values,
			NULL, scan->snapshot, InvalidSnapshot, false, true, 0) < 0)
		PROBLEM_RAISE(RETENTION_SQL_FAILED, "delete rows");
	deleted = SPI_processed;
	become_self(saved);
	return deleted;
}

/* The first value of a range partition's upper bound, or NULL. */
static const Const *
upper_bound(Oid partition)
{
	HeapTuple tuple = SearchSysCacheCopy1(RELOID, ObjectIdGetDatum(partition));
	bool is_null = true;
	Datum node = tuple ? SysCacheGetAttr(RELOID, tuple, Anum_pg_class_relpartbound, &is_null) : 0;
	const PartitionBoundSpec *bound = is_null ? NULL : stringToNode(TextDatumGetCString(node));

	if (!bound || !bound->upperdatums)
		return NULL;
	return (Const *) linitial_node(PartitionRangeDatum, bound->upperdatums)->value;
}

bool
retention_removal_is_past(const Retention *retention, Oid member)
{
	const Const *bound =
		retention->time_column && member != retention->source ? upper_bound(member) : NULL;
	List *above = bound ? get_partition_ancestors(member) : NIL;
	HeapTuple tuple =
		above ? SearchSysCacheCopy1(PARTRELID, ObjectIdGetDatum(linitial_oid(above))) : NULL;
	Form_pg_partitioned_table key;
	TimeColumn column;
	int64 end;

	if (!tuple)
		return false;
	key = (Form_pg_partitioned_table) GETSTRUCT(tuple);
	column = retention_time_column(retention, key->partrelid);
	if (key->partattrs.values[0] != column.number)
		return false;
	end = retention_scan_time(column.type, bound->constvalue);

	/* The bound's own day is not in the range, unless a second column decides. */
	if (column.type == DATEOID && key->partnatts == 1 && end != TIME_NEVER && end != TIME_ALWAYS)
		end -= USECS_PER_DAY;
	return end < retention_scan_limit(column.type, &retention->keep);
}

/* One attempt to drop a partition. */
typedef struct Drop
{
	const Retention *retention;
	const Cutoff *cutoff;
	List *members;		/* Relations: the partition and those below it, locked against writers */
	bool has_effects;	/* deleting a row does more than remove it, which a DROP would not */
	bool is_referenced; /* by a foreign key */
	int64 rows;
} Drop;

static bool
is_awaited(const Drop *drop)
{
	foreach_ptr(RelationData, member, drop->members)
		if (LockHasWaitersRelation(member, ShareLock))
			return true;
	return false;
}

static bool
open_members(Drop *drop, Oid partition)
{
	Oid source = drop->retention->source;
	List *pending = list_make1_oid(partition);

	for (int i = 0; i < list_length(pending); i++)
	{
		Relation member = retention_removal_open(source, list_nth_oid(pending, i), ShareLock);
		const TriggerDesc *triggers;

		if (!member)
			return false;
		drop->members = lappend(drop->members, member);
		if (member->rd_rel->relkind == RELKIND_FOREIGN_TABLE)
			return false;
		retention_check_member(source, member);
		pending = list_concat_unique_oid(pending, lookup_members(member->rd_id, NoLock));
		drop->has_effects |= has_delete_hooks(member);

		/* A captured table's topic must get a delete for each row, and a DROP writes none. */
		drop->has_effects |= description_find_captured(sources_lineage(member->rd_id)) != NULL;
		triggers = member->trigdesc;
		for (int t = 0; triggers && t < triggers->numtriggers; t++)
			if (TRIGGER_FOR_DELETE(triggers->triggers[t].tgtype))
			{
				drop->has_effects = true;
				drop->is_referenced |= OidIsValid(triggers->triggers[t].tgconstrrelid);
			}
	}
	return true;
}

/* Counts the member's rows. Also false as soon as a writer is waiting for the partition. */
static bool
may_all_rows_go(Drop *drop, Relation member)
{
	RowScan scan = retention_scan_begin(drop->retention, member, drop->cutoff);
	BlockNumber end = RelationGetNumberOfBlocks(member);
	bool may_go = true;
	ItemPointerData next;

	Assert(drop->cutoff && !drop->retention->stop);
	scan.strategy = GetAccessStrategy(BAS_BULKREAD);
	ItemPointerSet(&next, 0, FirstOffsetNumber);
	while (may_go && ItemPointerGetBlockNumber(&next) < end)
	{
		retention_scan_read(&scan, &next,
							Min(end, ItemPointerGetBlockNumber(&next) + PAGES_UNWATCHED));
		may_go = scan.kept == 0 && !(drop->has_effects && scan.found > 0) && !is_awaited(drop);
	}
	drop->rows += scan.found;
	retention_scan_end(&scan);
	return may_go;
}

/* Takes all the locks or none. */
static bool
try_to_lock_out(const List *tables)
{
	int taken = 0;

	while (taken < list_length(tables) &&
		   ConditionalLockRelationOid(list_nth_oid(tables, taken), AccessExclusiveLock))
		taken++;
	if (taken == list_length(tables))
		return true;
	while (taken > 0)
		UnlockRelationOid(list_nth_oid(tables, --taken), AccessExclusiveLock);
	return false;
}

static void
lock_out(const Drop *drop, Oid partition, Oid parent)
{
	Oid default_partition = get_default_partition_oid(parent);
	List *tables = list_make1_oid(parent);

	if (OidIsValid(default_partition))
		tables = lappend_oid(tables, default_partition);
	foreach_ptr(RelationData, member, drop->members)
		tables = lappend_oid(tables, RelationGetRelid(member));
	for (int tries = 1; !try_to_lock_out(tables); tries++)
	{
		if (tries == DROP_TRIES || is_awaited(drop))
			PROBLEM_RAISE(PARTITION_IN_USE, lookup_name(partition), lookup_name(parent));
		pg_usleep(DROP_TRY_US);
		CHECK_FOR_INTERRUPTS();
	}
}

int64
retention_removal_drop(const Retention *retention, Oid partition, const Cutoff *cutoff)
{
	Drop drop = {retention, cutoff, .has_effects = source_has_delete_hooks(retention->source)};
	bool may_go = open_members(&drop, partition) && retention_removal_is_past(retention, partition);
	const Retention *latest = retention_find(retention->source);
	Oid parent = InvalidOid, owner = InvalidOid;
	SavedRole saved;
	const char *name;

	/*
	 * Just before those locks, a table with rows may have been attached below the partition, which
	 * stopped the term.
	 */
	may_go = may_go && latest && !latest->stop;
	foreach_ptr(RelationData, member, drop.members)
		if (may_go && member->rd_rel->relkind == RELKIND_RELATION)
			may_go = may_all_rows_go(&drop, member);
	if (may_go)
	{
		owner = ((Relation) linitial(drop.members))->rd_rel->relowner;
		parent = get_partition_parent(partition, false);
		lock_out(&drop, partition, parent);
	}
	foreach_ptr(RelationData, member, drop.members)
		relation_close(member, NoLock);
	if (!may_go)
		return -1;
	name = lookup_name(partition);
	saved = become_owner(owner, DROP_LOCK_TIMEOUT);
	if (drop.is_referenced)
		run(psprintf("ALTER TABLE %s DETACH PARTITION %s", lookup_name(parent), name));
	run(psprintf("DROP TABLE %s", name));
	become_self(saved);
	return drop.rows;
}
