/*
 * Words why a record cannot be delivered, and what to do about it. A dead letter keeps the text as
 * its `error`, and with on_error = stop the relay shows it.
 */
#ifndef PGLSN_RELAY_DELIVER_REASONS_H
#define PGLSN_RELAY_DELIVER_REASONS_H

#include "common/protocol.h"

/*
 * The record's fault if it has one, or else the verdict, in the database's encoding and with no
 * full stop at its end. The record's topic ends in a zero byte.
 */
extern char *reasons_describe(const Record *record, int64 commit_time_ms, const Verdict *verdict);

#endif
