/*
 * Most of what must be asked of a remote server can simply be looked up on the host. Its slots are
 * in shared memory, and its old commits in the files of the WAL. Whether its WAL is still the one
 * that was read follows from the installation's row and the position file, which are restored,
 * copied and promoted together with that WAL, and which relay/start/ judges. So the operations that
 * compare have nothing to add here.
 */
#include "postgres.h"

#include "access/xlog.h"
#include "miscadmin.h"
#include "utils/memutils.h"

#include "retention/review.h"
#include "server/compat.h"
#include "server/timelines.h"
#include "settings/settings.h"
#include "store/remote_state.h"
#include "upstream/local/channels.h"
#include "upstream/local/lookup.h"
#include "upstream/local/methods.h"
#include "upstream/local/skipped_ddl.h"
#include "upstream/local/tables.h"
#include "worker/report.h"

static Problem *
recall(Upstream *upstream)
{
	RemoteState state;

	remote_state_read(&state);
	upstream->incarnation = state.incarnation;
	return state.incarnation ? PROBLEM(REMOTE_NO_LONGER_SET) : NULL;
}

static void
identify(Upstream *upstream, const char *slot)
{
	upstream->system_identifier = GetSystemIdentifier();
	upstream->timelines = timelines_list();
}

static void
resume(Upstream *upstream, const Resumption *resumption, PositionFile *file)
{
	const SlotInfo *slot = resumption->slot;

	file->delivered = resumption->position;
	if (HAVE_FAILOVER_SLOTS && !slot->failover)
		slot_enable_failover(resumption->slot_name);
	if (resumption->skips_wal)
		skipped_ddl_learn(upstream, resumption->installation, resumption->slot_name, slot,
						  resumption->position);
	if (settings_relay.enabled || resumption->is_reset)
		local_tables_compare(strcmp(slot->plugin, settings_plugin_name(DECODER_WAL2JSON)) == 0,
							 resumption->is_reset);
}

static bool
settle(Upstream *upstream, Settling settling)
{
	upstream->incarnation = 0;
	return false;
}

/* Removes what was stored about a remote server that was read before. */
static void
save(Upstream *upstream)
{
	remote_state_write(&(RemoteState){0});
}

/* Retention may act only now that any gap is recorded. */
static void
review_tables(Upstream *upstream, const Resumption *resumption)
{
	RelayState state = report_entry->status.state;

	retention_review_approve();

	/* A relay in trouble starts again and again, and would repeat the warnings each time. */
	if (resumption->is_reset || (state != RELAY_RETRYING && state != RELAY_BLOCKED))
		local_tables_warn();
}

static bool
find_slot(Upstream *upstream, const char *name, SlotInfo *slot)
{
	if (!slot_inspect(name, slot))
		return false;
	if (slot->database != MyDatabaseId)
		PROBLEM_RAISE(SLOT_OF_OTHER_DATABASE, name, "this");
	upstream_require_plugin(name, slot, DECODER_NATIVE, DECODER_NATIVE);
	return true;
}

static void
make_slot(Upstream *upstream, const char *name, DecoderKind decoder)
{
	Channel *channel = local_channel_open(upstream, settings_plugin_name(decoder));

	slot_try_drop(name);
	channel->methods->make_slot(channel, name, false, upstream_idle_making_slot);
	channel->methods->close(channel);
}

static const char *
guess_plugin(Upstream *upstream, const char *name, bool was_read)
{
	SlotInfo slot;

	return slot_inspect(name, &slot) ? pstrdup(slot.plugin) : NULL;
}

static XLogRecPtr
wal_end(const Upstream *upstream)
{
	return compat_wal_end();
}

static XLogRecPtr
wal_inserted(const Upstream *upstream)
{
	return GetXLogInsertRecPtr();
}

static XLogRecPtr
write_mark(Upstream *upstream)
{
	XLogRecPtr end = compat_log_message(EXTENSION_NAME, "flush", strlen("flush"), false);

	XLogFlush(end);
	return end;
}

static Problem *
standby_wait(const Upstream *upstream, XLogRecPtr lsn)
{
	return compat_standbys_have(lsn) ? NULL : PROBLEM(AWAITS_STANDBY_SLOTS, "");
}

static void
take_fingerprint(const Upstream *upstream, XLogRecPtr commit_lsn, CommitFingerprint *taken)
{
	*taken =
		(CommitFingerprint){InvalidXLogRecPtr, commit_lsn ? timelines_fingerprint(commit_lsn) : 0};
}

static uint32
find_fingerprint(Upstream *upstream, XLogRecPtr commit_lsn, CommitFingerprint claimed)
{
	return timelines_fingerprint(commit_lsn);
}

static const UpstreamMethods methods = {
	.recall = recall,
	.connect = identify,
	.check_backlog = local_tables_check_backlog,
	.resume = resume,
	.settle = settle,
	.save = save,
	.review_tables = review_tables,
	.open_history = local_tables_open_history,
	.open_present = local_tables_open_present,
	.finish_filter = local_tables_finish_filter,
	.base_type = local_tables_base_type,
	.look_up_rows = local_look_up_rows,
	.measure_table = local_tables_measure,
	.find_slot = find_slot,
	.make_slot = make_slot,
	.guess_plugin = guess_plugin,
	.open_channel = local_channel_open,
	.better_channel = local_channel_find_better,
	.refuse_to_be_standby = local_channel_refuse_to_be_standby,
	.wal_end = wal_end,
	.wal_inserted = wal_inserted,
	.write_mark = write_mark,
	.standby_wait = standby_wait,
	.take_fingerprint = take_fingerprint,
	.find_fingerprint = find_fingerprint,
};

Upstream *
local_upstream_create(void)
{
	Upstream *upstream = MemoryContextAlloc(TopMemoryContext, sizeof(Upstream));

	if (wal_level < WAL_LEVEL_LOGICAL)
		PROBLEM_RAISE(WAL_LEVEL_TOO_LOW);
	*upstream = (Upstream){.methods = &methods, .brings_host_commits = true, .of_server = ""};
	return upstream;
}
