/*
 * The trigger on each of the extension's tables that says who may change it.
 *
 * A row of sources or routes publishes a table, and a dead letter is published by the next retry,
 * so PostgreSQL's privileges are not enough: pg_write_all_data has them on every table, and a
 * subscription to FOR ALL TABLES brings rows that describe another database.
 */
#include "postgres.h"

#include "catalog/pg_authid.h"
#include "commands/trigger.h"
#include "miscadmin.h"
#include "replication/logicalworker.h"
#include "utils/acl.h"
#include "utils/rel.h"
#include "utils/syscache.h"

#include "server/problem.h"
#include "server/requests.h"
#include "server/sql.h"
#include "store/captured_letters.h"
#include "store/schema_version.h"

PG_FUNCTION_INFO_V1(pglsn_kafka_guard);

static AclMode
privilege_for(TriggerEvent event)
{
	if (TRIGGER_FIRED_BY_INSERT(event))
		return ACL_INSERT;
	if (TRIGGER_FIRED_BY_UPDATE(event))
		return ACL_UPDATE;
	return TRIGGER_FIRED_BY_DELETE(event) ? ACL_DELETE : ACL_TRUNCATE;
}

/* Whether a GRANT on this very table gives the privilege. */
static bool
is_granted(Relation table, AclMode privilege)
{
	Oid oid = RelationGetRelid(table);
	HeapTuple tuple = SearchSysCacheCopy1(RELOID, ObjectIdGetDatum(oid));
	bool no_grants;
	Datum acl = SysCacheGetAttr(RELOID, tuple, Anum_pg_class_relacl, &no_grants);

	return (!no_grants && aclmask(DatumGetAclP(acl), GetUserId(), table->rd_rel->relowner,
								  privilege, ACLMASK_ANY)) ||
		   pg_attribute_aclcheck_all(oid, GetUserId(), privilege, ACLMASK_ANY) == ACLCHECK_OK;
}

/* What the present role lacks to make this change, as a hint, or NULL. */
static const char *
refusal(Relation table, AclMode privilege)
{
	const char *name = RelationGetRelationName(table);
	bool vacant = strcmp(name, "vacant_routes") == 0;
	bool retention = strcmp(name, "retention") == 0;

	if (superuser())
		return NULL;
	if (retention && privilege == ACL_TRUNCATE)
		return "Use DELETE, which asks for the rights of each table's owner.";
	if (!vacant && !retention && strcmp(name, "routes") != 0 && strcmp(name, "captures") != 0 &&
		strcmp(name, "remote_routes") != 0 && strcmp(name, "dead_letters") != 0)
		return "Only the extension changes this table.";
	if (!is_granted(table, privilege))
		return "The role needs a GRANT on this table; pg_write_all_data is not enough.";
	if (vacant && (privilege & (ACL_INSERT | ACL_UPDATE)) &&
		!has_privs_of_role(GetUserId(), ROLE_PG_DATABASE_OWNER))
		return "Such a route would publish another role's table, so only the database's owner "
			   "may load one. Call pglsn_kafka.add_route() once the table exists.";
	return NULL;
}

static const char *
text_in(const TriggerData *trigger, const char *column)
{
	TupleDesc descriptor = RelationGetDescr(trigger->tg_relation);

	return SPI_getvalue(trigger->tg_trigtuple, descriptor, SPI_fnumber(descriptor, column));
}

/* The tables that a deletion could concern are looked up once for each statement. */
static void
note_deleted_letter(const TriggerData *trigger, FmgrInfo *function)
{
	bool is_row = TRIGGER_FIRED_FOR_ROW(trigger->tg_event);
	List **stale = function->fn_extra;

	if (!stale)
	{
		MemoryContext caller = MemoryContextSwitchTo(function->fn_mcxt);

		function->fn_extra = stale = palloc(sizeof(List *));
		*stale = schema_version_is_current() ? captured_letters_list_stale() : NIL;
		MemoryContextSwitchTo(caller);
	}
	if (*stale)
		*stale = captured_letters_note_deletion(*stale, is_row ? text_in(trigger, "source") : NULL,
												is_row ? text_in(trigger, "topic") : NULL);
}

Datum
pglsn_kafka_guard(PG_FUNCTION_ARGS)
{
	const TriggerData *trigger = (TriggerData *) fcinfo->context;
	const char *name, *hint;
	bool letters;

	if (!CALLED_AS_TRIGGER(fcinfo))
		return PointerGetDatum(NULL);
	name = RelationGetRelationName(trigger->tg_relation);
	letters = strcmp(name, "dead_letters") == 0;
	if (!letters && IsLogicalWorker() && !sql_is_running())
	{
		if (TRIGGER_FIRED_FOR_ROW(trigger->tg_event))
			return PointerGetDatum(NULL);
		hint = "A subscriber keeps its own. Skip the publisher's transaction with ALTER "
			   "SUBSCRIPTION, and use DELETE there.";
	}
	else
		hint = refusal(trigger->tg_relation, privilege_for(trigger->tg_event));
	if (hint)
		problem_raise_hint(PROBLEM(CHANGE_DENIED, name), "%s", hint);
	if (letters && !sql_is_running())
		requests_after_commit(AFTER_COMMIT_COUNT_LETTERS);
	if (letters && !sql_is_running() &&
		(privilege_for(trigger->tg_event) & (ACL_DELETE | ACL_TRUNCATE)))
		note_deleted_letter(trigger, fcinfo->flinfo);
	return PointerGetDatum(TRIGGER_FIRED_BY_UPDATE(trigger->tg_event) ? trigger->tg_newtuple
																	  : trigger->tg_trigtuple);
}
