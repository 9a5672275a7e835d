/*
 * The host and the remote server have separate fates: either can be restored or replaced while the
 * other goes on. So the host stores who the remote server was, in pglsn_kafka.remote_state, and a
 * starting relay asks ever dearer questions until one settles the matter:
 *
 *   another system identifier or database?                  a gap
 *   the same postmaster as when it was last trusted?        one WAL; nothing more is asked
 *   a timeline that left ours before the position?          a gap
 *   a WAL that ends before the position?                    a gap; on a standby, a wait
 *   other commits up to the position? (restore_check.c)     a gap
 *
 * A restart is doubted because a restored disk looks just like one. Only after all of that, and
 * after Kafka has agreed, does remote_start_trust() store the new postmaster's start time.
 */
#include "postgres.h"

#include "access/transam.h"

#include "server/timelines.h"
#include "server/sql.h"
#include "upstream/remote/doubt.h"
#include "upstream/remote/link.h"
#include "upstream/remote/publication.h"
#include "upstream/remote/restore_check.h"
#include "upstream/remote/start.h"
#include "worker/worker.h"
#include "server/problem.h"

Problem *
remote_start_recall(Upstream *upstream)
{
	remote_link_reload_state(remote_link_of(upstream));
	return upstream->incarnation ? NULL : PROBLEM(REMOTE_NEWLY_SET);
}

/*
 * Stores the finding. The server's WAL will grow past the relay's position again, and a later relay
 * might then see no sign of the restore.
 */
static Problem *
note_going_back(RemoteLink *link, const char *sign)
{
	Problem *problem = PROBLEM(REMOTE_RESTORED, sign);

	link->state.went_back = pstrdup(problem->message);
	remote_link_commit_state(link);
	return problem;
}

static bool
is_same_database(const RemoteLink *link)
{
	return link->state.system_identifier == link->server->system_identifier &&
		   link->state.database == link->server->database;
}

static Problem *
compare_history(RemoteLink *link, XLogRecPtr reached)
{
	const RemoteState *state = &link->state;
	const TimeLineHistoryEntry *timeline = timelines_find(link->server->timelines, state->timeline);
	XLogRecPtr wal_end = remote_link_read_status(link)->wal_end;

	if (!timeline || timeline->begin != state->timeline_begin)
		return PROBLEM(REMOTE_OTHER_TIMELINE, upstream_timeline(&link->upstream)->tli,
					   state->timeline);
	if (timeline->end && reached > timeline->end)
		return PROBLEM(REMOTE_LOST_COMMITS, state->timeline, LSN_FORMAT_ARGS(timeline->end),
					   LSN_FORMAT_ARGS(reached));
	if (reached <= wal_end)
		return NULL;
	if (link->server->is_standby)
		problem_raise(problem_detail(PROBLEM(REMOTE_STANDBY_BEHIND),
									 "It is at %X/%X, and the relay at %X/%X.",
									 LSN_FORMAT_ARGS(wal_end), LSN_FORMAT_ARGS(reached)));
	return note_going_back(link,
						   psprintf("its WAL ends at %X/%X, and the relay had read up to %X/%X",
									LSN_FORMAT_ARGS(wal_end), LSN_FORMAT_ARGS(reached)));
}

Problem *
remote_start_compare_server(Upstream *upstream, const PositionFile *file)
{
	RemoteLink *link = remote_link_of(upstream);
	const RemoteState *state = &link->state;

	if (state->system_identifier != link->server->system_identifier)
		return PROBLEM(REMOTE_OTHER_CLUSTER, (unsigned long long) link->server->system_identifier,
					   (unsigned long long) state->system_identifier);
	if (!is_same_database(link))
		return PROBLEM(REMOTE_OTHER_DATABASE, link->server->database_name);
	if (state->went_back)
		return problem_new(PROBLEM_REMOTE_RESTORED, state->went_back);

	/* A server that has not restarted has one WAL, even if it was promoted under the stream. */
	if (state->server_start == link->server->sql->server_start)
	{
		link->upstream.is_one_wal = true;
		return NULL;
	}
	return compare_history(link, file ? Max(file->delivered, file->last_commit.lsn + 1)
									  : InvalidXLogRecPtr);
}

/*
 * A slot that stands between the last commit and the position cannot show the WAL before it. Say
 * the relay had read a commit at 0/10, and then WAL without commits up to 0/90. A failover ends
 * that WAL at 0/20, an event commits at 0/30, and the slot is made anew at 0/40. It looks like a
 * slot that a crash took back, but such a slot never lies beyond the WAL that the server recovered.
 */
static bool
is_slot_in_new_wal(RemoteLink *link, const PositionFile *file, XLogRecPtr confirmed)
{
	XLogRecPtr recovered;

	if (confirmed <= file->last_commit.lsn || confirmed >= file->delivered)
		return false;
	recovered = remote_recovery_end(remote_link_take(link));
	return recovered != InvalidXLogRecPtr && recovered < confirmed;
}

