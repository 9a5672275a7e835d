/*
 * The native plugin is best read by a decoder, which needs no login. But a decoder takes one of
 * max_worker_processes, and a relay takes another. So the relays share what is spare: one that
 * finds no worker for its decoder reads through a walsender, and tries again every ten seconds.
 * When the launcher finds no worker for a relay, some other relay gives up its decoder for a
 * walsender.
 */
#include "postgres.h"

#include "access/xact.h"
#include "miscadmin.h"
#include "utils/timestamp.h"

#include "server/problem.h"
#include "settings/settings.h"
#include "source/connection_setup.h"
#include "source/decoder_channel.h"
#include "source/walsender_channel.h"
#include "upstream/local/channels.h"
#include "worker/report.h"
#include "worker/worker.h"

/* The place of a worker that has just ended is free only once the postmaster has seen that. */
#define PLACE_PATIENCE_MS 300
#define CHANGE_INTERVAL_MS 10000

static void
log_fallback(void)
{
	ereport(LOG,
			errmsg("pglsn_kafka has no background worker spare for the decoder of database "
				   "\"%s\", and uses a walsender",
				   report_entry->status.database),
			errhint("Raise max_worker_processes and restart."));
}

/* One more worker mends whatever is wrong with the login, so the error says that too. */
static Channel *
fall_back_to_walsender(const char *plugin)
{
	MemoryContext context = CurrentMemoryContext;
	Channel *volatile channel = NULL;

	log_fallback();
	PG_TRY();
	{
		channel = walsender_channel_open(plugin, settings_relay.conninfo, worker_idle);
	}
	PG_CATCH();
	{
		ErrorData *error;

		MemoryContextSwitchTo(context);
		error = CopyErrorData();
		FlushErrorState();
		error->hint = psprintf("The native decoder needs no login once it has a background worker: "
							   "raise max_worker_processes and restart.%s%s",
							   error->hint ? " Otherwise: " : "", error->hint ? error->hint : "");
		ReThrowError(error);
	}
	PG_END_TRY();
	return channel;
}

Channel *
local_channel_open(Upstream *upstream, const char *plugin)
{
	Channel *channel;

	if (strcmp(plugin, settings_plugin_name(DECODER_NATIVE)) != 0)
		return walsender_channel_open(plugin, settings_relay.conninfo, worker_idle);
	channel = decoder_channel_open(worker_idle, PLACE_PATIENCE_MS);
	return channel ? channel : fall_back_to_walsender(plugin);
}

/* NULL if the relay could not go on that way. */
static Channel *
try_walsender(const char *plugin)
{
	MemoryContext context = CurrentMemoryContext;
	Channel *volatile channel = NULL;
	const char *volatile problem = "it would count as a synchronous standby";
	static bool told;

	PG_TRY();
	{
		if (!connection_would_be_synchronous(settings_relay.conninfo))
			channel = walsender_channel_open(plugin, settings_relay.conninfo, worker_idle);
	}
	PG_CATCH();
	{
		MemoryContextSwitchTo(context);
		problem = CopyErrorData()->message;
		FlushErrorState();
		AbortOutOfAnyTransaction();
		MemoryContextSwitchTo(context);
	}
	PG_END_TRY();
	if (channel)
		log_fallback();
	else if (!told)
		ereport(LOG, errmsg("pglsn_kafka relay of database \"%s\" keeps its decoder, though "
							"another needs a worker, because no walsender can take over: %s",
							report_entry->status.database, problem));
	told |= !channel;
	return channel;
}

Channel *
local_channel_find_better(Upstream *upstream, const Channel *present, Instant now)
{
	static Instant tried_at;

	if (strcmp(present->plugin, settings_plugin_name(DECODER_NATIVE)) != 0 ||
		now < clock_after(tried_at, CHANGE_INTERVAL_MS) ||
		(!present->is_walsender && !worker_claim_wish_for_worker()))
		return NULL;
	tried_at = now;
	return present->is_walsender ? decoder_channel_open(worker_idle, 0)
								 : try_walsender(present->plugin);
}

void
local_channel_refuse_to_be_standby(Upstream *upstream, const Channel *channel)
{
	static TimestampTz cleared_for; /* the reload under which it was last found safe */

	if (!channel->is_walsender)
		return;
	if (cleared_for != PgReloadTime && connection_would_be_synchronous(settings_relay.conninfo))
		PROBLEM_RAISE(COUNTED_AS_STANDBY);
	cleared_for = PgReloadTime;
}
