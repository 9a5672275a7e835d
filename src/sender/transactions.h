/*
 * exactly_once: puts whole PostgreSQL transactions into Kafka transactions, each with the position.
 *
 * It never guesses. After a commit without an answer, or any other trouble, the relay starts over
 * from the position that Kafka has.
 */
#ifndef PGLSN_TRANSACTIONS_H
#define PGLSN_TRANSACTIONS_H

#include "relay/stream_reader.h"

extern void transactions_init(StreamReader *reader);

/* Whether the event may go to the dispatcher now, in the open transaction or a new one. */
extern bool transactions_admit(const Event *event, TimestampTz now);

/* Ends the open transaction when it is time. Returns whether to call again without waiting. */
extern bool transactions_work(TimestampTz now, bool stopping);

/* Whether deliveries are provisional, so that the ledger's LSN must not be confirmed. */
extern bool transactions_are_open(void);

/* Whether the open transaction needs no more events to commit. */
extern bool transactions_can_commit(void);

/* For how many microseconds a commit or an abort has been without an answer. */
extern int64 transactions_commit_age(TimestampTz now);

/* When the first PostgreSQL transaction in the open one committed. */
extern TimestampTz transactions_oldest_commit(void);

/* Whether the failure has been dealt with, and the relay should start over. */
extern bool transactions_want_restart(void);

/* On the way out: spares consumers the wait for the open transaction to time out. */
extern void transactions_abandon(void);

#endif
