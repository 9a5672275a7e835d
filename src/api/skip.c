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
#include "server/problem.h"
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
		PROBLEM_RAISE(EVENT_NOT_BLOCKING, id);
	control = requests_begin();
	strlcpy(control->skip_id, id, sizeof(control->skip_id));
	ticket = ++control->skip.asked;
	requests_end();
	while (requests_read(&summary) && summary.control.skip.done < ticket)
		if (!requests_pause(deadline))
			PROBLEM_RAISE(SKIP_PENDING, id);
	PG_RETURN_VOID();
}

static XLogRecPtr
find_wal_end(const char *topic)
{
	XLogRecPtr end = settings_name_remote()
						 ? requests_remote_horizon(requests_deadline(ANSWER_TIMEOUT_MS))
						 : compat_wal_end();

	if (!end)
		PROBLEM_RAISE(SKIP_STALLED, "begin", topic);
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
			problem_raise(problem_detail(
				PROBLEM(SKIP_STALLED, "finish", topic), "It is %s, and has made %llu dead letters.",
				shared_state_name(summary.state), (unsigned long long) skip->letters));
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
		PROBLEM_RAISE(NOT_A_TOPIC, topic);
	requests_find_relay(&summary);
	while (!(ticket = ask_to_skip(topic)))
		requests_pause(INSTANT_NEVER);
	PG_ENSURE_ERROR_CLEANUP(withdraw, 0);
	letters = await_skip(topic, ticket);
	PG_END_ENSURE_ERROR_CLEANUP(withdraw, 0);
	withdraw(0, 0);
	PG_RETURN_INT64((int64) letters);
}
