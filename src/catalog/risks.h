/*
 * What about a relayed table's columns would give records that its author cannot have meant. DDL,
 * add_route(), the relay's start and check() all tell of the same risks.
 */
#ifndef PGLSN_CATALOG_RISKS_H
#define PGLSN_CATALOG_RISKS_H

#include "table/description.h"

typedef struct Risk
{
	bool fatal; /* no row can be sent */
	const char *message;
	const char *hint;
} Risk;

extern List *risks_add(List *risks, bool fatal, const char *message, const char *hint);

/* A list of Risk, for a table whose rows take this route. Needs a transaction. */
extern List *risks_of_table(const Description *table, Route *route);

/* A list of Risk that only the change itself shows. */
extern List *risks_of_change(const Description *old, Route *old_route, const Description *current,
							 Route *route);

/* A list of Risk for what the records had by the old route, and lack by the new one. */
extern List *risks_of_new_route(const Route *old_route, const Description *table,
								const Route *route);

/* The same, with hints that name add_remote_route() where they named add_route(). */
extern List *risks_for_remote(List *risks);

extern void risks_report(const Risk *risk, int level);

#endif
