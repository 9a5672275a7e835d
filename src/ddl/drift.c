#include "postgres.h"

#include "storage/lmgr.h"
#include "utils/inval.h"
#include "utils/memutils.h"

#include "table/capture_rules.h"
#include "ddl/drift.h"
#include "store/routes.h"
#include "retention/retention.h"
#include "table/rules.h"
#include "store/sources.h"
#include "ddl/tracking.h"
#include "server/sql.h"

/* The note is a row of no table, later than any version or position, so the history ignores it. */
#define NOTE_VERSION "9223372036854775807"
#define NOTE_ROW "pglsn_kafka.source_history WHERE relid = 0::oid AND version = " NOTE_VERSION

/* Whether a column that the table's records use no longer has the name that the relay reads. */
static bool
has_lost_name(const Description *old, const Description *current, const List *patterns)
{
	Route *route = rules_own_route(old, patterns, sources_recorded);
	ListCell *cell;

	foreach(cell, route ? route_references(route) : NIL)
	{
		const char *name = *(char **) lfirst(cell);

		if (columns_find(old->columns, old->column_count, name) !=
			columns_find(current->columns, current->column_count, name))
			return true;
	}
	return false;
}

static bool
is_other_view(const Description *old, const Description *current)
{
	const ViewQuery *before = old->query, *after = current->query;

	return !before || after->problem ||
		   (description_is_from_same_major(before, after) &&
			(strcmp(before->definition, after->definition) != 0 ||
			 strcmp(before->text, after->text) != 0));
}

/* The native plugin reads a partition's parents from the catalog; wal2json gives only its name. */
static const char *
problem_of(const Description *old, const Description *current, const List *patterns, bool wal2json)
{
	const char *name = description_name(current);

	if (capture_rules_differ(old, current))
		return psprintf(
			"captured table %s was changed unnoticed, so its changes may have been missed", name);
	if (current->query && !sources_is_relayed(old, patterns))
		return NULL;
	if (current->query && is_other_view(old, current))
		return psprintf("view %s or its table was changed unnoticed, so rows may have been sent "
						"under its old definition",
						name);

	/* Retention needs the relay to read the table's inserts, and wal2json finds those by name. */
	if (!sources_is_relayed(old, patterns) && !sources_is_relayed(current, patterns) &&
		!(wal2json && retention_covering(current->table.oid)) &&
		!rules_resolve(sources_lineage(current->table.oid), patterns, current->columns,
					   current->column_count))
		return NULL;
	if (wal2json && current->parent && (!old || old->parent != current->parent) &&
		!rules_is_listed(current, patterns))
		return psprintf("table %s became a partition unnoticed, so its rows may have been missed",
						name);
	if (old && (strcmp(description_name(old), name) != 0 || has_lost_name(old, current, patterns)))
		return psprintf("%s %s or one of its columns was renamed or dropped unnoticed, so its "
						"rows may have been missed",
						description_noun(current), name);
	return NULL;
}

static Drift *
new_drift(Oid table, const char *problem)
{
	Drift *drift = palloc(sizeof(Drift));

	*drift = (Drift){table, problem ? pstrdup(problem) : NULL};
	return drift;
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
	return strcmp(description_print(*old), description_print(*current)) != 0;
}

/*
 * When DDL is followed, a table or view that takes a routed name takes the route with it, and a
 * view that takes a listed name replaces the last one at once. This says why `heir` missed that, or
 * is NULL. `gone` is the recorded one that had the name, if any.
 */
static const char *
problem_of_heir(const Description *heir, const Description *gone, const List *patterns)
{
	Route *route = gone ? gone->route : routes_read_vacant(&heir->table);

	if (route && !route->automatic && !heir->route && route->of_view == (heir->query != NULL) &&
		!route_missing_column(route, heir->columns, heir->column_count))
		return psprintf("%s %s took a routed name unnoticed, so its rows may have been missed",
						description_noun(heir), description_name(heir));
	if (gone && gone->query && heir->query && sources_is_relayed(gone, patterns) &&
		(heir->query->problem || heir->query->table != gone->query->table ||
		 strcmp(heir->query->text, gone->query->text) != 0))
		return psprintf("view %s was made again unnoticed, so rows may have been sent under its "
						"old definition",
						description_name(heir));
	return NULL;
}

