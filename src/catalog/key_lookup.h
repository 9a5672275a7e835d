/*
 * The query that finds a captured table's rows for many keys at once. It compares by each column's
 * own equality, so in citext the key 'Bob' finds the row 'bob'.
 */
#ifndef PGLSN_CATALOG_KEY_LOOKUP_H
#define PGLSN_CATALOG_KEY_LOOKUP_H

#include "table/description.h"

/*
 * Each key is a list of texts, with NULL for a null. The query's columns are the select list and
 * then the key's position, as an int4 from 0 on, by which the rows are ordered. Its parameters are
 * arrays: `types` gets their types, and `arrays` their texts. Reading those, or else the query,
 * fails with a data exception if a text is not of its column's type.
 */
extern char *key_lookup_query(const Description *table, const char *select_list, const List *keys,
							  List **types, List **arrays);

#endif
