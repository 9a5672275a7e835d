/*
 * Compares keys as their table does, without reading it: in citext, 'Bob' equals 'bob'.
 */
#ifndef PGLSN_CATALOG_KEY_EQUALITY_H
#define PGLSN_CATALOG_KEY_EQUALITY_H

#include "table/description.h"

/*
 * Whether one of `some` equals one of `others`. Each key is a list of texts, with NULL for a
 * null. It runs no code but a superuser's, and takes no lock on the table. It needs a transaction,
 * and fails if a text is not of its column's type.
 */
extern bool key_equality_finds_pair(const Description *table, const List *some, const List *others);

#endif
