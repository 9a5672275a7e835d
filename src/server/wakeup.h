/*
 * How a commit wakes its database's decoder.
 *
 * A wake-up costs the committing session more than the commit costs the decoder. So while WAL keeps
 * coming the decoder only dozes: it looks again by itself in a moment, and is woken sooner only by
 * a commit that probably has events. That guess decides when an event is read, never whether.
 *
 * Locking: an entry is taken and given back under the shared lock. Sessions read it with none, so
 * at worst they wake a process for nothing.
 */
#ifndef PGLSN_SERVER_WAKEUP_H
#define PGLSN_SERVER_WAKEUP_H

typedef enum Sleep
{
	SLEEP_NONE,
	SLEEP_DOZING, /* until a commit that probably has events */
	SLEEP_DEEP	  /* until any commit */
} Sleep;

extern void wakeup_install_hooks(void);

/* The running transaction has an event that is no row. */
extern void wakeup_note_event(void);

/* Wakes the database's decoder, if it has one, and asks it how far it has read. */
extern void wakeup_ping(Oid database);

extern bool wakeup_has_decoder(Oid database);

/* The rest is for the decoder, which must enlist first. */
extern void wakeup_enlist(void);

/* A commit that wrote to this table, or through it to a partition, probably has events. */
extern void wakeup_note_outbox(Oid table);

/* Look at the WAL once more between this and the wait. */
extern void wakeup_set_sleep(Sleep sleep);

/* Changes with each wakeup_ping(). */
extern uint32 wakeup_pings(void);

#endif
