/*
 * While it streams, the relay must not wait for the remote server: a slow network would hold up
 * events that it has already read. So it sends a question, notes in `take_answer` who wants the
 * answer, and looks for that in later turns. Whoever needs the connection sooner calls
 * remote_link_take(), which lets the earlier question finish first.
 */
#include "postgres.h"

#include "utils/memutils.h"

#include "upstream/remote/link.h"
#include "worker/report.h"
#include "worker/worker.h"
#include "server/sql.h"
#include "source/walsender_channel.h"
#include "server/problem.h"

#define IDLE_POLL_US SECONDS(1)

/*
 * If the network was cut, the last relay's walsender has not noticed, and holds the slot until
 * wal_sender_timeout. This ends it sooner, if our role may.
 */
static void
end_last_reader(RemoteLink *link)
{
	const RestartState *last = &worker_control()->restart_state;

	if (last->remote_reader != 0 && last->remote_reader == link->status.slot.active_pid &&
		last->remote_start == link->server->sql->server_start)
		connection_try(link->server->sql,
					   psprintf("SELECT pg_terminate_backend(pid) FROM pg_stat_activity "
								"WHERE pid = %d AND usename = session_user",
								last->remote_reader));
}

void
remote_link_open(Upstream *upstream, const char *slot)
{
	RemoteLink *link = remote_link_of(upstream);
	MemoryContext caller = MemoryContextSwitchTo(TopMemoryContext);

	link->slot = pstrdup(slot);
	sql_begin();
	link->rules = remote_state_rules(&settings_relay, slot);
	sql_commit();
	link->server = remote_open(link->conninfo, worker_idle);
	remote_link_read_status(link);
	link->opened_lsn = link->status.slot.confirmed_lsn;
	end_last_reader(link);
	remote_identify(link->server, &link->state);
	upstream->system_identifier = link->server->system_identifier;
	upstream->timelines = link->server->timelines;
	MemoryContextSwitchTo(caller);
}

const Remote *
remote_link_take(RemoteLink *link)
{
	TakeAnswer take_answer = link->take_answer;

	link->take_answer = NULL;
	if (take_answer)
		take_answer(link);
	return link->server;
}

bool
remote_link_is_free(RemoteLink *link)
{
	if (link->take_answer && connection_is_answered(link->server->sql))
		remote_link_take(link);
	return !link->take_answer;
}

static void
take_status(RemoteLink *link)
{
	RemoteStatus *status = &link->status;

	remote_take_status(link->server, status);
	link->status_asked_at = link->last_asked_at;
	report_remote(status->wal_end, status->has_slot ? &status->slot : NULL);
}

void
remote_link_ask_status(RemoteLink *link, bool flushing)
{
	remote_ask_status(remote_link_take(link), link->slot, flushing);
	link->last_asked_at = clock_now();
	link->take_answer = take_status;
}

const RemoteStatus *
remote_link_read_status(RemoteLink *link)
{
	remote_link_ask_status(link, false);
	remote_link_take(link);
	return &link->status;
}

void
remote_link_idle(RemoteLink *link)
{
	worker_idle();
	if (remote_link_is_free(link) && clock_now() - link->last_asked_at > IDLE_POLL_US)
		remote_link_ask_status(link, false);
}

void
remote_link_heed_silence(const RemoteLink *link, Silence *silence, const Channel *channel,
						 bool reading, Instant now)
{
	if (!silence->since || silence->news != channel->news || !reading ||
		link->status.reader_is_working)
		*silence = (Silence){channel->news, now};
	else if (link->status_asked_at - silence->since > SECONDS(CONNECTION_SILENCE_SECONDS))
		PROBLEM_RAISE(REMOTE_STREAM_SILENT, CONNECTION_SILENCE_SECONDS);
}

Problem *
remote_link_standby_wait(const Upstream *upstream, XLogRecPtr lsn)
{
	const RemoteLink *link = remote_link_of(upstream);

	if (link->status.standbys_reached >= lsn)
		return NULL;
	return problem_hint(PROBLEM(AWAITS_STANDBY_SLOTS, " of the remote server"),
						"Check that slot \"%s\" exists there and that its standby is streaming.",
						link->status.slowest_standby);
}

void
remote_link_publish_slot(Upstream *upstream, const char *slot)
{
	MemoryContext caller = CurrentMemoryContext;
	MemoryContext scratch = AllocSetContextCreate(caller, "glance", ALLOCSET_DEFAULT_SIZES);

	PG_TRY();
	{
		RemoteStatus status;

		MemoryContextSwitchTo(scratch);
		remote_read_status(remote_open(remote_link_of(upstream)->conninfo, worker_idle), slot,
						   &status);
		report_remote(status.wal_end, status.has_slot ? &status.slot : NULL);
	}
	PG_CATCH();
	{
		FlushErrorState();
		report_remote(InvalidXLogRecPtr, NULL);
	}
	PG_END_TRY();
	connection_close_all();
	MemoryContextSwitchTo(caller);
	MemoryContextDelete(scratch);
}

Channel *
remote_link_open_channel(Upstream *upstream, const char *plugin)
{
	Connection *connection = remote_connect(remote_link_of(upstream)->server, plugin);
	RestartState *next = &worker_lock_control()->restart_state;

	next->remote_reader = connection->pid;
	next->remote_start = connection->server_start;
	shared_unlock();
	return walsender_channel_of(connection);
}

void
remote_link_reload_state(RemoteLink *link)
{
	MemoryContext fresh =
		AllocSetContextCreate(TopMemoryContext, "remote state", ALLOCSET_DEFAULT_SIZES);
	MemoryContext caller = MemoryContextSwitchTo(fresh);

	remote_state_read(&link->state);
	MemoryContextSwitchTo(caller);
	if (link->state_context)
		MemoryContextDelete(link->state_context);
	link->state_context = fresh;
	link->upstream.incarnation = link->state.incarnation;
	link->upstream.rewinds = link->state.rewinds;
}

void
remote_link_save_state(RemoteLink *link)
{
	remote_state_write(&link->state);
	remote_link_reload_state(link);
}

void
remote_link_commit_state(RemoteLink *link)
{
	sql_begin();
	remote_link_save_state(link);
	sql_commit();
}
