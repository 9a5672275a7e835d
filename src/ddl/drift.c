/*
 * The stream tells the relay of each change to a table only if a trigger recorded that change. This
 * is the check that none was missed. table/difference.c compares the descriptions, and this file
 * says which differences can have cost rows here.
 *
 * INVARIANT. The relay reads no row while a difference that can have cost rows is unaccepted. For
 * example, with wal2json:
 *
 *   a migration   disables the triggers, and renames the listed table events to outbox
 *   the hook      of that statement calls drift_note(), and has the relay start again
 *   the relay     finds the note, and is blocked: the rows under "outbox" were not asked for
 *   a person      calls reset_slot(), and drift_repair() records the table under its new name
 */
#include "postgres.h"

#include "storage/lmgr.h"
#include "utils/inval.h"
#include "utils/memutils.h"

#include "ddl/drift.h"
#include "ddl/route_ddl.h"
#include "store/captures.h"
#include "store/routes.h"
#include "store/stale_marks.h"
#include "retention/retention.h"
#include "store/installation.h"
#include "table/difference.h"
#include "table/rules.h"
#include "store/sources.h"
#include "ddl/tracking.h"
#include "server/sql.h"

/* The tables that differed at this process's last drift_note(), until drift_find_at_start(). */
static struct
{
	bool is_fresh;
	List *tables;
} last_noted;

/* Whether the relay reads the table's rows. For retention, wal2json must find them by name. */
static bool
is_read(const Description *old, const Description *current, const List *patterns, bool wal2json)
{
	if (current->query)
		return sources_is_relayed(old, patterns);
	return sources_is_relayed(old, patterns) || sources_is_relayed(current, patterns) ||
		   (wal2json && retention_covering(current->table.oid)) ||
		   rules_resolve(sources_lineage(current->table.oid), patterns, current->columns,
						 current->column_count);
}

/* The native plugin reads a partition's parents from the catalog; wal2json gives only its name. */
static const Problem *
problem_of(const Description *old, const Description *current, const List *patterns, bool wal2json)
{
	Route *route = old ? rules_own_route(old, patterns, sources_recorded) : NULL;
	int costly = DIFFERENCE_CAPTURE;

	if (is_read(old, current, patterns, wal2json))
	{
		costly |= DIFFERENCE_VIEW | DIFFERENCE_NAME | DIFFERENCE_COLUMN;
		if (wal2json && !rules_is_listed(current, patterns))
			costly |= DIFFERENCE_PARENT;
	}
	return difference_explain(difference_find(old, current, route) & costly, current);
}

/* Puts the table last, even if the drift has it already. */
static void
add_table(Drift *drift, Oid table, const Problem *problem)
{
	drift->tables = lappend_oid(list_delete_oid(drift->tables, table), table);
	if (problem)
		drift->costly = list_append_unique_oid(drift->costly, table);
	if (problem && !drift->problem)
		drift->problem = problem_new(problem->code, pstrdup(problem->message));
}

static bool
differs(Oid table, Description **old, Description **current)
{
	*old = sources_recorded(table);
	*current = sources_describe(table);
	if (!*old || !*current)
		return *old || (*current && rules_could_be_relayed(*current, sources_recorded) &&
						!((*current)->query && (*current)->query->problem));
	description_take_past(*current, *old);
	return difference_find(*old, *current, NULL) != 0;
}

/*
 * When DDL is followed, a table or view that takes a routed name takes the route with it, and a
 * view that takes a listed name replaces the last one at once. This says why `heir` missed that, or
 * is NULL. `gone` is the recorded one that had the name, if any.
 */
static const Problem *
problem_of_heir(const Description *heir, const Description *gone, const List *patterns)
{
	Route *route = gone ? gone->route : routes_read_vacant(&heir->table);

	if (route_ddl_would_inherit(heir, route) && !route->automatic)
		return PROBLEM(DDL_UNNOTICED, description_noun(heir), description_name(heir),
					   "took a routed name", "its rows may have been missed");
	if (gone && gone->query && heir->query && sources_is_relayed(gone, patterns) &&
		(heir->query->problem || heir->query->table != gone->query->table ||
		 strcmp(heir->query->text, gone->query->text) != 0))
		return PROBLEM(DDL_UNNOTICED, "view", description_name(heir), "was made again",
					   "rows may have been sent under its old definition");
	return NULL;
}

