/*
 * One sender process, and the conversation with it. Only sender_link_await() and
 * sender_link_close() wait for the sender, and nothing that it says is trusted.
 *
 *   ENDED -> GREETING     it is started
 *   GREETING -> OPEN      it has said HELLO, in this protocol, and is sent its configuration
 *   either -> ENDING      it is killed, having hung up, spoken nonsense or been silent for 5 s
 *   ENDING -> ENDED       it is reaped, and `loss` says what happened
 *
 * A sender that speaks another version of the protocol raises an error, since another would do no
 * better.
 */
#ifndef PGLSN_RELAY_DELIVER_SENDER_LINK_H
#define PGLSN_RELAY_DELIVER_SENDER_LINK_H

#include "common/clock.h"
#include "common/protocol.h"
#include "server/compat.h"
#include "server/lists.h"
#include "settings/values.h"

typedef enum LinkState
{
	LINK_ENDED,
	LINK_GREETING,
	LINK_OPEN,
	LINK_ENDING
} LinkState;

typedef struct SenderProcess
{
	pid_t pid;		 /* 0 once it has been reaped */
	pgsocket socket; /* invalid once it is closed */
	int output;
	int status; /* as waitpid() gave it */
} SenderProcess;

typedef struct SenderLink
{
	Configure configuration;
	List *options; /* of KafkaOption */

	LinkState state;
	SenderProcess process;
	uint64 socket_changes;
	ByteQueue in;
	ByteQueue out;
	Instant listened_at;
	int64 silence_us;
	char release[32]; /* the sender's, and its librdkafka's */
	char library[32];
	char last_words[256];
	char loss[512]; /* such as "exited with code 1" */
} SenderLink;

/* Reads the options, which may raise an error. What it keeps is in the current memory context. */
extern void sender_link_init(SenderLink *link, const RelaySettings *settings, SenderMode mode);

/*
 * Starts a sender, with the descriptor of the store of records, or -1 for none. The caller must see
 * to sender_link_close() on every way out.
 */
extern void sender_link_open(SenderLink *link, int store);
extern void sender_link_close(SenderLink *link, int grace_ms);

/* Adds a message for the next sender_link_flush(), if the link is open. */
extern void sender_link_send(SenderLink *link, const Message *message);
extern void sender_link_flush(SenderLink *link);

/* Reads what has come, and sees whether the sender is alive. Then call sender_link_next(). */
extern void sender_link_listen(SenderLink *link, Instant now);

/* The message lasts until the next sender_link_listen(). Raises an error for another protocol. */
extern bool sender_link_next(SenderLink *link, Message *message);

/* Ends a sender for a message that makes no sense. */
extern void sender_link_distrust(SenderLink *link);

/* A copy of text from the sender, with secrets masked, and valid in the database's encoding. */
extern char *sender_link_text(const SenderLink *link, Bytes text);

/* Raises the error that a FAILED describes. */
extern NORETURN void sender_link_raise(const SenderLink *link, const Failed *failed);

/*
 * Waits for a message other than STATUS, BROKER and WATCHED; raises for FAILED or a loss. `idle`
 * may exit.
 */
extern void sender_link_await(SenderLink *link, MessageType type, Message *message,
							  void (*idle)(void));

/*
 * For a session that has a sender of its own: its `idle`, and the callback that closes the link
 * after an error or at exit.
 */
extern void sender_link_allow_cancel(void);
extern void sender_link_close_callback(int code, Datum link);

#endif
