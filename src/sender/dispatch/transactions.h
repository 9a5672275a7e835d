/*
 * exactly_once: puts whole PostgreSQL transactions, here called *commits*, into Kafka transactions.
 *
 * Each Kafka transaction also writes the position, the LSN of its last commit, to the position
 * topic. Events and position become visible together or not at all, so a relay that starts from
 * Kafka's position repeats nothing and misses nothing. A transaction takes commits for half a
 * second, or up to three over many partitions, since ending one is costly. But it ends at once when
 * the relay has caught up.
 *
 * Invariants:
 *
 * - A commit is never split between Kafka transactions.
 * - A producer that has aborted commits nothing. librdkafka can then number its next records like
 *   those that were on the wire, and a broker would take them for repeats and drop them.
 * - The sender never guesses. After a commit without an answer, or any trouble that no record
 *   explains, it fails, and the next relay starts from the position that Kafka has.
 *
 * A refused record spoils its transaction. For example, commits 1 and 2 have the records A, B and
 * C, and B is too large:
 *
 *   1. A, B and C are sent. A broker refuses B's batch, and the sender aborts.
 *   2. In a *trial*, the suspects are sent again, in transactions that are always aborted. B is
 *      refused alone, and rejected. The relay stores it as a dead letter.
 *   3. The sender says REWIND, and a new producer takes the transactional id.
 *   4. The relay reads commits 1 and 2 from the slot again, and passes over B. A and C are
 *      committed, with the position of commit 2.
 *
 * The phases:
 *
 *   IDLE -> FILLING          a record has come. Its commit is admitted as it arrives; later ones
 *                            join only whole, and only while nothing has to wait for a topic
 *   FILLING -> SEALED        it is full or old enough, or the relay has caught up
 *   SEALED -> AWAITING       all is sent, and the relay is asked for the position
 *   AWAITING -> POSITIONED   the position has come and is sent
 *   POSITIONED -> COMMITTING -> IDLE
 *
 *   FILLING to POSITIONED -> ABORTING   a record was refused, or has to wait while others are out
 *   ABORTING <-> TRYING      the trial, until each suspect is rejected or accepted, and nothing
 *                            has to wait
 *   TRYING -> REWINDING      the trial is over, and the relay is to read the commits again
 *   IDLE -> REWINDING        the producer holds too many idle topics, and must be replaced
 *   REWINDING -> IDLE        a new producer has taken the id
 */
#ifndef PGLSN_SENDER_DISPATCH_TRANSACTIONS_H
#define PGLSN_SENDER_DISPATCH_TRANSACTIONS_H

#include "sender/dispatch/handshake.h"

typedef enum Phase
{
	PHASE_IDLE,
	PHASE_FILLING,
	PHASE_SEALED,
	PHASE_AWAITING,
	PHASE_POSITIONED,
	PHASE_COMMITTING,
	PHASE_ABORTING,
	PHASE_TRYING,
	PHASE_REWINDING
} Phase;

typedef struct Transactions
{
	Dispatch *dispatch;
	Handshake *handshake;
	Progress progress;
	bool has_stopped;
	Chain waiting;			/* records that are not admitted yet */
	uint64_t newest_commit; /* of the last record that came */
	uint64_t commit_before; /* a transaction ends before this commit, which had to wait last time */
	size_t quota;			/* of records, after which it takes no further commit */

	Phase phase;
	uint64_t first_commit;
	uint64_t last_commit;
	size_t records;
	size_t partitions; /* that its records are in, not counting those placed later */
	Instant opened_at;
	uint64_t sent_before; /* Dispatch.sent when it began */
	Instant sending_since;
	bool was_denied; /* Kafka has denied some topic since the last commit */
	bool in_trial;
	bool trial_is_over;
	int unexplained; /* aborts in a row that no record or topic explains */
	Instant withdrawn_at;
	Instant rewound_at;

	/* To tell a transaction that is too large from one that Kafka kept waiting */
	uint64_t finished;
	Instant moved_at;
	bool stalled;
} Transactions;

extern void transactions_init(Transactions *kafka_txn, Dispatch *dispatch, Handshake *handshake);
extern void transactions_receive(Transactions *kafka_txn, const RecordMessage *message);
extern void transactions_take_position(Transactions *kafka_txn, Bytes position);

/*
 * For skip_topic(): rejects the topic's records that are not admitted yet. It also ends a trial,
 * which may have dropped some of the topic's records, so that the relay reads those again. `topic`
 * is NULL if the sender does not know it.
 */
extern void transactions_skip_topic(Transactions *kafka_txn, const Topic *topic);
extern bool transactions_are_spoilt(const Transactions *kafka_txn);

/* Admits, sends, and ends the open transaction when it is time. */
extern void transactions_work(Transactions *kafka_txn);

/* For how long a commit or an abort has been without an answer. */
extern int64_t transactions_step_age(const Transactions *kafka_txn);

/* On the way out: aborts, to spare consumers the wait for a timeout. True once it is done. */
extern bool transactions_abandon(Transactions *kafka_txn);

#endif
