/*
 * Works out the state that a running relay shows.
 */
#ifndef PGLSN_HEALTH_H
#define PGLSN_HEALTH_H

#include "relay/stream_reader.h"

/* Looks a few times a second, or with `at_once` now. */
extern void health_check(const StreamReader *reader, TimestampTz now, bool at_once);

#endif
