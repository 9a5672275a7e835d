#include "postgres.h"

#include "utils/builtins.h"

#include "server/sql.h"
#include "source/route_note.h"

#define SUFFIX "_routes"
#define OPENING "Made by pglsn_kafka, whose relay has routes for: "

static char *
publication_name(const char *slot)
{
	return psprintf("%.*s" SUFFIX, (int) (NAMEDATALEN - sizeof(SUFFIX)), slot);
}

/* Another role's publication does not count, so that nobody else can make the relay hold. */
const char *
route_note_read(const Remote *remote, const char *slot)
{
	List *rows = connection_query(
		remote->sql,
		"SELECT note FROM pg_publication p, obj_description(p.oid, 'pg_publication') AS note "
		"WHERE pubname = $1 AND pg_has_role(pubowner, 'USAGE') AND starts_with(note, $2)",
		publication_name(slot), OPENING);

	return rows ? sql_value(rows) + strlen(OPENING) : "";
}

static bool
may_create(const Remote *remote, const char *name)
{
	return connection_query(remote->sql,
							"SELECT WHERE has_database_privilege(current_database(), 'CREATE') "
							"AND NOT EXISTS (SELECT FROM pg_publication WHERE pubname = $1)",
							name) != NIL;
}

/* A server that refuses the note, perhaps by an event trigger, does not stop the relay. */
static void
run_together(Connection *connection, const char *first, const char *second)
{
	bool is_done;

	connection_query(connection, "BEGIN");
	connection_query(connection, "SET LOCAL lock_timeout = '5s'");
	is_done = connection_try(connection, first) && (!second || connection_try(connection, second));
	connection_query(connection, is_done ? "COMMIT" : "ROLLBACK");
}

void
route_note_write(const Remote *remote, const char *slot, const char *names)
{
	const char *present = route_note_read(remote, slot);
	const char *name = quote_identifier(publication_name(slot));
	const char *comment = psprintf("COMMENT ON PUBLICATION %s IS %s", name,
								   quote_literal_cstr(psprintf(OPENING "%s", names)));

	if (remote->is_standby || strcmp(present, names) == 0)
		return;
	if (!names[0])
		run_together(remote->sql, psprintf("DROP PUBLICATION %s", name), NULL);
	else if (present[0])
		run_together(remote->sql, comment, NULL);
	else if (may_create(remote, publication_name(slot)))
		run_together(remote->sql, psprintf("CREATE PUBLICATION %s WITH (publish = '')", name),
					 comment);
}
