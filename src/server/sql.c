/*
 * Our statements run as a superuser, and so does any trigger that they fire. Much of this file
 * decides whether the triggers on one of our tables are safe to fire.
 */
#include "postgres.h"

#include "access/htup_details.h"
#include "access/relation.h"
#include "access/xact.h"
#include "catalog/namespace.h"
#include "catalog/pg_authid.h"
#include "catalog/pg_proc.h"
#include "catalog/pg_trigger.h"
#include "catalog/pg_type.h"
#include "commands/extension.h"
#include "commands/trigger.h"
#include "miscadmin.h"
#include "storage/lmgr.h"
#include "utils/acl.h"
#include "utils/builtins.h"
#include "utils/guc.h"
#include "utils/inval.h"
#include "utils/lsyscache.h"
#include "utils/memutils.h"
#include "utils/plancache.h"
#include "utils/rel.h"
#include "utils/resowner.h"
#include "utils/snapmgr.h"
#include "utils/syscache.h"

#include "server/problem.h"
#include "server/sql.h"
#include "server/row.h"

static int running;

/* Whether a role other than a superuser may create triggers on the table. */
static bool
is_open_to_triggers(Oid table)
{
	HeapTuple tuple = SearchSysCacheCopy1(RELOID, ObjectIdGetDatum(table));
	bool no_grants;
	Datum datum = SysCacheGetAttr(RELOID, tuple, Anum_pg_class_relacl, &no_grants);
	Oid *roles;
	int count = no_grants ? 0 : aclmembers(DatumGetAclP(datum), &roles);

	for (int i = 0; i < count; i++)
		if (!superuser_arg(roles[i]) &&
			pg_class_aclcheck(table, roles[i], ACL_TRIGGER) == ACLCHECK_OK)
			return true;
	return pg_class_aclcheck(table, ACL_ID_PUBLIC, ACL_TRIGGER) == ACLCHECK_OK;
}

/*
 * Whether a trigger with a superuser's function could still do harm. Release 0.1.0 let any role
 * with TRIGGER attach such a function. A built-in function fails on a table that it was not made
 * for, and a BEFORE ROW trigger can drop or change our row. The latter is allowed on dead_letters,
 * where the relay checks that its row was stored, provided that only superusers can make triggers
 * there.
 */
static bool
could_be_misused(const Trigger *trigger, Oid table)
{
	bool letters = table == sql_own_table("dead_letters");

	if (letters && !TRIGGER_FOR_INSERT(trigger->tgtype) && !TRIGGER_FOR_DELETE(trigger->tgtype))
		return false;
	return (trigger->tgfoid < FirstNormalObjectId && !trigger->tgisinternal) ||
		   (TRIGGER_FOR_BEFORE(trigger->tgtype) && TRIGGER_FOR_ROW(trigger->tgtype) &&
			(!letters || is_open_to_triggers(table)));
}

/*
 * Whoever was granted TRIGGER or REFERENCES can have made a trigger, and the catalog does not say
 * who did. So it counts only if all that it runs is a superuser's.
 */
static bool
is_trusted(const Trigger *trigger, Oid table)
{
	HeapTuple tuple;

	if (trigger->tgisinternal && OidIsValid(trigger->tgconstrrelid))
		return (tuple = SearchSysCacheCopy1(RELOID, ObjectIdGetDatum(trigger->tgconstrrelid))) &&
			   superuser_arg(((Form_pg_class) GETSTRUCT(tuple))->relowner);
	return !trigger->tgqual && trigger->tgnargs == 0 &&
		   (tuple = SearchSysCacheCopy1(PROCOID, ObjectIdGetDatum(trigger->tgfoid))) &&
		   superuser_arg(((Form_pg_proc) GETSTRUCT(tuple))->proowner) &&
		   !could_be_misused(trigger, table);
}

char *
sql_untrusted_trigger(Oid table)
{
	Relation relation = relation_open(table, AccessShareLock);
	const TriggerDesc *triggers = CopyTriggerDesc(relation->trigdesc);

	relation_close(relation, NoLock);
	for (int i = 0; triggers && i < triggers->numtriggers; i++)
		if (triggers->triggers[i].tgenabled == TRIGGER_FIRES_ON_ORIGIN &&
			!is_trusted(&triggers->triggers[i], table))
			return triggers->triggers[i].tgname;
	return NULL;
}

/* Preparing the plan has locked what it writes to, so no trigger can be added meanwhile. */
static bool
has_untrusted_trigger(SPIPlanPtr plan)
{
	const CachedPlanSource *source = linitial(SPI_plan_get_plan_sources(plan));

	foreach_oid(table, list_copy(source->relationOids))
		if (table >= FirstNormalObjectId && sql_untrusted_trigger(table))
			return true;
	return false;
}

static void
execute(SPIPlanPtr plan, Datum *values, const char *nulls, bool ordinary_triggers)
{
	int role = SessionReplicationRole;

	/* Not through the setting, which would discard all of the session's cached plans. */
	if (!ordinary_triggers)
		SessionReplicationRole = SESSION_REPLICATION_ROLE_REPLICA;
	running++;
	PG_TRY();
	{
		int result = SPI_execute_snapshot(plan, values, nulls, GetLatestSnapshot(), InvalidSnapshot,
										  false, true, 0);

		if (result < 0)
			PROBLEM_RAISE(QUERY_NOT_RUN, SPI_result_code_string(result));
	}
	PG_FINALLY();
	{
		running--;
		SessionReplicationRole = role;
	}
	PG_END_TRY();
}

void
sql_execute(SPIPlanPtr plan, Datum *values, const char *nulls)
{
	execute(plan, values, nulls, !has_untrusted_trigger(plan));
}