/* Heirs come last, since the repair of the one that is gone leaves its route for them. */
static List *
add_heirs(List *drifts, const List *patterns)
{
	ListCell *cell, *other;

	foreach(cell,
			sql("SELECT c.oid, left_by FROM (SELECT schema_name, table_name, 0::oid "
				"  FROM pglsn_kafka.vacant_routes UNION ALL "
				"  SELECT (description->>'schema')::name, (description->>'name')::name, relid "
				"  FROM pglsn_kafka.sources) name (nspname, relname, left_by) "
				"JOIN pg_namespace n USING (nspname) JOIN pg_class c "
				"  ON (c.relnamespace, c.relname) = (n.oid, name.relname) AND c.oid <> left_by"))
	{
		char **row = lfirst(cell);
		const Description *heir = sources_describe(atooid(row[0]));
		const char *problem =
			heir ? problem_of_heir(heir, sources_recorded(atooid(row[1])), patterns) : NULL;

		if (!problem)
			continue;
		foreach(other, drifts)
			if (((Drift *) lfirst(other))->table == heir->table.oid)
				drifts = foreach_delete_current(drifts, other);
		drifts = lappend(drifts, new_drift(heir->table.oid, problem));
	}
	return drifts;
}

/*
 * Looks a second time, to rule out followed DDL that was just committing: its record is visible a
 * moment before our caches hear of it. The table's lock settles that. If the table is busy, fresh
 * caches and an unchanged record do, and only a problem is worth a repair that waits for the lock.
 */
static Drift *
confirm(Oid table, const List *patterns, bool wal2json)
{
	bool is_locked = ConditionalLockRelationOid(table, RowExclusiveLock);
	int64 version = sources_version(table);
	Description *old, *current;
	const char *problem;
	bool is_drift;

	if (is_locked)
		AcceptInvalidationMessages();
	else
		InvalidateSystemCaches();
	is_drift = differs(table, &old, &current);
	problem = is_drift && current ? problem_of(old, current, patterns, wal2json) : NULL;
	if (is_locked)
		UnlockRelationOid(table, RowExclusiveLock);
	else
		is_drift = problem && sources_version(table) == version;
	return is_drift ? new_drift(table, problem) : NULL;
}

List *
drift_find(const List *patterns, bool wal2json)
{
	MemoryContext caller = CurrentMemoryContext;
	MemoryContext scratch = AllocSetContextCreate(caller, "drift", ALLOCSET_DEFAULT_SIZES);
	const char *noted = sql_value(sql("SELECT description->>'problem' FROM " NOTE_ROW));
	List *drifts = NIL;
	ListCell *cell;

	foreach(cell, sources_candidates())
	{
		Oid table = lfirst_oid(cell);
		Description *old, *current;
		const Drift *drift;

		MemoryContextSwitchTo(scratch);
		drift = differs(table, &old, &current) ? confirm(table, patterns, wal2json) : NULL;
		MemoryContextSwitchTo(caller);
		if (drift)
			drifts = lappend(drifts, new_drift(table, drift->problem));
		MemoryContextReset(scratch);
	}
	MemoryContextDelete(scratch);
	drifts = add_heirs(drifts, patterns);
	return noted ? lappend(drifts, new_drift(InvalidOid, noted)) : drifts;
}

bool
drift_note(void)
{
	const char *problem = drift_problem(drift_find(tracking_patterns(), tracking_uses_wal2json()));

	if (problem)
		sql("INSERT INTO pglsn_kafka.source_history (relid, version, commit_lsn, description) "
			"VALUES (0, " NOTE_VERSION ", 'FFFFFFFF/FFFFFFFF', jsonb_build_object('problem', $1)) "
			"ON CONFLICT DO NOTHING",
			problem);
	return problem != NULL;
}

const char *
drift_problem(const List *drifts)
{
	ListCell *cell;

	foreach(cell, drifts)
		if (((Drift *) lfirst(cell))->problem)
			return ((Drift *) lfirst(cell))->problem;
	return NULL;
}

void
drift_repair(const List *drifts)
{
	int64 *versions = palloc(sizeof(int64) * list_length(drifts));
	List *tables = NIL;
	ListCell *cell;

	foreach(cell, drifts)
	{
		Oid table = ((Drift *) lfirst(cell))->table;

		if (!OidIsValid(table))
		{
			sql("DELETE FROM " NOTE_ROW);
			continue;
		}
		LockRelationOid(table, RowExclusiveLock);
		versions[foreach_current_index(cell)] = sources_version(table);
		tables = lappend_oid(tables, table);
	}
	tracking_follow(tables, TRACKING_REPAIR);
	foreach(cell, drifts)
		if (((Drift *) lfirst(cell))->problem && OidIsValid(((Drift *) lfirst(cell))->table))
			sources_add_repair(((Drift *) lfirst(cell))->table,
							   versions[foreach_current_index(cell)]);
}
