#include "postgres.h"

#include "access/xlog.h"
#include "miscadmin.h"

#include "catalog/sources.h"
#include "relay/bootstrap_slot.h"
#include "relay/letter_count.h"
#include "relay/relay_slot.h"
#include "relay/report.h"
#include "relay/start_position.h"
#include "relay/start_tables.h"
#include "relay/worker.h"
#include "server/clock.h"
#include "server/history.h"
#include "server/sql.h"
#include "settings/settings.h"

#define RELEASE_TIMEOUT_MS 1500

/* What is known while the start is worked out. */
typedef struct Survey
{
	Installation *installation;
	PositionFile *file;
	const char *name;
	bool reset;		 /* reset_slot() is waiting */
	bool file_valid; /* it speaks of this installation on this timeline */
	bool own_slot;	 /* made for a new installation */
	bool afresh;	 /* the stream does not go on from where the last relay stopped */
	Connection *connection;
} Survey;

static NORETURN void
gap(const char *problem)
{
	ereport(
		ERROR, errcode(ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE), errmsg_internal("%s", problem),
		errdetail("There may be a gap: events in it cannot be read from the WAL."),
		errhint("Accept the gap with SELECT pglsn_kafka.reset_slot(), then send the missing rows "
				"with pglsn_kafka.backfill()."));
}

void
start_position_await_release(const char *name)
{
	Instant since = clock_now();
	SlotInfo slot;

	while (slot_inspect(name, &slot) && slot.active_pid != 0)
	{
		if (clock_now() >= clock_after(since, RELEASE_TIMEOUT_MS))
			ereport(ERROR, errcode(ERRCODE_OBJECT_IN_USE),
					errmsg("slot \"%s\" is in use by process %d", name, slot.active_pid),
					errhint("Stop the other reader; the relay will then go on by itself."));
		worker_sleep(2);
	}
}

static const char *
slot_problem(const char *name, XLogRecPtr delivered)
{
	SlotInfo slot;

	if (!relay_slot_find(name, &slot))
		return psprintf("slot \"%s\" does not exist: it was dropped, or did not survive a failover",
						name);
	if (slot.invalidated)
		return psprintf("slot \"%s\" was invalidated: %s", name, slot.invalidated);
	if (slot.confirmed_lsn > delivered)
		return psprintf("slot \"%s\" was recreated or advanced: it is at %X/%X, but the relay had "
						"reached only %X/%X",
						name, LSN_FORMAT_ARGS(slot.confirmed_lsn), LSN_FORMAT_ARGS(delivered));
	return NULL;
}

void
start_position_verify_slot(const char *name, XLogRecPtr delivered)
{
	const char *problem = slot_problem(name, delivered);

	if (problem)
		gap(problem);
}

static NORETURN void
pause_for_good(Survey *survey, const char *note)
{
	if (survey->connection)
		connection_close(survey->connection);
	report_state(RELAY_PAUSED, note);
	for (;; worker_sleep(10000))
		letter_count_refresh();
}

/* Why this database's past says nothing about this cluster's WAL, or NULL. */
static const char *
origin_problem(const Installation *installation)
{
	if (installation->status == INSTALLATION_RESTORED)
		return "the extension was restored from a dump";
	if (installation->system_identifier != GetSystemIdentifier())
		return "the database came from another cluster, as it does with pg_upgrade";
	if (installation->database != MyDatabaseId)
		return "the database is a copy of another";
	return NULL;
}

/* The furthest that the slot can have come without anyone else's doing. */
static XLogRecPtr
known_position(const Survey *survey)
{
	const Installation *installation = survey->installation;

	if (survey->own_slot || survey->file_valid)
		return Max(survey->file->delivered, installation->start_lsn);
	if (installation->status != INSTALLATION_ACTIVE)
		return PG_UINT64_MAX; /* until it is adopted, its last owner may move it */

	/* A slot that came with a promotion cannot be beyond it; one made since must be. */
	if (installation->timeline != compat_timeline())
		return history_timeline(compat_timeline())->begin;
	return installation->start_lsn;
}

static Connection *
connect_once(Survey *survey, const char *plugin)
{
	if (!survey->connection)
		survey->connection = connection_open(settings_relay.conninfo, plugin, worker_idle);
	return survey->connection;
}

