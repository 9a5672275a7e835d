/*
 * Finds other people's objects in the schema pglsn_kafka through pg_depend. A role can have put
 * them there before the extension was created, or through a default privilege.
 */
#include "postgres.h"

#include "catalog/schema_owner_check.h"
#include "server/problem.h"
#include "server/sql.h"

void
schema_owner_check_refuse(void)
{
	List *rows = sql("SELECT pg_describe_object(d.classid, d.objid, 0), r.rolname FROM pg_depend d "
					 "JOIN pg_namespace n ON (d.refclassid, d.refobjid) = (n.tableoid, n.oid) "
					 "JOIN pg_shdepend s ON (s.classid, s.objid) = (d.classid, d.objid) "
					 "JOIN pg_database b ON b.oid = s.dbid JOIN pg_authid r ON r.oid = s.refobjid "
					 "WHERE n.nspname = 'pglsn_kafka' AND b.datname = current_database() "
					 "AND d.deptype = 'n' AND s.deptype = 'o' AND NOT r.rolsuper "
					 "AND NOT EXISTS (SELECT FROM pg_depend e WHERE e.deptype = 'e' "
					 "AND (e.classid, e.objid) = (d.classid, d.objid)) ORDER BY 1 LIMIT 1");

	if (rows)
		PROBLEM_RAISE(FOREIGN_OBJECT, ((char **) linitial(rows))[0], ((char **) linitial(rows))[1]);
}

void
schema_owner_check_rename(const char *names)
{
	/* Each object that lies in the schema by itself, and is no member of the extension. */
	foreach_row(
		row,
		sql("SELECT format('ALTER %s %s RENAME TO %I', CASE WHEN d.classid = 'pg_proc'::regclass "
			"  THEN 'ROUTINE' WHEN d.classid = 'pg_type'::regclass OR o.type = 'composite type' "
			"  THEN 'TYPE' ELSE upper(o.type) END, o.identity, n.name || '_' || d.objid), "
			"  o.type || ' ' || o.identity, n.name || '_' || d.objid "
			"FROM pg_depend d, pg_identify_object(d.classid, d.objid, 0) o, LATERAL ("
			"  SELECT proname FROM pg_proc p WHERE (p.tableoid, p.oid) = (d.classid, d.objid) UNION ALL"
			"  SELECT relname FROM pg_class c WHERE (c.tableoid, c.oid) = (d.classid, d.objid) UNION ALL"
			"  SELECT typname FROM pg_type t WHERE (t.tableoid, t.oid) = (d.classid, d.objid)) n (name) "
			"WHERE (d.refclassid, d.refobjid) = ('pg_namespace'::regclass, 'pglsn_kafka'::regnamespace) "
			"AND n.name = ANY ($1::name[]) AND NOT EXISTS (SELECT FROM pg_depend e "
			"  WHERE e.deptype = 'e' AND (e.classid, e.objid) = (d.classid, d.objid))",
			names))
	{
		sql(row[0]);
		PROBLEM_WARN(FOREIGN_OBJECT_RENAMED, row[1], row[2]);
	}
}
