/*
 * Reads and writes the appendix. Runs are in the order of the stream, so one cursor finds each
 * event's run without a search.
 */
#include "postgres.h"

#include "relay/deliver/settled.h"
#include "server/timelines.h"
#include "server/packing.h"

#define FORMAT_VERSION 1
#define RUN_BYTES 40

/* Runs beyond this many are not saved, and their events repeat. */
#define MOST_RUNS 1000000

static EventId
unpack_id(Unpacker *in)
{
	EventId id = {.commit_lsn = unpack_uint64(in)};

	id.row_lsn = unpack_uint64(in);
	id.index = (uint16) unpack_uint32(in);
	return id;
}

static void
pack_id(StringInfo out, const EventId *id)
{
	pack_uint64(out, id->commit_lsn);
	pack_uint64(out, id->row_lsn);
	pack_uint32(out, id->index);
}

/*
 * A remote server needs no fingerprint here. At the start its WAL was checked for the last commit
 * that the position file names, which lies after every run.
 */
static uint32
fingerprint_of(const PositionFile *file, const SettledRun *last)
{
	return file->remote ? 1 : timelines_fingerprint(last->through.commit_lsn);
}

void
settled_load(Settled *settled, const PositionFile *file)
{
	Bytes appendix = position_file_read_appendix(file);
	Unpacker in = unpacker_of(appendix);
	uint32 version = unpack_uint32(&in);
	size_t count = unpack_uint32(&in);
	uint32 fingerprint = unpack_uint32(&in);

	*settled = (Settled){0};
	if (version != FORMAT_VERSION || count == 0 || in.left != count * RUN_BYTES)
		return;
	settled->runs = palloc(count * sizeof(SettledRun));
	for (size_t i = 0; i < count; i++)
	{
		settled->runs[i].after = unpack_id(&in);
		settled->runs[i].through = unpack_id(&in);
	}
	pfree(unconstify(char *, appendix.data));

	/*
	 * After a restore the same LSNs can hold other events, so the WAL must still have the last
	 * commit.
	 */
	if (fingerprint && fingerprint_of(file, &settled->runs[count - 1]) == fingerprint)
		settled->count = count;
}

bool
settled_has(Settled *settled, const EventId *id)
{
	while (settled->next < settled->count &&
		   event_id_compare(&settled->runs[settled->next].through, id) < 0)
		settled->next++;
	return settled->next < settled->count &&
		   event_id_compare(&settled->runs[settled->next].after, id) < 0;
}

void
settled_save(const Settled *settled, const Ledger *ledger, const PositionFile *file)
{
	SettledRun *runs = palloc_extended(
		(ledger->unsettled.length + settled->count + 1) * sizeof(SettledRun), MCXT_ALLOC_HUGE);
	size_t count = ledger_settled_runs(ledger, runs);
	StringInfoData out;

	for (size_t i = settled->next; i < settled->count; i++)
		if (event_id_compare(&settled->runs[i].through,
							 count ? &runs[count - 1].through : &file->last_event) > 0)
			runs[count++] = settled->runs[i];
	if ((count = Min(count, MOST_RUNS)) == 0)
	{
		position_file_write_appendix(file, NULL_BYTES);
		return;
	}
	initStringInfo(&out);
	pack_uint32(&out, FORMAT_VERSION);
	pack_uint32(&out, (uint32) count);
	pack_uint32(&out, fingerprint_of(file, &runs[count - 1]));
	for (size_t i = 0; i < count; i++)
	{
		pack_id(&out, &runs[i].after);
		pack_id(&out, &runs[i].through);
	}
	position_file_write_appendix(file, packed_bytes(&out));
}