/* Leaves a usable slot, and returns whether it made it. */
static bool
secure_slot(Survey *survey, SlotInfo *slot)
{
	const Installation *installation = survey->installation;
	const char *plugin = settings_plugin_name(settings_relay.decoder);
	bool exists = relay_slot_find(survey->name, slot);
	const char *problem;

	if (exists)
		start_position_await_release(survey->name);
	problem = slot_problem(survey->name, known_position(survey));
	if (problem && !survey->reset &&
		(exists || installation->status != INSTALLATION_NEW || installation->promised))
		gap(problem);
	survey->afresh |= problem != NULL;
	if (relay_slot_find(survey->name, slot) && !slot->invalidated)
		return false;
	connect_once(survey, plugin);
	slot_try_drop(survey->name);
	relay_slot_make(survey->connection, survey->name, plugin, false);
	if (!relay_slot_find(survey->name, slot))
		gap(slot_problem(survey->name, InvalidXLogRecPtr));
	return true;
}

static XLogRecPtr
apply_start_lsn(Survey *survey, XLogRecPtr start)
{
	XLogRecPtr wanted = settings_parse_start_lsn(settings_relay.start_lsn);

	if (wanted == InvalidXLogRecPtr || wanted == survey->installation->applied_start_lsn)
		return start;
	if (wanted > GetXLogInsertRecPtr())
		ereport(
			ERROR, errcode(ERRCODE_INVALID_PARAMETER_VALUE),
			errmsg("pglsn_kafka.start_lsn %X/%X is beyond the end of WAL", LSN_FORMAT_ARGS(wanted)),
			errdetail("Events not yet written would be skipped."),
			errhint("Use an LSN of this cluster, or reset the setting."));
	if (wanted < start)
	{
		ereport(WARNING, errcode(ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE),
				errmsg(START_LSN_PASSED, LSN_FORMAT_ARGS(wanted), LSN_FORMAT_ARGS(start)),
				errhint(START_LSN_HINT));
		return start;
	}
	survey->installation->applied_start_lsn = wanted;
	survey->afresh |= wanted > start;
	ereport(LOG, errmsg("pglsn_kafka.start_lsn applied: transactions that commit before %X/%X are "
						"skipped",
						LSN_FORMAT_ARGS(wanted)));
	return wanted;
}

static void
save_installation(const Installation *installation, bool restart_history)
{
	sql_begin();
	installation_write(installation);
	if (restart_history)
		sources_restart_history();
	sql_commit();
}

static void
adopt(Survey *survey)
{
	Installation *installation = survey->installation;

	if (installation->status != INSTALLATION_ADOPTED ||
		strcmp(installation->slot, survey->name) != 0)
	{
		installation->status = INSTALLATION_ADOPTED;
		strlcpy(installation->slot, survey->name, NAMEDATALEN);
		save_installation(installation, false);
	}
	if (survey->reset)
		return;
	if (!settings_relay.enabled)
		pause_for_good(survey, NULL);
	start_tables_check_backlog(survey->name);
}

/* Works out where to start, and leaves the installation and the file saying so. */
static void
choose_start(Survey *survey, SlotInfo *slot, bool moved)
{
	Installation *installation = survey->installation;
	InstallationStatus status = installation->status;
	bool made = secure_slot(survey, slot);
	XLogRecPtr start = slot->confirmed_lsn;

	if (!made && !moved && !survey->own_slot &&
		(status == INSTALLATION_NEW || status == INSTALLATION_ADOPTED))
	{
		adopt(survey);
		survey->afresh = true;
	}
	else if (status == INSTALLATION_RESTORED)
		start = Max(start, compat_wal_end());
	else if (!moved)
		start = Max(start, installation->start_lsn);
	if (survey->file_valid)
		start = Max(start, survey->file->delivered);
	else
		*survey->file = (PositionFile){0};
	survey->file->delivered = apply_start_lsn(survey, start);
}

