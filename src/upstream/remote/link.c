#include "postgres.h"

#include "utils/memutils.h"

#include "upstream/remote/link.h"
#include "worker/report.h"
#include "worker/worker.h"
#include "server/sql.h"
#include "source/walsender_channel.h"

#define IDLE_POLL_US SECONDS(1)

RemoteLink remote_link;

static struct
{
	const char *conninfo; /* a reload replaces the setting before the relay has stopped */
	Remote *server;
	void (*take_answer)(const Remote *);
	Instant asked_at;
	MemoryContext state_context;
} own;

void
remote_link_init(void)
{
	own.conninfo = MemoryContextStrdup(TopMemoryContext, settings_relay.remote);
	remote_link.is_wanted = own.conninfo[0] != '\0';
	report_source(remote_link.is_wanted);
}

/* Behind a dead link it would hold the slot until its own timeout, as it does if we may not end it.
 */
static void
end_last_reader(void)
{
	const RestartState *last = &worker_control()->restart_state;

	if (last->remote_reader != 0 && last->remote_reader == remote_link.status.slot.active_pid &&
		last->remote_start == connection_server_start(own.server->sql))
		connection_try(own.server->sql,
					   psprintf("SELECT pg_terminate_backend(pid) FROM pg_stat_activity "
								"WHERE pid = %d AND usename = session_user",
								last->remote_reader));
}

void
remote_link_open(const char *slot)
{
	MemoryContext caller = MemoryContextSwitchTo(TopMemoryContext);

	remote_link.slot = pstrdup(slot);
	sql_begin();
	remote_link.rules = remote_rules_load(&settings_relay, slot);
	sql_commit();
	own.server = remote_open(own.conninfo, worker_idle);
	remote_link_read_status();
	remote_link.opened_lsn = remote_link.status.slot.confirmed_lsn;
	end_last_reader();
	remote_identify(own.server, &remote_link.state);
	MemoryContextSwitchTo(caller);
}

const Remote *
remote_link_server(void)
{
	return own.server;
}

const Remote *
remote_link_take(void)
{
	void (*take_answer)(const Remote *) = own.take_answer;

	own.take_answer = NULL;
	if (take_answer)
		take_answer(own.server);
	return own.server;
}

void
remote_link_expect(void (*take_answer)(const Remote *))
{
	own.take_answer = take_answer;
}

bool
remote_link_is_free(void)
{
	if (own.take_answer && connection_is_answered(own.server->sql))
		remote_link_take();
	return !own.take_answer;
}

static void
take_status(const Remote *server)
{
	RemoteStatus *status = &remote_link.status;

	remote_take_status(server, status);
	remote_link.status_asked_at = own.asked_at;
	report_remote(status->wal_end, status->has_slot ? &status->slot : NULL);
}

void
remote_link_ask_status(bool flushing)
{
	remote_ask_status(remote_link_take(), remote_link.slot, flushing);
	own.asked_at = clock_now();
	remote_link_expect(take_status);
}

const RemoteStatus *
remote_link_read_status(void)
{
	remote_link_ask_status(false);
	remote_link_take();
	return &remote_link.status;
}

void
remote_link_idle(void)
{
	worker_idle();
	if (remote_link_is_free() && clock_now() - own.asked_at > IDLE_POLL_US)
		remote_link_ask_status(false);
}

void
remote_link_heed_silence(Silence *silence, const Channel *channel, bool reading, Instant now)
{
	if (!silence->since || silence->news != channel->news || !reading ||
		remote_link.status.reader_is_working)
		*silence = (Silence){channel->news, now};
	else if (remote_link.status_asked_at - silence->since > SECONDS(CONNECTION_SILENCE_SECONDS))
		ereport(ERROR, errcode(ERRCODE_CONNECTION_FAILURE),
				errmsg("the remote server's stream has been silent for %d seconds",
					   CONNECTION_SILENCE_SECONDS),
				errhint("Check the network, and that server."));
}

const char *
remote_link_describe_standby_wait(void)
{
	return psprintf("waiting for the standbys in synchronized_standby_slots of the remote server. "
					"Check that slot \"%s\" exists there and that its standby is streaming.",
					remote_link.status.slowest_standby);
}

void
remote_link_glance(const char *slot)
{
	MemoryContext caller = CurrentMemoryContext;
	MemoryContext scratch = AllocSetContextCreate(caller, "glance", ALLOCSET_DEFAULT_SIZES);

	PG_TRY();
	{
		RemoteStatus status;

		MemoryContextSwitchTo(scratch);
		remote_read_status(remote_open(own.conninfo, worker_idle), slot, &status);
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
remote_link_open_channel(const char *plugin)
{
	Connection *connection = remote_connect(own.server, plugin);
	RestartState *next = &worker_lock_control()->restart_state;

	next->remote_reader = connection_pid(connection);
	next->remote_start = connection_server_start(connection);
	shared_unlock();
	return walsender_channel_of(connection, plugin, true);
}

void
remote_link_reload_state(void)
{
	MemoryContext fresh =
		AllocSetContextCreate(TopMemoryContext, "remote state", ALLOCSET_DEFAULT_SIZES);
	MemoryContext caller = MemoryContextSwitchTo(fresh);

	remote_state_read(&remote_link.state);
	MemoryContextSwitchTo(caller);
	if (own.state_context)
		MemoryContextDelete(own.state_context);
	own.state_context = fresh;
}

void
remote_link_save_state(void)
{
	remote_state_write(&remote_link.state);
	remote_link_reload_state();
}

void
remote_link_commit_state(void)
{
	sql_begin();
	remote_link_save_state();
	sql_commit();
}
