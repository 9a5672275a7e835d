/*
 * Hands the ready events to the sender, and takes its answers to the ledger and the catalog writer.
 *
 * Invariant: each event in the buffer is in one place: in the ready queue, with the sender, or with
 * the catalog writer. `safe`, the position that may be confirmed, follows the ledger. With
 * exactly_once it does so only while no delivery is provisional.
 *
 * For example, with at_least_once, the sender has events 1 to 3, answers for 1, and is killed.
 * Event 1 is settled. Events 2 and 3 are ready again, and the next sender
 * gets them in that order. Kafka may have them twice, but cannot lack them.
 *
 *   OFF                      no brokers are set
 *   STARTING -> SENDING      the sender has taken its configuration
 *   either -> RECOVERING     the sender was lost. With exactly_once the relay exits instead,
 *                            since only Kafka knows whether the last commit was made
 *   RECOVERING -> STARTING   another is started, after a back-off of up to 10 seconds
 *   SENDING -> REWINDING     a Kafka transaction was aborted; the stream must be read again
 *   REWINDING -> SENDING     at delivery_start_over()
 */
#ifndef PGLSN_RELAY_DELIVER_DELIVERY_H
#define PGLSN_RELAY_DELIVER_DELIVERY_H

#include "relay/deliver/buffer.h"
#include "relay/start/copy_guard.h"
#include "relay/deliver/fencing.h"
#include "relay/deliver/sender_link.h"
#include "server/shared.h"

typedef enum DeliveryState
{
	DELIVERY_OFF,
	DELIVERY_STARTING,
	DELIVERY_SENDING,
	DELIVERY_RECOVERING,
	DELIVERY_REWINDING
} DeliveryState;

/* The open Kafka transaction, with exactly_once. */
typedef struct OpenTransaction
{
	TimestampTz oldest_commit; /* of the provisional deliveries; 0 if there are none */
	XLogRecPtr sealed_commit;  /* whose position the sender awaits, or invalid */
	uint64 sealed_after;	   /* so many events had gone to the catalog writer by then */
	bool stopped;
} OpenTransaction;

typedef struct Delivery
{
	DeliveryState state;
	EventBuffer *buffer;
	SenderLink link;
	bool exactly_once;
	Start *waiting_start; /* exactly_once: until the first event makes the relay take the id */
	bool holds_rejected;
	CopyGuard guard;
	Fencing fencing;
	OpenTransaction kafka_txn;
	XLogRecPtr safe; /* the position that may be confirmed */

	size_t unanswered; /* events that this sender has been sent, since any REWIND */
	size_t most_record_bytes;
	XLogRecPtr last_commit; /* of the events sent */
	Progress told;
	uint32 schemas_told; /* to this sender */
	Event *refused;		 /* the one that the sender holds for a person */

	EventId last_skipped; /* by skip() */
	char skipped_topic[TOPIC_MAX_LENGTH + 1];
	int skips_unanswered;
	uint64 topic_letters; /* made for that topic */

	int losses; /* in a row */
	Instant start_at;
	char loss[sizeof(((SenderLink *) 0)->loss)]; /* until another sender has reached Kafka */
	bool answered;								 /* by a broker, at some time */
	ProblemCode trouble;
	char trouble_text[SHARED_ERROR_SIZE];
	Bytes topic_troubles;	/* as in Status */
	uint64 trouble_changes; /* grows when those change */
	char last_error[512];
	uint32 commit_age_ms;
	BrokerStats brokers[MAX_BROKERS];
} Delivery;

/*
 * With exactly_once this takes the transactional id, and moves the start past what Kafka has. After
 * a plain restart of the server the id waits for the first event, since the server may be a copy.
 */
extern void delivery_open(Delivery *delivery, EventBuffer *buffer, Start *start);
extern void delivery_close(Delivery *delivery);

/* Takes what the sender has said, and replaces it if need be. */
extern void delivery_listen(Delivery *delivery, Instant now);

/*
 * For a relay that exits after an error: takes only the sender's word of deliveries, so that the
 * next relay repeats fewer. Returns whether more may come.
 */
extern bool delivery_listen_at_exit(Delivery *delivery);

/*
 * Sends the ready events, if `forwarding`, and how things stand. `open_commit` is the one being
 * read, or invalid.
 */
extern void delivery_send(Delivery *delivery, bool forwarding, XLogRecPtr open_commit,
						  Progress progress);

/* Whether delivery_send() has events to forward, and room for them. */
extern bool delivery_can_forward(const Delivery *delivery);

/* Takes the transactional id anew. The caller then empties the buffer and reads from the start. */
extern void delivery_start_over(Delivery *delivery, Start *start);

/* Whether all that was read is done with, and no Kafka transaction has any of it open. */
extern bool delivery_is_quiet(const Delivery *delivery);

/* The first event that is held for a person, or NULL. */
extern Event *delivery_blocked_event(const Delivery *delivery);

/* Makes dead letters of the ready events of `skipped_topic` that commit before `lsn`. */
extern void delivery_skip_ready(Delivery *delivery, XLogRecPtr lsn);

#endif
