/*
 * skip() and skip_topic(), which have the relay turn events that it cannot send into dead letters.
 * Each leaves a request in shared memory, and waits for the answer.
 */
#include "postgres.h"

#include "storage/ipc.h"
#include "utils/builtins.h"

#include "server/requests.h"
#include "api/sql_function.h"
#include "server/compat.h"
#include "settings/settings.h"

SQL_FUNCTION(pglsn_kafka_skip)
{
	const char *id = PG_ARGISNULL(0) ? "" : text_to_cstring(PG_GETARG_TEXT_PP(0));
	Instant deadline = requests_deadline(ANSWER_TIMEOUT_MS);
	RelayControl *control;
	RelaySummary summary;
	uint64 ticket;

	requests_find_relay(&summary);
	if (!id[0] || strcmp(id, summary.blocked_event_id) != 0)
		ereport(ERROR, errcode(ERRCODE_INVALID_PARAMETER_VALUE),
				errmsg("event \"%s\" does not block the relay", id),
				errhint("Pass the blocked_event_id that pglsn_kafka.stats shows."));
	control = requests_begin();
	strlcpy(control->skip_id, id, sizeof(control->skip_id));
	ticket = ++control->skip.asked;
	requests_end();
	while (requests_read(&summary) && summary.control.skip.done < ticket)
		if (!requests_pause(deadline))
			ereport(ERROR, errcode(ERRCODE_QUERY_CANCELED),
					errmsg("the relay has not skipped event \"%s\" yet", id),
					errhint("It will when it next reaches the event. See pglsn_kafka.stats."));
	PG_RETURN_VOID();
}

static XLogRecPtr
find_wal_end(const char *topic)
{
	XLogRecPtr end = settings_name_remote()
						 ? requests_remote_horizon(requests_deadline(ANSWER_TIMEOUT_MS))
						 : compat_wal_end();

	if (!end)
		ereport(ERROR, errcode(ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE),
				errmsg("the relay did not begin skipping topic \"%s\"", topic),
				errhint("It must be reading its slot. See pglsn_kafka.stats."));
	return end;
}

/* Returns the request's ticket, or 0 while another session's request is being served. */
static uint64
ask_to_skip(const char *topic)
{
	XLogRecPtr wal_end = find_wal_end(topic);
	TopicSkip *skip = &requests_begin()->topic_skip;
	uint64 ticket = skip->taken ? 0 : ++skip->request.asked;

	if (ticket)
	{
		strlcpy(skip->topic, topic, sizeof(skip->topic));
		skip->before_lsn = wal_end;
		skip->letters = 0;
		skip->taken = true;
	}
	requests_end();
	return ticket;
}

/* A request left behind would make dead letters that nobody expects any more. */
static void
withdraw(int code, Datum argument)
{
	TopicSkip *skip = &requests_begin()->topic_skip;

	skip->request.done = skip->request.asked;
	skip->taken = false;
	requests_end();
}

/* Returns the number of dead letters. The timeout starts again whenever that number grows. */
static uint64
await_skip(const char *topic, uint64 ticket)
{
	Instant deadline = requests_deadline(ANSWER_TIMEOUT_MS);
	RelaySummary summary, before = {0};
	const TopicSkip *skip = &summary.control.topic_skip;

	for (requests_read_or_fail(&summary); skip->request.done < ticket;
		 requests_read_or_fail(&summary))
	{
		if (skip->letters != before.control.topic_skip.letters)
			deadline = requests_deadline(ANSWER_TIMEOUT_MS);
		before = summary;
		if (summary.state == RELAY_PAUSED || !requests_pause(deadline))
			ereport(ERROR, errcode(ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE),
					errmsg("the relay did not finish skipping topic \"%s\"", topic),
					errdetail("It is %s, and has made %llu dead letters.",
							  shared_state_name(summary.state), (unsigned long long) skip->letters),
					errhint("It must be reading its slot. See pglsn_kafka.stats."));
	}
	return skip->letters;
}

SQL_FUNCTION(pglsn_kafka_skip_topic)
{
	const char *topic = PG_ARGISNULL(0) ? "" : text_to_cstring(PG_GETARG_TEXT_PP(0));
	volatile uint64 letters = 0;
	RelaySummary summary;
	uint64 ticket;

	if (!topic_is_legal(bytes_of(topic)))
		ereport(ERROR, errcode(ERRCODE_INVALID_PARAMETER_VALUE),
				errmsg("\"%s\" is not the name of a topic", topic), errdetail(TOPIC_RULE "."),
				errhint("Pass the topic that last_error in pglsn_kafka.stats names."));
	requests_find_relay(&summary);
	while (!(ticket = ask_to_skip(topic)))
		requests_pause(INSTANT_NEVER);
	PG_ENSURE_ERROR_CLEANUP(withdraw, 0);
	letters = await_skip(topic, ticket);
	PG_END_ENSURE_ERROR_CLEANUP(withdraw, 0);
	withdraw(0, 0);
	PG_RETURN_INT64((int64) letters);
}
