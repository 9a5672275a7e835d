/*
 * The rows of pglsn_kafka.routes and vacant_routes, as following DDL needs them.
 */
#ifndef PGLSN_STORE_ROUTES_H
#define PGLSN_STORE_ROUTES_H

#include "table/description.h"

/* NULL if the table has none. */
extern Route *routes_read(Oid table);

/* Replaces the table's route, or with NULL removes it. */
extern void routes_store(Oid table, const Route *route);

/* The route that waits for the next table of this name, or NULL. */
extern Route *routes_read_vacant(const TableName *name);

typedef struct Vacancy
{
	Oid left_by; /* invalid if that was dropped */
	bool is_new; /* this transaction made it */
} Vacancy;

extern Vacancy routes_read_vacancy(const TableName *name);

/* Keeps a route for the name. With an OID, the table lives on under another. */
extern void routes_vacate(const TableName *name, const Route *route);
extern void routes_remove_vacant(const TableName *name);

/* Notes that a table which may have left names behind is gone. */
extern void routes_note_dropped(Oid table);

#endif
