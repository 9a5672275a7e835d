/*
 * The locks that an update script takes on the extension's tables and views, and who is in their
 * way. These functions need a transaction.
 */
#ifndef PGLSN_CATALOG_UPDATE_LOCKS_H
#define PGLSN_CATALOG_UPDATE_LOCKS_H

#include "datatype/timestamp.h"

/*
 * Locks out everyone from the relations `altered`, and writers from those `given_triggers`. Each is
 * an array of names, as text. It takes all of the locks at once, since an application may come to
 * these relations in any order and must not become a deadlock's victim.
 */
extern void update_locks_take(const char *altered, const char *given_triggers);

/*
 * After that call has timed out in this process: the oldest transaction that has been open `since`
 * and is still in its way, such as "process 4711 (role app)". NULL if there is none.
 */
extern const char *update_locks_name_holder(TimestampTz since);

#endif
