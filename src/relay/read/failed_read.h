/*
 * Makes sure that a transaction which cannot be read blocks the relay only once all those before it
 * are delivered.
 *
 * The relay reads ahead, and an error ends it with its buffer unsent. Its successor would read as
 * far and fail alike, so the commits before the bad one would never go out. Worse, the remedies for
 * such an error, start_lsn or a new slot, would discard them with it.
 *
 * So a relay that fails with earlier commits undelivered leaves word of where they end, and shows
 * as retrying. Its successor stops reading there until they are delivered, however long Kafka
 * takes. Then it reads on, fails again, and only now is blocked and gives the hint.
 *
 * With exactly_once the successor is needed anyway: the Kafka transaction of the first relay has a
 * part of the bad commit in it, and cannot be committed.
 */
#ifndef PGLSN_RELAY_READ_FAILED_READ_H
#define PGLSN_RELAY_READ_FAILED_READ_H

#include "relay/read/stream_reader.h"

/* As stream_reader_read(). All that commits before `delivered` is done with. */
extern int failed_read_try(StreamReader *reader, XLogRecPtr delivered, bool *more);

/*
 * Where the last relay wants this one to stop, or invalid. It is told only once, so a relay that
 * starts after a person has changed something tries the whole stream again.
 */
extern XLogRecPtr failed_read_take_stop(void);

#endif
