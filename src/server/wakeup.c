/*
 * The sessions' side is a callback at each commit of any transaction in the server, so it takes no
 * lock and usually reads only a few words.
 */
#include "postgres.h"

#include "access/xact.h"
#include "access/xlog.h"
#include "miscadmin.h"
#include "storage/ipc.h"

#include "server/compat.h"
#include "server/problem.h"
#include "server/shared.h"
#include "server/wakeup.h"

static SharedDecoder *own;
static bool has_event;

static bool
probably_has_events(const SharedDecoder *decoder)
{
	/* COMMIT PREPARED has no id of its own, and holds none of the locks. */
	if (has_event || !TransactionIdIsValid(GetTopTransactionIdIfAny()))
		return true;
	for (int i = 0; i < SHARED_MAX_OUTBOXES && OidIsValid(decoder->outboxes[i]); i++)
	{
		LOCKTAG table;

		SET_LOCKTAG_RELATION(table, MyDatabaseId, decoder->outboxes[i]);
		if (compat_holds_lock(&table, RowExclusiveLock)) /* which an INSERT takes */
			return true;
	}
	return false;
}

static void
wake_for_commit(SharedDecoder *decoder)
{
	uint32 sleep = pg_atomic_read_u32(&decoder->sleep);

	if ((sleep == SLEEP_DEEP || (sleep == SLEEP_DOZING && probably_has_events(decoder))) &&
		pg_atomic_exchange_u32(&decoder->sleep, SLEEP_NONE) != SLEEP_NONE)
		SetLatch(decoder->latch);
}

/* The commit is made by now, so nothing here may raise an error. */
static void
on_transaction_end(XactEvent event, void *argument)
{
	static XLogRecPtr last_commit_end;

	if (event == XACT_EVENT_COMMIT && XactLastCommitEnd != last_commit_end)
	{
		last_commit_end = XactLastCommitEnd;
		pg_memory_barrier();
		for (int i = 0; i < shared->decoders_used; i++)
			if (shared->decoders[i].database == MyDatabaseId && OidIsValid(MyDatabaseId))
				wake_for_commit(&shared->decoders[i]);
	}
	if (event == XACT_EVENT_COMMIT || event == XACT_EVENT_ABORT || event == XACT_EVENT_PREPARE)
		has_event = false;
}

void
wakeup_install_hooks(void)
{
	RegisterXactCallback(on_transaction_end, NULL);
}

void
wakeup_note_event(void)
{
	has_event = true;
}

void
wakeup_ping(Oid database)
{
	for (int i = 0; i < shared->decoders_used && OidIsValid(database); i++)
		if (shared->decoders[i].database == database)
		{
			pg_atomic_fetch_add_u32(&shared->decoders[i].pings, 1);
			SetLatch(shared->decoders[i].latch);
		}
}

bool
wakeup_has_decoder(Oid database)
{
	for (int i = 0; i < shared->decoders_used && OidIsValid(database); i++)
		if (shared->decoders[i].database == database)
			return true;
	return false;
}

static void
leave(int code, Datum argument)
{
	shared_lock(LW_EXCLUSIVE);
	own->database = InvalidOid;
	shared_unlock();
}

void
wakeup_enlist(void)
{
	int i = 0;

	shared_lock(LW_EXCLUSIVE);
	while (i < SHARED_MAX_RELAYS && OidIsValid(shared->decoders[i].database))
		i++;
	if (i < SHARED_MAX_RELAYS)
	{
		own = &shared->decoders[i];
		own->latch = MyLatch;
		memset(own->outboxes, 0, sizeof(own->outboxes));
		pg_atomic_write_u32(&own->sleep, SLEEP_NONE);
		pg_write_barrier();
		own->database = MyDatabaseId;
		shared->decoders_used = Max(shared->decoders_used, i + 1);
	}
	shared_unlock();
	if (!own)
		PROBLEM_RAISE(TOO_MANY_DECODERS, SHARED_MAX_RELAYS);
	before_shmem_exit(leave, 0);
}

void
wakeup_note_outbox(Oid table)
{
	static int next;

	for (int i = 0; i < SHARED_MAX_OUTBOXES; i++)
		if (own->outboxes[i] == table)
			return;
	own->outboxes[next] = table;
	next = (next + 1) % SHARED_MAX_OUTBOXES;
}

void
wakeup_set_sleep(Sleep sleep)
{
	pg_atomic_exchange_u32(&own->sleep, sleep);
}

uint32
wakeup_pings(void)
{
	uint32 pings = pg_atomic_read_u32(&own->pings);

	pg_read_barrier();
	return pings;
}