Problem *
remote_start_compare_wal(Upstream *upstream, const PositionFile *file, XLogRecPtr confirmed)
{
	RemoteLink *link = remote_link_of(upstream);

	if (link->upstream.is_one_wal)
		return NULL;
	if (is_slot_in_new_wal(link, file, confirmed))
		return note_going_back(link,
							   "it recovered less WAL than the relay had read, and the slot was "
							   "made or moved since");
	if (restore_check_holds(link, file, confirmed))
		return NULL;
	return note_going_back(link, "its WAL has other commits than those that the relay had read");
}

/*
 * pgoutput reads the publication as it was when a row was written, so a new one is of no use.
 *
 * reset_slot() may be meant for something else: say the relay is blocked by a gap, and a person
 * makes the publication anew to mend that. The slot then still has events from before the drop. So
 * it is given up only after a relay has delivered those, and has been blocked by the drop itself.
 */
bool
remote_start_must_replace_slot(Upstream *upstream, const SlotInfo *slot, bool accepted)
{
	RemoteLink *link = remote_link_of(upstream);
	const RemoteState *state = &link->state;
	const char *name = link->rules->publication;
	const char *others;
	RemotePublication publication;
	bool was_known =
		is_same_database(link) && state->publication && strcmp(state->publication, name) == 0;

	if (!publication_is_read_by(slot->plugin))
		return false;
	remote_catalog_read_publication(remote_link_take(link), name, &publication);
	if (OidIsValid(publication.oid) && (!was_known || publication.oid == state->publication_oid))
		return false;
	if (was_known)
		return accepted && worker_control()->found_drop;
	if (accepted)
		return true;
	others = sql_value(connection_query(
		remote_link_take(link)->sql,
		"SELECT string_agg(quote_ident(pubname), ', ' ORDER BY pubname) FROM pg_publication"));
	problem_raise_hint(PROBLEM(PUBLICATION_MISSES_BACKLOG, name, link->slot),
					   "%sTo give up the backlog, and make a publication and a new slot, call "
					   "pglsn_kafka.reset_slot().",
					   others ? psprintf("Set pglsn_kafka.publication to the one that the slot was "
										 "read with; there is %s. ",
										 others)
							  : "");
}

/* With a new incarnation, no position file that was written before counts. */
static void
start_over(RemoteLink *link)
{
	RemoteState *state = &link->state;

	if (!is_same_database(link))
		*state = (RemoteState){.system_identifier = link->server->system_identifier,
							   .database = link->server->database};
	state->rewinds += state->went_back != NULL;
	state->went_back = state->publication = NULL;
	state->server_start = 0;
	state->horizon = InvalidTransactionId;
	link->upstream.is_one_wal = false;
	foreach_ptr(Sighting, table, state->tables)
	{
		table->began_lsn = InvalidXLogRecPtr;
		table->traces = (Traces){0};
		if (table->ended_lsn)
			table->ended_lsn = link->status.wal_inserted;
	}
	if (!pg_strong_random(&state->incarnation, sizeof(state->incarnation)))
		PROBLEM_RAISE(NO_RANDOM_VALUES);
	state->incarnation |= 1;
}

void
remote_start_resume(Upstream *upstream, const Resumption *resumption, PositionFile *file)
{
	/*
	 * The server has restarted, and the slot was made or moved since the file was written. Nothing
	 * then shows that the events at the file's LSNs are the ones that were delivered.
	 */
	if (!upstream->is_one_wal && (resumption->slot->confirmed_lsn > file->delivered ||
								  strcmp(file->slot, resumption->slot_name) != 0))
	{
		file->last_event = (EventId){0};
		file->last_commit = (CommitFingerprint){0};
	}
	upstream->last_commit = file->last_commit;
	if (resumption->position > file->delivered)
		UPSTREAM_DO(upstream, note_jump, resumption->position, (CommitFingerprint){0});
	file->delivered = resumption->position;
}

bool
remote_start_settle(Upstream *upstream, Settling settling)
{
	RemoteLink *link = remote_link_of(upstream);
	RemoteState *state = &link->state;
	const TimeLineHistoryEntry *timeline = upstream_timeline(upstream);
	bool is_new_timeline = state->timeline != timeline->tli;

	if (settling.anew)
		start_over(link);
	else if (is_new_timeline && !settling.forgiving)
		PROBLEM_WARN(REMOTE_PROMOTED, state->timeline, timeline->tli);
	if (settling.forgiving)
	{
		state->missed = state->names = NULL;
		remote_doubt_accept_held(link);
	}
	state->timeline = timeline->tli;
	state->timeline_begin = timeline->begin;
	if (settling.follows_other_reader)
		remote_doubt_survey(link, settling.is_adopted);
	return settling.forgiving || is_new_timeline;
}

void
remote_start_trust(Upstream *upstream)
{
	RemoteLink *link = remote_link_of(upstream);

	if (link->upstream.is_one_wal)
		return;
	link->upstream.is_one_wal = true;
	link->state.server_start = link->server->sql->server_start;
	remote_link_commit_state(link);
}
