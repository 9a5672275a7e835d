/*
 * The operations of a remote upstream. The short ones are here. Those of the start are in start.c,
 * and those that watch the server during the stream in watch.c.
 */
#include "postgres.h"

#include "utils/memutils.h"
#include "utils/timestamp.h"

#include "upstream/remote/filter.h"
#include "upstream/remote/methods.h"
#include "upstream/remote/restore_check.h"
#include "upstream/remote/review.h"
#include "upstream/remote/start.h"
#include "upstream/remote/tables.h"
#include "upstream/remote/watch.h"
#include "worker/report.h"
#include "server/problem.h"

typedef struct RemoteUpstream
{
	RemoteLink link;
	RemoteWatch watch;
} RemoteUpstream;

/* For idle_making_slot(), since a ConnectionIdle has no argument. */
static RemoteLink *making_slot;

static void
save(Upstream *upstream)
{
	remote_link_save_state(remote_link_of(upstream));
}

static void
review_tables(Upstream *upstream, const Resumption *resumption)
{
	remote_review_run(upstream, resumption->position);
}

static bool
find_slot(Upstream *upstream, const char *name, SlotInfo *slot)
{
	RemoteLink *link = remote_link_of(upstream);

	Assert(strcmp(name, link->slot) == 0);
	if (!remote_link_read_status(link)->has_slot)
		return false;
	*slot = link->status.slot;
	strlcpy(link->plugin, slot->plugin, NAMEDATALEN);
	if (slot->database != link->server->database)
		PROBLEM_RAISE(SLOT_OF_OTHER_DATABASE, name, "the remote");
	upstream_require_plugin(name, slot, DECODER_PGOUTPUT, DECODER_WAL2JSON);
	if (link->status.sends_prepared && !slot->invalidated)
		remote_refuse_two_phase(name);
	return true;
}

static void
idle_making_slot(void)
{
	static int waits;

	remote_link_idle(making_slot);
	if (++waits % 5 == 0)
		report_state(RELAY_STARTING,
					 making_slot->server->is_standby
						 ? "making the slot on the remote standby, which waits for news from its "
						   "primary. SELECT pg_log_standby_snapshot() there hastens it."
						 : "making the slot on the remote server, which waits for every open "
						   "transaction that has written to end. See pg_stat_activity and "
						   "pg_prepared_xacts there.");
}

static void
make_slot(Upstream *upstream, const char *name, DecoderKind decoder)
{
	RemoteLink *link = remote_link_of(upstream);

	if (decoder == DECODER_NATIVE)
		PROBLEM_RAISE(REMOTE_NATIVE_DECODER);
	strlcpy(link->plugin, settings_plugin_name(decoder), NAMEDATALEN);
	if (decoder == DECODER_PGOUTPUT)
		remote_review_make_publication(link);
	remote_try_drop_slot(remote_link_take(link), name);
	making_slot = link;
	remote_make_slot(link->server, name, link->plugin, idle_making_slot);
}

/* The last relay has left the plugin in shared memory. */
static const char *
guess_plugin(Upstream *upstream, const char *name, bool was_read)
{
	const char *last = report_entry->status.decoder;

	return was_read && last[0] ? pstrdup(last) : NULL;
}

static void
refuse_to_be_standby(Upstream *upstream, const Channel *channel)
{
	if (remote_link_of(upstream)->status.would_be_synchronous)
		PROBLEM_RAISE(REMOTE_COUNTS_AS_STANDBY);
}

static long
watch(Upstream *upstream, const StreamStanding *stream, Instant now)
{
	RemoteUpstream *remote = (RemoteUpstream *) upstream;

	remote_watch_tend(&remote->link, &remote->watch, stream, now);
	return remote_watch_patience(&remote->link, &remote->watch, stream->delivered);
}

static XLogRecPtr
wal_end(const Upstream *upstream)
{
	return remote_link_of(upstream)->status.wal_end;
}

static XLogRecPtr
wal_inserted(const Upstream *upstream)
{
	return remote_link_of(upstream)->status.wal_inserted;
}

static XLogRecPtr
write_mark(Upstream *upstream)
{
	return remote_flush_wal(remote_link_take(remote_link_of(upstream)));
}

static void
note_begin(Upstream *upstream, Change *begin)
{
	if (begin->lsn > upstream->last_commit.lsn)
		upstream->last_commit = restore_check_fingerprint_of(begin);

	/* A replication origin's time stands in for the commit's, and is 0 unless it was set. */
	if (!begin->commit_time)
		begin->commit_time = GetCurrentTimestamp();
}

/* WAL that was passed over may have commits, which must not alarm the restore check. */
static void
note_jump(Upstream *upstream, XLogRecPtr lsn, CommitFingerprint last)
{
	if (last.lsn + 1 < lsn)
		last = (CommitFingerprint){lsn - 1, 0};
	if (last.lsn > upstream->last_commit.lsn)
		upstream->last_commit = last;
}

/* Only the last commit's is at hand, but a WAL that has that commit has the earlier ones. */
static void
take_fingerprint(const Upstream *upstream, XLogRecPtr commit_lsn, CommitFingerprint *taken)
{
	*taken = upstream->last_commit;
}

static uint32
find_fingerprint(Upstream *upstream, XLogRecPtr commit_lsn, CommitFingerprint claimed)
{
	if (claimed.lsn < commit_lsn || !claimed.fingerprint)
		return 0;
	return upstream->is_one_wal ? claimed.fingerprint
								: restore_check_find(remote_link_of(upstream), claimed.lsn);
}

static const UpstreamMethods methods = {
	.recall = remote_start_recall,
	.connect = remote_link_open,
	.compare_server = remote_start_compare_server,
	.compare_wal = remote_start_compare_wal,
	.check_backlog = remote_review_check_backlog,
	.resume = remote_start_resume,
	.settle = remote_start_settle,
	.save = save,
	.review_tables = review_tables,
	.open_history = remote_tables_open_history,
	.finish_filter = remote_filter_finish,
	.base_type = remote_tables_base_type,
	.trust = remote_start_trust,
	.find_slot = find_slot,
	.must_replace_slot = remote_start_must_replace_slot,
	.make_slot = make_slot,
	.guess_plugin = guess_plugin,
	.publish_slot = remote_link_publish_slot,
	.open_channel = remote_link_open_channel,
	.refuse_to_be_standby = refuse_to_be_standby,
	.watch = watch,
	.ends_ahead = remote_review_ends_ahead,
	.await_confirmation = remote_watch_await_confirmation,
	.wal_end = wal_end,
	.wal_inserted = wal_inserted,
	.write_mark = write_mark,
	.standby_wait = remote_link_standby_wait,
	.note_begin = note_begin,
	.note_jump = note_jump,
	.take_fingerprint = take_fingerprint,
	.find_fingerprint = find_fingerprint,
};

Upstream *
remote_upstream_create(const char *conninfo)
{
	RemoteUpstream *remote = MemoryContextAllocZero(TopMemoryContext, sizeof(RemoteUpstream));

	remote->link.upstream = (Upstream){.methods = &methods, .of_server = " of the remote server"};
	remote->link.conninfo = MemoryContextStrdup(TopMemoryContext, conninfo);
	remote->link.review = remote_review_create();
	return &remote->link.upstream;
}
