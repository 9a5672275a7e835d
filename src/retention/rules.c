/*
 * The worker deletes as the table's owner, with the owner's triggers and foreign keys in force.
 * Most rules here keep those from removing undelivered events, or from lending one role's rights to
 * another.
 */
#include "postgres.h"

#include "access/htup_details.h"
#include "catalog/pg_am.h"
#include "catalog/pg_proc.h"
#include "catalog/pg_trigger.h"
#include "catalog/pg_type.h"
#include "executor/executor.h"
#include "miscadmin.h"
#include "utils/builtins.h"
#include "utils/lsyscache.h"
#include "utils/rel.h"
#include "utils/syscache.h"

#include "catalog/lookup.h"
#include "retention/rules.h"
#include "table/rules.h"
#include "store/sources.h"
#include "settings/settings.h"
#include "server/problem.h"
#include "server/sql.h"

#define MOST_YEARS 1000

bool
retention_is_relayed(Oid table, const List *patterns)
{
	const Description *description = sources_describe(table);

	return rules_is_relayed(description, patterns, sources_describe) ||
		   sources_has_relayed_view(description, patterns);
}

void
retention_validate(const Retention *retention)
{
	const Interval *keep = &retention->keep;
	double days = keep->month * DAYS_PER_YEAR / MONTHS_PER_YEAR + keep->day +
				  (double) keep->time / (double) USECS_PER_DAY;
	bool is_view = get_rel_relkind(retention->source) == RELKIND_VIEW;

	if (is_view || !sources_describe(retention->source))
		problem_raise_hint(PROBLEM(RETENTION_IMPOSSIBLE, lookup_name(retention->source)), "%s",
						   is_view
							   ? "It is a view. Name its table."
							   : "Name an ordinary or partitioned table that is not temporary.");
	if (keep->month < 0 || keep->day < 0 || keep->time < 0 || days > MOST_YEARS * DAYS_PER_YEAR)
		PROBLEM_RAISE(KEEP_OUT_OF_RANGE, MOST_YEARS);
	if (!retention->time_column && days > 0)
		PROBLEM_RAISE(KEEP_NEEDS_COLUMN);
}

TimeColumn
retention_time_column(const Retention *retention, Oid table)
{
	const Description *description;
	const RowColumn *column;

	if (!retention->time_column)
		return (TimeColumn){0};
	description = sources_describe(table);
	column = description ? description_column(description, retention->time_column) : NULL;
	if (!column)
		PROBLEM_RAISE(TIME_COLUMN_MISSING, lookup_name(table), retention->time_column);
	if (column->type != TIMESTAMPTZOID && column->type != TIMESTAMPOID && column->type != DATEOID &&
		column->type != INT8OID)
		PROBLEM_RAISE(TIME_COLUMN_MISTYPED, retention->time_column, lookup_name(table));
	return (TimeColumn){(AttrNumber) (column - description->columns + 1), column->type};
}

void
retention_check_member(Oid source, Relation member)
{
	const char *name = lookup_name(RelationGetRelid(member));
	Oid owner = lookup_owner(source);

	/* Either owner's triggers would otherwise run with the rights of the other. */
	if (member->rd_rel->relowner != owner)
		problem_raise_hint(PROBLEM(PARTITION_OF_OTHER_OWNER, name, lookup_name(source)),
						   "Run ALTER TABLE %s OWNER TO %s.", name,
						   quote_identifier(GetUserNameFromId(owner, false)));
	if (member->rd_rel->relpersistence != RELPERSISTENCE_PERMANENT)
		problem_raise_hint(PROBLEM(RETENTION_UNLOGGED, name), "Run ALTER TABLE %s SET LOGGED.",
						   name);
	if (member->rd_rel->relkind == RELKIND_RELATION && member->rd_rel->relam != HEAP_TABLE_AM_OID)
		PROBLEM_RAISE(RETENTION_NEEDS_HEAP, name);
}

