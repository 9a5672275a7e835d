#include "postgres.h"

#include "upstream/remote/doubt.h"
#include "upstream/remote/link.h"
#include "upstream/remote/restore_check.h"
#include "upstream/remote/start.h"
#include "upstream/upstream.h"
#include "worker/worker.h"
#include "server/sql.h"

const char *
remote_start_compare_setting(void)
{
	if (remote_link.is_wanted == (remote_link.state.incarnation != 0))
		return NULL;
	return remote_link.is_wanted
			   ? "pglsn_kafka.remote is set, but the relay has read this database until now"
			   : "pglsn_kafka.remote is not set, but the relay has read a remote server until now";
}

/* Its WAL will grow past the place again, and then nothing may show. */
static const char *
note_going_back(const char *sign)
{
	remote_link.state.went_back =
		psprintf("the remote server was restored to an earlier state: %s", sign);
	remote_link_commit_state();
	return remote_link.state.went_back;
}

static bool
is_same_database(void)
{
	return remote_link.state.system_identifier == upstream_system_identifier() &&
		   remote_link.state.database == upstream_database();
}

static const char *
compare_history(XLogRecPtr reached)
{
	const RemoteState *state = &remote_link.state;
	const TimeLineHistoryEntry *timeline = upstream_timeline(state->timeline);
	XLogRecPtr wal_end = remote_link_read_status()->wal_end;

	if (!timeline || timeline->begin != state->timeline_begin)
		return psprintf("the remote server is on timeline %u, which does not come from the "
						"timeline %u that the relay has read, so it is a former primary or was "
						"restored",
						upstream_present_timeline()->tli, state->timeline);
	if (timeline->end && reached > timeline->end)
		return psprintf("the remote server left timeline %u at %X/%X, but the relay had read it up "
						"to %X/%X, so a failover or a restore lost commits",
						state->timeline, LSN_FORMAT_ARGS(timeline->end), LSN_FORMAT_ARGS(reached));
	if (reached <= wal_end)
		return NULL;
	if (remote_link_server()->is_standby)
		ereport(ERROR, errcode(ERRCODE_CANNOT_CONNECT_NOW),
				errmsg("the remote standby has yet to replay the WAL that the relay has read"),
				errdetail("It is at %X/%X, and the relay at %X/%X.", LSN_FORMAT_ARGS(wal_end),
						  LSN_FORMAT_ARGS(reached)));
	return note_going_back(psprintf("its WAL ends at %X/%X, and the relay had read up to %X/%X",
									LSN_FORMAT_ARGS(wal_end), LSN_FORMAT_ARGS(reached)));
}

/* A server that has not restarted has one WAL, even if it was promoted under the stream. */
const char *
remote_start_compare_server(const PositionFile *file)
{
	const RemoteState *state = &remote_link.state;

	if (state->system_identifier != upstream_system_identifier())
		return psprintf("pglsn_kafka.remote leads to another cluster than before, with system "
						"identifier " UINT64_FORMAT " in place of " UINT64_FORMAT,
						upstream_system_identifier(), state->system_identifier);
	if (!is_same_database())
		return psprintf("database \"%s\" of the remote server is not the one that the relay has "
						"read",
						remote_link_server()->database_name);
	if (state->went_back)
		return state->went_back;
	if (state->server_start == connection_server_start(remote_link_server()->sql))
	{
		remote_link.is_proven = true;
		return NULL;
	}
	return compare_history(file ? Max(file->delivered, file->witness.lsn + 1) : InvalidXLogRecPtr);
}

/*
 * A slot that stands between the witness and the position cannot show the WAL before it. Say the
 * relay had read a commit at 0/10, and then WAL without commits up to 0/90. A failover ends that
 * WAL at 0/20, an event commits at 0/30, and the slot is made anew at 0/40. It looks like a slot
 * that a crash took back, but such a slot never lies beyond the WAL that the server recovered.
 */
