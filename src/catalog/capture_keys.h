/*
 * Whether two rows of a captured table can get the same record key.
 *
 * A consumer, or a compacted topic, keeps the last record of each key. So if two rows share a key,
 * one replaces the other, and the delete of either removes both. That can happen in three ways:
 *
 *   the type   Debezium's form of a value can lose what the table's index compares. As a double,
 *              numeric 9007199254740993 is 9007199254740992.
 *   NULL       A unique index takes any number of rows with a NULL.
 *   deferring  Under a deferrable constraint, UPDATE t SET id = id + 1 gives row 1 the key 2, and
 *              then moves row 2 away from that key, which deletes it in Kafka.
 *
 * The reverse does no harm. The index takes 1.0 and 1.00 for one key and a record does not, but an
 * update from one to the other is sent as a change of the key, which deletes the old spelling.
 *
 * A key that no unique index covers was chosen with key_columns, as for partitioning, and promises
 * nothing about the table's state. Only its types are judged.
 *
 * Release 0.2.0 allowed all of these, and its captures go on. So callers refuse only a problem that
 * a change brings. These need a transaction, and take no lock on the table.
 */
#ifndef PGLSN_CATALOG_CAPTURE_KEYS_H
#define PGLSN_CATALOG_CAPTURE_KEYS_H

#include "nodes/parsenodes.h"

#include "table/capture_rules.h"

/* The first problem, or NULL. With `old`, a captured table too, only one that it did not have. */
extern Problem *capture_keys_problem(const Description *table, const Description *old);

/*
 * A description does not say what is deferrable. This finds that problem if the statement made it.
 */
extern Problem *capture_keys_problem_of_statement(const Description *table,
												  const AlterTableStmt *statement);

/* Whether the key has all the columns of some unique index. */
extern bool capture_keys_have_index(const Description *table);

#endif
