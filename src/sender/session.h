/*
 * A sender's whole life, as messages in and messages out. It does no I/O and reads no clock.
 *
 *   NEW -> PROBING, FETCHING or DELIVERING    at CONFIGURE
 *   each -> DONE    once it has said PROBED or FAILED; it then ignores what comes
 */
#ifndef PGLSN_SENDER_SESSION_H
#define PGLSN_SENDER_SESSION_H

#include "sender/dispatch/dispatcher.h"
#include "sender/dispatch/transactions.h"
#include "sender/kafka/fetch.h"
#include "sender/kafka/probe.h"

typedef enum SessionState
{
	SESSION_NEW,
	SESSION_PROBING,
	SESSION_FETCHING,
	SESSION_DELIVERING,
	SESSION_DONE
} SessionState;

/* All zeros is a new one, apart from its store. */
typedef struct Session
{
	Bytes store; /* of the relay's records */
	SessionState state;
	Config config;
	Failure failure;

	Probe probe;
	Fetch fetch;
	bool has_fetched_ends;
	Dispatch dispatch;
	SerialCall serial;
	Handshake handshake;
	Transactions kafka_txn;
	bool backlog;
	int topics_skipped; /* SKIP_TOPIC requests that are not answered yet */

	bool answered;
	ProblemCode trouble;
	char trouble_text[TROUBLE_TEXT_SIZE];
	Instant listed_at;	/* the topics' own troubles */
	bool had_trouble;	/* in the last status */
	int64_t told_spent; /* Allowance.spent in the last status */
	Instant status_at;
} Session;

/* Call it before each turn of session_take() and session_work(). */
extern void session_set_time(Session *session, Instant now, int64_t wall_ms);

/* False if the message is out of turn, or its record is malformed. */
extern bool session_take(Session *session, const Message *message);

/* Does all that can be done. Returns for how many microseconds it may rest, unless it is woken. */
extern int64_t session_work(Session *session);

/* Frees what it keeps for later records. */
extern void session_shed_memory(Session *session);

/*
 * Call it again and again once the relay has hung up, so that an open Kafka transaction is aborted.
 * True when the sender may exit.
 */
extern bool session_wind_up(Session *session);

#endif
