#include "postgres.h"

#include "catalog/intruders.h"
#include "server/sql.h"

void
intruders_refuse(void)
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
		ereport(ERROR, errcode(ERRCODE_INSUFFICIENT_PRIVILEGE),
				errmsg("%s is in the extension's schema, but belongs to role \"%s\"",
					   ((char **) linitial(rows))[0], ((char **) linitial(rows))[1]),
				errdetail("It could be taken for one of the extension's objects."),
				errhint("Drop it, or move it to another schema."));
}
