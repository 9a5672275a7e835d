/*
 * Decides when a relay that follows a failure may say `streaming`. What is known of that failure
 * lies in shared memory, since it must outlast the relay that failed. For example, a relay fails on
 * a row at 0/80 while the WAL ends at 0/90. The next one is connected to Kafka at once, but shows
 * `retrying` until it has confirmed 0/90. It fails at 0/80 too, so `streaming` never shows.
 */
#include "postgres.h"

#include "worker/probation.h"
#include "server/compat.h"

/* A relay that has worked for this long was well. */
#define STEADY_US SECONDS(30)

/* More than the launcher's longest back-off and a start together. */
#define MOST_BETWEEN_TRIES_US SECONDS(60)

/* A relay must work for a quarter longer than the one that failed, and this much more. */
#define MARGIN_US MILLISECONDS(500)

/* This process's try, since its start or the loss of its sender. */
static struct
{
	uint64 settings;
	bool is_reading;
	Instant working_since; /* or 0 */
	XLogRecPtr wal_end;	   /* at that time */
} attempt;

/*
 * Only the relay writes the Probation, or the launcher while there is no relay. Both can therefore
 * read it with no lock.
 */
static Probation *
stored(SharedRelay *entry)
{
	return &entry->control.restart_state.probation;
}

static void
store(SharedRelay *entry, Probation probation)
{
	shared_lock(LW_EXCLUSIVE);
	*stored(entry) = probation;
	shared_unlock();
}

void
probation_note_failure(SharedRelay *entry)
{
	Probation last = *stored(entry);
	Instant now = clock_now();
	int64 worked = attempt.working_since ? now - attempt.working_since : 0;
	bool is_repeat = last.failed_at && worked < STEADY_US &&
					 now - worked - last.failed_at < MOST_BETWEEN_TRIES_US;

	store(entry,
		  (Probation){
			  .applies = true,
			  .was_reading = attempt.is_reading || (last.applies && last.was_reading),
			  .failed_at = now,
			  .reached = entry->status.received_lsn,
			  .least_us =
				  is_repeat ? Max(last.least_us, worked ? worked + worked / 4 + MARGIN_US : 0) : 0,
			  .settings = attempt.settings});
	attempt.working_since = 0;
}

/* A person may have mended the cause. But a row that the relay failed on is still ahead of it. */
void
probation_note_start(SharedRelay *entry, uint64 settings, bool was_asked_for)
{
	Probation last = *stored(entry);

	attempt.settings = settings;
	if (was_asked_for || last.settings != settings)
		store(entry, (Probation){.applies = last.applies && last.was_reading,
								 .was_reading = last.was_reading,
								 .reached = last.reached});
}

void
probation_note_reading(void)
{
	attempt.is_reading = true;
}

bool
probation_applies(SharedRelay *entry)
{
	return stored(entry)->applies;
}

static bool
is_past_failure(SharedRelay *entry, int64 worked, bool can_deliver)
{
	const Probation *probation = stored(entry);
	XLogRecPtr confirmed = entry->status.confirmed_lsn;

	if (!probation->was_reading)
		return true;
	if (!can_deliver)
		return entry->status.received_lsn >= attempt.wal_end || worked >= STEADY_US;
	return confirmed >= attempt.wal_end || (confirmed > probation->reached && worked >= STEADY_US);
}

void
probation_note_working(SharedRelay *entry, bool can_deliver)
{
	Instant now = clock_now();

	if (!attempt.working_since)
	{
		attempt.working_since = now;
		attempt.wal_end = entry->status.is_remote ? entry->status.remote.wal_end : compat_wal_end();
	}
	if (stored(entry)->applies && now - attempt.working_since >= stored(entry)->least_us &&
		is_past_failure(entry, now - attempt.working_since, can_deliver))
		probation_end(entry);
}

void
probation_end(SharedRelay *entry)
{
	shared_lock(LW_EXCLUSIVE);
	stored(entry)->applies = false;
	shared_unlock();
}
