/*
 * What a capture leaves out of its table, and the rule that it stays out until somebody names it.
 *
 * A capture's `columns` and `filter` often hide passwords or other tenants' rows, and a record
 * cannot be called back from Kafka. Yet NULL means "all" in both, so whatever forgets them would
 * publish everything. Therefore they outlast the capture, in pglsn_kafka.capture_limits, which has
 * one row for the table's OID and one for each name that the table had while it was captured. The
 * next capture of that table, of a table with such a name, or of a table above or below either in a
 * tree of partitions starts from them.
 *
 * For example, `users` is captured with columns {id,email}. A migration drops the table and renames
 * `users_new` to `users`, and then calls capture('users'). The row for the name public.users makes
 * that call send {id,email} again. With columns => '{*}' it sends all.
 *
 * These need a transaction.
 */
#ifndef PGLSN_STORE_CAPTURE_LIMITS_H
#define PGLSN_STORE_CAPTURE_LIMITS_H

#include "table/description.h"
#include "server/compat.h"

/* All zeros leaves nothing out. */
typedef struct CaptureLimits
{
	bool hides_columns;
	List *columns; /* those that may be sent; NIL if earlier captures had none in common */
	List *key;	   /* its columns were sent too */
	List *key_columns;
	char *filter; /* as stored */
} CaptureLimits;

extern CaptureLimits capture_limits_of(const Capture *capture);

/* For a table that has no capture: all that any of the captures before it left out. */
extern CaptureLimits capture_limits_find(const TableName *table);

/* Whether the capture sends a column or may send a row that was left out of this very table. */
extern bool capture_limits_are_exceeded(Oid table, const Capture *capture);

/*
 * Remember the capture's limits, in place of any earlier ones. With a NULL capture they only
 * forget.
 */
extern void capture_limits_keep_for_table(Oid table, const Capture *capture);
extern void capture_limits_keep_for_name(const TableName *name, const Capture *capture);

/*
 * A column of `key` that the limits hide and that `columns`, NIL for all, does not name; or NULL.
 */
extern const char *capture_limits_hidden_in_key(const CaptureLimits *limits, const List *columns,
												const List *key);

#endif
