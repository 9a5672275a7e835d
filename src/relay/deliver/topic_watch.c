/*
 * An entry for each watched topic, with what the sender and the table have yet to get of it. A
 * relay has one watch, so its state is static.
 */
#include "postgres.h"

#include "utils/hsearch.h"
#include "utils/memutils.h"

#include "common/unpacker.h"
#include "relay/deliver/topic_watch.h"
#include "server/sql.h"
#include "store/capture_state.h"
#include "store/sources.h"
#include "store/topic_extents.h"

/* An extent that has only grown can wait for others to share its transaction. */
#define GATHER_US SECONDS(1)
#define LOCK_RETRY_US MILLISECONDS(250)
#define AT_ONCE ((Instant) 1)

#define SPREAD_WORDS "its topic has gained partitions, so new records may not replace earlier ones"

typedef struct Entry
{
	char topic[TOPIC_MAX_LENGTH + 1];
	Extent extent; /* its ends are in TopMemoryContext, or null */
	bool has_policy;
	CleanupPolicy policy;

	bool is_captured; /* otherwise the entry goes once the sender and the table have let go of it */
	bool is_watched;  /* by the present sender */
	bool is_changed;  /* since it was stored */
	TopicLoss loss;	  /* the worst that has no mark yet */
} Entry;

static struct
{
	HTAB *entries;
	bool has_untold;
	Instant store_at; /* 0 if there is nothing to store */
	bool has_loss;
	uint64 policy_changes;
} watch;

#define foreach_entry(entry, scan)                                                                 \
	for (hash_seq_init(scan, entries()); (entry = hash_seq_search(scan));)

static HTAB *
entries(void)
{
	HASHCTL control = {.keysize = TOPIC_MAX_LENGTH + 1, .entrysize = sizeof(Entry)};

	if (!watch.entries)
		watch.entries = hash_create("watched topics", 16, &control, HASH_ELEM | HASH_STRINGS);
	return watch.entries;
}

/* NULL for a name that Kafka does not allow, as a long topic_prefix can make. */
static Entry *
find_entry(const char *topic, HASHACTION action)
{
	Entry *entry;
	bool found;

	if (!topic_is_legal(bytes_of(topic)))
		return NULL;
	entry = hash_search(entries(), topic, action, &found);
	if (entry && !found)
	{
		*entry = (Entry){.extent = {NULL_BYTES, REMOVED_UNKNOWN}, .is_captured = true};
		strcpy(entry->topic, topic);
	}
	return entry;
}

static void
keep_extent(Entry *entry, Extent extent)
{
	Bytes *ends = &entry->extent.ends;

	if (ends->data)
		pfree(unconstify(char *, ends->data));
	entry->extent = extent;
	ends->data = ends->length == 0 ? NULL
								   : memcpy(MemoryContextAlloc(TopMemoryContext, ends->length),
											ends->data, ends->length);
}

static void
store_by(Instant when)
{
	watch.store_at = watch.store_at ? Min(watch.store_at, when) : when;
}

void
topic_watch_load(void)
{
	MemoryContext caller = sql_enter();
	List *extents = topic_extents_load();

	foreach_ptr(const TopicExtent, stored, extents)
		keep_extent(find_entry(stored->topic, HASH_ENTER), stored->extent);
	sql_leave(caller);
}

void
topic_watch_follow(const List *states)
{
	HASH_SEQ_STATUS scan;
	Entry *entry;

	foreach_entry(entry, &scan) entry->is_captured = false;
	foreach_ptr(const CaptureState, state, states)
		if ((entry = find_entry(state->topic, HASH_ENTER)))
			entry->is_captured = true;
	foreach_entry(entry, &scan)
	{
		watch.has_untold |= entry->is_watched != entry->is_captured;
		if (!entry->is_captured)
			store_by(clock_now() + GATHER_US);
	}
}

bool
topic_watch_policy(const char *topic, CleanupPolicy *policy)
{
	const Entry *entry = find_entry(topic, HASH_FIND);

	*policy = entry && entry->has_policy ? entry->policy : POLICY_UNKNOWN;
	return entry && entry->has_policy;
}

uint64
topic_watch_policy_changes(void)
{
	return watch.policy_changes;
}

void
topic_watch_note_new_sender(void)
{
	HASH_SEQ_STATUS scan;
	Entry *entry;

	foreach_entry(entry, &scan) entry->is_watched = false;
	watch.has_untold = true;
}

