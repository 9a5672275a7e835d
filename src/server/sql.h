/*
 * SQL on the extension's own tables.
 *
 * It runs as the bootstrap superuser with only pg_catalog on the search path, whoever called, and
 * sees everything committed so far whatever the caller's isolation level, as catalog reads do.
 * On a table with a trigger that another role may have made, only ENABLE ALWAYS triggers fire.
 */
#ifndef PGLSN_SERVER_SQL_H
#define PGLSN_SERVER_SQL_H

#include "executor/spi.h"

#include "server/lists.h"

/*
 * sql("SELECT ...", "argument", ...): each argument is text, or NULL. Returns a list of rows, each
 * an array (char **) of text or NULL, in the current memory context.
 */
#define sql(...)                                                                                   \
	sql_run((const char *const[]){__VA_ARGS__}, lengthof(((const char *const[]){__VA_ARGS__})) - 1)
extern List *sql_run(const char *const *query_and_arguments, int argument_count);

/* Runs one statement that SPI_prepare() gave in this transaction, as the present role. */
extern void sql_execute(SPIPlanPtr plan, Datum *values, const char *nulls);

/* Likewise, but only ENABLE ALWAYS triggers fire, whoever made the others. */
extern void sql_execute_past_triggers(SPIPlanPtr plan, Datum *values, const char *nulls);

/* Whether a statement of the extension's own is what fired a trigger. */
extern bool sql_is_running(void);

/* The name of a trigger on the table that must not fire for those statements, or NULL. */
extern char *sql_untrusted_trigger(Oid table);

/* The first value of the first row, or NULL. */
extern char *sql_value(List *rows);

/* The first value of each row, as a list of OIDs. */
extern List *sql_oids(const List *rows);

#define OID_TEXT(oid) psprintf("%u", oid)
#define LSN_TEXT(lsn) psprintf("%X/%X", LSN_FORMAT_ARGS(lsn))
#define BOOL_TEXT(flag) ((flag) ? "true" : "false")
#define INT64_TEXT(number) psprintf(INT64_FORMAT, (int64) (number))

static inline bool
sql_is_true(const char *text)
{
	return text && text[0] == 't';
}

/* A worker's short transactions. Both leave the current memory context as it was. */
extern void sql_begin(void);
extern void sql_commit(void);

/*
 * Likewise, but what is allocated between the two is freed by the commit. Pass sql_leave() the
 * context that sql_enter() returns.
 */
extern MemoryContext sql_enter(void);
extern void sql_leave(MemoryContext caller);

/*
 * A subtransaction, for work whose error the caller will handle. Each of the three leaves the
 * memory context and the resource owner as they were at the beginning.
 */
typedef struct Subtransaction
{
	MemoryContext context;
	struct ResourceOwnerData *owner;
} Subtransaction;

extern Subtransaction sql_sub_begin(void);
extern void sql_sub_end(Subtransaction sub, bool commit);

/* In PG_CATCH: rolls back, and returns a copy of the error, which counts as handled. */
extern ErrorData *sql_sub_catch(Subtransaction sub);

/* What sql_resume_role() restores. After an error, the abort restores it. */
typedef struct SavedRole
{
	Oid user;
	int security;
	int settings;
} SavedRole;

/*
 * Connects to SPI as this role, in a security-restricted operation with only pg_catalog on the
 * search path. Settings that are changed with GUC_ACTION_SAVE last until sql_resume_role().
 */
extern SavedRole sql_assume_role(Oid role);
extern void sql_resume_role(SavedRole saved);

/*
 * Locks one of the extension's tables for reading. False if that would wait, or the table is gone.
 */
extern bool sql_try_lock_own_table(const char *name);

/* The OID of one of the extension's tables, or InvalidOid. */
extern Oid sql_own_table(const char *name);

#endif
