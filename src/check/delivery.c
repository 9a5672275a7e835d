/*
 * The parts of check() that look at Kafka and at what the relay has made of the events.
 */
#include "postgres.h"

#include "access/xlog.h"

#include "sender/probe.h"
#include "check/check.h"
#include "server/readable.h"
#include "settings/kafka_options.h"
#include "settings/syntax.h"

#define PROBE_TIMEOUT_MS 4000

/* Counting stops here, to keep within the time limit. */
#define MANY_DEAD_LETTERS 10000

void
check_brokers(Check *check)
{
	const char *brokers = check->settings->brokers;
	ProbeResult result;

	problem_raise("brokers", syntax_brokers(brokers));
	if (*syntax_skip_space(brokers) == '\0')
	{
		check_error(check, "ALTER SYSTEM SET pglsn_kafka.brokers = 'localhost:9092';" THEN_RELOAD,
					"pglsn_kafka.brokers is not set");
		return;
	}
	result = probe_brokers(brokers, kafka_options_load(check->settings), PROBE_TIMEOUT_MS);
	if (result.brokers > 0)
		check_ok(check, "connected to a Kafka cluster of %d broker%s", result.brokers,
				 result.brokers == 1 ? "" : "s");
	else
		check_error(check, result.hint, "%s", result.problem);
}

void
check_dead_letters(Check *check)
{
	int count = atoi(check_value(
		"SELECT count(*) FROM (SELECT FROM pglsn_kafka.dead_letters LIMIT $1::int) AS waiting",
		CppAsString2(MANY_DEAD_LETTERS), NULL));

	if (count == 0)
		check_ok(check, "no dead letters are waiting");
	else
		check_warning(check,
					  "SELECT event_id, topic, error FROM pglsn_kafka.dead_letters; -- mend the "
					  "cause, then SELECT pglsn_kafka.retry_dead_letters();",
					  "%s%d dead letter%s waiting", count == MANY_DEAD_LETTERS ? "at least " : "",
					  count, count == 1 ? " is" : "s are");
}

void
check_relay(Check *check)
{
	const RelayStatus *relay = check->relay;
	const char *other_rows = "Mend the errors in the other rows, or do as the detail says.";
	const char *detail;

	if (!relay)
	{
		check_error(check, "Mend the errors in the other rows.", "this database has no relay");
		return;
	}
	detail = psprintf("the relay is %s", shared_state_name(relay->state));
	if (relay->state != RELAY_STREAMING && check->settings->enabled && relay->last_error[0])
		detail = psprintf("%s: %s", detail, readable_utf8(relay->last_error));

	if (relay->state == RELAY_STREAMING || (relay->state == RELAY_WAITING && RecoveryInProgress()))
		check_ok(check, "%s", detail);
	else if (relay->state == RELAY_BLOCKED)
		check_error(check, other_rows, "%s", detail);
	else if (relay->state == RELAY_PAUSED && !check->settings->enabled)
		check_warning(check,
					  "ALTER SYSTEM RESET pglsn_kafka.enabled;" THEN_RELOAD
					  " -- or ALTER DATABASE and restart(), if it was set there",
					  "%s", detail);
	else
		check_warning(check, other_rows, "%s", detail);
}