static void
record_start(Survey *survey, const Installation *before)
{
	Installation *installation = survey->installation;
	PositionFile *file = survey->file;
	SlotInfo old;

	if (before->status == INSTALLATION_ACTIVE && strcmp(before->slot, survey->name) != 0 &&
		slot_inspect(before->slot, &old) && old.database == MyDatabaseId)
		ereport(WARNING, errmsg("slot \"%s\" is no longer used by pglsn_kafka", before->slot),
				errhint("It holds WAL until you run SELECT pg_drop_replication_slot('%s').",
						before->slot));
	installation->status = INSTALLATION_ACTIVE;
	installation->timeline = compat_timeline();
	installation->take_over |= survey->reset && settings_relay.delivery == DELIVERY_EXACTLY_ONCE;
	memset(installation->slot, 0, NAMEDATALEN);
	strlcpy(installation->slot, survey->name, NAMEDATALEN);

	/* The row goes first, since the file alone does not vouch for a new start. */
	if (survey->afresh || memcmp(installation, before, sizeof(Installation)) != 0)
	{
		installation->start_lsn = file->delivered;
		save_installation(installation, survey->afresh);
	}
	file->system_identifier = GetSystemIdentifier();
	file->installation = installation->id;
	file->database = MyDatabaseId;
	file->timeline = installation->timeline;
	memcpy(file->slot, installation->slot, NAMEDATALEN);
	position_file_write(file);
}

static void
read_file(Survey *survey)
{
	const Installation *installation = survey->installation;
	PositionFile *file = survey->file;

	if (!position_file_read(MyDatabaseId, file))
		return;
	if (file->installation == installation->id)
		survey->file_valid = installation->status == INSTALLATION_ACTIVE &&
							 file->timeline == compat_timeline() &&
							 file->delivered <= GetXLogInsertRecPtr();
	else if (installation->status == INSTALLATION_NEW && strcmp(file->slot, survey->name) == 0 &&
			 ((installation->promised && file->installation == 0) || bootstrap_slot_was_kept(file)))
		survey->own_slot = true;
	else if (bootstrap_slot_was_kept(file) && slot_try_drop(file->slot))
		position_file_remove(MyDatabaseId); /* of an extension that was dropped */
}

static bool
is_wal2json(const char *plugin)
{
	return strcmp(plugin, settings_plugin_name(DECODER_WAL2JSON)) == 0;
}

void
start_position_find(Start *start)
{
	Installation *installation = &start->installation;
	Survey survey = {.installation = installation, .file = &start->file};
	uint64 reset_ticket = worker_control()->reset_slot.asked;
	Installation before;
	const char *moved;
	SlotInfo slot;

	survey.reset =
		request_pending(&worker_control()->reset_slot) && worker_control()->reset_callers > 0;
	survey.afresh = survey.reset && report_entry->status.state == RELAY_BLOCKED;
	bootstrap_slot_await_extension(installation);
	memcpy(&before, installation, sizeof(Installation));
	if ((moved = origin_problem(installation)))
	{
		sql_begin();
		installation_settle(installation);
		sql_commit();
	}
	survey.name =
		pstrdup(settings_relay.slot[0] ? settings_relay.slot : installation->default_slot);
	read_file(&survey);
	strlcpy(start->plugin,
			slot_inspect(survey.name, &slot) ? slot.plugin
											 : settings_plugin_name(settings_relay.decoder),
			NAMEDATALEN);
	report_slot(survey.name, start->plugin);
	if (!survey.reset && installation->status == INSTALLATION_DROPPED)
		pause_for_good(&survey,
					   "drop_slot() stopped the relay. pglsn_kafka.reset_slot() starts it.");
	if (!survey.reset && moved)
		gap(moved);
	if (!survey.reset && !settings_relay.enabled && installation->status == INSTALLATION_ACTIVE &&
		strcmp(installation->slot, survey.name) == 0)
		pause_for_good(&survey, NULL);
	survey.afresh |= moved != NULL;
	choose_start(&survey, &slot, moved != NULL);
	strlcpy(start->plugin, slot.plugin, NAMEDATALEN);
	report_slot(survey.name, start->plugin);
	if (HAVE_FAILOVER_SLOTS && !slot.failover)
		connection_run(connect_once(&survey, slot.plugin),
					   psprintf("ALTER_REPLICATION_SLOT \"%s\" (FAILOVER true)", survey.name));
	if (settings_relay.enabled || survey.reset)
		survey.afresh |= start_tables_compare(is_wal2json(start->plugin), survey.reset);
	record_start(&survey, &before);
	if (survey.reset)
	{
		report_state(RELAY_STARTING, NULL);
		worker_lock_control()->reset_slot.done = reset_ticket;
		shared_unlock();
	}
	if (!settings_relay.enabled)
		pause_for_good(&survey, NULL);
	if (survey.connection)
		connection_close(survey.connection);
	if (report_entry->status.state != RELAY_RETRYING && report_entry->status.state != RELAY_BLOCKED)
		start_tables_warn(is_wal2json(start->plugin));
}
