/*
 * Keeps the list of live terms, and compares each row that has no outlet with it.
 * retention/retention.h has the map of retention.
 */
#include "postgres.h"

#include "port/atomics.h"
#include "utils/memutils.h"
#include "utils/timestamp.h"

#include "retention/retention.h"
#include "worker/report.h"
#include "relay/read/retention_watch.h"
#include "relay/read/view_runner.h"
#include "server/sql.h"

/*
 * Reads shared memory itself. The copy in worker_control() is from before this turn's changes were
 * read.
 */
static uint64
count_changes(void)
{
	pg_read_barrier();
	return *(volatile uint64 *) &report_entry->control.retention_changed;
}

void
retention_watch_open(RetentionWatch *watch, MemoryContext parent)
{
	watch->context = AllocSetContextCreate(parent, "retention watch", ALLOCSET_SMALL_SIZES);
	retention_watch_load(watch);
}

void
retention_watch_load(RetentionWatch *watch)
{
	MemoryContext caller;

	watch->changes = count_changes();
	MemoryContextReset(watch->context);
	view_runner_rest();
	sql_begin();
	caller = MemoryContextSwitchTo(watch->context);
	watch->terms = retention_list_live_terms();
	MemoryContextSwitchTo(caller);
	sql_commit();
}

bool
retention_watch_is_outdated(const RetentionWatch *watch)
{
	return watch->context && watch->changes != count_changes();
}

void
retention_watch_add_to_filter(const RetentionWatch *watch, const Router *router,
							  TableFilter *filter)
{
	List *tables = NIL;

	foreach_ptr(const Retention, term, watch->terms)
		tables = lappend_oid(tables, term->source);
	router_add_inserts(router, tables, filter);
}

/* set_retention() saw what had committed, and what its own transaction had written until then. */
static bool
was_counted(const Retention *term, const StreamEvents *events)
{
	return (events->xid == term->since_xid ? events->row_lsn : events->commit_lsn) <
		   term->since_lsn;
}

/* Stops the term, unless it has been rolled back, replaced or stopped since the list was loaded. */
static void
stop(const Retention *term, TimestampTz committed_at)
{
	view_runner_rest();
	sql_begin();
	foreach_ptr(Retention, live, retention_list_live_terms())
		if (live->term == term->term)
			retention_stop(live,
						   psprintf("a row that was committed at %s was not sent, because the "
									"table was not relayed",
									timestamptz_to_str(committed_at)));
	sql_commit();
}

void
retention_watch_note_unsent(RetentionWatch *watch, const RowShape *shape,
							const StreamEvents *events)
{
	ListCell *cell;

	foreach(cell, watch->terms)
	{
		const Retention *term = lfirst(cell);

		if (!router_is_part_of(shape, term->source) || was_counted(term, events))
			continue;
		stop(term, events->commit_time);
		watch->terms = foreach_delete_current(watch->terms, cell);
	}
}
