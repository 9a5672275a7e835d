/*
 * Reads the skipped WAL for changes to pglsn_kafka.sources. It opens a stream of its own before the
 * relay's, and confirms nothing, so a failure halfway leaves the slot as it was.
 */
#include "postgres.h"

#include "utils/memutils.h"

#include "route/router.h"
#include "server/compat.h"
#include "server/sql.h"
#include "source/stream.h"
#include "store/sources.h"
#include "upstream/local/channels.h"
#include "upstream/local/skipped_ddl.h"
#include "worker/worker.h"

static Stream *
open_stream(Upstream *upstream, const Installation *installation, const char *name,
			const SlotInfo *slot, const Router *router)
{
	TableFilter filter = {.message_prefixes = list_make1(EXTENSION_NAME ".nothing")};

	router_add_to_filter(router, &filter);
	return stream_open(local_channel_open(upstream, slot->plugin), name,
					   Max(slot->confirmed_lsn, installation->start_lsn), &filter);
}

static void
take_row(Router *router, TableHistory *history, Row *row, XLogRecPtr commit_lsn)
{
	SourceChange change;

	router_count_outlets(router, row->shape);
	if (!router_read_source_change(row, &change) || !table_history_learn(history, &change))
		return;
	sql_begin();
	sources_add_to_history(&change, commit_lsn);
	sql_commit();
}

void
skipped_ddl_learn(Upstream *upstream, const Installation *installation, const char *name,
				  const SlotInfo *slot, XLogRecPtr end)
{
	MemoryContext scratch =
		AllocSetContextCreate(CurrentMemoryContext, "skipped", ALLOCSET_DEFAULT_SIZES);
	MemoryContext caller = MemoryContextSwitchTo(scratch);
	XLogRecPtr commit_lsn = InvalidXLogRecPtr;
	TableHistory *history = table_history_create(rules_of_list(""), NULL);
	Router *router;
	Stream *stream;
	Change change;

	/* On an idle server the stream would not come as far as `end` without this mark. */
	UPSTREAM_ASK(upstream, write_mark);
	sql_begin();
	router = router_create(history, sql_own_table("sources"), (RouterCatalog){0});
	sql_commit();
	for (stream = open_stream(upstream, installation, name, slot, router);; worker_idle())
	{
		if (!stream_next(stream, &change))
			upstream_await_news(stream);
		else if (!commit_lsn && change.lsn >= end)
			break;
		else if (change.kind == CHANGE_BEGIN || change.kind == CHANGE_COMMIT)
			commit_lsn = change.kind == CHANGE_BEGIN ? change.lsn : InvalidXLogRecPtr;

		/* In an adopted slot's backlog, pglsn_kafka.sources was an earlier installation's. */
		else if (change.kind == CHANGE_ROW &&
				 (installation->has_secret || commit_lsn >= installation->updated_lsn))
			take_row(router, history, &change.row, commit_lsn);
	}
	stream_close(stream);
	upstream_await_release(upstream, name);
	MemoryContextSwitchTo(caller);
	MemoryContextDelete(scratch);
}
