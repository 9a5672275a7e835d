/*
 * Finds the table that a misspelt name was meant for.
 */
#ifndef PGLSN_CATALOG_SPELLING_H
#define PGLSN_CATALOG_SPELLING_H

/* Its name, qualified and quoted, or NULL if none is close. Needs a transaction. */
extern char *spelling_nearest_table(const char *schema, const char *table);

#endif