List *
retention_cascades(Oid table)
{
	return sql_oids(
		sql("WITH RECURSIVE link AS (SELECT conrelid, confrelid FROM pg_constraint "
			"  WHERE contype = 'f' AND confdeltype = 'c'), "
			"reached AS (SELECT conrelid FROM link WHERE confrelid = $1::oid UNION "
			"  SELECT l.conrelid FROM link l JOIN reached r ON l.confrelid = r.conrelid) "
			"SELECT conrelid FROM reached ORDER BY 1",
			OID_TEXT(table)));
}

/*
 * Whoever is granted TRIGGER or REFERENCES on a superuser's table could have a superuser run their
 * code. The catalog does not say who wrote a trigger's condition.
 */
static bool
may_run_others_code(const Trigger *trigger)
{
	HeapTuple function = SearchSysCacheCopy1(PROCOID, ObjectIdGetDatum(trigger->tgfoid));

	return trigger->tgqual || !function ||
		   !superuser_arg(((Form_pg_proc) GETSTRUCT(function))->proowner) ||
		   (OidIsValid(trigger->tgconstrrelid) &&
			!superuser_arg(lookup_owner(trigger->tgconstrrelid)));
}

static void
refuse_superuser(Relation member, const char *culprit)
{
	if (superuser_arg(member->rd_rel->relowner))
		PROBLEM_RAISE(DELETE_AS_SUPERUSER, lookup_name(RelationGetRelid(member)), culprit);
}

/* A table that a foreign key's action would change, and on which another role may have code. */
static char *
reached_with_others_code(Oid table)
{
	return sql_value(sql(
		"WITH RECURSIVE link AS (SELECT conrelid, confrelid FROM pg_constraint WHERE contype = 'f' "
		"  AND (confdeltype IN ('c', 'n', 'd') OR confupdtype IN ('c', 'n', 'd'))), "
		"reached AS (SELECT conrelid FROM link WHERE confrelid = $1::oid UNION "
		"  SELECT l.conrelid FROM link l JOIN reached r ON l.confrelid = r.conrelid), "
		"other AS (SELECT oid FROM pg_roles WHERE NOT rolsuper) "
		"SELECT c.oid::regclass FROM reached JOIN pg_class c ON c.oid = conrelid "
		"WHERE relowner IN (TABLE other) OR EXISTS (SELECT FROM pg_trigger "
		"  JOIN pg_proc p ON p.oid = tgfoid WHERE tgrelid = c.oid AND tgenabled <> 'D' "
		"  AND (tgqual IS NOT NULL OR proowner IN (TABLE other)))",
		OID_TEXT(table)));
}

static void
check_cascades(Relation member)
{
	Oid table = RelationGetRelid(member);
	List *reached = retention_cascades(table);
	List *patterns = reached ? table_list_parse(settings_for_database()->tables) : NIL;
	const char *culprit;

	foreach_oid(other, reached)
	{
		const char *name = lookup_name(other);

		if (retention_is_relayed(other, patterns))
			PROBLEM_RAISE(CASCADE_TO_OUTBOX, lookup_name(table), name);
	}
	if (superuser_arg(member->rd_rel->relowner) && (culprit = reached_with_others_code(table)))
		refuse_superuser(member, psprintf("table %s", culprit));
}

void
retention_check_deletion(Relation member)
{
	const TriggerDesc *triggers = CopyTriggerDesc(member->trigdesc);
	bool is_referenced = false;

	if (member->rd_rel->relkind == RELKIND_RELATION)
		CheckCmdReplicaIdentity(member, CMD_DELETE);
	for (int i = 0; triggers && i < triggers->numtriggers; i++)
	{
		const Trigger *trigger = &triggers->triggers[i];

		if (!TRIGGER_FOR_DELETE(trigger->tgtype) || trigger->tgenabled == TRIGGER_DISABLED)
			continue;
		if (may_run_others_code(trigger))
			refuse_superuser(member, psprintf("trigger \"%s\"", trigger->tgname));
		is_referenced |= OidIsValid(trigger->tgconstrrelid);
	}
	if (is_referenced)
		check_cascades(member);
}
