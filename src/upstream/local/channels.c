#include "postgres.h"

#include "access/xact.h"
#include "miscadmin.h"
#include "storage/procarray.h"
#include "utils/timestamp.h"

#include "upstream/local/channels.h"
#include "upstream/remote/link.h"
#include "upstream/remote/review.h"
#include "worker/report.h"
#include "upstream/upstream.h"
#include "worker/worker.h"
#include "server/sql.h"
#include "settings/settings.h"
#include "source/connection.h"
#include "source/decoder_channel.h"
#include "source/walsender_channel.h"

/* The place of a worker that has just ended is free only once the postmaster has seen that. */
#define PLACE_PATIENCE_MS 300
#define CHANGE_INTERVAL_MS 10000

bool
relay_slot_find(const char *name, SlotInfo *slot)
{
	const char *other =
		settings_plugin_name(upstream_is_remote() ? DECODER_PGOUTPUT : DECODER_NATIVE);

	if (!upstream_inspect_slot(name, slot))
		return false;
	if (slot->database != upstream_database())
		ereport(ERROR, errcode(ERRCODE_INVALID_PARAMETER_VALUE),
				errmsg("slot \"%s\" is not a logical slot of %s database", name,
					   upstream_is_remote() ? "the remote" : "this"),
				errhint("Give each database a pglsn_kafka.slot of its own, or leave it unset."));
	if (strcmp(slot->plugin, settings_plugin_name(DECODER_WAL2JSON)) != 0 &&
		strcmp(slot->plugin, other) != 0)
		ereport(ERROR, errcode(ERRCODE_INVALID_PARAMETER_VALUE),
				errmsg("slot \"%s\" uses plugin \"%s\", which the relay cannot read", name,
					   slot->plugin),
				errhint("Run SELECT pg_copy_logical_replication_slot('%s', 'new_slot', false, "
						"'%s') and set pglsn_kafka.slot = 'new_slot'.",
						name, upstream_is_remote() ? "wal2json" : other));
	if (upstream_is_remote() && remote_link.status.sends_prepared && !slot->invalidated)
		remote_refuse_two_phase(name);
	return true;
}

static void
idle_making_slot(void)
{
	TransactionId oldest = GetOldestTransactionIdConsideredRunning();
	static int waits;

	worker_idle();
	if (++waits % 5 == 0)
		report_state(RELAY_STARTING,
					 psprintf("making the slot, which waits for every open transaction that has "
							  "written to end; the oldest in view is transaction %u. See "
							  "pg_stat_activity and pg_prepared_xacts.",
							  oldest));
}

void
relay_slot_make(Channel *channel, const char *name, bool temporary)
{
	channel->methods->make_slot(channel, name, temporary, idle_making_slot);
}

static void
idle_making_remote_slot(void)
{
	static int waits;

	remote_link_idle();
	if (++waits % 5 == 0)
		report_state(RELAY_STARTING,
					 remote_link_server()->is_standby
						 ? "making the slot on the remote standby, which waits for news from its "
						   "primary. SELECT pg_log_standby_snapshot() there hastens it."
						 : "making the slot on the remote server, which waits for every open "
						   "transaction that has written to end. See pg_stat_activity and "
						   "pg_prepared_xacts there.");
}

static void
replace_remote_slot(const char *name, DecoderKind decoder)
{
	if (decoder == DECODER_NATIVE)
		ereport(ERROR, errcode(ERRCODE_INVALID_PARAMETER_VALUE),
				errmsg("the native decoder cannot read a remote server"),
				errhint("Set pglsn_kafka.decoder to pgoutput, or leave it unset."));
	if (decoder == DECODER_PGOUTPUT)
		remote_review_make_publication();
	remote_try_drop_slot(remote_link_take(), name);
	remote_make_slot(remote_link_server(), name, settings_plugin_name(decoder),
					 idle_making_remote_slot);
}

void
relay_slot_replace(const char *name)
{
	DecoderKind decoder = settings_decoder(&settings_relay);
	Channel *channel;

	if (upstream_is_remote())
	{
		replace_remote_slot(name, decoder);
		return;
	}
	channel = relay_slot_open_channel(settings_plugin_name(decoder));
	slot_try_drop(name);
	relay_slot_make(channel, name, false);
	channel->methods->close(channel);
}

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
relay_slot_open_channel(const char *plugin)
{
	Channel *channel;

	if (upstream_is_remote())
		return remote_link_open_channel(plugin);
	if (strcmp(plugin, settings_plugin_name(DECODER_NATIVE)) != 0)
		return walsender_channel_open(plugin, settings_relay.conninfo, worker_idle);
	channel = decoder_channel_open(worker_idle, PLACE_PATIENCE_MS);
	return channel ? channel : fall_back_to_walsender(plugin);
}

bool
relay_slot_claim_wish_for_worker(void)
{
	bool wanted;

	if (!shared->worker_wanted)
		return false;
	shared_lock(LW_EXCLUSIVE);
	wanted = shared->worker_wanted;
	shared->worker_wanted = false;
	shared_unlock();
	return wanted;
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
relay_slot_better_channel(const Channel *present, Instant now)
{
	static Instant tried_at;

	if (strcmp(present->plugin, settings_plugin_name(DECODER_NATIVE)) != 0 ||
		now < clock_after(tried_at, CHANGE_INTERVAL_MS) ||
		(!present->is_walsender && !relay_slot_claim_wish_for_worker()))
		return NULL;
	tried_at = now;
	return present->is_walsender ? decoder_channel_open(worker_idle, 0)
								 : try_walsender(present->plugin);
}

void
relay_slot_refuse_to_be_standby(const Channel *channel)
{
	static TimestampTz cleared_for; /* the reload under which it was last found safe */

	if (channel->is_remote && remote_link.status.would_be_synchronous)
		remote_refuse_to_be_standby();
	if (!channel->is_walsender || channel->is_remote)
		return;
	if (cleared_for != PgReloadTime && connection_would_be_synchronous(settings_relay.conninfo))
		ereport(ERROR, errcode(ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE),
				errmsg("synchronous_standby_names would count the relay as a synchronous standby"),
				errdetail("Commits would then wait for Kafka, and not for a standby."),
				errhint("List the standbys by name in synchronous_standby_names, without * and "
						"without the relay's application_name, and reload."));
	cleared_for = PgReloadTime;
}
