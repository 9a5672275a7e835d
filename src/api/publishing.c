/*
 * The relay sends every row of a table, whatever the rights of the role that asked for it. So that
 * role must be able to read every row itself.
 */
#include "postgres.h"

#include "access/htup_details.h"
#include "catalog/pg_inherits.h"
#include "miscadmin.h"
#include "storage/lmgr.h"
#include "utils/acl.h"
#include "utils/lsyscache.h"
#include "utils/rel.h"
#include "utils/rls.h"

#include "api/publishing.h"
#include "server/problem.h"
#include "server/sql.h"

void
publishing_check(Oid table, const char *verb)
{
	if (get_rel_name(table) && (pg_class_aclcheck(table, GetUserId(), ACL_SELECT) != ACLCHECK_OK ||
								check_enable_rls(table, InvalidOid, true) == RLS_ENABLED))
		PROBLEM_RAISE(PUBLISHING_DENIED, verb, get_rel_name(table));
}

void
publishing_lock(Oid table, const char *verb)
{
	publishing_check(table, verb);
	LockRelationOid(table, ShareUpdateExclusiveLock);
	find_all_inheritors(table, ShareUpdateExclusiveLock, NULL);
}

static Oid
source_of(const TriggerData *trigger, HeapTuple tuple)
{
	bool is_null;

	return DatumGetObjectId(
		heap_getattr(tuple, 1, RelationGetDescr(trigger->tg_relation), &is_null));
}

List *
publishing_lock_for_trigger(const TriggerData *trigger, const char *verb)
{
	List *tables;

	if (TRIGGER_FIRED_BY_TRUNCATE(trigger->tg_event))
		tables = sql_oids(
			sql("SELECT relid FROM pglsn_kafka.sources WHERE description->$1 <> 'null'", verb));
	else
		tables = list_make1_oid(source_of(trigger, trigger->tg_trigtuple));
	if (TRIGGER_FIRED_BY_UPDATE(trigger->tg_event))
		tables = list_append_unique_oid(tables, source_of(trigger, trigger->tg_newtuple));
	foreach_oid(table, tables)
		publishing_lock(table, verb);
	return tables;
}