void
topic_watch_tell(ByteQueue *out)
{
	HASH_SEQ_STATUS scan;
	Entry *entry;

	if (!watch.has_untold)
		return;
	watch.has_untold = false;
	foreach_entry(entry, &scan)
	{
		Bytes topic = bytes_of(entry->topic);

		if (entry->is_captured && !entry->is_watched)
			protocol_write(out, &(Message){MESSAGE_WATCH, .watched = {topic, entry->extent}});
		else if (entry->is_watched && !entry->is_captured)
			protocol_write(out, &(Message){MESSAGE_UNWATCH, .topic = topic});
		entry->is_watched = entry->is_captured;
	}
}

static bool
has_records(Extent extent)
{
	for (Unpacker ends = unpacker_of(extent.ends); ends.left > 0;)
		if (unpack_uint64(&ends) > 0)
			return true;
	return false;
}

void
topic_watch_take(const Watched *watched)
{
	Entry *entry = find_entry(pnstrdup(watched->topic.data, watched->topic.length), HASH_ENTER);
	bool is_first = !has_records(entry->extent) && has_records(watched->extent);

	/* The sender begins to watch a topic by itself when it gets a captured table's record. */
	entry->is_watched = true;
	watch.has_untold |= !entry->is_captured;
	watch.policy_changes +=
		entry->has_policy != watched->has_policy || entry->policy != watched->policy;
	entry->has_policy = watched->has_policy;
	entry->policy = watched->policy;
	if (!watched->loss && entry->extent.removed == watched->extent.removed &&
		bytes_equal(entry->extent.ends, watched->extent.ends))
		return;
	keep_extent(entry, watched->extent);
	entry->is_changed = true;
	entry->loss = Max(entry->loss, (TopicLoss) watched->loss);
	watch.has_loss |= watched->loss != LOSS_NONE;
	store_by(watched->loss || is_first ? AT_ONCE : clock_now() + GATHER_US);
}

/* A table without a key is a log of changes, which nobody expects to last. */
static bool
has_key(Oid table)
{
	const Description *description = sources_recorded(table);

	return description && description->capture && description->capture->key;
}

static void
mark_tables(void)
{
	static const StaleCause causes[] = {[LOSS_EXPIRED] = STALE_RECORDS_EXPIRED,
										[LOSS_SPREAD] = STALE_KEY_CHANGED,
										[LOSS_DELETED] = STALE_TOPIC_DELETED,
										[LOSS_REMADE] = STALE_TOPIC_REMADE};
	List *states = capture_state_read_all();

	foreach_ptr(const CaptureState, state, states)
	{
		const Entry *entry = find_entry(state->topic, HASH_FIND);
		TopicLoss loss = entry ? entry->loss : LOSS_NONE;

		if (!loss || (loss < LOSS_DELETED && !has_key(state->table)))
			continue;

		/* Records expire again and again, so accept_stale() holds for the later times too. */
		if (loss != LOSS_EXPIRED || !(state->accepted & STALE_ONLY(STALE_RECORDS_EXPIRED)))
			stale_marks_add(state->table, causes[loss], loss == LOSS_SPREAD ? SPREAD_WORDS : NULL);
	}
}

static void
store_entries(void)
{
	HASH_SEQ_STATUS scan;
	Entry *entry;

	foreach_entry(entry, &scan)
	{
		if (!entry->is_captured)
			topic_extents_remove(entry->topic);
		else if (entry->is_changed)
			topic_extents_store(entry->topic, entry->extent);
		entry->is_changed = false;
		entry->loss = LOSS_NONE;
		if (entry->is_captured || entry->is_watched)
			continue;
		keep_extent(entry, (Extent){0});
		hash_search(entries(), entry->topic, HASH_REMOVE, NULL);
	}
}

void
topic_watch_store(Instant now)
{
	MemoryContext caller;

	if (!watch.store_at || now < watch.store_at)
		return;
	caller = sql_enter();
	watch.store_at = now + LOCK_RETRY_US;
	if (topic_extents_try_lock() && (!watch.has_loss || stale_marks_try_lock()))
	{
		if (watch.has_loss)
			mark_tables();
		store_entries();
		watch.store_at = 0;
		watch.has_loss = false;
	}
	sql_leave(caller);
}
