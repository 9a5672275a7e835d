/*
 * What a starting relay must learn of a remote server, beyond its slot: whether the LSNs that it
 * has kept still mean the same there. Each problem is a sentence, or NULL if there is none.
 */
#ifndef PGLSN_UPSTREAM_REMOTE_START_H
#define PGLSN_UPSTREAM_REMOTE_START_H

#include "server/position_file.h"

/* Without connecting: whether pglsn_kafka.remote has been set or reset since the last reading. */
extern const char *remote_start_compare_setting(void);

/* Whether it is the same cluster and database, and has all that was read. The file may be NULL. */
extern const char *remote_start_compare_server(const PositionFile *file);

/* The same, as far as only reading the slot again can tell. */
extern const char *remote_start_compare_wal(const PositionFile *file, XLogRecPtr confirmed);

/*
 * Whether a pgoutput slot must be given up, because its publication is gone and that is `accepted`.
 * A publication that the relay has never seen raises an error.
 */
extern bool remote_start_lacks_publication(bool accepted);

/*
 * Brings the link's state up to the server as it is, to be saved with the installation. With
 * `anew` no earlier LSN counts, and with `forgiving` no earlier gap.
 */
extern void remote_start_settle(bool anew, bool forgiving);

/* Call once the position is final: until this server restarts, it need not be doubted again. */
extern void remote_start_trust(void);

#endif
