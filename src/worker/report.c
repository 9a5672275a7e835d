/*
 * A blocked or retrying relay is started again and again, and meets the same problem each time. So
 * the hash of the problem that was last logged is kept in shared memory, and a repeat is logged
 * only every five minutes.
 */
#include "postgres.h"

#include "common/hashfn.h"
#include "pgstat.h"
#include "utils/timestamp.h"

#include "worker/probation.h"
#include "worker/report.h"
#include "settings/settings.h"
#include "server/encoding.h"
#include "server/problem.h"

#define REPEAT_LOG_MS (5 * 60 * 1000)

SharedRelay *report_entry;

static uint32 trouble_hash; /* of the trouble being shown, or 0 */
static bool is_held_back;	/* but for its probation, the relay would say that it is streaming */

void
report_use_entry(SharedRelay *entry)
{
	report_entry = entry;
}

static bool
is_trouble(RelayState state)
{
	return state == RELAY_RETRYING || state == RELAY_BLOCKED;
}

/* `code` is that of the problem in `text`, or PROBLEM_NONE if the text is a note or NULL. */
static void
publish_state(RelayState state, ProblemCode code, const char *text)
{
	RelayStatus *status = &report_entry->status;
	char message[SHARED_ERROR_SIZE];

	Assert(is_trouble(state) == (code != PROBLEM_NONE));
	if (text)
		encoding_publish(message, sizeof(message), text);
	shared_lock(LW_EXCLUSIVE);
	status->state = state;
	if (text && strcmp(status->last_error, message) != 0)
	{
		strcpy(status->last_error, message);
		status->last_error_at = 0;
	}

	/* An error stays on view after it has healed. A note, which has no time, does not. */
	if (is_trouble(state))
	{
		status->last_error_at = GetCurrentTimestamp();
		strlcpy(status->problem, problem_name(code), NAMEDATALEN);
	}
	else if (!text && !status->last_error_at)
		status->last_error[0] = '\0';
	if (state != RELAY_BLOCKED)
		status->blocked_event_id[0] = '\0';
	shared_unlock();
	pgstat_report_activity(state == RELAY_STREAMING ? STATE_RUNNING : STATE_IDLE,
						   text ? psprintf("%s: %s", shared_state_name(state), text)
								: shared_state_name(state));
}

static bool
shows_last_failure(void)
{
	return probation_applies(report_entry) && is_trouble(report_entry->status.state);
}

void
report_state(RelayState state, const char *note)
{
	if (state == RELAY_STREAMING)
		probation_note_working(report_entry, true);
	else if (state != RELAY_STARTING)
		probation_end(report_entry);
	is_held_back = false;
	if (!shows_last_failure())
	{
		trouble_hash = 0;
		publish_state(state, PROBLEM_NONE, note);
	}
	else if (note)
		publish_state(RELAY_RETRYING, PROBLEM_STILL_STARTING, note);
	else
		is_held_back = state == RELAY_STREAMING;
}

void
report_no_brokers(void)
{
	probation_note_working(report_entry, false);
	if (!shows_last_failure())
		report_state(RELAY_WAITING, "waiting for pglsn_kafka.brokers to be set");
}

/* Counts the problem whose hash this is, and returns whether it is time to log it. */
static bool
count_problem(uint32 hash)
{
	RestartState *restart_state = &report_entry->control.restart_state;
	TimestampTz now = GetCurrentTimestamp();
	bool due;

	shared_lock(LW_EXCLUSIVE);
	due = hash != restart_state->logged_hash ||
		  TimestampDifferenceExceeds(restart_state->logged_at, now, REPEAT_LOG_MS);
	if (due)
	{
		restart_state->logged_hash = hash;
		restart_state->logged_at = now;
	}
	report_entry->status.counters.errors += due || hash != trouble_hash;
	shared_unlock();
	trouble_hash = hash;
	return due;
}

void
report_problem(const Problem *problem)
{
	Problem shown = *problem;
	ProblemEffect effect = problem_effect(problem->code);
	RelayState state;
	uint32 hash;

	/* The manual has no heading for a problem that was not expected to stop a relay. */
	if (effect == EFFECT_WARNING || effect == EFFECT_REFUSAL)
		effect = problem_effect(shown.code = PROBLEM_SERVER_ERROR);
	state = (effect == EFFECT_BY_SQLSTATE ? problem_is_transient(problem->sqlstate)
										  : effect == EFFECT_RETRYING)
				? RELAY_RETRYING
				: RELAY_BLOCKED;
	hash =
		state == RELAY_BLOCKED
			? hash_bytes((const unsigned char *) problem->message, (int) strlen(problem->message))
			: hash_combine(hash_bytes_uint32(shown.code), hash_bytes_uint32(problem->sqlstate));
	is_held_back = false;
	publish_state(state, shown.code, problem_text(problem));
	if (!count_problem(hash | 1))
		return;
	shown.message =
		psprintf("pglsn_kafka relay of database \"%s\" is %s: %s", report_entry->status.database,
				 shared_state_name(state), problem->message);
	problem_report(&shown, WARNING);
}

void
report_error(const ErrorData *error)
{
	report_blocked_event(NULL);
	report_problem(problem_of_error(error));
}

void
report_blocked_event(const EventId *id)
{
	shared_lock(LW_EXCLUSIVE);
	report_entry->status.blocked_event_id[0] = '\0';
	if (id)
		event_id_format(id, report_entry->status.blocked_event_id);
	shared_unlock();
}

void
report_source(bool is_remote)
{
	if (report_entry->status.is_remote == is_remote)
		return;
	report_new_wal();
	report_remote(InvalidXLogRecPtr, NULL);
	shared_lock(LW_EXCLUSIVE);
	report_entry->status.is_remote = is_remote;
	shared_unlock();
}

void
report_new_wal(void)
{
	shared_lock(LW_EXCLUSIVE);
	report_entry->status.received_lsn = report_entry->status.confirmed_lsn = InvalidXLogRecPtr;
	report_entry->control.flush_lsn = InvalidXLogRecPtr;
	shared_unlock();
}

void
report_remote(XLogRecPtr wal_end, const SlotInfo *slot)
{
	shared_lock(LW_EXCLUSIVE);
	report_entry->status.remote = slot ? (SlotFigures){wal_end, slot->confirmed_lsn,
													   slot->restart_lsn, slot->invalidated != NULL}
									   : (SlotFigures){.wal_end = wal_end};
	shared_unlock();
}

void
report_slot(const char *slot, const char *plugin)
{
	const char *decoder = strcmp(plugin, settings_plugin_name(DECODER_NATIVE)) == 0
							  ? settings_decoder_name(DECODER_NATIVE)
							  : plugin;

	shared_lock(LW_EXCLUSIVE);
	strlcpy(report_entry->status.slot, slot, NAMEDATALEN);
	strlcpy(report_entry->status.decoder, decoder, NAMEDATALEN);
	shared_unlock();
}

void
report_brokers(const BrokerStats *brokers, int count)
{
	shared_lock(LW_EXCLUSIVE);
	memcpy(report_entry->status.brokers, brokers, sizeof(BrokerStats) * count);
	report_entry->status.broker_count = count;
	shared_unlock();
}

void
report_turn(void)
{
	probation_note_reading();

	/* The position may have ended the probation, which a caller of flush() expects to see. */
	if (is_held_back)
		report_state(RELAY_STREAMING, NULL);
}
