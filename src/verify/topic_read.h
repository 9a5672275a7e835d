/*
 * A session's reading of a topic, through a sender of its own (sender/kafka/fetch.h). Each wait
 * heeds a cancel, and whatever Kafka or the registry refuses is raised as an error.
 */
#ifndef PGLSN_VERIFY_TOPIC_READ_H
#define PGLSN_VERIFY_TOPIC_READ_H

#include "common/protocol.h"

typedef struct TopicRead TopicRead;

/* Starts the sender, calls `work`, and ends the sender, also on an error or an exit. */
extern void topic_read_run(const char *topic, void (*work)(TopicRead *, void *), void *argument);

/* Call it once. Any record that is written afterwards is recent. */
extern void topic_read_note_ends(TopicRead *read);

/*
 * Gives the next of the committed records, which may be none; false after the last. Those of one
 * partition come in their order. They last until the next call, and may be overwritten.
 */
extern bool topic_read_next(TopicRead *read, Unpacker *records);

/*
 * Likewise, but only while records from before the noted ends remain, and false if none has come
 * yet. It does not wait. Call it only before the first topic_read_next().
 */
extern bool topic_read_poll(TopicRead *read, Unpacker *records);

/* The text of a schema in the registry, in the current memory context; null if it has none. */
extern Bytes topic_read_schema(TopicRead *read, uint32 id, bool is_key);

/* False if the registry does not have this schema for the topic's keys. */
extern bool topic_read_key_schema_id(TopicRead *read, const char *schema, uint32 *id);

#endif