void
sql_execute_past_triggers(SPIPlanPtr plan, Datum *values, const char *nulls)
{
	execute(plan, values, nulls, false);
}

bool
sql_is_running(void)
{
	return running > 0;
}

static List *
copy_rows(MemoryContext target)
{
	List *rows = NIL;
	MemoryContext spi = MemoryContextSwitchTo(target);

	for (uint64 i = 0; SPI_tuptable && i < SPI_processed; i++)
	{
		TupleDesc descriptor = SPI_tuptable->tupdesc;
		char **row = palloc(sizeof(char *) * descriptor->natts);

		for (int column = 0; column < descriptor->natts; column++)
			row[column] = SPI_getvalue(SPI_tuptable->vals[i], descriptor, column + 1);
		rows = lappend(rows, row);
	}
	MemoryContextSwitchTo(spi);
	return rows;
}

SavedRole
sql_assume_role(Oid role)
{
	SavedRole saved;

	GetUserIdAndSecContext(&saved.user, &saved.security);
	SetUserIdAndSecContext(role, saved.security | SECURITY_LOCAL_USERID_CHANGE |
									 SECURITY_RESTRICTED_OPERATION);
	saved.settings = NewGUCNestLevel();
	set_config_option("search_path", "pg_catalog, pg_temp", PGC_USERSET, PGC_S_SESSION,
					  GUC_ACTION_SAVE, true, 0, false);
	SPI_connect();
	return saved;
}

void
sql_resume_role(SavedRole saved)
{
	SPI_finish();
	AtEOXact_GUC(false, saved.settings);
	SetUserIdAndSecContext(saved.user, saved.security);
}

List *
sql_run(const char *const *query_and_arguments, int count)
{
	const char *const *arguments = query_and_arguments + 1;
	MemoryContext caller = CurrentMemoryContext;
	SavedRole saved;
	Oid *types;
	Datum *values;
	char *nulls;
	List *rows;

	Assert(IsTransactionState());
	saved = sql_assume_role(BOOTSTRAP_SUPERUSERID);
	types = palloc(sizeof(Oid) * count);
	values = palloc(sizeof(Datum) * count);
	nulls = palloc(count);
	for (int i = 0; i < count; i++)
	{
		types[i] = TEXTOID;
		values[i] = arguments[i] ? CStringGetTextDatum(arguments[i]) : (Datum) 0;
		nulls[i] = arguments[i] ? ' ' : 'n';
	}
	sql_execute(SPI_prepare(query_and_arguments[0], count, types), values, nulls);
	rows = copy_rows(caller);
	sql_resume_role(saved);
	return rows;
}

char *
sql_value(List *rows)
{
	return rows ? *(char **) linitial(rows) : NULL;
}

List *
sql_oids(const List *rows)
{
	List *oids = NIL;

	foreach_row(row, rows)
		oids = lappend_oid(oids, atooid(row[0]));
	return oids;
}

void
sql_begin(void)
{
	MemoryContext caller = CurrentMemoryContext;

	Assert(!IsTransactionState());
	SetCurrentStatementStartTimestamp();
	StartTransactionCommand();
	PushActiveSnapshot(GetTransactionSnapshot());
	MemoryContextSwitchTo(caller);
}

void
sql_commit(void)
{
	MemoryContext caller = CurrentMemoryContext;

	PopActiveSnapshot();
	CommitTransactionCommand();
	MemoryContextSwitchTo(caller);
}

MemoryContext
sql_enter(void)
{
	sql_begin();
	return MemoryContextSwitchTo(CurTransactionContext);
}

void
sql_leave(MemoryContext caller)
{
	MemoryContextSwitchTo(caller);
	sql_commit();
}

static Oid
find_in_schema(const char *name)
{
	return get_relname_relid(name, get_namespace_oid(EXTENSION_NAME, true));
}

/*
 * pg_extension has no cache, and send() asks in each transaction. Dropping the extension drops its
 * table `installation`, so the answer stays yes for as long as that name has the same OID. While
 * an extension is being created, the table may be another role's, and is not remembered.
 */
static bool
is_installed(void)
{
	static Oid known;

	AcceptInvalidationMessages();
	if (OidIsValid(known) && find_in_schema("installation") == known)
		return true;
	known = InvalidOid;
	if (!OidIsValid(get_extension_oid(EXTENSION_NAME, true)))
		return false;
	if (!creating_extension)
		known = find_in_schema("installation");
	return true;
}

Oid
sql_own_table(const char *name)
{
	/* Without the extension, anyone who may create a schema could have made the table. */
	return is_installed() ? find_in_schema(name) : InvalidOid;
}

bool
sql_try_lock_own_table(const char *name)
{
	Oid table = sql_own_table(name);

	return OidIsValid(table) && ConditionalLockRelationOid(table, AccessShareLock);
}

Subtransaction
sql_sub_begin(void)
{
	Subtransaction sub = {CurrentMemoryContext, CurrentResourceOwner};

	BeginInternalSubTransaction(NULL);
	MemoryContextSwitchTo(sub.context);
	return sub;
}

void
sql_sub_end(Subtransaction sub, bool commit)
{
	(commit ? ReleaseCurrentSubTransaction : RollbackAndReleaseCurrentSubTransaction)();
	MemoryContextSwitchTo(sub.context);
	CurrentResourceOwner = sub.owner;
}

ErrorData *
sql_sub_catch(Subtransaction sub)
{
	ErrorData *error;

	MemoryContextSwitchTo(sub.context);
	error = CopyErrorData();
	FlushErrorState();
	sql_sub_end(sub, false);
	return error;
}