static bool
is_slot_in_new_wal(const PositionFile *file, XLogRecPtr confirmed)
{
	XLogRecPtr recovered;

	if (confirmed <= file->witness.lsn || confirmed >= file->delivered)
		return false;
	recovered = remote_recovery_end(remote_link_take());
	return recovered != InvalidXLogRecPtr && recovered < confirmed;
}

const char *
remote_start_compare_wal(const PositionFile *file, XLogRecPtr confirmed)
{
	if (remote_link.is_proven)
		return NULL;
	if (is_slot_in_new_wal(file, confirmed))
		return note_going_back("it recovered less WAL than the relay had read, and the slot was "
							   "made or moved since");
	if (restore_check_holds(file, confirmed))
		return NULL;
	return note_going_back("its WAL has other commits than those that the relay had read");
}

/*
 * pgoutput reads the publication as it was when a row was written, so a new one is of no use.
 *
 * reset_slot() may be meant for something else: say the relay is blocked by a gap, and a person
 * makes the publication anew to mend that. The slot then still has events from before the drop. So
 * it is given up only after a relay has delivered those, and has been blocked by the drop itself.
 */
bool
remote_start_lacks_publication(bool accepted)
{
	const RemoteState *state = &remote_link.state;
	const char *name = remote_link.rules->publication;
	const char *others;
	RemotePublication publication;
	bool was_known =
		is_same_database() && state->publication && strcmp(state->publication, name) == 0;

	remote_catalog_read_publication(remote_link_take(), name, &publication);
	if (OidIsValid(publication.oid) && (!was_known || publication.oid == state->publication_oid))
		return false;
	if (was_known)
		return accepted && worker_control()->found_drop;
	if (accepted)
		return true;
	others = sql_value(connection_query(
		remote_link_take()->sql,
		"SELECT string_agg(quote_ident(pubname), ', ' ORDER BY pubname) FROM pg_publication"));
	ereport(ERROR, errcode(ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE),
			errmsg("publication \"%s\" does not exist, and one made now would not cover the "
				   "backlog of slot \"%s\"",
				   name, remote_link.slot),
			errhint("%sTo give up the backlog, and make a publication and a new slot, call "
					"pglsn_kafka.reset_slot().",
					others ? psprintf("Set pglsn_kafka.publication to the one that the slot was "
									  "read with; there is %s. ",
									  others)
						   : ""));
}

static void
start_over(RemoteState *state)
{
	ListCell *cell;

	if (!is_same_database())
		*state = (RemoteState){.system_identifier = upstream_system_identifier(),
							   .database = upstream_database()};
	state->rewinds += state->went_back != NULL;
	state->went_back = state->publication = NULL;
	state->server_start = 0;
	remote_link.is_proven = false;
	foreach(cell, state->tables)
	{
		KnownTable *table = lfirst(cell);

		table->began_lsn = InvalidXLogRecPtr;
		if (table->ended_lsn)
			table->ended_lsn = remote_link.status.wal_inserted;
	}
	if (!pg_strong_random(&state->incarnation, sizeof(state->incarnation)))
		elog(ERROR, "could not generate random values");
	state->incarnation |= 1;
}

void
remote_start_settle(bool anew, bool forgiving)
{
	RemoteState *state = &remote_link.state;
	const TimeLineHistoryEntry *timeline;

	if (!remote_link.is_wanted)
	{
		*state = (RemoteState){0};
		return;
	}
	timeline = upstream_present_timeline();
	if (anew)
		start_over(state);
	else if (state->timeline != timeline->tli && !forgiving)
		ereport(WARNING,
				errmsg("the remote server of pglsn_kafka was promoted from timeline %u to %u",
					   state->timeline, timeline->tli),
				errdetail("It has the slot, and all the WAL that the relay had read."));
	if (forgiving)
	{
		state->missed = state->names = NULL;
		remote_doubt_accept_held();
	}
	state->timeline = timeline->tli;
	state->timeline_begin = timeline->begin;
}

void
remote_start_trust(void)
{
	if (!remote_link.is_wanted || remote_link.is_proven)
		return;
	remote_link.is_proven = true;
	remote_link.state.server_start = connection_server_start(remote_link_server()->sql);
	remote_link_commit_state();
}
