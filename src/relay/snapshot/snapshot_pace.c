#include "postgres.h"

#include "relay/snapshot/snapshot_pace.h"

#define FIRST_ROWS 100
#define MOST_ROWS 2000
#define RECORD_BYTES (768 * 1024)
#define MOST_ON_THE_WAY 3

/* Beside an outbox */
#define SHARING_US SECONDS(1)
#define SHARING_RECORD_BYTES (96 * 1024)
#define SHARING_INTERVAL_US MILLISECONDS(10)

/* Each change until the mark is kept in memory, so it is better to wait for the stream a little. */
#define BEHIND_US SECONDS(1)

int
snapshot_pace_rows(SnapshotPace *pace, int on_the_way, bool is_behind, Instant now)
{
	bool sharing;

	if (pace->saw_outbox)
		pace->outbox_at = now;
	pace->saw_outbox = false;
	sharing = pace->outbox_at && now - pace->outbox_at < SHARING_US;
	pace->ask_at = pace->asked_at + (is_behind ? BEHIND_US : sharing ? SHARING_INTERVAL_US : 0);
	if (now < pace->ask_at || on_the_way >= (sharing ? 1 : MOST_ON_THE_WAY))
		return 0;
	pace->asked_at = now;
	if (pace->row_bytes == 0)
		return FIRST_ROWS;
	return (int) Min((sharing ? SHARING_RECORD_BYTES : RECORD_BYTES) / pace->row_bytes + 1,
					 MOST_ROWS);
}
