/*
 * Which missing topics to create, and when, under new_topics.
 *
 *   UNTRIED -> ASKED      a broker says that it is missing, records wait, and the allowance has
 * room ASKED -> ANSWERED     it was created, was there already, was refused, or Kafka did not say
 *   ANSWERED -> ASKED     it is still missing after a pause
 *   any -> UNTRIED        a lookup found it, so if it is deleted all this starts again
 *
 * Only a lookup makes a topic ready, whoever created it.
 *
 * The allowance is a token bucket that holds max_per_day topics and fills in a day. A topic is paid
 * for before Kafka is asked, once, and repaid when Kafka says that we did not create it. The relay
 * keeps what is spent for the next sender, so a restart brings no new burst.
 *
 * A topic for each row has one record each. So the last tenth of the bucket is only for topics with
 * more, and those with the most go first. With transactions that would only hold up every topic.
 */
#ifndef PGLSN_SENDER_DISPATCH_CREATION_H
#define PGLSN_SENDER_DISPATCH_CREATION_H

#include "sender/dispatch/state.h"

/* In each sweep: asks for the topics whose turn it is. */
extern void creation_review(Dispatch *dispatch);

/* Takes the answer that has come. */
extern void creation_work(Dispatch *dispatch);

/* A lookup has found the topic. */
extern void creation_note_found(Topic *topic);

/*
 * Whether a record of a missing topic has no attempt to wait for: the limit keeps it from one, or
 * one that began after it came was refused. `reason` lasts until the next call of creation_work().
 */
extern bool creation_has_failed(const Dispatch *dispatch, const HeldRecord *record, Bytes *reason);

/* Why a missing topic is not there yet, and what to do, in whole sentences. */
extern void creation_describe(const Dispatch *dispatch, const Topic *topic, char *text,
							  size_t size);

/* A sentence, after a space, if the limit holds up topics other than this one. Otherwise empty. */
extern void creation_describe_others(const Dispatch *dispatch, const Topic *topic, char *text,
									 size_t size);

#endif