/* Heirs come last, since the repair of the one that is gone leaves its route for them. */
static void
add_heirs(Drift *drift, const List *patterns)
{
	foreach_row(
		row, sql("SELECT c.oid, left_by FROM (SELECT schema_name, table_name, 0::oid "
				 "  FROM pglsn_kafka.vacant_routes UNION ALL "
				 "  SELECT (description->>'schema')::name, (description->>'name')::name, relid "
				 "  FROM pglsn_kafka.sources) name (nspname, relname, left_by) "
				 "JOIN pg_namespace n USING (nspname) JOIN pg_class c "
				 "  ON (c.relnamespace, c.relname) = (n.oid, name.relname) AND c.oid <> left_by"))
	{
		const Description *heir = sources_describe(atooid(row[0]));
		const Problem *problem =
			heir ? problem_of_heir(heir, sources_recorded(atooid(row[1])), patterns) : NULL;

		if (problem)
			add_table(drift, heir->table.oid, problem);
	}
}

/*
 * Looks a second time, to rule out followed DDL that was just committing: its row in sources is
 * visible a moment before our caches hear of the change. Taking the table's lock waits that out. If
 * the table is busy, fresh caches and an unchanged row in sources show the same. Repairing a busy
 * table means waiting for its lock, so it counts as differing only if it has a problem.
 */
static bool
confirm(Oid table, const List *patterns, bool wal2json, const Problem **problem)
{
	bool is_locked = ConditionalLockRelationOid(table, RowExclusiveLock);
	int64 version = sources_version(table);
	Description *old, *current;
	bool is_drift;

	if (is_locked)
		AcceptInvalidationMessages();
	else
		InvalidateSystemCaches();
	is_drift = differs(table, &old, &current);
	*problem = is_drift && current ? problem_of(old, current, patterns, wal2json) : NULL;
	if (is_locked)
		UnlockRelationOid(table, RowExclusiveLock);
	else
		is_drift = *problem && sources_version(table) == version;
	return is_drift;
}

static Drift
compare(const List *tables, const List *patterns, bool wal2json)
{
	MemoryContext caller = CurrentMemoryContext;
	MemoryContext scratch = AllocSetContextCreate(caller, "drift", ALLOCSET_DEFAULT_SIZES);
	const char *noted = installation_read_unnoticed();
	Drift drift = {0};

	foreach_oid(table, tables)
	{
		Description *old, *current;
		const Problem *problem;
		bool is_drift;

		MemoryContextSwitchTo(scratch);
		is_drift = differs(table, &old, &current) && confirm(table, patterns, wal2json, &problem);
		MemoryContextSwitchTo(caller);
		if (is_drift)
			add_table(&drift, table, problem);
		MemoryContextReset(scratch);
	}
	MemoryContextDelete(scratch);
	add_heirs(&drift, patterns);
	if (noted && !drift.problem)
		drift.problem = problem_new(PROBLEM_DDL_UNNOTICED, noted);
	return drift;
}

Drift
drift_find(const List *patterns, bool wal2json)
{
	return compare(sources_candidates(), patterns, wal2json);
}

Drift
drift_find_at_start(const List *patterns, bool wal2json)
{
	const List *tables = last_noted.is_fresh ? last_noted.tables : sources_candidates();

	last_noted.is_fresh = false;
	return compare(tables, patterns, wal2json);
}

/* The relay may have read these tables' changes wrongly, or not at all. */
static void
mark_captured(const List *costly)
{
	List *tables = NIL;

	foreach_oid(table, costly)
		tables = list_append_unique_oid(tables, captures_find_above(table));
	foreach_oid(table, tables)
		if (OidIsValid(table))
			stale_marks_add(table, STALE_GAP, "it was changed by DDL that went unnoticed");
}

bool
drift_note(void)
{
	Drift drift = drift_find(tracking_patterns(), tracking_uses_wal2json());
	MemoryContext caller = MemoryContextSwitchTo(TopMemoryContext);

	list_free(last_noted.tables);
	last_noted.tables = list_copy(drift.tables);
	last_noted.is_fresh = true;
	MemoryContextSwitchTo(caller);
	mark_captured(drift.costly);
	if (drift.problem && !installation_read_unnoticed())
		installation_write_unnoticed(drift.problem->message);
	return drift.problem != NULL;
}

void
drift_repair(const Drift *drift)
{
	int64 *versions = palloc(sizeof(int64) * list_length(drift->costly));

	foreach_oid(table, drift->tables)
		LockRelationOid(table, RowExclusiveLock);
	foreach_oid(table, drift->costly)
		versions[foreach_current_index(table)] = sources_version(table);
	tracking_follow(drift->tables, TRACKING_REPAIR);
	mark_captured(drift->costly);
	foreach_oid(table, drift->costly)
		sources_add_repair(table, versions[foreach_current_index(table)]);

	/*
	 * Clear the installation's note of unnoticed DDL last. A migration that writes that note
	 * already holds its table's lock, so the other order could deadlock.
	 */
	if (installation_read_unnoticed())
		installation_write_unnoticed(NULL);
}
