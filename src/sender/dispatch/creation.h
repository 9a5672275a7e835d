/*
 * Which missing topics to create, and when, under new_topics.
 *
 * A mistake in a template can name a new topic for each row, and enough topics bring a cluster
 * down. So creation is limited by an *allowance*: a token bucket that holds max_per_day topics and
 * fills in a day.
 *
 * Invariant: a topic is paid for before Kafka is asked, once, and is repaid only when Kafka says
 * that we did not create it. The relay keeps what is spent for the next sender, so a restart does
 * not fill the bucket.
 *
 *   UNTRIED -> ASKED      a broker says that it is missing, and the allowance has room
 *   ASKED -> ANSWERED     it was created, was there already, was refused, or Kafka did not say
 *   ANSWERED -> ASKED     it is still missing after a pause
 *   any -> UNTRIED        a lookup found it, so if it is deleted all this starts again
 *
 * Only a lookup makes a topic ready, whoever created it.
 *
 * For example, max_per_day is 100, and a bug names a topic for each of 1,000 rows. Those topics
 * have one record each, and the last tenth of the bucket is only for topics with more. So 90 are
 * created and the rest wait, but a real new topic with two records is still created at once. Topics
 * with more records go first. With exactly_once there is no such reserve and topics go in order,
 * since a topic that waits there holds up all the others.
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
 * For a record whose missing_topic_timeout has passed: whether it is of no use to wait for its
 * topic to be created. That is so if we do not create it, if the allowance is used up, or if Kafka
 * refused an attempt that began after the record came. `reason` lasts until the next
 * creation_work().
 */
extern bool creation_has_failed(const Dispatch *dispatch, const HeldRecord *record, Bytes *reason);

/* Why a missing topic is not there yet, and what to do, in whole sentences. */
extern void creation_describe(const Dispatch *dispatch, const Topic *topic, char *text,
							  size_t size);

/* A sentence, after a space, if the limit holds up topics other than this one. Otherwise empty. */
extern void creation_describe_others(const Dispatch *dispatch, const Topic *topic, char *text,
									 size_t size);

#endif
